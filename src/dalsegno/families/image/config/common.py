"""The keys that both stages have."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, PositiveInt

from dalsegno.config.data import DataConfig
from dalsegno.config.networks import absolute_if_folder
from dalsegno.config.section import Section

NetworkName = Annotated[str, Field(min_length=1), AfterValidator(absolute_if_folder)]
"""A Hugging Face name, or a folder, which is stored as an absolute path."""


class PictureData(DataConfig):
    caption_column: str | None = None
    """Where a list has its captions. By default `caption`, `text`, `prompt` or the like."""
    mode: Literal["files", "generated", "synthetic"] = "files"
    """To measure throughput, train on noise made on the host (`generated`) or on the device."""
    noise_examples: PositiveInt = 120_000
    """generated, synthetic: the examples in an epoch."""


class EvaluateConfig(Section):
    feature_network: NetworkName | None = None
    """The Hugging Face name or folder of a vision model, for Fréchet distance and KID."""
    samples: Annotated[int, Field(ge=2)] = 10_000
    """The most pictures that are made for the metrics of a pretrained network."""
    batch_size: PositiveInt = 16
    """How many of them are made at once."""
