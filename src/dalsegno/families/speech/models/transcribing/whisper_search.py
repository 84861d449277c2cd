"""Beam search over Whisper's tokens, which cuts loops short. With one beam it is greedy."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from dalsegno.families.speech.models.transcribing.hotwords import Hotwords, Match
from dalsegno.families.speech.networks.whisper_steps import DecoderSteps

_LOOP_REPEATS = 3
_LOOP_TOKENS = 24
"""People repeat a word or a phrase too, but seldom for this long."""


class Hypothesis(NamedTuple):
    score: float
    tokens: tuple[int, ...]
    log_probabilities: tuple[float, ...]
    match: Match


class Found(NamedTuple):
    tokens: list[int]
    log_probabilities: list[float]
    attention: Tensor
    """(heads, tokens + 1, frames) logits. Row k is where the decoder listened for token k."""
    rank: float
    has_looped: bool


@dataclass
class _Window:
    number: int
    live: list[Hypothesis]
    best: Found | None = None
    finished: int = 0


@dataclass(frozen=True)
class BeamSearch:
    beams: int
    hotwords: Hotwords
    end: int
    most_tokens: int
    suppressed: Tensor
    suppressed_first: Tensor
    """Each is (vocabulary,): 0, or minus infinity for a token that may not be written."""

    def __call__(self, steps: DecoderSteps, logits: Tensor) -> list[Found]:
        """`steps` has been given the prompt, which led to these (windows, beams, vocabulary)."""
        empty = Hypothesis(0.0, (), (), self.hotwords.start)
        every = [_Window(number, [empty]) for number in range(len(logits))]
        windows, mask = list(every), self.suppressed_first
        while True:
            scores = (logits.float() + mask).log_softmax(-1).cpu()
            for row in reversed(range(len(windows))):
                if not self._extend(windows[row], scores[row], steps, row):
                    steps.drop(row)
                    windows[row] = windows[-1]
                    windows.pop()
            if not windows:
                return [window.best for window in every if window.best is not None]
            last = [[each.tokens[-1] for each in window.live] for window in windows]
            padded = [tokens + tokens[-1:] * (self.beams - len(tokens)) for tokens in last]
            logits, mask = steps(torch.tensor(padded, device=logits.device)), self.suppressed

    def _extend(self, window: _Window, scores: Tensor, steps: DecoderSteps, row: int) -> bool:
        """Move a window's beams on by one token. False once its search is over."""
        offers = []
        for beam, before in enumerate(window.live):
            loop = loop_length(before.tokens)
            if loop or len(before.tokens) >= self.most_tokens:
                self._finish(window, before, steps.attention(row, beam), dropped=loop)
                continue
            for token, log_probability in self._candidates(before, scores[beam]):
                if token == self.end:
                    match, bonus = before.match, self.hotwords.finish(before.match)
                else:
                    match, bonus = self.hotwords.advance(before.match, token)
                score = before.score + log_probability + bonus
                offers.append((score, beam, token, log_probability, match))
        offers.sort(key=lambda offer: -offer[0])
        live: list[Hypothesis] = []
        parents = []
        for place, (score, beam, token, log_probability, match) in enumerate(offers):
            before = window.live[beam]
            if token == self.end and place < self.beams:
                self._finish(window, before._replace(score=score), steps.attention(row, beam))
            elif token != self.end and len(live) < self.beams:
                history = (*before.log_probabilities, log_probability)
                live.append(Hypothesis(score, (*before.tokens, token), history, match))
                parents.append(beam)
        window.live = live
        steps.follow(row, parents)
        return bool(live) and window.finished < self.beams

    def _candidates(self, before: Hypothesis, scores: Tensor) -> list[tuple[int, float]]:
        """The likeliest tokens, and the likeliest that begin or continue a hotword."""
        tokens = [int(scores.argmax())] if self.beams == 1 else []
        tokens = tokens or scores.topk(self.beams + 1).indices.tolist()
        for match in dict.fromkeys([before.match, self.hotwords.start]):
            if wanted := list(match.following):
                likeliest = scores[wanted].topk(min(self.beams, len(wanted))).indices.tolist()
                tokens += [wanted[each] for each in likeliest]
        tokens = list(dict.fromkeys(tokens))
        return list(zip(tokens, scores[tokens].tolist(), strict=True))

    def _finish(
        self, window: _Window, ended: Hypothesis, attention: Tensor, *, dropped: int = 0
    ) -> None:
        length = len(ended.tokens)
        # By the mean, or the shortest text would win. A loop is likely, and is the last resort.
        rank = -math.inf if dropped else ended.score / (length + 1)
        window.finished += 1
        if window.best is None or rank > window.best.rank:
            kept = length - dropped
            tokens, log_probabilities = ended.tokens[:kept], ended.log_probabilities[:kept]
            rows = attention[:, -length - 1 :][:, : kept + 1]
            window.best = Found(list(tokens), list(log_probabilities), rows, rank, dropped > 0)


def loop_length(tokens: Sequence[int]) -> int:
    """How many of the last tokens only repeat what came just before them, if they are a loop."""
    for period in range(1, len(tokens) // _LOOP_REPEATS + 1):
        if tokens[-1] == tokens[-1 - period]:
            span = max(_LOOP_REPEATS * period, _LOOP_TOKENS)
            if span <= len(tokens) and tokens[period - span :] == tokens[-span:-period]:
                return span - period
    return 0
