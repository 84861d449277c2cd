"""Fills one of our models from a file's tensors, strictly.

Rules say where each of our tensors comes from. A rule's key is the start of our name, and its
value what the file has in that place; `*` stands for the same index in both. The longest match
wins. So `{"layers.*.norm": "block.*.ln"}` fills `layers.2.norm.bias` from `block.2.ln.bias`.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dalsegno.errors import InputError
from dalsegno.importing.stated import Stated
from dalsegno.importing.torch_files import StoredTensor, reporting_damage
from dalsegno.nn.quantizers import Codebook

_NAMED_AT_MOST = 20
_LONG_PAST_KMEANS = 1000
# Weight normalisation has two spellings, by the age of the code.
_WEIGHT_NORM = {
    "parametrizations.weight.original0": "weight_g",
    "parametrizations.weight.original1": "weight_v",
}


class Made(NamedTuple):
    """A tensor that a function makes of any number of the file's."""

    function: Callable[..., Tensor]
    sources: Sequence[str] = ()


Rules = Mapping[str, str | Made]


def joined(*sources: str) -> Made:
    return Made(lambda *parts: torch.cat(parts), sources)


def under(ours: str, theirs: str, rules: Rules) -> dict[str, str | Made]:
    """The rules of a part, for that part at `ours` in our model and at `theirs` in the file."""
    return {
        _dotted(ours, name): _renamed(rule, lambda source: _dotted(theirs, source))
        for name, rule in rules.items()
    }


class Weights:
    def __init__(self, tensors: Mapping[str, StoredTensor], path: Path) -> None:
        self._tensors = {_one_spelling(name): tensor for name, tensor in tensors.items()}
        self.path = path
        self.trained: dict[str, tuple[Made, torch.Size]] = {}
        """After `fill`: where each of the model's trainable tensors came from, and its shape."""

    @classmethod
    def of(cls, content: Stated, *parts: str) -> "Weights":
        """A state dict, or those under `parts` with the part's name before each of their keys."""
        tensors = {}
        for part in parts or [""]:
            state = content[part] if part else content
            for name in state.names():
                if isinstance(state.values[name], StoredTensor):
                    # `module.` is what DataParallel and DistributedDataParallel add.
                    tensors[_dotted(part, name.removeprefix("module."))] = state.values[name]
        return cls(tensors, content.path)

    def __contains__(self, start: str) -> bool:
        return any(_pattern(start).match(name) for name in self._tensors)

    def names(self) -> list[str]:
        return list(self._tensors)

    def shape(self, name: str) -> tuple[int, ...]:
        return self._tensors[name].shape

    def renamed(self, rename: Callable[[str], str]) -> "Weights":
        return Weights({rename(name): each for name, each in self._tensors.items()}, self.path)

    def count(self, start: str) -> int:
        """How many there are of what `start` names with one `*`, by the highest index."""
        matches = (_pattern(start).match(name) for name in self._tensors)
        return max((int(match[1]) + 1 for match in matches if match), default=0)

    def sizes(self, name: str, dimensions: int) -> tuple[int, ...]:
        if name not in self._tensors:
            raise self._misfit(missing=[name])
        shape = self._tensors[name].shape
        if len(shape) != dimensions or 0 in shape:
            raise self._misfit(misshapen=[f"{name} is {shape}, not {dimensions}-dimensional"])
        return shape

    def read(self, name: str) -> Tensor:
        with reporting_damage(self.path):
            tensor = self._tensors[name].read()
        if not tensor.isfinite().all():
            raise InputError(
                f"{name} holds values that are not finite",
                path=self.path,
                remedy="Its training may have diverged. Import an earlier checkpoint.",
            )
        return tensor.float() if tensor.is_floating_point() else tensor

    @torch.no_grad()
    def fill(
        self,
        model: nn.Module,
        rules: Rules,
        *,
        unused: Iterable[str] = (),
        kept: Iterable[str] = (),
    ) -> None:
        """Every tensor of the file must be used, and every tensor of the model filled.

        The exceptions are those whose names start as in `unused`, and as in `kept`.
        """
        state = model.state_dict()
        left_alone = [_pattern(start) for start in (*kept, *_prepare_codebooks(model, rules))]
        patterns = {_pattern(start): rule for start, rule in rules.items()}
        plan = {
            name: _rule_for(_one_spelling(name), patterns)
            for name in state
            if not any(pattern.match(name) for pattern in left_alone)
        }
        wanted = dict.fromkeys(source for made in plan.values() for source in made.sources)
        missing = [name for name in wanted if name not in self._tensors]
        spare = [_pattern(start) for start in unused]
        extra = [
            name
            for name in self._tensors
            if name not in wanted and not any(pattern.match(name) for pattern in spare)
        ]
        if missing or extra:
            raise self._misfit(missing=missing, extra=extra)
        faults = [self._copy(made, state[name]) for name, made in plan.items()]
        if any(faults):
            raise self._misfit(misshapen=list(dict.fromkeys(filter(None, faults))))
        self.trained = {
            name: (plan[name], parameter.shape)
            for name, parameter in model.named_parameters()
            if parameter.requires_grad and name in plan
        }

    def _copy(self, made: Made, target: Tensor) -> str | None:
        """Dimensions of size 1 do not count, so a 1 x 1 convolution fills a linear layer."""
        sources = [self.read(name) for name in made.sources]
        found = ", ".join(f"{name} is {self._tensors[name].shape}" for name in made.sources)
        try:
            tensor = made.function(*sources)
        except (RuntimeError, IndexError):
            return found
        if tensor.squeeze().shape != target.squeeze().shape:
            return f"{found}, where the model has {tuple(target.shape)}"
        target.copy_(tensor.reshape(target.shape))
        return None

    def _misfit(self, **faults: Sequence[str]) -> InputError:
        lines = []
        for kind, names in faults.items():
            lines += [f"{kind}: {name}" for name in names[:_NAMED_AT_MOST]]
            if len(names) > _NAMED_AT_MOST:
                lines.append(f"and {len(names) - _NAMED_AT_MOST} more {kind}")
        return InputError(
            "\n  ".join(["its tensors are not those of the model that it appears to be", *lines]),
            path=self.path,
            remedy="It may be another variant. docs/importing.md lists what can be imported.",
        )


