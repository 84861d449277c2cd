"""The keys of the recipes that pre-train our own encoders. `networks` has those under `model`."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from dalsegno.augmentation import AugmentConfig
from dalsegno.config.data import DataConfig
from dalsegno.config.networks import TeacherName
from dalsegno.config.schema import RunConfig
from dalsegno.config.section import FIXED, FREE, Section, Share
from dalsegno.families.speech.config.networks import (
    BlindSpotConfig,
    ConformerConfig,
    RecurrentConfig,
    TransformerConfig,
    WaveformConfig,
)


class SpeechDataConfig(DataConfig):
    crop_seconds: float = Field(default=15.0, ge=0.1)
    """The longest example. A longer recording gives one crop for each such length in an epoch."""
    shortest_seconds: NonNegativeFloat = 0.0
    """Recordings shorter than this are not used."""
    sets: list[str] = []
    """Train on these lists or subfolders of the data folder together, such as length tables."""


class SpeechConfig(RunConfig):
    data: SpeechDataConfig = SpeechDataConfig()
    augment: AugmentConfig = AugmentConfig()


class MaskedTask(Section):
    target: Literal["input", "linear"] = "input"
    """What is reconstructed: the clean input, or the log spectrum before the mel filters."""
    loss: Literal["l1", "mse"] = "l1"
    """The error in each selected cell."""
    span_share: Share = 0.15
    """The share of frames in short spans, which are zeroed (80%), replaced or kept (10% each)."""
    shortest_span: PositiveInt = 7
    """In frames."""
    longest_span: PositiveInt = 7
    """In frames."""
    spans_overlap: bool = True
    """Otherwise spans start on a grid of one and a half spans."""
    time_masks: NonNegativeInt = 0
    """SpecAugment's long stretches of zeroed frames, in each utterance."""
    widest_time_mask: PositiveInt = 100
    """In frames. An utterance no longer than this gets no time mask."""
    frequency_masks: NonNegativeInt = 0
    """Zeroed bands in each utterance."""
    widest_frequency_mask: PositiveInt = 16
    """In features."""
    noise_probability: Share = 0.0
    """How often Gaussian noise is added to an utterance."""

    @model_validator(mode="after")
    def _check_spans(self) -> Self:
        if self.shortest_span > self.longest_span:
            raise ValueError("shortest_span must not exceed longest_span")
        return self


class MaskedConfig(SpeechConfig):
    model: TransformerConfig = TransformerConfig()
    task: MaskedTask = MaskedTask()

    @model_validator(mode="after")
    def _check_task_against_features(self) -> Self:
        task, features = self.task, self.model.features
        if task.frequency_masks and task.widest_frequency_mask >= features.width:
            raise ValueError("task.widest_frequency_mask must be less than model.features.bands")
        if task.target == "linear" and features.kind != "log_mel":
            raise ValueError("task.target=linear needs model.features.kind=log_mel")
        if task.target == "linear" and task.frequency_masks:
            raise ValueError("task.frequency_masks needs task.target=input, whose bands it selects")
        return self


class ApcTask(Section):
    frames_ahead: PositiveInt = 5
    """How far ahead the predicted frame lies."""


class ApcConfig(SpeechConfig):
    model: RecurrentConfig = RecurrentConfig()
    task: ApcTask = ApcTask()

    @model_validator(mode="after")
    def _check_crop(self) -> Self:
        if self.task.frames_ahead >= self.data.crop_seconds * 100 - 2:
            raise ValueError("task.frames_ahead (10 ms each) must lie within data.crop_seconds")
        return self


class NpcConfig(SpeechConfig):
    model: BlindSpotConfig = BlindSpotConfig()


class BestRqTask(Section):
    codes: int = Field(default=8192, ge=2)
    """The size of the random codebook."""
    code_width: PositiveInt = 16
    """The size of the random projection."""
    mask_share: float = Field(default=0.6, gt=0, le=1)
    """The share of frames that noise replaces."""
    mask_span: PositiveInt = 1
    """The length of each masked block, in the encoder's frames of 40 ms."""


class BestRqConfig(SpeechConfig):
    model: ConformerConfig = ConformerConfig()
    task: BestRqTask = BestRqTask()


class TeacherConfig(Section):
    name: Annotated[TeacherName, FREE] = "facebook/hubert-base-ls960"
    """A wav2vec 2.0, HuBERT or WavLM model on Hugging Face or in a folder, or a speech run."""
    layers: Annotated[list[NonNegativeInt], Field(min_length=1), FIXED] = [4, 12]
    """The states to predict: 0 is the input of the first layer, k the output of layer k."""
    copy_weights: Annotated[bool, FIXED] = True
    """Start the student from the teacher's convolutions and first layers, where they fit."""


class DistillerTask(Section):
    cosine_weight: NonNegativeFloat = 1.0
    """The weight of -log sigmoid(cosine) beside the L1 distance."""


class DistillerConfig(SpeechConfig):
    model: WaveformConfig = WaveformConfig()
    task: DistillerTask = DistillerTask()
    teacher: TeacherConfig = TeacherConfig()
