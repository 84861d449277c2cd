"""The work of the `codec` commands: from files or folders to files or folders."""

import logging
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from dalsegno import catalog
from dalsegno.data.folders import find_files
from dalsegno.data.outputs import output_stems, protect_inputs, require_folder, write_frames
from dalsegno.engine.environment import choose_device
from dalsegno.engine.loading import load_model
from dalsegno.errors import InputError
from dalsegno.families.codec.infer.codec import Codec
from dalsegno.families.codec.infer.codes import CODE_SUFFIX, TOKEN_SUFFIX, Codes
from dalsegno.families.codec.infer.facodec import FaCodec
from dalsegno.families.codec.infer.tokenizer import Tokenizer
from dalsegno.media.audio.files import AUDIO_SUFFIXES
from dalsegno.media.problems import Problems
from dalsegno.storage import replacing

logger = logging.getLogger(__name__)

_AUDIO_FORMATS = {".wav": "WAV", ".flac": "FLAC", ".ogg": "OGG", ".mp3": "MP3"}
# libsndfile's Vorbis encoder overflows its stack on long writes.
_SAMPLES_IN_A_WRITE = 1 << 16
_REPORT_EVERY_FILES = 100


def load_codec(path: Path, device: str) -> Codec:
    model = load_model(path)
    if not isinstance(model, Codec):
        raise InputError(
            f"it holds a {catalog.name_of('MODELS', type(model))} model, which is no codec",
            path=path,
            remedy="Train one of the codec presets, such as codec/dac.",
        )
    return model.to(choose_device(device))


def encode_files(
    model: Codec,
    source: Path,
    out: Path,
    *,
    bitrate: float | None = None,
    tokens: bool = False,
    collapse: bool = False,
) -> dict[str, Any]:
    stages = model.stages_within(bitrate)
    suffix = TOKEN_SUFFIX if tokens or collapse else CODE_SUFFIX
    if not source.is_dir():
        if out.suffix.lower() in AUDIO_SUFFIXES:
            raise InputError(
                "codes are not audio", path=out, remedy=f"End --out in {CODE_SUFFIX} or .npy."
            )
        if suffix == TOKEN_SUFFIX != out.suffix.lower() and not out.is_dir():
            raise InputError("tokens are written as NumPy", path=out, remedy="End --out in .npy.")

    def encode(path: Path, destination: Path) -> Codes:
        codes = model.encode(path, bitrate=bitrate)
        (codes.without_repeats() if collapse else codes).save(destination)
        return codes

    result = _for_each(model, _destinations(source, AUDIO_SUFFIXES, out, suffix), encode)
    return {**result, "stages": stages, "bitrate": model.bitrate(stages)}


def decode_files(
    model: Codec, source: Path, out: Path, voice: Path | None = None
) -> dict[str, Any]:
    timbre = None if voice is None else _with_voices(model).timbre(voice)
    suffix = TOKEN_SUFFIX if isinstance(model, Tokenizer) else ".wav"

    def decode(path: Path, destination: Path) -> Codes:
        codes = model.checked(path)
        if timbre is not None:
            codes = _with_voices(model).with_timbre(codes, timbre)
        _write_decoded(model, codes, destination)
        return codes

    destinations = _destinations(source, (CODE_SUFFIX, TOKEN_SUFFIX), out, suffix, voice)
    result = _for_each(model, destinations, decode)
    if not isinstance(model, Tokenizer):
        return {**result, "output": "audio"}
    columns = {name: [each.start, each.stop] for name, each in model.columns.items()}
    rate = model.sample_rate / model.frame_hop
    return {**result, "output": "features", "columns": columns, "frames_per_second": rate}


def convert_files(model: Codec, source: Path, voice: Path, out: Path) -> dict[str, Any]:
    facodec = _with_voices(model)
    timbre = facodec.timbre(voice)

    def convert(path: Path, destination: Path) -> Codes:
        codes = facodec.with_timbre(facodec.encode(path), timbre)
        _write_decoded(facodec, codes, destination)
        return codes

    return _for_each(model, _destinations(source, AUDIO_SUFFIXES, out, ".wav", voice), convert)


def _with_voices(model: Codec) -> FaCodec:
    if not isinstance(model, FaCodec):
        raise InputError(
            f"a {catalog.name_of('MODELS', type(model))} model does not keep the voice apart",
            remedy="To change voices, train codec/facodec.",
        )
    return model


def _for_each(
    model: Codec, destinations: Mapping[Path, Path], work: Callable[[Path, Path], Codes]
) -> dict[str, Any]:
    """A bad file does not hold up the others. All are reported at the end."""
    problems = Problems()
    written, seconds = [], 0.0
    for number, (path, destination) in enumerate(destinations.items(), start=1):
        with problems.noting():
            seconds += model.original_of(work(path, destination)).seconds
            written.append(destination)
        if number % _REPORT_EVERY_FILES == 0:
            logger.info("Done with %s of %s files.", f"{number:,}", f"{len(destinations):,}")
    if problems:
        raise problems.as_error(f"The other {len(written):,} were written." if written else "")
    size = sum(path.stat().st_size for path in written)
    return {"files": [str(path) for path in written], "seconds": seconds, "bytes": size}


def _destinations(
    source: Path, suffixes: tuple[str, ...], out: Path, suffix: str, voice: Path | None = None
) -> dict[Path, Path]:
    """`out` mirrors a folder. There, `a.wav` beside `a.flac` keeps its extension."""
    if not source.is_dir():
        destinations = {source: out / f"{source.stem}{suffix}" if out.is_dir() else out}
    else:
        require_folder(out)
        files = find_files(source, suffixes)
        if not files:
            raise InputError(
                f"it holds no files that end in {', '.join(suffixes)}",
                path=source,
                remedy="Name a file, or a folder of such files.",
            )
        stems = output_stems(files)
        destinations = {path: out / f"{stems[name]}{suffix}" for name, path in files.items()}
    protect_inputs(destinations.values(), filter(None, [*destinations, voice]))
    return destinations


def _write_decoded(model: Codec, codes: Codes, path: Path) -> None:
    pieces = model.decode_in_pieces(codes)
    if isinstance(model, Tokenizer):
        _write_features(path, pieces, (model.frame_count(codes), len(model.mean)))
    else:
        _write_waveform(path, pieces, model.original_of(codes).rate)


def _write_waveform(path: Path, pieces: Iterable[np.ndarray], rate: int) -> None:
    file_format = _AUDIO_FORMATS.get(path.suffix.lower())
    if file_format is None:
        raise InputError(
            "its extension names no audio format",
            path=path,
            remedy=f"End it in one of {', '.join(_AUDIO_FORMATS)}.",
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with (
            replacing(path) as partial,
            soundfile.SoundFile(bytes(partial), "w", rate, 1, format=file_format) as file,
        ):
            for piece in pieces:
                for start in range(0, len(piece), _SAMPLES_IN_A_WRITE):
                    file.write(np.clip(piece[start : start + _SAMPLES_IN_A_WRITE], -1, 1))
    except soundfile.LibsndfileError as error:
        raise InputError(
            f"it cannot be written at {rate} Hz ({error.error_string})",
            path=path,
            remedy="Check the folder, or end it in .wav.",
        ) from error


def _write_features(path: Path, pieces: Iterable[np.ndarray], shape: tuple[int, int]) -> None:
    if path.suffix.lower() != TOKEN_SUFFIX:
        raise InputError(
            "this model is a tokenizer: it decodes to features, not to audio",
            path=path,
            remedy="End --out in .npy. For audio, train codec/dac or codec/facodec.",
        )
    write_frames(path, shape, pieces)
