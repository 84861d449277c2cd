"""Frozen probing as in SUPERB: a learned mix of an encoder's layers under a linear head.

The same probe runs on the encoder before its training and on a plain filterbank. A result means
little without those two: random networks make good features, and a low pre-training loss may not.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from dalsegno.engine.contract.source import ExampleInfo
from dalsegno.engine.validate.intervals import estimate, independent_units, paired_change
from dalsegno.errors import InputError
from dalsegno.families.speech.config.networks import FeatureConfig
from dalsegno.families.speech.data.utterances import Utterance, read_samples
from dalsegno.families.speech.models.extraction import encode_utterances, segments
from dalsegno.families.speech.models.frames import FrameModel
from dalsegno.families.speech.models.probe.classes import ClassProbe
from dalsegno.families.speech.models.probe.lists import read_labelled, without_copies
from dalsegno.families.speech.models.probe.transcripts import TranscriptProbe
from dalsegno.families.speech.networks.features import HOP, FrontEnd
from dalsegno.runs.comparison import Estimate

logger = logging.getLogger(__name__)

CTC_EPOCHS = 20


def probe(
    model: FrameModel,
    untrained: Callable[[], tuple[FrameModel, str]],
    train: Path,
    test: Path,
    label: str,
    *,
    ctc: bool,
    epochs: int,
) -> dict[str, Any]:
    if epochs < 1:
        raise InputError(f"the probe cannot train for {epochs} epochs", remedy="Pass 1 or more.")
    training, testing = read_labelled(train, label), read_labelled(test, label)
    training = without_copies(training, testing)
    task = TranscriptProbe(training, testing, epochs) if ctc else ClassProbe(training, testing)
    utterances = [*training.utterances, *testing.utterances]

    unit, names = independent_units([_identify(each) for each in testing.utterances])

    def score(states: Iterable[tuple[int, Tensor]]) -> tuple[Estimate, list[float]]:
        totals, counts, weights = task.score(states)
        return estimate(totals, counts, names, unit=unit, better=task.better), weights

    logger.info("Probing the encoder.")
    after, layer_weights = score(encode_utterances(model, utterances))
    change, origin = None, None
    try:
        start, origin = untrained()
    except InputError as error:
        logger.warning("The run's start cannot be probed, so no gain is shown. %s", error.summary)
    else:
        logger.info("Probing the encoder before its training: %s.", origin)
        change = paired_change(score(encode_utterances(start, utterances))[0], after)
    logger.info("Probing the filterbank.")
    return {
        task.metric: after.value,
        f"untrained_{task.metric}": change and change.before,
        f"filterbank_{task.metric}": score(_filterbanks(utterances))[0].value,
        "start": origin,
        "change": change and {**change.model_dump(mode="json"), "summary": change.summary},
        "layer_weights": layer_weights,
        "classes": len(task.classes),
        "train_examples": len(training.labels),
        "test_examples": len(testing.labels),
    }


def _identify(utterance: Utterance) -> ExampleInfo:
    return ExampleInfo(utterance.name, str(utterance.item.blob), utterance.speaker)


def _filterbanks(utterances: Sequence[Utterance]) -> Iterator[tuple[int, Tensor]]:
    # Normalising each utterance would leave nothing in its mean, and so flatter every encoder.
    front_end = FrontEnd(FeatureConfig(kind="kaldi", normalize=False))
    for number, start, length in segments(utterances, HOP):
        yield number, front_end(read_samples(utterances[number], start, length))[:, None]
