"""The keys that a sweep varies: `key=a,b,c`, `key=low..high` and `key=low..high:log`."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from dalsegno.errors import InputError
from dalsegno.stores import is_url
from dalsegno.urls import keep_secrets

_NUMBER = r"[-+]?(?:\d+(?:\.\d+)?|\.\d+)(?:e[-+]?\d+)?"
_RANGE = re.compile(rf"({_NUMBER})\.\.({_NUMBER})(:log)?", re.IGNORECASE | re.ASCII)


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    is_log: bool
    is_whole: bool


Choices = list[str]
Space = dict[str, Choices | Range]


def parse_space(settings: Sequence[str]) -> tuple[list[str], Space]:
    """The settings that stay fixed, and those that vary. `\\,` is a comma within one value."""
    fixed: list[str] = []
    space: Space = {}
    for setting in settings:
        key, _, text = setting.partition("=")
        values = [
            keep_secrets(each) if is_url(each) else each for each in _split_on_outer_commas(text)
        ]
        if match := _RANGE.fullmatch(text):
            space[key] = _checked_range(setting, match[1], match[2], is_log=bool(match[3]))
        elif len(values) > 1:
            space[key] = list(dict.fromkeys(values))
        else:
            fixed.append(setting.replace("\\,", ","))
    if not space:
        raise InputError(
            "no setting varies",
            remedy="Give values, as in train.seed=0,1, or a range: optim.model.lr=1e-4..1e-2:log.",
        )
    return fixed, space


def landmarks(values: Choices | Range) -> Choices:
    """The values to validate before any trial starts."""
    if not isinstance(values, Range):
        return values
    return [str(int(end) if values.is_whole else end) for end in (values.low, values.high)]


def grid_size(space: Space) -> int | None:
    """The number of combinations, or None if a range makes them endless."""
    if any(isinstance(values, Range) for values in space.values()):
        return None
    return math.prod(len(landmarks(values)) for values in space.values())


def grid_point(space: Space, number: int) -> dict[str, str]:
    """The combination with this number. The last key varies fastest."""
    point = {}
    for key in reversed(space):
        choices = landmarks(space[key])
        number, index = divmod(number, len(choices))
        point[key] = choices[index]
    return point


def _checked_range(setting: str, low: str, high: str, *, is_log: bool) -> Range:
    is_whole = not re.search("[.eE]", low + high)
    if not -math.inf < float(low) < float(high) < math.inf or (is_log and float(low) <= 0):
        raise InputError(
            f"{setting} is not a usable range",
            remedy="Put the lower end first. A :log range must lie above 0.",
        )
    return Range(float(low), float(high), is_log, is_whole)


def _split_on_outer_commas(text: str) -> list[str]:
    values, depth = [""], 0
    for piece in re.split(r"(\\,|[][{},])", text):
        depth += (piece in ("[", "{")) - (piece in ("]", "}"))
        if piece == "," and depth == 0:
            values.append("")
        else:
            values[-1] += piece.replace("\\,", ",")
    return values
