"""Ordinary PyTorch, as a user would write it. Each `setup` builds all its objects anew."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

import dalsegno
from tests.helpers import assert_same_result, interrupted_after

KEYS = {"train.threads": 1, "train.device": "cpu", "log.every": 2, "log.tensorboard": False}


class Points(torch.utils.data.Dataset):
    def __init__(self, count=32, seed=0):
        self.x = torch.randn(count, 4, generator=torch.Generator().manual_seed(seed))

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        return self.x[index], self.x[index].sum(0, keepdim=True)


class Net(nn.Module):
    def __init__(self, dropout=0.1):
        super().__init__()
        self.body = nn.Sequential(
            nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Dropout(dropout)
        )
        self.head = nn.Linear(8, 1)

    def forward(self, x):
        return self.head(self.body(self.prepare(x)))

    def prepare(self, x):
        return x


def squared_error(model, batch):
    return F.mse_loss(model(batch[0]), batch[1])


def fit(setup, out, **changes):
    """Returns the status and the arguments."""
    torch.manual_seed(0)
    np.random.seed(0)
    given = {"loss": squared_error, "steps": 12, "batch_size": 8, **setup(), **changes}
    given.setdefault("model", Net())
    given.setdefault("dataset", Points())
    given.setdefault("val", Points(12, seed=1))
    given["overrides"] = {**KEYS, **given.get("overrides", {})}
    return dalsegno.fit(**given, out=out), given


def resumed(setup, out, stops=(3, 6), **changes):
    for step in stops:
        with interrupted_after(step):
            fit(setup, out, **changes)
    return fit(setup, out, **changes)


def assert_resumes_exactly(setup, tmp_path, **changes):
    _, whole = fit(setup, tmp_path / "whole")
    status, broken = resumed(setup, tmp_path / "broken", **changes)
    assert_same_result(tmp_path / "whole", tmp_path / "broken")
    assert status["exact"] is True, status["restarts"]
    return whole, broken
