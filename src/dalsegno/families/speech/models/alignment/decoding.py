"""One pass of a recogniser over a recording, which is all that alignment needs of the audio."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from dalsegno.data.audio import Recording
from dalsegno.data.columns import LANGUAGE_COLUMNS, TRANSCRIPT_COLUMNS
from dalsegno.data.item import Item
from dalsegno.errors import InputError
from dalsegno.families.speech.models.alignment.emissions import (
    CtcTokens,
    Emissions,
    emissions_of_words,
)
from dalsegno.families.speech.models.ctc import CtcRecognizer
from dalsegno.families.speech.models.extraction import evaluating
from dalsegno.families.speech.models.languages import detect_language
from dalsegno.families.speech.models.recognizer import Recognizer
from dalsegno.families.speech.models.transcribing.transcriber import Precision
from dalsegno.families.speech.models.transcript import Word
from dalsegno.families.speech.models.whisper import Whisper
from dalsegno.families.speech.networks.features import HOP, SAMPLE_RATE
from dalsegno.media.audio.streams import windows

_ITEMS_SAMPLED = 16
_BLOCK_SAMPLES = 1000 * HOP


class Decoded(NamedTuple):
    emissions: Emissions
    words: list[Word]
    """The model's own transcript."""
    powers: np.ndarray
    """Of each 10 ms."""

    @property
    def duration(self) -> float:
        return len(self.powers) * HOP / SAMPLE_RATE


class RecordingDecoder:
    """`items` are all that will be decoded. Those with a text tell Whisper their language."""

    def __init__(
        self,
        model: Recognizer,
        items: Sequence[Item],
        columns: tuple[str, ...] = TRANSCRIPT_COLUMNS,
        precision: Precision | None = None,
    ) -> None:
        self.language = None
        """For the items that state none."""
        if isinstance(model, Whisper) and model.text.languages:
            unstated = [e for e in items if e.label(*columns) and not e.label(*LANGUAGE_COLUMNS)]
            self.language = model.language
            sample = [] if model.language else unstated[:: len(unstated) // _ITEMS_SAMPLED + 1]
            if readable := list(filter(_is_readable, sample)):
                self.language = detect_language(model, readable, columns)
        self.model: Recognizer = model.transcriber(precision=precision).model  # type: ignore[assignment]
        if isinstance(model, CtcRecognizer):
            self._tokens = CtcTokens(model.config.vocabulary)

    def decode(self, item: Item) -> Decoded:
        """With times from the item's start."""
        if not isinstance(model := self.model, CtcRecognizer):
            return self.transcribe(item)
        powers: list[np.ndarray] = []
        path: list[np.ndarray] = []

        def followed(scores: torch.Tensor) -> np.ndarray:
            path.append(scores.argmax(-1).numpy().copy())
            return scores.float().numpy()

        with evaluating(model), torch.no_grad():
            scores = map(followed, model.log_probabilities(_measured(item, powers)))
            emissions = self._tokens.emissions(scores, model.hop / SAMPLE_RATE)
        words = model.words_on_path(token for each in path for token in each.tolist())
        return Decoded(emissions, words, np.concatenate(powers))

    def transcribe(self, item: Item) -> Decoded:
        """As `speech transcribe` does: only where there is a voice, and with scores."""
        model, powers = self.model, list[np.ndarray]()
        if isinstance(model, Whisper):
            prompt = model.language, model.task
            stated = item.label(*LANGUAGE_COLUMNS) if model.language is None else None
            model.set_prompt(stated or self.language, "transcribe")
            transcriber = model.transcriber(precision="fp32")  # the weights as they are
            model.language, model.task = prompt
        else:
            transcriber = model.transcriber(precision="fp32")
        (transcript,) = transcriber.transcribe_streams([_measured(item, powers)])
        words = transcript.words
        return Decoded(emissions_of_words(words), words, np.concatenate(powers))


def _is_readable(item: Item) -> bool:
    """One that is not is reported when its turn comes."""
    try:
        Recording(item).read_crop(SAMPLE_RATE, 0, 30 * SAMPLE_RATE)
    except InputError:
        return False
    return True


def _measured(item: Item, powers: list[np.ndarray]) -> Iterator[np.ndarray]:
    """Its samples. Their powers are added to the list as they pass."""
    powers.append(np.zeros(0, np.float32))
    blocks: Iterable[np.ndarray] = Recording(item).stream(SAMPLE_RATE)
    for block, _, _ in windows(blocks, _BLOCK_SAMPLES):
        powers.append(np.square(block[: len(block) // HOP * HOP]).reshape(-1, HOP).mean(1))
        yield block
