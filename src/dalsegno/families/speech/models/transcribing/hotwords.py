"""Names and terms that a search favours."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from dalsegno.errors import InputError
from dalsegno.media.text import read_text
from dalsegno.media.transcripts.spacing import is_unspaced

_MOST_TERMS = 100_000
_LONGEST_TERM = 100


def read_hotwords(path: Path) -> list[str]:
    """One name or term a line."""
    remedy = "Write one name or term on each line."
    lines = read_text(path).splitlines()
    if len(lines) > _MOST_TERMS:
        raise InputError(f"it has over {_MOST_TERMS:,} lines", path=path, remedy=remedy)
    terms = [" ".join(line.split()) for line in lines]
    for number, term in enumerate(terms, 1):
        if len(term) > _LONGEST_TERM or re.search(r"[,，、]\D|;", term):
            raise InputError("the line is no single term", path=path, line=number, remedy=remedy)
    if not any(terms):
        raise InputError("it holds no terms", path=path, remedy=remedy)
    return list(dict.fromkeys(filter(None, terms)))


@dataclass(eq=False)
class Match:
    """How much of a term has been written: a node in the tree of the terms' tokens."""

    credit: float = 0.0
    """The bonus that was paid on the way here."""
    earned: float = 0.0
    """The part of it that belongs to a shorter term, which is complete."""
    token: int = -1
    """The last on the way here."""
    is_whole: bool = False
    following: dict[int, "Match"] = field(default_factory=dict)


class Hotwords:
    """Each token of a term gets a bonus at once, so that it stays in the beam.

    The bonus is taken back unless the term is finished, and ends where a word ends.
    """

    def __init__(
        self, tokenizations: Iterable[Sequence[int]], text_of: Callable[[int], str], bonus: float
    ) -> None:
        self.start = Match()
        self._text_of = text_of
        for tokens in sorted(filter(None, tokenizations), key=len):
            match = self.start
            for token in tokens:
                if token not in match.following:
                    is_kept = match.is_whole and self._ends_word(token)
                    earned = match.credit if is_kept else match.earned
                    match.following[token] = Match(match.credit + bonus, earned, token)
                match = match.following[token]
            match.is_whole = True

    def advance(self, match: Match, token: int) -> tuple[Match, float]:
        """The match after one more token, and the change of the score."""
        if (deeper := match.following.get(token)) is not None:
            return deeper, deeper.credit - match.credit
        refund = 0.0 if match.is_whole and self._ends_word(token) else match.earned - match.credit
        # The last token, such as a space, may have begun another term.
        begun = self.start.following.get(match.token, self.start)
        anew = begun.following.get(token) or self.start.following.get(token, self.start)
        return anew, refund + anew.credit

    def finish(self, match: Match) -> float:
        """The change of the score where the text ends."""
        return 0.0 if match.is_whole else match.earned - match.credit

    def _ends_word(self, token: int) -> bool:
        first = self._text_of(token)[:1]
        return not first.isalnum() or is_unspaced(first) or first == "\ufffd"
