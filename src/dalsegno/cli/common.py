"""The options and the printing that commands share."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from dalsegno.escaping import escape_name
from dalsegno.outputs import JobOptions

Size = Literal["full", "small", "tiny"]
Split = Literal["train", "val", "test", "all"]
Json = Annotated[bool, Parameter(name="--json", help="Print one JSON object instead.")]
TrustCode = Annotated[
    bool, Parameter(help="Import the user's own classes that the run or model names.")
]
Device = Annotated[Literal["auto", "cpu", "cuda", "mps"], Parameter(help="Where to run the model.")]
Place = str
"""Whatever `--data` takes. It is no `Path`, which would spoil a URL."""
Overwrite = Annotated[bool, Parameter(help="Replace files that are already there, but no input.")]
Job = Annotated[JobOptions, Parameter(name="*")]


def wrote(result: Mapping[str, Any], out: Path) -> str:
    """What a command did, from the `files` and the count of `skipped` items in its result."""
    files, skipped = result["files"], result.get("skipped")
    place = files[0] if len(files) == 1 else f"{len(files):,} files under {out}"
    return f"Wrote {escape_name(place)}" + (f" ({skipped:,} done before)" if skipped else "")


def print_json(result: Mapping[str, Any]) -> None:
    print(json.dumps(result, default=str))


def print_result(result: Mapping[str, Any], *, as_json: bool) -> None:
    """One JSON object, or a line for each value with nested ones indented."""
    if as_json:
        print_json(result)
    else:
        print("\n".join(_lines(result)))


def print_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    cells = [[format_value(value) for value in row] for row in [header, *rows]]
    widths = [max(len(cell) for cell in column) for column in zip(*cells, strict=True)]
    for row in cells:
        print(
            "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        )


def format_value(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1000 else f"{value:,.0f}"
    if isinstance(value, list | tuple):
        return "  ".join(format_value(each) for each in value)
    return escape_name(value)


def _lines(result: Mapping[str, Any], indent: str = "") -> list[str]:
    width = max((len(str(name)) for name in result), default=0)
    lines = []
    for name, value in zip(map(escape_name, result), result.values(), strict=True):
        if isinstance(value, Mapping):
            lines += [f"{indent}{name}", *_lines(value, indent + "  ")]
        else:
            lines.append(f"{indent}{name:<{width}}  {format_value(value)}")
    return lines
