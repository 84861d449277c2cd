"""What a recogniser heard, and when."""

import unicodedata
from collections.abc import Iterable
from typing import NamedTuple


class Piece(NamedTuple):
    """A token's text, with any spaces around it. Times are in seconds."""

    text: str
    start: float
    end: float
    score: float = 1.0


class Word(NamedTuple):
    word: str
    start: float
    end: float
    follows_space: bool = True
    """False inside a run of Chinese or Japanese, where each token counts as a word."""
    score: float = 1.0
    """The probability of its least likely token."""


class _Fields(NamedTuple):
    text: str
    words: list[Word]
    duration: float


class Transcript(_Fields):
    language: str | None = None
    """A code such as `fr`, where the model names one. It is no item of the tuple."""

    @classmethod
    def of_words(
        cls, words: list[Word], duration: float, language: str | None = None
    ) -> "Transcript":
        timed = [
            word._replace(
                start=round(min(word.start, duration), 3),
                end=round(min(word.end, duration), 3),
                score=round(word.score, 3),
            )
            for word in words
        ]
        transcript = cls(text_of(words), timed, duration)
        transcript.language = language
        return transcript


def text_of(words: Iterable[Word]) -> str:
    return "".join(" " * word.follows_space + word.word for word in words).strip()


def words_of(pieces: Iterable[Piece]) -> list[Word]:
    words: list[Word] = []
    follows_space = True
    for piece in pieces:
        follows_space = follows_space or piece.text[:1].isspace()
        for text in piece.text.split():
            if follows_space or _stands_alone(text[0]):
                words.append(Word(text, piece.start, piece.end, follows_space, piece.score))
            else:
                # Punctuation is written in the pause that follows, and does not lengthen a word.
                last = words[-1]._replace(word=words[-1].word + text)
                if any(map(str.isalnum, text)):
                    last = last._replace(end=piece.end, score=min(last.score, piece.score))
                words[-1] = last
            follows_space = True
        if piece.text:
            follows_space = piece.text[-1].isspace()
    return words


def _stands_alone(character: str) -> bool:
    return unicodedata.name(character, "").startswith(("CJK", "HIRAGANA", "KATAKANA"))
