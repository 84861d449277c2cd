"""Transcription by CTC: a character, a subword or a blank for each frame of any encoder."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from dalsegno.engine.export import OnnxGraph
from dalsegno.families.speech.data.vocabulary import Vocabulary
from dalsegno.families.speech.models.base import Backbone, checked_lengths
from dalsegno.families.speech.models.headed import HeadedConfig, HeadedModel, with_shared_rows
from dalsegno.families.speech.models.pretrained_encoder import PretrainedEncoder
from dalsegno.families.speech.models.recognizer import Recognizer
from dalsegno.families.speech.models.transcribing.ctc_decoder import CtcDecoder
from dalsegno.families.speech.models.transcribing.transcriber import Search
from dalsegno.families.speech.models.transcript import Piece, Word, words_of
from dalsegno.families.speech.networks.features import SAMPLE_RATE
from dalsegno.media.audio.streams import windows
from dalsegno.pretrained.holder import HuggingFaceModel, public_provenance
from dalsegno.pretrained.library import reading
from dalsegno.pretrained.networks import read_files
from dalsegno.pretrained.speech.base import read_ctc_head
from dalsegno.pretrained.speech.languages import load_language

_ADDED_TOKEN_PENALTY = 8.0
_CLIP_SECONDS = 30
_WINDOW_SECONDS = 16
"""Of a longer recording. It is near the length of the utterances that such models learn from."""
_CONTEXT_SECONDS = 2
"""At each edge of a window of a long recording. It is heard, and its frames are not used."""


class CtcConfig(HeadedConfig):
    vocabulary: Vocabulary


class CtcRecognizer(HeadedModel, Recognizer):
    """Its head writes characters or subwords.

    >>> dalsegno.load("facebook/wav2vec2-base-960h").transcribe("talk.flac").text
    """

    config: CtcConfig
    head: nn.Linear

    def __init__(self, config: CtcConfig, encoder: Backbone | None = None) -> None:
        super().__init__(config, encoder)
        vocabulary = config.vocabulary
        self.head = nn.Linear(self.state_widths[-1], len(vocabulary.tokens))
        self.blank = vocabulary.token_ids[vocabulary.blank]
        self.longest_clip = _CLIP_SECONDS * SAMPLE_RATE

    @classmethod
    def from_transformers(cls, folder: Path, settings: Mapping[str, Any], name: str) -> Any:
        """Without a tokenizer of characters or subwords beside it, it is only an encoder."""
        architecture = settings["architectures"][0]
        encoder, network = PretrainedEncoder.read_inside(architecture, folder, settings, name)
        with reading(name, "Save the model and its tokenizer again."):
            files = read_files(folder, HuggingFaceModel.sidecars)
            files = load_language(network, folder, files, name)
            head = read_ctc_head(network, encoder.config)
            vocabulary = Vocabulary.of_tokenizer(files, head.out_features)
            if vocabulary is None:
                return encoder
            model = cls(CtcConfig(encoder=encoder.config, vocabulary=vocabulary), encoder)
        model.head = head
        model.provenance = public_provenance(model, "speech/ctc", name)
        return model.eval()

    def logits(self, waveforms: Tensor, lengths: Tensor | None = None) -> Tensor:
        """(batch, samples) -> (batch, frames, tokens). `frames(length)` of each row are real.

        >>> path = recognizer.logits(waveforms)[0].argmax(-1)
        >>> recognizer.words_on_path(path.tolist())
        """
        counts = checked_lengths(waveforms, lengths)
        return self.head(self.run(waveforms, counts).output[:, : self.frames(max(counts))])

    def decoder(self, search: Search) -> CtcDecoder:
        return CtcDecoder(self, search)

    def log_probabilities(self, blocks: Iterable[np.ndarray]) -> Iterator[Tensor]:
        """Consecutive (frames, tokens) on the CPU, for blocks of 16 kHz samples of any length."""
        clips = (window.values for window in windows(blocks, self.longest_clip))
        opening = list(islice(clips, 2))
        if len(opening) == 1:
            yield from self.clip_log_probabilities([torch.from_numpy(opening[0])])
            return
        context = _CONTEXT_SECONDS * SAMPLE_RATE // self.hop * self.hop
        size = _WINDOW_SECONDS * SAMPLE_RATE // self.hop * self.hop
        if self.fills_windows:  # Whisper pays for a whole clip, however little it holds
            size = self.longest_clip // self.hop * self.hop - 2 * context
        for window in windows(chain(opening, clips), size, context):
            (scores,) = self.clip_log_probabilities([torch.from_numpy(window.values)])
            first = window.before // self.hop
            yield scores[first : first + size // self.hop] if window.after else scores[first:]

    def words_on_path(self, path: Iterable[int], probabilities: Sequence[float] = ()) -> list[Word]:
        """From each frame's token. With their `probabilities`, the words have scores."""
        pieces, frame, seconds = [], 0, self.hop / SAMPLE_RATE
        for number, repeats in groupby(path):
            start, frame = frame, frame + sum(1 for _ in repeats)
            if number != self.blank:
                text = self.config.vocabulary.text_of(number)
                score = max(probabilities[start:frame], default=1.0)
                pieces.append(Piece(text, start * seconds, frame * seconds, score))
        return words_of(pieces)

    def head_weights_from(self, origin: Self) -> Mapping[str, Tensor]:
        """The rows of the characters that both have, in either letter case."""
        own, other = self.config.vocabulary, origin.config.vocabulary
        theirs, rows = origin.head.state_dict(), {}
        if own.extends(other):
            # Each added character begins as a less likely blank, so no output changes.
            sources = [*range(len(other.tokens))]
            sources += [origin.blank] * (len(own.tokens) - len(sources))
            weights = {name: each[sources] for name, each in theirs.items()}
            weights["bias"][len(other.tokens) :] -= _ADDED_TOKEN_PENALTY
            return weights
        for number, token in enumerate(own.tokens):
            token_ids = other.spell(" " if token == own.delimiter else token) or []
            if number == self.blank:
                rows[number] = origin.blank
            elif len(token_ids) == 1:
                rows[number] = token_ids[0]
        return {
            name: with_shared_rows(each, theirs[name], rows)
            for name, each in self.head.state_dict().items()
        }

    def save_pretrained(self, folder: Path) -> None:
        vocabulary = self.config.vocabulary
        settings = {
            "vocab_size": len(vocabulary.tokens),
            "pad_token_id": self.blank,
            "bos_token_id": vocabulary.token_ids.get("<s>"),
            "eos_token_id": vocabulary.token_ids.get("</s>"),
        }
        architecture = self.exported_encoder().architecture
        weights = self.head.state_dict(prefix=f"{architecture.ctc_head}.")
        files = vocabulary.tokenizer_files(architecture.ctc_tokenizer)
        self.save_with_head(folder, "ctc", weights, settings, files)

    def onnx_graphs(self) -> Mapping[str, OnnxGraph]:
        def logits(waveforms: Tensor) -> Tensor:
            frames = torch.arange(self.frames(waveforms.shape[1]))
            return self.head(self.run(waveforms).output[:, frames])

        vocabulary = self.config.vocabulary
        texts = [vocabulary.text_of(number) for number in range(len(vocabulary.tokens))]
        metadata = {"tokens": json.dumps(texts, ensure_ascii=False), "blank": self.blank}
        return {"model": self.onnx_graph(logits, "logits", self.logits, **metadata)}

    @torch.no_grad()
    def clip_log_probabilities(self, clips: Sequence[Tensor]) -> list[Tensor]:
        """(frames, tokens) on the CPU, for each of a batch of (samples,)."""
        lengths = [len(clip) for clip in clips]
        waveforms = pad_sequence(list(clips), batch_first=True).to(self.device)
        rows = self.head(self.run(waveforms, lengths).output).float().log_softmax(-1).cpu()
        return [row[: self.frames(length)] for row, length in zip(rows, lengths, strict=True)]
