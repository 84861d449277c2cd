"""A CTC model's words for excerpts of speech."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from dalsegno.errors import InputError
from dalsegno.families.speech.data.vocabulary import Vocabulary
from dalsegno.families.speech.models.transcribing.ctc_search import PathSearch
from dalsegno.families.speech.models.transcribing.hotwords import Hotwords
from dalsegno.families.speech.models.transcribing.ngrams import NgramModel, words_in
from dalsegno.families.speech.models.transcribing.transcriber import Progress, Search
from dalsegno.families.speech.models.transcribing.voice import Excerpt
from dalsegno.families.speech.models.transcript import Word
from dalsegno.families.speech.networks.features import SAMPLE_RATE
from dalsegno.media.transcripts.spacing import is_unspaced, join_words

if TYPE_CHECKING:
    from dalsegno.families.speech.models.ctc import CtcRecognizer

logger = logging.getLogger(__name__)

_EXCERPT_SECONDS = 20
"""It is near the length of the longest utterances that such models learn from."""
_SUBWORD_BONUS = 2.0
_CHARACTER_BONUS = 1.5
_BEAMS = 16
_GPU_BATCH = 16


class CtcDecoder:
    def __init__(self, model: "CtcRecognizer", search: Search) -> None:
        self._model, vocabulary = model, model.config.vocabulary
        self.longest = model.longest_clip
        self.size = self.longest if model.fills_windows else _EXCERPT_SECONDS * SAMPLE_RATE
        self.batch_size = 1 if model.device.type == "cpu" else _GPU_BATCH  # padding costs there
        self._search = None
        if search.hotwords or search.lm is not None:  # or else the best path is the greedy one
            bonus = _SUBWORD_BONUS if vocabulary.has_subwords else _CHARACTER_BONUS
            hotwords = Hotwords(
                _tokenizations(search.hotwords, vocabulary), vocabulary.text_of, bonus
            )
            texts = [vocabulary.text_of(token) for token in range(len(vocabulary.tokens))]
            lm = None if search.lm is None else _read_lm(Path(search.lm).expanduser(), vocabulary)
            self._search = PathSearch(texts, model.blank, search.beam or _BEAMS, hotwords, lm)
            # Where the space is a token of its own, a text begins as if after one.
            space = [] if vocabulary.has_subwords else vocabulary.spell(" ") or []
            self._opening = hotwords.advance(hotwords.start, *space)[0] if space else hotwords.start

    def decode(self, excerpts: Sequence[Excerpt], owners: Sequence[Progress]) -> list[list[Word]]:
        clips = [torch.from_numpy(each.samples) for each in excerpts]
        return [self.words(each) for each in self._model.clip_log_probabilities(clips)]

    def words(self, scores: torch.Tensor) -> list[Word]:
        """From (frames, tokens) log probabilities."""
        if self._search is None:
            path = scores.argmax(-1).tolist()
        else:
            path, _ = self._search(scores.numpy(), self._opening)
        return self._model.words_on_path(path, scores[range(len(path)), path].exp().tolist())


def _tokenizations(terms: Sequence[str], vocabulary: Vocabulary) -> Iterator[list[int]]:
    unwritable = []
    for term in terms:
        text = join_words(words_in(term)) if vocabulary.lacks(term) else term
        if vocabulary.lacks(text) or not text:
            unwritable.append(term)
        elif vocabulary.has_subwords or is_unspaced(text[0]):
            yield vocabulary.encode(text)
        else:
            yield [*(vocabulary.spell(" ") or []), *vocabulary.encode(text)]
    if unwritable:
        shown = ", ".join(unwritable[:10]) + " and more" * (len(unwritable) > 10)
        logger.warning("The model lacks characters of these hotwords: %s.", shown)


def _read_lm(path: Path, vocabulary: Vocabulary) -> NgramModel:
    lm = NgramModel.read(path)
    lacking = set(vocabulary.lacks(letter for word in lm.words for letter in word))
    if 2 * sum(map(lacking.isdisjoint, lm.words)) < len(lm.words):
        raise InputError(
            "the model cannot write most of its words",
            path=path,
            remedy="Give text in the model's language and script.",
        )
    return lm
