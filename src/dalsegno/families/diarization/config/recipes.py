"""The keys of the family's recipes."""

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
from dalsegno.config import FIXED, FREE, Location, RunConfig, Section
from dalsegno.config.networks import TeacherName
from dalsegno.config.section import BelowOne
from dalsegno.families.diarization.config.data import CorpusConfig

# Matching tries every order of a chunk's speakers.
MOST_CHUNK_SPEAKERS = 8

# Every network's receptive field fits in the shortest chunk.
ChunkSeconds = Annotated[float, Field(ge=0.5, le=600)]
_WIDEST_CONTEXT = 18
_X_VECTOR = [(5, 1), (3, 2), (3, 3), (1, 1), (1, 1)]
Target = Literal["speech", "overlap", "classes"]


class SegmenterNetwork(Section):
    encoder: Literal["sincnet", "log_mel", "ssl"] = "sincnet"
    """What turns the waveform into frames: PyanNet's, a cheap one, or SSeRiouSS's."""
    encoder_width: PositiveInt = 96
    """log_mel: the channels of its two convolutions."""
    ssl_layer: NonNegativeInt | None = None
    """ssl: the one layer to read. By default a learned mix of all."""
    width: PositiveInt = 128
    """The LSTM's units in each direction."""
    layers: PositiveInt = 2
    """LSTM layers."""
    dropout: BelowOne = 0.0
    """Dropout between the LSTM layers."""
    linear_width: PositiveInt = 128
    """The width of the layers between the LSTM and the classifier."""
    linear_layers: NonNegativeInt = 2
    """How many of those there are."""


class EmbedderNetwork(Section):
    encoder: Literal["mfcc", "sincnet", "log_mel", "kaldi", "kaldi_povey"] = "mfcc"
    """What turns the waveform into frames. The last two are WeSpeaker's and 3D-Speaker's."""
    trunk: Literal["xvector", "resnet", "campplus"] = "xvector"
    """The network between the frames and the pooling."""
    width: PositiveInt = 512
    """The channels of an x-vector's early blocks, a ResNet's first stage or a CAM++ layer."""
    pooled_width: PositiveInt = 1500
    """xvector: the channels of its last block."""
    contexts: Annotated[list[tuple[PositiveInt, PositiveInt]], Field(min_length=1)] = _X_VECTOR
    """xvector: the kernel and the dilation of each block."""
    stage_blocks: Annotated[list[PositiveInt], Field(min_length=1, max_length=4)] = [3, 4, 6, 3]
    """resnet: the blocks in each stage. campplus: the layers in each dense block."""
    bottleneck: bool = False
    """resnet: blocks of three convolutions, as in ResNet50 and the deeper ones."""
    embedding_width: PositiveInt = 512
    """The length of an embedding."""
    batch_norm: bool = False
    """Normalise the pooled statistics and the embedding. It learns far faster from little data."""

    @model_validator(mode="after")
    def _check_context(self) -> Self:
        if sum((kernel - 1) * dilation for kernel, dilation in self.contexts) > _WIDEST_CONTEXT:
            raise ValueError(f"the contexts should add up to at most {_WIDEST_CONTEXT} frames")
        return self


class ChunkTask(Section):
    chunk_seconds: ChunkSeconds = 2.0
    """The length of an example, and of the window that slides over a recording."""
    warm_up_seconds: NonNegativeFloat = 0.0
    """The time at each end of a chunk that the loss and the metrics leave out."""
    balance: list[str] = []
    """Fields, such as `database`, whose combinations of values are drawn equally often."""
    weight: str | None = None
    """A field that weights the loss: a MAP value for a file, or LAB lines `start end weight`."""

    @model_validator(mode="after")
    def _check_warm_up(self) -> Self:
        if 2 * self.warm_up_seconds >= self.chunk_seconds:
            raise ValueError("warm_up_seconds should be less than half of chunk_seconds")
        return self


