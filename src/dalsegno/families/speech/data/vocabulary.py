"""The characters that a CTC head writes."""

import json
import unicodedata
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, Self

from dalsegno.config.section import Section

_BLANK = "<pad>"
_UNKNOWN = "<unk>"
_DELIMITER = "|"
_CHARACTER_TOKENIZERS = ("Wav2Vec2CTCTokenizer", "Wav2Vec2Tokenizer")


class Vocabulary(Section):
    tokens: list[str]
    """One for each of the head's outputs."""
    blank: str = _BLANK
    unknown: str | None = _UNKNOWN
    delimiter: str = _DELIMITER
    """The token that stands for a space, also where a transcript holds it."""
    writes_lower_case: bool = False

    @classmethod
    def of_characters(cls, characters: Iterable[str]) -> Self:
        letters = sorted(set(characters) - {" ", _DELIMITER})
        return cls(tokens=[_BLANK, _UNKNOWN, _DELIMITER, *letters])

    @classmethod
    def of_tokenizer(cls, files: Mapping[str, str], size: int) -> Self | None:
        """From a transformers tokenizer's files, unless they are absent or of another kind."""
        settings = json.loads(files.get("special_tokens_map.json", "{}"))
        settings |= json.loads(files.get("tokenizer_config.json", "{}"))
        kind = settings.get("tokenizer_class") or _CHARACTER_TOKENIZERS[0]
        if "vocab.json" not in files or kind not in _CHARACTER_TOKENIZERS:
            return None
        numbers = json.loads(files["vocab.json"])
        if settings.get("target_lang"):
            numbers = numbers[settings["target_lang"]]
        numbers = json.loads(files.get("added_tokens.json", "{}")) | numbers
        tokens = {int(n): _content(t) for n, t in settings.get("added_tokens_decoder", {}).items()}
        tokens |= {number: token for token, number in numbers.items()}
        blank = _content(settings.get("pad_token", _BLANK))
        if blank not in tokens.values():
            return None
        return cls(
            tokens=[tokens.get(number, f"<unused{number}>") for number in range(size)],
            blank=blank,
            unknown=_content(settings.get("unk_token", _UNKNOWN)),
            delimiter=_content(settings.get("word_delimiter_token")) or _DELIMITER,
            writes_lower_case=settings.get("do_lower_case", False),
        )

    @cached_property
    def numbers(self) -> dict[str, int]:
        return {token: number for number, token in enumerate(self.tokens)}

    def spell(self, character: str) -> list[int] | None:
        """Its tokens in the same letter case, or else in the other."""
        if character in (" ", self.delimiter):
            space = self.numbers.get(self.delimiter, self.numbers.get(" "))
            return None if space is None else [space]
        for form in (character, character.upper(), character.lower()):
            if all(letter in self.numbers for letter in form):
                return [self.numbers[letter] for letter in form]
        return None

    def lacks(self, characters: Iterable[str]) -> list[str]:
        return sorted(each for each in set(characters) if self.spell(each) is None)

    def encode(self, text: str) -> list[int]:
        """A character that it lacks becomes the unknown token, or without one is left out."""
        unknown = [self.numbers[self.unknown]] if self.unknown in self.numbers else []
        return [number for each in tidy(text) for number in self.spell(each) or unknown]

    def text_of(self, number: int) -> str:
        token = self.tokens[number]
        return (
            " " if token == self.delimiter else token.lower() if self.writes_lower_case else token
        )

    def tokenizer_files(self) -> dict[str, str]:
        settings = {
            "tokenizer_class": _CHARACTER_TOKENIZERS[0],
            "pad_token": self.blank,
            "unk_token": self.unknown,
            "bos_token": "<s>" if "<s>" in self.numbers else None,
            "eos_token": "</s>" if "</s>" in self.numbers else None,
            "word_delimiter_token": self.delimiter,
            "do_lower_case": self.writes_lower_case,
            "clean_up_tokenization_spaces": False,
        }
        files = {"vocab.json": self.numbers, "tokenizer_config.json": settings}
        return {
            name: json.dumps(each, ensure_ascii=False, indent=2) for name, each in files.items()
        }


def tidy(text: str) -> str:
    """With single spaces, and each accented letter as one character."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def _content(token: Any) -> Any:
    return token["content"] if isinstance(token, dict) else token
