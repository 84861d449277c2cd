"""`run` with every kind of embedding, and what it writes beside the turns."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import dalsegno
from dalsegno.engine.save.model_folder import save_model
from dalsegno.errors import InputError
from dalsegno.families.diarization.config.recipes import EmbedderNetwork
from dalsegno.families.diarization.models.embedder import Embedder
from dalsegno.families.diarization.models.pipeline import Pipeline
from dalsegno.families.diarization.models.segmenter import Segmenter
from dalsegno.importing.speakers import open_model
from dalsegno.media.audio.files import read_audio, resample
from dalsegno.media.turns.annotations import Turn
from dalsegno.media.turns.words import Said, attribute, format_text, read_words


@pytest.fixture(scope="module")
def talk(sample_data):
    return sample_data("diarization/segmentation") / "test/test-0.flac"


@pytest.fixture
def run(tiny_run, cli):
    def call(*words):
        models = [
            tiny_run("diarization/segmentation"),
            "--embedding",
            tiny_run("diarization/embedding"),
        ]
        return cli("diarization", "run", *models, *words, "--json")

    return call


@pytest.mark.slow
def test_clustering_again_runs_no_network(run, talk, tmp_path, monkeypatch, caplog):
    assert run(talk, "--out", tmp_path / "a").status == 0
    for network in (Segmenter, Embedder):
        monkeypatch.delattr(network, "forward")
    again = run(talk, "thresholds.fb=2", "--speakers", 3, "--vectors", "--out", tmp_path / "b")
    report, stored = again.json["files"]["test-0"], np.load(tmp_path / "b/test-0.npz")
    assert list(report["vectors"]) == list(stored["speakers"]) and report["speakers"] == 3
    np.testing.assert_allclose(np.linalg.norm(stored["vectors"], axis=1), 1, atol=1e-5)
    result = run(talk, "--speakers", 90, "--out", tmp_path / "c")
    assert "of the 90 speakers in" in result.err + caplog.text
    assert "thresholds.fb" in run(talk, "thresholds.fbb=2", "--out", tmp_path / "d").err


def test_a_combined_pipeline_gives_what_its_models_give(run, tiny_run, talk, cli, tmp_path):
    models = [tiny_run(f"diarization/{name}") for name in ("segmentation", "embedding")]
    setting, saved = "thresholds.same_speaker=1.2", tmp_path / "pipeline"
    cli("diarization", "combine", models[0], "--embedding", models[1], setting, "--out", saved)
    assert dalsegno.load(saved).config.thresholds.same_speaker == 1.2
    cli("diarization", "run", saved, talk, "--out", tmp_path / "a.rttm")
    run(talk, setting, "--out", tmp_path / "b.rttm")
    assert (tmp_path / "a.rttm").read_text() == (tmp_path / "b.rttm").read_text() != ""


def test_names_and_words(run, talk, write, tmp_path):
    (tmp_path / "known/Ann Lee").mkdir(parents=True)
    shutil.copy(talk, tmp_path / "known/Ann Lee")
    words = [
        {"word": " Hello", "start": 1, "end": 1.4},
        {"word": " there.", "start": 1.4, "end": 2},
    ]
    write("words/test-0.json", json.dumps({"segments": [{"words": words}]}))
    options = ["--known", tmp_path / "known", "--words", tmp_path / "words", "--speakers", 1]
    assert run(talk, *options, "--out", tmp_path).status == 0
    assert (tmp_path / "test-0.txt").read_text() == "Ann_Lee: Hello there.\n"
    assert "00:00:01,000 --> 00:00:02,000\nAnn_Lee: Hello" in (tmp_path / "test-0.srt").read_text()


def test_the_words_of_a_listed_part_count_from_its_start(run, talk, write, tmp_path):
    words = [{"word": word, "start": at, "end": at + 1} for word, at in (("no", 0), ("yes", 3))]
    write("words/test-0@2.000-7.000.json", json.dumps({"words": words}))
    listed = write("parts.csv", f"path,start,end\n{talk},2,7\n")
    result = run(listed, "--words", tmp_path / "words", "--speakers", 1, "--out", tmp_path)
    assert result.status == 0, result.err
    cue = "1\n00:00:01,000 --> 00:00:02,000\nSPEAKER_00: yes"
    assert [each.read_text().strip() for each in tmp_path.glob("*.srt")] == [cue]


def test_a_voice_unlike_every_known_one_keeps_its_number(tiny_run, talk):
    models = (
        dalsegno.load(tiny_run(f"diarization/{name}")) for name in ("segmentation", "embedding")
    )
    pipeline = Pipeline.of(*models)
    heard = pipeline.listen(resample(read_audio(talk, 16_000), 16_000, 32_000), rate=32_000)
    first, second = pipeline.diarize(heard, speakers=2).vectors.values()
    named = pipeline.diarize(heard, speakers=2, known={"nobody": -first - second, "bob": second})
    assert list(named.vectors) == ["SPEAKER_00", "bob"]


def test_a_bad_file_is_passed_and_any_name_can_be_scored(run, talk, write, tmp_path, cli):
    write("in/broken.flac", "not audio")
    for name in ("#a;;b.flac", "c.wav.flac", "caf\udce9.flac"):
        shutil.copy(talk, tmp_path / "in" / name)
    result = run(tmp_path / "in", "--out", tmp_path / "out")
    assert result.status == 2 and "broken.flac" in result.err
    (tmp_path / "in/broken.flac").unlink()
    assert run(tmp_path / "in", "--out", tmp_path / "out", "--skip-existing").json["skipped"] == 3
    scored = cli("diarization", "score", tmp_path / "out", tmp_path / "out", "--picture", "--json")
    assert set(scored.json["files"]) == {"#a;;b", "c", "café"} and scored.json["speech_seconds"]
    assert Image.open(scored.json["files"]["c"]["picture"]).width == 1000


@pytest.mark.parametrize(
    "content",
    [
        {
            "text": "so we",
            "words": [{"word": "so", "start": 0, "end": 1}, {"word": "we", "start": 1, "end": 2}],
        },
        {
            "segments": [
                {"text": " so", "start": 0, "end": 1},
                {"text": " we", "start": 1, "end": 2},
            ]
        },
        {"chunks": [{"text": " so", "timestamp": [0, 1]}, {"text": " we", "timestamp": [1, 2]}]},
        {
            "transcription": [
                {"text": " so", "offsets": {"from": 0, "to": 1000}},
                {"text": " we", "offsets": {"from": 1000, "to": 2000}},
            ]
        },
    ],
)
def test_each_tools_words(write, content):
    assert read_words(write("a.json", json.dumps(content))) == [
        Said(" so", 0, 1),
        Said(" we", 1, 2),
    ]


@pytest.mark.parametrize("text", ["{", "3", '{"text": "so"}', '{"words": [{"word": "so"}]}', "[1]"])
def test_words_without_times_are_refused(write, text):
    with pytest.raises(InputError, match=r"a\.json"):
        read_words(write("a.json", text))


def test_a_word_stays_with_its_speaker_through_overlap_and_pauses():
    words = [Said(f" {at}", at, at + 0.5) for at in (0, 2, 4.2, 5, 7)]
    remarks = attribute(words, [Turn(0, 4, "b"), Turn(1, 3, "a"), Turn(6, 8, "a")])
    assert format_text(remarks) == "b: 0 2 4.2\na: 5 7\n"


def saves_and_loads(embedder, tiny_run, talk, folder):
    pipeline = Pipeline.of(dalsegno.load(tiny_run("diarization/segmentation")), embedder)
    save_model(pipeline, folder)
    before, after = (each.diarize(talk, speakers=2) for each in (pipeline, dalsegno.load(folder)))
    assert before.turns == after.turns and len(after.vectors) == 2
    np.testing.assert_array_equal(before.vectors["SPEAKER_01"], after.vectors["SPEAKER_01"])
    assert (
        json.loads((folder / "config.json").read_text())["config"]["thresholds"]["method"] == "vbx"
    )


@pytest.mark.slow
def test_a_transformers_x_vector(tiny_run, talk, tmp_path):
    transformers = pytest.importorskip("transformers")
    sizes = {
        "hidden_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 8,
    }
    widths = {"conv_dim": [8] * 7, "tdnn_dim": [8] * 5, "xvector_output_dim": 6}
    theirs = transformers.WavLMForXVector(transformers.WavLMConfig(**sizes, **widths)).eval()
    extractor = transformers.Wav2Vec2FeatureExtractor(do_normalize=True)
    theirs.save_pretrained(tmp_path / "sv"), extractor.save_pretrained(tmp_path / "sv")
    ours, waveform = open_model(tmp_path / "sv"), read_audio(talk, 16_000)[:40_000]
    expected = theirs(**extractor(waveform, sampling_rate=16_000, return_tensors="pt")).embeddings[
        0
    ]
    np.testing.assert_allclose(
        ours.embed(waveform), (expected / expected.norm()).detach(), atol=1e-5
    )
    saves_and_loads(ours, tiny_run, talk, tmp_path / "pipeline")


@pytest.mark.parametrize("shape", [["batch", "frames", 80], [1, 80, "frames"]])
def test_an_onnx_model_of_a_filterbank(tiny_run, talk, tmp_path, shape):
    onnx = pytest.importorskip("onnx")
    axis = shape.index("frames")
    model = onnx.parser.parse_model(
        f"""<ir_version: 8, opset_import: ["" : 13]>
        peaks (float[{", ".join(map(str, shape))}] feats) => (float[batch, 80] embs)
        {{ embs = ReduceMax <axes = [{axis}], keepdims = 0> (feats) }}"""
    )
    onnx.save(model, tmp_path / "model.onnx")
    ours, waveform = open_model(tmp_path / "model.onnx"), torch.randn(1, 9000)
    wespeakers_input = Embedder(EmbedderNetwork(encoder="kaldi", width=1, pooled_width=1)).encoder
    torch.testing.assert_close(ours(waveform), wespeakers_input(waveform).amax(-1))
    saves_and_loads(ours, tiny_run, talk, tmp_path / "pipeline")