class DetectionTask(ChunkTask):
    target: Target = "speech"
    """What to detect: anyone speaking, two or more at once, or each label as a class."""
    classes: Annotated[list[str] | None, FIXED, Field(min_length=1)] = None
    """classes: their names, in order. By default the protocol's, or else every label."""

    @model_validator(mode="after")
    def _check_classes(self) -> Self:
        if self.classes is not None and self.target != "classes":
            raise ValueError("task.classes needs task.target=classes")
        if self.classes is not None and len(set(self.classes)) < len(self.classes):
            raise ValueError("task.classes names a class twice")
        return self


class SegmentationTask(ChunkTask):
    speakers_per_chunk: Annotated[int | None, FIXED, Field(ge=1, le=MOST_CHUNK_SPEAKERS)] = None
    """The speakers that the model tells apart in a chunk. By default enough for 97% of chunks."""
    speakers_per_frame: Annotated[PositiveInt | None, FIXED] = 2
    """The most speakers at once in a powerset class. With null, each has a sigmoid instead."""


class EmbeddingTask(Section):
    chunk_seconds: ChunkSeconds = 2.0
    """The length of an example."""
    min_chunk_seconds: ChunkSeconds | None = None
    """Draw each micro-batch's length between this and `chunk_seconds`."""
    min_turn_seconds: PositiveFloat = 1.0
    """Turns up to this length are left out. Those shorter than a chunk are padded."""
    chunks_per_speaker: PositiveInt = 1
    """Examples of one speaker that follow each other in a batch."""
    speeds: Annotated[list[Annotated[float, Field(ge=0.5, le=2)]], Field(min_length=1)] = [1.0]
    """Playback speeds. A speaker counts as another person at each, which multiplies them."""
    margin_degrees: float = Field(default=28.6, ge=0, lt=90)
    """ArcFace's angular margin."""
    scale: PositiveFloat = 64.0
    """What ArcFace multiplies cosines by."""

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if (self.min_chunk_seconds or 0) > self.chunk_seconds:
            raise ValueError("min_chunk_seconds should be at most chunk_seconds")
        return self


class TeacherConfig(Section):
    name: Annotated[TeacherName, FIXED] = "microsoft/wavlm-base"
    """ssl: the encoder's start. A Hugging Face name or folder, a speech run, or `untrained`."""


class TrialsConfig(Section):
    trials: Annotated[Location | None, FREE] = None
    """A trial list for the held-out recordings, in place of the data's own."""


class SegmenterRun(RunConfig):
    data: CorpusConfig = CorpusConfig()
    model: SegmenterNetwork = SegmenterNetwork()
    task: ChunkTask = ChunkTask()
    teacher: TeacherConfig = TeacherConfig()
    augment: AugmentConfig = AugmentConfig()


class DetectionRun(SegmenterRun):
    task: DetectionTask = DetectionTask()


class SegmentationRun(SegmenterRun):
    task: SegmentationTask = SegmentationTask()


class EmbeddingRun(RunConfig):
    data: CorpusConfig = CorpusConfig()
    model: EmbedderNetwork = EmbedderNetwork()
    task: EmbeddingTask = EmbeddingTask()
    augment: AugmentConfig = AugmentConfig()
    evaluate: TrialsConfig = TrialsConfig()

    @model_validator(mode="after")
    def _check_augmentation(self) -> Self:
        if "mix" in self.augment.names():
            raise ValueError("an embedding's example has one speaker, so it cannot use mix")
        return self

    @model_validator(mode="after")
    def _check_batch_norm(self) -> Self:
        batch = self.train.batch_size
        stated = self.train.micro_batch_size
        micro_batch = stated if isinstance(stated, int) else batch
        is_normed = self.model.batch_norm or self.model.trunk == "campplus"
        if is_normed and (micro_batch == 1 or batch % micro_batch == 1):
            cause = "model.batch_norm" if self.model.batch_norm else "CAM++"
            raise ValueError(f"{cause} needs at least two examples in every micro-batch")
        return self
