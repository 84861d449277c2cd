"""WeSpeaker's layout, and pyannote's without pyannote. `test_peers.py` has the real thing."""

import shutil
import sys
import types
from dataclasses import make_dataclass
from enum import Enum

import numpy as np
import pytest
import torch
from torch import nn

import dalsegno
from dalsegno.errors import InputError
from dalsegno.importing.speakers import open_model
from tests.importing.common import Parts, assert_same, disturbed, sound


class Block(nn.Module):
    def __init__(self, inputs, width):
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, width, 3, width // inputs, 1, bias=False)
        self.conv2 = nn.Conv2d(width, width, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(width), nn.BatchNorm2d(width)
        self.shortcut = nn.Sequential()
        if width != inputs:
            self.shortcut.extend(
                [nn.Conv2d(inputs, width, 1, 2, bias=False), nn.BatchNorm2d(width)]
            )

    def forward(self, x):
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.shortcut(x)).relu()


class ResNet34(nn.Module):
    def __init__(self, width=2):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(1, width, 3, 1, 1, bias=False), nn.BatchNorm2d(width)
        for stage, count in enumerate([3, 4, 6, 3], start=1):
            inputs, width = width, width * min(stage, 2)
            blocks = [Block(width if at else inputs, width) for at in range(count)]
            self.add_module(f"layer{stage}", nn.Sequential(*blocks))
        self.seg_1 = nn.Linear(2 * width * 10, 12)
        self.projection = nn.Linear(12, 5, bias=False)

    def forward(self, filterbank):
        x = self.bn1(self.conv1(filterbank[:, None])).relu()
        x = self.layer4(self.layer3(self.layer2(self.layer1(x)))).flatten(1, 2)
        return self.seg_1(torch.cat([x.mean(-1), (x.var(-1) + 1e-8).sqrt()], -1))


@pytest.fixture
def wespeaker(tmp_path):
    network = disturbed(ResNet34())
    torch.save(network.state_dict(), tmp_path / "avg_model.pt")
    return network


@pytest.fixture
def pyannet(tmp_path, monkeypatch):
    """Saves a PyanNet whose pickle names classes that are not installed when it is read."""
    task = types.ModuleType("task")
    task.Problem = Enum("Problem", ["BINARY", "MONO_LABEL"], start=0, module="task")
    fields = ["problem", "duration", "classes", "powerset_max_classes", "permutation_invariant"]
    task.Specifications = make_dataclass("Specifications", fields)
    task.Specifications.__module__ = "task"
    edges = {
        name: nn.Parameter(50 * torch.arange(40.0)[:, None]) for name in ("low_hz_", "band_hz_")
    }
    convolutions = [Parts(filterbank=Parts(**edges)), nn.Conv1d(80, 60, 5), nn.Conv1d(60, 60, 5)]
    first, *norms = (nn.InstanceNorm1d(width, affine=True) for width in (1, 80, 60, 60))
    network = Parts(
        sincnet=Parts(
            wav_norm1d=first, conv1d=nn.ModuleList(convolutions), norm1d=nn.ModuleList(norms)
        ),
        lstm=nn.LSTM(60, 8, 2, bidirectional=True, batch_first=True),
        linear=nn.ModuleList([nn.Linear(16, 12), nn.Linear(12, 12)]),
        classifier=nn.Linear(12, 4),
    )

    def save(architecture="PyanNet", **hyper_parameters):
        specifications = task.Specifications(task.Problem.MONO_LABEL, 1.5, ["a", "b"], 2, True)
        content = {
            "state_dict": network.state_dict(),
            "hyper_parameters": hyper_parameters,
            "pyannote.audio": {
                "architecture": {"class": architecture},
                "specifications": specifications,
            },
        }
        with monkeypatch.context() as patch:
            patch.setitem(sys.modules, "task", task)
            torch.save(content, tmp_path / "pytorch_model.bin")
        return tmp_path

    save.network = disturbed(network)
    return save


def test_wespeaker_gives_the_same_embedding(imported, wespeaker, tmp_path):
    model, waveform = imported(tmp_path), sound(8000)[None]
    assert_same(model(waveform), wespeaker(model.encoder(waveform)))


def test_an_embedding_is_evaluated_and_fine_tuned(
    imported, fine_tuned, wespeaker, sample_data, tmp_path
):
    imported(tmp_path / "avg_model.pt")
    data = sample_data("diarization/embedding-resnet")
    assert 0 <= dalsegno.evaluate(imported.folder, data=data)["eer"] <= 1
    fine_tuned()


