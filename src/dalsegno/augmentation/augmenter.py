"""The `augment` section, and the object that applies it."""

from collections.abc import Callable, Iterator
from typing import Annotated

import numpy as np

from dalsegno.augmentation.clip import Clip, Context, Partner
from dalsegno.augmentation.transforms import (
    AnyTransform,
    BackgroundNoise,
    ImpulseResponse,
    Transform,
)
from dalsegno.config.section import FREE, Location, Section
from dalsegno.errors import InputError
from dalsegno.media.problems import Problems
from dalsegno.media.turns.annotations import Turn
from dalsegno.storage import digest_json


class AugmentConfig(Section):
    transforms: list[AnyTransform] = []
    """Changes to training examples, in order, such as `[{name: gain, probability: 1}]`."""
    noises: Annotated[Location | None, FREE] = None
    """The folder or list that `background_noise` draws from."""
    impulse_responses: Annotated[Location | None, FREE] = None
    """The folder or list that `impulse_response` draws from."""

    def walk(self) -> Iterator[Transform]:
        """Every transform, however deep it is nested."""
        for transform in self.transforms:
            yield from transform.walk()

    def names(self) -> set[str]:
        return {transform.name for transform in self.walk()}


class Augmenter:
    def __init__(self, config: AugmentConfig, rate: int, problems: Problems) -> None:
        # Not above: configs import this module, and a wrong key should not wait for Arrow.
        from dalsegno.data.audio import Recording, find_recordings

        self._config = config
        self._rate = rate
        self._sounds: dict[tuple[str, str], list[Recording]] = {}
        for transform in config.walk():
            if isinstance(transform, BackgroundNoise | ImpulseResponse):
                key = "noises" if isinstance(transform, BackgroundNoise) else "impulse_responses"
                place = getattr(config, key)
                if place is None:
                    raise InputError(
                        f"{transform.name} has no recordings to draw from",
                        remedy=f"Set augment.{key} to a folder of audio.",
                    )
                sounds = find_recordings(place / transform.subfolder, problems)
                self._sounds[key, transform.subfolder] = sounds

    def __call__(
        self, clip: Clip, rng: np.random.Generator, partner: Partner | None = None
    ) -> Clip:
        """`mix` adds a clip from `partner`, so the result does not depend on the batch."""
        context = Context(self._rate, rng, self._sounds, partner)
        for transform in self._config.transforms:
            clip = transform(clip, context)
        return clip

    def __bool__(self) -> bool:
        return bool(self._config.transforms)

    def waveform(
        self,
        waveform: np.ndarray,
        rng: np.random.Generator,
        draw_other: Callable[[np.random.Generator], np.ndarray],
    ) -> np.ndarray:
        """For audio without labels. `mix` adds what `draw_other` gives, cut or padded to fit."""
        seconds = len(waveform) / self._rate

        def partner(rng: np.random.Generator) -> Clip:
            other = draw_other(rng)[: len(waveform)]
            return Clip(np.pad(other, (0, len(waveform) - len(other))), [Turn(0, seconds, "other")])

        return np.ascontiguousarray(
            self(Clip(waveform, [Turn(0, seconds, "own")]), rng, partner).waveform
        )

    def fingerprint(self) -> list[str]:
        """Digests of the sounds that it draws from, for the source's own fingerprint."""
        return [
            digest_json([[each.speaker, each.digest] for each in sounds])
            for sounds in self._sounds.values()
        ]
