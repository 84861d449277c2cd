"""The networks against published sizes and independent implementations."""

import math

import numpy as np
import pytest
import torch
from scipy import signal

from dalsegno.engine.optim.schedules import learning_rate
from dalsegno.families.codec.data.examples import UNVOICED, pitch_target
from dalsegno.families.codec.models.dac import Dac
from dalsegno.families.codec.models.facodec import FaCodec
from dalsegno.families.codec.networks.discriminators import Discriminators
from dalsegno.families.codec.networks.factors import LogMel, log_energy
from dalsegno.families.codec.networks.losses import MelDistance, si_sdr
from dalsegno.families.codec.networks.predictors import AliasFreeSnake, Factors, Predictors
from dalsegno.families.codec.networks.teacher_states import stretch_mel
from dalsegno.families.codec.networks.tokenizer import FeatureAutoencoder
from dalsegno.runs.record import Timeline
from tests.families.codec.builders import config_of, model_of, parameter_count, speech

NARROW = {"model.width": 8, "model.inner_width": 8}


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("preset", "overrides", "width", "expected"),
    [
        ("vqvae", {}, 1024, 44_289_808),
        ("vqvae", {"model.codebook_size": 32}, 1024, 44_224_528),
        ("vqvae-ema", {}, 1024, 58_724_352),
        ("vqvae-ema", {}, 768, 33_033_216),
        ("repcoco", {}, 1024, 61_188_904),
        ("repcoco-content", {}, 1024, 61_138_704),
        ("repcoco-style", {}, None, 66_304_808),
    ],
)
def test_tokenizers_have_the_published_sizes(preset, overrides, width, expected):
    config = config_of(preset, "full", overrides).model
    widths = {name: {"speech": width, "chroma": 24}[name] for name in config.features}
    with torch.device("meta"):
        assert parameter_count(FeatureAutoencoder(config, widths)) == expected


def test_facodec_has_the_published_sizes(monkeypatch):
    monkeypatch.setattr("dalsegno.families.codec.networks.factors.mel_filters", lambda *_: None)
    config = config_of("facodec", "full")
    task = config.task
    with torch.device("meta"):
        model = FaCodec(config.model)
        discriminators = Discriminators(config.discriminator)
        predictors = Predictors(1024, task.phone_classes, task.speaker_classes, task)
    assert parameter_count(model.encoder) == 36_283_520
    assert parameter_count(model.decoder) == 85_536_866
    assert parameter_count(model) - parameter_count(model.encoder, model.decoder) == 15_894_368
    assert parameter_count(discriminators) == 42_519_760
    assert parameter_count(predictors) == 169_065_540
    assert model.bitrate() == 4800


def test_the_size_of_dac():
    with torch.device("meta"):
        model = Dac(config_of("dac", "full").model)
    assert (parameter_count(model), model.bitrate()) == (74_708_706, 24_000)


@pytest.mark.parametrize("step", [5000, 40_000])
def test_the_tokenizers_learning_rate(step):
    timeline = Timeline(steps_per_epoch=10, total_steps=10**6, horizon=10**6)
    optimizer = config_of("vqvae", "full").optim["model"]
    assert learning_rate(optimizer, timeline, step - 1) == pytest.approx(5e-5)


@pytest.mark.parametrize(("preset", "tokens"), [("repcoco", 26), ("repcoco-style", 13)])
def test_repcoco_restores_the_number_of_frames(preset, tokens):
    model = model_of(preset)
    decoded, quantized = model(torch.randn(1, 101, len(model.mean)))
    assert quantized.codes.shape == (1, tokens, 1)
    assert decoded.shape[1] == 101


