"""Whole runs on shards and stores."""

import csv
import io
import json
import signal
from functools import partial

import pytest
from PIL import Image

import dalsegno
from dalsegno import stores
from dalsegno.data.shards import finding as shard_reader
from dalsegno.engine.steps.learner import Learner
from dalsegno.runs.status import read_rows
from tests import processes
from tests.helpers import assert_same_result, interrupted_after
from tests.shards import flac, set_environment, write_parquet, write_tar

SHORT = {"train.steps": 6, "checkpoint.every": 2, "log.every": 1, "validate.samples_every": None}


def png(seed):
    content = io.BytesIO()
    Image.new("RGB", (40, 40), (seed * 7 % 256, seed * 31 % 256, 0)).save(content, "PNG")
    return content.getvalue()


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    """Folders such as `audio/tar`, with four shards for train and one each for val and test."""
    root = tmp_path_factory.mktemp("shards")
    for shard, split in enumerate(["train"] * 4 + ["validation", "test"]):
        seeds = range(6 * shard, 6 * shard + 6)
        speakers = [f"voice {seed // 3}" for seed in seeds]
        for kind, suffix, make in [
            ("audio", "flac", partial(flac, seconds=1.2)),
            ("image", "png", png),
        ]:
            files = {f"{seed % 6}.{suffix}": make(seed) for seed in seeds}
            name = f"{split}-{shard:05d}-of-00006"
            labels = {"speaker_id": speakers} if kind == "audio" else {"caption": speakers}
            write_parquet(root / kind / "parquet" / f"{name}.parquet", files, column=kind, **labels)
            [(field, values)] = labels.items()
            beside = {f"{n}.json": json.dumps({field: value}) for n, value in enumerate(values)}
            write_tar(root / kind / "tar" / f"{name}.tar", dict(sorted((files | beside).items())))
    return root


def job(data, out, preset="speech/tera", **overrides):
    overrides = SHORT | overrides
    return {"target": preset, "size": "tiny", "data": data, "out": out, "overrides": overrides}


