"""wav2vec 2.0, HuBERT, WavLM and Whisper's encoder, as the transformers library builds them."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from dalsegno.nn.hugging_face import import_transformers
from dalsegno.nn.teachers.base import Layout, SpeechStates, Teacher, lengths_or_full
from dalsegno.nn.transformer import length_mask
from dalsegno.nn.whisper_features import WhisperLogMel

# When it is fine-tuned, every layer must run in every pass, and the recipe owns any masking.
_PLAIN = {"layerdrop": 0.0, "mask_time_prob": 0.0, "mask_feature_prob": 0.0}


class Wav2Vec2Teacher(Teacher):
    """wav2vec 2.0, HuBERT or WavLM. `teacher_weights` gives its weights.

    Each clip is standardised alone. The group norm of a Base model still sees any padding.

    >>> teacher = Wav2Vec2Teacher(describe_teacher("facebook/wav2vec2-base-960h", last_state=1))
    >>> teacher(torch.randn(1, 16_000)).states[-1].shape
    torch.Size([1, 49, 768])
    """

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        transformers = import_transformers()
        layers = max(layout["last_state"], 1)  # state 0 is recorded as a layer's input
        config = transformers.AutoConfig.for_model(
            **{**layout["config"], **_PLAIN, "num_hidden_layers": layers}
        )
        self.encoder = transformers.AutoModel.from_config(
            config, dtype=torch.float32, trust_remote_code=False
        )
        if config.do_stable_layer_norm and layers < layout["layers"]:
            self.encoder.encoder.layer_norm = nn.Identity()  # it follows only the true last layer
        self.head = nn.Linear(config.hidden_size, config.vocab_size) if layout["logits"] else None
        self.classes = config.vocab_size if layout["logits"] else None
        self.state_widths = [config.hidden_size] * (layout["last_state"] + 1)
        self.sample_rate = layout["sample_rate"]
        strides = list(config.conv_stride)
        self.hop = math.prod(strides)
        self.window = 1 + sum(
            (kernel - 1) * math.prod(strides[:depth])
            for depth, kernel in enumerate(config.conv_kernel)
        )

    def forward(self, waveforms: Tensor, lengths: Tensor | None = None) -> SpeechStates:
        samples = lengths_or_full(waveforms, lengths)
        valid = length_mask(samples, waveforms.shape[1])
        if self.layout["standardizes"]:
            mean = (waveforms * valid).sum(-1, keepdim=True) / samples[:, None]
            centred = (waveforms - mean) * valid
            variance = centred.square().sum(-1, keepdim=True) / samples[:, None]
            waveforms = centred / (variance + 1e-7).sqrt()
        mask = None if lengths is None else valid.long()
        output = self.encoder(waveforms, attention_mask=mask, output_hidden_states=True)
        states = [*output.hidden_states[:-1], output.last_hidden_state][: len(self.state_widths)]
        logits = None if self.head is None else self.head(states[-1])
        return SpeechStates(states, (samples - self.window) // self.hop + 1, logits)

    def blocks(self) -> Sequence[nn.Module]:
        return list(self.encoder.encoder.layers)


class WhisperTeacher(Teacher):
    """Whisper hears 30 s at a time: shorter audio is padded, and longer audio is cut up.

    >>> teacher = WhisperTeacher(describe_teacher("openai/whisper-tiny", last_state=1))
    >>> teacher(torch.randn(1, 16_000)).states[-1].shape
    torch.Size([1, 50, 384])
    """

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        transformers = import_transformers()
        layers = max(layout["last_state"], 1)
        config = transformers.AutoConfig.for_model(
            **{**layout["config"], "encoder_layerdrop": 0.0, "encoder_layers": layers}
        )
        self.encoder = transformers.models.whisper.modeling_whisper.WhisperEncoder(config)
        if layers < layout["layers"]:
            self.encoder.layer_norm = nn.Identity()
        self.state_widths = [config.d_model] * (layout["last_state"] + 1)
        self.front_end = WhisperLogMel(config.num_mel_bins, config.max_source_positions)
        self.heard_samples = self.front_end.window_samples

    def forward(self, waveforms: Tensor, lengths: Tensor | None = None) -> SpeechStates:
        samples = lengths_or_full(waveforms, lengths)
        waveforms = waveforms * length_mask(samples, waveforms.shape[1])
        pieces = [
            self.encode(self.log_mel(piece)) for piece in waveforms.split(self.heard_samples, -1)
        ]
        frames = waveforms.shape[1] // self.hop
        states = [torch.cat(state, 1)[:, :frames] for state in zip(*pieces, strict=True)]
        return SpeechStates(states, samples // self.hop)

    def log_mel(self, waveforms: Tensor) -> Tensor:
        """At most 30 s -> (batch, 3000, bands)."""
        return self.front_end(waveforms)

    def encode(self, log_mel: Tensor) -> list[Tensor]:
        """The states of all 1500 frames."""
        output = self.encoder(log_mel.transpose(1, 2), output_hidden_states=True)
        return [*output.hidden_states[:-1], output.last_hidden_state][: len(self.state_widths)]

    def blocks(self) -> Sequence[nn.Module]:
        return list(self.encoder.layers)
