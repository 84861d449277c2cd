"""The figures of docs/transcripts.md, on one thread.

    python -m benchmarks.captions CASE DATA --out FOLDER [--model NAME] [--peer PYTHON]

DATA has the folders `prose` (80 Excerpts), `read-speech` (LibriSpeech), `accented` (speechocean762)
and `german` (kerstin), each with lists of path, speaker, duration and transcript.

    hour       `speech align` on an hour and on six minutes; with --peer, also ctc-segmentation
    german     the same with Whisper
    subtitles  `speech prepare` on that hour, with subtitles that are late or drift
    labels     `speech prepare` on clips with a tenth of the transcripts swapped
    training   fine-tuning on long recordings with untimed text, and on their clips

Thresholds were chosen on reader WS, speaker 19 and the dev lists, which no case scores.
"""

import argparse
import csv
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np

from benchmarks.captions.recordings import Clip, Sentence, by_speaker, clips_of, join
from dalsegno.families.speech.data.vocabulary import Vocabulary
from dalsegno.media.transcripts.normalization import normalized
from dalsegno.media.turns.subtitles import Cue, format_srt

PARAKEET, WHISPER = "nvidia/parakeet-ctc-0.6b", "openai/whisper-tiny"


def dalsegno(*words: object, outputs: Path | None = None) -> tuple[str, float, float]:
    """What it printed, its CPU seconds and its peak gigabytes."""
    command = [sys.executable, "-m", "benchmarks.captions.command", outputs or "-", *words]
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    printed = subprocess.check_output(list(map(str, command)), text=True, env=environment)
    printed, _, usage = printed.strip().rpartition("\n")
    seconds, gigabytes = map(float, usage.split())
    return printed, seconds, gigabytes


def english(data: Path) -> list[Clip]:
    """Speakers take turns, so that the first six minutes are like the rest."""
    clips = [
        *clips_of(data / "prose/train.csv", ["LJ"]),
        *clips_of(data / "prose/test.csv", ["LJ"]),
    ]
    clips += clips_of(data / "read-speech/train.csv", ["26", "27"])
    clips += clips_of(data / "read-speech/test.csv") + clips_of(data / "accented/test.csv")
    clips += clips_of(data / "accented/train.csv")[:280]
    turns = [own[n : n + 5] for own in by_speaker(clips).values() for n in range(0, len(own), 5)]
    return [clip for n in np.random.default_rng(0).permutation(len(turns)) for clip in turns[n]]


def recording(clips: Sequence[Clip], path: Path, **options) -> list[Sentence]:
    path.parent.mkdir(parents=True, exist_ok=True)
    sentences = join(clips, path, **options)
    path.with_suffix(".txt").write_text("".join(f"{each.text}\n" for each in sentences), "utf-8")
    return sentences


def placed(sentences: Sequence[Sentence], starts: Sequence[float | None], within: float) -> str:
    pairs = zip(sentences, starts, strict=True)
    errors = np.abs(
        [(np.inf if at is None else at) - s.onset for s, at in pairs if s.onset is not None]
    )
    return (
        f"{np.mean(errors <= within):.1%} of {len(errors)} starts within {within} s; "
        f"{np.sum(errors > 1)} over 1 s off"
    )


def aligned(model: str, clips: Sequence[Clip], path: Path, seconds: float, within: float):
    sentences = recording(clips, path, seconds=seconds, faulty=True)
    outputs, out = path.with_suffix(".f32"), path.parent / "aligned"
    note = ", from stored outputs" * outputs.exists()
    command = ["speech", "align", model, path, "--out", out, "--overwrite"]
    _, cpu, memory = dalsegno(*command, outputs=outputs)
    result = json.loads((out / f"{path.stem}.json").read_text())
    edges = pairwise([0, *accumulate(len(each.text.split()) for each in sentences)])
    times = [[word["start"] for word in result["words"][first:last]] for first, last in edges]
    starts = [next((each for each in own if each is not None), None) for own in times]
    added = [at is None for each, at in zip(sentences, starts, strict=True) if each.start is None]
    print(
        f"{result['duration'] / 60:.0f} min: {placed(sentences, starts, within)}; {sum(added)} of "
        f"{len(added)} added ones wholly unspoken; {cpu:.0f} CPU s, {memory:.2f} GB{note}"
    )
    return sentences


def hour(options: argparse.Namespace) -> None:
    for minutes in options.minutes:
        path, clips = options.out / f"english-{minutes}.flac", english(options.data)
        sentences = aligned(options.model or PARAKEET, clips, path, 60 * minutes, 0.25)
    if options.peer:
        stored = json.loads(path.with_suffix(".json").read_text())
        vocabulary = Vocabulary(**{key: value for key, value in stored.items() if key != "hop"})
        unknown = vocabulary.token_ids.get(vocabulary.unknown)
        spellings = (vocabulary.encode(normalized(each.text)) for each in sentences)
        tokens = options.out / "tokens.json"
        tokens.write_text(json.dumps([[n for n in each if n != unknown] for each in spellings]))
        command = [options.peer, Path(__file__).with_name("peer.py"), path.with_suffix(".f32")]
        for name, starts in json.loads(subprocess.check_output([*command, tokens])).items():
            print(f"ctc-segmentation, {name}: {placed(sentences, starts, 0.25)}")


