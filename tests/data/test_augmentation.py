import numpy as np
import pytest
from scipy import signal

from dalsegno.augmentation import AugmentConfig, Augmenter, Clip
from dalsegno.config.layers import Layer, build_config
from dalsegno.errors import InputError
from dalsegno.media.audio.files import write_audio
from dalsegno.media.problems import Problems
from dalsegno.media.turns.annotations import Turn

RATE = 16_000
TIME = np.arange(RATE) / RATE


def tone(hertz, start=0.0, end=1.0, label="ann"):
    waveform = 0.1 * np.sin(2 * np.pi * hertz * TIME) * ((start <= TIME) & (end > TIME))
    return Clip(waveform.astype(np.float32), [Turn(start, end, label)], [Turn(start, end, "2")])


def augmenter(*transforms, **folders):
    values = {"transforms": [{"probability": 1, **each} for each in transforms], **folders}
    return Augmenter(build_config(AugmentConfig, [Layer(values)]), RATE, Problems())


def apply(transform, clip, seed=0, partner=None, **folders):
    return augmenter(transform, **folders)(clip, np.random.default_rng(seed), partner)


def decibels(waveform, other):
    return 10 * np.log10(np.mean(waveform**2) / np.mean(other**2))


@pytest.fixture
def sounds(tmp_path):
    write_audio(tmp_path / "noises/hum/a.wav", tone(100).waveform[:3000], 8000)
    echo = np.zeros(900)
    echo[[100, 800]] = 0.8, 0.4
    write_audio(tmp_path / "rooms/a.wav", echo, RATE)
    return {"noises": tmp_path / "noises", "impulse_responses": tmp_path / "rooms"}


@pytest.mark.parametrize(
    "name",
    [
        *("gain", "polarity", "normalize_peak", "coloured_noise", "background_noise", "reverb"),
        *("impulse_response", "low_pass", "high_pass", "band_pass", "band_stop", "pitch_shift"),
        *("shift", "reverse", "splice_out", "mix"),
    ],
)
def test_each_transform_depends_only_on_its_generator(name, sounds):
    clip = tone(440, 0.2, 0.6)
    before = clip.waveform.copy()
    first, again = (apply({"name": name}, clip, 3, lambda rng: tone(900), **sounds) for _ in "ab")
    assert np.array_equal(first.waveform, again.waveform)
    assert (first.waveform.shape, first.waveform.dtype) == (before.shape, np.float32)
    assert not np.array_equal(first.waveform, before)
    assert np.array_equal(clip.waveform, before)
    silence = apply({"name": name}, Clip(np.zeros(300, np.float32)), **sounds)
    assert np.array_equal(silence.waveform, np.zeros(300))


@pytest.mark.parametrize("name", ["coloured_noise", "background_noise"])
def test_noise_lies_at_the_ratio(name, sounds):
    clip = tone(440)
    noisy = apply({"name": name, "snr_decibels": 12}, clip, **sounds).waveform
    assert decibels(clip.waveform, noisy - clip.waveform) == pytest.approx(12, abs=0.01)


def test_brown_noise_loses_six_decibels_an_octave():
    clip = tone(440)
    noise = apply({"name": "coloured_noise", "decay": [2, 2]}, clip).waveform - clip.waveform
    hertz, power = signal.welch(noise, RATE)
    assert np.polyfit(np.log(hertz[5:-5]), np.log(power[5:-5]), 1)[0] == pytest.approx(-2, abs=0.1)


def test_an_impulse_response_does_not_delay_the_direct_sound(sounds):
    click = np.zeros(RATE, np.float32)
    click[5000] = 1
    wet = apply({"name": "impulse_response"}, Clip(click), **sounds).waveform
    assert np.flatnonzero(np.abs(wet) > 0.01).tolist() == [5000, 5700]


@pytest.mark.parametrize(
    ("name", "kept", "removed"),
    [
        ("low_pass", 200, 5000),
        ("high_pass", 5000, 200),
        ("band_pass", 1000, 5000),
        ("band_stop", 5000, 1000),
    ],
)
def test_filters(name, kept, removed):
    def change(hertz):
        filtered = apply({"name": name, "hertz": [1000, 1000], "octaves": [1, 1]}, tone(hertz))
        return decibels(filtered.waveform, tone(hertz).waveform)

    assert change(kept) > -1
    assert change(removed) < -25


@pytest.mark.parametrize("semitones", [-5, 3])
def test_pitch_moves_and_time_does_not(semitones):
    transform = {"name": "pitch_shift", "semitones": [semitones, semitones]}
    shifted = apply(transform, tone(440, 0.3, 0.7)).waveform
    assert np.abs(np.fft.rfft(shifted)).argmax() == pytest.approx(
        440 * 2 ** (semitones / 12), abs=3
    )
    assert np.sum(shifted[(TIME > 0.28) & (TIME < 0.72)] ** 2) > 0.99 * np.sum(shifted**2)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("name", ["shift", "reverse", "splice_out"])
def test_labels_move_with_the_audio(name, seed):
    step = ((TIME >= 0.1) & (TIME < 0.6)).astype(np.float32)
    moved = apply({"name": name}, Clip(step, [Turn(0.1, 0.6, "a")], [Turn(0.1, 0.6, "2")]), seed)
    for turns in (moved.turns, moved.marks):
        labelled = sum((turn.start <= TIME) & (turn.end > TIME) for turn in turns)
        assert np.sum(labelled != moved.waveform) <= 3


def test_mixing_keeps_speakers_apart_and_within_their_limit():
    ann, bob = tone(440, 0, 0.6), tone(900, 0.4, 1, "bob")
    mixed = apply({"name": "mix", "snr_decibels": [4, 4]}, ann, partner=lambda rng: bob)
    assert mixed.turns == [*ann.turns, *bob.turns]
    assert decibels(ann.waveform, mixed.waveform - ann.waveform) == pytest.approx(4, abs=0.01)
    assert apply({"name": "mix", "max_speakers": 1}, ann, partner=lambda rng: bob) is ann


def test_groups_nest():
    def gains(transform):
        results = (apply(transform, tone(440), seed).waveform for seed in range(40))
        return {round(decibels(each, tone(440).waveform)) for each in results}

    one, two, four = ({"name": "gain", "decibels": [each, each]} for each in (1, 2, 4))
    assert gains({"name": "one_of", "transforms": [one, two, four]}) == {1, 2, 4}
    assert gains({"name": "some_of", "count": [2, 3], "transforms": [one, two, four]}) == {
        3,
        5,
        6,
        7,
    }
    inner = {"name": "one_of", "transforms": [two, four]}
    assert gains({"name": "compose", "transforms": [one, inner]}) == {2, 3, 4, 5}


def test_the_fingerprint_follows_the_sounds(sounds):
    before = augmenter({"name": "background_noise", "subfolder": "hum"}, **sounds).fingerprint()
    write_audio(sounds["noises"] / "hum/a.wav", tone(50).waveform, RATE)
    assert augmenter({"name": "background_noise"}, **sounds).fingerprint() != before


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        ({"name": "background_noise"}, "augment.noises"),
        ({"name": "gain", "decibels": [3, -3]}, "lower limit"),
        ({"name": "gian"}, "'gain'"),
        ({"name": "gain", "decibel": [0, 1]}, "Did you mean decibels"),
    ],
)
def test_mistakes_are_explained(transform, message):
    with pytest.raises(InputError, match=message):
        augmenter(transform)
