"""Turns captions into the transformer's tokens."""

import os
import re
import unicodedata
from collections.abc import Iterable

import torch
from tokenizers import Encoding, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers
from torch import Tensor

from dalsegno.errors import InputError
from dalsegno.media.text import composed


def tidy_caption(text: str) -> str:
    """One line with single spaces. Half a surrogate pair, which JSON can hold, becomes `?`."""
    return " ".join(composed(text.encode(errors="replace").decode()).split())


def words_of(text: str) -> list[str]:
    return re.findall(r"\w+", unicodedata.normalize("NFKC", text).lower())


def train_tokenizer(captions: Iterable[str], size: int) -> Tokenizer:
    """A lower-case BPE over bytes, so that no prompt has an unknown character."""
    # Once its thread pool has run, the library warns in every data worker that is forked.
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.NFKC(), normalizers.Replace("’", "'"), normalizers.Lowercase()]
    )
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size, initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator(captions, trainer)
    return tokenizer


def id_limit(tokenizer: Tokenizer) -> int:
    """One more than the largest id. Ids may have gaps."""
    return max(tokenizer.get_vocab().values(), default=0) + 1


class CaptionTokens:
    """Captions at a fixed length. Padding at position p is the token `vocabulary_size + p`."""

    def __init__(
        self, tokenizer: Tokenizer, vocabulary_size: int, length: int, *, for_encoder: bool = False
    ) -> None:
        """`for_encoder` adds the start and end tokens that a text encoder expects."""
        self.tokenizer = tokenizer
        self.vocabulary_size = vocabulary_size
        self.length = length
        self.are_for_encoder = for_encoder

    def ids(self, caption: str) -> list[int]:
        """All of the caption's tokens."""
        return self._marked(self._encode(caption))

    def padded(self, caption: str) -> Tensor:
        """(length,), cut short if need be."""
        encoding = self._encode(caption)
        marks = len(self._marked(encoding)) - len(encoding)
        encoding.truncate(max(self.length - marks, 1))
        ids = self._marked(encoding)[: self.length]
        padding = range(self.vocabulary_size + len(ids), self.vocabulary_size + self.length)
        return torch.tensor([*ids, *padding])

    def text(self, padded: Tensor) -> str:
        ids = [each for each in padded.tolist() if each < self.vocabulary_size]
        return self.tokenizer.decode(ids).strip()

    def _encode(self, caption: str) -> Encoding:
        try:
            return self.tokenizer.encode(tidy_caption(caption), add_special_tokens=False)
        except Exception as error:  # the library raises nothing more specific
            raise InputError(
                f"the tokenizer cannot encode {caption!r}: {error}",
                remedy="Use a tokenizer that has a token for unknown text.",
            ) from error

    def _marked(self, encoding: Encoding) -> list[int]:
        # An empty prompt stays empty, like the captions that training drops.
        if self.are_for_encoder and len(encoding):
            encoding = self.tokenizer.post_process(encoding)
        return encoding.ids
