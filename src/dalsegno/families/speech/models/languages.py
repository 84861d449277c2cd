"""Finds the language of transcribed clips that do not state one."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from dalsegno.data.audio import Recording
from dalsegno.data.item import Item
from dalsegno.families.speech.models.whisper import Whisper
from dalsegno.media.transcripts.style import has_case

_CLIPS_SAMPLED = 16
_CANDIDATES = 3
_TOKENS_READ = 48
_DECISIVE = 10.0
"""In nats. An accent or a very short clip makes another language likelier by less."""


@torch.no_grad()
def detect_language(model: Whisper, corpus: Sequence[Item], columns: tuple[str, ...]) -> str | None:
    """The one under which Whisper finds a sample's audio and transcripts likeliest.

    None, if any clip is clearly in another. Audio alone would often take an accent for a language.
    """
    codes, tokens = list(model.text.languages), list(model.text.languages.values())
    rows = np.unique(np.linspace(0, len(corpus) - 1, _CLIPS_SAMPLED).round().astype(int))
    items = [corpus[row] for row in rows.tolist()]
    encoded = [_encode(model, Recording(item)) for item in items]
    opening = torch.tensor([[model.text.start]], device=model.device)
    logits = torch.cat([model.logits(each, opening)[:, 0] for each in encoded])
    by_ear = logits[:, tokens].log_softmax(1)
    common = by_ear.sum(0).argsort(descending=True)[:_CANDIDATES].tolist()
    scores = torch.full(by_ear.shape, -torch.inf)
    for row, item in enumerate(items):
        for number in {*common, int(by_ear[row].argmax())}:
            by_text = _log_likelihood(model, encoded[row], item.label(*columns), codes[number])
            scores[row, number] = float(by_ear[row, number] + by_text)
    best = int(scores.sum(0).argmax())
    return codes[best] if (scores.amax(1) - scores[:, best]).max() < _DECISIVE else None


def _encode(model: Whisper, recording: Recording) -> Tensor:
    waveform = recording.read_crop(model.sample_rate, 0, model.window_samples)
    return model.run(torch.from_numpy(waveform)[None].to(model.device)).output


def _log_likelihood(model: Whisper, encoded: Tensor, transcript: str, language: str) -> Tensor:
    text = model.text
    written = text.encode(transcript if has_case(transcript) else transcript.capitalize())
    tokens = [*text.prompt(language, model.task), *written[:_TOKENS_READ]][: text.positions]
    row = torch.tensor([tokens], device=model.device)
    log_probabilities = model.logits(encoded, row[:, :-1]).log_softmax(-1)
    return log_probabilities.gather(2, row[:, 1:, None])[:, text.prompt_length - 1 :].sum()
