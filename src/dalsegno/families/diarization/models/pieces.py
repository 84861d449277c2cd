"""Cuts a recording's speech into short pieces of one voice, so that each second is embedded once.

A network that normalises or attends over its whole input, as CAM++ does, takes in everyone in a
window however its pooling is masked. A piece holds one speaker's own frames and nothing else.
"""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
import torch

from dalsegno.driver.batching import batches_by_length
from dalsegno.families.diarization import RATE
from dalsegno.families.diarization.models.embedder import SHORTEST_SAMPLES, BaseEmbedder
from dalsegno.families.diarization.models.windows import AudioInput, Windows, blocks_of
from dalsegno.families.diarization.networks.frames import Frames

NOBODY = -1

_LONGEST_SECONDS = 2.0
_SHORTEST_SECONDS = 0.2
_LONGEST_PAUSE_SECONDS = 2.0
_CUTTING_PAUSE_SECONDS = 0.15
# A cut at a pause leaves at least this much speech on each side.
_SHORTEST_PART_SECONDS = 0.5
_LENGTH_STEP = RATE // 4
_SORTED_TOGETHER = 64
_BATCH_SAMPLES = 8 * RATE


def find_pieces(is_speaking: np.ndarray, windows: Windows) -> np.ndarray:
    """(windows, frames, speakers) -> each frame of the recording's piece, counted in time order.

    Silence, overlap and the briefest sounds belong to `NOBODY`.
    """
    per_second = RATE / windows.frames.step
    count, length = is_speaking.shape[:2]
    offsets = np.array(windows.offsets(count))
    lone = np.where(is_speaking.sum(-1) == 1, is_speaking.argmax(-1), NOBODY)
    # Each frame is judged by the window that has the most context on both sides of it.
    frames = np.arange(offsets[-1] + length)
    judges = np.searchsorted((offsets[1:] + offsets[:-1] + length) / 2, frames)
    speakers = lone[judges, frames - offsets[judges]]
    frames, judges, speakers = (each[speakers != NOBODY] for each in (frames, judges, speakers))

    previous = frames[:-1] - offsets[judges[1:]]
    goes_on = (previous >= 0) & (lone[judges[1:], np.maximum(previous, 0)] == speakers[1:])
    goes_on &= np.diff(frames) <= _LONGEST_PAUSE_SECONDS * per_second
    turns = np.split(frames, np.flatnonzero(~goes_on) + 1)
    audible = (turn for turn in turns if len(turn) >= _SHORTEST_SECONDS * per_second)
    pieces = np.full(offsets[-1] + length, NOBODY, np.int32)
    for number, part in enumerate(part for turn in audible for part in _cut(turn, per_second)):
        pieces[part] = number
    return pieces


def read_pieces(audio: AudioInput, pieces: np.ndarray, windows: Windows) -> Iterator[np.ndarray]:
    """Each piece's samples, from one pass over the audio that holds little of it at a time."""
    frames = np.flatnonzero(pieces != NOBODY)
    if not len(frames):
        return
    blocks = blocks_of(audio)
    held, first = np.zeros(0, np.float32), 0
    for own in np.split(frames, np.flatnonzero(np.diff(pieces[frames])) + 1):
        samples = samples_of(own, windows.frames)
        while first + len(held) <= samples[-1] and (block := next(blocks, None)) is not None:
            passed = min(samples[0] - first, len(held))
            held, first = np.concatenate([held[passed:], block]), first + passed
        yield held.take(samples - first, mode="clip")


def samples_of(numbers: np.ndarray, frames: Frames) -> np.ndarray:
    """The indices of the samples in the middle of these frames, which join up where frames do."""
    step, field = frames
    return (numbers[:, None] * step + (field - step) // 2 + np.arange(step)).ravel()


@torch.no_grad()
def embed_each(embedder: BaseEmbedder, waveforms: Iterable[np.ndarray]) -> np.ndarray:
    """(count, width). Lengths are rounded, by cropping or repeating, so that they form batches."""
    pending, found = iter(waveforms), [np.zeros((0, embedder.width), np.float32)]
    while group := list(islice(pending, _SORTED_TOGETHER)):
        steps = np.rint([len(each) / _LENGTH_STEP for each in group]).astype(int)
        lengths = np.maximum(steps * _LENGTH_STEP, SHORTEST_SAMPLES)
        vectors = np.zeros((len(group), embedder.width), np.float32)
        for rows in batches_by_length(
            range(len(group)), lengths.item, _BATCH_SAMPLES, shortest_padded=np.inf
        ):
            batch = np.stack([np.resize(group[row], lengths[row]) for row in rows])
            vectors[rows] = embedder(torch.from_numpy(batch).to(embedder.device)).cpu().numpy()
        found.append(vectors)
    return np.concatenate(found)


def _cut(turn: np.ndarray, per_second: float) -> Iterator[np.ndarray]:
    """A turn's frames in parts. Segmenters miss changes of speaker, and most of those at pauses."""
    shortest = _SHORTEST_PART_SECONDS * per_second
    cuts = [0]
    for at in np.flatnonzero(np.diff(turn) > _CUTTING_PAUSE_SECONDS * per_second) + 1:
        if min(at - cuts[-1], len(turn) - at) >= shortest:
            cuts.append(int(at))
    for part in np.split(turn, cuts[1:]):
        yield from np.array_split(part, np.ceil(len(part) / (_LONGEST_SECONDS * per_second)))
