"""`speech prepare`: from recordings with any kind of text, or none, to a list of checked clips."""

import logging
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from dalsegno.config.data import DataConfig
from dalsegno.data.columns import TRANSCRIPT_COLUMNS
from dalsegno.data.corpus import Corpus, open_corpus
from dalsegno.data.item import Item
from dalsegno.data.manifest_file import as_read, format_manifest
from dalsegno.driver.progress import ItemProgress
from dalsegno.errors import InputError
from dalsegno.families.speech.data.segments import by_recording
from dalsegno.families.speech.data.sidecars import TRANSCRIBED
from dalsegno.families.speech.infer.preparation.clips import Clip, Prepared, prepare_recording
from dalsegno.families.speech.infer.preparation.journal import Journal
from dalsegno.families.speech.infer.preparation.report import Row, format_report
from dalsegno.families.speech.models.alignment import judging
from dalsegno.families.speech.models.alignment.decoding import RecordingDecoder
from dalsegno.families.speech.models.recognizer import Recognizer
from dalsegno.families.speech.models.transcribing.transcriber import Precision
from dalsegno.outputs import Ledger, Outputs
from dalsegno.storage import digest_json

logger = logging.getLogger(__name__)

_FILES = ("clips.csv", "rejected.csv", "report.html")
_UNREADABLE = "files that cannot be used"
_LONGEST_DECOY = 300
_DECOYS_IN_ALL = 200
_FEWEST_FOR_DOUBT = 8
"""With fewer clips, all may be wrong by mishap."""


def prepare_corpus(
    model: Recognizer,
    data: str | os.PathLike[str],
    out: Path,
    *,
    options: Mapping[str, Any],
    precision: Precision | None,
    longest: float,
    overwrite: bool,
) -> dict[str, Any]:
    """`options` is what the caller has set on the model, for the record."""
    if not 2 <= longest < np.inf:
        raise InputError(f"--longest is {longest:g}", remedy="Give 2 seconds or more.")
    settings = {"model": model.identity(), "precision": precision, "longest": longest, **options}
    journal, paths = Journal(out), [out / name for name in _FILES]
    was_killed = journal.path.exists() and all(map(Ledger().is_output, filter(Path.exists, paths)))
    inputs = [data, model.location]
    outputs = Outputs("speech prepare", settings, overwrite=overwrite or was_killed, inputs=inputs)
    outputs.claim(*paths)

    corpus = _open(data)
    recordings = list(by_recording(_in_seconds(corpus)))
    problems = list(corpus.problems)
    decoder = cache(lambda: RecordingDecoder(model, list(corpus), precision=precision))
    digest_of = cache(lambda blob: Item(blob, "").content_key())  # a list names many parts of one
    rows: list[Row] = []
    corrections = {}
    with ItemProgress(len(recordings), "recordings") as progress:
        for items, decoys in zip(recordings, _decoys(recordings), strict=True):
            try:
                key = digest_json([settings, decoys, digest_of(items[0].blob), _content(items)])
                if key not in journal.done:
                    journal.add(key, prepare_recording(decoder(), items, decoys, longest))
            except InputError as problem:
                problems.append(problem)
            else:
                prepared: Prepared = journal.done[key]
                rows += [Row(items[clip.item], clip) for clip in prepared.clips]
                if prepared.correction:
                    corrections[str(items[0].listing)] = prepared.correction
            progress.advance(1)

    rows = _judged(rows, data)
    kept = [row for row in rows if row.clip.fault is None]
    rejected = [row for row in rows if row.clip.fault is not None]
    for each in problems:
        logger.warning("Left out: %s", each.summary)
    if not kept:
        journal.path.unlink(missing_ok=True)
        raise _nothing_kept(rejected, problems, data)
    summary = {
        "clips": len(kept),
        "seconds": round(sum(row.seconds for row in kept), 2),
        "sources": dict(Counter(row.clip.source for row in kept)),
        "rejected": dict(
            Counter(row.clip.fault for row in rejected) + Counter({_UNREADABLE: len(problems)})
        ),
        "corrected": corrections,
        "passed_over": corpus.skipped,
    }
    contents = _listed(kept), _listed(rejected), format_report(summary, kept, rejected, problems)
    with outputs.writing(paths) as staged:
        for path, content in zip(staged, contents, strict=True):
            path.write_bytes(content)
    journal.path.unlink(missing_ok=True)
    return {**summary, "files": list(map(str, paths))}


