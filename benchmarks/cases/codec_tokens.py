"""Tokenizing 960 spoken digits with a network of Mimi's shape, at 8 codebooks, from files to files.

A round takes every 7th clip, so the seven rounds that count take each clip once. Without the digits
under DALSEGNO_TEST_DATA, the clips are noise of about their lengths.
"""

import os
import shutil
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

import numpy as np
import soundfile
import soxr
import torch
import transformers

from benchmarks.work import Bench, Work

CLIPS = 960
ROUNDS = 7
STAGES = 8


def tokenize_ours(bench: Bench) -> Work:
    from dalsegno.families.codec.infer.files import encode_files
    from dalsegno.families.codec.models.public import PublicCodec
    from dalsegno.pretrained.networks import HuggingFaceConfig

    network, folders = _mimi(bench), _folders(bench)
    codec = PublicCodec(HuggingFaceConfig(architecture="MimiModel", settings={}), network)

    def tokenize() -> None:
        out = bench.folder / "tokens"
        encode_files(codec, next(folders), out, bitrate=codec.bitrate(STAGES), tokens=True)

    return Work(bench.timed(tokenize), network.num_parameters())


def tokenize_peer(bench: Bench) -> Work:
    network, folders = _mimi(bench), _folders(bench)

    @torch.no_grad()
    def tokenize() -> None:
        for path in sorted(next(folders).iterdir()):
            samples, rate = soundfile.read(path, dtype="float32")
            waveform = torch.from_numpy(soxr.resample(samples, rate, 24_000)).to(bench.device)
            codes = network.encode(waveform[None, None], num_quantizers=STAGES).audio_codes
            np.save(bench.folder / path.stem, codes[0].T.cpu().numpy())

    return Work(bench.timed(tokenize), network.num_parameters())


def _mimi(bench: Bench) -> transformers.MimiModel:
    """Random weights take as long as trained ones."""
    return transformers.MimiModel(transformers.MimiConfig()).eval().to(bench.device)


def _folders(bench: Bench) -> Iterator[Path]:
    digits = sorted(Path(os.environ.get("DALSEGNO_TEST_DATA", ""), "digits").rglob("*.flac"))
    folders = [bench.folder / f"round-{number}" for number in range(ROUNDS)]
    rng = np.random.default_rng(0)
    for number in range(CLIPS):
        path = folders[number % ROUNDS] / f"{number}.flac"
        path.parent.mkdir(exist_ok=True)
        if len(digits) == CLIPS:
            shutil.copy(digits[number], path)
        else:
            seconds = rng.lognormal(np.log(0.41), 0.33)
            soundfile.write(path, rng.uniform(-0.1, 0.1, round(seconds * 8000)), 8000)
    return cycle(folders)
