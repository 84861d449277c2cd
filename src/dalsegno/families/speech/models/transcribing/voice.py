"""Finds the speech in a recording with Silero VAD, and packs it into excerpts for a recogniser."""

import importlib.util
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d, minimum_filter1d, uniform_filter1d

from dalsegno.errors import import_extra
from dalsegno.families.speech.models.transcript import Word
from dalsegno.families.speech.networks.features import SAMPLE_RATE
from dalsegno.media.audio.streams import windows

FRAME = 512
"""The samples that each probability is for."""
FRAME_SECONDS = FRAME / SAMPLE_RATE

_CONTEXT = 64
_BLOCK_FRAMES = 256
_RESTART = 64 * FRAME
"""Left to run on, the detector tires of short words in a row, and misses half of them."""
_LEAD_IN = 31 * FRAME
"""What it hears first after a restart, as it takes any sudden onset for a voice."""
_SPEECH = 0.3
_SURE = 0.6
_SURE_FRAMES = 5
"""Speech counts only near so many frames with a mean that sure. Music has shorter peaks."""
_REACH = round(1.0 / FRAME_SECONDS)
"""Pauses of up to twice this are left as they are."""
_MARGIN = round(0.4 / FRAME_SECONDS)
"""Of a longer pause, this much stays on each side."""
_PAUSE_FRAMES = 9
"""Longer than the closure of a stop, so that a cut falls between words."""


class Excerpt(NamedTuple):
    """Parts of a recording, joined. The other two arrays have an entry for each `FRAME`."""

    samples: np.ndarray
    speech: np.ndarray
    """The probability that someone speaks."""
    places: np.ndarray
    """The frame's number in the recording."""

    def between(self, first: int, end: int | None) -> "Excerpt":
        samples = self.samples[first * FRAME : None if end is None else end * FRAME]
        return Excerpt(samples, self.speech[first:end], self.places[first:end])

    def followed_by(self, other: "Excerpt") -> "Excerpt":
        return Excerpt(*map(np.concatenate, zip(self, other, strict=True)))

    def only(self, kept: np.ndarray) -> "Excerpt":
        samples = self.samples[kept.repeat(FRAME)[: len(self.samples)]]
        return Excerpt(samples, self.speech[kept], self.places[kept])

    def in_recording(self, word: Word) -> Word:
        """With times from the recording's start. At a join, it keeps the side with more speech."""
        last_frame = len(self.places) - 1
        first = min(int(word.start / FRAME_SECONDS), last_frame)
        last = max(min(int((word.end - 1e-6) / FRAME_SECONDS), last_frame), first)
        frames = np.arange(first, last + 1)
        skipped = self.places[frames] - frames
        most = max(np.unique(skipped), key=lambda each: self.speech[frames[skipped == each]].sum())
        side = frames[skipped == most]
        start = max(word.start, side[0] * FRAME_SECONDS)
        end = max(min(word.end, (side[-1] + 1) * FRAME_SECONDS), start)
        shift = most * FRAME_SECONDS
        return word._replace(start=float(start + shift), end=float(end + shift))


def speech_probabilities(blocks: Iterable[np.ndarray]) -> Iterator[Excerpt]:
    """All of a stream of 16 kHz samples, in consecutive excerpts."""
    lead_in: np.ndarray | None = None
    place = 0
    for window in windows(blocks, _BLOCK_FRAMES * FRAME):
        samples, speech = window.values, []
        if lead_in is None:  # a clip too short to lead into itself would sound like a loop
            lead_in = samples[-_LEAD_IN:] if len(samples) >= _LEAD_IN else samples[:0]
        for start in range(0, len(samples), _RESTART):
            part = np.concatenate([lead_in, samples[start : start + _RESTART]])
            speech.append(_detect(part)[len(lead_in) // FRAME :])
            lead_in = part[-_LEAD_IN:]
        frames = sum(map(len, speech))
        yield Excerpt(samples, np.concatenate(speech), place + np.arange(frames))
        place += frames


def speech_excerpts(
    blocks: Iterable[np.ndarray], size: int, longest: int, *, voice_filter: bool = True
) -> Iterator[Excerpt]:
    """The speech without its long pauses. What exceeds `longest` is cut to at most `size`."""
    parts = speech_probabilities(blocks)
    held: Excerpt | None = None
    for part in _without_long_pauses(parts) if voice_filter else parts:
        held = part if held is None else held.followed_by(part)
        while len(held.samples) > longest:
            cut = _best_cut(held.between(0, size // FRAME))
            yield held.between(0, cut)
            held = held.between(cut, None)
    if held is not None and len(held.samples):
        yield held


def is_speech(probabilities: np.ndarray) -> np.ndarray:
    return probabilities >= _SPEECH


def _without_long_pauses(parts: Iterable[Excerpt]) -> Iterator[Excerpt]:
    """A part is judged with its two neighbours, which reach further than any rule looks."""
    before: list[Excerpt] = []
    current: Excerpt | None = None
    for following in parts:
        if current is not None:
            yield _kept(before, current, [following])
            before = [current]
        current = following
    if current is not None:
        yield _kept(before, current, [])


def _kept(before: Sequence[Excerpt], current: Excerpt, after: Sequence[Excerpt]) -> Excerpt:
    speech = np.concatenate([each.speech for each in (*before, current, *after)])
    is_sure = uniform_filter1d(speech, _SURE_FRAMES) >= _SURE
    spoken = is_speech(speech) & maximum_filter1d(is_sure, 4 * _REACH + 1)
    near = maximum_filter1d(spoken, 2 * _REACH + 1)
    kept = minimum_filter1d(near, 2 * (_REACH - _MARGIN) + 1, mode="nearest")
    first = sum(len(each.speech) for each in before)
    return current.only(kept[first : first + len(current.speech)])


def _best_cut(excerpt: Excerpt) -> int:
    """In the last third: where it is quiet and nobody speaks, and of such places a late one."""
    powers = np.square(excerpt.samples.reshape(-1, FRAME), dtype=np.float64).mean(1)
    loudness = uniform_filter1d(np.sqrt(powers / max(powers.mean(), 1e-20)), _PAUSE_FRAMES)
    costs = uniform_filter1d(excerpt.speech, 2 * _PAUSE_FRAMES + 1) + loudness
    first = 2 * len(costs) // 3
    late = costs[first : len(costs) - _PAUSE_FRAMES // 2]
    return first + int((late + np.linspace(0.3, 0, len(late))).argmin())


def _detect(samples: np.ndarray) -> np.ndarray:
    gain = np.clip(0.5 / max(np.abs(samples).max(), 1e-9), 1, 100)  # it misses quiet speech
    padded = np.pad(samples * gain, (_CONTEXT, -len(samples) % FRAME)).astype(np.float32)
    rows = np.lib.stride_tricks.sliding_window_view(padded, _CONTEXT + FRAME)[::FRAME].copy()
    blank = np.zeros((1, 1, 128), np.float32)
    return _detector().run(["speech_probs"], {"input": rows, "h": blank, "c": blank})[0].ravel()


@cache
def _detector() -> Any:
    onnxruntime = import_extra("onnxruntime", extra="pretrained", purpose="Transcription")
    # Importing the package would set torch to one thread.
    package: Any = importlib.util.find_spec("silero_vad")
    if package is None:
        package = import_extra("silero_vad", extra="pretrained", purpose="Transcription").__spec__
    model = Path(package.origin).parent / "data" / "silero_vad_16k_sequence.onnx"
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
