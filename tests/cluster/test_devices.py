"""Choosing a device and setting its arithmetic, with torch's answers about hardware replaced."""

import copy

import pytest
import torch
from torch import nn

from dalsegno import InputError
from dalsegno.config.schema import TrainConfig
from dalsegno.engine.environment import choose_device, torch_settings, training_device
from dalsegno.engine.parallel.recurrent import run_recurrent_layers_in_fp32

MATMUL, CUDNN = torch.backends.cuda.matmul, torch.backends.cudnn


def test_a_new_run_takes_mps_only_by_name(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert training_device("auto").type == training_device("auto", "cuda").type == "cpu"
    assert training_device("mps").type == training_device("auto", "mps").type == "mps"
    assert choose_device("auto").type == "mps"
    for device, is_deterministic in (("mps", False), ("cpu", True)):
        with torch_settings(TrainConfig(steps=1), 1, torch.device(device)):
            assert torch.are_deterministic_algorithms_enabled() == is_deterministic


def test_a_gpu_is_named_by_its_number(monkeypatch, train):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert training_device(TrainConfig(steps=1, device="cuda:1").device) == torch.device("cuda", 1)
    with pytest.raises(InputError, match="cuda:0, cuda:1"):
        choose_device("cuda:2")
    with pytest.raises(InputError, match="cuda:N"):
        train("run", "train.device=gpu")


@pytest.fixture
def default_switches():
    yield
    torch.backends.fp32_precision = "none"
    MATMUL.allow_tf32, CUDNN.allow_tf32 = False, True


@pytest.mark.usefixtures("default_switches")
@pytest.mark.parametrize("owner", [torch.backends, MATMUL, CUDNN.conv])
@pytest.mark.parametrize("precision", ["tf32", "ieee"])
@pytest.mark.parametrize("tf32", [True, False])
def test_a_users_fp32_precision_is_set_aside_and_put_back(owner, precision, tf32):
    def state():
        return [each.fp32_precision for each in (MATMUL, CUDNN.conv, CUDNN.rnn)]

    owner.fp32_precision = precision
    before = state()
    with torch_settings(TrainConfig(steps=1, tf32=tf32), 1):
        assert state() == ["tf32" if tf32 else "ieee"] * 3
        assert MATMUL.allow_tf32 == CUDNN.allow_tf32 == tf32
    assert state() == before


def test_torchs_older_switches_can_be_read_after_a_run():
    before = MATMUL.allow_tf32, CUDNN.allow_tf32, torch.get_float32_matmul_precision()
    for tf32 in (True, False):
        with torch_settings(TrainConfig(steps=1, tf32=tf32), 1):
            pass
        assert (MATMUL.allow_tf32, CUDNN.allow_tf32, torch.get_float32_matmul_precision()) == before


def test_recurrent_layers_leave_cudas_autocast(monkeypatch):
    seen, forward = [], nn.LSTM.forward

    def noting_forward(self, x, state):
        seen.append((self, torch.is_autocast_enabled("cuda"), x.dtype, state[0].dtype))
        return forward(self, x, state)

    monkeypatch.setattr(nn.LSTM, "forward", noting_forward)
    original = nn.LSTM(2, 2)
    run_recurrent_layers_in_fp32(original)
    twin, x = copy.deepcopy(original), torch.ones(1, 2, dtype=torch.bfloat16)
    torch.set_autocast_enabled("cuda", True)
    try:
        twin(x, (x, x))
    finally:
        torch.set_autocast_enabled("cuda", False)
    assert seen == [(twin, False, torch.float32, torch.float32)]
