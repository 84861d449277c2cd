"""Compares what another runtime writes with what the model itself would."""

import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch

from dalsegno.errors import DalsegnoError, InputError
from dalsegno.media.audio.synthetic_speech import Voice, speak

if TYPE_CHECKING:
    from dalsegno.families.speech.models.whisper import Whisper

logger = logging.getLogger(__name__)

REPORT = "Nothing was written. Please report this, with the model's config."
CHECKED_TOKENS = 8

_VOCABULARY_SIZES = (51_864, 51_865, 51_866)
_TOLERANCE = 0.5
"""Of a logit: rounding may tip a near tie."""


def require_usual_shape(model: "Whisper", runtime: str) -> None:
    settings = model.network.config
    is_usual = (
        settings.vocab_size in _VOCABULARY_SIZES
        and settings.max_source_positions == 1500
        and settings.encoder_ffn_dim == settings.decoder_ffn_dim == 4 * settings.d_model
    )
    if not is_usual:
        raise InputError(
            f"{runtime} assumes OpenAI's tokens and proportions, and this Whisper has others",
            path=model.location,
            remedy="Start from one of OpenAI's models, or use --format transformers.",
        )


def language_of(model: "Whisper") -> str:
    return model.text.language_code(model.language or "en")


def probe_audio(model: "Whisper") -> np.ndarray:
    """Vowels in one whole window, as runtimes pad a shorter clip in different ways."""
    vowels = speak("aeiou" * 2, Voice(120, 1), model.sample_rate, np.random.default_rng(0))
    return np.pad(vowels, (0, model.window_samples - len(vowels))).astype(np.float32)


@torch.no_grad()
def require_agreement(model: "Whisper", written: Sequence[int], runtime: str) -> None:
    """Each token that it wrote greedily for `probe_audio` must be the model's choice too."""
    text, generation = model.text, model.config.generation
    tokens = [token for token in written if token < text.end][:CHECKED_TOKENS]
    prompt = text.prompt(language_of(model), "transcribe")
    encoded = model.run(torch.from_numpy(probe_audio(model))[None]).output
    states = model.decoder_states(encoded, torch.tensor([prompt + tokens]))[0, len(prompt) - 1 :]
    logits = model.network.proj_out(states)[:, : text.end + 1]
    # Runtimes differ in what they forbid, so a token need only beat those that none does.
    allowed = logits.clone()
    for key in ("suppress_tokens", "begin_suppress_tokens"):
        allowed[:, [token for token in generation.get(key) or [] if token <= text.end]] = -torch.inf
    for place, token in enumerate(tokens or [text.end]):
        if not logits[place, token] >= allowed[place].max() - _TOLERANCE:
            cause = f"{runtime} writes {text.decode(tokens)!r} for a test sound, unlike the model"
            raise DalsegnoError(cause, remedy=REPORT)
    logger.info("The export agrees with the model in %s.", runtime)