def german(options: argparse.Namespace) -> None:
    clips = clips_of(options.data / "german/train.csv") + clips_of(options.data / "german/test.csv")
    for minutes in options.minutes:
        path = options.out / f"german-{minutes}.flac"
        aligned(options.model or WHISPER, clips, path, 60 * minutes, 0.5)


def prepared(options: argparse.Namespace, data: Path, outputs: Path | None = None) -> list[dict]:
    out = options.out / f"{data.stem}-prepared"
    command = ["speech", "prepare", options.model or PARAKEET, data, "--out", out, "--overwrite"]
    print(dalsegno(*command, outputs=outputs)[0])
    return list(csv.DictReader((out / "clips.csv").read_text("utf-8-sig").splitlines()))


def subtitles(options: argparse.Namespace) -> None:
    minutes, folder = options.minutes[-1], options.out / "subtitled"
    audio = options.out / f"english-{minutes}.flac"
    sentences = recording(english(options.data), audio, seconds=60 * minutes, faulty=True)
    cues = [Cue(each.start, each.end, each.text) for each in sentences if each.start is not None]
    cases = {"right": (1, 0), "late": (1, 1), "drifting": (25 / 23.976, 0)}
    folder.mkdir(exist_ok=True)
    for name, (speed, shift) in cases.items():
        shutil.copy(audio, folder / f"{name}.flac")
        moved = (Cue(speed * c.start + shift, speed * c.end + shift, c.text) for c in cues)
        (folder / f"{name}.srt").write_text(format_srt(moved), "utf-8")
    rows = prepared(options, folder, audio.with_suffix(".f32"))
    for name in cases:
        found = np.array(
            [[r["start"], r["end"]] for r in rows if Path(r["path"]).stem == name], float
        )
        errors = np.abs(found[:, None] - np.array([cue[:2] for cue in cues])).max(2).min(1)
        print(
            f"{name}: {len(found)} of {len(cues)} cues kept, {np.mean(errors <= 0.2):.1%} with "
            f"both edges within 0.2 s; the worst is {errors.max():.2f} s off"
        )


def write_list(path: Path, clips: Sequence[Clip]) -> Path:
    with path.open("w", encoding="utf-8", newline="") as file:
        rows = ([clip.path.resolve(), clip.speaker, clip.text] for clip in clips)
        csv.writer(file).writerows([["path", "speaker", "transcript"], *rows])
    return path


def labels(options: argparse.Namespace) -> None:
    clips = clips_of(options.data / "accented/test.csv")
    chosen = np.random.default_rng(0).permutation(len(clips))[: len(clips) // 10].tolist()
    texts = {n: clips[other].text for n, other in zip(chosen, np.roll(chosen, 1), strict=True)}
    listed = [clip._replace(text=texts.get(n, clip.text)) for n, clip in enumerate(clips)]
    kept = {
        row["path"] for row in prepared(options, write_list(options.out / "swapped.csv", listed))
    }
    is_aside = np.array([str(clip.path.resolve()) not in kept for clip in clips])
    is_wrong = np.array([a.text != b.text for a, b in zip(clips, listed, strict=True)])
    for name, mask in {"swapped": is_wrong, "right": ~is_wrong}.items():
        print(f"{is_aside[mask].sum()} of {mask.sum()} {name} ones set aside")


def training(options: argparse.Namespace) -> None:
    """Both runs validate on the dev list's clips."""
    speakers = by_speaker(clips_of(options.data / "accented/train.csv"))
    speakers = dict(list(speakers.items())[: options.speakers])
    for name in ("long", "clips"):
        (folder := options.out / name).mkdir(exist_ok=True)
        write_list(folder / "val.csv", clips_of(options.data / "accented/dev.csv"))
    write_list(options.out / "clips/train.csv", [clip for own in speakers.values() for clip in own])
    for speaker, own in speakers.items():
        recording(own, options.out / f"long/train/{speaker}.flac")
    model = options.model or WHISPER
    for name in options.runs:
        preset, run = (
            "speech/whisper" if "whisper" in model else "speech/ctc",
            options.out / f"run-{name}",
        )
        command = [
            "train",
            preset,
            "--size",
            "small",
            "--from",
            model,
            "--data",
            options.out / name,
        ]
        _, cpu, _ = dalsegno(*command, "--out", run, *options.keys)
        test = options.data / "accented/test.csv"
        scores = dalsegno("evaluate", run, "--data", test, "--json")[0]
        print(f"{name}: {cpu:.0f} CPU s; {scores}")


if __name__ == "__main__":
    cases = {each.__name__: each for each in (hour, german, subtitles, labels, training)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("case", choices=cases)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--model")
    parser.add_argument("--minutes", type=int, nargs="+", default=[6, 60], help="of each recording")
    parser.add_argument("--peer", help="a Python that has ctc-segmentation")
    parser.add_argument("--speakers", type=int, help="training: only so many")
    parser.add_argument("--runs", nargs="+", default=["long", "clips"], help="training: which")
    parser.add_argument("--keys", nargs="+", default=[], help="training: KEY=VALUE for both runs")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    cases[arguments.case](arguments)
