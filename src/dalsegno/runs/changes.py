"""Decides whether new settings continue a run or change it."""

from typing import Any

from dalsegno.config import keys
from dalsegno.config.schema import RunConfig
from dalsegno.config.section import FIXED, FREE
from dalsegno.errors import InputError
from dalsegno.runs.record import RunRecord

Changes = dict[str, tuple[Any, Any]]

# These are judged by what they resolve to, not by how they are written.
_RESOLVED_KEYS = ("train.steps", "train.epochs", "train.micro_batch_size", "train.threads")


def config_changes(
    previous: dict[str, Any], config: RunConfig, *, resolved_too: bool = False
) -> Changes:
    """The keys that differ and affect the result."""
    if previous["recipe"] != config.recipe:  # its keys are not this schema's
        raise unchangeable({"recipe": (previous["recipe"], config.recipe)})
    schema = type(config)
    # Validating fills in the defaults of keys that were added after the run started.
    before = keys.flatten(schema.model_validate(previous).model_dump(mode="json"))
    after = keys.flatten(config.model_dump(mode="json"))
    changes = {}
    for key in dict.fromkeys([*before, *after]):
        is_free = keys.is_marked(schema, key, FREE)
        if key in ("validate.every", "validate.at_start") and config.depends_on_scores:
            is_free = False
        is_judged_later = key in _RESOLVED_KEYS and not resolved_too
        if before.get(key) != after.get(key) and not is_free and not is_judged_later:
            changes[key] = (before.get(key), after.get(key))
    fixed = {key: changes[key] for key in changes if keys.is_marked(schema, key, FIXED)}
    if fixed:
        raise unchangeable(fixed)
    return changes


def content_changes(previous: RunRecord, record: RunRecord) -> Changes:
    """Differences in what the run pins by content: its data and its frozen networks."""
    changes: Changes = {}
    for split in dict.fromkeys([*previous.data, *record.data]):
        before, after = (_describe_data(each, split) for each in (previous, record))
        if before != after:
            parts = (each.data.get(split) for each in (previous, record))
            summaries = [part.summary if part else {} for part in parts]
            changes[f"the {split} data"] = _with_summaries((before, after), summaries)
    for name, digest in record.frozen.items():
        if previous.frozen.get(name) != digest:
            changes[f"the weights of {name}"] = (previous.frozen.get(name, "")[:12], digest[:12])
    return changes


def describe(changes: Changes) -> str:
    return "\n".join(f"  {key}: {before} -> {after}" for key, (before, after) in changes.items())


def due_to_release(previous: RunRecord, changes: Changes) -> Changes:
    """Those that may follow from nothing but how an earlier release read or pinned things."""
    names = {f"the weights of {name}" for name in previous.unpinned}
    if "data" in previous.unpinned:
        names |= {"the train data", "the val data"}
    return {name: change for name, change in changes.items() if name in names}


def refusal(changes: Changes) -> InputError:
    return InputError(
        f"this would change the run:\n{describe(changes)}",
        remedy="Undo the change, choose another --out, or pass --amend to apply it from here on.",
    )


def unchangeable(changes: Changes) -> InputError:
    return InputError(
        f"this cannot change once a run has started:\n{describe(changes)}",
        remedy="Choose another --out. With --from, the new run starts from this one's weights.",
    )


def _describe_data(record: RunRecord, split: str) -> str:
    if (data := record.data.get(split)) is None:
        return "none"
    return f"{data.examples} examples, fingerprint {data.fingerprint[:12]}"


def _with_summaries(texts: tuple[str, str], summaries: list[dict[str, Any]]) -> tuple[str, str]:
    """Adds the figures that differ, such as files and speakers, which say what has happened."""
    before, after = summaries
    names = [name for name in before if isinstance(before[name], int | float)]
    names = [name for name in names if after.get(name, before[name]) != before[name]]
    old, new = ("".join(f", {each[name]} {name}" for name in names) for each in summaries)
    return texts[0] + old, texts[1] + new
