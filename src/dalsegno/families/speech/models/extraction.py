"""Runs an encoder over files, in batches and in bounded memory, and writes its features."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from dalsegno.data.item import Item
from dalsegno.data.kind import Kind
from dalsegno.driver import Driver, Task
from dalsegno.driver.batching import batches_by_length
from dalsegno.driver.files import write_frames
from dalsegno.errors import InputError
from dalsegno.families.speech.data.utterances import (
    Utterance,
    as_utterance,
    read_samples,
    sample_count,
    utterance_kind,
)
from dalsegno.families.speech.models.frames import FrameModel
from dalsegno.families.speech.networks.features import SAMPLE_RATE
from dalsegno.media.audio.streams import Audio, open_audio
from dalsegno.messages import ProgressTimer
from dalsegno.outputs import JobOptions

logger = logging.getLogger(__name__)

ResultT = TypeVar("ResultT")

LONGEST_SEGMENT = 40 * SAMPLE_RATE
"""A longer recording is cut into near-equal segments, each encoded as an utterance of its own."""
_BATCH_SAMPLES = {"cpu": 20 * SAMPLE_RATE, "cuda": 320 * SAMPLE_RATE}


class Segment(NamedTuple):
    number: int
    """The utterance's place in its list."""
    start: int
    length: int


def segments(utterances: Sequence[Utterance], hop: int) -> Iterator[Segment]:
    """Whole frames of each utterance, longest utterance first, so that batches pad little."""
    lengths = [sample_count(utterance) for utterance in utterances]
    for number in sorted(range(len(lengths)), key=lambda number: -lengths[number]):
        for start, end in pairwise(_edges(lengths[number], hop)):
            yield Segment(number, start, end - start)


def encode_utterances(
    model: FrameModel, utterances: Sequence[Utterance]
) -> Iterator[tuple[int, Tensor]]:
    """An utterance's number with (frames, layers, width), for each of its segments in turn."""
    total, done = sum(map(sample_count, utterances)), 0
    timer = ProgressTimer()
    for batch in batches_by_length(
        segments(utterances, model.hop),
        lambda segment: _cost(model, segment.length),
        _budget(model),
        keep_order=True,
    ):
        inputs = [read_samples(utterances[number], start, size) for number, start, size in batch]
        with evaluating(model), torch.no_grad():
            encoded = model.encode([each.to(model.device) for each in inputs])
        for segment, states in zip(batch, encoded, strict=True):
            yield segment.number, states.float().cpu()
        done += sum(segment.length for segment in batch)
        if timer.is_due():
            logger.info("Encoded %.0f%% of %.0f s.", 100 * done / total, total / SAMPLE_RATE)


def extract(
    model: FrameModel,
    places: Sequence[str | os.PathLike[str]],
    out: Path,
    layers: Sequence[int] | None,
    job: JobOptions,
) -> dict[str, Any]:
    chosen = _chosen_layers(layers, len(model.state_widths))
    width, kind = model.state_widths[0], utterance_kind(model.feature_width)

    def work(tasks: Sequence[Task]) -> list[int]:
        items = [_measured(task.item, kind) for task in tasks]
        utterances = [as_utterance(item, model.feature_width) for item in items]
        lengths = list(map(sample_count, utterances))
        for number, pieces in groupby(encode_utterances(model, utterances), lambda each: each[0]):
            shape = (len(chosen), -(-lengths[number] // model.hop), width)
            by_layer = (states[:, chosen].transpose(0, 1).numpy() for _, states in pieces)
            write_frames(tasks[number].outputs[0], shape, by_layer)
        return lengths

    if not places:
        raise InputError("no audio was given", remedy="Name audio files, folders or lists.")
    outputs = job.outputs(
        "speech extract", {"model": model.identity(), "choice of layers": chosen}, model.location
    )
    driver = Driver(places, kind, lambda stem: [out / f"{stem}.npy"], outputs, shard=job.shard)
    lengths = run_in_batches(driver, model, work)
    driver.finish()
    return {
        "files": driver.written,
        "skipped": driver.skipped,
        "layers": chosen,
        "width": width,
        "frames_per_second": SAMPLE_RATE / model.hop,
        "seconds": sum(lengths) / SAMPLE_RATE,
    }


def features_of(
    model: FrameModel, audio: Audio | Tensor, rate: int | None, layers: Sequence[int] | None
) -> np.ndarray:
    chosen = _chosen_layers(layers, len(model.state_widths))
    samples = torch.from_numpy(np.concatenate(list(samples_of(audio, rate)))).to(model.device)
    with evaluating(model), torch.no_grad():
        pieces = [
            model.encode([samples[start:end]])[0][:, chosen].float().cpu()
            for start, end in pairwise(_edges(len(samples), model.hop))
        ]
    return torch.cat(pieces).transpose(0, 1).contiguous().numpy()


def samples_of(audio: Audio | Tensor, rate: int | None) -> Iterator[np.ndarray]:
    """A file, or mono samples at `rate` (by default 16 kHz), as consecutive blocks at 16 kHz."""
    if isinstance(audio, Tensor):
        audio = audio.detach().cpu().numpy()
    elif isinstance(audio, str | os.PathLike):
        audio = Path(audio).expanduser()
    return open_audio(audio, rate, SAMPLE_RATE)[1]


def run_in_batches(
    driver: Driver, model: FrameModel, work: Callable[[Sequence[Task]], list[ResultT]]
) -> list[ResultT]:
    def cost(task: Task) -> int:
        return _cost(model, sample_count(as_utterance(task.item, model.feature_width)))

    return driver.run_in_batches(work, length=cost, budget=_budget(model))


def _cost(model: FrameModel, samples: int) -> int:
    return max(samples, model.window_samples or 0) if model.fills_windows else samples


def _budget(model: FrameModel) -> int:
    return _BATCH_SAMPLES.get(model.device.type, _BATCH_SAMPLES["cpu"])


def _edges(samples: int, hop: int) -> list[int]:
    frames, count = -(-samples // hop), -(-samples // LONGEST_SEGMENT)
    return [*(frames * piece // count * hop for piece in range(count)), samples]


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        yield
    finally:
        for module, was_training in modes.items():
            module.training = was_training


def _chosen_layers(layers: Sequence[int] | None, count: int) -> list[int]:
    for layer in layers or ():
        if not -count <= layer < count:
            raise InputError(
                f"the model has no layer {layer}",
                remedy=f"Choose from 0 to {count - 1}, or count back from -1.",
            )
    return [layer % count for layer in layers or range(count)]


def _measured(item: Item, kind: Kind) -> Item:
    """A header or a list gives a length only roughly, and an array's shape must be exact."""
    if item.start is not None or item.end is not None:
        return item
    with item.open() as file:
        facts = kind.inspect(file)
    return replace(item, frames=facts["frames"], rate=facts["rate"])