def test_pyannet_gives_the_same_logits_from_its_frames(imported, pyannet):
    model, network, waveform = imported(pyannet()), pyannet.network, sound(8000)[None]
    x = network.lstm(model.encoder(waveform).mT)[0]
    for layer in network.linear:
        x = nn.functional.leaky_relu(layer(x))
    assert_same(model(waveform), network.classifier(x))


def test_fine_tuning_keeps_a_powerset_of_another_size(imported, fine_tuned, pyannet):
    imported(pyannet())
    settings = {"task.chunk_seconds": 1.5, "task.speakers_per_chunk": 2}
    settings |= {"train.epochs": 20, "optim.model.lr": 1e-4}
    assert settings.items() <= imported.result["fine_tuning_settings"].items()
    fine_tuned(**{"validate.samples_every": None})


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"sincnet": {"stride": 1}}, "hyper_parameters.sincnet.stride is 1"),
        ({"architecture": "ToTaToNet"}, "architecture.class is ToTaToNet"),
    ],
)
def test_other_pyannote_models_are_refused_by_name(imported, pyannet, changes, complaint):
    with pytest.raises(InputError, match=complaint):
        imported(pyannet(**changes))


PIPELINE = """
pipeline:
  name: pyannote.audio.pipelines.SpeakerDiarization
  params:
    clustering: VBxClustering
    segmentation: $model/segmentation
    embedding: $model/embedding
    embedding_exclude_overlap: true
    plda: $model/plda
params:
  clustering: {threshold: 0.6, Fa: 0.07, Fb: 0.8}
  segmentation: {min_duration_off: 0.0}
"""


@pytest.fixture
def pipeline_folder(pyannet, wespeaker, tmp_path):
    """Laid out as speaker-diarization-community-1 is."""
    folder, rng = tmp_path / "community", np.random.default_rng(0)
    for part, file in (("segmentation", "pytorch_model.bin"), ("embedding", "avg_model.pt")):
        (folder / part).mkdir(parents=True)
        shutil.copy(pyannet() / file, folder / part)
    (folder / "plda").mkdir()
    transform = {"mean1": 12, "lda": (12, 6), "mean2": 6}
    np.savez(
        folder / "plda/xvec_transform.npz",
        **{name: rng.normal(size=size) for name, size in transform.items()},
    )
    psi = np.arange(6.0, 0, -1)
    np.savez(folder / "plda/plda.npz", mu=rng.normal(size=6), tr=rng.normal(size=(6, 6)), psi=psi)
    (folder / "config.yaml").write_text(PIPELINE)
    return folder


def test_a_pyannote_pipeline_imports_whole(pipeline_folder, wespeaker, cli, tmp_path):
    result = cli("import", pipeline_folder, "--out", tmp_path / "pipeline")
    assert "diarization run" in result.out and "Fine-tune" not in result.out
    pipeline, waveform = dalsegno.load(tmp_path / "pipeline"), sound(48_000)
    settings = pipeline.config.thresholds
    assert (settings.method, settings.clustering, settings.fa) == ("vbx", 0.6, 0.07)
    embedder = pipeline.embedder
    assert_same(embedder(waveform[None]), wespeaker(embedder.encoder(waveform[None])))
    assert pipeline.run(waveform.numpy()) == open_model(pipeline_folder).run(waveform.numpy())

    def scaled(x):
        return x / np.sqrt(np.square(x).mean(1, keepdims=True))

    first, second = (np.load(pipeline_folder / f"plda/{n}.npz") for n in ("xvec_transform", "plda"))
    vectors = np.random.default_rng(1).normal(size=(5, 12))
    projected = scaled(scaled(vectors - first["mean1"]) @ first["lda"] - first["mean2"])
    features, between = pipeline.plda.project(vectors)
    np.testing.assert_allclose(features, (projected - second["mu"]) @ second["tr"].T, atol=1e-5)
    np.testing.assert_allclose(between, second["psi"])


def test_a_plda_of_another_embedding_is_refused(pipeline_folder, imported):
    transform = {"mean1": np.zeros(8), "lda": np.eye(8, 6), "mean2": np.zeros(6)}
    np.savez(pipeline_folder / "plda/xvec_transform.npz", **transform)
    with pytest.raises(InputError, match="not a PLDA for the embedding's 12 dimensions"):
        imported(pipeline_folder)
