"""`ggml-model.bin` for whisper.cpp: sizes, mel filters, tokens, then tensors by OpenAI's names."""

import json
import logging
import re
import shutil
import struct
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import soundfile
import torch
from torch import Tensor

from dalsegno.engine.save.tensor_files import tensor_bytes
from dalsegno.errors import DalsegnoError
from dalsegno.families.speech.models.runtimes import checking
from dalsegno.pretrained.library import import_transformers
from dalsegno.storage import Bytes, write_synced

if TYPE_CHECKING:
    from dalsegno.families.speech.models.whisper import Whisper

logger = logging.getLogger(__name__)

NAME = "whisper.cpp"

_MAGIC = 0x67676D6C
_PROGRAM = "whisper-cli"
_RENAMED = {
    r"\.layers\.": ".blocks.",
    r"self_attn_layer_norm": "attn_ln",
    r"encoder_attn_layer_norm": "cross_attn_ln",
    r"final_layer_norm": "mlp_ln",
    r"self_attn\.": "attn.",
    r"encoder_attn\.": "cross_attn.",
    r"q_proj": "query",
    r"k_proj": "key",
    r"v_proj": "value",
    r"out_proj": "out",
    r"fc1": "mlp.0",
    r"fc2": "mlp.2",
    r"encoder\.layer_norm": "encoder.ln_post",
    r"decoder\.layer_norm": "decoder.ln",
    r"embed_positions\.weight": "positional_embedding",
    r"embed_tokens": "token_embedding",
}


def export(model: "Whisper", folder: Path) -> None:
    """With 16-bit matrices. `whisper-quantize` makes smaller files of it."""
    checking.require_usual_shape(model, NAME)
    path = folder / "ggml-model.bin"
    write_synced(path, _chunks(model.merged()))
    _check(model, path)


def _chunks(model: "Whisper") -> Iterator[Bytes]:
    settings = model.network.config
    encoder = settings.d_model, settings.encoder_attention_heads, settings.encoder_layers
    decoder = settings.d_model, settings.decoder_attention_heads, settings.decoder_layers
    yield _integers(_MAGIC, settings.vocab_size, settings.max_source_positions, *encoder)
    yield _integers(settings.max_target_positions, *decoder, settings.num_mel_bins, 1)  # 1: fp16
    filters = model.front_end.get_buffer("filters").T
    yield _integers(*filters.shape)
    yield tensor_bytes(filters)
    yield _integers(model.text.end)  # it numbers the special tokens itself
    for token in _token_bytes(model):
        yield _integers(len(token)) + token
    for name, tensor in model.network.model.state_dict().items():
        yield from _tensor_chunks(name, tensor)


def _token_bytes(model: "Whisper") -> Iterator[bytes]:
    """The tokenizer spells each byte as a printable character."""
    import_transformers()
    from transformers.convert_slow_tokenizer import bytes_to_unicode

    byte_of = {character: byte for byte, character in bytes_to_unicode().items()}
    for token in range(model.text.end):
        yield bytes(byte_of[character] for character in model.text.piece_of(token))


def _tensor_chunks(name: str, tensor: Tensor) -> Iterator[Bytes]:
    for pattern, replacement in _RENAMED.items():
        name = re.sub(pattern, replacement, name)
    is_half = tensor.ndim > 1 and "positional" not in name
    if re.search(r"conv\d\.bias", name):
        tensor = tensor[:, None]
    yield _integers(tensor.ndim, len(name), is_half, *reversed(tensor.shape)) + name.encode()
    yield tensor_bytes(tensor.half() if is_half else tensor)


def _integers(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}i", *values)


def _check(model: "Whisper", path: Path) -> None:
    if (program := shutil.which(_PROGRAM)) is None:
        logger.warning("%s is not on the PATH, so the export was not tried in it.", _PROGRAM)
        return
    with tempfile.TemporaryDirectory() as scratch:
        audio = Path(scratch, "probe.wav")
        soundfile.write(audio, checking.probe_audio(model), model.sample_rate, "FLOAT")
        command = [program, "--model", str(path), "--file", str(audio), "--output-json-full"]
        command += ["--language", checking.language_of(model), "--no-timestamps", "--no-gpu"]
        command += ["--beam-size", "1", "--best-of", "1", "--no-fallback", "--no-speech-thold", "1"]
        command += ["--threads", str(torch.get_num_threads())]
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", check=False
        )
        result = Path(f"{audio}.json")
        if done.returncode or not result.is_file():
            reason = done.stderr.strip().rpartition("\n")[2]
            raise DalsegnoError(f"{NAME} fails on the export: {reason}", remedy=checking.REPORT)
        segments = json.loads(result.read_text("utf-8", "replace"), strict=False)["transcription"]
    written = [token["id"] for segment in segments for token in segment["tokens"]]
    checking.require_agreement(model, written, NAME)
