"""The work of the `codec` commands: from whatever `--data` takes to files, folders or a table."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from dalsegno import catalog
from dalsegno.data.audio import AUDIO, Recording
from dalsegno.data.kind import Kind
from dalsegno.data.lists.rows import LIST_SUFFIXES
from dalsegno.data.shards.finding import is_pattern, is_shard
from dalsegno.driver import Driver, Place, Task
from dalsegno.engine.environment import choose_device
from dalsegno.engine.load.loading import load_model
from dalsegno.errors import InputError
from dalsegno.families.codec.infer.table import TABLE_SUFFIX, TableReader
from dalsegno.families.codec.infer.table_writer import TableWriter
from dalsegno.families.codec.infer.writing import check_decoded_name, write_decoded
from dalsegno.families.codec.models.codec import Codec
from dalsegno.families.codec.models.codes import CODE_SUFFIX, TOKEN_SUFFIX, Codes
from dalsegno.families.codec.models.facodec import FaCodec
from dalsegno.families.codec.models.tokenizer import Tokenizer
from dalsegno.media.audio.files import AUDIO_SUFFIXES, inspect_audio
from dalsegno.media.audio.streams import OpenAudio
from dalsegno.outputs import NEW_JOB, JobOptions, require_folder
from dalsegno.storage import digest_file
from dalsegno.stores import is_folder

_CODES = Kind("codes-1", "code files", (CODE_SUFFIX, TOKEN_SUFFIX), lambda file: {}, is_timed=False)


def load_codec(path: Path, device: str) -> Codec:
    model = load_model(path)
    if not isinstance(model, Codec):
        raise InputError(
            f"it holds a {catalog.name_of('MODELS', type(model))} model, which is no codec",
            path=path,
            remedy="Name kyutai/mimi, or train one of the codec presets.",
        )
    return model.to(choose_device(device))


def encode_files(
    model: Codec,
    source: Place,
    out: Path,
    *,
    bitrate: float | None = None,
    tokens: bool = False,
    collapse: bool = False,
    parquet: bool = False,
    job: JobOptions = NEW_JOB,
) -> dict[str, Any]:
    stages = model.stages_within(bitrate)
    outputs = job.outputs(
        "codec encode",
        {"model": model.fingerprint, "bitrate": model.bitrate(stages), "collapse": collapse},
        model.location,
    )
    table = None
    if parquet or out.suffix.lower() == TABLE_SUFFIX:
        driver = Driver([source], AUDIO, lambda stem: [], outputs, shard=job.shard)
        if out.suffix.lower() != TABLE_SUFFIX or out.is_dir():
            require_folder(out)
        elif job.shard is not None:
            remedy = "Name a folder as --out, and pass --parquet."
            raise InputError("several jobs cannot write one file", path=out, remedy=remedy)
        else:
            outputs.protect([out], driver.input_files())
        settings = _table_settings(model, stages, collapse)
        table = TableWriter(out, settings, driver, overwrite=job.overwrite)
    else:
        suffix = TOKEN_SUFFIX if tokens or collapse else CODE_SUFFIX
        if _is_one_to_one(source, out):
            _check_code_file_name(out, suffix)
        driver = Driver([source], AUDIO, _files_of(source, out, suffix), outputs, shard=job.shard)

    def encode(tasks: Sequence[Task]) -> list[float]:
        encoded = model.encode([_open(task, model) for task in tasks], bitrate=bitrate)
        kept = [codes.without_repeats() if collapse else codes for codes in encoded]
        if table is None:
            for task, codes in zip(tasks, kept, strict=True):
                codes.save(task.outputs[0])
        else:
            rows = [*map(table.row, tasks, encoded, (codes.tokens for codes in kept))]
            for task, row in zip(tasks, rows, strict=True):
                table.add(task, row)
        return [codes.original.seconds for codes in encoded]

    try:
        seconds = driver.run_in_batches(encode, length=_seconds, budget=model.batch_seconds)
    finally:
        if table is not None:
            table.save_part()
    if table is not None:
        table.finish()
    result = _finished(driver, seconds, table.written if table else None)
    return {**result, "stages": stages, "bitrate": model.bitrate(stages)}


def decode_files(
    model: Codec, source: Place, out: Path, voice: Path | None = None, *, job: JobOptions = NEW_JOB
) -> dict[str, Any]:
    timbre = None if voice is None else _with_voices(model).timbre(voice)
    suffix = TOKEN_SUFFIX if isinstance(model, Tokenizer) else ".wav"

    table = TableReader.at(Path(source).expanduser())

    def decode(task: Task) -> float:
        if table is not None:
            codes = model.checked(table.codes(task.number))
        else:
            with task.item.open() as file:
                codes = model.checked(Codes.read(file, Path(str(task.item.blob))))
        if timbre is not None:
            codes = _with_voices(model).with_timbre(codes, timbre)
        write_decoded(model, codes, task.outputs[0])
        return model.original_of(codes).seconds

    outputs = job.outputs(
        "codec decode",
        {"model": model.identity(), "voice": voice and digest_file(voice)[:16]},
        model.location,
        voice,
    )
    if _is_one_to_one(source, out):
        check_decoded_name(model, out)
    files_of, items = _files_of(source, out, suffix), table.items if table else ()
    driver = Driver([source], _CODES, files_of, outputs, shard=job.shard, items=items)
    result = _finished(driver, driver.run(decode))
    if not isinstance(model, Tokenizer):
        return {**result, "output": "audio"}
    columns = {name: [each.start, each.stop] for name, each in model.columns.items()}
    rate = model.sample_rate / model.frame_hop
    return {**result, "output": "features", "columns": columns, "frames_per_second": rate}


def convert_files(
    model: Codec, source: Place, voice: Path, out: Path, *, job: JobOptions = NEW_JOB
) -> dict[str, Any]:
    facodec = _with_voices(model)
    timbre = facodec.timbre(voice)

    def convert(task: Task) -> float:
        codes = facodec.with_timbre(facodec.encode(_open(task, model)), timbre)
        write_decoded(facodec, codes, task.outputs[0])
        return model.original_of(codes).seconds

    outputs = job.outputs(
        "codec convert",
        {"model": model.identity(), "voice": digest_file(voice)[:16]},
        model.location,
        voice,
    )
    if _is_one_to_one(source, out):
        check_decoded_name(model, out)
    driver = Driver([source], AUDIO, _files_of(source, out, ".wav"), outputs, shard=job.shard)
    return _finished(driver, driver.run(convert))


def _with_voices(model: Codec) -> FaCodec:
    if not isinstance(model, FaCodec):
        raise InputError(
            f"a {catalog.name_of('MODELS', type(model))} model does not keep the voice apart",
            remedy="To change voices, train codec/facodec.",
        )
    return model


def _is_one_to_one(source: Place, out: Path) -> bool:
    """Whether `out` is the result of a single file. Otherwise it is a folder."""
    place = os.fspath(source)
    is_many = place.lower().endswith(LIST_SUFFIXES) or is_shard(place) or is_pattern(place)
    return not (is_many or is_folder(place) or out.is_dir())


def _check_code_file_name(out: Path, suffix: str) -> None:
    if out.suffix.lower() in AUDIO_SUFFIXES:
        remedy = f"End --out in {CODE_SUFFIX} or .npy."
        raise InputError("codes are not audio", path=out, remedy=remedy)
    if suffix == TOKEN_SUFFIX != out.suffix.lower():
        raise InputError("tokens are written as NumPy", path=out, remedy="End --out in .npy.")


def _files_of(source: Place, out: Path, suffix: str) -> Callable[[str], list[Path]]:
    if _is_one_to_one(source, out):
        return lambda stem: [out]
    return lambda stem: [out / f"{stem}{suffix}"]


def _table_settings(model: Codec, stages: int, collapse: bool) -> dict[str, Any]:
    return {
        "model": model.fingerprint,
        "sample_rate": model.sample_rate,
        "hop": model.hop,
        "codebook_size": model.codebook_size,
        "stages": stages,
        "collapsed": collapse,
        "timbre": isinstance(model, FaCodec),
    }


def _seconds(task: Task) -> float:
    return Recording(task.item).info.seconds


def _open(task: Task, model: Codec) -> OpenAudio:
    """A code file keeps the exact length, which a list rounds and a header may misstate."""
    item = task.item
    recording = Recording(item if item.blob.member else replace(item, frames=None, rate=None))
    if item.start is not None:
        return OpenAudio(recording.info, recording.stream(model.sample_rate))
    with item.open() as file:
        original = inspect_audio(file, channel=item.channel)
    return OpenAudio(original, recording.stream(model.sample_rate))


def _finished(
    driver: Driver, seconds: Sequence[float], written: Sequence[Path] | None = None
) -> dict[str, Any]:
    driver.finish()
    files = driver.written if written is None else [str(path) for path in written]
    size = sum(Path(file).stat().st_size for file in files)
    return {"files": files, "skipped": driver.skipped, "seconds": sum(seconds), "bytes": size}
