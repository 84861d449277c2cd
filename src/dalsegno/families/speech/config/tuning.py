"""The keys of the recipes that start from any encoder: ctc, whisper, classify and hubert."""

from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from dalsegno.augmentation import AugmentConfig
from dalsegno.config.data import DataConfig
from dalsegno.config.networks import LoraConfig, TeacherName
from dalsegno.config.retain import RetainConfig
from dalsegno.config.schema import RunConfig
from dalsegno.config.section import FIXED, FREE, BelowOne, Section, Share
from dalsegno.families.speech.config.pretraining import SpeechConfig

Speed = Annotated[float, Field(ge=0.5, le=2)]


class ScratchConfig(Section):
    width: PositiveInt = 768
    """With no starting weights: the size of the states. A starting model brings its own shape."""
    layers: PositiveInt = 12
    """With no starting weights: the transformer layers."""
    heads: PositiveInt = 12
    """With no starting weights: the attention heads."""
    inner_width: PositiveInt = 3072
    """With no starting weights: the size inside each feed-forward."""
    channels: PositiveInt = 512
    """With no starting weights: the channels of the convolutions over samples."""

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.width % self.heads or self.width % 2:
            raise ValueError("width must be even, and a multiple of heads")
        return self


class EncoderTuning(Section):
    dropout: BelowOne | None = None
    """All of the network's dropouts. By default the starting model's own."""
    layer_drop: BelowOne = 0.0
    """How often a layer of a transformers encoder is skipped."""
    convolution_gradient: Share = 1.0
    """A factor on the gradient of wav2vec 2.0's convolutions. With 0, any encoder's are frozen."""
    frozen_share: Share = 0.0
    """Leave this share of the layers, the first ones and all before them, as they are."""
    mask_share: Share = 0.0
    """The masked spans' total length, as a share of a clip. They may overlap."""
    mask_span: PositiveInt = 10
    """In the encoder's frames, and at most half of a clip."""


class LabelledDataConfig(DataConfig):
    longest_seconds: float = Field(default=30.0, ge=0.1)
    """The longest training clip. A longer one is cropped for a label, and otherwise passed over."""
    batch_seconds: PositiveFloat | None = None
    """Long clips come in smaller batches, of at most this much audio or else of one clip."""
    speeds: list[Speed] = Field(default=[1.0], min_length=1)
    """Each training batch is played at one of these speeds."""


class LabelledConfig(RunConfig):
    data: LabelledDataConfig = LabelledDataConfig()
    model: Annotated[ScratchConfig, FIXED] = ScratchConfig()
    encoder: EncoderTuning = EncoderTuning()
    lora: Annotated[LoraConfig, FIXED] = LoraConfig()
    augment: AugmentConfig = AugmentConfig()


class TranscriptDataConfig(LabelledDataConfig):
    text_column: str | None = None
    """The column of transcripts. By default `transcript`, `text`, `sentence` or the like."""
    clean_text: bool = True
    """Take markup and notes such as `[music]` out of a list's transcripts, as out of subtitles."""
    align: bool = True
    """With the starting model, cut long recordings up by their texts and put subtitles in step."""
    normalize_text: bool = False
    """Learn to write transcripts as they are scored: in lower case, with no punctuation."""


class TranscriptConfig(LabelledConfig):
    data: TranscriptDataConfig = TranscriptDataConfig()
    retain: RetainConfig = RetainConfig()


class CtcDataConfig(TranscriptDataConfig):
    joined_seconds: NonNegativeFloat = 0.0
    """In a third of the batches, shorter clips are joined to at most this length."""


class CtcRunConfig(TranscriptConfig):
    data: CtcDataConfig = CtcDataConfig()


class WhisperTask(Section):
    name: Literal["transcribe", "translate"] = "transcribe"
    """With `translate`, the transcripts are in English."""
    language: str | None = None
    """What is spoken, or `auto`. It also fixes the tuned model's. By default it is detected."""
    clips_in_a_window: PositiveInt = 1
    """In some training batches, up to this many clips are joined, as in a long recording."""
    thin_padding: bool = False
    """In training, 48 frames stand for all of a window's padding. A clip then costs its length."""
    timestamp_share: Share = 0.0
    """Of the training windows, which are written with time stamps."""
    silence_share: Share = 0.0
    """Windows without speech that are added, for each one with speech."""


class WhisperRunConfig(TranscriptConfig):
    task: WhisperTask = WhisperTask()


class ClassDataConfig(LabelledDataConfig):
    label_column: str | None = None
    """The column of labels. By default `label` or the like, or else each file's subfolder."""


class ClassifyTask(Section):
    head_width: Annotated[PositiveInt, FIXED] = 256
    """The size of the projection before the classes."""
    mixes_layers: Annotated[bool, FIXED] = True
    """Read a learned mix of all states. Otherwise the last alone."""
    label_smoothing: BelowOne = 0.0
    """The share of each target that is spread over all classes."""


class ClassifyConfig(LabelledConfig):
    data: ClassDataConfig = ClassDataConfig()
    task: ClassifyTask = ClassifyTask()


class HubertTask(Section):
    targets: Annotated[Literal["auto", "mfcc", "layer"], FIXED] = "auto"
    """What is clustered. `auto` takes a layer where there is a teacher or a starting model."""
    units: Annotated[int, Field(ge=2), FIXED] = 100
    """The k-means clusters."""
    clustered_seconds: Annotated[PositiveFloat, FIXED] = 3600
    """How much of the training audio k-means is fitted to."""
    head_width: Annotated[PositiveInt, FIXED] = 256
    """The size of the units' embeddings."""
    convolution_penalty: float = Field(default=0.0, ge=0)
    """The weight of the mean square of the convolutions' output."""


class HubertTeacher(Section):
    name: Annotated[TeacherName | None, FREE] = None
    """The speech model whose layer is clustered. By default the starting model."""
    layer: Annotated[NonNegativeInt | None, FIXED] = None
    """Its state to cluster. By default the middle one."""


class HubertConfig(SpeechConfig):
    model: Annotated[ScratchConfig, FIXED] = ScratchConfig()
    encoder: EncoderTuning = EncoderTuning(mask_share=0.8)
    task: HubertTask = HubertTask()
    teacher: HubertTeacher = HubertTeacher()

    @model_validator(mode="after")
    def _check_masks(self) -> Self:
        if not self.encoder.mask_share:
            raise ValueError("encoder.mask_share must be above 0: only masked frames are scored")
        return self
