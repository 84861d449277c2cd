"""What other models make of decoded audio: a recogniser's words and an embedding's voice."""

from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch

from dalsegno.data.columns import TRANSCRIPT_COLUMNS
from dalsegno.engine.contract.loss import Tally
from dalsegno.engine.load.loading import load_model
from dalsegno.errors import InputError, import_extra
from dalsegno.families.codec.config.waveform import WaveformEvaluateConfig
from dalsegno.families.codec.data.clips import Clip
from dalsegno.media.transcripts.normalization import normalized, scored_words


@runtime_checkable
class _Recognizer(Protocol):
    def transcribe(self, audio: np.ndarray, *, rate: int) -> Any: ...


@runtime_checkable
class _Embedder(Protocol):
    def embed(self, audio: np.ndarray, *, rate: int) -> np.ndarray: ...


class Downstream:
    """Both belong to other families, so they are known only by their methods."""

    def __init__(self, config: WaveformEvaluateConfig, rate: int, device: torch.device) -> None:
        self._config, self._rate, self._device = config, rate, device

    def score(self, tally: Tally, clip: Clip, decoded: np.ndarray, original: np.ndarray) -> None:
        if self._config.recognizer is not None:
            self._score_words(tally, clip, decoded, original)
        if self._config.embedding is not None:
            one, other = (self._embedder.embed(x, rate=self._rate) for x in (decoded, original))
            tally.add_scores("speaker_similarity", [float(one @ other)], better="max")

    def _score_words(
        self, tally: Tally, clip: Clip, decoded: np.ndarray, original: np.ndarray
    ) -> None:
        """A clip with no transcript of its own takes the recogniser's text of the original."""
        after, before = (
            self._recognizer.transcribe(each, rate=self._rate).text for each in (decoded, original)
        )
        transcript = clip.recording.item.label(*TRANSCRIPT_COLUMNS) if clip.is_whole else ""
        edits, words = _word_errors(transcript or before, after)
        tally.add_scores("wer", [edits], [words])
        if transcript:
            tally.add_mean("wer_of_original", *_word_errors(transcript, before))
        tally.add_column("reference", [transcript or before], is_target=True)
        tally.add_column("hypothesis", [after])

    @cached_property
    def _recognizer(self) -> _Recognizer:
        return self._load(self._config.recognizer, _Recognizer, "a speech recogniser")

    @cached_property
    def _embedder(self) -> _Embedder:
        return self._load(self._config.embedding, _Embedder, "a speaker embedding")

    def _load(self, name: str | None, kind: Any, wanted: str) -> Any:
        model = load_model(Path(str(name)))
        if not isinstance(model, kind):
            remedy = "Name a run, a model or transformers folder, or a Hub name, of that kind."
            raise InputError(f"it is not {wanted}", path=name, remedy=remedy)
        return model.to(self._device)


def _word_errors(reference: str, hypothesis: str) -> tuple[int, int]:
    """Edits, and the reference's words."""
    jiwer = import_extra("jiwer", extra="pretrained", purpose="Scoring transcripts")
    said, written = (scored_words(normalized(text)) for text in (reference, hypothesis))
    found = jiwer.process_words(" ".join(said), " ".join(written))
    return found.substitutions + found.deletions + found.insertions, len(said)
