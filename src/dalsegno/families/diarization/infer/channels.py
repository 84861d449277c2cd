"""Calls with one speaker on each channel."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import permutations

import numpy as np

from dalsegno.data.audio import Recording
from dalsegno.errors import InputError
from dalsegno.families.diarization import RATE
from dalsegno.families.diarization.models.embedder import BaseEmbedder
from dalsegno.media.audio.files import audio_header
from dalsegno.media.audio.streams import windows
from dalsegno.media.turns import spans
from dalsegno.media.turns.annotations import Span, Turn

logger = logging.getLogger(__name__)

_FRAME_SECONDS = 0.1
_GLANCED_SECONDS = 300
_EMBEDDED_SECONDS = 60
_LOUD_DECIBELS = 20
"""A frame within this of a channel's loudest holds speech."""
_LEAD_DECIBELS = 10
_SILENT_DECIBELS = -80
_MARGIN_DECIBELS = 6
_FEWEST_LED_RATIO = 0.05
_MOSTLY_LED_RATIO = 0.6
_PAUSE_SECONDS = 0.5


def warn_if_apart(recording: Recording) -> None:
    """Where two channels take turns at being much the loudest."""
    if len(channels := _channels(recording)) < 2:
        return
    levels = np.stack([_levels(each, _GLANCED_SECONDS) for each in channels])
    loud = levels[:, _is_loud(levels).any(0)]
    second, first = np.sort(loud, axis=0)[-2:]
    leads = np.bincount(loud.argmax(0)[first - second > _LEAD_DECIBELS]) / loud.shape[1]
    if (leads > _FEWEST_LED_RATIO).sum() > 1 and leads.sum() > _MOSTLY_LED_RATIO:
        logger.warning(
            "%s seems to have a speaker on each channel, and they are mixed into one. "
            "--channels keeps them apart, which is more accurate.",
            recording.path.name,
        )


def speech_by_channel(
    recording: Recording, detect: Callable[[Recording], list[Turn]]
) -> dict[str, tuple[Recording, list[Span]]]:
    """Each channel and its speaker's time, by label. `SPEAKER_00` is on channel 0."""
    channels = _channels(recording)
    if len(channels) < 2:
        raise recording.item.error("it has one channel", "Leave out --channels for it.")
    levels = np.stack([_levels(each) for each in channels])
    spread = np.ptp(levels[:, _is_loud(levels.max(0))], axis=0)
    if levels.max() > _SILENT_DECIBELS and np.percentile(spread, 90) < _LEAD_DECIBELS:
        raise recording.item.error("its channels hold much the same sound", "Leave out --channels.")
    found = {}
    for number, (channel, is_own) in enumerate(zip(channels, _is_own(levels), strict=True)):
        runs = np.reshape(spans.runs(is_own), (-1, 2)) + np.array([-1, 1])
        own = spans.union(map(tuple, (runs * _FRAME_SECONDS).tolist()), bridge=_PAUSE_SECONDS)
        speech = spans.intersection(spans.covered(detect(channel)), own)
        found[f"SPEAKER_{number:02d}"] = (channel, speech)
    return found


def embed_voice(embedder: BaseEmbedder, channel: Recording, times: list[Span]) -> np.ndarray:
    """From the longest turns."""
    pieces, room = [], _EMBEDDED_SECONDS * RATE
    for start, end in sorted(times, key=lambda span: span[0] - span[1]):
        if room > 0:
            length = min(max(round((end - start) * RATE), 1), room)
            pieces.append(channel.read_crop(RATE, round(start * RATE), length))
            room -= length
    return embedder.embed(np.concatenate(pieces))


def without_overlap(turns: list[Turn]) -> list[Turn]:
    """Whoever began first keeps the time."""
    kept: list[Turn] = []
    for turn in sorted(turns):
        start = max(turn.start, kept[-1].end) if kept else turn.start
        if start < turn.end:
            kept.append(Turn(start, turn.end, turn.label))
    return kept


def require_no_count(options: Mapping[str, object]) -> None:
    for name in sorted(options.keys() & {"speakers", "min_speakers", "max_speakers"}):
        cause = f"--{name.replace('_', '-')} does not go with --channels"
        raise InputError(cause, remedy="Leave it out: each channel is one speaker.")


def _channels(recording: Recording) -> list[Recording]:
    item = recording.item
    if item.channel is not None:
        return [recording]
    with item.open() as file:
        count = audio_header(file).channels
    return [Recording(replace(item, channel=number, digest=None)) for number in range(count)]


def _levels(channel: Recording, most_seconds: float = np.inf) -> np.ndarray:
    """Each frame's, in decibels."""
    size = round(_FRAME_SECONDS * RATE)
    powers: list[float] = []
    for frame in windows(channel.stream(RATE), size):
        powers.append(float(np.square(frame.values).sum()) / size)
        if len(powers) * _FRAME_SECONDS >= most_seconds:
            break
    return 10 * np.log10(np.array(powers) + 1e-10)


def _is_loud(levels: np.ndarray) -> np.ndarray:
    return levels >= np.percentile(levels, 99, axis=-1, keepdims=True) - _LOUD_DECIBELS


def _is_own(levels: np.ndarray) -> np.ndarray:
    """(channels, frames): louder than its own noise, and than what leaks in from any other."""
    expected = np.percentile(levels, 5, axis=1, keepdims=True) + np.zeros_like(levels)
    for channel, other in permutations(range(len(levels)), 2):
        gains = (levels[channel] - levels[other])[_is_loud(levels[other])]
        if (is_leak := gains < -_MARGIN_DECIBELS).any():
            # An echo comes late, so a frame may hold what the other said in the one before.
            recent = np.maximum(levels[other], np.roll(levels[other], 1))
            expected[channel] = np.maximum(expected[channel], recent + np.median(gains[is_leak]))
    return levels > expected + _MARGIN_DECIBELS
