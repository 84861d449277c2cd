"""A tokenizer of speech features, chroma or both. It decodes to features, not to audio."""

from collections.abc import Iterable, Iterator
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from dalsegno.engine.contract.modules import Frozen
from dalsegno.families.codec.config.tokenizer import StoredTokenizerConfig
from dalsegno.families.codec.models.codec import Codec
from dalsegno.families.codec.models.codes import Codes
from dalsegno.families.codec.networks.teacher_states import run_teacher, stretched_states
from dalsegno.families.codec.networks.tokenizer import FeatureAutoencoder
from dalsegno.media.audio.chroma import chroma
from dalsegno.media.audio.files import AudioInfo, resample
from dalsegno.media.audio.streams import Audio, open_audio, windows
from dalsegno.nn.quantizers import Quantized
from dalsegno.pretrained.teachers import Teacher, build_teacher

BLOCK_TOKENS = 2048

_CHROMA_RATE = 24_000
_CHROMA_FFT_SIZE = 1920
_CHROMA_BINS = 24
_FRAMES_PER_SECOND = 50


class Tokenizer(Codec):
    """Features are (frames, columns), with each kind in its `columns`.

    >>> tokenizer = dalsegno.load("runs/repcoco")
    >>> chroma = tokenizer.decode(tokenizer.encode("song.flac"))[:, tokenizer.columns["chroma"]]
    """

    config: StoredTokenizerConfig
    mean: Tensor
    deviation: Tensor
    is_standardized: Tensor

    def __init__(self, config: StoredTokenizerConfig) -> None:
        super().__init__(config)
        self.teacher: Frozen[Teacher] | None = None
        self.sample_rate, self.frame_hop = _CHROMA_RATE, _CHROMA_RATE // _FRAMES_PER_SECOND
        widths = {"chroma": _CHROMA_BINS}
        if config.teacher is not None:
            self.teacher = Frozen(build_teacher(config.teacher))
            teacher = self.teacher.network
            widths["speech"] = teacher.state_widths[-1]
            if "chroma" not in config.features:
                self.sample_rate = teacher.sample_rate
            self.frame_hop = teacher.hop * self.sample_rate // teacher.sample_rate
        widths = {name: widths[name] for name in config.features}
        ends = dict(zip(widths, accumulate(widths.values()), strict=True))
        self.columns = {name: slice(ends[name] - widths[name], ends[name]) for name in widths}
        self.hop = self.frame_hop * config.downsample
        self.codebook_size = config.codebook_size
        self.stages = self.fewest_stages = config.stages
        self.network = FeatureAutoencoder(config, widths)

        is_standardized = torch.zeros(sum(widths.values()), dtype=torch.bool)
        is_standardized[self.columns.get("speech", slice(0))] = config.standardize
        self.register_buffer("is_standardized", is_standardized, persistent=False)
        self.register_buffer("mean", torch.zeros(len(is_standardized)))
        self.register_buffer("deviation", torch.ones(len(is_standardized)))

    def forward(self, features: Tensor, valid: Tensor | None = None) -> tuple[Tensor, Quantized]:
        """Reconstruct a batch of `standardized` features."""
        return self.network(features, valid)

    def features(self, audio: Audio, *, rate: int | None = None) -> np.ndarray:
        """What `encode` quantizes and `decode` estimates.

        >>> features = tokenizer.features("talk.flac")
        """
        _, pieces = open_audio(audio, rate, self.sample_rate)
        return np.concatenate(list(self._feature_pieces(pieces)))

    def encode_features(self, features: np.ndarray) -> Codes:
        """`encode` for (frames, columns) features that are computed already.

        >>> tokens = tokenizer.encode_features(features).tokens
        """
        original = AudioInfo(len(features) * self.frame_hop, self.sample_rate)
        return self._signed(self._tokens([np.asarray(features, np.float32)]), None, original)

    def frame_count(self, codes: Codes) -> int:
        """How many frames of features `decode` gives."""
        return -(-self._sample_count(codes) // self.frame_hop)

    def standardized(self, features: Tensor) -> Tensor:
        """The features in the units of the network and of its L1 error."""
        return torch.where(self.is_standardized, (features - self.mean) / self.deviation, features)

    @torch.no_grad()
    def clip_features(self, waveform: np.ndarray, mel_height: int | None = None) -> Tensor:
        """One clip's features in float16, which is how they are cached.

        `mel_height` stretches a Whisper teacher's input, for augmentation.
        """
        frames = -(-len(waveform) // self.frame_hop)
        waveform = np.pad(waveform, (0, frames * self.frame_hop - len(waveform)))
        parts = {}
        if "chroma" in self.columns:
            bins = chroma(waveform, _CHROMA_RATE, _CHROMA_FFT_SIZE, self.frame_hop, _CHROMA_BINS)
            parts["chroma"] = torch.from_numpy(bins[:frames]).to(self.device)
        if self.teacher is not None:
            teacher = self.teacher.network
            batch = self._as_batch(resample(waveform, self.sample_rate, teacher.sample_rate))
            if mel_height is None:
                states = run_teacher(teacher, batch).states
            else:
                states = stretched_states(teacher, batch, mel_height)
            parts["speech"] = _with_rows(states[-1][0].float(), frames)
        largest = torch.finfo(torch.float16).max
        return torch.cat([parts[name] for name in self.columns], -1).clamp(-largest, largest).half()

    def _feature_pieces(self, pieces: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        frames = self.config.clip_seconds * self.sample_rate // self.frame_hop
        for window in windows(pieces, frames * self.frame_hop):
            yield self.clip_features(window.values).float().cpu().numpy()

    @torch.no_grad()
    def _tokens(self, pieces: Iterable[np.ndarray]) -> np.ndarray:
        rate = self.config.downsample
        tokens = []
        for values, before, after in windows(
            pieces, BLOCK_TOKENS * rate, self.network.context * rate
        ):
            codes = self.network.encode(self.standardized(self._as_batch(values))).codes[0]
            tokens.append(codes[before // rate : len(codes) - after // rate].int().cpu().numpy())
        return np.concatenate(tokens)

    def _encode(self, pieces: Iterator[np.ndarray], stages: int) -> tuple[np.ndarray, None]:
        return self._tokens(self._feature_pieces(pieces))[:, :stages], None

    @torch.no_grad()
    def _decode(self, codes: Codes) -> Iterator[np.ndarray]:
        rate = self.config.downsample
        frames_left = self.frame_count(codes)
        for values, before, after in windows([codes.tokens], BLOCK_TOKENS, self.network.context):
            latents = self.network.quantizer.decode(self._as_batch(values.astype(np.int64)))
            x = self.network.decode(latents)[0]
            x = x[before * rate : len(x) - after * rate][:frames_left]
            frames_left -= len(x)
            yield torch.where(self.is_standardized, x * self.deviation + self.mean, x).cpu().numpy()


def _with_rows(x: Tensor, count: int) -> Tensor:
    """Teachers differ by a frame or two at the end of a clip."""
    return torch.cat([x[:count], x[-1:].expand(max(count - len(x), 0), -1)])