@pytest.mark.parametrize("preset", ["vqvae", "vqvae-ema", "repcoco"])
def test_padding_changes_nothing_in_a_tokenizer(preset):
    model = model_of(preset)
    features = torch.randn(1, 50, len(model.mean))
    alone, own = model(features[:, :29])
    padded, batched = model(features, torch.arange(50)[None] < 29)
    torch.testing.assert_close(padded[:, :29], alone)
    torch.testing.assert_close(batched.commitment, own.commitment)
    assert torch.equal(batched.codes[:, : own.codes.shape[1]], own.codes)
    assert own.commitment > 0


@pytest.mark.parametrize(("preset", "reach"), [("vqvae", 39), ("vqvae-ema", 8)])
def test_how_far_an_encoder_sees(preset, reach):
    network = FeatureAutoencoder(config_of(preset, "full", NARROW).model, {"speech": 8}).double()
    features = torch.randn(1, 101, 8, dtype=torch.float64, requires_grad=True)
    network.encoder(features, None)[0, 50, 0].backward()
    seen = features.grad[0].abs().sum(-1).nonzero()[:, 0]
    assert (seen.min(), seen.max()) == (50 - reach, 50 + reach)
    assert network.context == reach


@pytest.mark.parametrize("preset", ["vqvae", "vqvae-ema", "repcoco-content"])
def test_an_orthogonal_start_passes_the_features_on(preset):
    sizes = {"model.width": 32, "model.latent_width": 32, "model.stages": 4}
    network = model_of(preset, {**sizes, "model.orthogonal_start": True}).network
    features = torch.randn(1, 200, 32).repeat_interleave(4, dim=1)
    decoded, _ = network(features)
    assert torch.corrcoef(torch.stack([decoded.flatten(), features.flatten()]))[0, 1] > 0.3


def test_padding_changes_no_timbre():
    encoder, mel = model_of("facodec").timbre_encoder, torch.randn(1, 40, 80)
    torch.testing.assert_close(encoder(mel, torch.tensor([23])), encoder(mel[:, :23]))


def test_without_the_residual_reconstruction_does_not_reach_the_encoders():
    model = model_of("facodec")
    waveform = torch.from_numpy(speech(800, 8000))[None]

    def gradient_sizes(has_residual):
        model.zero_grad()
        result = model(waveform, model.log_mel(waveform), has_residual=torch.tensor([has_residual]))
        MelDistance(8000, [64])(result.waveform, waveform).backward()
        return [
            sum(float(each.grad.abs().sum()) for each in part.parameters() if each.grad is not None)
            for part in (model.encoder, model.prosody_encoder, model.timbre_encoder)
        ]

    assert [size > 0 for size in gradient_sizes(False)] == [False, False, True]
    assert [size > 0 for size in gradient_sizes(True)] == [True, False, True]


@pytest.mark.parametrize("in_content", [False, True])
def test_reversed_predictors_push_their_inputs_the_other_way(in_content):
    overrides = {"task.reverse_pitch_in_content": in_content, "task.predictor_layers": 1}
    predictors = Predictors(8, 5, 3, config_of("facodec", overrides=overrides).task)
    factors = Factors(*torch.randn(3, 2, 6, 8, requires_grad=True), torch.randn(2, 8))
    _, reversed_guess = predictors(factors)
    gradients = torch.autograd.grad(reversed_guess.pitch.sum(), factors[:3], allow_unused=True)
    heard = factors.residual + factors.content if in_content else factors.residual
    (plain,) = torch.autograd.grad(predictors.reversed_prosody(heard)[..., 0].sum(), heard)
    torch.testing.assert_close(gradients[2], -plain)
    assert [each is not None for each in gradients] == [False, in_content, True]


def test_the_alias_free_activation_matches_scipys_filtering():
    x = np.random.default_rng(0).normal(size=20)
    taps = signal.firwin(12, 0.5, window=("kaiser", 4.664))
    doubled = 2 * signal.upfirdn(taps, np.pad(x, 5, "edge"), up=2)[15:55]
    activated = np.pad(doubled + np.sin(doubled) ** 2, (5, 6), "edge")
    expected = np.convolve(activated, taps, "valid")[::2]
    ours = AliasFreeSnake(1)(torch.tensor(x, dtype=torch.float32)[None, None])
    np.testing.assert_allclose(ours[0, 0].detach(), expected, atol=1e-5)


