"""Both stages on shards, stores, mixes and lazy lists."""

import json
import shutil

import fsspec
import pytest
import torch
from PIL import Image

import dalsegno
from dalsegno.engine.building import rebuild_recipe
from dalsegno.engine.randomness import keyed_rng
from dalsegno.errors import DalsegnoError, InputError
from dalsegno.runs.folder import RunFolder
from tests.helpers import assert_same_result, interrupted_after, rows_with
from tests.shards import write_parquet, write_tar

DALLE, VQGAN = "image/dalle", "image/vqgan"


@pytest.fixture
def folder(sample_data, tmp_path):
    return shutil.copytree(sample_data(DALLE) / "val", tmp_path / "folder")


@pytest.fixture
def train(tmp_path):
    def run(preset, name, data, settings):
        short = {"train.steps": 3, "validate.samples_every": None, "log.tensorboard": False}
        out = tmp_path / name
        dalsegno.train(preset, size="tiny", data=data, out=out, overrides=short | settings)
        return out

    return run


@pytest.fixture
def open_source(tiny_run):
    def opened(preset, **data):
        record = RunFolder(tiny_run(preset)).read_record()
        record.config["data"].update(data, holdout=0)
        recipe = rebuild_recipe(record.config, record.facts, trust_code=False)
        return recipe, recipe.data("train")

    return opened


def packed(folder, layout):
    pictures = {path.name: path.read_bytes() for path in sorted(folder.glob("*.png"))}
    texts = {path.name: path.read_text() for path in sorted(folder.glob("*.txt"))}
    if layout == "parquet":
        captions = [text.splitlines() for text in texts.values()]
        path = folder.parent / "data.parquet"
        return write_parquet(path, pictures, column="image", caption=captions)
    if layout == "tar":
        details = {name.replace(".png", ".json"): json.dumps({"width": 48}) for name in pictures}
        return write_tar(folder.parent / "00000.tar", pictures | texts | details)
    url = f"memory://{folder.parent.name}/pictures"
    fsspec.filesystem("memory").put(str(folder), url, recursive=True)
    return url


@pytest.mark.parametrize("layout", ["tar", "parquet", "url"])
def test_packed_pictures_give_the_examples_of_their_folder(open_source, folder, layout):
    def batches(place):
        for preset in (VQGAN, DALLE):
            (_, source), rng = open_source(preset, path=str(place)), keyed_rng(0)
            yield source.collate([source.example(index, rng) for index in range(12)], rng)

    (pixels, found), (expected_pixels, expected) = batches(packed(folder, layout)), batches(folder)
    assert torch.equal(pixels, expected_pixels)
    assert found.captions == expected.captions
    assert found.codes.missing_keys == expected.codes.missing_keys


@pytest.mark.slow
@pytest.mark.parametrize("preset", [VQGAN, DALLE])
def test_a_mix_resumes_exactly_and_scores_each_corpus(train, folder, preset):
    mix = [{"path": str(folder), "weight": 3}, {"path": str(packed(folder, "tar")), "name": "tar"}]
    settings = {"data.mix": mix, "data.holdout": 0.3}
    with interrupted_after(1):
        train(preset, "resumed", None, settings)
    resumed = train(preset, "resumed", None, settings)
    assert_same_result(resumed, train(preset, "whole", None, settings | {"data.workers": 1}))
    scores = rows_with(resumed, "val/loss")[-1]
    assert {"val/folder/loss", "val/tar/loss"} <= scores.keys()


@pytest.mark.parametrize(
    ("row", "cause"), [("bad.png,a cat", r"bad\.png: it is not a JPEG"), ("bad.png,", "no caption")]
)
def test_a_bad_row_of_a_lazy_list_stops_the_run_or_is_replaced(train, folder, row, cause):
    (folder / "bad.png").write_text("text")
    rows = [f"{path.name},{path.stem}" for path in sorted(folder.glob("*-0.png"))[:7]]
    (folder / "list.csv").write_text("\n".join(["path,caption", *rows, row]))
    settings = {"data.lazy": True, "data.holdout": 0}
    with pytest.raises(InputError, match=cause):
        train(DALLE, "stopped", folder / "list.csv", settings)
    run = train(DALLE, "skipping", folder / "list.csv", settings | {"data.skip_bad": True})
    assert "bad.png" in (run / "train.log").read_text()


def test_shards_without_captions_are_refused_at_the_start(open_source, folder):
    picture = (folder / "red-circle-0.png").read_bytes()
    shard = write_tar(folder / "0.tar", {"a.png": picture, "a.cls": "3"})
    with pytest.raises(InputError, match=r"data\.caption_column\. It has label"):
        open_source(DALLE, path=str(shard), skip_bad=True)


def test_cached_codes_are_read_by_the_loader_and_hide_no_changed_file(open_source, folder):
    (recipe, source), rng = open_source(DALLE, path=str(folder)), keyed_rng(0)
    recipe.before_loading(source)
    with torch.no_grad():
        recipe(source.collate([source.example(0, rng)], rng), "model", None)
    codes = source.collate([source.example(0, rng)], rng).codes
    assert codes.missing_keys == [None]
    expected = recipe.model.vqgan.network.encode(folder / "blue-circle-0.png")
    assert codes.outputs[0].tolist() == expected.flatten().tolist()

    _, pictures = open_source(VQGAN, path=str(folder))
    Image.new("RGB", (8, 8)).save(folder / "blue-circle-0.png")
    for each in (source, pictures):
        with pytest.raises(DalsegnoError, match=r"blue-circle-0\.png: it has changed"):
            each.example(0, rng)
