import json
import signal
from contextlib import contextmanager
from dataclasses import dataclass

import pytest
import safetensors.torch

from dalsegno.engine.steps.learner import Learner
from dalsegno.errors import Interrupted
from dalsegno.runs.checkpoint import Checkpoint
from dalsegno.runs.folder import RunFolder
from dalsegno.runs.status import read_rows


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@contextmanager
def interrupted_after(step, number=signal.SIGTERM):
    """Training in this block gets a real signal during `step`, and must stop there."""
    update = Learner.update

    def signalling_update(self, micro_batches, progress):
        if progress.step == step - 1:
            signal.raise_signal(number)
        return update(self, micro_batches, progress)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Interrupted) as stop:
        patch.setattr(Learner, "update", signalling_update)
        yield
    assert stop.value.exit_status == 128 + number


def rows_with(run, key):
    return [row for row in read_rows(run / "metrics.jsonl") if key in row]


def assert_same_result(run, other):
    assert (run / "metrics.jsonl").read_text() == (other / "metrics.jsonl").read_text()
    weights, other_weights = (each / "model" / "model.safetensors" for each in (run, other))
    is_identical = weights.read_bytes() == other_weights.read_bytes()
    assert is_identical, "the weights differ"


def model_weights(run):
    return safetensors.torch.load_file(run / "model" / "model.safetensors")


def checkpoint_weights(run, step):
    return Checkpoint.open(RunFolder(run).checkpoint_path(step)).tensors("weights")


def snapshot(folder):
    """Every file's content and modification time, to show that nothing was touched."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}
