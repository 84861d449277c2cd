"""The keys of `image/vqgan`."""

from typing import Annotated, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from dalsegno.config.duration import Duration
from dalsegno.config.optimizer import OptimizerConfig
from dalsegno.config.schema import RunConfig
from dalsegno.config.section import FREE, BelowOne, Section
from dalsegno.families.image.config.common import EvaluateConfig, NetworkName, PictureData


class VqganConfig(Section):
    picture_size: PositiveInt = 256
    """The side of the square that pictures are cropped and scaled to, in pixels."""
    patch_size: PositiveInt = 1
    """Fold squares of this many pixels into channels first. 4 saves most of the work."""
    width: PositiveInt = 128
    """The channels that `width_multipliers` multiply."""
    width_multipliers: Annotated[list[PositiveInt], Field(min_length=1)] = [1, 1, 2, 2, 4]
    """One for each level. Each level after the first halves the resolution."""
    blocks_per_level: PositiveInt = 2
    """Residual blocks in each level of the encoder. The decoder has one more."""
    attention_sizes: list[PositiveInt] = [16]
    """The levels with these resolutions have attention after each block."""
    norm_groups: PositiveInt = 32
    """The groups of each GroupNorm."""
    latent_width: PositiveInt = 256
    """The channels that the encoder gives and the decoder takes."""
    code_width: PositiveInt = 256
    """The width of a codebook vector."""
    codebook_size: Annotated[int, Field(ge=2, le=2**20)] = 1024
    """The number of codes."""
    codebook_decay: BelowOne | None = None
    """Move the codes by a moving average with this decay, rather than by gradients."""
    dropout: BelowOne = 0.0
    """Inside each residual block."""

    @property
    def level_widths(self) -> list[int]:
        return [self.width * multiplier for multiplier in self.width_multipliers]

    @property
    def level_sizes(self) -> list[int]:
        first = self.picture_size // self.patch_size
        return [first // 2**level for level in range(len(self.width_multipliers))]

    @property
    def grid_size(self) -> int:
        """The codes along a picture's side."""
        return self.level_sizes[-1]

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        downsampling = self.patch_size * 2 ** (len(self.width_multipliers) - 1)
        if self.picture_size % downsampling:
            raise ValueError(f"picture_size must be a multiple of the downsampling, {downsampling}")
        if self.width % self.norm_groups:
            raise ValueError("width must be a multiple of norm_groups")
        return self


class DiscriminatorConfig(Section):
    start: Duration = 10_000
    """When the discriminator and the adversarial loss begin."""
    width: PositiveInt = 64
    """The channels of its first layer."""
    layers: PositiveInt = 3
    """How many of its layers halve the resolution."""
    clip_input: bool = False
    """Show it pictures clipped as they are when saved, so that pure white can be matched."""


class VqganTask(Section):
    absolute_weight: NonNegativeFloat = 1.0
    """Of the mean absolute pixel error."""
    squared_weight: NonNegativeFloat = 0.0
    """Of the mean squared pixel error."""
    perceptual_network: Annotated[NetworkName | None, FREE] = None
    """The Hugging Face name or folder of the vision model whose features are compared."""
    perceptual_weight: NonNegativeFloat = 0.0
    """Of the distance between those features."""
    commitment_weight: NonNegativeFloat = 1.0
    """Of the pull of the encoder's output towards its code."""
    codebook_weight: NonNegativeFloat = 0.25
    """Of the pull of each code towards the encoder's output."""
    adversarial_weight: NonNegativeFloat = 0.8
    """The adversarial gradient's size at the last layer, relative to the reconstruction's."""

    @model_validator(mode="after")
    def _check_perceptual(self) -> Self:
        if self.perceptual_weight and not self.perceptual_network:
            raise ValueError("name a task.perceptual_network, or set task.perceptual_weight=0")
        return self


class AugmentConfig(Section):
    flip: bool = False
    """Mirror half of the training pictures."""
    smallest_crop: Annotated[float, Field(gt=0, le=1)] | None = None
    """Crop at random, to at least this share of the shorter side. By default the centre."""


class TrainVqganConfig(RunConfig):
    data: PictureData = PictureData()
    model: VqganConfig = VqganConfig()
    discriminator: DiscriminatorConfig = DiscriminatorConfig()
    task: VqganTask = VqganTask()
    augment: AugmentConfig = AugmentConfig()
    evaluate: Annotated[EvaluateConfig, FREE] = EvaluateConfig()
    optim: dict[str, OptimizerConfig] = {
        "discriminator": OptimizerConfig(),
        "generator": OptimizerConfig(),
    }

    @model_validator(mode="after")
    def _check_discriminator(self) -> Self:
        if self.model.picture_size >> self.discriminator.layers < 3:
            raise ValueError("discriminator.layers are too many for model.picture_size")
        return self
