"""`diarization run`, `combine` and `tune`: from models and files to files."""

import io
import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dalsegno.config.layers import Overrides
from dalsegno.data.audio import AUDIO, Recording, find_recordings
from dalsegno.data.folders import is_clutter
from dalsegno.data.sharing import sharing_listings
from dalsegno.data.splits import Split
from dalsegno.driver import Driver, Task
from dalsegno.engine import Model
from dalsegno.engine.environment import choose_device
from dalsegno.engine.load.loading import load_model, require_kind
from dalsegno.engine.save.model_folder import save_model
from dalsegno.errors import InputError
from dalsegno.families.diarization.config.data import CorpusConfig
from dalsegno.families.diarization.data.conversations import held_out_conversations
from dalsegno.families.diarization.infer import channels, transcripts
from dalsegno.families.diarization.infer.ids import recording_ids
from dalsegno.families.diarization.infer.tuning import tune
from dalsegno.families.diarization.models.analyser import Analyser
from dalsegno.families.diarization.models.analysis import Diarization
from dalsegno.families.diarization.models.clustering.agglomerative import SpeakerCount, units
from dalsegno.families.diarization.models.embedder import BaseEmbedder
from dalsegno.families.diarization.models.pipeline import Pipeline, with_known_names
from dalsegno.families.diarization.models.segmenter import Segmenter
from dalsegno.media.problems import Problems
from dalsegno.media.samples import Picture
from dalsegno.media.turns import spans
from dalsegno.media.turns.annotations import Turn, format_rttm, recording_id
from dalsegno.media.turns.subtitles import cues_of, format_srt
from dalsegno.media.turns.words import attribute, format_text
from dalsegno.outputs import JobOptions
from dalsegno.storage import digest_json, require_unused

logger = logging.getLogger(__name__)

Opener = Callable[[Path], Model]


def run_files(
    model: Path,
    inputs: Sequence[Path | str],
    out: Path,
    *,
    embedding: Path | None,
    speaker_options: Mapping[str, Any],
    detection_options: Mapping[str, Any],
    picture: bool,
    job: JobOptions,
    device: str,
    settings: Overrides = (),
    known: Path | None = None,
    words: Path | None = None,
    vectors: bool = False,
    by_channel: bool = False,
    open_model: Opener = load_model,
) -> dict[str, Any]:
    """Write an RTTM file for each recording under `out`, or all in `out` if it ends in .rttm."""
    is_one_file = out.suffix.lower() == ".rttm"
    folder = out.parent if is_one_file else out
    loaded = _load(model, embedding, open_model).to(choose_device(device))
    if isinstance(loaded, Pipeline):
        _refuse(detection_options, "a detection model", "A pipeline takes thresholds.* settings.")
        loaded.set_thresholds(settings)
        if not by_channel:
            _warn_if_untried(loaded)
    else:
        others = {"known": known, "words": words, "vectors": vectors, "thresholds.*": settings}
        given = {**speaker_options, **{name: each for name, each in others.items() if each}}
        _refuse(given, "a pipeline", "Leave it out, or give a segmentation model --embedding.")

    if by_channel:
        channels.require_no_count(speaker_options)

    voices = known and digest_json(sorted(each.name for each in known.rglob("[!.]*")))[:16]
    options = {**speaker_options, **detection_options, **({"channels": True} if by_channel else {})}
    outputs = job.outputs(
        "diarization run",
        {"model": loaded.identity(), "known": voices, **options},
        model,
        embedding,
        known,
    )
    wanted = {"rttm": not is_one_file, "png": picture, "npz": vectors, "txt": words, "srt": words}
    with sharing_listings():
        ids = recording_ids(inputs)
        driver = Driver(
            inputs,
            AUDIO,
            lambda stem: [folder / f"{ids[stem]}.{kind}" for kind in wanted if wanted[kind]],
            outputs,
            shard=job.shard,
        )
    if is_one_file:
        driver.claim(out)
    if by_channel:
        diarize = _channel_diarizer(loaded, options, known)
    elif isinstance(loaded, Pipeline):
        diarize = _diarizer(loaded, speaker_options, known)
    else:
        diarize = _detector(loaded, detection_options)

    def work(task: Task) -> tuple[str, list[Turn], dict[str, Any]]:
        name, recording = ids[task.stem], Recording(task.item)
        said = transcripts.find_words(words, task, name) if words else []
        found = diarize(recording)
        report = _report(recording, found)
        remarks = attribute(said, found.turns)
        contents: dict[str, Callable[[], bytes]] = {
            ".rttm": lambda: format_rttm({name: found.turns}).encode(),
            ".npz": lambda: _packed(found.vectors),
            ".txt": lambda: format_text(remarks).encode(errors="replace"),
            ".srt": lambda: format_srt(cues_of(remarks)).encode(errors="replace"),
        }
        for path in task.outputs:
            if path.suffix == ".png":
                _draw(path, name, found.turns, report["seconds"])
            else:
                path.write_bytes(contents[path.suffix]())
        files = {
            "picture" if p.suffix == ".png" else p.suffix[1:]: str(p) for p in task.destinations
        }
        return name, found.turns if is_one_file else [], {**report, "rttm": str(out), **files}

    results = driver.run(work)
    if is_one_file and results:
        outputs.write(out, format_rttm({name: turns for name, turns, _ in results}).encode())
    driver.finish()
    return {"files": {name: report for name, _, report in results}, "skipped": driver.skipped}


