"""Ten minutes transcribed with word times, beside faster-whisper in int8 with its voice filter.

Both sides count CPU seconds, and loading apart. The speech is the test splits of `read-speech` and
`prose` under DALSEGNO_TEST_DATA.
"""

import csv
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import jiwer
import numpy as np
import soundfile
from transformers.models.whisper.english_normalizer import EnglishNumberNormalizer

from benchmarks.peer_environment import ROOT
from benchmarks.work import Bench, Work

DATA = Path(os.environ.get("DALSEGNO_TEST_DATA", ROOT.parent / "shared" / "data"))
RATE = 16_000
MINUTES = 10


def whisper_ours(bench: Bench) -> Work:
    return _ours(bench, "openai/whisper-base")


def whisper_peer(bench: Bench) -> Work:
    return _peer(bench, "openai/whisper-base")


def parakeet_ours(bench: Bench) -> Work:
    return _ours(bench, "nvidia/parakeet-ctc-0.6b")


def parakeet_peer(bench: Bench) -> Work:
    return _peer(bench, "openai/whisper-small")


def read_list(name: str) -> list[tuple[np.ndarray, str]]:
    """The samples and the transcript of each row that has one."""
    path = DATA / name
    rows = [row for row in csv.DictReader(path.read_text().splitlines()) if row["transcript"]]
    clips = (soundfile.read(path.parent / row["path"], dtype="float32")[0] for row in rows)
    return [(clip, row["transcript"]) for clip, row in zip(clips, rows, strict=True)]


def long_recording() -> tuple[np.ndarray, str]:
    clips, texts = zip(
        *read_list("read-speech/test.csv"), *read_list("prose/test.csv"), strict=True
    )
    count = np.searchsorted(np.cumsum([len(clip) for clip in clips]), MINUTES * 60 * RATE) + 1
    return np.concatenate(clips[:count]), " ".join(texts[:count])


def plain(text: str) -> str:
    letters = (c if c.isalnum() or c == "'" else " " for c in text.lower().replace("’", "'"))
    return " ".join(filter(None, (word.strip("'") for word in "".join(letters).split())))


def _ours(bench: Bench, name: str) -> Work:
    import dalsegno

    began = time.process_time()
    transcriber = dalsegno.load(name, device=bench.device.type).transcriber()
    return _quickest([lambda samples: transcriber.transcribe(samples).text], began)


def _peer(bench: Bench, name: str) -> Work:
    from faster_whisper import BatchedInferencePipeline, WhisperModel

    folder = str(bench.folder / "model")
    export = ["export", name, "--format", "faster-whisper", "--out", folder]
    subprocess.run([sys.executable, "-m", "dalsegno", *export], check=True)
    began = time.process_time()
    model = WhisperModel(folder, bench.device.type, compute_type="int8", cpu_threads=bench.threads)

    def mode(transcribe: Callable) -> Callable[[np.ndarray], str]:
        options = {"beam_size": 1, "vad_filter": True, "word_timestamps": True}
        return lambda samples: "".join(each.text for each in transcribe(samples, **options)[0])

    modes = [mode(model.transcribe), mode(BatchedInferencePipeline(model).transcribe)]
    return _quickest(modes, began)


def _quickest(modes: list[Callable[[np.ndarray], str]], loading_began: float) -> Work:
    scores = {"loading seconds": time.process_time() - loading_began}
    samples, said = long_recording()
    as_numbers = EnglishNumberNormalizer()

    def errors(heard: str) -> tuple[float, float]:
        """As written, and with "thirty three" taken for "33", as Parakeet writes no figures."""
        texts = [re.sub(r"(?<=\d),(?=\d{3})", "", text) for text in (said, heard)]
        numbered = (as_numbers(plain(text)) for text in texts)
        return jiwer.wer(plain(said), plain(heard)), jiwer.wer(*numbered)

    def measure() -> float:
        results = []
        for transcribe in modes:
            began = time.process_time()
            heard = transcribe(samples)
            results.append((time.process_time() - began, *errors(heard)))
        seconds, scores["wer"], scores["wer, numbers normalised"] = min(results)
        names = ("seconds", "wer", "wer, numbers normalised")
        for name, score in zip(names, max(results), strict=True):
            scores[f"slower mode's {name}"] = score
        return seconds

    return Work(measure, parameters=0, scores=scores)  # the two models may differ
