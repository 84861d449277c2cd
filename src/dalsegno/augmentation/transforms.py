"""Each transform is its own settings. A pair of numbers is a range to draw from."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

import numpy as np
import scipy  # its subpackages load when first used, and `signal` takes a second
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from dalsegno.augmentation import signals
from dalsegno.augmentation.clip import Clip, Context
from dalsegno.config.section import Section, Share
from dalsegno.errors import suggest
from dalsegno.media.turns.annotations import Turn

_PARTNERS_TRIED = 8
_FILTER_ORDER = 4
_HIGHEST_EDGE = 0.99
_LONGEST_RESPONSE_SECONDS = 4


def _ascending(limits: tuple[float, float]) -> tuple[float, float]:
    if limits[0] > limits[1]:
        raise ValueError("the lower limit should come first")
    return limits


def _as_pair(value: Any) -> Any:
    return (value, value) if isinstance(value, int | float) else value


_PAIR, _ASCENDING = BeforeValidator(_as_pair), AfterValidator(_ascending)
_Decibels = Annotated[float, Field(ge=-100, le=100)]
_Signed = Annotated[float, Field(ge=-12, le=12)]
DecibelRange = Annotated[tuple[_Decibels, _Decibels], _PAIR, _ASCENDING]
SignedRange = Annotated[tuple[_Signed, _Signed], _PAIR, _ASCENDING]
PositiveRange = Annotated[tuple[PositiveFloat, PositiveFloat], _PAIR, _ASCENDING]


class Transform(Section):
    name: str
    """Which transform this is."""
    probability: Share = 0.5
    """The share of examples that it changes."""

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"it has no key {key}. {suggest(str(key), cls.model_fields)}")
        return values

    def __call__(self, clip: Clip, context: Context) -> Clip:
        return self.apply(clip, context) if context.rng.random() < self.probability else clip

    def apply(self, clip: Clip, context: Context) -> Clip:
        raise NotImplementedError

    def walk(self) -> Iterator["Transform"]:
        yield self


class Gain(Transform):
    name: Literal["gain"]
    decibels: DecibelRange = (-18, 6)
    """The change in level."""

    def apply(self, clip: Clip, context: Context) -> Clip:
        return clip.sounding(clip.waveform * signals.amplitude(context.rng.uniform(*self.decibels)))


class Polarity(Transform):
    name: Literal["polarity"]

    def apply(self, clip: Clip, context: Context) -> Clip:
        return clip.sounding(-clip.waveform)


class NormalizePeak(Transform):
    name: Literal["normalize_peak"]

    def apply(self, clip: Clip, context: Context) -> Clip:
        return clip.sounding(clip.waveform / (np.abs(clip.waveform).max() or 1))


class ColouredNoise(Transform):
    name: Literal["coloured_noise"]
    snr_decibels: DecibelRange = (3, 30)
    """How far the noise lies below the clip."""
    decay: SignedRange = (-2, 2)
    """The noise's slope: -2 is violet, 0 white, 1 pink and 2 brown."""

    def apply(self, clip: Clip, context: Context) -> Clip:
        rng = context.rng
        decay, ratio = rng.uniform(*self.decay), rng.uniform(*self.snr_decibels)
        noise = signals.coloured_noise(len(clip.waveform), decay, context.rate, rng)
        return clip.sounding(signals.add_at_ratio(clip.waveform, noise, ratio))


class BackgroundNoise(Transform):
    name: Literal["background_noise"]
    snr_decibels: DecibelRange = (3, 30)
    """How far the noise lies below the clip."""
    subfolder: str = ""
    """Draw only from this part of `augment.noises`."""

    def apply(self, clip: Clip, context: Context) -> Clip:
        recording = context.draw_sound("noises", self.subfolder)
        wanted, available = len(clip.waveform), recording.info.length(context.rate)
        length = max(min(wanted, available), 1)
        start = int(context.rng.integers(max(available - length, 0) + 1))
        noise = np.resize(recording.read_crop(context.rate, start, length), wanted)
        ratio = context.rng.uniform(*self.snr_decibels)
        return clip.sounding(signals.add_at_ratio(clip.waveform, noise, ratio))


class ImpulseResponse(Transform):
    name: Literal["impulse_response"]
    subfolder: str = ""
    """Draw only from this part of `augment.impulse_responses`."""

    def apply(self, clip: Clip, context: Context) -> Clip:
        recording = context.draw_sound("impulse_responses", self.subfolder)
        length = min(recording.info.length(context.rate), _LONGEST_RESPONSE_SECONDS * context.rate)
        response = recording.read_crop(context.rate, 0, max(length, 1))
        return clip.sounding(signals.reverberate(clip.waveform, response))


class Reverb(Transform):
    name: Literal["reverb"]
    decay_seconds: PositiveRange = (0.1, 0.6)
    """The time in which a synthetic room's echo loses 60 dB."""
    direct_decibels: DecibelRange = (0, 15)
    """How far the echo lies below the direct sound."""

    def apply(self, clip: Clip, context: Context) -> Clip:
        rng = context.rng
        decay = min(rng.uniform(*self.decay_seconds), _LONGEST_RESPONSE_SECONDS)
        room = signals.synthetic_room(decay, rng.uniform(*self.direct_decibels), context.rate, rng)
        return clip.sounding(signals.reverberate(clip.waveform, room))