@pytest.mark.slow
def test_mel_spectrogram_and_energy_are_librosas():
    librosa = pytest.importorskip("librosa")
    waveform = speech(6100, 24_000)
    settings = {"n_fft": 2048, "win_length": 1200, "hop_length": 300, "pad_mode": "reflect"}
    powers = librosa.feature.melspectrogram(
        y=waveform, sr=24_000, n_mels=80, htk=True, norm=None, **settings
    ).T[:20]
    ours = LogMel(config_of("facodec", "full").model)(torch.from_numpy(waveform))
    np.testing.assert_allclose(ours, (np.log(powers + 1e-5) + 4) / 4, atol=1e-3)
    expected_energy = np.log(np.linalg.norm(powers + 1e-5, axis=-1))
    np.testing.assert_allclose(log_energy(ours), expected_energy, atol=1e-3)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Empty filters")
def test_mel_distance_is_librosas():
    librosa = pytest.importorskip("librosa")
    pair = np.stack([speech(8000, 24_000, seed) for seed in (0, 1)])
    expected = 0
    for power in range(7):
        window = 32 << power
        settings = {"n_fft": window, "hop_length": window // 4, "pad_mode": "reflect", "power": 1}
        mels = librosa.feature.melspectrogram(y=pair, sr=24_000, n_mels=5 << power, **settings)
        expected += np.abs(np.diff(np.log10(np.maximum(mels, 1e-5)), axis=0)).mean()
    assert MelDistance(24_000)(*torch.from_numpy(pair)[:, None]) == pytest.approx(expected, 1e-4)


def test_si_sdr_ignores_scale():
    phase = 2 * math.pi * torch.arange(1000) / 50
    assert si_sdr(3 * (phase.sin() + 0.1 * phase.cos()), phase.sin()) == pytest.approx(20, abs=1e-3)


def test_discriminator_losses():
    overrides = {"discriminator.period_width": 1, "discriminator.band_width": 1}
    discriminators = Discriminators(config_of("facodec", "full", overrides).discriminator)
    fake, real = torch.randn(2, 2, 2500)
    (fake_scores, fake_maps), (real_scores, real_maps) = discriminators(fake), discriminators(real)
    assert (len(fake_scores), len(fake_maps)) == (8, 5 * 5 + 3 * 25)
    assert [each.shape[2] for each in fake_scores[5:]] == [5, 10, 20]
    expected = [
        sum(
            (f**2).mean() + ((1 - r) ** 2).mean()
            for f, r in zip(fake_scores, real_scores, strict=True)
        ),
        sum(((1 - f) ** 2).mean() for f in fake_scores),
        sum((f - r).abs().mean() for f, r in zip(fake_maps, real_maps, strict=True)),
    ]
    ours = [discriminators.own_loss(fake, real), *discriminators.generator_losses(fake, real)]
    torch.testing.assert_close([each / 2 for each in ours], expected)


def test_the_pitch_target_is_the_same_for_a_higher_voice():
    hertz = np.array([100, 0, 200, 400], np.float32)
    for scale in (1, 1.7):
        assert pitch_target(scale * hertz) == pytest.approx([-1, UNVOICED, 0, 1], abs=1e-5)
    assert pitch_target(hertz[:2]).tolist() == [UNVOICED] * 2


def test_stretching_keeps_the_number_of_mel_bands():
    ramp = torch.arange(80.0).expand(1, 500, 80)
    assert stretch_mel(ramp, 92)[0, 0, -1] == pytest.approx(79.5 * 80 / 92 - 0.5, abs=1e-3)
    filled = stretch_mel(ramp, 68)[..., 68:]
    assert filled.shape[-1] == 12
    assert (filled.mean(), filled.std()) == pytest.approx((78.91, 0.1), abs=0.01)
