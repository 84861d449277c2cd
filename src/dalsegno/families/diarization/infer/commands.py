"""`diarization run` and `diarization tune`: from stored models and files to files."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from dalsegno.data.audio_lists import list_audio
from dalsegno.data.recordings import Recording, index_recordings, nothing_found
from dalsegno.data.splits import Split
from dalsegno.engine.environment import choose_device
from dalsegno.engine.loading import load_model, load_model_of_kind
from dalsegno.engine.model_folder import save_model
from dalsegno.errors import InputError
from dalsegno.families.diarization import spans
from dalsegno.families.diarization.data.config import CorpusConfig
from dalsegno.families.diarization.data.corpus import held_out_conversations
from dalsegno.families.diarization.infer.embedder import Embedder
from dalsegno.families.diarization.infer.pipeline import Pipeline
from dalsegno.families.diarization.infer.segmenter import Segmenter
from dalsegno.families.diarization.infer.tuning import tune
from dalsegno.media.problems import Problems
from dalsegno.media.samples import Picture
from dalsegno.media.turns.annotations import Turn, format_rttm, recording_id
from dalsegno.storage import require_unused, write_atomically

logger = logging.getLogger(__name__)


def run_files(
    model: Path,
    inputs: Sequence[Path],
    out: Path,
    *,
    embedding: Path | None,
    speaker_options: Mapping[str, Any],
    detection_options: Mapping[str, Any],
    picture: bool,
    overwrite: bool,
    device: str,
) -> dict[str, Any]:
    """Write an RTTM file for each recording under `out`, or all in `out` if it ends in .rttm."""
    recordings = _by_id(inputs)
    is_one_file = out.suffix.lower() == ".rttm"
    folder = out.parent if is_one_file else out
    rttms = {name: out if is_one_file else folder / f"{name}.rttm" for name in recordings}
    pictures = {name: folder / f"{name}.png" for name in recordings if picture}
    for path in (*rttms.values(), *pictures.values()):
        # An RTTM file beside audio is often someone's reference labels.
        if path.exists() and not overwrite:
            remedy = "Choose another --out, or pass --overwrite. Nothing was changed."
            raise InputError("it already exists", path=path, remedy=remedy)
    find_turns = _turn_finder(model, embedding, speaker_options, detection_options, device)

    found, report = {}, {}
    for number, (name, recording) in enumerate(recordings.items(), 1):
        logger.info("%s (%d of %d)", recording.path, number, len(recordings))
        turns = found[name] = find_turns(recording.path)
        rttms[name].parent.mkdir(parents=True, exist_ok=True)
        if not is_one_file:
            write_atomically(rttms[name], format_rttm({name: turns}).encode())
        report[name] = {
            "seconds": recording.info.seconds,
            "speech_seconds": round(spans.total(spans.covered(turns)), 3),
            "speakers": len({turn.label for turn in turns}),
            "turns": len(turns),
            "rttm": str(rttms[name]),
        }
        if picture:
            from dalsegno.families.diarization.timeline import draw_timelines  # slow to import

            pictures[name].parent.mkdir(parents=True, exist_ok=True)
            Picture(name, draw_timelines({name: turns}, recording.info.seconds)).save(
                pictures[name]
            )
            report[name]["picture"] = str(pictures[name])
    if is_one_file:
        write_atomically(out, format_rttm(found).encode())
    return {"files": report}


def tune_files(
    model: Path,
    embedding: Path | None,
    data: CorpusConfig,
    out: Path,
    *,
    split: Split | None,
    collar: float,
    skip_overlap: bool,
    device: str,
) -> dict[str, Any]:
    require_unused(out)
    pipeline = _load(model, embedding)
    if not isinstance(pipeline, Pipeline):
        raise InputError(
            "it is not a pipeline, and no embedding was given",
            path=model,
            remedy="Name a segmentation model, and pass --embedding with an embedding model.",
        )
    split, conversations = held_out_conversations(data, split, usual="val")
    if not any(each.turns for each in conversations):
        remedy = "Give development data with speaker turns."
        raise InputError(f"its {split} split holds no speech", path=data.path, remedy=remedy)
    pipeline.to(choose_device(device))
    result = tune(pipeline, conversations, collar=collar, skip_overlap=skip_overlap)
    save_model(pipeline, out)
    return {"model": str(out), "split": split, **result}


def _load(model: Path, embedding: Path | None) -> Pipeline | Segmenter:
    loaded = load_model(model)
    if not isinstance(loaded, Pipeline | Segmenter):
        raise InputError(
            "it is not a diarization pipeline, segmentation or detection model",
            path=model,
            remedy="Name one of those first. An embedding model goes after --embedding.",
        )
    if embedding is None:
        return loaded
    segmenter = loaded.segmenter if isinstance(loaded, Pipeline) else loaded
    return Pipeline.of(segmenter, load_model_of_kind(embedding, Embedder))


def _turn_finder(
    model: Path,
    embedding: Path | None,
    speaker_options: Mapping[str, Any],
    detection_options: Mapping[str, Any],
    device: str,
) -> Callable[[Path], list[Turn]]:
    loaded = _load(model, embedding).to(choose_device(device))
    is_pipeline = isinstance(loaded, Pipeline)
    if misplaced := list(detection_options if is_pipeline else speaker_options):
        owner = "a detection model" if is_pipeline else "a pipeline"
        raise InputError(
            f"--{misplaced[0].replace('_', '-')} is for {owner}",
            remedy="Leave it out. `dalsegno diarization tune` makes a pipeline and its thresholds.",
        )
    if isinstance(loaded, Pipeline):
        if embedding is not None:
            logger.warning("The thresholds are not fitted: see `dalsegno diarization tune`.")
        return partial(loaded.run, **speaker_options)
    if loaded.config.outputs.target == "speakers":
        logger.warning("Without --embedding, this finds speech but does not say whose it is.")
    return partial(loaded.detect, **detection_options)


def _by_id(inputs: Sequence[Path]) -> dict[str, Recording]:
    """Each recording under its file's name, with as many folders as it takes to tell it apart."""
    if not inputs:
        raise InputError("no audio was given", remedy="Name audio files, folders or lists.")
    problems = Problems()
    found = {}
    for place in inputs:
        whole_files = [replace(entry, span=None) for entry in list_audio(place, problems)]
        if not whole_files:
            raise nothing_found(place, problems)
        found.update(
            {each.path.absolute(): each for each in index_recordings(whole_files, problems)}
        )
    if problems:
        raise problems.as_error()
    by_stem: dict[str, list[Path]] = {}
    for path in found:
        by_stem.setdefault(recording_id(path.name).casefold(), []).append(path)
    ids: dict[Path, str] = {}
    for paths in by_stem.values():
        ids.update(zip(paths, _distinct_ids(paths), strict=True))
    return {ids[path]: recording for path, recording in found.items()}


def _distinct_ids(paths: Sequence[Path]) -> list[str]:
    parts = [[part for part in path.parts[1:] if part != ".."] for path in paths]
    for depth in range(1, max(map(len, parts)) + 1):
        ids = [recording_id(str(PurePosixPath(*each[-depth:]))) for each in parts]
        if len({each.casefold() for each in ids}) == len(ids):
            return ids
    return [f"{recording_id(path.name)}-{number}" for number, path in enumerate(paths, 1)]
