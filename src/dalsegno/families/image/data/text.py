"""Turns captions into the transformer's tokens."""

import os
from collections.abc import Iterable

import torch
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers
from torch import Tensor

from dalsegno.errors import InputError
from dalsegno.families.image.data.caption_lists import tidy_caption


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

    def __init__(self, tokenizer: Tokenizer, vocabulary_size: int, length: int) -> None:
        self.tokenizer = tokenizer
        self.vocabulary_size = vocabulary_size
        self.length = length

    def ids(self, caption: str) -> list[int]:
        """All of the caption's tokens, with none added."""
        try:
            return self.tokenizer.encode(tidy_caption(caption), add_special_tokens=False).ids
        except Exception as error:  # the library raises nothing more specific
            raise InputError(
                f"the tokenizer cannot encode {caption!r}: {error}",
                remedy="Use a tokenizer that has a token for unknown text.",
            ) from error

    def padded(self, caption: str) -> Tensor:
        """(length,), cut short if need be."""
        ids = self.ids(caption)[: self.length]
        padding = range(self.vocabulary_size + len(ids), self.vocabulary_size + self.length)
        return torch.tensor([*ids, *padding])

    def text(self, padded: Tensor) -> str:
        ids = [each for each in padded.tolist() if each < self.vocabulary_size]
        return self.tokenizer.decode(ids).strip()
