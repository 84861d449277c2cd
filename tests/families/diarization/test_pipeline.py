import tracemalloc
from itertools import pairwise

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.cluster.hierarchy import fcluster, linkage

import dalsegno
from dalsegno.errors import InputError
from dalsegno.families.diarization.config.data import CorpusConfig
from dalsegno.families.diarization.config.thresholds import Thresholds
from dalsegno.families.diarization.data.conversations import held_out_conversations
from dalsegno.families.diarization.models.analysis import Analysis, Assignment
from dalsegno.families.diarization.models.clustering.agglomerative import (
    Dendrogram,
    SpeakerCount,
    assign,
)
from dalsegno.families.diarization.models.segmenter import Segmenter, hysteresis
from dalsegno.families.diarization.models.windows import Windows
from dalsegno.families.diarization.networks.frames import Frames
from dalsegno.media.audio.files import read_audio, write_audio
from dalsegno.media.problems import Problems
from dalsegno.media.turns.annotations import Turn, read_rttm
from dalsegno.media.turns.der import count_errors

WINDOWS = Windows(80_000, Frames(270, 991))
ANY = SpeakerCount()


def oracle(turns, seconds):
    """What perfect networks would say, with the speakers in another order in each window."""
    labels = sorted({turn.label for turn in turns})
    rng = np.random.default_rng(0)
    speaking, embeddings = [], []
    for start in np.arange(0, max(seconds - 5, 0) + 0.49, 0.5):
        order = rng.permutation(len(labels))
        local = [Turn(turn.start - start, turn.end - start, turn.label) for turn in turns]
        speaking.append(WINDOWS.frames.activity(local, labels, 293)[:, order] > 0)
        embeddings.append(np.eye(8)[order] + 0.03 * rng.standard_normal((len(labels), 8)))
    return Analysis(WINDOWS, seconds, np.stack(speaking), np.stack(embeddings))


def clustered(analysis, min_cluster_size):
    settings = {"method": "agglomerative", "linkage": "centroid", "clustering": 0.7}
    return analysis.assign(Thresholds(**settings, min_cluster_size=min_cluster_size), ANY, None)


def blobs(*sizes):
    centres = np.repeat(np.eye(8)[: len(sizes)], sizes, axis=0)
    return centres + 0.05 * np.random.default_rng(0).standard_normal(centres.shape)


@pytest.mark.parametrize("samples", [1, 79_999, 80_000, 80_001, 200_000, 200_001, 700_000])
def test_windows_cover_the_audio_with_one_padded_at_most(samples):
    waveform = np.arange(1, samples + 1, dtype=np.float32)
    batches, seen = zip(*WINDOWS.batches(waveform), strict=True)
    windows = np.concatenate(batches)
    assert windows[:, 0].tolist() == [1 + 8000 * index for index in range(len(windows))]
    assert windows[-1].max() == samples == seen[-1]
    assert (windows[:-1, -1] < samples).all() and windows[:-1].all()


def test_perfect_networks_give_the_turns_back():
    turns = [Turn(1, 9, "b"), Turn(7.5, 14, "a"), Turn(16, 22, "c"), Turn(22.5, 30, "b")]
    analysis = oracle(turns, 30)
    clusters = clustered(analysis, 3)
    found = analysis.diarize(clusters).turns
    assert [turn.label[-1] for turn in found] == list("0120")
    assert 0 < count_errors(turns, found).der < 0.01
    assert found[-1].end <= 30
    exclusive = analysis.diarize(clusters, exclusive=True, min_gap_seconds=20).turns
    assert all(a.end <= b.start for a, b in pairwise(exclusive))


def test_perfect_networks_on_real_meetings(real_data):
    config = CorpusConfig(path=real_data("meetings"))
    for split in ("val", "test"):
        for each in held_out_conversations(config, split, usual=split)[1]:
            analysis = oracle(each.turns, 30)
            clusters = analysis.embeddings.argmax(-1)
            found = analysis.diarize(Assignment(clusters, np.ones((clusters.max() + 1, 1)))).turns
            assert 0 < count_errors(each.turns, found, each.regions).der < 0.025


def test_silence_one_speaker_and_a_short_recording():
    for turns, seconds, expected in [
        ([Turn(50, 51, "a")], 10, 0),
        ([Turn(0, 10, "a")], 10, 1),
        ([Turn(0.1, 5, "a")], 0.7004, 1),
    ]:
        analysis = oracle(turns, seconds)
        found = analysis.diarize(clustered(analysis, 12)).turns
        assert len(found) == expected
        assert all(round(turn.end, 3) <= seconds for turn in found)


