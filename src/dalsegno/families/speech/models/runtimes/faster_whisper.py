"""A CTranslate2 folder for `faster_whisper.WhisperModel`."""

import importlib.util
import json
import logging
import shutil
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from dalsegno.errors import import_extra
from dalsegno.families.speech.models.runtimes import checking
from dalsegno.pretrained.library import quiet_transformers

if TYPE_CHECKING:
    from dalsegno.families.speech.models.whisper import Whisper

logger = logging.getLogger(__name__)

NAME = "faster-whisper"


def export(model: "Whisper", folder: Path) -> None:
    """With 16-bit weights, which the runtime turns into whatever `compute_type` asks for."""
    checking.require_usual_shape(model, NAME)
    ctranslate2 = import_extra("ctranslate2", extra=NAME, purpose=f"An export for {NAME}")
    with tempfile.TemporaryDirectory(dir=folder) as scratch, quiet_transformers() as transformers:
        source, converted = Path(scratch, "source"), Path(scratch, "converted")
        source.mkdir()
        model.save_pretrained(source)
        converter = ctranslate2.converters.TransformersConverter(str(source))
        converter.convert(str(converted), quantization="float16")
        for path in converted.iterdir():
            shutil.move(path, folder)
        # Without these two it would fetch another model's tokenizer, and assume 80 mel bands.
        tokenizer = transformers.WhisperTokenizer.from_pretrained(source).backend_tokenizer
        tokenizer.save(str(folder / "tokenizer.json"))
    bands = {"feature_size": model.network.config.num_mel_bins}
    (folder / "preprocessor_config.json").write_text(json.dumps(bands))
    _check(model, folder)


def _check(model: "Whisper", folder: Path) -> None:
    if importlib.util.find_spec("faster_whisper") is None:
        logger.warning("%s is not installed, so the export was not tried in it.", NAME)
        return
    from faster_whisper import WhisperModel

    runtime = WhisperModel(
        str(folder), "cpu", compute_type="float32", cpu_threads=torch.get_num_threads()
    )
    segments, _ = runtime.transcribe(
        checking.probe_audio(model),
        checking.language_of(model),
        beam_size=1,
        temperature=0,
        without_timestamps=True,
        no_speech_threshold=None,
        suppress_tokens=model.config.generation.get("suppress_tokens") or [],
        max_new_tokens=2 * checking.CHECKED_TOKENS,
    )
    checking.require_agreement(model, [token for each in segments for token in each.tokens], NAME)
