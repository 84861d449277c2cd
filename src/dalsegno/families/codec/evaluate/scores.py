"""Scores that take whole clips through a real encode, code file and decode."""

import tempfile
import warnings
from collections.abc import Iterable, Sequence
from itertools import islice, permutations
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dalsegno.families.codec.data.clips import Clip
from dalsegno.families.codec.models.codec import Codec
from dalsegno.families.codec.models.codes import CODE_SUFFIX, Codes
from dalsegno.families.codec.models.facodec import FaCodec
from dalsegno.families.codec.models.tokenizer import Tokenizer
from dalsegno.families.codec.models.waveform import WaveformCodec
from dalsegno.families.codec.networks.factors import LogMel, log_energy
from dalsegno.families.codec.networks.losses import MelDistance, si_sdr
from dalsegno.media.audio.pitch import track_pitch
from dalsegno.nn.quantizers import code_histogram, codebook_health
from dalsegno.runs.record import Metrics

_MOST_SPEAKERS = 8
_MOST_CLIPS_OF_A_SPEAKER = 8
_SHORTEST_STOI_SECONDS = 0.4
# Frames this far below the loudest, in natural log units of power, are pauses.
_PAUSE_DEPTH = 7.0


class _RoundTrips:
    """Decodes codes from the file that they make, and keeps count."""

    def __init__(self, model: Codec, stages: int) -> None:
        self.model = model
        self.histogram = torch.zeros(stages, model.codebook_size)
        self.file_bits = 0
        self.seconds = 0.0

    def decode(self, codes: Codes) -> np.ndarray:
        self.histogram += code_histogram(torch.from_numpy(codes.tokens), self.model.codebook_size)
        self.seconds += self.model.original_of(codes).seconds
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / f"clip{CODE_SUFFIX}"
            codes.save(path)
            self.file_bits += 8 * path.stat().st_size
            return self.model.decode(path)

    def metrics(self) -> Metrics:
        return {
            "bitrate": self.model.bitrate(len(self.histogram)),
            "file_bitrate": self.file_bits / self.seconds,
            **codebook_health(self.histogram),
        }


def score_waveform_codec(
    model: WaveformCodec, clips: Sequence[Clip], bitrate: float | None
) -> Metrics:
    """Means over clips."""
    trips = _RoundTrips(model, model.stages_within(bitrate))
    mel_distance = MelDistance(model.sample_rate)
    scores: dict[str, list[float | None]] = {"mel_distance": [], "stoi": [], "si_sdr": []}
    for clip in clips:
        original = clip.read(model.sample_rate)
        decoded = trips.decode(model.encode(original, bitrate=bitrate))
        pair = (torch.from_numpy(decoded)[None], torch.from_numpy(original)[None])
        scores["mel_distance"].append(float(mel_distance(*pair)))
        scores["stoi"].append(intelligibility(decoded, original, model.sample_rate))
        scores["si_sdr"].append(float(si_sdr(*pair)))
    means = {name: _mean(values) for name, values in scores.items()}
    return {**means, "too_short_for_stoi": scores["stoi"].count(None), **trips.metrics()}


def intelligibility(decoded: np.ndarray, original: np.ndarray, rate: int) -> float | None:
    """STOI, or None where there is too little sound to measure it."""
    from pystoi import stoi  # it imports scipy.signal, which training does not need

    if len(original) < _SHORTEST_STOI_SECONDS * rate or not original.any():
        return None
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Not enough STFT frames")
        try:
            return float(stoi(original, decoded, rate))
        except RuntimeWarning:
            return None