@pytest.mark.parametrize("threshold", [0.5, 0.9, 1.0, 1.1])
@pytest.mark.parametrize("method", ["centroid", "average"])
def test_the_cut_equals_scipys(threshold, method):
    points = np.random.default_rng(0).standard_normal((60, 6))
    units = points / np.linalg.norm(points, axis=1, keepdims=True)
    labels = fcluster(linkage(units, method), threshold, "distance")
    expected = sorted(points[labels == label].mean(0).tolist() for label in set(labels))
    np.testing.assert_allclose(
        sorted(Dendrogram(points, method).centroids(threshold, 1, ANY).tolist()), expected
    )


def test_small_clusters_join_and_bounds_hold():
    dendrogram = Dendrogram(blobs(60, 50, 40, 3))

    def clusters(threshold, size, *bounds):
        return len(dendrogram.centroids(threshold, size, SpeakerCount.of(*bounds)))

    assert (clusters(0.7, 12, None, None, None), clusters(0.7, 1, None, None, None)) == (3, 4)
    assert [clusters(0.7, 12, count, None, None) for count in (1, 2, 5, 40)] == [1, 2, 5, 40]
    assert (clusters(2, 12, None, 3, None), clusters(0.7, 12, None, None, 2)) == (3, 2)
    assert clusters(0.01, 12, None, None, None) == 1
    assert len(Dendrogram(blobs(1)).centroids(0.7, 12, SpeakerCount(2, 2))) == 1
    with pytest.raises(InputError, match="no number of speakers"):
        SpeakerCount.of(None, 3, 2)


def test_one_to_one_assignment():
    embeddings, is_active = (
        np.array([[[1, 0.1], [1, 0.5], [0, 1]]]),
        np.array([[True, True, False]]),
    )
    assert assign(embeddings, is_active, np.eye(2), one_to_one=False).tolist() == [[0, 0, -1]]
    assert assign(embeddings, is_active, np.eye(2), one_to_one=True).tolist() == [[0, 1, -1]]


@pytest.mark.slow
def test_two_hours_of_embeddings_cluster_in_little_memory():
    embeddings = blobs(12_000, 9000, 600)
    tracemalloc.start()
    centroids = Dendrogram(embeddings).centroids(0.7, 12, ANY)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sorted(centroids.argmax(1)) == [0, 1, 2]
    assert peak < 300e6


def test_hysteresis():
    scores = np.array([0.4, 0.8, 0.4, 0.2, 0.5, 0.1, 0.9])
    assert hysteresis(scores, 0.7, 0.3).tolist() == [0, 1, 1, 0, 0, 0, 1]


@pytest.fixture(scope="module")
def talks(sample_data):
    return sample_data("diarization/segmentation")


@pytest.fixture(scope="module")
def tuned(tiny_run, talks, tmp_path_factory):
    from dalsegno.cli import run

    out = tmp_path_factory.mktemp("pipeline")
    models = [
        tiny_run("diarization/segmentation"),
        "--embedding",
        tiny_run("diarization/embedding"),
    ]
    assert run(["diarization", "tune", *map(str, [*models, "--data", talks, "--out", out])]) == 0
    return out


def test_tune_run_score_and_evaluate_agree(tuned, talks, tmp_path, cli):
    again = cli(
        "diarization", "tune", tuned, "--data", talks, "--out", tmp_path / "p", "--json"
    ).json
    assert (again["split"], again["der"]) == ("val", again["der_before"])
    assert dalsegno.evaluate(tuned, data=talks, split="val")["der"] == pytest.approx(again["der"])

    files = cli(
        "diarization",
        "run",
        tuned,
        talks / "test",
        "--out",
        tmp_path / "out",
        "--picture",
        "--json",
    ).json["files"]
    assert Image.open(files["test-0"]["picture"]).width == 1000
    scored = cli("diarization", "score", talks / "test", tmp_path / "out", "--json").json
    assert scored["der"] == pytest.approx(dalsegno.evaluate(tuned, data=talks)["der"], abs=2e-3)
    assert scored["der"] < 0.7


