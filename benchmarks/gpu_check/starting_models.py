"""Folders with the shapes of the public models that presets start from, and random weights."""

import string
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from dalsegno.families.speech.config.tuning import ScratchConfig
from dalsegno.families.speech.models.untrained import untrained_whisper
from dalsegno.pretrained.library import import_transformers
from dalsegno.pretrained.networks import build_network


def parakeet(folder: Path, is_tiny: bool) -> Any:
    """transformers' defaults are nvidia/parakeet-ctc-0.6b."""
    transformers = import_transformers()
    tiny = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2}
    tiny["subsampling_conv_channels"] = 4
    config = transformers.ParakeetCTCConfig(encoder_config=tiny if is_tiny else {})
    tokens = ["<unk>", "▁", *string.ascii_lowercase]
    tokens += [f"▁unused{number}" for number in range(len(tokens), config.pad_token_id)]
    ids = {token: number for number, token in enumerate([*tokens, "<pad>"])}
    subwords = Tokenizer(models.BPE(ids, [], unk_token="<unk>"))
    subwords.pre_tokenizer, subwords.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    special = {"pad_token": "<pad>", "unk_token": "<unk>"}
    transformers.ParakeetTokenizer(tokenizer_object=subwords, **special).save_pretrained(folder)
    transformers.ParakeetFeatureExtractor().save_pretrained(folder)
    return transformers.ParakeetForCTC(config)


def whisper(folder: Path, is_tiny: bool) -> Any:
    """openai/whisper-small, with bytes for tokens."""
    width, layers, heads = (16, 1, 1) if is_tiny else (768, 12, 12)
    shape = ScratchConfig(width=width, layers=layers, heads=heads, inner_width=4 * width)
    config = untrained_whisper(shape).with_settings(vocab_size=51_865)
    for name, text in config.files.items():
        (folder / name).write_text(text, "utf-8")
    import_transformers().WhisperFeatureExtractor().save_pretrained(folder)
    return build_network(config)


def mimi(_folder: Path, is_tiny: bool) -> Any:
    """transformers' defaults are kyutai/mimi."""
    transformers = import_transformers()
    tiny = {"num_filters": 2, "num_hidden_layers": 1, "num_quantizers": 4, "codebook_size": 32}
    network = transformers.MimiModel(transformers.MimiConfig(**(tiny if is_tiny else {})))
    for name, buffer in network.named_buffers():
        if name.endswith("embed_sum"):  # the library starts all codes at zero
            buffer.normal_(std=0.3)
    return network


WRITERS: dict[str, Callable[[Path, bool], Any]] = {
    "speech/ctc": parakeet,
    "speech/whisper": whisper,
    "codec/mimi": mimi,
}
"""Each writes the files beside the weights, and returns the network."""