def combine_files(
    model: Path, embedding: Path | None, out: Path, settings: Overrides, open_model: Opener
) -> dict[str, Any]:
    require_unused(out)
    pipeline = _load_pipeline(model, embedding, settings, open_model)
    _warn_if_untried(pipeline)
    save_model(pipeline, out)
    return {"model": str(out), "thresholds": pipeline.config.thresholds.model_dump()}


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
    settings: Overrides = (),
    open_model: Opener = load_model,
) -> dict[str, Any]:
    require_unused(out)
    pipeline = _load_pipeline(model, embedding, settings, open_model)
    split, conversations = held_out_conversations(data, split, usual="val")
    if not any(each.turns for each in conversations):
        remedy = "Check its RTTM files, or choose another --split."
        raise InputError(f"its {split} split holds no speech", path=data.path, remedy=remedy)
    pipeline.to(choose_device(device))
    result = tune(pipeline, conversations, collar=collar, skip_overlap=skip_overlap)
    save_model(pipeline, out)
    return {"model": str(out), "split": split, **result}


def open_diarizer(
    model: Path, device: str, open_model: Opener
) -> tuple[Pipeline, Callable[[Recording], list[Turn]]]:
    """A pipeline, and what gives a recording's turns with it, for `speech transcribe`."""
    pipeline = open_model(model)
    if not isinstance(pipeline, Pipeline):
        raise InputError(
            "it is not a diarization pipeline",
            path=model,
            remedy="`dalsegno diarization combine` makes one of a segmentation and an embedding.",
        )
    _warn_if_untried(pipeline.to(choose_device(device)))
    diarize = _diarizer(pipeline, {}, None)
    return pipeline, lambda recording: diarize(recording).turns


def _load(model: Path, embedding: Path | None, open_model: Opener) -> Pipeline | Segmenter:
    loaded = open_model(model)
    if not isinstance(loaded, Pipeline | Segmenter):
        raise InputError(
            "it is not a diarization pipeline, segmentation or detection model",
            path=model,
            remedy="Name one of those first. An embedding model goes after --embedding.",
        )
    if embedding is None:
        return loaded
    segmenter = loaded.segmenter if isinstance(loaded, Pipeline) else loaded
    embedder = require_kind(open_model(embedding), BaseEmbedder, "speaker embedding")
    return Pipeline.of(segmenter, embedder)


def _load_pipeline(
    model: Path, embedding: Path | None, settings: Overrides, open_model: Opener
) -> Pipeline:
    pipeline = _load(model, embedding, open_model)
    if not isinstance(pipeline, Pipeline):
        raise InputError(
            "it is not a pipeline, and no embedding was given",
            path=model,
            remedy="Name a segmentation model, and pass --embedding with an embedding model.",
        )
    pipeline.set_thresholds(settings)
    return pipeline


def _warn_if_untried(pipeline: Pipeline) -> None:
    if pipeline.has_untried_thresholds:
        logger.warning(
            "The default thresholds were chosen for 3D-Speaker's CAM++ for Chinese and English, "
            "and not for this embedding, so the speaker count may be off. `dalsegno diarization "
            "tune` fits them to labelled recordings."
        )


def _refuse(options: Mapping[str, Any], owner: str, remedy: str) -> None:
    for name in options:
        shown = name if "." in name else f"--{name.replace('_', '-')}"
        raise InputError(f"{shown} is for {owner}", remedy=remedy)


