"""Beam search for the best path through CTC's frames, under a language model and hotwords."""

import heapq
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dalsegno.families.speech.models.transcribing.hotwords import Hotwords, Match
from dalsegno.families.speech.models.transcribing.ngrams import (
    BEGIN,
    END,
    Gram,
    NgramModel,
    words_in,
)
from dalsegno.media.transcripts.spacing import is_unspaced

_MOST_CANDIDATES = 32


class Weights(NamedTuple):
    lm: float = 0.5
    word: float = 1.0
    """Added for each word, against the language model's liking for few."""
    unknown: float = -3.0
    """Added for a word that the language model does not list."""
    reach: float = 12.0
    """Tokens and paths this far below the best are not followed."""


class State(NamedTuple):
    """All of a path that its future depends on. Of paths with one state, the best is kept."""

    token: int
    match: Match
    past: Gram = (BEGIN,)
    letters: str = ""
    """Of the word that is under way."""


@dataclass(frozen=True)
class PathSearch:
    texts: list[str]
    """Of each token, with a space where a word begins or ends."""
    blank: int
    beams: int
    hotwords: Hotwords
    lm: NgramModel | None = None
    weights: Weights = Weights()  # noqa: RUF009 (it is immutable)

    def __call__(self, log_probabilities: np.ndarray, match: Match) -> tuple[list[int], float]:
        """The token of each of (frames, tokens), and the path's score."""
        beams: dict[State, tuple[float, Any]] = {State(self.blank, match): (0.0, None)}
        for frame in log_probabilities:
            near = np.flatnonzero(frame >= frame.max() - self.weights.reach)
            near = near[np.argsort(-frame[near], kind="stable")[:_MOST_CANDIDATES]]
            candidates = dict(zip(near.tolist(), frame[near].tolist(), strict=True))
            extended: dict[State, tuple[float, Any]] = {}
            for state, (score, trail) in beams.items():
                begun = state.match.following if state.match is not self.hotwords.start else ()
                wanted = {token: float(frame[token]) for token in begun}
                for token, log_probability in (candidates | wanted).items():
                    following, bonus = self._advance(state, token)
                    total = score + log_probability + bonus
                    if following not in extended or total > extended[following][0]:
                        extended[following] = (total, (trail, token))
            best = heapq.nlargest(self.beams, extended.items(), key=lambda each: each[1][0])
            floor = best[0][1][0] - self.weights.reach
            beams = {state: path for state, path in best if path[0] >= floor}
        ends = ((score + self._finish(state), trail) for state, (score, trail) in beams.items())
        score, trail = max(ends, key=lambda end: end[0])
        path = []
        while trail is not None:
            trail, token = trail
            path.append(token)
        return path[::-1], score

    @cached_property
    def _pieces(self) -> list[tuple[bool, str]]:
        """For each token: whether it ends the word before it, and its letters."""
        return [
            (
                not (text[:1].isalnum() or text[:1] == "'" or words_in(text[:1]))
                or is_unspaced(text[:1]),
                "".join(words_in(f"a{text}a"))[1:-1],
            )
            for text in self.texts
        ]

    def _advance(self, state: State, token: int) -> tuple[State, float]:
        if token in (self.blank, state.token):
            return State(token, *state[1:]), 0.0
        match, bonus = self.hotwords.advance(state.match, token)
        if self.lm is None:
            return State(token, match), bonus
        past, letters = state.past, state.letters
        ends_word, added = self._pieces[token]
        if ends_word:
            (past, score), letters = self._word(self.lm, past, letters), ""
            bonus += score
        # A word pays for being unknown as soon as that is certain, or it would crowd out others.
        if letters in self.lm.beginnings and letters + added not in self.lm.beginnings:
            bonus += self.weights.unknown
        return State(token, match, past, letters + added), bonus

    def _word(self, lm: NgramModel, past: Gram, letters: str) -> tuple[Gram, float]:
        if not letters:
            return past, 0.0
        past, score = lm.score(past, letters)
        has_paid = letters in lm.words or letters not in lm.beginnings
        return past, self.weights.lm * score + self.weights.word + self.weights.unknown * (
            not has_paid
        )

    def _finish(self, state: State) -> float:
        bonus = self.hotwords.finish(state.match)
        if self.lm is None:
            return bonus
        past, score = self._word(self.lm, state.past, state.letters)
        return bonus + score + self.weights.lm * self.lm.score(past, END)[1]
