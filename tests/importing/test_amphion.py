import json

import librosa
import numpy as np
import pytest
import safetensors.torch
import torch

import dalsegno
from dalsegno.errors import InputError
from dalsegno.pretrained.teachers import build_teacher, describe_teacher
from tests.importing import plain_codecs
from tests.importing.common import assert_same, disturbed, sound

HEARD = build_teacher(describe_teacher("untrained")).state_widths[-1]
TEACHER = ["teacher.name=untrained", "teacher.layer=2", "augment.mel_stretch=0"]
MEAN, STD = torch.linspace(-1, 1, HEARD), torch.linspace(0.5, 2, HEARD)


def save_checkpoint(network, folder):
    """As Accelerate does, with the statistics in both of Amphion's formats."""
    safetensors.torch.save_file(disturbed(network).state_dict(), folder / "model.safetensors")
    np.savez(folder / "mean_std.npz", mean=MEAN.numpy(), std=STD.numpy())
    torch.save({"mean": MEAN, "std": STD}, folder / "stats.pt")
    return network


def assert_same_tokenizer(model, network, *, is_standardized):
    features = 2 * torch.randn(45, len(model.mean))
    inputs = features.clone()
    if is_standardized:
        inputs[:, :HEARD] = (features[:, :HEARD] - MEAN) / STD
    decoded, codes = network(inputs.T[None])
    assert len(codes.unique()) > 3
    assert model.encode_features(features.numpy()).tokens.tolist() == codes[0].tolist()
    assert_same(model(inputs[None])[0], decoded.mT)


def test_vqvae(imported, fine_tuned, tmp_path):
    network = save_checkpoint(plain_codecs.Vqvae(HEARD), tmp_path)
    model = imported(tmp_path, statistics=tmp_path / "mean_std.npz", overrides=TEACHER)
    assert_same_tokenizer(model, network, is_standardized=True)
    fine_tuned()


def test_vqvae_with_moving_averages(imported, tmp_path):
    network = disturbed(plain_codecs.EmaVqvae(HEARD))
    torch.save({"model": {"repcodec": network.state_dict()}, "steps": 9}, tmp_path / "c32.pkl")
    model = imported(tmp_path / "c32.pkl", overrides=TEACHER)
    assert_same_tokenizer(model, network, is_standardized=False)
    assert model.network.quantizer.stages[0].codebook.counts.unique().tolist() == [5]


@pytest.mark.parametrize(
    ("preset", "features"),
    [
        ("repcoco", {"whisper": HEARD, "chromagram": 24}),
        ("repcoco-content", {"whisper": HEARD}),
        ("repcoco-style", {"chromagram": 24}),
    ],
)
def test_repcoco(imported, tmp_path, preset, features):
    network = save_checkpoint(plain_codecs.RepCoco(**features), tmp_path)
    hears = "whisper" in features
    options = {"statistics": tmp_path / "stats.pt", "overrides": TEACHER} if hears else {}
    model = imported(tmp_path, **options)
    assert imported.result["preset"] == f"codec/{preset}"
    assert_same_tokenizer(model, network, is_standardized=hears)
    assert model.encode(sound(24_000).numpy(), rate=24_000).tokens.shape == (13, 2)


def test_a_tokenizer_needs_its_statistics_and_its_teacher(imported, tmp_path):
    save_checkpoint(plain_codecs.Vqvae(HEARD + 1), tmp_path)
    with pytest.raises(InputError, match="Pass --statistics"):
        imported(tmp_path, overrides=TEACHER)
    with pytest.raises(InputError, match=f"positive std of {HEARD + 1} values"):
        imported(tmp_path, statistics=tmp_path / "stats.pt", overrides=TEACHER)
    with pytest.raises(InputError, match=f"{HEARD + 1} features a frame, and untrained gives"):
        imported(tmp_path, overrides=[*TEACHER, "model.standardize=false"])


@pytest.fixture
def facodec(tmp_path):
    network = disturbed(plain_codecs.FaCodec())
    parts = {name: part.state_dict(prefix="module.") for name, part in network.named_children()}
    parts["discriminator"] = {"module.convs.0.bias": torch.ones(2)}
    torch.save({"net": parts, "iters": 5}, tmp_path / "pytorch_model.bin")
    return network


def test_facodec(imported, facodec, tmp_path):
    model, waveform = imported(tmp_path), sound(6000).numpy()
    power = librosa.feature.melspectrogram(
        y=waveform,
        sr=24_000,
        hop_length=300,
        win_length=1200,
        pad_mode="reflect",
        n_mels=80,
        htk=True,
        norm=None,
    )
    mel = ((torch.from_numpy(power[None, :, :20]) + 1e-5).log() + 4) / 4
    decoded, tokens, timbre = facodec(torch.from_numpy(waveform)[None], mel)
    codes = model.encode(waveform, rate=24_000)
    assert codes.tokens.tolist() == tokens[0].tolist()
    assert_same(torch.from_numpy(codes.timbre), timbre[0])
    assert_same(torch.from_numpy(model.decode(codes)), decoded[0])


@pytest.mark.slow
def test_facodec_is_evaluated_and_fine_tuned(imported, fine_tuned, facodec, sample_data, tmp_path):
    imported(tmp_path)
    light = ["teacher.name=untrained", "discriminator.period_width=1", "data.crop_seconds=0.1"]
    data = sample_data("codec/facodec")
    assert dalsegno.evaluate(imported.folder, data=data, split="val", overrides=light)["mel"] > 0
    fine_tuned(**{"validate.samples_every": None})


def test_the_layers_of_a_downsample_scale_are_left_out(imported, tmp_path):
    network = plain_codecs.Vqvae(HEARD)
    network.down, network.up = (torch.nn.Conv1d(HEARD, HEARD, 3) for _ in range(2))
    save_checkpoint(network, tmp_path)
    model = imported(tmp_path, statistics=tmp_path / "stats.pt", overrides=TEACHER)
    assert_same_tokenizer(model, network, is_standardized=True)


def test_a_config_says_how_the_features_were_scaled(imported, tmp_path):
    network = save_checkpoint(plain_codecs.EmaVqvae(HEARD), tmp_path)
    model = {"repcodec": {}, "use_norm_feat": True, "representation_stat_mean_var_path": "stats.pt"}
    (tmp_path / "config.json").write_text(json.dumps({"model": model}))
    assert_same_tokenizer(imported(tmp_path, overrides=TEACHER), network, is_standardized=True)


@pytest.mark.parametrize("name", ["vevo.yaml", "elsewhere/vevo.yml"])
def test_vevo_with_dilations_is_refused(imported, tmp_path, name):
    save_checkpoint(plain_codecs.EmaVqvae(HEARD), tmp_path)
    imported(tmp_path, overrides=TEACHER)
    assert "taken to have no dilations" in imported.result["notes"][-1]
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("enc_block_dilations: [1, 3]")
    with pytest.raises(InputError, match=r"enc_block_dilations is \[1, 3\]"):
        imported(tmp_path, overrides=TEACHER, config=tmp_path / name if "/" in name else None)


@pytest.mark.parametrize(
    ("name", "text", "complaint"),
    [
        ("config.yml", "model_params: {causal: false}", "model_params.causal is False"),
        ("args.json", "{model_params: {DAC: {sr: 16000}}, // slow\n}", "DAC.sr is 16000"),
    ],
)
def test_another_facodec_is_refused(imported, facodec, tmp_path, name, text, complaint):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=complaint):
        imported(tmp_path)