def _detector(model: Segmenter, options: Mapping[str, Any]) -> Callable[[Recording], Diarization]:
    if model.config.outputs.target == "speakers":
        logger.warning("Without --embedding, this finds speech but does not say whose it is.")
    return lambda recording: Diarization(model.detect(recording, **options), {})


def _diarizer(
    pipeline: Pipeline, options: Mapping[str, Any], known: Path | None
) -> Callable[[Recording], Diarization]:
    # Checked now, or it would count as a fault of every file.
    SpeakerCount.of(*map(options.get, ("speakers", "min_speakers", "max_speakers")))
    analyser = Analyser(pipeline.segmenter, pipeline.embedder, pipeline.config.thresholds)
    voices = _known_voices(known, pipeline) if known else {}

    def diarize(recording: Recording) -> Diarization:
        channels.warn_if_apart(recording)
        return pipeline.diarize(analyser.cached(recording), known=voices, **options)

    return diarize


def _channel_diarizer(
    model: Pipeline | Segmenter, options: Mapping[str, Any], known: Path | None
) -> Callable[[Recording], Diarization]:
    pipeline = model if isinstance(model, Pipeline) else None
    segmenter = model.segmenter if isinstance(model, Pipeline) else model
    if segmenter.config.outputs.target not in ("speakers", "speech"):
        _refuse(
            {"channels": True}, "a model that finds speech", "Name a segmentation or vad model."
        )
    detection = {name: options[name] for name in options.keys() - {"channels", "exclusive"}}
    if pipeline is not None:
        detection["min_gap_seconds"] = pipeline.config.thresholds.min_gap_seconds
    voices = _known_voices(known, pipeline) if known and pipeline else {}

    def diarize(recording: Recording) -> Diarization:
        speech = channels.speech_by_channel(recording, partial(segmenter.detect, **detection))
        turns = spans.as_turns({label: times for label, (_, times) in speech.items()})
        turns = channels.without_overlap(turns) if options.get("exclusive") else turns
        if pipeline is None:
            return Diarization(turns, {})
        labels = sorted({turn.label for turn in turns})
        vectors = {each: channels.embed_voice(pipeline.embedder, *speech[each]) for each in labels}
        found, threshold = Diarization(turns, vectors), pipeline.config.thresholds.known_speaker
        return with_known_names(found, voices, threshold) if voices else found

    return diarize


def _known_voices(folder: Path, pipeline: Pipeline) -> dict[str, np.ndarray]:
    """A name's vector is the mean over its recordings of whoever speaks most in each."""
    analyser = Analyser(pipeline.segmenter, pipeline.embedder, pipeline.config.thresholds)
    remedy = "Give --known a folder with a subfolder of audio for each name."
    places = sorted(folder.iterdir()) if folder.is_dir() else []
    voices: dict[str, list[np.ndarray]] = {}
    for place in places:
        if is_clutter(place.name) or not (place.is_dir() or place.suffix.lower() in AUDIO.suffixes):
            continue
        vectors = []
        for recording in find_recordings(place, problems := Problems()):
            found = pipeline.diarize(analyser.cached(recording))
            talk = {
                label: spans.total(times) for label, times in spans.by_label(found.turns).items()
            }
            vectors += [found.vectors[max(talk, key=talk.__getitem__)]] if talk else []
        if problems:
            raise problems.as_error()
        if not vectors:
            raise InputError("no speech was found in it", path=place, remedy=remedy)
        voices.setdefault(recording_id(place.name), []).extend(vectors)
    if not voices:
        raise InputError("it holds no voices", path=folder, remedy=remedy)
    return {name: units(np.mean(vectors, axis=0)) for name, vectors in voices.items()}


def _report(recording: Recording, found: Diarization) -> dict[str, Any]:
    vectors = {
        label: vector.astype(float).round(6).tolist() for label, vector in found.vectors.items()
    }
    return {
        "seconds": recording.info.seconds,
        "speech_seconds": round(spans.total(spans.covered(found.turns)), 3),
        "speakers": len({turn.label for turn in found.turns}),
        "turns": len(found.turns),
        "vectors": vectors,
    }


def _packed(vectors: Mapping[str, np.ndarray]) -> bytes:
    np.savez(
        file := io.BytesIO(), speakers=np.array(list(vectors), str), vectors=list(vectors.values())
    )
    return file.getvalue()


def _draw(path: Path, name: str, turns: list[Turn], seconds: float) -> None:
    from dalsegno.families.diarization.evaluate.timeline import draw_timelines  # slow to import

    Picture(name, draw_timelines({name: turns}, seconds)).save(path)