def _open(data: str | os.PathLike[str]) -> Corpus:
    """Lazily, as subtitles that are out of step may run past the recording's end."""
    config = DataConfig(path=os.fspath(data), lazy=True, holdout=0, skip_bad=True)
    corpus = open_corpus(config, TRANSCRIBED, "all")
    if corpus.manifest.among("split", ["train", None]).any():
        open_corpus(config, TRANSCRIBED, "train")  # which refuses splits that are in doubt
    return corpus


def _in_seconds(corpus: Corpus) -> Iterator[Item]:
    for item, plain in zip(corpus, as_read(corpus, corpus.kind), strict=True):
        yield replace(item, start=plain.start, end=plain.end, counts_frames=None)


def _content(items: Sequence[Item]) -> list[Any]:
    return [[each.start, each.end, each.channel, dict(each.labels)] for each in items]


def _decoys(recordings: Sequence[Sequence[Item]]) -> Iterator[list[str]]:
    """Other items' texts for each recording. A small corpus needs more of each for its bar."""
    texts = sorted(
        {e.label(*TRANSCRIPT_COLUMNS)[:_LONGEST_DECOY] for own in recordings for e in own} - {""}
    )
    count = min(len(texts), int(np.clip(_DECOYS_IN_ALL // max(len(texts), 1), 2, 10)))
    rng = np.random.default_rng(0)
    for _ in recordings:
        yield [texts[each] for each in rng.choice(len(texts), count, replace=False)]


def _judged(rows: list[Row], data: str | os.PathLike[str]) -> list[Row]:
    weighed = {n: row.clip.evidence for n, row in enumerate(rows) if row.clip.evidence}
    evidence = list(weighed.values())
    if len(evidence) >= _FEWEST_FOR_DOUBT and not judging.is_informative(evidence):
        raise InputError(
            "the texts match their audio no better than other clips' texts, so none can be judged",
            path=str(data),
            remedy="Use a model that knows the language. If this one does, check that the texts "
            "belong to these recordings.",
        )
    speakers = [rows[n].item.speaker or rows[n].item.part_of for n in weighed]
    faults = dict(zip(weighed, judging.verdicts(evidence, speakers), strict=True))
    return [
        Row(item, clip._replace(fault=faults.get(number, clip.fault)))
        for number, (item, clip) in enumerate(rows)
    ]


def _listed(rows: Sequence[Row]) -> bytes:
    def columns(clip: Clip) -> dict[str, Any]:
        why = {"reason": clip.fault, "recognized": clip.recognized} if clip.fault else {}
        return {"transcript": clip.text, "source": clip.source, "score": clip.score, **why}

    splits: dict[str, list[Item]] = {}
    for (item, clip), plain in zip(
        rows, as_read((row.item for row in rows), TRANSCRIBED), strict=True
    ):
        labels = {**plain.labels, **columns(clip)}
        if item.label("source") == "model":  # from an earlier job, and checked by nobody since
            labels["source"] = "model"
        listed = replace(item, start=clip.start, end=clip.end, labels=labels)
        splits.setdefault(item.split or "train", []).append(listed)
    extra = (
        "source",
        "score",
        *(() if rows and not rows[0].clip.fault else ("reason", "recognized")),
    )
    return format_manifest(splits, extra)


def _nothing_kept(
    rejected: Sequence[Row], problems: Sequence[InputError], data: str | os.PathLike[str]
) -> InputError:
    if problems and not rejected:
        return problems[0]
    reasons = ", ".join(dict.fromkeys(str(row.clip.fault) for row in rejected))
    return InputError(
        f"no clip is left: there is only {reasons}",
        path=str(data),
        remedy="Check the texts, and that the model knows their language.",
    )
