"""The probe for transcripts: characters from frames, by CTC."""

import copy
import logging
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import IO

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from dalsegno.engine.randomness import keyed_rng
from dalsegno.errors import InputError
from dalsegno.families.speech.models.probe.head import LinearProbe, Probed, standardized
from dalsegno.families.speech.models.probe.lists import Labelled, validation_folds
from dalsegno.runs.comparison import Better
from dalsegno.storage import cache_folder

logger = logging.getLogger(__name__)

_BLANK = 0
_BATCH_SIZE = 4
_LEARNING_RATE = 1e-2
_CLIP_NORM = 1.0


class StoredStates:
    """Each utterance's (frames, layers, width), in a file because hours of them outgrow memory."""

    def __init__(self, file: IO[bytes], pieces: Iterable[tuple[int, Tensor]], fitted: int) -> None:
        """States are standardised by the statistics of the first `fitted` utterances."""
        self._file = file
        self._offsets: dict[int, list[int]] = defaultdict(list)
        frames, sums, squares = 0, torch.zeros(()).double(), torch.zeros(()).double()
        for number, states in pieces:
            self._offsets[number].append(file.tell())
            np.save(file, states.numpy())
            if number < fitted:
                frames += len(states)
                sums = sums + states.double().sum(0)
                squares = squares + states.double().square().sum(0)
        self.mean = (sums / frames).float()
        self.deviation = (squares / frames - (sums / frames).square()).clamp(min=0).sqrt().float()

    def __getitem__(self, number: int) -> Tensor:
        pieces = []
        for offset in self._offsets[number]:
            self._file.seek(offset)
            pieces.append(torch.from_numpy(np.load(self._file)))
        return standardized(torch.cat(pieces), self.mean, self.deviation)


class TranscriptProbe:
    metric = "character_error"
    better: Better = "min"

    def __init__(self, training: Labelled, testing: Labelled, epochs: int) -> None:
        if len(training.labels) < 2:
            raise InputError("it has only one transcript", path=training.path, remedy="Add more.")
        self.epochs = epochs
        self.texts = [" ".join(text.split()) for text in (*training.labels, *testing.labels)]
        self.training_count = len(training.labels)
        self.classes = sorted(set("".join(self.texts[: self.training_count])))
        self.token_ids = {character: number for number, character in enumerate(self.classes, 1)}
        folds = validation_folds(training, by_speaker=True)
        is_held_out = folds == np.bincount(folds).argmin()
        self.fitting = np.flatnonzero(~is_held_out)
        self.validation = np.flatnonzero(is_held_out).tolist()

    def score(self, pieces: Iterable[tuple[int, Tensor]]) -> Probed:
        """`pieces` are of the training and then the test utterances."""
        # The system's temporary folder is often in memory.
        cache_folder().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=cache_folder()) as file:
            states = StoredStates(file, pieces, self.training_count)
            head = self._fit(states)
            test = range(self.training_count, len(self.texts))
            return Probed(*self._edits(head, states, test), head.layer_weights())

    @torch.enable_grad()
    def _fit(self, states: StoredStates) -> LinearProbe:
        """The head after the epoch with the least validation error."""
        head = LinearProbe(states.mean.shape[0], states.mean.shape[1], len(self.classes) + 1)
        optimizer = torch.optim.Adam(head.parameters(), _LEARNING_RATE)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, self.epochs)
        best, least_error = head, float("inf")
        for epoch in range(self.epochs):
            order = keyed_rng("probe", epoch).permutation(self.fitting).tolist()
            for start in range(0, len(order), _BATCH_SIZE):
                optimizer.zero_grad()
                self._loss(head, states, order[start : start + _BATCH_SIZE]).backward()
                nn.utils.clip_grad_norm_(head.parameters(), _CLIP_NORM)
                optimizer.step()
            schedule.step()
            edits, lengths = self._edits(head, states, self.validation)
            if (error := sum(edits) / sum(lengths)) <= least_error:
                best, least_error = copy.deepcopy(head), error
            logger.debug("Epoch %d: validation character error %.3f.", epoch + 1, error)
        logger.info("Validation character error %.3f.", least_error)
        return best

    def _loss(self, head: LinearProbe, states: StoredStates, batch: Sequence[int]) -> Tensor:
        scores = [head(states[number]).log_softmax(-1) for number in batch]
        texts = [self.texts[number] for number in batch]
        return nn.functional.ctc_loss(
            pad_sequence(scores),
            torch.tensor([self.token_ids[character] for character in "".join(texts)]),
            torch.tensor([len(each) for each in scores]),
            torch.tensor([len(text) for text in texts]),
            blank=_BLANK,
            zero_infinity=True,  # a transcript with more characters than frames teaches nothing
        )

    @torch.no_grad()
    def _edits(
        self, head: LinearProbe, states: StoredStates, numbers: Sequence[int]
    ) -> tuple[list[int], list[int]]:
        """Each utterance's character edits, and its length."""
        edits = []
        for number in numbers:
            path = head(states[number]).argmax(-1).tolist()
            decoded = "".join(self.classes[code - 1] for code, _ in groupby(path) if code != _BLANK)
            edits.append(edit_distance(self.texts[number], " ".join(decoded.split())))
        return edits, [len(self.texts[number]) for number in numbers]


def edit_distance(reference: str, hypothesis: str) -> int:
    """The fewest substitutions, deletions and insertions, a row of the table at a time."""
    decoded = np.array([ord(character) for character in hypothesis], dtype=np.int64)
    steps = np.arange(len(decoded) + 1)
    row = steps
    for character in reference:
        kept_or_replaced = row[:-1] + (decoded != ord(character))
        row = np.concatenate([row[:1] + 1, np.minimum(row[1:] + 1, kept_or_replaced)])
        row = np.minimum.accumulate(row - steps) + steps  # runs of insertions
    return int(row[-1])
