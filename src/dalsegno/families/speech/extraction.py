"""Runs an encoder over files, in batches and in bounded memory, and writes its features."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor, nn

from dalsegno.data.audio_lists import portable_names
from dalsegno.data.outputs import output_stems, protect_inputs, require_folder, write_frames
from dalsegno.errors import InputError
from dalsegno.families.speech.models.features import SAMPLE_RATE
from dalsegno.families.speech.utterances import (
    Utterance,
    find_utterances,
    read_samples,
    sample_count,
)
from dalsegno.media.problems import Problems

if TYPE_CHECKING:
    from dalsegno.families.speech.infer import SpeechEncoder

logger = logging.getLogger(__name__)

LONGEST_SEGMENT = 40 * SAMPLE_RATE
"""A longer recording is cut into near-equal segments, each encoded as an utterance of its own."""
_BATCH_SAMPLES = {"cpu": 20 * SAMPLE_RATE, "cuda": 320 * SAMPLE_RATE}
_REPORT_EVERY_SECONDS = 15


class Segment(NamedTuple):
    number: int
    """The utterance's place in its list."""
    start: int
    length: int


def segments(utterances: Sequence[Utterance], hop: int) -> Iterator[Segment]:
    """Whole frames of each utterance, longest utterance first, so that batches pad little."""
    lengths = [sample_count(utterance) for utterance in utterances]
    for number in sorted(range(len(lengths)), key=lambda number: -lengths[number]):
        frames, count = -(-lengths[number] // hop), -(-lengths[number] // LONGEST_SEGMENT)
        starts = [frames * piece // count * hop for piece in range(count)]
        for start, end in pairwise([*starts, lengths[number]]):
            yield Segment(number, start, end - start)


def encode_utterances(
    model: SpeechEncoder, utterances: Sequence[Utterance]
) -> Iterator[tuple[int, Tensor]]:
    """An utterance's number with (frames, layers, width), for each of its segments in turn."""
    budget = _BATCH_SAMPLES.get(model.device.type, _BATCH_SAMPLES["cpu"])
    total, done = sum(map(sample_count, utterances)), 0
    reported_at = time.monotonic()
    for batch in _batches(segments(utterances, model.hop), budget):
        inputs = [read_samples(utterances[number], start, size) for number, start, size in batch]
        with _evaluating(model), torch.no_grad():
            encoded = model.encode([each.to(model.device) for each in inputs])
        for segment, states in zip(batch, encoded, strict=True):
            yield segment.number, states.float().cpu()
        done += sum(segment.length for segment in batch)
        if time.monotonic() - reported_at > _REPORT_EVERY_SECONDS:
            logger.info("Encoded %.0f%% of the audio.", 100 * done / total)
            reported_at = time.monotonic()


def extract(
    model: SpeechEncoder, places: Sequence[Path], out: Path, layers: Sequence[int] | None
) -> dict[str, Any]:
    chosen = _chosen_layers(layers, len(model.state_widths))
    destinations = _destinations(_read_places(places, model.feature_width), out)
    utterances, paths = list(destinations.values()), list(destinations)
    width = model.state_widths[0]
    for number, pieces in groupby(encode_utterances(model, utterances), lambda piece: piece[0]):
        shape = (len(chosen), -(-sample_count(utterances[number]) // model.hop), width)
        by_layer = (states[:, chosen].transpose(0, 1).numpy() for _, states in pieces)
        write_frames(paths[number], shape, by_layer)
    return {
        "files": [str(path) for path in paths],
        "layers": chosen,
        "width": width,
        "frames_per_second": SAMPLE_RATE / model.hop,
        "seconds": sum(map(sample_count, utterances)) / SAMPLE_RATE,
    }


@contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        yield
    finally:
        for module, was_training in modes.items():
            module.training = was_training


def _batches(segments: Iterable[Segment], budget: int) -> Iterator[list[Segment]]:
    batch: list[Segment] = []
    for segment in segments:
        longest = max(each.length for each in [*batch, segment])
        if batch and (len(batch) + 1) * longest > budget:
            yield batch
            batch = []
        batch.append(segment)
    if batch:
        yield batch


def _chosen_layers(layers: Sequence[int] | None, count: int) -> list[int]:
    for layer in layers or ():
        if not -count <= layer < count:
            raise InputError(
                f"the model has no layer {layer}",
                remedy=f"Choose from 0 to {count - 1}, or count back from -1.",
            )
    return [layer % count for layer in layers or range(count)]


def _read_places(places: Sequence[Path], feature_width: int | None) -> list[Utterance]:
    if not places:
        raise InputError("no audio was given", remedy="Name audio files, folders or lists.")
    problems = Problems()
    utterances = []
    for place in places:
        utterances += find_utterances(place, problems, feature_width=feature_width)
    if problems:
        raise problems.as_error()
    return utterances


def _destinations(utterances: Sequence[Utterance], out: Path) -> dict[Path, Utterance]:
    """`out` mirrors the inputs' folders. `a.wav` beside `a.flac` keeps its extension."""
    require_folder(out)
    names = portable_names([utterance.path for utterance in utterances])
    stems = output_stems(names.values())
    destinations = {
        out / f"{stems[names[each.path]]}{each.span or ''}.npy": each for each in utterances
    }
    protect_inputs(destinations, names)
    return destinations
