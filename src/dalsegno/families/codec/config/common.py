"""Keys that waveform codecs and feature tokenizers share."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from dalsegno.config.data import DataConfig
from dalsegno.config.section import FREE, Section


class ClipDataConfig(DataConfig):
    clip_seconds: int = Field(default=30, ge=1, le=30)
    """Recordings are cut into clips of at most this length. A teacher takes one clip at a time."""
    crop_seconds: PositiveFloat | None = None
    """The length of the random piece that an example takes from its clip. By default all of it."""
    max_clips: PositiveInt | None = None
    """Train on a stable choice of at most this many clips, to spare a teacher's time."""
    cache_gigabytes: Annotated[NonNegativeFloat, FREE] = 20.0
    """The most of teachers' outputs that a run adds to the cache. With 0 it uses none."""


class CodebookConfig(Section):
    codebook_size: int = Field(default=1024, ge=2, le=1 << 20)
    """The codes in each stage of the quantizer."""
    code_width: PositiveInt = 8
    """The width in which a factorised quantizer searches."""
    orthogonal_start: bool = False
    """Start with weights that pass the signal on, each stage its own part. Short runs need it."""
    kmeans: bool = True
    """Start each codebook from k-means of its first inputs."""
    revive_after: PositiveFloat | None = 20.0
    """Move a code that stays unused while an average one is used this often. null: never."""
