"""Writes what a codec decodes, piece by piece: audio, or a tokenizer's features."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import soundfile

from dalsegno.driver.files import write_frames
from dalsegno.errors import InputError
from dalsegno.families.codec.models.codec import Codec
from dalsegno.families.codec.models.codes import TOKEN_SUFFIX, Codes
from dalsegno.families.codec.models.tokenizer import Tokenizer

_AUDIO_FORMATS = {".wav": "WAV", ".flac": "FLAC", ".ogg": "OGG", ".mp3": "MP3"}
# libsndfile's Vorbis encoder overflows its stack on long writes.
_SAMPLES_IN_A_WRITE = 1 << 16


def check_decoded_name(model: Codec, path: Path) -> None:
    if isinstance(model, Tokenizer):
        if path.suffix.lower() != TOKEN_SUFFIX:
            raise InputError(
                "this model is a tokenizer: it decodes to features, not to audio",
                path=path,
                remedy="End --out in .npy. For audio, train codec/dac or codec/facodec.",
            )
    elif path.suffix.lower() not in _AUDIO_FORMATS:
        raise InputError(
            "its extension names no audio format",
            path=path,
            remedy=f"End it in one of {', '.join(_AUDIO_FORMATS)}.",
        )


def write_decoded(model: Codec, codes: Codes, path: Path) -> None:
    pieces = model.decode_in_pieces(codes)
    if isinstance(model, Tokenizer):
        write_frames(path, (model.frame_count(codes), len(model.mean)), pieces)
    else:
        _write_waveform(path, pieces, model.original_of(codes).rate)


def _write_waveform(path: Path, pieces: Iterable[np.ndarray], rate: int) -> None:
    file_format = _AUDIO_FORMATS[path.suffix.lower()]
    try:
        with soundfile.SoundFile(bytes(path), "w", rate, 1, format=file_format) as file:
            for piece in pieces:
                for start in range(0, len(piece), _SAMPLES_IN_A_WRITE):
                    file.write(np.clip(piece[start : start + _SAMPLES_IN_A_WRITE], -1, 1))
    except soundfile.LibsndfileError as error:
        raise InputError(
            f"it cannot be written at {rate} Hz ({error.error_string})",
            path=path.name,
            remedy="Check the folder, or end it in .wav.",
        ) from error
