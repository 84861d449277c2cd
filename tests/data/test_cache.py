import multiprocessing
import os
import time

import pytest
import torch

from dalsegno.cache import Entry
from dalsegno.nn.feature_cache import FeatureCache

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("DALSEGNO_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


class Counted:
    def __init__(self, value=1.0):
        self.value = value
        self.calls = 0

    def __call__(self):
        self.calls += 1
        return {"x": torch.full((250,), self.value)}


def entries(folder):
    return list(folder.glob("*/[!.]*/*"))


def test_entries_are_found_by_settings_and_key():
    compute = Counted()
    for settings, key in [("a", 1), ("a", 1), ("a", 2), ("b", 1), ("a", 2)]:
        assert FeatureCache(settings, CPU, gigabytes=1).get(key, compute)["x"].sum() == 250
    assert compute.calls == 3


def test_a_miss_ignores_autocast_and_leaves_the_random_numbers_alone():
    def compute():
        return {"x": torch.rand(4, 4) @ torch.rand(4, 4)}

    cache, state = FeatureCache("a", CPU, gigabytes=1), torch.get_rng_state()
    with torch.autocast("cpu"):
        miss = cache.get(1, compute)["x"]
    assert miss.dtype == torch.float32
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.equal(cache.get(1, Counted())["x"], miss)


@pytest.mark.parametrize("damage", [lambda _: b"", lambda x: x[:-9], lambda x: x[:-1] + b"\x07"])
def test_a_damaged_entry_is_computed_again(folder, damage):
    cache, compute = FeatureCache("a", CPU, gigabytes=1), Counted()
    cache.get(1, compute)
    (entry,) = entries(folder)
    entry.write_bytes(damage(entry.read_bytes()))
    assert [cache.get(1, compute)["x"].sum() for _ in range(2)] == [250, 250]
    assert compute.calls == 2


def put(kind, key, size=5000):
    Entry(kind, str(key)).write(lambda file: file.write(bytes(size)), sync=False).close()


def grow_older(folder, seconds=1):
    """The file system's clock is too coarse for these loops."""
    for path in entries(folder):
        os.utime(path, (0, path.stat().st_mtime - seconds))


def used_bytes(folder):
    return sum(path.stat().st_size for path in folder.glob("*/[!.]*/**/*") if path.is_file())


def test_all_kinds_share_one_limit_and_the_least_recently_used_go_first(folder, monkeypatch):
    monkeypatch.setenv("DALSEGNO_CACHE_GB", "100e-6")
    put("pieces", "favourite")
    leftover = entries(folder)[0].with_name(".killed.partial")
    leftover.write_bytes(bytes(1000))
    os.utime(leftover, (0, time.time() - 7200))
    (folder / "shards").mkdir()
    (folder / "shards/mine.tar").write_bytes(b"not the cache's")
    for key in range(40):
        grow_older(folder, 700)
        assert Entry("pieces", "favourite").read()
        put(["pieces", "features", "shards", "manifests"][key % 4], key)
        Entry("files", str(key)).append(bytes(5000))
        Entry("models", str(key)).folder(lambda new: (new / "weights").write_bytes(bytes(5000)))
        assert used_bytes(folder) <= 100_000
    assert not leftover.exists()
    assert (folder / "shards/mine.tar").exists()


def test_data_that_streams_through_leaves_its_index_and_a_model_in_use(folder, monkeypatch):
    monkeypatch.setenv("DALSEGNO_CACHE_GB", "100e-6")
    put("shards", "index")
    model = Entry("models", "a").folder(lambda new: (new / "weights").write_bytes(bytes(60_000)))
    for key in range(40):
        grow_older(folder)
        put("pieces", key)
    assert Entry("shards", "index").read()
    assert (model / "weights").exists()
    assert used_bytes(folder) <= 100_000


def test_a_folder_is_whole_or_absent(folder):
    def fail(new):
        (new / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Entry("models", "a").folder(fail)
    assert not entries(folder)
    whole = Entry("models", "a").folder(lambda new: (new / "whole").touch())
    assert [path.name for path in Entry("models", "a").folder(fail).iterdir()] == ["whole"]
    assert entries(folder) == [whole]


def test_a_run_adds_no_more_features_than_its_key_allows(folder):
    cache = FeatureCache("a", CPU, gigabytes=5e-6)
    assert all(cache.get(key, Counted())["x"].sum() == 250 for key in range(9))
    assert len(entries(folder)) == 4


def test_it_works_without_a_disk(folder, caplog):
    compute = Counted()
    FeatureCache("a", CPU, gigabytes=0).get(1, compute)
    assert not folder.exists()
    folder.write_text("in the way")
    assert FeatureCache("a", CPU, gigabytes=1).get(1, compute)["x"].sum() == 250
    assert "no longer cached" in caplog.text


def churn():
    os.environ["DALSEGNO_CACHE_GB"] = "20e-6"
    cache = FeatureCache("a", CPU, gigabytes=1)
    for turn in range(150):
        assert cache.get(turn % 8, Counted(turn % 8.0))["x"].sum() == turn % 8 * 250


def test_processes_may_write_and_evict_the_same_entries_at_once():
    processes = [multiprocessing.get_context("fork").Process(target=churn) for _ in range(3)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0, 0, 0]
