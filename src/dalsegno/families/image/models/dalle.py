"""A trained DALL-E, with its VQGAN and its tokenizer: captions to pictures."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from tokenizers import Tokenizer

from dalsegno.engine.contract.model import Model
from dalsegno.engine.contract.modules import Frozen
from dalsegno.engine.load.loading import is_stored_model, load_model
from dalsegno.engine.randomness import keyed_rng, seeded
from dalsegno.errors import InputError
from dalsegno.families.image.config.dalle import DalleConfig
from dalsegno.families.image.data.text import CaptionTokens, words_of
from dalsegno.families.image.data.tokenizer_files import parse_tokenizer_json
from dalsegno.families.image.models.vqgan import PictureLike, Vqgan, to_signal
from dalsegno.families.image.networks.sampling import (
    DRAW_LIMIT,
    Sampling,
    complete_text,
    require,
    sample_codes,
)
from dalsegno.families.image.networks.transformer import Transformer
from dalsegno.messages import ProgressTimer
from dalsegno.pretrained.text import TextEncoder
from dalsegno.pretrained.vision import Clip

logger = logging.getLogger(__name__)

TOKENIZER_FILE = "tokenizer.json"
_USUAL_GUIDANCE = 3.0
_CANDIDATES_PER_PICTURE = 4


class Generated(NamedTuple):
    """One picture from `Dalle.generate`."""

    caption: str
    """The prompt, or what the model completed it to."""
    pixels: np.ndarray
    """(size, size, 3) uint8"""
    codes: np.ndarray
    """(grid, grid)"""
    clip_cosine: float | None = None


class Dalle(Model):
    """Draws pictures for captions. It holds its VQGAN, its tokenizer and any text encoder.

    >>> dalle = dalsegno.load("runs/dalle")
    >>> hearts, faces = dalle.generate("red heart", "grinning face")
    """

    config: DalleConfig

    def __init__(self, config: DalleConfig, tokenizer: Tokenizer) -> None:
        super().__init__(config)
        encoder = config.text_encoder
        self.tokens = CaptionTokens(
            tokenizer,
            config.vocabulary_size,
            config.transformer.text_length,
            for_encoder=encoder is not None,
        )
        self.transformer = Transformer(config)
        with seeded("vqgan"):  # so that an untrained one is the same in every run
            self.vqgan = Frozen(Vqgan(config.vqgan))
        self.text_encoder = Frozen(TextEncoder(encoder.layout)) if encoder else None

    def extra_files(self) -> Mapping[str, bytes]:
        return {TOKENIZER_FILE: self.tokens.tokenizer.to_str().encode()}

    @classmethod
    def rebuild(cls, config: DalleConfig, files: Mapping[str, bytes]) -> Self:
        text = files.get(TOKENIZER_FILE, b"").decode(errors="replace")
        return cls(config, parse_tokenizer_json(text, TOKENIZER_FILE))

    def usage(self) -> Sequence[str]:
        prompts = () if self.is_unconditional else ("a prompt",)
        return ("image", "generate", "MODEL", *prompts, "--out", "generated")

    @property
    def is_unconditional(self) -> bool:
        """Whether it learned from pictures without captions, and so takes no prompt."""
        return self.config.words == ""

    @property
    def usual_sampling(self) -> Sampling:
        """The temperature and guidance that `generate` takes by default."""
        guidance = self.config.generate.guidance
        if guidance is None:
            is_guided = self.config.caption_dropout and not self.is_unconditional
            guidance = _USUAL_GUIDANCE if is_guided else 1.0
        return Sampling(temperature=self.config.generate.temperature, guidance=guidance)

    def generate(
        self,
        *prompts: str,
        count: int = 4,
        seed: int = 0,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float = 1.0,
        guidance: float | None = None,
        prime: PictureLike | None = None,
        prime_share: float = 0.4375,
        complete: bool = False,
        clip: str | None = None,
        candidates: int | None = None,
        batch_size: int = 16,
    ) -> list[list[Generated]]:
        """`count` pictures for each prompt. `dalsegno image generate --help` has the options.

        >>> (row,) = dalle.generate("red heart", count=2, seed=1)
        >>> PIL.Image.fromarray(row[0].pixels).save("heart.png")
        """
        temperature = self.usual_sampling.temperature if temperature is None else temperature
        guidance = self.usual_sampling.guidance if guidance is None else guidance
        sampling = Sampling(temperature, top_k, top_p, guidance)
        if candidates is None:
            candidates = count * (_CANDIDATES_PER_PICTURE if clip else 1)
        elif clip is None:
            raise InputError("there is nothing to rank candidates with", remedy="Name a --clip.")
        require(count > 0 and batch_size > 0, "the count or the batch size", "1 or more")
        require(candidates >= count, "the number of candidates", f"at least the count, {count}")
        require(0 <= prime_share <= 1, "the primed share", "from 0 to 1")
        if complete and self.text_encoder is not None:
            raise InputError(
                "a model with a text encoder does not learn to write captions",
                remedy="Leave out --complete.",
            )
        if self.is_unconditional:
            if any(prompts):
                logger.warning("The model learned from no captions, so it ignores prompts.")
            prompts = ("",) * max(len(prompts), 1)
        self._warn_about(prompts, guidance)
        ranker = Clip(clip).to(self.device) if clip else None
        first_codes = None
        if prime is not None:
            codes = self.vqgan.network.encode(prime).flatten()
            first_codes = codes[: int(prime_share * len(codes))]

        made: list[Generated] = []
        jobs = [(prompt, number) for prompt in prompts for number in range(candidates)]
        timer = ProgressTimer()
        for start in range(0, len(jobs), batch_size):
            captions, numbers = zip(*jobs[start : start + batch_size], strict=True)
            keys = [(seed, number) for number in numbers]
            batch = self.draw(captions, keys, sampling, first_codes, complete=complete)
            made += batch if ranker is None else self._scored(batch, ranker)
            if timer.is_due():
                logger.info("Made %d of %d pictures.", len(made), len(jobs))
        rows = [made[start : start + candidates] for start in range(0, len(made), candidates)]
        return [sorted(row, key=lambda each: -(each.clip_cosine or 0))[:count] for row in rows]

    @torch.no_grad()
    def draw(
        self,
        captions: Sequence[str],
        keys: Sequence[tuple[int, int]],
        sampling: Sampling,
        first_codes: torch.Tensor | None = None,
        *,
        complete: bool = False,
    ) -> list[Generated]:
        """One batch: a picture for each caption, from the random numbers that its key names."""
        grid = self.config.vqgan.grid_size
        numbers = [
            keyed_rng(*key).integers(DRAW_LIMIT, size=self.transformer.positions) for key in keys
        ]
        draws = torch.from_numpy(np.stack(numbers)).to(self.device)
        code_draws, text_draws = draws.split([grid**2, self.tokens.length], dim=1)
        text = torch.stack([self.tokens.padded(caption) for caption in captions]).to(self.device)
        if complete:
            text = complete_text(self.transformer, text, text_draws, sampling)
            captions = [self.tokens.text(row) for row in text]
        first = text[:, :0] if first_codes is None else first_codes.expand(len(text), -1)
        if self.text_encoder is not None:
            text = torch.stack([self.text_features(row) for row in text])
        codes = sample_codes(self.transformer, text, first, code_draws, sampling)
        codes = codes.view(-1, grid, grid)
        pictures = zip(captions, self.vqgan.network.decode(codes), codes.cpu().numpy(), strict=True)
        return [Generated(*each) for each in pictures]

    def text_features(self, padded: torch.Tensor) -> torch.Tensor:
        """One caption's (length,) tokens as the text encoder's (length, width) features."""
        assert self.text_encoder is not None
        ids = padded[padded < self.config.vocabulary_size]
        return self.text_encoder(ids.to(self.device), self.tokens.length)

    def _scored(self, batch: list[Generated], ranker: Clip) -> list[Generated]:
        pixels = torch.from_numpy(np.stack([each.pixels for each in batch])).to(self.device)
        cosines = ranker(to_signal(pixels), [each.caption for each in batch]).tolist()
        return [each._replace(clip_cosine=c) for each, c in zip(batch, cosines, strict=True)]

    def _warn_about(self, prompts: Sequence[str], guidance: float) -> None:
        if guidance != 1 and not self.config.caption_dropout:
            logger.warning("The model was trained without caption dropout, which guidance needs.")
        known = set((self.config.words or "").split())
        unseen = dict.fromkeys(each for each in words_of(" ".join(prompts)) if each not in known)
        if known and unseen and self.text_encoder is None:
            logger.warning("No training caption has these words: %s.", ", ".join(unseen))
        for prompt in prompts:
            if len(self.tokens.ids(prompt)) > self.tokens.length:
                logger.warning(
                    "The model reads %d tokens, so a prompt is cut to %r.",
                    self.tokens.length,
                    self.tokens.text(self.tokens.padded(prompt)),
                )


def load_vqgan(path: Path) -> Vqgan:
    """A VQGAN, or the one inside a DALL-E model."""
    model = load_model(path)
    if isinstance(model, Dalle):
        return model.vqgan.network
    if not isinstance(model, Vqgan):
        raise InputError(
            "it holds neither a VQGAN nor a DALL-E model",
            path=path,
            remedy="Name a run of image/vqgan.",
        )
    return model


def load_text_encoder(name: str) -> TextEncoder:
    """A public text model, or the one inside a DALL-E model."""
    holder = encoder_holder(name)
    if holder is None or holder.text_encoder is None:
        return TextEncoder.named(name)
    return holder.text_encoder.network


def encoder_holder(name: str) -> Dalle | None:
    """The DALL-E model that `text.encoder` names, if it names a model of ours."""
    if not is_stored_model(Path(name)):
        return None
    model = load_model(Path(name))
    if not isinstance(model, Dalle) or model.text_encoder is None:
        raise InputError(
            "it holds no text encoder",
            path=name,
            remedy="Name a text model, or a DALL-E model that was trained with one.",
        )
    return model