def _prepare_codebooks(model: nn.Module, rules: Rules) -> list[str]:
    """Mark each as started, or fine-tuning would replace it by k-means. Returns the counters."""
    counters = []
    for name, module in model.named_modules():
        if isinstance(module, Codebook):
            module.updates.fill_(_LONG_PAST_KMEANS)
            counters += [f"{name}.{counter}" for counter in ("counts", "idle", "updates")]
    return [name for name in counters if not any(_pattern(each).fullmatch(name) for each in rules)]


def _rule_for(name: str, patterns: Mapping[re.Pattern[str], str | Made]) -> Made:
    matches = (match for pattern in patterns if (match := pattern.match(name)))
    best = max(matches, key=lambda match: match.end(), default=None)
    if best is None:
        raise LookupError(f"no rule says where {name} comes from")
    rest = name[best.end() :]
    rule = _renamed(
        patterns[best.re],
        lambda source: source.replace("*", "{}").format(*best.groups()) + rest,
    )
    return Made(lambda tensor: tensor, [rule]) if isinstance(rule, str) else rule


def _renamed(rule: str | Made, rename: Callable[[str], str]) -> str | Made:
    if isinstance(rule, str):
        return rename(rule)
    return Made(rule.function, [rename(source) for source in rule.sources])


def _pattern(start: str) -> re.Pattern[str]:
    return re.compile(re.escape(start).replace(r"\*", r"(\d{1,3})") + r"(?=\.|$)")


def _dotted(*parts: str) -> str:
    return ".".join(part for part in parts if part)


def _one_spelling(name: str) -> str:
    for new, old in _WEIGHT_NORM.items():
        name = name.replace(new, old)
    return name
