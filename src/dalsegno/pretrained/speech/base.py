"""What a speech encoder of transformers must tell us, and how one is read."""

import json
import logging
import pkgutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from torch import Tensor, nn

from dalsegno.errors import InputError
from dalsegno.nn.framing import Encoded, Framing
from dalsegno.nn.layer_drop import LayerDrop
from dalsegno.pretrained import networks
from dalsegno.pretrained.library import reading
from dalsegno.pretrained.networks import HuggingFaceConfig
from dalsegno.pretrained.speech import KINDS, Kind, encoder_settings

if TYPE_CHECKING:
    from transformers import PreTrainedModel

logger = logging.getLogger(__name__)

SAMPLE_RATE = 16_000


class PassOptions(NamedTuple):
    layer_drop: LayerDrop = LayerDrop()
    convolution_gradient: float = 1.0
    """A factor on the gradient of the convolutions before the layers."""
    last_state: int | None = None
    """The pass may stop after this state."""


class Architecture:
    """A view of an encoder, which calls its modules in place of the library's `forward`.

    So padding never changes a clip's states, and masks and LayerDrop are ours to key. The view owns
    no weights. Its holder registers `network` and `front_end` as modules.
    """

    dropouts: ClassVar[tuple[str, ...]]
    """Their keys in its config."""
    depth_key: ClassVar[str] = "num_hidden_layers"
    ctc_head: ClassVar[str] = "lm_head"
    """Its name in the class that has one."""
    ctc_tokenizer: ClassVar[str] = "Wav2Vec2CTCTokenizer"

    framing: Framing
    window_samples: int | None = None
    """If it pads every clip to whole windows: their size."""

    def __init__(self, network: "PreTrainedModel", preprocessing: Mapping[str, Any]) -> None:
        self.network = network
        self.front_end: nn.Module = nn.Identity()
        self.state_widths = [network.config.hidden_size] * (len(self.layers()) + 1)

    @classmethod
    def preprocessing(cls, settings: Any, stated: Mapping[str, Any]) -> dict[str, Any]:
        """A whole `preprocessor_config.json`, from the library's config and what files state."""
        raise NotImplementedError

    @classmethod
    def settings_with_head(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        """The encoder's settings as a class with a head has them."""
        return dict(settings)

    def run(
        self,
        waveforms: Tensor,
        lengths: Sequence[int] | None,
        masked: Tensor | None,
        options: PassOptions,
    ) -> Encoded:
        """(batch, samples) -> the library's `hidden_states`. `masked` is (batch, frames)."""
        raise NotImplementedError

    def layers(self) -> Sequence[nn.Module]:
        return list(self.network.layers)

    def convolutions(self) -> nn.Module:
        """The part that reads the samples or their spectrum, before the layers."""
        raise NotImplementedError

    def bypassed_layers(self) -> tuple[str, ...]:
        """Linear layers whose weights are read without calling them, so that no adapter acts."""
        return ()

    def drop_closing_norm(self) -> None:
        """For a network built with only its first layers: any norm follows the true last one."""


def kind_of(encoder: str) -> Kind:
    """By the encoder's class in transformers."""
    for kind in KINDS.values():
        if kind.encoder == encoder:
            return kind
    raise InputError(f"{encoder} is no known speech encoder", remedy="Upgrade Dalsegno.")


def architecture_class(encoder: str) -> type[Architecture]:
    return pkgutil.resolve_name(f"dalsegno.pretrained.speech.{kind_of(encoder).architecture}")


def describe_encoder(folder: Path, settings: Mapping[str, Any], name: str) -> HuggingFaceConfig:
    """The encoder of a checkpoint that may have a head or a decoder. No weights are read."""
    remedy = "Name a model that takes 16 kHz samples, and has no adapter on its output."
    with reading(name, networks.INCOMPLETE):
        own = networks.architecture_settings(encoder_settings(settings))
        config = HuggingFaceConfig(
            architecture=KINDS[own["model_type"]].encoder,
            settings=own,
            files=networks.read_files(folder, networks.PREPROCESSOR_FILES),
        )
        if (rate := config.preprocessing.get("sampling_rate", SAMPLE_RATE)) != SAMPLE_RATE:
            raise InputError(f"it takes audio at {rate} Hz", path=name, remedy=remedy)
        if own.get("add_adapter"):
            raise InputError("its config.json sets add_adapter", path=name, remedy=remedy)
        if not config.preprocessing:
            logger.warning("%s has no preprocessor config, so the plainest one is used.", name)
        return with_preprocessor(config, config.preprocessing)


def with_preprocessor(config: HuggingFaceConfig, stated: Mapping[str, Any]) -> HuggingFaceConfig:
    """With that file alone, and in it no word of a processor, which would ask for a tokenizer."""
    architecture = architecture_class(config.architecture)
    whole = architecture.preprocessing(networks.network_settings(config), stated)
    whole.pop("processor_class", None)
    files = {"preprocessor_config.json": json.dumps(whole, indent=2)}
    return config.model_copy(update={"files": files})


def read_encoder(
    folder: Path, settings: Mapping[str, Any], name: str, *, inside: str | None = None
) -> tuple[HuggingFaceConfig, "PreTrainedModel", "PreTrainedModel"]:
    """The encoder's config, the encoder, and the network of the class that it was read `inside`."""
    config = describe_encoder(folder, settings, name)
    if inside is None and settings.get("architectures") != [config.architecture]:
        inside = kind_of(config.architecture).whole
    outer = config
    if inside is not None:
        outer = HuggingFaceConfig(architecture=inside, settings=dict(settings))
    whole = networks.read_network(folder, outer, name, may_lack=r"masked_spec_embed|^decoder\.")
    return config, whole.get_submodule(encoder_name(whole, config)), whole


def encoder_name(whole: nn.Module, encoder: HuggingFaceConfig) -> str:
    """The encoder's name in a network that may have a head."""
    wanted = networks.network_class(encoder.architecture)
    return next(name for name, each in whole.named_modules() if isinstance(each, wanted))


def read_ctc_head(whole: nn.Module, encoder: HuggingFaceConfig) -> nn.Linear:
    """Some classes have it as a convolution of width 1."""
    stored: Any = whole.get_submodule(architecture_class(encoder.architecture).ctc_head)
    classes, width = stored.weight.shape[:2]
    head = nn.Linear(width, classes, device="meta")
    head.load_state_dict({"weight": stored.weight.flatten(1), "bias": stored.bias}, assign=True)
    return head


def scale_gradient(x: Tensor, factor: float) -> Tensor:
    if not x.requires_grad or factor == 1:
        return x
    return x.detach() + (x - x.detach()) * factor


def first(output: Tensor | tuple[Tensor, ...]) -> Tensor:
    return output[0] if isinstance(output, tuple) else output


def call_layer(layer: nn.Module, arguments: Mapping[str, Any], x: Tensor) -> Tensor:
    return first(layer(x, **arguments))
