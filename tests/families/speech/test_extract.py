import shutil

import numpy as np
import pytest
import soundfile
import torch

import dalsegno
from dalsegno.families.speech.models import extraction
from dalsegno.media.audio.files import read_audio, write_audio


@pytest.fixture
def run(tiny_run):
    return tiny_run("speech/tera")


@torch.no_grad()
def states_of(model, waveform):
    return torch.cat(model(torch.from_numpy(waveform)[None]).states).numpy()


def test_a_folder_is_mirrored_with_each_files_own_states(cli, run, speech_data, tmp_path):
    result = cli("speech", "extract", run, speech_data / "test", "--out", tmp_path, "--json").json
    assert (len(result["files"]), result["frames_per_second"]) == (16, 100)
    model = dalsegno.load(run)
    for audio in (speech_data / "test").rglob("*.flac"):
        features = np.load(tmp_path / audio.relative_to(speech_data / "test").with_suffix(".npy"))
        np.testing.assert_allclose(features, states_of(model, read_audio(audio, 16_000)), atol=1e-4)


@pytest.mark.parametrize(("option", "layers"), [("2,0", [2, 0]), ("-1", [2])])
def test_layers_can_be_chosen(cli, run, speech_data, tmp_path, option, layers):
    audio = min(speech_data.rglob("*.flac"))
    result = cli("speech", "extract", run, audio, "--out", tmp_path, "--layers", option)
    assert str(tmp_path / f"{audio.stem}.npy") in result.out
    expected = states_of(dalsegno.load(run), read_audio(audio, 16_000))[layers]
    np.testing.assert_array_equal(np.load(tmp_path / f"{audio.stem}.npy"), expected)


def test_inputs_with_one_stem_do_not_collide(run, tmp_path):
    names = ["x/a.wav", "x/a.flac", "y/a.wav", "y/a.b.wav"]
    for frames, name in enumerate(names, start=10):
        write_audio(tmp_path / name, np.zeros(160 * frames), 16_000)
    audio = [tmp_path / name for name in [*names, names[0]]]
    dalsegno.load(run).extract(*audio, out=tmp_path / "out")
    written = {
        path.relative_to(tmp_path / "out").as_posix(): np.load(path).shape[1]
        for path in (tmp_path / "out").rglob("*.npy")
    }
    assert written == {"x/a.wav.npy": 10, "x/a.flac.npy": 11, "y/a.npy": 12, "y/a.b.npy": 13}


def test_a_manifests_segments_get_a_file_each(run, tmp_path):
    write_audio(tmp_path / "talk.wav", np.zeros(16_000), 16_000)
    (tmp_path / "wav.scp").write_text("talk talk.wav\n")
    (tmp_path / "segments").write_text("a talk 0 0.25\nb talk 0.5 1\n")
    dalsegno.load(run).extract(tmp_path / "wav.scp", out=tmp_path / "out")
    written = {path.name: np.load(path).shape[1] for path in (tmp_path / "out").glob("*.npy")}
    assert written == {"talk@0.000-0.250.npy": 25, "talk@0.500-1.000.npy": 50}


def test_a_long_file_is_read_and_encoded_in_bounded_pieces(recipe, tmp_path, monkeypatch):
    write_audio(tmp_path / "long.wav", np.random.default_rng(0).normal(0, 0.1, 1_440_001), 16_000)
    model, sizes = recipe("best-rq").model, []
    encode = model.encode
    monkeypatch.setattr(model, "encode", lambda x: sizes.append(sum(map(len, x))) or encode(x))
    (file,) = model.extract(tmp_path / "long.wav", out=tmp_path)["files"]
    assert sizes == [480_000, 480_000, 480_001]
    assert max(sizes) <= extraction.LONGEST_SEGMENT
    features = np.load(file)
    assert features.shape == (3, 2251, 32)
    middle = read_audio(tmp_path / "long.wav", 16_000)[480_000:960_000]
    np.testing.assert_allclose(features[:, 750:1500], states_of(model, middle), atol=1e-5)


def test_a_model_in_training_extracts_without_dropout_and_stays_in_training(
    run, speech_data, tmp_path
):
    model, audio = dalsegno.load(run), min(speech_data.rglob("*.flac"))
    expected = states_of(model, read_audio(audio, 16_000))
    (file,) = model.train().extract(audio, out=tmp_path)["files"]
    np.testing.assert_array_equal(np.load(file), expected)
    assert all(module.training for module in model.modules())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["good.flac", "--layers", "3"], "no layer 3"),
        (["good.flac", "--layers", "last"], "--layers"),
        ([], "no audio was given"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(
    cli, run, speech_data, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    shutil.copy(min(speech_data.rglob("*.flac")), "good.flac")
    result = cli("speech", "extract", run, *arguments, "--out", "out")
    assert (result.status, message in result.err) == (2, True)
    assert not (tmp_path / "out").exists()


def test_a_bad_file_is_listed_and_the_rest_are_written_once(cli, run, clips, tmp_path):
    (tmp_path / "broken.wav").write_text("not audio")
    out = tmp_path / "out"
    result = cli("speech", "extract", run, tmp_path / "broken.wav", *clips, "--out", out)
    assert (result.status, "broken.wav" in result.err) == (2, True)
    assert len(list(out.rglob("*.npy"))) == 3


def test_a_path_or_an_array_at_any_rate_gives_what_extract_writes(run, tmp_path):
    model, samples = dalsegno.load(run), np.random.default_rng(0).normal(0, 0.1, 5000)
    soundfile.write(tmp_path / "a.wav", samples, 8000, "FLOAT")
    (file,) = model.extract(tmp_path / "a.wav", out=tmp_path)["files"]
    written = np.load(file)
    assert written.shape == (3, 63, 32)
    np.testing.assert_allclose(model.features(tmp_path / "a.wav"), written, atol=1e-2)
    np.testing.assert_allclose(model.features(samples, rate=8000), written, atol=1e-2)
    states, lengths = model(str(tmp_path / "a.wav"))
    np.testing.assert_allclose(torch.cat(states), written, atol=1e-2)
    assert lengths.tolist() == [63]