@pytest.fixture(scope="module")
def unbroken(shards, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    dalsegno.train(**job(shards / "audio" / "tar", out))
    return out


@pytest.mark.slow
def test_a_run_on_s3_is_killed_and_ends_like_one_on_disk(shards, unbroken, s3, bucket, tmp_path):
    url = s3.upload(shards / "audio" / "tar", bucket)
    machine = s3.environment | {"DALSEGNO_CACHE": str(tmp_path / "lost"), "DALSEGNO_CACHE_GB": "0"}
    fault = partial(processes.signal_at_step, 4)
    started = processes.start(
        partial(set_environment, machine),
        job(url, tmp_path / "run", **{"data.workers": 2}),
        faults={0: fault},
    )
    assert processes.exit_statuses(started) == [-signal.SIGKILL]
    dalsegno.train(**job(url, tmp_path / "run"))
    assert_same_result(tmp_path / "run", unbroken)


@pytest.mark.parametrize("is_damaged", [False, True])
def test_the_mirror_spares_a_new_machine_the_first_pass(
    shards, unbroken, tmp_path, monkeypatch, is_damaged
):
    url, mirror = f"file://{shards}/audio/tar", {"checkpoint.mirror": str(tmp_path / "mirror")}
    monkeypatch.setenv("DALSEGNO_CACHE", str(tmp_path / "lost"))
    with interrupted_after(3):
        dalsegno.train(**job(url, tmp_path / "gone", **mirror))
    [archive] = (tmp_path / "mirror").glob("*.zip")
    if is_damaged:
        archive.write_bytes(archive.read_bytes().replace(b"voice", b"v0ice"))

    monkeypatch.setenv("DALSEGNO_CACHE", str(tmp_path / "new"))
    read, read_tar = [], shard_reader.read_tar
    monkeypatch.setattr(shard_reader, "read_tar", lambda *it: read.append(it) or read_tar(*it))
    dalsegno.train(**job(url, tmp_path / "run", **mirror))
    assert len(read) == 6 * is_damaged
    assert_same_result(tmp_path / "run", unbroken)


@pytest.mark.slow
def test_real_speech_on_s3_is_killed_and_resumed_to_the_same_bits(real_data, s3, bucket, tmp_path):
    speech = real_data("read-speech")
    for split in ("train", "test"):
        rows = list(csv.DictReader((speech / f"{split}.csv").read_text().splitlines()))
        for shard, first in enumerate(range(0, len(rows), 40)):
            members = {}
            for number, row in enumerate(rows[first : first + 40], start=first):
                members[f"{number}.ogg"] = (speech / row["path"]).read_bytes()
                members[f"{number}.json"] = json.dumps(row)
            write_tar(tmp_path / "shards" / f"{split}-{shard:03d}.tar", members)
    url, length = s3.upload(tmp_path / "shards", bucket), {"train.steps": 12}
    run = job(url, tmp_path / "run", **length, **{"validate.max_examples": 16})
    machine = s3.environment | {"DALSEGNO_CACHE": str(tmp_path / "lost")}
    fault = partial(processes.signal_at_step, 7)
    started = processes.start(partial(set_environment, machine), run, faults={0: fault})
    assert processes.exit_statuses(started) == [-signal.SIGKILL]
    assert 0 < dalsegno.status(tmp_path / "run")["step"] < 12
    dalsegno.train(**run)
    dalsegno.train(**run | {"data": tmp_path / "shards", "out": tmp_path / "unbroken"})
    assert_same_result(tmp_path / "run", tmp_path / "unbroken")


@pytest.mark.slow
def test_a_store_that_keeps_failing_stops_the_run_with_a_checkpoint(
    shards, unbroken, s3, bucket, tmp_path, monkeypatch
):
    url = s3.upload(shards / "audio" / "tar", bucket)
    monkeypatch.setenv("DALSEGNO_CACHE_GB", "0")
    monkeypatch.setattr(stores, "RETRY_PAUSES", (0, 0))
    run, update = job(url, tmp_path / "run", **{"data.skip_bad": True}), Learner.update

    def refuse(*arguments, **options):
        raise ConnectionResetError("the network is down")

    def update_and_fail(self, micro_batches, progress):
        if progress.step == 2:
            outage.setattr(stores.connect(url)[0], "cat_file", refuse)
        return update(self, micro_batches, progress)

    with monkeypatch.context() as outage, pytest.raises(dalsegno.DalsegnoError, match="3 tries"):
        outage.setattr(Learner, "update", update_and_fail)
        dalsegno.train(**run)
    assert (tmp_path / "run" / "checkpoints" / "step-000000003").is_dir()
    dalsegno.train(**run)
    assert_same_result(tmp_path / "run", unbroken)


@pytest.mark.parametrize("packing", ["tar", "parquet"])
@pytest.mark.parametrize(
    "preset", ["speech/apc", "codec/dac", "image/vqgan", "diarization/embedding"]
)
@pytest.mark.slow
def test_each_family_trains_from_shards(shards, tmp_path, preset, packing):
    data = shards / ("image" if preset.startswith("image") else "audio") / packing
    dalsegno.train(**job(data, tmp_path, preset, **{"train.steps": 2}))
    assert [row["step"] for row in read_rows(tmp_path / "metrics.jsonl")][-1] == 2
    assert (tmp_path / "model" / "model.safetensors").exists()


@pytest.mark.parametrize("packing", ["tar", "parquet"])
@pytest.mark.slow
def test_the_names_of_shards_state_the_splits(cli, shards, packing):
    check = cli(
        "check", "speech/tera", "--size", "tiny", "--data", shards / "audio" / packing, "--json"
    )
    found = {split: (each["clips"], each["speakers"]) for split, each in check.json["data"].items()}
    assert found == {"train": (24, 8), "val": (6, 2), "test": (6, 2)}


@pytest.mark.parametrize("listed", ["", "/train.csv"])
@pytest.mark.slow
def test_a_plain_folder_and_a_list_behind_a_url(s3, bucket, tmp_path, listed):
    names = [f"train/{seed // 2}/{seed}.flac" for seed in range(8)]
    for seed, name in enumerate(names):
        (tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "data" / name).write_bytes(flac(seed, 1.2))
    (tmp_path / "data" / "train.csv").write_text("\n".join(["path", *names]))
    url = s3.upload(tmp_path / "data", bucket)
    dalsegno.train(**job(url + listed, tmp_path / "remote"))
    dalsegno.train(**job(f"{tmp_path}/data{listed}", tmp_path / "local", **{"data.lazy": True}))
    assert_same_result(tmp_path / "remote", tmp_path / "local")
