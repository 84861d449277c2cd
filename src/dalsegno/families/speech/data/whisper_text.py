"""Whisper's tokens: the prompt that sets language and task, and the text that follows it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from dalsegno.errors import InputError, suggest
from dalsegno.families.speech.data.vocabulary import tidy
from dalsegno.media.transcripts.languages import find_language, language_code
from dalsegno.media.transcripts.spacing import is_unspaced
from dalsegno.media.transcripts.style import MARKS
from dalsegno.pretrained.library import import_transformers

_GPT2_END = 50_256
"""Only the Whispers that know English alone have GPT-2's tokens, which end here."""
_TIMESTAMPS_IN_A_SECOND = 50
_LAST_TIMESTAMP = 1500
SENTENCE_ENDS = frozenset(".?!")


class WhisperText:
    """`generation` is the content of `generation_config.json`."""

    def __init__(
        self, tokenizer: Any, generation: Mapping[str, Any], positions: int, size: int
    ) -> None:
        self._tokenizer = tokenizer
        added = {t.content: n for n, t in tokenizer.get_added_tokens_decoder().items()}
        self.start, self.end = added["<|startoftranscript|>"], added["<|endoftext|>"]
        self.no_speech = added.get("<|nospeech|>", added.get("<|nocaptions|>"))
        self._no_timestamps = added["<|notimestamps|>"]
        self.tasks = {task: added[f"<|{task}|>"] for task in ("transcribe", "translate")}
        is_multilingual = generation.get("is_multilingual") is not False and self.end != _GPT2_END
        codes = _language_tables().LANGUAGES if is_multilingual else ()
        self.languages = {code: added[f"<|{code}|>"] for code in codes if f"<|{code}|>" in added}
        """Empty for a model that knows only English."""
        self.positions = positions
        self.prompt_length = 4 if self.languages else 2
        self.most_tokens = positions - self.prompt_length
        """With the closing one."""
        self.has_timestamps = size > self._no_timestamps + 1 + _LAST_TIMESTAMP
        spelled = {mark: tokenizer.encode(mark, add_special_tokens=False).ids for mark in MARKS}
        self.marks = {tokens[0]: mark for mark, tokens in spelled.items() if len(tokens) == 1}
        """The punctuation marks that are one token, with the full stop first."""

    def language_code(self, language: str) -> str:
        """From a code, a name, or a locale such as `pt-BR`."""
        names, known = _language_tables().TO_LANGUAGE_CODE, self.languages or ["en"]
        plain = language.strip("<|> ").lower()
        code = plain if plain in known else find_language(names.get(plain, plain), known)
        if code is None:
            # A real language is no slip of the pen for one whose code looks like it.
            hint = "" if language_code(plain) else suggest(plain, [*known, *names])
            raise InputError(
                f"the model does not know the language {language!r}",
                remedy=f"Name a related one that it knows. {hint}".strip(),
            )
        return code

    def prompt(self, language: str | None, task: str) -> list[int]:
        """With no language, its place holds the starting token until it is detected."""
        if not self.languages:
            return [self.start, self._no_timestamps]
        spoken = self.start if language is None else self.languages[language]
        return [self.start, spoken, self.tasks[task], self._no_timestamps]

    def timestamp(self, seconds: float) -> int:
        number = min(round(seconds * _TIMESTAMPS_IN_A_SECOND), _LAST_TIMESTAMP)
        return self._no_timestamps + 1 + number

    def read_prompt(self, tokens: Iterable[int | None]) -> dict[str, str]:
        """The `language` and the `task` that these tokens ask for, where they do."""
        if not self.languages:
            return {}
        given, tables = set(tokens), {"language": self.languages, "task": self.tasks}
        return {
            key: name for key, table in tables.items() for name in table if table[name] in given
        }

    def encode(self, text: str) -> list[int]:
        """With the space that Whisper writes first."""
        self._tokenizer.encode_special_tokens = True  # as plain text; a copy forgets this
        return self._tokenizer.encode(f" {tidy(text)}", add_special_tokens=False).ids

    def tokenizations(self, term: str) -> list[list[int]]:
        """Its tokens inside a text: after a space and, in a script that has none, without."""
        bare = self._tokenizer.encode(tidy(term), add_special_tokens=False).ids
        return [self.encode(term), bare] if is_unspaced(term[:1]) else [self.encode(term)]

    def piece_of(self, token: int) -> str:
        """As the tokenizer lists it, with a printable character for each byte."""
        return self._tokenizer.id_to_token(token)

    def decode(self, tokens: Sequence[int]) -> str:
        return self._tokenizer.decode([token for token in tokens if token < self.end])

    def spans(self, tokens: Sequence[int]) -> Iterator[tuple[str, int, int]]:
        """Text, with its first token and the one after its last. A character may take several."""
        first = 0
        for last in range(1, len(tokens) + 1):
            text = self.decode(tokens[first:last])
            if not text.endswith("\ufffd") or last == len(tokens):
                yield text, first, last
                first = last


def _language_tables() -> Any:
    return import_transformers().models.whisper.tokenization_whisper
