"""The base class of every group of keys, and the types that keys share."""

from enum import Enum, auto
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo, field_validator

_MOST_SECONDS = 10**9


class Section(BaseModel):
    """A typed group of keys. The docstring under each key is its documentation.

    >>> class Layers(Section):
    ...     count: int = 4
    >>> Layers(count="6")
    Layers(count=6)
    """

    model_config = ConfigDict(
        allow_inf_nan=False,
        defer_build=True,
        extra="forbid",
        frozen=True,
        protected_namespaces=(),
        serialize_by_alias=True,
        use_attribute_docstrings=True,
        validate_default=True,
    )

    @field_validator("*")
    @classmethod
    def _limit_seconds(cls, value: Any, key: ValidationInfo) -> Any:
        """Ours become counts of samples, which must fit in 64 bits. A user's keys are their own."""
        is_time = str(key.field_name).endswith("seconds") and cls.__module__.startswith("dalsegno.")
        times = value if isinstance(value, tuple) else [value]
        if is_time and any(isinstance(x, int | float) and x > _MOST_SECONDS for x in times):
            raise ValueError(f"it should be at most {_MOST_SECONDS:,} seconds")
        return value


class Mark(Enum):
    FREE = auto()
    FIXED = auto()


FREE = Mark.FREE
"""Marks a key that leaves the result alone.

Such a key may change on a continued run. So may the location of anything that the run pins by
content: its data and its frozen networks.

>>> class Previews(Section):
...     count: Annotated[int, FREE] = 4
"""

FIXED = Mark.FIXED
"""Marks a key that acts only when a run starts, so that not even `--amend` can change it.

>>> class Start(Section):
...     scale: Annotated[float, FIXED] = 0.02
"""

Share = Annotated[float, Field(ge=0, le=1)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]

Location = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
"""A file or folder, stored as an absolute path so that the run continues from anywhere.

>>> class Words(Section):
...     lexicon: Location
>>> Words(lexicon="lexicon.txt").lexicon.is_absolute()
True
"""
