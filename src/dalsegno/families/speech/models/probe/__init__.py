"""Frozen probing as in SUPERB: a learned mix of an encoder's layers under a linear head.

The same probe runs on the encoder untrained and on a plain filterbank. A result means little
without those two: random networks make good features, and a low pre-training loss may not.
"""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from dalsegno.errors import InputError
from dalsegno.families.speech.config.networks import FeatureConfig
from dalsegno.families.speech.data.utterances import Utterance, read_samples
from dalsegno.families.speech.models.extraction import encode_utterances, segments
from dalsegno.families.speech.models.frames import FrameModel
from dalsegno.families.speech.models.probe.classes import ClassProbe
from dalsegno.families.speech.models.probe.lists import read_labelled
from dalsegno.families.speech.models.probe.transcripts import TranscriptProbe
from dalsegno.families.speech.networks.features import HOP, FrontEnd

logger = logging.getLogger(__name__)

CTC_EPOCHS = 20


def probe(
    model: FrameModel,
    untrained: FrameModel,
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
    digests = {utterance.digest for utterance in training.utterances}
    if shared := sum(utterance.digest in digests for utterance in testing.utterances):
        logger.warning("%d test recordings are also in the training list.", shared)
    task = TranscriptProbe(training, testing, epochs) if ctc else ClassProbe(training, testing)
    utterances = [*training.utterances, *testing.utterances]

    logger.info("Probing the encoder.")
    score, layer_weights = task.score(encode_utterances(model, utterances))
    logger.info("Probing the same encoder untrained.")
    untrained_score, _ = task.score(encode_utterances(untrained, utterances))
    logger.info("Probing the filterbank.")
    filterbank_score, _ = task.score(_filterbanks(utterances))
    return {
        task.metric: score,
        f"untrained_{task.metric}": untrained_score,
        f"filterbank_{task.metric}": filterbank_score,
        "layer_weights": layer_weights,
        "classes": len(task.classes),
        "train_examples": len(training.labels),
        "test_examples": len(testing.labels),
    }


def _filterbanks(utterances: Sequence[Utterance]) -> Iterator[tuple[int, Tensor]]:
    # Normalising each utterance would leave nothing in its mean, and so flatter every encoder.
    front_end = FrontEnd(FeatureConfig(kind="kaldi", normalize=False))
    for number, start, length in segments(utterances, HOP):
        yield number, front_end(read_samples(utterances[number], start, length))[:, None]
