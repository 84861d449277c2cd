"""Reads a `tokenizer.json`, a CLIP merges file or a YouTokenToMe model into `tokenizers`."""

import gzip
import re
import zlib
from pathlib import Path

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

from dalsegno.errors import InputError
from dalsegno.media.text import read_text

_REMEDY = "Give a tokenizer.json, CLIP's merges file or a YouTokenToMe model."
_MOST_UNPACKED_BYTES = 64 << 20
_LONGEST_TOKEN = 1000

_CLIP_MERGES = 48_894
_CLIP_PIECES = r"'s|'t|'re|'ve|'m|'ll|'d|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+"
_WORD_END = "</w>"
# The commonest of the repairs that CLIP makes with ftfy and by unescaping HTML twice.
_CLIP_REPAIRS = {
    "&(amp;){1,2}": "&",
    "&quot;|[“”]": '"',
    "&#39;|&apos;|[‘’]": "'",
    "&lt;": "<",
    "&gt;": ">",
    "&nbsp;": " ",
}

# With spaces, which no token of a word can hold.
_YOUTOKENTOME_SPECIALS = ("< unknown >", "< pad >", "< start >", "< end >")


def read_tokenizer(path: Path) -> Tokenizer:
    """The format is told from the content."""
    text = _unpacked(path) if path.suffix.lower() == ".gz" else read_text(path)
    if text.lstrip().startswith("{"):
        return parse_tokenizer_json(text, path)
    lines = [(number, line.split()) for number, line in enumerate(text.split("\n"), start=1)]
    lines = [(number, words) for number, words in lines if words]
    if lines and re.fullmatch(r"\d+ \d+", " ".join(lines[0][1]), re.ASCII):
        return _youtokentome(lines, path)
    return _clip(lines, path)


def parse_tokenizer_json(text: str, path: Path | str) -> Tokenizer:
    try:
        tokenizer = Tokenizer.from_str(text)
    except Exception as error:  # the library raises nothing more specific
        raise InputError(f"it is not a tokenizer: {error}", path=path, remedy=_REMEDY) from error
    tokenizer.no_padding()
    tokenizer.no_truncation()
    if isinstance(tokenizer.model, models.BPE):
        tokenizer.model.dropout = None  # it draws from a generator that cannot be seeded
    return tokenizer


def _unpacked(path: Path) -> str:
    try:
        with gzip.open(path) as file:
            content = file.read(_MOST_UNPACKED_BYTES + 1)
        if len(content) > _MOST_UNPACKED_BYTES:
            raise ValueError(f"it holds more than {_MOST_UNPACKED_BYTES >> 20} MiB")
        return content.decode("utf-8-sig")
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise InputError(f"it cannot be unpacked: {error}", path=path, remedy=_REMEDY) from error


def _clip(lines: list[tuple[int, list[str]]], path: Path) -> Tokenizer:
    if lines and "#version" in "".join(lines[0][1]):
        lines = lines[1:]
    # Sorted by code point, the byte symbols are in CLIP's order: the printable ones first.
    symbols = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokens = [*symbols, *(symbol + _WORD_END for symbol in symbols)]
    known = set(tokens)
    merges = []
    for number, words in lines[:_CLIP_MERGES]:
        if len(words) != 2 or not known.issuperset(words):
            raise InputError(
                "it is not a merge of two earlier tokens", path=path, line=number, remedy=_REMEDY
            )
        merges.append((words[0], words[1]))
        tokens.append("".join(words))
        known.add(tokens[-1])
    if not any(right.endswith(_WORD_END) for _, right in merges):
        raise InputError(f"none of its merges ends in {_WORD_END}", path=path, remedy=_REMEDY)
    tokens += ["<|startoftext|>", "<|endoftext|>"]
    vocabulary = {token: number for number, token in enumerate(tokens)}

    tokenizer = Tokenizer(models.BPE(vocabulary, merges, end_of_word_suffix=_WORD_END))
    repairs = [normalizers.Replace(Regex(old), new) for old, new in _CLIP_REPAIRS.items()]
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.NFC(), *repairs, normalizers.Lowercase()]
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(_CLIP_PIECES), behavior="removed", invert=True),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.Sequence([decoders.ByteLevel(), decoders.Replace(_WORD_END, " ")])
    return tokenizer


def _youtokentome(lines: list[tuple[int, list[str]]], path: Path) -> Tokenizer:
    """`n m`; n lines `codepoint id`; m lines `left right merged`; the four special ids."""
    tokens: dict[int, str] = {}
    merges = []
    number = lines[0][0]
    try:
        characters, rules = map(int, lines[0][1])
        if len(lines) != characters + rules + 2:
            raise ValueError(f"it should have {characters + rules + 2} lines, not {len(lines)}")
        for position, line in enumerate(lines[1:]):
            number, values = line[0], [int(word) for word in line[1]]
            if position < characters:
                code_point, token_id = values
                new = [(token_id, chr(code_point).encode().decode())]  # refuses a surrogate
            elif position < characters + rules:
                left, right, token_id = values
                merges.append((tokens[left], tokens[right]))
                new = [(token_id, tokens[left] + tokens[right])]
            else:
                specials = zip(values, _YOUTOKENTOME_SPECIALS, strict=True)
                new = [(each, name) for each, name in specials if each != -1]
            for token_id, token in new:
                if token_id in tokens or not 0 <= token_id < 2**31 or len(token) > _LONGEST_TOKEN:
                    raise ValueError(f"token {token_id} is repeated, out of range or too long")
                tokens[token_id] = token
        vocabulary = {token: token_id for token_id, token in tokens.items()}
        if len(vocabulary) < len(tokens) or _YOUTOKENTOME_SPECIALS[0] not in vocabulary:
            raise ValueError("two tokens have the same text, or none stands for unknown text")
    except (ValueError, KeyError, OverflowError) as error:
        reason = f"no earlier line defines token {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"it is not a YouTokenToMe model: {reason}", path=path, line=number, remedy=_REMEDY
        ) from error

    unknown = _YOUTOKENTOME_SPECIALS[0]
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, unk_token=unknown, fuse_unk=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    )
    tokenizer.decoder = decoders.Metaspace()
    return tokenizer
