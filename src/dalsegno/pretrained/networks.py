"""The one way to find a transformers network by name, to build it, and to read its weights."""

import copy
import importlib
import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import torch

from dalsegno import hub
from dalsegno.config.section import Section
from dalsegno.engine.load import public_models
from dalsegno.errors import InputError
from dalsegno.pretrained.library import import_transformers, quiet_transformers, reading

if TYPE_CHECKING:
    from transformers import PreTrainedModel

PREPROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
INCOMPLETE = "Name a complete model, as `save_pretrained` writes it."

# They say where the model lay, or how it was run, which is for our own keys to say. An attention
# kernel may even be named as a download.
_NOT_ARCHITECTURE = (
    "_",
    "transformers_",
    "dtype",
    "torch_dtype",
    "attn_implementation",
    "experts_",
    "gradient_checkpointing",
    "return_dict",
    "output_attentions",
    "output_hidden_states",
)
_UNEXPORTED = {"WhisperEncoder": "transformers.models.whisper.modeling_whisper"}


class HuggingFaceConfig(Section):
    """All of a transformers model but its weights."""

    architecture: str
    """The class in transformers, such as `Wav2Vec2ForCTC`."""
    settings: dict[str, Any]
    """Its `config.json`."""
    files: dict[str, str] = {}
    """The text of the files beside it, such as the preprocessor's and the tokenizer's."""

    @property
    def preprocessing(self) -> dict[str, Any]:
        """The feature extractor's settings, from either place where transformers saves them."""
        own_file, processor = (json.loads(self.files.get(n, "{}")) for n in PREPROCESSOR_FILES)
        parts = ("feature_extractor", "audio_processor", "image_processor")
        return next(filter(None, map(processor.get, parts)), own_file)

    def with_settings(self, **settings: Any) -> Self:
        return self.model_copy(update={"settings": {**self.settings, **settings}})


def locate(name: str, remedy: str, *, weights: bool = False) -> tuple[Path, dict[str, Any]]:
    """The folder of a Hub name or a path, and its `config.json`. Weights are fetched on request."""
    folder = Path(name)
    if not folder.is_dir():
        if name.startswith(("/", ".", "~")) or name.count("/") > 1:
            raise InputError("there is no such folder", path=name, remedy=remedy)
        folder = hub.download_config(name).parent
    settings = public_models.read_settings(folder / "config.json", name)
    public_models.require_plain(settings, name)
    if not Path(name).is_dir():
        folder = hub.download_transformers_model(name, weights=weights)
    return folder, settings


def read_files(folder: Path, names: Iterable[str]) -> dict[str, str]:
    paths = [folder / name for name in names]
    return {path.name: path.read_text("utf-8-sig") for path in paths if path.is_file()}


def read_tokenizer(name: str, remedy: str) -> Any:
    folder, _ = locate(name, remedy)
    with reading(name, remedy) as transformers:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        # Where the files are missing, the library makes a tokenizer that knows no word.
        if len(tokenizer) <= len(tokenizer.all_special_tokens) + 1:
            raise ValueError("it has no tokenizer")
    return tokenizer


def architecture_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A `config.json`, and any that it nests, without what is no part of the network."""
    return {
        key: architecture_settings(value) if key.endswith("_config") and value else value
        for key, value in settings.items()
        if not key.startswith(_NOT_ARCHITECTURE)
    }


def network_class(architecture: str) -> "type[PreTrainedModel]":
    transformers = import_transformers()
    module = importlib.import_module(_UNEXPORTED.get(architecture, "transformers"))
    found = getattr(module, architecture, None)
    if not (isinstance(found, type) and issubclass(found, transformers.PreTrainedModel)):
        raise InputError(f"transformers has no model called {architecture}", remedy="Upgrade it.")
    return found


def network_settings(config: HuggingFaceConfig) -> Any:
    """The library's own config object, which has the defaults too."""
    settings = copy.deepcopy(architecture_settings(config.settings))
    settings.pop("model_type", None)
    return network_class(config.architecture).config_class(**settings)


def bare_config(settings: Mapping[str, Any], *tables: str) -> HuggingFaceConfig:
    """With the class that the first of transformers' `tables` has for it, or else its bare one."""
    transformers = import_transformers()
    own = architecture_settings(settings)
    kind = type(transformers.AutoConfig.for_model(**copy.deepcopy(own)))
    for table in (*(getattr(transformers, name) for name in tables), transformers.MODEL_MAPPING):
        if kind in table:
            found = table[kind][0] if isinstance(table[kind], tuple) else table[kind]
            return HuggingFaceConfig(architecture=found.__name__, settings=own)
    raise ValueError(f"transformers has no bare {own['model_type']} model")


def build_network(config: HuggingFaceConfig) -> "PreTrainedModel":
    """With random weights. Nothing is downloaded."""
    with quiet_transformers():
        return network_class(config.architecture)(network_settings(config))


def read_network(
    folder: Path, config: HuggingFaceConfig, name: str, *, may_lack: str
) -> "PreTrainedModel":
    """In fp32. `may_lack` is a pattern for the names of weights that go unused."""
    with reading(name, INCOMPLETE):
        network, report = network_class(config.architecture).from_pretrained(
            folder,
            config=network_settings(config),
            dtype=torch.float32,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
        )
    # The library fills these with random values.
    lacking = [key for key in report["missing_keys"] if not re.search(may_lack, key)]
    if lacking := sorted([*lacking, *(key for key, *_ in report["mismatched_keys"])]):
        raise InputError(
            f"it lacks {len(lacking)} of the weights of a {config.architecture}, or has "
            f"them in another shape, such as {lacking[0]}",
            path=name,
            remedy=INCOMPLETE,
        )
    return network.eval()
