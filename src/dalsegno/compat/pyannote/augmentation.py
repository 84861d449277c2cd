"""torch-audiomentations' `transform` and `params` tree, as `augment.transforms`."""

import os
from pathlib import Path
from typing import Any

from dalsegno.compat.foreign import Count, Foreign, Number, Text
from dalsegno.compat.translation import Translation
from dalsegno.config.layers import nest

_SNR = ("snr_decibels", "snr_in_db")
_BAND = [("hertz", "center_frequency", 200.0, 4000.0)]

# Our name, then each range: our key, theirs after `min_` and `max_`, and its default ends.
_TRANSFORMS: dict[str, tuple[str, list[tuple[str, str, float, float]]]] = {
    "Compose": ("compose", []),
    "OneOf": ("one_of", []),
    "SomeOf": ("some_of", []),
    "AddBackgroundNoise": ("background_noise", [(*_SNR, 3, 30)]),
    "AddColoredNoise": ("coloured_noise", [(*_SNR, 3, 30), ("decay", "f_decay", -2, 2)]),
    "ApplyImpulseResponse": ("impulse_response", []),
    "BandPassFilter": ("band_pass", _BAND),
    "BandStopFilter": ("band_stop", _BAND),
    "Gain": ("gain", [("decibels", "gain_in_db", -18, 6)]),
    "HighPassFilter": ("high_pass", [("hertz", "cutoff_freq", 20, 2400)]),
    "LowPassFilter": ("low_pass", [("hertz", "cutoff_freq", 150, 7500)]),
    "Mix": ("mix", [(*_SNR, 0, 5)]),
    "MixSpeakerDiarization": ("mix", [(*_SNR, 0, 5)]),
    "PeakNormalization": ("normalize_peak", []),
    "PitchShift": ("pitch_shift", [("semitones", "transpose_semitones", -4, 4)]),
    "PolarityInversion": ("polarity", []),
    "Shift": ("shift", [("share", "shift", -0.5, 0.5)]),
    "SpliceOut": ("splice_out", []),
    "TimeInversion": ("reverse", []),
}
_SOUNDS = {
    "background_noise": ("background_paths", "augment.noises"),
    "impulse_response": ("ir_paths", "augment.impulse_responses"),
}


def translate_augmentation(translation: Translation) -> None:
    foreign = translation.foreign
    foreign.get("augmentation")  # it may be null
    if not any(key != "augmentation" for key in foreign.keys_in("augmentation")):
        return
    is_wrapped = bool(foreign.keys_in("augmentation.config"))
    root = "augmentation.config" if is_wrapped else "augmentation"
    sounds: dict[str, list[tuple[Path, dict[str, Any]]]] = {}
    transform = _transform(foreign, root, sounds)
    translation.set("augment.transforms", [transform], f"{root}.transform")
    for native, users in sounds.items():
        # One folder holds them all, and each transform draws from its own part of it.
        shared = Path(os.path.commonpath([path for path, _ in users]))
        translation.set(native, str(shared))
        for path, user in users:
            if path != shared:
                user["subfolder"] = str(path.relative_to(shared))
    general = ("mode", "p_mode", "sample_rate", "target_rate", "output_type")
    reason = "each example is augmented on its own, at 16 kHz"
    foreign.ignore(reason, "augmentation._target_", *(f"augmentation*.{name}" for name in general))
    foreign.ignore("our transform has no such setting", "augmentation.*")


def _transform(
    foreign: Foreign, section: str, sounds: dict[str, list[tuple[Path, dict[str, Any]]]]
) -> dict[str, Any]:
    found = foreign.choice(f"{section}.transform", _TRANSFORMS, None)
    if found is None:
        place = next(iter(foreign.keys_in(section)), section)
        raise foreign.error(place, f"{section} has no transform", "Add `transform: NAME`.")
    (name, ranges), params = found, f"{section}.params"
    foreign.get(params)  # it may be null
    transform: dict[str, Any] = {"name": name}
    if (probability := foreign.get(f"{params}.p", Number)) is not None:
        transform["probability"] = probability
    for ours, theirs, low, high in ranges:
        ends = {f"{params}.min_{theirs}": low, f"{params}.max_{theirs}": high}
        transform[ours] = [foreign.get(key, Number, default) for key, default in ends.items()]

    if name in ("compose", "one_of", "some_of"):
        members = _members(foreign, f"{params}.transforms")
        transform["transforms"] = [_transform(foreign, member, sounds) for member in members]
    if name == "some_of":
        count = foreign.get(f"{params}.num_transforms", Count | tuple[Count, Count | None], 1)
        fewest, most = count if isinstance(count, tuple) else (count, count)
        transform["count"] = [fewest, most or len(transform["transforms"])]
    if name == "shift":
        foreign.expect(params, {"shift_unit": "fraction", "rollover": True})
    if name == "mix" and (speakers := foreign.get(f"{params}.max_num_speakers", Count)):
        transform["max_speakers"] = speakers
    if name in _SOUNDS:
        theirs, native = _SOUNDS[name]
        sounds.setdefault(native, []).append((_one_path(foreign, f"{params}.{theirs}"), transform))
    return transform


def _members(foreign: Foreign, key: str) -> list[str]:
    """Turn a list of transforms into sections, so that each of their keys is accounted for."""
    members = foreign.get(key, list[dict[Text, Any]], [])
    if members:
        entry = foreign.entries[key]
        numbered = {str(number): nest(member) for number, member in enumerate(members)}
        foreign.lay(numbered, entry.origin, under=key)
        for inner in foreign.keys_in(key):
            foreign.entries[inner] = foreign.entries[inner]._replace(line=entry.line)
    return [f"{key}.{number}" for number in range(len(members))]


def _one_path(foreign: Foreign, key: str) -> Path:
    paths = foreign.get(key, list[Text] | Text, [])
    paths = [paths] if isinstance(paths, str) else paths
    if len(paths) != 1:
        remedy = "Name one folder. For several, put one transform for each in a OneOf."
        raise foreign.error(key, f"{key} names {len(paths)} places", remedy)
    return Path(paths[0]).expanduser().absolute()
