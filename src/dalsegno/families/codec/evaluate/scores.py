"""Scores that take whole clips through a real encode, code file and decode."""

import tempfile
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice, permutations
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dalsegno.engine.contract.loss import Tally
from dalsegno.families.codec.data.clips import Clip
from dalsegno.families.codec.evaluate.downstream import Downstream
from dalsegno.families.codec.models.codec import Codec
from dalsegno.families.codec.models.codes import CODE_SUFFIX, Codes
from dalsegno.families.codec.models.facodec import FaCodec
from dalsegno.families.codec.models.tokenizer import Tokenizer
from dalsegno.families.codec.models.waveform import WaveformCodec
from dalsegno.families.codec.networks.factors import LogMel, log_energy
from dalsegno.families.codec.networks.losses import MelDistance, si_sdr, within_band
from dalsegno.media.audio.bandwidth import bandwidth
from dalsegno.media.audio.files import resample
from dalsegno.media.audio.pitch import track_pitch
from dalsegno.nn.quantizers import code_histogram, codebook_health
from dalsegno.runs.comparison import Better
from dalsegno.runs.record import Metrics

_MOST_SPEAKERS = 8
_MOST_CLIPS_OF_A_SPEAKER = 8
_SHORTEST_STOI_SECONDS = 0.4
_TREBLE_HERTZ = 4000
_NARROWEST_TREBLE_HERTZ = 5000
# Frames this far below the loudest, in natural log units of power, are pauses.
_PAUSE_DEPTH = 7.0


def _decode_from_file(model: Codec, codes: Codes, tally: Tally) -> np.ndarray:
    """Decode the file that the codes make, and count what it held."""
    tally.add_sum("file_codes", code_histogram(torch.from_numpy(codes.tokens), model.codebook_size))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / f"clip{CODE_SUFFIX}"
        codes.save(path)
        tally.add_mean("file_bitrate", 8 * path.stat().st_size, model.original_of(codes).seconds)
        return model.decode(path)


def summarize_files(model: Codec, tally: Tally) -> dict[str, float]:
    histogram = tally.sum("file_codes")
    return {
        "bitrate": model.bitrate(len(histogram)),
        "file_bitrate": tally.means()["file_bitrate"],
        **codebook_health(histogram),
    }


def score_clips(
    model: WaveformCodec, clips: Sequence[Clip], stages: int, downstream: Downstream | None
) -> Tally:
    """Over the band that each clip has. If the model has more than `stages`, with all too."""
    tally, rate, mel_distance = Tally(), model.sample_rate, MelDistance(model.sample_rate)
    for clip in clips:
        original = clip.read(rate)
        edge = torch.tensor([bandwidth(original, rate, clip.recording.info.rate)])
        codes = model.encode(original)
        versions = {"": _decode_from_file(model, _first_stages(codes, stages), tally)}
        if stages < model.stages:
            versions["_all_stages"] = model.decode(codes)
        wanted = torch.from_numpy(original)[None]
        for suffix, decoded in versions.items():
            in_band = within_band(torch.from_numpy(decoded)[None], wanted, edge, rate)
            stoi = intelligibility(in_band[0].numpy(), original, rate)
            treble = _treble_decibels(decoded, original, float(edge), rate)
            tally.add_scores(
                f"mel_distance{suffix}", mel_distance.by_example(in_band, wanted, edge)
            )
            _add_if_known(tally, f"stoi{suffix}", stoi, "max")
            _add_if_known(tally, f"treble_error{suffix}", treble and abs(treble), "min")
            tally.add_mean(f"treble_decibels{suffix}", treble or 0, treble is not None)
            if not suffix:
                tally.add_scores("si_sdr", si_sdr(in_band, wanted), better="max")
                tally.add_sum("too_short_for_stoi", torch.tensor(stoi is None))
        tally.add_column("bandwidth", [round(float(edge))])
        if downstream is not None:  # it is given what a file at the clip's own rate would hold
            own_rate = min(clip.recording.info.rate, rate)
            narrowed = resample(resample(versions[""], rate, own_rate), own_rate, rate)
            downstream.score(tally, clip, narrowed, original)
    return tally


def _first_stages(codes: Codes, stages: int) -> Codes:
    return replace(codes, tokens=codes.tokens[:, :stages])


def _add_if_known(tally: Tally, name: str, score: float | None, better: Better) -> None:
    tally.add_scores(name, [score or 0], [score is not None], better=better)


def _treble_decibels(
    decoded: np.ndarray, original: np.ndarray, edge: float, rate: int
) -> float | None:
    """The gain from `_TREBLE_HERTZ` to the band's edge, where a clip has such a band."""
    hertz = np.fft.rfftfreq(len(original), 1 / rate)
    is_treble = (hertz > _TREBLE_HERTZ) & (hertz < edge)
    found, wanted = (
        np.square(np.abs(np.fft.rfft(x)[is_treble])).sum() for x in (decoded, original)
    )
    if edge < _NARROWEST_TREBLE_HERTZ or not (found and wanted):
        return None
    return float(10 * np.log10(found / wanted))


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
    tally = Tally()
    totals = torch.zeros(2, len(model.mean), dtype=torch.float64)
    frames = 0
    for features in features_of_clips:
        codes = model.encode_features(features.numpy())
        decoded = torch.from_numpy(_decode_from_file(model, codes, tally))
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
    return {**metrics, **summarize_files(model, tally)}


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
        audio = [clip.read(rate) for clip in others[:_MOST_CLIPS_OF_A_SPEAKER] or [first]]
        voices.append(_measure_voice(np.concatenate(audio), log_mel, rate))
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
