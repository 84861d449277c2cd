"""transformers networks with no starting weights: for pre-training, and for trying things out."""

import json
import math

from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from dalsegno.families.speech.config.tuning import ScratchConfig
from dalsegno.families.speech.models.whisper import WhisperConfig
from dalsegno.pretrained.library import import_transformers
from dalsegno.pretrained.networks import HuggingFaceConfig
from dalsegno.pretrained.speech.base import with_preprocessor


def untrained_hubert(shape: ScratchConfig) -> HuggingFaceConfig:
    """At the default shape, HuBERT Base."""
    settings = {
        "model_type": "hubert",
        "hidden_size": shape.width,
        "num_hidden_layers": shape.layers,
        "num_attention_heads": shape.heads,
        "intermediate_size": shape.inner_width,
        "conv_dim": [shape.channels] * 7,
        "num_conv_pos_embedding_groups": math.gcd(shape.width, 16),
        "activation_dropout": 0.0,
        "feat_proj_dropout": 0.1,
    }
    return with_preprocessor(HuggingFaceConfig(architecture="HubertModel", settings=settings), {})


def untrained_whisper(shape: ScratchConfig) -> WhisperConfig:
    """Its tokens are bytes, followed by Whisper's own special ones in their usual order."""
    languages = import_transformers().models.whisper.tokenization_whisper.LANGUAGES
    names = ["endoftext", "startoftranscript", *languages, "translate", "transcribe"]
    names += ["startoflm", "startofprev", "nospeech", "notimestamps"]
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({each: number for number, each in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    specials = [f"<|{name}|>" for name in names]
    tokenizer.add_special_tokens(specials)
    end, size = len(alphabet), tokenizer.get_vocab_size()
    settings = {
        "model_type": "whisper",
        "d_model": shape.width,
        "vocab_size": size,
        "decoder_start_token_id": end + 1,
        "begin_suppress_tokens": None,
        **dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"], end),
    }
    for part in ("encoder", "decoder"):
        settings[f"{part}_layers"] = shape.layers
        settings[f"{part}_attention_heads"] = shape.heads
        settings[f"{part}_ffn_dim"] = shape.inner_width
    generation = {"suppress_tokens": list(range(end + 1, size)), "pad_token_id": end}
    tokenizer_settings = {"tokenizer_class": "WhisperTokenizer", "extra_special_tokens": specials}
    files = {
        "tokenizer.json": tokenizer.to_str(),
        "tokenizer_config.json": json.dumps(tokenizer_settings),
        "generation_config.json": json.dumps(generation),
    }
    return WhisperConfig(
        architecture="WhisperForConditionalGeneration", settings=settings, files=files
    )
