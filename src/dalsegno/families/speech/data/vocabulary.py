"""The characters or subwords that a CTC head writes."""

import json
import unicodedata
from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache
from itertools import groupby
from typing import Any, Self

from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from dalsegno.config.section import Section

_BLANK = "<pad>"
_UNKNOWN = "<unk>"
_DELIMITER = "|"
_WORD_START = "▁"
_CHARACTER_TOKENIZERS = ("Wav2Vec2CTCTokenizer", "Wav2Vec2Tokenizer")


class Vocabulary(Section):
    tokens: list[str]
    """One for each of the head's outputs."""
    blank: str = _BLANK
    unknown: str | None = _UNKNOWN
    delimiter: str = _DELIMITER
    """The token that stands for a space, also where a transcript holds it."""
    writes_lower_case: bool = False
    subwords: str | None = None
    """A `tokenizer.json` that cuts words up. The delimiter then begins each word's first token."""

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
        blank = _content(settings.get("pad_token", _BLANK))
        if "tokenizer.json" in files and kind not in _CHARACTER_TOKENIZERS:
            return cls._of_subwords(files["tokenizer.json"], blank, size)
        if "vocab.json" not in files or kind not in _CHARACTER_TOKENIZERS:
            return None
        token_ids = json.loads(files["vocab.json"])
        if settings.get("target_lang"):
            token_ids = token_ids[settings["target_lang"]]
        token_ids = json.loads(files.get("added_tokens.json", "{}")) | token_ids
        tokens = {int(n): _content(t) for n, t in settings.get("added_tokens_decoder", {}).items()}
        tokens |= {number: token for token, number in token_ids.items()}
        if blank not in tokens.values():
            return None
        return cls(
            tokens=[tokens.get(number, f"<unused{number}>") for number in range(size)],
            blank=blank,
            unknown=_content(settings.get("unk_token", _UNKNOWN)),
            delimiter=_content(settings.get("word_delimiter_token")) or _DELIMITER,
            writes_lower_case=settings.get("do_lower_case", False),
        )

    @classmethod
    def _of_subwords(cls, tokenizer_json: str, blank: str, size: int) -> Self | None:
        tokenizer = Tokenizer.from_str(tokenizer_json)
        tokens = [tokenizer.id_to_token(number) or f"<unused{number}>" for number in range(size)]
        if blank not in tokens or not any(token.startswith(_WORD_START) for token in tokens):
            return None
        return cls(tokens=tokens, blank=blank, delimiter=_WORD_START, subwords=tokenizer_json)

    def extended(self, characters: Iterable[str]) -> Self:
        """With these after its own tokens, in its letter case if it has only one."""
        letters = "".join(token for token in self.tokens if len(token) == 1)
        forms = set(characters)
        for fold in (str.lower, str.upper):
            if letters == fold(letters):
                forms = {fold(each) if len(fold(each)) == 1 else each for each in forms}
                break
        tokens, subwords = [*self.tokens, *sorted(forms)], self.subwords
        if subwords is not None:
            tokenizer = json.loads(subwords)
            known = tokenizer["model"]["vocab"]
            if isinstance(known, dict):
                known.update({token: number for number, token in enumerate(tokens)})
            else:  # a unigram model lists its pieces with their scores
                known += [[token, 0.0] for token in tokens[len(known) :]]
            subwords = json.dumps(tokenizer, ensure_ascii=False)
        return type(self)(**{**self.model_dump(), "tokens": tokens, "subwords": subwords})

    def extends(self, other: "Vocabulary") -> bool:
        """Whether it has all of the other's tokens, under the same ids."""
        return self.tokens[: len(other.tokens)] == other.tokens

    @property
    def has_subwords(self) -> bool:
        return self.subwords is not None

    @cached_property
    def token_ids(self) -> dict[str, int]:
        return {token: number for number, token in enumerate(self.tokens)}

    def spell(self, character: str) -> list[int] | None:
        """Its tokens in the same letter case, or else in the other."""
        if character in (" ", self.delimiter):
            space = self.token_ids.get(self.delimiter, self.token_ids.get(" "))
            return None if space is None else [space]
        for form in (character, character.upper(), character.lower()):
            if all(letter in self.token_ids for letter in form):
                return [self.token_ids[letter] for letter in form]
        return None

    def lacks(self, characters: Iterable[str]) -> list[str]:
        return sorted(each for each in set(characters) if self.spell(each) is None)

    def encode(self, text: str) -> list[int]:
        """A character that it lacks becomes the unknown token, or without one is left out."""
        unknown = [self.token_ids[self.unknown]] if self.unknown in self.token_ids else []
        encodings = [self.spell(each) for each in tidy(text)]
        if self.subwords is None:
            return [number for encoding in encodings for number in encoding or unknown]
        token_ids = []
        for is_known, run in groupby(encodings, bool):
            known = "".join(self.text_of(number) for encoding in run for number in encoding or ())
            cut = _tokenizer(self.subwords).encode(known, add_special_tokens=False).ids
            token_ids += cut if is_known else unknown
        return token_ids

    def text_of(self, number: int) -> str:
        token = self.tokens[number]
        if self.has_subwords:
            return token.replace(self.delimiter, " ")
        return (
            " " if token == self.delimiter else token.lower() if self.writes_lower_case else token
        )

    def tokenizer_files(self, tokenizer_class: str) -> dict[str, str]:
        settings: dict[str, Any] = {
            "tokenizer_class": tokenizer_class,
            "pad_token": self.blank,
            "unk_token": self.unknown,
            "bos_token": "<s>" if "<s>" in self.token_ids else None,
            "eos_token": "</s>" if "</s>" in self.token_ids else None,
            "clean_up_tokenization_spaces": False,
        }
        if tokenizer_class in _CHARACTER_TOKENIZERS:
            settings["word_delimiter_token"] = self.delimiter
            settings["do_lower_case"] = self.writes_lower_case
            files = {"vocab.json": json.dumps(self.token_ids, ensure_ascii=False, indent=2)}
        else:
            files = {"tokenizer.json": self.subwords or self._characters_as_subwords()}
        return {**files, "tokenizer_config.json": json.dumps(settings, ensure_ascii=False)}

    def _characters_as_subwords(self) -> str:
        texts = [
            self.text_of(number).replace(" ", _WORD_START) for number in self.token_ids.values()
        ]
        token_ids = dict(zip(texts, self.token_ids.values(), strict=True))
        tokenizer = Tokenizer(models.BPE(token_ids, [], unk_token=self.unknown))
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(_WORD_START, "never")
        tokenizer.decoder = decoders.Metaspace(_WORD_START, "never")
        return tokenizer.to_str()


@lru_cache(maxsize=4)
def _tokenizer(tokenizer_json: str) -> Tokenizer:
    return Tokenizer.from_str(tokenizer_json)


def tidy(text: str) -> str:
    """With single spaces, and each accented letter as one character."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def _content(token: Any) -> Any:
    return token["content"] if isinstance(token, dict) else token