class Filter(Transform):
    name: Literal["low_pass", "high_pass", "band_pass", "band_stop"]
    hertz: PositiveRange | None = None
    """The cut-off or centre. By default 150-7500 (low), 20-2400 (high) or 200-4000 (band)."""
    octaves: PositiveRange = (0.7, 3)
    """A band's width."""

    def apply(self, clip: Clip, context: Context) -> Clip:
        usual = {"low_pass": (150, 7500), "high_pass": (20, 2400)}.get(self.name, (200, 4000))
        hertz = np.exp(context.rng.uniform(*np.log(self.hertz or usual)))
        edges = min(hertz / (context.rate / 2), _HIGHEST_EDGE)
        if self.name.startswith("band"):
            half_width = 2 ** (context.rng.uniform(*self.octaves) / 2)
            edges = [edges / half_width, min(edges * half_width, _HIGHEST_EDGE)]
        sections = scipy.signal.butter(
            _FILTER_ORDER, edges, self.name.replace("_", ""), output="sos"
        )
        return clip.sounding(scipy.signal.sosfilt(sections, clip.waveform))


class PitchShift(Transform):
    name: Literal["pitch_shift"]
    semitones: SignedRange = (-4, 4)
    """The change in pitch. The timing stays."""

    def apply(self, clip: Clip, context: Context) -> Clip:
        semitones = context.rng.uniform(*self.semitones)
        return clip.sounding(signals.shift_pitch(clip.waveform, semitones, context.rate))


class Shift(Transform):
    name: Literal["shift"]
    share: SignedRange = (-0.5, 0.5)
    """The delay, as a share of the clip. What leaves at one end comes in at the other."""

    def apply(self, clip: Clip, context: Context) -> Clip:
        length = len(clip.waveform)
        samples = round(context.rng.uniform(*self.share) * length) % length
        delay, seconds = samples / context.rate, length / context.rate

        def move(turn: Turn) -> Iterator[Turn]:
            for by in (delay, delay - seconds):
                yield Turn(max(turn.start + by, 0), min(turn.end + by, seconds), turn.label)

        return clip.retimed(np.roll(clip.waveform, samples), move)


class Reverse(Transform):
    name: Literal["reverse"]

    def apply(self, clip: Clip, context: Context) -> Clip:
        seconds = len(clip.waveform) / context.rate
        return clip.retimed(
            clip.waveform[::-1],
            lambda turn: [Turn(seconds - turn.end, seconds - turn.start, turn.label)],
        )


class SpliceOut(Transform):
    name: Literal["splice_out"]
    seconds: PositiveRange = (0.05, 0.4)
    """The length of the piece that is cut out. Silence fills the end."""

    def apply(self, clip: Clip, context: Context) -> Clip:
        length = len(clip.waveform)
        samples = min(round(context.rng.uniform(*self.seconds) * context.rate), length // 2)
        first = int(context.rng.integers(length - samples + 1))
        kept = np.delete(clip.waveform, np.s_[first : first + samples])

        def earlier(time: float) -> float:
            return time - min(max(time - first / context.rate, 0), samples / context.rate)

        return clip.retimed(
            np.pad(kept, (0, samples)),
            lambda turn: [Turn(earlier(turn.start), earlier(turn.end), turn.label)],
        )


class Mix(Transform):
    name: Literal["mix"]
    snr_decibels: DecibelRange = (0, 5)
    """How far the other example lies below this one."""
    max_speakers: PositiveInt | None = None
    """Add only an example that keeps the labels within this number. By default what fits."""

    def apply(self, clip: Clip, context: Context) -> Clip:
        # Matching levels with a clip of silence would bury the other one, or amplify noise.
        for _ in range(_PARTNERS_TRIED if clip.turns else 0):
            other = context.partner(context.rng) if context.partner else None
            if other is None or not other.turns:
                continue
            turns = [*clip.turns, *other.turns]
            if len({turn.label for turn in turns}) <= (self.max_speakers or len(turns)):
                ratio = context.rng.uniform(*self.snr_decibels)
                mixed = signals.add_at_ratio(clip.waveform, other.waveform, ratio)
                return replace(clip.sounding(mixed), turns=turns)
        return clip


class Group(Transform):
    name: Literal["compose", "one_of", "some_of"]
    probability: Share = 1
    """The share of examples that it changes."""
    transforms: list["AnyTransform"] = Field(min_length=1)
    """`compose` offers each in turn. Those that `one_of` and `some_of` choose always apply."""
    count: tuple[PositiveInt, PositiveInt] = (1, 1)
    """some_of: the fewest and the most to choose."""

    @model_validator(mode="after")
    def _check_count(self) -> Self:
        if self.name != "some_of" and self.count != (1, 1):
            raise ValueError("only some_of takes a count")
        if not self.count[0] <= self.count[1] <= len(self.transforms):
            raise ValueError("count should rise, and stay within the number of transforms")
        return self

    def apply(self, clip: Clip, context: Context) -> Clip:
        if self.name == "compose":
            for transform in self.transforms:
                clip = transform(clip, context)
            return clip
        count = context.rng.integers(*self.count, endpoint=True)
        for index in sorted(context.rng.permutation(len(self.transforms))[:count]):
            clip = self.transforms[index].apply(clip, context)
        return clip

    def walk(self) -> Iterator[Transform]:
        for transform in self.transforms:
            yield from transform.walk()


AnyTransform = Annotated[
    BackgroundNoise
    | ColouredNoise
    | Filter
    | Gain
    | Group
    | ImpulseResponse
    | Mix
    | NormalizePeak
    | PitchShift
    | Polarity
    | Reverb
    | Reverse
    | Shift
    | SpliceOut,
    Field(discriminator="name"),
]
