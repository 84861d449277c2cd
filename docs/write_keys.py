"""Prints docs/keys.md from the config classes: `make docs`."""

import json
from collections import defaultdict
from typing import Literal, get_args, get_origin

import dalsegno
from dalsegno.config import FIXED, FREE, RunConfig, keys
from dalsegno.engine.building import config_class, find_recipe

INTRODUCTION = """\
# Config keys

Generated from the code by `make docs`. Presets override these defaults; `dalsegno presets NAME`
prints a preset's values. On a continued run, a *free* key may change at will, a *fixed* key never,
and any other with `--amend`. Lengths and intervals are steps (`500`), epochs (`"2 epochs"`) or a
share of the run (`10%`). `optim.model` stands for each of a recipe's parameter groups."""


def row(schema, key, field):
    default = "" if field.is_required() else field.get_default(call_default_factory=True)
    shown = "" if field.is_required() else f"`{json.dumps(default, default=str)}`"
    marks = [mark.name.lower() for mark in (FREE, FIXED) if keys.is_marked(schema, key, mark)]
    meaning = " ".join((field.description or "").split())
    kinds = keys.alternatives(field.annotation)
    choices = [choice for kind in kinds if get_origin(kind) is Literal for choice in get_args(kind)]
    if len(choices) > 1:
        meaning += " One of " + ", ".join(f"`{choice}`" for choice in choices) + "."
    cells = [f"`{key}`", shown, ", ".join(marks), meaning.replace("|", "\\|")]
    return f"| {' | '.join(cells)} |"


def table(title, rows):
    return "\n".join(
        [f"## {title}\n", "| Key | Default | Mark | Meaning |", "|---|---|---|---|", *rows]
    )


def reference():
    common = {key: row(RunConfig, key, field) for key, field in keys.walk(RunConfig)}
    presets_of = defaultdict(list)
    for preset in dalsegno.presets()["presets"]:
        presets_of[dalsegno.presets(preset)["recipe"]].append(preset)

    # A key that several recipes of a family share is listed once, under all their presets.
    users_of = defaultdict(list)
    for recipe, presets in presets_of.items():
        schema = config_class(find_recipe(recipe, trust_code=False))
        for key, field in keys.walk(schema):
            if key not in common and not key.startswith("optim."):
                users_of[recipe.partition("/")[0], row(schema, key, field)] += presets
    sections = defaultdict(list)
    for (family, line), presets in users_of.items():
        sections[family, tuple(sorted(presets))].append(line)

    parts = [INTRODUCTION, table("Every run", common.values())]
    for family, presets in sorted(sections, key=lambda pair: (pair[0], -len(pair[1]), pair[1])):
        names = ", ".join(preset.partition("/")[2] for preset in presets)
        parts.append(table(f"{family}: {names}", sections[family, presets]))
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    print(reference(), end="")