def test_a_file_and_its_waveform_give_the_same_turns(tuned, talks):
    pipeline, path = dalsegno.load(tuned), talks / "test/test-0.flac"
    turns = pipeline.run(path, speakers=2)
    assert turns == pipeline.run(read_audio(path, 16_000), speakers=2)
    assert {turn.label for turn in turns} == {"SPEAKER_00", "SPEAKER_01"}
    assert {turn.label for turn in pipeline.run(path, max_speakers=1)} == {"SPEAKER_00"}
    with pytest.raises(InputError, match="one channel"):
        pipeline.run(np.zeros((2, 100), np.float32))


@pytest.mark.slow
def test_a_shorter_window_is_used(tuned, talks, tmp_path, monkeypatch):
    pipeline = dalsegno.load(tuned)
    pipeline.set_thresholds(["thresholds.window_seconds=1"])
    analysis = pipeline.listen(talks / "test/test-0.flac")
    assert analysis.is_speaking.shape == (29, 35, 3)  # steps of a quarter of a second

    heard, forward = set(), Segmenter.forward
    monkeypatch.setattr(Segmenter, "forward", lambda *of: heard.add(of[1].shape[1]) or forward(*of))
    monkeypatch.setenv("DALSEGNO_CACHE", str(tmp_path))
    for seconds in (1, 2):
        dalsegno.evaluate(tuned, data=talks, overrides=[f"thresholds.window_seconds={seconds}"])
    assert heard == {16_000, 32_000}


def test_odd_recordings_and_names(tuned, talks, tmp_path, cli):
    speech = read_audio(talks / "test/test-0.flac", 16_000)
    write_audio(tmp_path / "in/a/my $x$.wav", speech[12_000:24_010], 16_000)
    write_audio(tmp_path / "in/b/my $x$.wav", np.zeros(44_100), 44_100)
    write_audio(tmp_path / "in/dot.wav", speech[:3], 16_000)
    command = [
        "diarization",
        "run",
        tuned,
        tmp_path / "in",
        "--out",
        tmp_path / "all.rttm",
        "--json",
    ]
    files = cli(*command).json["files"]
    assert {name: each["speakers"] for name, each in files.items()} == {
        "a/my_$x$": 1,
        "b/my_$x$": 0,
        "dot": 0,
    }
    assert read_rttm(tmp_path / "all.rttm", Problems())["a/my_$x$"].turns[-1].end <= 12_010 / 16_000
    assert "already exists" in cli(*command).err
    assert cli(*command, "--overwrite").status == 0


@pytest.mark.slow
def test_a_detector_writes_its_classes(tiny_run, sample_data, tmp_path, cli):
    model, data = tiny_run("diarization/multilabel"), sample_data("diarization/multilabel") / "test"
    assert (
        cli("diarization", "run", model, data, "--out", tmp_path, "--min-gap-seconds", 0.1).status
        == 0
    )
    turns = read_rttm(tmp_path / "test-0.rttm", Problems())["test-0"].turns
    assert {turn.label for turn in turns} == {"music", "speech"}
    assert cli("diarization", "score", data, tmp_path, "--json").json["der"] < 0.4
    result = cli("diarization", "run", model, data, "--out", tmp_path / "b", "--speakers", 2)
    assert (result.status, "--speakers is for a pipeline" in result.err) == (2, True)


@pytest.mark.slow
def test_a_sigmoid_segmenter_trains_and_has_its_threshold_tuned(tiny_run, talks, tmp_path, cli):
    overrides = {"task.speakers_per_frame": None, "validate.samples_every": None}
    status = dalsegno.train(
        "diarization/segmentation",
        size="tiny",
        data=talks,
        out=tmp_path / "run",
        from_model=tiny_run("diarization/segmentation"),
        overrides=overrides,
    )
    assert status["metrics"]["loss"] < status["initial_metrics"]["loss"] / 1.5
    models = [tmp_path / "run", "--embedding", tiny_run("diarization/embedding")]
    options = ["--data", talks, "--split", "all", "--out", tmp_path / "p", "--json"]
    result = cli("diarization", "tune", *models, "thresholds.segmentation=0.99", *options).json
    assert result["der"] < result["der_before"] and result["thresholds"]["segmentation"] < 0.99
    assert dalsegno.evaluate(tmp_path / "p", data=talks / "val")["der"] < result["der_before"]


def test_an_embedding_is_a_unit_vector_for_audio_of_any_length(tiny_run):
    embedder = dalsegno.load(tiny_run("diarization/embedding"))
    for samples in (10, 16_000 * 61):
        assert np.linalg.norm(embedder.embed(torch.randn(samples).numpy())) == pytest.approx(
            1, abs=1e-5
        )
