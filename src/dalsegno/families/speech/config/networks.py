"""The keys under `model`, for each architecture."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from dalsegno.config.section import BelowOne, Section, Share


class FeatureConfig(Section):
    kind: Literal["log_mel", "kaldi"] = "log_mel"
    """The front end: a centred STFT with mel filters, or Kaldi's filterbank."""
    bands: int = Field(default=80, ge=1, le=512)
    """Mel filters."""
    highest_hz: float = Field(default=8000, ge=1000, le=8000)
    """Where the last filter ends. With 4000, telephone and wideband speech look alike."""
    window: Literal["povey", "hamming"] = "povey"
    """kaldi: the taper of each frame."""
    level_db: float | None = Field(default=-25.0, ge=-100, le=0)
    """log_mel: the level that each utterance is scaled to first."""
    deltas: int = Field(default=0, ge=0, le=2)
    """How many orders of time differences are appended."""
    normalize: bool = True
    """Give each feature zero mean and unit variance over the utterance."""

    @property
    def width(self) -> int:
        return self.bands * (self.deltas + 1)


class QuantizerConfig(Section):
    groups: PositiveInt = 1
    """Equal parts of a frame that each get a code."""
    codes: int = Field(default=512, ge=2)
    """Codes in each group."""
    temperature: PositiveFloat = 0.5
    """Of the Gumbel-softmax."""


class _AttentionConfig(Section):
    width: PositiveInt = 768
    """The size of each frame's state."""
    layers: PositiveInt = 3
    """Attention layers."""
    heads: PositiveInt = 12
    """Attention heads."""
    inner_width: PositiveInt = 3072
    """The size of the feed-forward blocks."""
    dropout: BelowOne = 0.1
    """On the input and on each residual branch."""
    attention_dropout: BelowOne = 0.1
    """On the attention probabilities."""

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width ({self.width}) must be a multiple of heads ({self.heads})")
        return self


class TransformerConfig(_AttentionConfig):
    architecture: Literal["transformer"] = "transformer"
    """BERT layers over spectral frames."""
    features: FeatureConfig = FeatureConfig()
    share_layers: bool = False
    """Apply one layer's weights at every depth."""
    pre_norm: bool = False
    """Normalise before each sub-layer, not after it."""
    norm_eps: PositiveFloat = 1e-12
    """Added to the variance in each layer norm."""
    initial_std: Annotated[PositiveFloat, Field(le=1)] = 0.02
    """The spread of the linear layers' starting weights."""
    initial_offsets: list[int] = []
    """Start the heads off looking this many frames ahead or back, in turn. It suits short runs."""


class ConformerConfig(_AttentionConfig):
    architecture: Literal["conformer"] = "conformer"
    """Conformer layers over spectral frames, at a quarter of their rate."""
    features: FeatureConfig = FeatureConfig()
    kernel: PositiveInt = 31
    """The frames that each layer's convolution covers."""

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        if self.kernel % 2 == 0:
            raise ValueError(f"kernel ({self.kernel}) must be odd")
        if self.width % (2 * self.heads):
            raise ValueError("width / heads must be even, because positions rotate pairs")
        return self


class WaveformConfig(_AttentionConfig):
    architecture: Literal["waveform"] = "waveform"
    """HuBERT's convolutions over samples, then transformer layers."""
    channels: PositiveInt = 512
    """The size of the convolutions."""
    channel_norm: bool = False
    """Normalise the convolutions' output, as the teachers do and DistilHuBERT does not."""
    channel_gradient: Share = 0.1
    """What gradients into the convolutions are multiplied by."""
    position_kernel: PositiveInt = 128
    """The frames that the positional convolution covers."""
    position_groups: PositiveInt = 16
    """The groups of the positional convolution."""

    @model_validator(mode="after")
    def _check_groups(self) -> Self:
        if self.width % self.position_groups:
            raise ValueError(f"width ({self.width}) must be a multiple of position_groups")
        return self


class _PredictiveConfig(Section):
    features: FeatureConfig = FeatureConfig(kind="kaldi", window="hamming")
    width: PositiveInt = 512
    """The size of each frame's state."""
    layers: PositiveInt = 3
    """Recurrent layers or convolutional blocks."""
    dropout: BelowOne = 0.1
    """After each layer."""
    residual: bool = True
    """Add each layer's input to its output, from the second layer on."""
    quantizer: QuantizerConfig | None = None
    """A bottleneck of codes before the prediction."""

    @model_validator(mode="after")
    def _check_groups(self) -> Self:
        if self.quantizer and self.width % self.quantizer.groups:
            raise ValueError(f"width ({self.width}) must be a multiple of quantizer.groups")
        return self


class RecurrentConfig(_PredictiveConfig):
    architecture: Literal["recurrent"] = "recurrent"
    """Unidirectional GRUs."""


class BlindSpotConfig(_PredictiveConfig):
    architecture: Literal["blind_spot"] = "blind_spot"
    """Convolutions that see a frame's surroundings and never the frame itself."""
    kernel: PositiveInt = 15
    """The taps of each block's side branch."""
    blind_frames: PositiveInt = 5
    """How many frames around the predicted one are hidden."""
    all_branches: bool = True
    """Sum every block's side branch, rather than use only the last."""

    @model_validator(mode="after")
    def _check_blind_spot(self) -> Self:
        if self.kernel % 2 == 0 or self.blind_frames % 2 == 0:
            raise ValueError("kernel and blind_frames must be odd")
        if self.kernel <= self.blind_frames + 2 * self.layers:
            raise ValueError("kernel must exceed blind_frames + 2 * layers, or no tap is left")
        return self


NetworkConfig = (
    TransformerConfig | ConformerConfig | WaveformConfig | RecurrentConfig | BlindSpotConfig
)


class EncoderConfig(Section):
    """What a model folder stores."""

    network: Annotated[NetworkConfig, Field(discriminator="architecture")]
    target_width: PositiveInt
    """What the head predicts for each frame: features, code scores or a teacher's state."""
    target_count: PositiveInt = 1
    """waveform: the teacher's states that are predicted."""
    code_width: NonNegativeInt = 0
    """conformer: the size of the random projection."""
    crop_seconds: PositiveFloat
    """The training crop. Networks with absolute or rotary positions attend no further."""
