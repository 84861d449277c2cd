"""What Whisper is taught at each position of a window.

A transcript says less than Whisper writes: it may have no case or punctuation, no language, and no
times but a clip's edges. So a position's label is a set of tokens, and the starting model says how
the probability is shared among them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from dalsegno.families.speech.data.whisper_text import SENTENCE_ENDS, WhisperText
from dalsegno.media.transcripts.spacing import is_unspaced
from dalsegno.media.transcripts.style import has_case, has_punctuation

_LONGEST_QUIET_EDGE = 1.0
"""Seconds. Speech begins and ends within this of its clip's edges."""


class Segment(NamedTuple):
    text: str
    start: float
    end: float


class Window(NamedTuple):
    prompt: list[int]
    segments: list[Segment]
    """None of them, if nobody speaks."""
    is_timed: bool


class Label(NamedTuple):
    allowed: Sequence[int] = ()
    """The next token is one of these. With none, nothing is taught."""
    free: Sequence[int] = ()
    """Tokens of which the transcript knows nothing. They keep the start's odds."""


@dataclass
class _Word:
    """Or a time stamp, or all of a transcript that is taken as it is."""

    forms: list[list[int]]
    """Its tokens in each letter case that it may have, with the lower case first."""
    allowed: Sequence[int]
    form: int = 0
    takes_mark: bool = False
    mark: int | None = None


class Script:
    """The tokens of one window. With `restyles`, a plain transcript may gain case and marks."""

    def __init__(self, text: WhisperText, window: Window, *, restyles: bool) -> None:
        self._text, self._window = text, window
        self.prompt = window.prompt[:-1] if window.is_timed else list(window.prompt)
        self._words = [*self._read(restyles), _Word([[text.end]], [text.end])]

    def tokens(self) -> list[int]:
        """The decoder's input, which lacks the closing token."""
        tokens = list(self.prompt)
        for word in self._words[:-1]:
            tokens += word.forms[word.form] + ([] if word.mark is None else [word.mark])
        return tokens[: self._text.positions]

    def labels(self) -> list[Label]:
        """One for each of `tokens`."""
        text, window = self._text, self._window
        labels = [Label()] * (len(self.prompt) - 1)
        if text.languages and window.prompt[1] != text.start:
            labels[0] = Label([window.prompt[1]])
        free = [window.prompt[-1]] if window.is_timed else []
        repeats = 1
        for word in self._words:
            # Where a mark was put, the transcript only says that this word follows.
            labels += [Label(word.allowed, free)] * repeats
            labels += [Label([token]) for token in word.forms[word.form][1:]]
            free = list(text.marks) if word.takes_mark else []
            repeats = 1 + (word.mark is not None)
        if not window.segments and text.no_speech is not None:
            labels[0] = Label([text.no_speech])
        return labels[: text.positions]

    def restyle(self, log_probabilities: Tensor) -> bool:
        """Take the case and marks that a model prefers, given its (tokens, vocabulary) scores.

        Returns whether any changed.
        """
        marks, before = list(self._text.marks), self.tokens()
        at, new_mark = len(self.prompt) - 1, None
        # One read from the device, of the few columns that matter.
        tokens = sorted({*marks, *(form[0] for word in self._words for form in word.forms)})
        scores, column = log_probabilities[:, tokens].cpu(), {t: n for n, t in enumerate(tokens)}
        for word in self._words:
            end = at + len(word.forms[word.form])
            if end >= len(before):
                break
            if new_mark is None:
                firsts = [column[form[0]] for form in word.forms]
                word.form = int(scores[at, firsts].argmax())
            elif len(word.forms) > 1:  # the model chose its case after another mark
                word.form = int(new_mark in SENTENCE_ENDS)
            at, new_mark = end + (word.mark is not None), None
            if word.takes_mark:
                chances = scores[end, [column[each] for each in marks]].exp()
                mark = marks[int(chances.argmax())] if chances.sum() > 0.5 else None
                if mark != word.mark:
                    word.mark, new_mark = mark, "" if mark is None else self._text.marks[mark]
        return self.tokens() != before

    def _read(self, restyles: bool) -> Iterator[_Word]:
        segments, earliest = self._window.segments, 0.0
        for number, (transcript, start, end) in enumerate(segments):
            edge = min(_LONGEST_QUIET_EDGE, (end - start) / 2)
            latest = segments[number + 1].start if number + 1 < len(segments) else end + edge
            if self._window.is_timed:
                yield self._timestamp(start, earliest, start + edge)
            yield from self._words_of(transcript, restyles)
            if self._window.is_timed:
                yield self._timestamp(end, end - edge, latest)
            earliest = end

    def _timestamp(self, seconds: float, earliest: float, latest: float) -> _Word:
        token = self._text.timestamp
        return _Word([[token(seconds)]], range(token(earliest), token(latest) + 1))

    def _words_of(self, transcript: str, restyles: bool) -> list[_Word]:
        text = self._text
        is_cased = not restyles or has_case(transcript)
        takes_marks = restyles and bool(text.marks) and not has_punctuation(transcript)
        words: list[_Word] = []
        for written in transcript.split():
            if any(map(is_unspaced, written)):  # a mark may follow any of its characters
                tokens = text.encode(written)
                tokenizations = [[tokens[first:last]] for _, first, last in text.spans(tokens)]
            else:
                cases = [written] if is_cased else [written.lower(), written.capitalize()]
                tokenizations = [[text.encode(case) for case in dict.fromkeys(cases)]]
            is_capital = not words or written.lower().partition("'")[0] == "i"
            for forms in tokenizations:
                allowed = list(dict.fromkeys(form[0] for form in forms))
                words.append(_Word(forms, allowed, is_capital * (len(forms) - 1), takes_marks))
        if words and takes_marks:
            words[-1].mark = next(iter(text.marks))
        return words


def cross_entropy(log_probabilities: Tensor, labels: Sequence[Label], start: Tensor) -> Tensor:
    """Summed over positions. Both tensors are (positions, vocabulary) log probabilities."""
    allowed, is_allowed = _padded([label.allowed for label in labels], start.device)
    free, is_free = _padded([label.free for label in labels], start.device)
    kept = start.gather(1, free).exp() * is_free
    named = start.gather(1, allowed).masked_fill(~is_allowed, -1e30)
    # A search weighs a mark against the likeliest word. That word's rivals are taught away, so a
    # mark that kept only its probability would lose to it more often than before.
    repeated = torch.where(is_free, free, free[:, :1])
    likeliest = start.scatter(1, repeated, -torch.inf).amax(1, keepdim=True)
    rival = torch.maximum(likeliest, named.logsumexp(1, keepdim=True)).exp()
    kept = kept / (kept.sum(1, keepdim=True) + rival).clamp(min=1e-30)
    shares = named.softmax(1) * is_allowed
    wanted = torch.cat([kept, shares * (1 - kept.sum(1, keepdim=True))], dim=1)
    return -(wanted * log_probabilities.gather(1, torch.cat([free, allowed], dim=1))).sum()


def _padded(rows: Sequence[Sequence[int]], device: torch.device) -> tuple[Tensor, Tensor]:
    tensors = [torch.tensor(list(row), dtype=torch.long) for row in rows]
    tokens = pad_sequence(tensors, batch_first=True, padding_value=-1).to(device)
    return tokens.clamp(min=0), tokens >= 0
