import shutil

import numpy as np
import pytest
import soundfile

import dalsegno
from dalsegno.engine.save.model_folder import save_model
from tests.families.codec.builders import model_of, speech


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for preset in ("dac", "facodec", "repcoco"):
        save_model(model_of(preset), folder / preset)
    return folder


@pytest.fixture
def talk(tmp_path):
    soundfile.write(tmp_path / "talk é.flac", np.c_[speech(9001, 22_050), np.zeros(9001)], 22_050)
    return tmp_path / "talk é.flac"


@pytest.mark.parametrize(("preset", "suffix"), [("dac", ".wav"), ("facodec", ".flac")])
def test_a_round_trip_through_a_file(cli, models, talk, tmp_path, preset, suffix):
    codes, out = tmp_path / "new" / "talk.dsc", tmp_path / f"out{suffix}"
    encoded = cli("codec", "encode", models / preset, talk, "--out", codes, "--json").json
    assert encoded["bytes"] == codes.stat().st_size
    assert encoded["seconds"] == pytest.approx(9001 / 22_050)
    assert "of audio" in cli("codec", "decode", models / preset, codes, "--out", out).out
    decoded, rate = soundfile.read(out)
    model = dalsegno.load(models / preset)
    assert rate == 22_050
    np.testing.assert_allclose(decoded, model.decode(model.encode(talk)).clip(-1, 1), atol=1e-4)


def test_tokens_at_a_chosen_bitrate(cli, models, talk, tmp_path):
    tokens, out = tmp_path / "talk.npy", tmp_path / "out.wav"
    arguments = ["--out", tokens, "--bitrate", 1200, "--json"]
    assert cli("codec", "encode", models / "dac", talk, *arguments).json["bitrate"] == 1000
    assert np.load(tokens).shape == (41, 2)
    assert cli("codec", "decode", models / "dac", tokens, "--out", out).status == 0
    assert soundfile.info(out).frames == 41 * 80


def test_a_folder_is_mirrored_and_a_bad_file_holds_up_no_other(cli, models, talk, tmp_path):
    (tmp_path / "in" / "sub").mkdir(parents=True)
    for name in ("a.flac", "a.wav", "sub/a.FLAC"):
        shutil.copy(talk, tmp_path / "in" / name)
    (tmp_path / "in" / "_bad.wav").write_text("not audio")
    result = cli("codec", "encode", models / "dac", tmp_path / "in", "--out", tmp_path / "codes")
    assert result.status == 2
    assert "_bad.wav" in result.err and "The other 3 were written" in result.err
    arguments = [tmp_path / "codes", "--out", tmp_path / "out", "--json"]
    files = cli("codec", "decode", models / "dac", *arguments).json["files"]
    assert files == [
        str(tmp_path / "out" / each) for each in ("a.flac.wav", "a.wav.wav", "sub/a.wav")
    ]


def test_a_tokenizer_decodes_to_features_and_says_so(cli, models, talk, tmp_path):
    model, codes = models / "repcoco", tmp_path / "talk.dsc"
    cli("codec", "encode", model, talk, "--out", codes)
    refusal = cli("codec", "decode", model, codes, "--out", tmp_path / "out.wav")
    assert refusal.status == 2 and "features, not to audio" in refusal.err
    result = cli("codec", "decode", model, codes, "--out", tmp_path / "out.npy")
    assert "features, not audio" in result.out and "chroma in columns 32 to 55" in result.out
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), dalsegno.load(model).decode(codes))

    cli("codec", "encode", model, talk, "--out", tmp_path / "units.npy", "--collapse")
    assert np.diff(np.load(tmp_path / "units.npy"), axis=0).all()


def test_convert_and_decode_take_a_voice(cli, models, talk, tmp_path):
    model, voice = models / "facodec", tmp_path / "voice.wav"
    soundfile.write(voice, speech(4000, 8000, seed=1), 8000)
    cli("codec", "convert", model, talk, "--voice", voice, "--out", tmp_path / "a.wav")
    expected = dalsegno.load(model).convert(talk, voice)
    np.testing.assert_allclose(soundfile.read(tmp_path / "a.wav")[0], expected, atol=1e-4)
    for name in ("talk.dsc", "talk.npy"):
        cli("codec", "encode", model, talk, "--out", tmp_path / name)
        arguments = [tmp_path / name, "--voice", voice, "--out", tmp_path / f"{name}.wav"]
        assert cli("codec", "decode", model, *arguments).status == 0
    assert (tmp_path / "talk.dsc.wav").read_bytes() == (tmp_path / "a.wav").read_bytes()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("decode facodec talk.dsc --out out.wav", "talk.dsc: it was made by another model"),
        ("decode dac a.wav --out out.wav", "a.wav: it is not a code file"),
        ("decode dac gone.dsc --out out.wav", "gone.dsc: there is no such file"),
        ("decode dac talk.dsc --out out.xyz", "names no audio format"),
        ("convert facodec a.wav --voice b.wav --out a.wav --overwrite", "it is an input"),
        ("encode dac a.wav --out out.wav", "codes are not audio"),
        ("encode dac a.wav --out out.dsc --collapse", "End --out in .npy"),
        ("encode dac a.wav --out out.dsc --bitrate 6", "from 500 to 1500 bit/s"),
        ("encode dac . --out talk.dsc", "not a folder"),
        ("convert dac a.wav --voice a.wav --out out.wav", "train codec/facodec"),
        ("convert facodec a.wav --voice b.wav --out b.wav", "it is an input"),
    ],
)
def test_mistakes_are_named_and_nothing_is_written(
    cli, models, talk, tmp_path, monkeypatch, command, message
):
    monkeypatch.chdir(tmp_path)
    for name in ("a.wav", "b.wav"):
        shutil.copy(talk, name)
    cli("codec", "encode", models / "dac", talk, "--out", "talk.dsc")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    verb, model, *arguments = command.split()
    result = cli("codec", verb, models / model, *arguments)
    assert result.status == 2 and message in result.err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
