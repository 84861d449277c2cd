"""The probe for one label an utterance.

The mean over time commutes with the linear head, so each layer is pooled once and the head is
fitted to convergence on all examples at a time.
"""

import logging
from collections import Counter
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from dalsegno.errors import InputError
from dalsegno.families.speech.models.probe.head import LinearProbe, Probed, standardized
from dalsegno.families.speech.models.probe.lists import Labelled, validation_folds
from dalsegno.runs.comparison import Better

logger = logging.getLogger(__name__)

_PENALTIES = (1.0, 1e-1, 1e-2, 1e-3, 1e-4)
_ITERATIONS = 60


class ClassProbe:
    metric = "accuracy"
    better: Better = "max"

    def __init__(self, training: Labelled, testing: Labelled) -> None:
        self.classes = sorted(set(training.labels))
        _require_learnable(training, testing)
        numbers = {label: number for number, label in enumerate(self.classes)}
        self.labels = torch.tensor([numbers[label] for label in training.labels])
        self.test_labels = torch.tensor([numbers.get(label, -1) for label in testing.labels])
        self.folds = torch.from_numpy(validation_folds(training, by_speaker=True))
        if any(
            len(self.labels[self.folds != fold].unique()) < len(numbers)
            for fold in self.folds.unique()
        ):
            # Holding out a speaker would hold out a whole class, as when speakers are the classes.
            self.folds = torch.from_numpy(validation_folds(training, by_speaker=False))

    def score(self, pieces: Iterable[tuple[int, Tensor]]) -> Probed:
        """`pieces` are of the training and then the test utterances."""
        pooled = _pool(pieces)
        states, test_states = pooled[: len(self.labels)], pooled[len(self.labels) :]
        mean, deviation = states.mean(0), states.std(0)
        states = standardized(states, mean, deviation)
        accuracies = [self._validation_accuracy(states, penalty) for penalty in _PENALTIES]
        penalty = _PENALTIES[int(np.argmax(accuracies))]
        logger.info("Validation accuracy %.3f, at an L2 penalty of %g.", max(accuracies), penalty)
        head = self._fit(states, self.labels, penalty)
        predicted = head(standardized(test_states, mean, deviation)).argmax(-1)
        correct = (predicted == self.test_labels).int().tolist()
        return Probed(correct, [1] * len(correct), head.layer_weights())

    def _validation_accuracy(self, states: Tensor, penalty: float) -> float:
        correct = 0
        for fold in self.folds.unique():
            held = self.folds == fold
            head = self._fit(states[~held], self.labels[~held], penalty)
            correct += int((head(states[held]).argmax(-1) == self.labels[held]).sum())
        return correct / len(states)

    @torch.enable_grad()
    def _fit(self, states: Tensor, labels: Tensor, penalty: float) -> LinearProbe:
        head = LinearProbe(states.shape[1], states.shape[2], len(self.classes))
        optimizer = torch.optim.LBFGS(
            head.parameters(),
            max_iter=_ITERATIONS,
            history_size=10,
            tolerance_change=1e-6,
            line_search_fn="strong_wolfe",
        )

        def objective() -> Tensor:
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(head(states), labels)
            loss = loss + penalty / 2 * head.weight.square().sum()
            loss.backward()
            return loss.detach()

        optimizer.step(objective)
        return head.requires_grad_(False)


def _pool(pieces: Iterable[tuple[int, Tensor]]) -> Tensor:
    """(utterances, layers, width) means over time."""
    sums: dict[int, Tensor] = {}
    frames: Counter[int] = Counter()
    for number, states in pieces:
        sums[number] = sums.get(number, 0) + states.sum(0)
        frames[number] += len(states)
    return torch.stack([sums[number] / frames[number] for number in sorted(sums)])


def _require_learnable(training: Labelled, testing: Labelled) -> None:
    known = set(training.labels)
    if len(known) < 2:
        raise InputError(
            f"every label is {training.labels[0]!r}",
            path=training.path,
            remedy="Choose a --label column with at least two classes.",
        )
    unknown = [label for label in testing.labels if label not in known]
    if len(unknown) == len(testing.labels):
        raise InputError(
            f"none of its labels, such as {unknown[0]!r}, is in the training list",
            path=testing.path,
            remedy="Use the same classes in both lists. For transcripts, pass --ctc.",
        )
    if unknown:
        logger.warning(
            "%d test labels, such as %r, are not in the training list. They count as errors.",
            len(unknown),
            unknown[0],
        )
