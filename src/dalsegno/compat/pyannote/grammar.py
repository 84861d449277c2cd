"""Hydra's overrides: `key=value`, `+key=value`, `~key`, and the sweeps of `--multirun`."""

import math
import re
from dataclasses import dataclass
from typing import Any

from dalsegno.config.layers import COMMAND_LINE
from dalsegno.config.yaml_files import parse_yaml
from dalsegno.errors import InputError

MAX_RUNS = 1000
MAX_CHARACTERS = 20_000

_OVERRIDE = re.compile(r"(\+\+|\+|~)?([\w-]+(?:[./][\w-]+){0,39})(?:=(.*))?", re.DOTALL)
_CALL = re.compile(r"(\w+)\((.*)\)", re.DOTALL)
_PLAIN = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|true|false|null", re.I | re.ASCII)
_PIECE = re.compile(r"""\\. | "[^"]*" | '[^']*' | .""", re.VERBOSE | re.DOTALL)
_FLOW_KEY = re.compile(r"""("[^"]*"|'[^']*'|[{,]\s*[\w.]+:)""")


@dataclass(frozen=True)
class Interval:
    low: float
    high: float
    is_log: bool = False

    def __str__(self) -> str:
        return f"{self.low}..{self.high}{':log' if self.is_log else ''}"


@dataclass(frozen=True)
class Override:
    sign: str
    """Empty, `+` or `++` to add, or `~` to delete."""
    key: str
    values: list[Any] | Interval


def parse_override(text: str, *, multirun: bool) -> Override:
    match = _OVERRIDE.fullmatch(text) if len(text) <= MAX_CHARACTERS else None
    if match is None or (match[3] is None and match[1] != "~"):
        raise _error(f"{text[:200]!r} is not an override", "Write key=value, +key=value or ~key.")
    sign, key, value = match[1] or "", match[2], match[3] or ""
    if key == "registry":  # its commas separate files
        return Override(sign, key, [value.strip("'\"").replace("\\,", ",")])
    values = _sweep(value.strip(), text)
    if (isinstance(values, Interval) or len(values) > 1) and not multirun:
        raise _error(f"{text} gives several values", "Add --multirun, or put quotes around it.")
    return Override(sign, key, values)


def _sweep(text: str, override: str) -> list[Any] | Interval:
    parts = _split(text)
    call = _CALL.fullmatch(text) if len(parts) == 1 else None
    if call is None:
        return [_value(part) for part in parts]
    name, arguments = call[1], _split(call[2])
    if name == "choice":
        return [_value(argument) for argument in arguments]
    if name in ("tag", "int") and text.count("(") <= 3:
        inner = _sweep(arguments[-1], override)
        if isinstance(inner, Interval) and name == "int":
            return Interval(int(inner.low), int(inner.high), inner.is_log)
        if isinstance(inner, Interval) and arguments[:-1] == ["log"]:
            return Interval(inner.low, inner.high, is_log=True)
    numbers = [_value(argument) for argument in arguments]
    if all(type(number) in (int, float) and abs(number) < 1e15 for number in numbers):
        if name == "interval" and len(numbers) == 2 and numbers[0] < numbers[1]:
            return Interval(float(numbers[0]), float(numbers[1]))
        if name == "range" and len(numbers) <= 3:
            start, stop, step = [*([0] if len(numbers) == 1 else []), *numbers, 1][:3]
            if step and 1e-9 < (count := (stop - start) / step) <= MAX_RUNS:
                return [round(start + step * index, 12) for index in range(math.ceil(count - 1e-9))]
    raise _error(
        f"{override} is not a usable sweep",
        f"Use a,b or choice(a,b), range(a,b,step) of up to {MAX_RUNS:,} values, interval(a,b), "
        "int(interval(a,b)) or tag(log,interval(a,b)).",
    )


def _split(text: str) -> list[str]:
    """At the commas outside brackets and quotes."""
    parts, depth = [""], 0
    for piece in _PIECE.findall(text):
        depth += (piece in ("(", "[", "{")) - (piece in (")", "]", "}"))
        if piece == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += piece
    return [part.strip() for part in parts]


def _value(text: str) -> Any:
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        return text[1:-1]
    if text.startswith(("[", "{")):
        # Hydra needs no space after a key's colon, and YAML does.
        spaced = _FLOW_KEY.sub(lambda key: key[0] + " " * key[0].endswith(":"), text)
        return parse_yaml(spaced, COMMAND_LINE)[0]
    if _PLAIN.fullmatch(text):
        return parse_yaml(text.lower(), COMMAND_LINE)[0]
    return re.sub(r"\\([][(){}:=, ])", r"\1", text)


def _error(cause: str, remedy: str) -> InputError:
    return InputError(cause, path=COMMAND_LINE, remedy=remedy)
