"""What `speech transcribe` gets right: silence, hotwords, a language model, and its exports.

python -m benchmarks.transcription silence MODEL --music FOLDER
python -m benchmarks.transcription hotwords|lm|runtimes MODEL
"""

import argparse
import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jiwer
import numpy as np
import soundfile

import dalsegno
from benchmarks.cases.transcribing import RATE, long_recording, plain, read_list
from dalsegno.media.audio.files import read_audio

ABSENT_NAMES = """
Abernathy Acheson Albuquerque Aldous Anselm Antwerp Ashworth Balfour Bartholomew Beaumont Bergen
Blackwood Bogota Brampton Brisbane Cadogan Calloway Carmichael Cavendish Chatham Cordoba Cromwell
Dalhousie Delacroix Desmond Dunmore Eastbourne Edmonton Ellery Fairfax Farnsworth Fenwick Fitzroy
Galloway Garibaldi Geneva Gillespie Granada Halifax Hargreaves Hathaway Helsinki Humboldt Ingram
Inverness Isolde Jakarta Jericho Kendrick Kilkenny Kingsley Kyoto Lancaster Leopold Lindqvist Lisbon
Lockhart Macready Marlowe Mendoza Montague Nairobi Nakamura Norwich Oakley Odessa Okafor Ormsby
Palermo Pemberton Petrov Prescott Quentin Quito Radcliffe Ravenna Redmond Rosalind Salazar Santiago
Sheffield Sinclair Stanhope Tallinn Thackeray Thornton Trieste Ulrich Underwood Valencia Vaughan
Verona Wakefield Wellesley Whitaker Winslow Xavier Yardley Zagreb Zimmerman
"""


def silence(options: argparse.Namespace, _folder: Path) -> None:
    """100 s each of silence, noise and music as one recording, and 20 clips of 1 to 5 s of it."""
    rng, part = np.random.default_rng(0), 100 * RATE
    songs = [read_audio(path, RATE)[: 20 * RATE] for path in sorted(options.music.iterdir())]
    noises = [rng.normal(0, level, part // 4) for level in (0.001, 0.02, 0.2)]
    rumble = np.convolve(rng.normal(0, 0.01, part // 4), np.ones(40), "same")
    parts = [np.zeros(part), *noises, rumble, np.concatenate(songs)[:part]]
    whole = np.concatenate(parts).astype(np.float32)
    starts = np.linspace(0, len(whole) - 5 * RATE, 20).astype(int)
    clips = [whole[start:][: rng.integers(RATE, 5 * RATE)] for start in starts]
    model = dalsegno.load(options.model)
    for voice_filter in (False, True):
        transcriber = model.transcriber(voice_filter=voice_filter)
        long, *short = transcriber.transcribe_streams([[each] for each in (whole, *clips)])
        words = sum(len(each.words) for each in short)
        print(f"{voice_filter=}: {len(long.words)} words in the recording, {words} in the clips")


def hotwords(options: argparse.Namespace, _folder: Path) -> None:
    """The names are the words of `prose` that have a capital inside a sentence, and always."""
    clips, said = zip(*read_list("prose/test.csv"), strict=True)
    capitalized = set(re.findall(r"(?:[a-z,]|Mr\.) ([A-Z][a-z]{2,})", "\n".join(said)))
    names = sorted(each for each in capitalized if each.lower() not in " ".join(said).split())
    model = dalsegno.load(options.model)
    for terms in ([], [*names, *ABSENT_NAMES.split()]):
        heard = _texts(model.transcriber(hotwords=terms), clips)
        missed = sum(
            max(plain(text).split().count(name) - plain(found).split().count(name), 0)
            for text, found in zip(said, heard, strict=True)
            for name in map(str.lower, names)
        )
        print(f"{len(terms)} hotwords: {missed} names missed, WER {_wer(said, heard):.4f}")


def lm(options: argparse.Namespace, folder: Path) -> None:
    text = folder / "text.txt"
    text.write_text("\n".join(said for _, said in read_list("accented/train.csv")))
    clips, said = zip(*read_list("accented/test.csv"), strict=True)
    model = dalsegno.load(options.model)
    for name, path in {"greedy": None, "--lm": text}.items():
        print(f"{name}: WER {_wer(said, _texts(model.transcriber(lm=path), clips)):.4f}")


def runtimes(options: argparse.Namespace, folder: Path) -> None:
    """Each at its own defaults, but for one thread."""
    from faster_whisper import WhisperModel

    samples, said = long_recording()
    soundfile.write(audio := folder / "talk.wav", samples, RATE)
    heard = {"dalsegno": dalsegno.load(options.model).transcriber().transcribe(audio).text}
    for name in ("faster-whisper", "whisper.cpp"):
        dalsegno.export(options.model, out=folder / name, format=name)
    segments, _ = WhisperModel(str(folder / "faster-whisper"), cpu_threads=1).transcribe(samples)
    heard["faster-whisper"] = "".join(segment.text for segment in segments)
    weights = folder / "whisper.cpp" / "ggml-model.bin"
    command = ["whisper-cli", "--threads", "1", "--output-txt", "--model", weights, audio]
    subprocess.run(command, check=True, capture_output=True)
    heard["whisper.cpp"] = Path(f"{audio}.txt").read_text()
    for name, text in heard.items():
        print(f"{name}: WER {_wer([said], [text]):.4f}")


def _texts(transcriber: Any, clips: Sequence[np.ndarray]) -> list[str]:
    return [each.text for each in transcriber.transcribe_streams([[clip] for clip in clips])]


def _wer(said: Sequence[str], heard: Sequence[str]) -> float:
    return jiwer.wer(list(map(plain, said)), list(map(plain, heard)))


if __name__ == "__main__":
    measures = {each.__name__: each for each in (silence, hotwords, lm, runtimes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("model")
    parser.add_argument("--music", type=Path, help="a folder of recordings with no voice")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        measures[arguments.measure](arguments, Path(scratch))
