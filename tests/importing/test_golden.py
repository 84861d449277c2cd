"""Tiny checkpoints that the originals' own code wrote, with the outputs that it gave for them."""

import json
import pickle

import numpy as np
import pytest
import torch

from dalsegno.families.motion.config.actor import MotionDataConfig
from dalsegno.families.motion.data.windows import Windows
from tests.importing.common import assert_same

TEACHER = ["teacher.name=untrained", "teacher.layer=2", "augment.mel_stretch=0"]


def outputs(folder):
    return {name: torch.from_numpy(each) for name, each in np.load(folder / "expected.npz").items()}


@pytest.mark.parametrize("name", ["transformer", "gru", "xyz"])
def test_actor(golden, imported, name):
    folder = golden(f"actor-{name}")
    model, theirs = imported(folder / "checkpoint_0001.pth.tar"), outputs(folder)
    actions, valid = theirs["actions"], theirs["valid"]
    _, mean, log_variance = model(theirs["features"], actions, valid)
    assert_same(mean, theirs["mean"])
    assert_same(log_variance, theirs["log_variance"])
    assert_same(model.decode_features(theirs["mean"], actions, valid), theirs["decoded"])
    assert np.isfinite(model.generate("walk")[0].positions()).all()


def test_actor_gets_the_features_that_it_was_trained_on(golden, imported, tmp_path):
    folder = golden("actor-transformer")
    model, theirs = imported(folder / "checkpoint_0001.pth.tar"), outputs(folder)
    poses, root = theirs["clip0_poses"].numpy(), theirs["clip0_root"].numpy()
    clips = {"poses": [poses], "joints3D": [root[:, None]], "y": [0]}
    (tmp_path / "clips.pkl").write_bytes(pickle.dumps(clips))
    source = Windows(MotionDataConfig(path=tmp_path / "clips.pkl"), model.config, "all")
    features = source.collate([source.window(0, np.arange(len(poses)))]).features
    assert_same(features[0], theirs["features"][0])


@pytest.mark.parametrize(
    "name", ["vqvae", "vqvae-vevo", "repcoco", "repcoco-content", "repcoco-style"]
)
def test_amphions_tokenizers(golden, imported, name):
    folder = golden(f"amphion-{name}")
    model, theirs = imported(folder, overrides=TEACHER), outputs(folder)
    codes = model.encode_features(theirs["features"].numpy())
    assert codes.tokens.tolist() == theirs["codes"].tolist()
    assert_same(torch.as_tensor(model.decode(codes)), theirs["decoded"])
    if "waveform" in theirs:
        heard = model.encode(theirs["waveform"].numpy(), rate=24_000)
        assert heard.tokens.tolist() == theirs["waveform_codes"].tolist()


def test_facodec(golden, imported):
    folder = golden("amphion-facodec")
    model, theirs = imported(folder / "FAcodec_epoch_00000_step_00007.pth"), outputs(folder)
    codes = model.encode(theirs["waveform"].numpy(), rate=24_000)
    assert codes.tokens.tolist() == theirs["codes"].tolist()
    assert_same(torch.as_tensor(codes.timbre), theirs["timbre"])
    assert_same(torch.as_tensor(model.decode(codes)), theirs["decoded"])
    assert "config.json" in imported.result["notes"][0]


@pytest.mark.parametrize("name", ["vqgan", "gumbel"])
def test_taming(golden, imported, name):
    folder = golden(f"taming-{name}")
    model, theirs = imported(folder / "last.ckpt"), outputs(folder)
    result = model(theirs["pixels"].permute(2, 0, 1)[None] / 127.5 - 1)
    assert result.quantized.codes.flatten().tolist() == theirs["codes"].flatten().tolist()
    assert_same(result.pictures[0], theirs["decoded"])


def test_dalle(golden, imported):
    folder = golden("graphcore-dalle")
    model = imported(folder / "dalle_3.pt", tokenizer=folder / "bpe_yttm_vocab.txt")
    theirs = outputs(folder)
    codes = model.vqgan.network.encode(theirs["pixels"].numpy())
    assert codes.flatten().tolist() == theirs["codes"].tolist()

    for caption, ids in json.loads((folder / "tokens.json").read_text()).items():
        assert model.tokens.padded(caption)[: len(ids)].tolist() == ids[:12], caption
    # Each place has a padding token of its own, after the 8,192 of the vocabulary.
    text = torch.where(theirs["text"] > 0, theirs["text"], 8192 + torch.arange(12))
    text_logits, code_logits = model.transformer(text[None], theirs["codes"][None])
    assert_same(text_logits[0, :, :64], theirs["text_logits_first_64"])
    assert_same(code_logits[0], theirs["code_logits"])


def test_tera(golden, imported):
    folder = golden("s3prl-tera")
    model, theirs = imported(folder / "states-2.ckpt"), outputs(folder)
    states = torch.cat(list(model(theirs["waveform"][None])[0]))
    assert theirs["hidden_states"].shape[1] == 151
    assert_same(states, theirs["hidden_states"][:, :150])
