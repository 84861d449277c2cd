"""The keys that say where a run's data lies and how it is read."""

import os
import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    NonNegativeInt,
    PositiveFloat,
    model_validator,
)

from dalsegno.config.section import FREE, BelowOne, Location, Section
from dalsegno.errors import InputError
from dalsegno.urls import keep_secrets

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
_PATTERN = re.compile(r"[*?\[{]")


def as_place(value: str | os.PathLike[str]) -> Path | str:
    """An absolute path, or else a URL, which stays text because a `Path` would lose a slash."""
    if isinstance(value, str) and _URL.match(value):
        return keep_secrets(value.rstrip("/"))
    return Path(value).expanduser().absolute()


Place = Annotated[Path | str, AfterValidator(as_place)]


Role = Literal[
    "path",
    "speaker",
    "split",
    "channel",
    "transcript",
    "language",
    "label",
    "caption",
    "start",
    "end",
    "duration",
    "start_sample",
    "end_sample",
    "num_samples",
]


def _as_names(value: object) -> list[str]:
    """YAML makes numbers of `[0, 1]`, and truth values of `[true]`."""
    return [str(each) for each in (value if isinstance(value, list | tuple) else [value])]


Names = Annotated[list[str], BeforeValidator(_as_names)]


class MixedCorpus(Section):
    path: Place
    """Anything that `--data` takes."""
    weight: PositiveFloat = 1.0
    """Its share of the examples is this over the sum of the weights."""
    name: str | None = None
    """What its validation scores are called. By default the last part of the path."""
    audio_root: Location | None = None
    """The same as `data.audio_root`, for this corpus."""


class DataConfig(Section):
    """The `data` keys that every run has. A recipe's subclass adds its own.

    >>> class Crops(DataConfig):
    ...     seconds: float = 2.0
    >>> Crops(path="audio", holdout=0.1).seconds
    2.0
    """

    path: Annotated[Place | None, FREE] = None
    """A folder, a list, shards or a URL; the same as `--data`."""
    mix: Annotated[list[MixedCorpus], FREE] = []
    """In place of `path`: corpora with weights, as `[{path: a, weight: 3}, {path: b}]`."""
    mix_weights: Literal["shares", "repeats"] = "shares"
    """`repeats`: each weight is multiplied by the number of items in its corpus."""
    lazy: bool = False
    """Decode nothing before the first step. Shards and URLs are always read this way."""
    audio_root: Annotated[Location | None, FREE] = None
    """The folder that the paths in a list start from, if it is not the list's own."""
    layout: Annotated[str | None, FREE] = None
    """Where a folder could be read in several ways: `folder`, `shards`, or a list's layout."""
    columns: Annotated[dict[Role, str | None] | None, FREE] = None
    """What a list's columns mean, as `{transcript: txt}`. null says that no column does."""
    splits: Annotated[dict[Literal["train", "val", "test"], Names] | None, FREE] = None
    """The folders, lists, speakers or values of a column in a split: `{test: [final_takes]}`."""
    holdout: BelowOne = 0.05
    """The share held out for validation when the data has no validation split."""
    skip_bad: Annotated[bool, FREE] = False
    """Leave out unusable files and list them, rather than stop. Lazy data replaces them."""
    workers: Annotated[NonNegativeInt, FREE] = 0
    """Processes that prepare batches beside each training process; at most one for each core."""

    @model_validator(mode="after")
    def _check_one_origin(self) -> Self:
        if self.path is not None and self.mix:
            raise ValueError("data.mix stands in place of --data, so give only one of them")
        return self

    @property
    def corpora(self) -> list[MixedCorpus]:
        """Those of `mix`, or else the one of `path`."""
        if self.mix:
            return self.mix
        if self.path is None:
            raise InputError("no data was given", remedy="Pass --data with a folder or a list.")
        return [MixedCorpus(path=self.path)]

    @property
    def places(self) -> list[str]:
        return [str(corpus.path) for corpus in self.corpora]

    @property
    def is_gone(self) -> bool:
        """Whether `path` names a local file or folder that is not there."""
        path = self.path
        return isinstance(path, Path) and not path.exists() and not _PATTERN.search(str(path))

    @property
    def root(self) -> Path:
        """The data's path, for recipes that read a local file or folder themselves."""
        path = self.corpora[0].path
        if self.mix or not isinstance(path, Path):
            raise InputError(
                "this recipe reads one local folder or file",
                remedy="Pass it with --data, and use neither a URL nor data.mix.",
            )
        if not path.exists():
            raise InputError(
                "there is no such file or folder",
                path=path,
                remedy="Pass --data with the place where the data is now.",
            )
        return path
