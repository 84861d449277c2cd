"""The layouts and weights of speech networks in Hugging Face's format."""

import torch
from torch import Tensor

from dalsegno.errors import InputError
from dalsegno.nn.hugging_face import reading
from dalsegno.nn.teachers.base import Layout

WAV2VEC2_KINDS = ("wav2vec2", "hubert", "wavlm")

_REMEDY = (
    "Name a wav2vec 2.0, HuBERT, WavLM or Whisper model on Hugging Face, a folder that holds one, "
    "or a speech run. The first use of a Hugging Face name needs the network."
)


def describe(name: str) -> Layout:
    with reading(name, _REMEDY) as transformers:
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
    with reading(name, _REMEDY) as transformers:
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
