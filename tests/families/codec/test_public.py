"""transformers' codecs, checked against transformers' own calls."""

import numpy as np
import pytest
import soundfile
import torch
import transformers

import dalsegno
from dalsegno.errors import InputError
from dalsegno.families.codec.models import blocks
from tests.families.codec.builders import PUBLIC_CODECS, speech, transformers_codec
from tests.helpers import rows_with

QUICK = {
    "train.steps": 4,
    "log.every": 1,
    "validate.samples_every": None,
    "optim.generator.lr": 1e-3,
}
QUICK |= {"discriminator.start": 1, "discriminator.warmup": 2, "validate.every": None}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    folder = tmp_path_factory.mktemp("public")
    for name in PUBLIC_CODECS:
        transformers_codec(name).save_pretrained(folder / name)
    return folder


@torch.no_grad()
def their_round_trip(network, audio):
    """(frames, stages) codes, and the audio."""
    output = network(torch.from_numpy(audio)[None, None])
    codes = output.audio_codes
    return codes.reshape(codes.shape[-2:]).T.numpy(), output.audio_values.flatten().numpy()


@pytest.mark.parametrize("frames", [2, 450])
@pytest.mark.parametrize("name", PUBLIC_CODECS)
def test_codes_and_audio_are_those_of_transformers(folders, name, frames, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_SECONDS", 1)
    codec = dalsegno.load(folders / name)
    audio = speech(8000 + frames * codec.hop, 8000)[-frames * codec.hop :]
    tokens, expected = their_round_trip(transformers_codec(name), audio)
    codes = codec.encode(audio)
    np.testing.assert_array_equal(codes.tokens, tokens)
    np.testing.assert_allclose(codec.decode(codes)[: len(expected)], expected, atol=1e-4)
    assert frames == 2 or len(np.unique(tokens, axis=0)) > 10


@pytest.mark.parametrize("name", ["mimi", "encodec", "dac"])
def test_fine_tuning_keeps_tokens_and_code_files(folders, name, sample_data, tmp_path, cli):
    talk, run, data = tmp_path / "talk.wav", tmp_path / "run", sample_data("codec/mimi")
    soundfile.write(talk, speech(4000, 8000), 8000, "FLOAT")
    assert cli("codec", "encode", folders / name, talk, "--out", tmp_path / "old.dsc").status == 0
    dalsegno.train(
        "codec/mimi", size="tiny", data=data, out=run, from_model=folders / name, overrides=QUICK
    )
    assert [row["step"] for row in rows_with(run, "loss/discriminator")] == [2, 3, 4]
    assert [row["step"] for row in rows_with(run, "train/adversarial")] == [4]

    before, after = dalsegno.load(folders / name), dalsegno.load(run)
    after.encode(talk).save(tmp_path / "new.dsc")
    assert (tmp_path / "new.dsc").read_bytes() == (tmp_path / "old.dsc").read_bytes()
    decoded = after.decode(tmp_path / "old.dsc")
    assert np.abs(decoded - before.decode(tmp_path / "old.dsc")).max() > 1e-3

    exported = dalsegno.export(run, out=tmp_path / "exported", format="transformers")
    network = transformers.AutoModel.from_pretrained(exported)
    tokens, expected = their_round_trip(network, speech(4000, 8000))
    np.testing.assert_array_equal(tokens, before.encode(talk).tokens)
    np.testing.assert_allclose(decoded[: len(expected)], expected, atol=1e-4)


@pytest.mark.parametrize("name", ["mimi", "encodec", "dac"])
def test_a_released_encoder_learns_from_the_audio_alone(folders, name, sample_data, tmp_path, cli):
    settings = [f"{key}={'null' if value is None else value}" for key, value in QUICK.items()]
    settings += ["train.freeze=[]", "task.commitment_weight=0"]
    places = ["--data", sample_data("codec/mimi"), "--out", tmp_path, "--from", folders / name]
    result = cli("train", "codec/mimi", "--size", "tiny", *places, *settings)
    assert result.status == 0 and result.err.count("the tokens will change") == 1
    before, after = dalsegno.load(folders / name), dalsegno.load(tmp_path)
    for key, old in before.network.state_dict().items():
        is_same = torch.equal(old, after.network.state_dict()[key])
        assert is_same == key.startswith("quantizer."), key
    with pytest.raises(InputError, match="another model"):
        after.decode(before.encode(speech(800, 8000)))


@pytest.mark.parametrize("name", ["mimi", "encodec", "dac"])
def test_the_training_pass_decodes_the_stages_that_each_example_keeps(folders, name):
    codec = dalsegno.load(folders / name)
    audio = torch.from_numpy(np.stack([speech(800, 8000, seed) for seed in range(3)]))
    decoded = codec(audio, 3, torch.tensor([1, 2, 3])).waveform
    tokens = codec.encode_batch(audio)
    for row in range(3):
        expected = codec.decode_batch(tokens[row, None, :, : row + 1])[0]
        torch.testing.assert_close(decoded[row], expected, atol=1e-4, rtol=0)


def test_a_public_codec_is_scored_as_it_comes(folders, sample_data):
    scores = dalsegno.evaluate(folders / "mimi", data=sample_data("codec/mimi"))
    assert scores["bitrate"] == 4 * 5 * 200 and scores["mel_distance"] > 0
    assert scores["too_short_for_stoi"] < scores["examples"]


def test_a_codec_whose_tokens_need_scales_is_refused(tmp_path):
    transformers_codec("encodec", normalize=True).save_pretrained(tmp_path)
    with pytest.raises(InputError, match="scaled chunks"):
        dalsegno.load(tmp_path)