def score_tokenizer(model: Tokenizer, features_of_clips: Iterable[Tensor]) -> Metrics:
    """L1 errors over frames, beside those of always predicting the training data's mean."""
    trips = _RoundTrips(model, model.stages)
    totals = torch.zeros(2, len(model.mean), dtype=torch.float64)
    frames = 0
    for features in features_of_clips:
        decoded = torch.from_numpy(trips.decode(model.encode_features(features.numpy())))
        original = model.standardized(features.to(model.device).float())
        for total, guess in zip(totals, (decoded.to(model.device), model.mean), strict=True):
            total += (model.standardized(guess) - original).abs().sum(0).cpu()
        frames += len(features)
    errors = {name: totals[:, columns].mean(-1) / frames for name, columns in model.columns.items()}
    errors["feature"] = torch.stack(list(errors.values())).mean(0)
    metrics: Metrics = {}
    for name, pair in errors.items():
        error, error_of_mean = pair.tolist()
        metrics[f"{name}_l1"] = error
        metrics[f"{name}_l1_of_mean"] = error_of_mean
        metrics[f"{name}_l1_reduction"] = 1 - error / error_of_mean if error_of_mean else None
    return {**metrics, **trips.metrics()}


class _Voice(NamedTuple):
    """Plain measures of a voice, which no trained network has a hand in."""

    spectrum: np.ndarray
    """The mean log-mel spectrum outside pauses, without its overall level."""
    octaves: float
    """The median log pitch, or NaN if nothing is voiced."""


def score_conversions(model: FaCodec, clips: Sequence[Clip]) -> Metrics:
    """Convert each speaker's first clip to the voice of each other speaker's first clip.

    A speaker's voice is measured on their other clips, if there are any. A shift is how far the
    result moves along the line from source (0) to target (1), from the same codes in their own
    voice.
    """
    by_speaker: dict[str, list[Clip]] = {}
    for clip in clips:
        if clip.speaker is not None:
            by_speaker.setdefault(clip.speaker, []).append(clip)
    if len(by_speaker) < 2:
        return {}
    rate, log_mel = model.sample_rate, LogMel(model.config)
    voices, originals, timbres, codes, unchanged = [], [], [], [], []
    for first, *others in islice(by_speaker.values(), _MOST_SPEAKERS):
        heard = [clip.read(rate) for clip in others[:_MOST_CLIPS_OF_A_SPEAKER] or [first]]
        voices.append(_measure_voice(np.concatenate(heard), log_mel, rate))
        originals.append(first.read(rate))
        timbres.append(model.timbre(originals[-1]))
        codes.append(model.encode(originals[-1], bitrate=model.bitrate(model.fewest_stages)))
        unchanged.append(_measure_voice(model.decode(codes[-1]), log_mel, rate))

    moves, gaps, nearer, kept = [], [], [], []
    for source, target in permutations(range(len(voices)), 2):
        converted = model.decode(model.with_timbre(codes[source], timbres[target]))
        voice = _measure_voice(converted, log_mel, rate)
        moves.append(np.hstack(voice) - np.hstack(unchanged[source]))
        gaps.append(np.hstack(voices[target]) - np.hstack(voices[source]))
        distances = [np.linalg.norm(voice.spectrum - each.spectrum) for each in voices]
        nearer.append(float(distances[target] < distances[source]))
        kept.append(intelligibility(converted, originals[source], rate))
    moved, wanted = np.array(moves), np.array(gaps)
    return {
        "conversions": len(moves),
        "conversion_spectrum_shift": _shift(moved[:, :-1], wanted[:, :-1]),
        "conversion_pitch_shift": _shift(moved[:, -1], wanted[:, -1]),
        "conversion_nearer_target": _mean(nearer),
        "conversion_stoi": _mean(kept),
    }


def _measure_voice(waveform: np.ndarray, log_mel: LogMel, rate: int) -> _Voice:
    frames = log_mel(torch.from_numpy(np.pad(waveform, (0, log_mel.hop))))
    energy = log_energy(frames)
    spectrum = frames[energy > energy.max() - _PAUSE_DEPTH].mean(0).numpy()
    pitch = track_pitch(waveform, rate, log_mel.hop)
    octaves = np.log2(np.median(pitch[pitch > 0])) if pitch.any() else np.nan
    return _Voice(spectrum - spectrum.mean(), float(octaves))


def _shift(moved: np.ndarray, wanted: np.ndarray) -> float | None:
    """The least-squares factor between the moves made and the moves wanted."""
    known = np.isfinite(moved + wanted)
    extent = np.square(wanted[known]).sum()
    return float((moved * wanted)[known].sum() / extent) if extent else None


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else None
