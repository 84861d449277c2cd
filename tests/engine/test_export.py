import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

from dalsegno.config.section import Section
from dalsegno.engine.contract.model import Model
from dalsegno.engine.export import OnnxGraph, export_model
from dalsegno.errors import DalsegnoError, InputError


class Recurrent(Model):
    def __init__(self):
        super().__init__(Section())
        self.conv = nn.Conv1d(1, 4, 5, stride=3)
        self.lstm = nn.LSTM(4, 3, batch_first=True, bidirectional=True)

    def forward(self, waveform):
        return self.lstm(self.conv(waveform[:, None]).transpose(1, 2))[0]

    def onnx_graphs(self):
        inputs = {"waveform": ("batch", "samples")}
        graph = OnnxGraph(self, inputs, ["states"], noise, (30, 11, 70), {"rate": 8000})
        return {"model": graph}


class StackWithState(Recurrent):
    def __init__(self, kind, **options):
        super().__init__()
        self.lstm = kind(4, 3, 2, **options)

    def forward(self, waveform):
        frames = self.conv(waveform[:, None]).permute(2, 0, 1)
        return self.lstm(frames, self.lstm(frames)[1])[0].transpose(0, 1)


class DependsOnTracedLength(Recurrent):
    def forward(self, waveform):
        return waveform * (2 if waveform.shape[1] > 20 else 1)


class LogOfPower(Recurrent):
    def forward(self, waveform):
        return (waveform.square() + 1e-8).log()


class LosesItsFloor(Recurrent):
    def forward(self, waveform):
        return (waveform.abs() + (1e-12 if torch.compiler.is_exporting() else 1e-8)).log()


class BlowsSilenceUp(Recurrent):
    def forward(self, waveform):
        rounding = 1e-20 * torch.compiler.is_exporting()
        return (waveform + rounding) / (waveform.abs().amax(1, keepdim=True) + 1e-19)


def noise(batch, length):
    return [torch.randn(batch, length)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "build",
    [
        Recurrent,
        lambda: StackWithState(nn.LSTM, bias=False),
        lambda: StackWithState(nn.GRU, bidirectional=True),
    ],
)
def test_the_file_runs_at_shapes_that_the_export_never_saw(tmp_path, build):
    model = build()
    export_model(model, tmp_path / "out", "onnx")
    session = onnxruntime.InferenceSession(tmp_path / "out/model.onnx")
    (waveform,) = noise(5, 123)
    (states,) = session.run(None, {"waveform": waveform.numpy()})
    np.testing.assert_allclose(states, model(waveform).detach(), atol=1e-5)
    assert session.get_inputs()[0].shape == ["batch", "samples"]
    assert session.get_modelmeta().custom_metadata_map["rate"] == "8000"
    assert __file__.encode() not in (tmp_path / "out/model.onnx").read_bytes()


def test_a_graph_that_is_wrong_at_another_length_is_not_written(tmp_path):
    with pytest.raises(DalsegnoError, match="length 11 is off by"):
        export_model(DependsOnTracedLength(), tmp_path / "out", "onnx")
    assert not list(tmp_path.iterdir())


def test_a_small_constant_stays_in_the_graph(tmp_path):
    export_model(LogOfPower(), tmp_path / "out", "onnx")
    session = onnxruntime.InferenceSession(tmp_path / "out/model.onnx")
    (levels,) = session.run(None, {"waveform": np.zeros((1, 9), np.float32)})
    np.testing.assert_allclose(levels, np.log(1e-8), rtol=1e-6)


def test_a_graph_that_is_wrong_only_in_silence_is_not_written(tmp_path):
    with pytest.raises(DalsegnoError, match="on silence and quiet speech is off by"):
        export_model(LosesItsFloor(), tmp_path / "out", "onnx")


def test_what_the_model_itself_leaves_to_rounding_may_differ(tmp_path):
    export_model(BlowsSilenceUp(), tmp_path / "out", "onnx")
    assert (tmp_path / "out/model.onnx").is_file()


def test_a_format_that_the_model_lacks_is_refused_with_those_that_it_has(tmp_path):
    with pytest.raises(InputError, match="Choose from: dalsegno, onnx"):
        export_model(Recurrent(), tmp_path / "out", "transformers")
