"""The keys of `image/dalle`."""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from dalsegno.config.schema import RunConfig
from dalsegno.config.section import FIXED, FREE, BelowOne, Location, Section, Share
from dalsegno.families.image.config.common import EvaluateConfig, NetworkName, PictureData
from dalsegno.families.image.config.vqgan import AugmentConfig, VqganConfig

AttentionType = Literal["full", "axial_row", "axial_col", "conv_like"]

LARGEST_VOCABULARY = 2**20


class TransformerConfig(Section):
    text_length: PositiveInt = 80
    """The tokens of a caption, with padding."""
    width: PositiveInt = 512
    """The width of the hidden states."""
    layers: PositiveInt = 16
    """Each is attention, then a feed-forward."""
    heads: PositiveInt = 16
    """Attention heads in each layer."""
    head_width: PositiveInt = 64
    """The width of each head. Together they may be wider than the model."""
    inner_width: PositiveInt | None = None
    """The width inside the feed-forward, after its gate. By default four times `width`."""
    attention: Annotated[list[AttentionType], Field(min_length=1)] = ["full"]
    """Which earlier codes a code attends to, layer by layer. A short list repeats."""
    sandwich_norm: bool = False
    """Normalise each block's output as well as its input."""
    embedding_scale: PositiveFloat = 1.0
    """The standard deviation that embeddings start with. Smaller ones are learned sooner."""
    dropout: BelowOne = 0.0
    """After attention, and inside the feed-forward."""


class GenerateConfig(Section):
    temperature: NonNegativeFloat = 1.0
    """What the model samples with by default, also for a run's samples and its metrics."""
    guidance: Annotated[float, Field(ge=0, le=1000)] | None = None
    """The same for guidance. By default 3, or 1 without caption dropout."""


class TextEncoderConfig(Section):
    layout: dict[str, Any]
    """Its config, as the transformers library has it."""
    width: PositiveInt


class DalleConfig(Section):
    """All that a model folder says about its networks."""

    transformer: TransformerConfig
    vqgan: VqganConfig
    vocabulary_size: PositiveInt
    caption_dropout: Share
    """Without any, the model has never seen the empty caption that guidance compares with."""
    generate: GenerateConfig = GenerateConfig()
    text_encoder: TextEncoderConfig | None = None
    words: str | None = None
    """Those of the training captions, between spaces. Null where they are unknown or very many."""


class FrozenVqganConfig(Section):
    path: Annotated[Location | None, FREE] = None
    """The run or model folder of a VQGAN, or of a DALL-E model that holds one."""
    untrained: Annotated[VqganConfig | None, FIXED] = None
    """Without a path, use seeded random weights of this shape. It is for tests."""


class TextConfig(Section):
    encoder: Annotated[NetworkName | None, FREE] = None
    """The Hugging Face name or folder of a frozen text model that reads the captions."""
    tokenizer: Annotated[Location | None, FIXED] = None
    """A tokenizer.json, CLIP merges or YouTokenToMe file. By default a BPE is trained."""
    vocabulary_size: Annotated[int, Field(ge=256, le=LARGEST_VOCABULARY), FIXED] = 8192
    """The size of the trained BPE. A tokenizer file has its own."""
    overlong: Literal["truncate", "refuse"] = "truncate"
    """What to do with a caption of more than `model.text_length` tokens."""


class ViewsConfig(AugmentConfig):
    views: Annotated[int, Field(ge=2)] = 8
    """With a flip or a crop: the fixed views of each picture, of which the first is unchanged."""

    @property
    def is_on(self) -> bool:
        return self.flip or self.smallest_crop is not None


class CaptionedData(PictureData):
    cache_gigabytes: Annotated[NonNegativeFloat, FREE] = 20
    """The most codes and text features that a run adds to the cache. With 0 it uses none."""


class DalleTask(Section):
    image_weight: PositiveFloat = 7.0
    """How much more the codes count in the loss than the caption."""
    caption_dropout: Share = 0.2
    """The share of training captions that are left empty, which makes guidance possible."""
    code_noise: Share = 0.0
    """The share of input codes that training replaces at random, so that captions matter more."""


class EvaluateDalleConfig(EvaluateConfig):
    clip: NetworkName | None = None
    """The Hugging Face name or folder of a CLIP model, for the CLIP score."""


class TrainDalleConfig(RunConfig):
    data: CaptionedData = CaptionedData()
    vqgan: FrozenVqganConfig = FrozenVqganConfig()
    text: TextConfig = TextConfig()
    model: TransformerConfig = TransformerConfig()
    task: DalleTask = DalleTask()
    augment: ViewsConfig = ViewsConfig()
    generate: Annotated[GenerateConfig, FREE] = GenerateConfig()
    evaluate: Annotated[EvaluateDalleConfig, FREE] = EvaluateDalleConfig()
