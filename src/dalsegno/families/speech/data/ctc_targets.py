"""What a CTC head learns to write: its vocabulary, each clip's tokens, and joined clips."""

import logging
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
import torch
from torch import Tensor

from dalsegno.data.corpus import Corpus
from dalsegno.data.item import Item
from dalsegno.errors import InputError
from dalsegno.families.speech.config.tuning import CtcRunConfig
from dalsegno.families.speech.data.clips import ClipBatch, LabelledClip, Targets, batch_of_clips
from dalsegno.families.speech.data.replay import ReplayingClips
from dalsegno.families.speech.data.vocabulary import Vocabulary, tidy
from dalsegno.families.speech.networks.features import SAMPLE_RATE
from dalsegno.media.transcripts.normalization import normalized
from dalsegno.media.transcripts.spacing import join_words
from dalsegno.nn.framing import Framing

logger = logging.getLogger(__name__)

_NEEDED_RATIOS = {"letters": 0.05, "figures": 0.5}
"""Of the transcripts. Above it, the characters of that kind that a start lacks are added."""
_LONGEST_GAP = SAMPLE_RATE * 3 // 20
_JOINED_PROBABILITY = 1 / 3
_REPLAYED_RATIO = 0.25
_WEIGHT_BESIDE_WORDS = 3.5
"""Of the replay, beside clips short enough to join. These rehearse nothing of sentences."""
_SHORTEST_REPLAY = 3 * SAMPLE_RATE


def choose_vocabulary(texts: Sequence[str], start: Vocabulary | None) -> Vocabulary:
    """The start's, with any characters that transcripts often need, unless the script is new."""
    characters = set().union(*texts)
    if start is None:
        return Vocabulary.of_characters(characters)
    lacking = {each for each in start.lacks(characters) if not _is_punctuation(each)}
    letters = [each for text in texts for each in text if each.isalpha()]
    foreign = {each for each in lacking if start.lacks(_without_marks(each))}
    if 2 * sum(each in foreign for each in letters) >= max(len(letters), 1):
        logger.warning("The starting model cannot write this script, so it gets a new vocabulary.")
        return Vocabulary.of_characters(characters)
    kinds = {"letters": {each for each in lacking if unicodedata.category(each)[0] in "LM"}}
    kinds["figures"] = lacking - kinds["letters"]
    added: set[str] = set()
    for kind, own in kinds.items():
        if sum(not own.isdisjoint(text) for text in texts) > _NEEDED_RATIOS[kind] * len(texts):
            added |= own
    if not added:
        return start
    extended = start.extended(added)
    logger.info("The vocabulary gains %s.", " ".join(extended.tokens[len(start.tokens) :]))
    return extended


def writable(text: str, vocabulary: Vocabulary) -> str:
    """Without the punctuation and the accents that the vocabulary lacks."""
    text = tidy(text)
    for character in vocabulary.lacks(text):
        if character in "’ʼ" and not vocabulary.lacks("'"):
            text = re.sub(rf"(?<=\w){character}(?=\w)", "'", text)
        plain = " " if _is_punctuation(character) else _without_marks(character)
        if not vocabulary.lacks(plain):
            text = text.replace(character, plain)
    return tidy(text)


def style_classes(vocabulary: Vocabulary) -> list[int]:
    """For each token, the first that differs from it only in case. Punctuation is the blank."""
    blank, first = vocabulary.token_ids[vocabulary.blank], dict[str, int]()
    texts = map(vocabulary.text_of, range(len(vocabulary.tokens)))
    return [
        blank
        if text != "'" and all(map(_is_punctuation, text))
        else first.setdefault(text.lower(), number)
        for number, text in enumerate(texts)
    ]


def _is_punctuation(character: str) -> bool:
    """`&`, `%` and `@` are spoken."""
    return unicodedata.category(character).startswith("P") and character not in "&%@"


def _without_marks(character: str) -> str:
    decomposed = unicodedata.normalize("NFKD", character.casefold())
    return "".join(each for each in decomposed if not unicodedata.combining(each))


