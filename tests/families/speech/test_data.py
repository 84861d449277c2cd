from collections import Counter

import numpy as np
import pytest
import torch

import dalsegno
from dalsegno.errors import InputError
from dalsegno.media.audio.files import write_audio


def write_noise(path, seconds, rate=16_000):
    noise = np.random.default_rng(list(path.name.encode())).normal(0, 0.1, round(seconds * rate))
    write_audio(path, noise, rate)


def test_recordings_are_cropped_in_proportion_to_their_length(recipe, tmp_path):
    for name, seconds, rate in [("a.wav", 0.3, 8000), ("b.flac", 3, 44_100), ("c.wav", 30, 16_000)]:
        write_noise(tmp_path / name, seconds, rate)
    source = recipe("tera", data=tmp_path).data("all")
    rng = np.random.default_rng(0)
    crops = [source.draw_crop(index, rng) for index in range(len(source))]
    assert Counter(each.name for each, _, _ in crops) == {"a.wav": 1, "b.flac": 3, "c.wav": 30}
    assert [length for _, _, length in crops] == [4800] + [16_000] * 33
    starts = np.array([start for _, start, _ in crops[4:]]) / 16_000
    assert np.abs(starts - np.linspace(0, 29, 30)).max() < 1
    assert source.draw_crop(20, rng) != source.draw_crop(20, rng)


def test_batches_hold_similar_lengths(recipe):
    source = recipe("tera", "data.crop_seconds=5").data("train")
    plan = np.array(source.plan(0, 4, np.random.default_rng(0)))
    assert len(set(plan.flat)) == plan.size
    seconds = source.corpus.seconds()
    assert np.ptp(seconds[plan], axis=1).mean() < np.ptp(seconds) / 5


def test_short_recordings_can_be_left_out(recipe, tmp_path):
    write_noise(tmp_path / "a.wav", 0.5)
    write_noise(tmp_path / "b.wav", 1.5)
    source = recipe("apc", "data.shortest_seconds=1", data=tmp_path).data("all")
    assert [each.name for each in source.corpus] == ["b.wav"]
    with pytest.raises(InputError, match="shorter than 2 s"):
        recipe("apc", "data.shortest_seconds=2", data=tmp_path).data("all")


def length_table(path, names):
    rows = [f"{number},{name},100," for number, name in enumerate(names)]
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join([",file_path,length,label", *rows]))
    return path


def test_length_tables_are_merged(recipe, tmp_path):
    for name in ("clean-100", "clean-360", "other-500"):
        files = [f"{name}/{name}-{number}.flac" for number in range(2)]
        length_table(tmp_path / "tables" / f"{name}.csv", files)
        for file in files:
            write_noise(tmp_path / "corpus" / file, 0.2)

    def sources(sets):
        settings = [f"data.audio_root={tmp_path / 'corpus'}", f"data.sets={sets}"]
        apc = recipe("apc", *settings, data=tmp_path / "tables")
        return apc.data("train"), apc.data("val")

    training, validation = sources("[clean-100, other-500]")
    folders = [each.blob.file.split("/")[-2] for each in (*training.corpus, *validation.corpus)]
    assert Counter(folders) == {"clean-100": 2, "other-500": 2}
    with pytest.raises(InputError, match="Did you mean clean-360"):
        sources("[clean-36]")


def test_precomputed_features_train_and_encode_like_their_audio(tiny_run, speech_data, tmp_path):
    model = dalsegno.load(tiny_run("speech/tera"))
    waveforms = 0.1 * torch.randn(4, 24_000, generator=torch.Generator().manual_seed(0))
    for number, waveform in enumerate(waveforms):
        np.save(tmp_path / f"{number}.npy", model.front_end(waveform).double().numpy())
    table = length_table(tmp_path / "set.csv", [f"{number}.npy" for number in range(4)])

    run = tmp_path / "run"
    result = dalsegno.train(
        "speech/tera", size="tiny", data=table, out=run, overrides=["train.steps=2"]
    )
    assert 0 < result["metrics"]["loss"] < 2
    (file,) = model.extract(tmp_path / "0.npy", out=tmp_path / "features")["files"]
    expected = torch.cat(model(waveforms[:1]).states).detach()
    np.testing.assert_allclose(np.load(file)[:, :150], expected, atol=1e-5)
    with pytest.raises(InputError, match="it is an input"):
        model.extract(tmp_path / "0.npy", out=tmp_path)


@pytest.mark.parametrize(
    ("method", "array", "message"),
    [
        ("tera", np.zeros((50, 40)), "40 features, and the model takes 80"),
        ("tera", np.zeros(50), "not frames of features"),
        ("tera", np.full((50, 80), np.nan), "NaN"),
        ("tera", np.array([{"pickled": True}]), "not an array"),
        ("mockingjay-large", np.zeros((50, 80)), "needs the waveform"),
        ("distiller", np.zeros((50, 80)), "needs the waveform"),
    ],
)
def test_unusable_features_are_refused(recipe, tmp_path, method, array, message):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(InputError, match=f"a.npy: .*{message}"):
        recipe(method, data=length_table(tmp_path / "set.csv", ["a.npy"])).data("train")


def test_an_unreadable_file_stops_the_run_unless_it_may_be_left_out(recipe, tmp_path):
    write_noise(tmp_path / "a.wav", 0.2)
    (tmp_path / "broken.wav").write_text("not audio")
    with pytest.raises(InputError, match=r"broken\.wav"):
        recipe("apc", data=tmp_path).data("train")
    source = recipe("apc", "data.skip_bad=true", data=tmp_path).data("train")
    assert (len(source), len(source.problems)) == (1, 1)
