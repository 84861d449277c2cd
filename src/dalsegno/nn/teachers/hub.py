"""Reads models in Hugging Face's format. Code that comes with a model is never run."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

import torch
from safetensors import SafetensorError
from torch import Tensor

from dalsegno.errors import InputError, import_extra
from dalsegno.nn.teachers.base import Layout

WAV2VEC2_KINDS = ("wav2vec2", "hubert", "wavlm")

_REMEDY = (
    "Name a wav2vec 2.0, HuBERT, WavLM or Whisper model on Hugging Face, a folder that holds one, "
    "or a speech run. The first use of a Hugging Face name needs the network."
)


def import_transformers() -> ModuleType:
    return import_extra("transformers", extra="pretrained", purpose="A pretrained speech network")


def describe(name: str) -> Layout:
    with _reading(name) as transformers:
        settings, _ = transformers.PreTrainedConfig.get_config_dict(name)
        kind = settings.get("model_type")
        if kind not in (*WAV2VEC2_KINDS, "whisper"):
            found = f"is a {kind} model" if kind else "has no config.json with a model_type"
            raise InputError(f"{name} {found}", remedy=_REMEDY)
        config = transformers.AutoConfig.for_model(**settings)
        # Neither where the model lies nor the library's version belongs to its layout.
        settings = {key: settings[key] for key in settings if not key.startswith(("_", "transf"))}
        if kind == "whisper":
            return {"kind": kind, "config": settings, "layers": config.encoder_layers}
        extractor = transformers.Wav2Vec2FeatureExtractor.from_pretrained(name)
    return {
        "kind": kind,
        "config": settings,
        "layers": config.num_hidden_layers,
        "sample_rate": extractor.sampling_rate,
        "standardizes": extractor.do_normalize,
        "has_ctc_head": any(each.endswith("ForCTC") for each in config.architectures or ()),
    }


def read_weights(name: str, *, logits: bool) -> dict[str, Tensor]:
    """What the files hold, under a teacher's names: `encoder.*` and `head.*`."""
    with _reading(name) as transformers:
        loader = transformers.AutoModelForCTC if logits else transformers.AutoModel
        model, report = loader.from_pretrained(
            name, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
        )
    # The library fills what the files lack with random values.
    present = {
        key: each for key, each in model.state_dict().items() if key not in report["missing_keys"]
    }
    if model.config.model_type == "whisper":
        return present
    if not logits:
        return {f"encoder.{key}": each for key, each in present.items()}
    prefixes = {model.base_model_prefix: "encoder", "lm_head": "head"}
    parts = {key: key.partition(".") for key in present}
    return {f"{prefixes[first]}.{rest}": present[key] for key, (first, _, rest) in parts.items()}


@contextmanager
def _reading(name: str) -> Iterator[ModuleType]:
    if name.startswith(("/", ".", "~")) and not Path(name).is_dir():
        raise InputError("there is no such folder", path=name, remedy=_REMEDY)
    transformers = import_transformers()
    verbosity = transformers.logging.get_verbosity()
    shows_progress = transformers.logging.is_progress_bar_enabled()
    if not sys.stderr.isatty():
        transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()  # it lists the heads and decoders that we leave out
    try:
        with torch.random.fork_rng([]):
            yield transformers
    except (OSError, ValueError, SafetensorError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"{name} cannot be loaded: {reason}", remedy=_REMEDY) from error
    finally:
        transformers.logging.set_verbosity(verbosity)
        if shows_progress:
            transformers.logging.enable_progress_bar()
