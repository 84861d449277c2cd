"""Parakeet's FastConformer: a frame for every 80 ms of a log-mel spectrogram."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from dalsegno.nn.framing import Encoded, Framing
from dalsegno.nn.spectral import mel_filters, power, spectrum
from dalsegno.nn.transformer import length_mask
from dalsegno.pretrained.speech import base
from dalsegno.pretrained.speech.base import Architecture, PassOptions

_USUAL_FRONT_END = {"hop_length": 160, "n_fft": 512, "win_length": 400, "preemphasis": 0.97}


class StandardizedLogMel(nn.Module):
    """Unpadded (batch, samples) -> (batch, frames, bands). Each band is standardised over time."""

    taper: Tensor
    filters: Tensor

    def __init__(self, bands: int, stated: Mapping[str, Any]) -> None:
        super().__init__()
        self.hop, self._fft_size = stated["hop_length"], stated["n_fft"]
        self._emphasis = stated["preemphasis"] or 0.0
        taper = torch.hann_window(stated["win_length"], periodic=False)
        filters = mel_filters(base.SAMPLE_RATE, self._fft_size, bands, scale="slaney")
        self.register_buffer("taper", taper, persistent=False)
        self.register_buffer("filters", filters, persistent=False)

    def forward(self, waveforms: Tensor) -> Tensor:
        pad, margin = nn.functional.pad, self._fft_size // 2
        with torch.autocast(waveforms.device.type, enabled=False):
            # A deviation needs two frames.
            x = pad(waveforms.float(), (0, torch.sym_max(2 * self.hop - waveforms.shape[1], 0)))
            x = pad(x - self._emphasis * pad(x, (1, -1)), (margin, margin - self.hop))
            energies = power(spectrum(x, self.taper, self._fft_size, self.hop, centred=False))
            levels = (energies @ self.filters + 2**-24).log()
            # Without this shift, silence would become the rounding of its mean, magnified.
            levels = levels - levels.amax(1, keepdim=True)
            centred = levels - levels.mean(1, keepdim=True)
            variance = centred.square().sum(1, keepdim=True) / (levels.shape[1] - 1)
            return centred / (variance.sqrt() + 1e-5)


class Parakeet(Architecture):
    dropouts = ("dropout", "attention_dropout", "activation_dropout")
    ctc_head = "ctc_head"
    ctc_tokenizer = "ParakeetTokenizer"

    def __init__(self, network: Any, preprocessing: Mapping[str, Any]) -> None:
        super().__init__(network, preprocessing)
        settings = {**_USUAL_FRONT_END, **preprocessing}
        log_mel = StandardizedLogMel(network.config.num_mel_bins, settings)
        self.front_end, self._stride = log_mel, network.config.subsampling_factor
        self.framing = Framing(log_mel.hop * self._stride, log_mel.hop)

    @classmethod
    def preprocessing(cls, settings: Any, stated: Mapping[str, Any]) -> dict[str, Any]:
        usual = {"feature_extractor_type": "ParakeetFeatureExtractor", **_USUAL_FRONT_END}
        return {**usual, "feature_size": settings.num_mel_bins, **stated}

    @classmethod
    def settings_with_head(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        return {"encoder_config": dict(settings)}

    def run(
        self,
        waveforms: Tensor,
        lengths: Sequence[int] | None,
        masked: Tensor | None,
        options: PassOptions,
    ) -> Encoded:
        network, valid = self.network, None
        if lengths is None:
            convolved = self._convolve(waveforms, masked)
        else:
            alone = [
                self._convolve(row[None, :length], None if masked is None else masked[at, None])[0]
                for at, (row, length) in enumerate(zip(waveforms, lengths, strict=True))
            ]
            convolved = pad_sequence(alone, batch_first=True)
            frames = [len(each) for each in alone]
            if min(frames) < max(frames):
                rows = length_mask(torch.tensor(frames, device=waveforms.device), max(frames))
                valid = rows[:, None, None] & rows[:, None, :, None]
        convolved = base.scale_gradient(convolved, options.convolution_gradient)
        x = convolved.float() * network.input_scale
        positions = network.encode_positions(x[:1]).expand(x.shape[0], -1, -1)
        arguments = {"attention_mask": valid, "position_embeddings": positions}
        states = [nn.functional.dropout(x, network.dropout, network.training)]
        for layer in network.layers[: options.last_state]:
            # Batch statistics would count the padding, and tie each clip to its neighbours.
            layer.conv.norm.eval()
            call = partial(base.call_layer, layer, arguments)
            states.append(options.layer_drop(layer, states[-1], call))
        return Encoded(states, states[-1], convolved)

    def convolutions(self) -> nn.Module:
        return self.network.subsampling

    def _convolve(self, waveforms: Tensor, masked: Tensor | None) -> Tensor:
        log_mel = self.front_end(waveforms)
        if masked is not None:
            hidden = masked.repeat_interleave(self._stride, dim=1)[:, : log_mel.shape[1]]
            log_mel = log_mel.masked_fill(hidden[..., None], 0)
        return self.network.subsampling(log_mel)
