"""s3prl's layout without s3prl. `test_peers.py` compares every upstream with the real thing."""

import argparse

import pytest
import torch
from torch import nn

import dalsegno
from dalsegno.errors import InputError
from tests.importing.common import Parts, assert_same, disturbed, sound


def apc_states():
    network = Parts(
        rnn_layers=nn.ModuleList(nn.GRU(each, 16, batch_first=True) for each in (40, 16)),
        postnet=nn.Linear(16, 40),
    )
    config = {
        "model": {"paras": {"hidden_size": 16, "num_layers": 2, "dropout": 0, "residual": True}},
        "task": {"n_future": 3},
        "data": {"audio": {"feat_type": "fbank", "feat_dim": 40, "frame_shift": 10}},
    }
    states = {"Step": 99, "Args": argparse.Namespace(upstream="apc"), "Upstream_Config": config}
    return disturbed(network), {**states, "model": network.state_dict()}


def test_apc_gives_the_states_of_its_layers(imported, tmp_path):
    network, states = apc_states()
    torch.save(states, tmp_path / "states-100.ckpt")
    model = imported(tmp_path / "states-100.ckpt")
    features = model.front_end(sound(4000))[None]
    first = network.rnn_layers[0](features)[0]
    second = first + network.rnn_layers[1](first)[0]
    assert_same(torch.cat(model.encoder(features, None)), torch.cat([first, second]))
    assert_same(model.head(second)[0], network.postnet(second))
    assert imported.result["fine_tuning_settings"] == {"task.frames_ahead": 3}
    assert model.provenance.step == 99


def test_an_imported_encoder_is_evaluated_and_fine_tuned(
    imported, fine_tuned, sample_data, tmp_path
):
    torch.save(apc_states()[1], tmp_path / "states-100.ckpt")
    imported(tmp_path / "states-100.ckpt")
    assert dalsegno.evaluate(imported.folder, data=sample_data("speech/apc"))["loss"] > 0
    fine_tuned()


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"frame_shift": 20}, "data.audio.frame_shift is 20.0, and only 10.0 is supported"),
        ({"feat_type": "mfcc"}, "data.audio.feat_type is mfcc"),
        ({"feat_dim": None}, "it does not state Upstream_Config.data.audio.feat_dim"),
        ({"feat_dim": "many"}, "feat_dim cannot be used: it should be a valid integer"),
    ],
)
def test_another_front_end_is_refused_by_name(imported, tmp_path, change, complaint):
    _, states = apc_states()
    states["Upstream_Config"]["data"]["audio"].update(change)
    torch.save(states, tmp_path / "states-100.ckpt")
    with pytest.raises(InputError, match=complaint):
        imported(tmp_path / "states-100.ckpt")


def test_the_distillers_convolutions_are_not_evaluated(imported, tmp_path):
    code = f"open({str(tmp_path / 'ran')!r}, 'w') and [(512,10,5)]"
    config = {"distiller": {"extractor_conv_feature_layers": code}}
    torch.save({"Distiller": {}, "Config": config}, tmp_path / "states-1.ckpt")
    with pytest.raises(InputError, match="other kernels or strides"):
        imported(tmp_path / "states-1.ckpt")
    assert not (tmp_path / "ran").exists()
