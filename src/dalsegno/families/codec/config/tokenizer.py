"""The keys of the tokenizers that quantize features: VQVAE and RepCoco."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from dalsegno.augmentation import AugmentConfig
from dalsegno.config.networks import TeacherName
from dalsegno.config.schema import RunConfig
from dalsegno.config.section import FIXED, FREE, BelowOne, Section
from dalsegno.families.codec.config.common import ClipDataConfig, CodebookConfig

Feature = Literal["speech", "chroma"]


class TokenizerModelConfig(CodebookConfig):
    features: list[Feature] = Field(default=["speech"], min_length=1)
    """What is tokenized: the teacher's `speech` features, 24-bin `chroma`, or both."""
    standardize: bool = True
    """Give each speech feature mean 0 and deviation 1 over the training data."""
    latent_width: PositiveInt | None = None
    """Project each kind of feature to this width and back. By default there is no projection."""
    downsample: Literal[1, 2, 4, 8, 16] = 1
    """The frames of features in one token."""
    backbone: Literal["convnext", "residual"] = "convnext"
    """The encoder and decoder: ConvNeXt blocks, or RepCodec's residual convolutions."""
    layers: PositiveInt = 12
    """The blocks in the encoder, and in the decoder."""
    width: PositiveInt = 384
    """convnext: the width of the blocks."""
    inner_width: PositiveInt = 2048
    """convnext: the width inside a block."""
    quantizer: Literal["factorised", "ema"] = "factorised"
    """A learned narrow codebook, or a full-width one that follows its inputs by moving averages."""
    ema_decay: BelowOne = 0.8
    """ema: how much of the averages each step keeps."""
    stages: int = Field(default=1, ge=1, le=64)
    """The codebooks of the residual quantizer."""

    @model_validator(mode="after")
    def _check_features(self) -> Self:
        if len(set(self.features)) < len(self.features):
            raise ValueError("features names one kind twice")
        if len(self.features) > 1 and self.latent_width is None:
            raise ValueError("two kinds of features need a latent_width")
        return self


class StoredTokenizerConfig(TokenizerModelConfig):
    teacher: dict[str, Any] | None = None
    """The layout of the network that gives the speech features."""
    clip_seconds: int = Field(default=30, ge=1, le=30)
    """How much audio the features are computed from at a time."""


class FeatureTeacherConfig(Section):
    name: Annotated[TeacherName | None, FREE] = None
    """A speech network on Hugging Face or in a folder, a speech run, or `untrained`."""
    layer: Annotated[NonNegativeInt | None, FIXED] = None
    """The layer whose output is tokenized. By default the last."""
    statistics_clips: Annotated[PositiveInt, FIXED] = 1000
    """The most clips that the features' mean and deviation are measured on."""


class TokenizerDataConfig(ClipDataConfig):
    batch_frames: PositiveInt | None = None
    """Batch clips of like length, up to this many padded frames and `train.batch_size` clips."""


class TokenizerTaskConfig(Section):
    feature_weight: NonNegativeFloat = 32.0
    """The weight of the L1 error in each kind of feature."""
    commitment_weight: NonNegativeFloat = 0.15
    """The weight that pulls the encoder towards its codes, as a mean over stages."""
    codebook_weight: NonNegativeFloat = 1.0
    """The weight that pulls the codes towards the encoder, as a mean over stages."""


class TokenizerAugmentConfig(AugmentConfig):
    mel_stretch: float = Field(default=0.0, ge=0, le=0.5)
    """Stretch a Whisper teacher's mel axis by up to this share. That bypasses the cache."""


class TokenizerConfig(RunConfig):
    data: TokenizerDataConfig = TokenizerDataConfig()
    model: TokenizerModelConfig = TokenizerModelConfig()
    teacher: FeatureTeacherConfig = FeatureTeacherConfig()
    task: TokenizerTaskConfig = TokenizerTaskConfig()
    augment: TokenizerAugmentConfig = TokenizerAugmentConfig()

    @model_validator(mode="after")
    def _check_teacher(self) -> Self:
        if "speech" in self.model.features and self.teacher.name is None:
            raise ValueError("speech features need a teacher.name")
        return self