@dataclass(frozen=True)
class CtcTargets(Targets):
    vocabulary: Vocabulary
    framing: Framing
    normalizes: bool

    def target_ids(self, item: Item) -> list[int]:
        return self.encode(self.label(item))

    def encode(self, text: str) -> list[int]:
        return self.vocabulary.encode(self._written(text))

    def fault(self, target_ids: Sequence[int], samples: int) -> str | None:
        blanks = sum(before == after for before, after in pairwise(target_ids))
        if len(target_ids) + blanks > self.framing.frames(samples):
            return "a transcript too long for its audio"
        return super().fault(target_ids, samples)

    def suspects(self, label_bytes: np.ndarray, seconds: np.ndarray) -> np.ndarray:
        frames = (seconds * SAMPLE_RATE - self.framing.receptive_field) / self.framing.hop
        return super().suspects(label_bytes, seconds) | (2 * label_bytes > frames)

    def without_unwritable(self, corpus: Corpus) -> Corpus:
        """A figure that was left out of the target would teach the model to skip its words."""
        characters = set().union(*corpus.label_values(*self.columns))
        lacking = sorted(each for each in characters if self.vocabulary.lacks(self._written(each)))
        if not lacking:
            return corpus
        pattern = "|".join(f"\\x{{{ord(each):x}}}" for each in lacking)
        is_odd = np.asarray(pc.match_substring_regex(corpus.label_column(*self.columns), pattern))
        cause = f"characters that the model cannot write ({' '.join(lacking[:20])})"
        if is_odd.all():
            raise InputError(f"every transcript has {cause}", remedy="Spell them out in words.")
        logger.warning("%d training clips have %s, and are not used.", is_odd.sum(), cause)
        return corpus.where(~is_odd, "in train, with characters that the model cannot write")

    def learned(self, item: Item) -> str:
        return self._plain(self.label(item))

    def _plain(self, text: str) -> str:
        return normalized(text, turkish=self.turkish) if self.normalizes else text

    def _written(self, text: str) -> str:
        return writable(self._plain(text), self.vocabulary)


class CtcBatch(NamedTuple):
    clips: ClipBatch
    replayed: Tensor | None
    """(rows, samples), with no fewer samples than the clips."""
    counts: dict[str, float]
    unjoined: ClipBatch
    replay_weight: float


class JoinedClips(ReplayingClips):
    """Some batches of short clips are joined, as single words never show the model a space."""

    targets: CtcTargets
    config: CtcRunConfig

    def collate(self, examples: list[LabelledClip], rng: np.random.Generator) -> CtcBatch:  # type: ignore[override]
        unjoined, examples = batch_of_clips(examples), self.played(examples, rng)
        waveforms = [each.waveform for each in examples]
        most = int(self.config.data.joined_seconds * SAMPLE_RATE // max(map(len, waveforms)))
        if most > 1 and rng.random() < _JOINED_PROBABILITY:
            rows = -(-len(examples) // int(rng.integers(2, most + 1)))
            examples = [self._joined(examples[row::rows], rng) for row in range(rows)]
        clips, replayed, replays = self.padded(examples, rng), None, 0.0
        if self.replay is not None:
            samples = max(*clips.lengths, _SHORTEST_REPLAY)
            count = _REPLAYED_RATIO * sum(clips.lengths) / samples
            # Beside a few long clips, only some steps replay a row. Shards must keep in step.
            if most > 1 or self.config.train.strategy == "fsdp":
                count = max(count, 1)
            if drawn := self.replay(waveforms, count, samples, rng):
                replayed = torch.from_numpy(np.stack(drawn))
            # As many as are expected, so that a rare row counts for more.
            replays = count * (2 if self.replay.corpus else 1)
        counts = {"tokens": float(sum(clips.target_lengths)), "replays": replays}
        weight = _WEIGHT_BESIDE_WORDS if most > 1 else 1.0
        return CtcBatch(clips, replayed, counts, unjoined, weight)

    def _joined(self, clips: Sequence[LabelledClip], rng: np.random.Generator) -> LabelledClip:
        gaps = [0, *rng.integers(_LONGEST_GAP, size=len(clips) - 1)]
        # At one level: an encoder that standardises its input would not hear the quiet ones.
        level = np.mean([clip.waveform.std() for clip in clips])
        levelled = [clip.waveform * (level / (clip.waveform.std() + 1e-6)) for clip in clips]
        parts = [np.pad(each, (gap, 0)) for each, gap in zip(levelled, gaps, strict=True)]
        label = join_words(clip.label for clip in clips)
        return LabelledClip(np.concatenate(parts), label, self.targets.encode(label))
