"""Fine-tuning, trial lists and pretrained encoders."""

import shutil

import numpy as np
import pytest
import torch

import dalsegno
from dalsegno.errors import InputError
from dalsegno.families.diarization.evaluate.ranking import equal_error_rate
from dalsegno.runs.checkpoint import Checkpoint
from dalsegno.runs.folder import RunFolder

QUIET = ["validate.samples_every=null"]


def weights_at(run, step):
    return Checkpoint.open(RunFolder(run).checkpoint_path(step)).tensors("weights")


def moved(before, after):
    names = [name for name in before if not torch.equal(before[name], after[name])]
    return {name.removeprefix("model.").partition(".")[0] for name in names}


def test_fine_tuning_swaps_the_head_and_unfreezes_from_it(tiny_run, sample_data, tmp_path, cli):
    origin = tiny_run("diarization/segmentation")
    settings = ["train.steps=4", "train.unfreeze_every=1", "checkpoint.keep_every=1", *QUIET]
    data = ["--size", "tiny", "--data", sample_data("diarization/vad"), "--out", tmp_path]
    result = cli("train", "diarization/vad", *data, "--from", origin, *settings)
    assert "afresh, wholly or in part: model.classifier." in result.err
    assert "validation auroc: " in result.out and " before, " in result.out

    start = weights_at(tmp_path, 0)
    assert torch.equal(start["model.linear.0.weight"], dalsegno.load(origin).linear[0].weight)
    order = ["classifier", "linear", "lstm", "encoder"]
    for step in range(1, 5):
        assert moved(start, weights_at(tmp_path, step)) == set(order[:step])


def test_an_embedding_is_fine_tuned_on_other_speakers(tiny_run, sample_data, tmp_path):
    status = dalsegno.train(
        "diarization/embedding",
        size="tiny",
        data=sample_data("diarization/segmentation"),
        out=tmp_path,
        from_model=tiny_run("diarization/embedding"),
        overrides=["train.steps=2", "train.unfreeze_every=2", "checkpoint.keep_every=1"],
    )
    assert 0 <= status["initial_metrics"]["eer"] < 0.5
    assert moved(weights_at(tmp_path, 0), weights_at(tmp_path, 2)) == {"embedding", "head"}


def test_evaluate_scores_all_pairs_or_the_listed_trials(tiny_run, sample_data, tmp_path):
    run = tiny_run("diarization/embedding")
    data = shutil.copytree(sample_data("diarization/embedding"), tmp_path / "data")
    paths = sorted(data.glob("test/*/*.flac"))
    embedder = dalsegno.load(run)
    vectors = {path: embedder.embed(path) for path in paths}
    pairs = [(a, b) for a in paths for b in paths if a < b]

    def expected(pairs):
        scores = np.array([vectors[a] @ vectors[b] for a, b in pairs])
        return equal_error_rate(scores, np.array([a.parent == b.parent for a, b in pairs]))

    result = dalsegno.evaluate(run, data=data)
    assert (result["trials"], result["eer"]) == (36, pytest.approx(expected(pairs)))

    # Every verdict is turned round, so only the list can explain the result.
    lines = [
        f"{int(a.parent != b.parent)} {a.parent.name}/{a.name} {b.parent.name}/{b.stem}"
        for a, b in pairs[:12]
    ]
    (data / "test/trials.txt").write_text("\n".join(lines))
    result = dalsegno.evaluate(run, data=data)
    assert (result["trials"], result["eer"]) == (12, pytest.approx(1 - expected(pairs[:12])))

    (tmp_path / "other.txt").write_text(f"{lines[0]}\n0 nobody/0 test-voice-0/0")
    with pytest.raises(InputError, match=r"other\.txt, line 2: the id 'nobody/0' matches no"):
        dalsegno.evaluate(run, data=data, overrides={"evaluate.trials": tmp_path / "other.txt"})


def test_a_verification_protocol_validates_on_its_trials(write, tmp_path):
    for name in "abcd":
        write(f"data/{name}.wav", 1)
    write("data/train.lst", "a\nb")
    write("data/train.rttm", {"a": [(0, 1, "ann")], "b": [(0, 1, "bob")]})
    write("data/dev.trial", "1 c c\n0 c d")
    write(
        "data/database.yml",
        """
Databases: {D: "{uri}.wav"}
Protocols:
  D:
    SpeakerVerification:
      P:
        train: {uri: train.lst, annotation: train.rttm}
        development: {trial: dev.trial}
""",
    )
    status = dalsegno.train(
        "diarization/embedding",
        size="tiny",
        data=tmp_path / "data",
        out=tmp_path / "run",
        overrides=["train.steps=4"],
    )
    assert status["metrics"] == {"eer": 0}


def test_a_pretrained_encoder_is_loaded_frozen_and_exported(sample_data, tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.WavLMConfig(
        hidden_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=16,
        conv_dim=[8] * 7,
        num_conv_pos_embeddings=4,
        num_conv_pos_embedding_groups=2,
    )
    source = transformers.WavLMModel(config)
    source.save_pretrained(tmp_path / "wavlm")
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(tmp_path / "wavlm")
    preset, settings = (
        "diarization/segmentation-ssl",
        ["train.steps=2", "train.freeze=[encoder.network]", *QUIET],
    )
    common = {"size": "tiny", "data": sample_data(preset)}
    dalsegno.train(
        preset,
        out=tmp_path / "a",
        overrides=[*settings, f"teacher.name={tmp_path / 'wavlm'}"],
        **common,
    )
    shutil.rmtree(tmp_path / "wavlm")
    dalsegno.train(
        preset, out=tmp_path / "b", from_model=tmp_path / "a", overrides=settings, **common
    )

    encoder = dalsegno.load(tmp_path / "b").encoder
    for name, tensor in encoder.network.encoder.state_dict().items():
        assert torch.equal(tensor, source.state_dict()[name])
    assert not torch.equal(encoder.layer_weights, torch.ones(2))
