import multiprocessing
import os

import pytest
import torch

from dalsegno.data.feature_cache import FeatureCache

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
    return [path for path in folder.rglob("*") if path.is_file()]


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


def test_the_least_recently_used_go_first_and_so_do_leftovers(folder):
    cache, favourite = FeatureCache("a", CPU, gigabytes=10e-6), Counted()
    cache.get("favourite", favourite)
    leftover = entries(folder)[0].with_name(".killed.partial")
    leftover.write_bytes(bytes(1000))
    for key in range(30):
        for path in entries(folder):  # the file system's clock is too coarse for this loop
            os.utime(path, (0, path.stat().st_mtime - 1))
        cache.get("favourite", favourite)
        cache.get(key, Counted())
        assert sum(path.stat().st_size for path in entries(folder)) <= 10_000
    assert favourite.calls == 1
    assert not leftover.exists()


def test_writers_share_one_limit(folder):
    caches = [FeatureCache(name, CPU, gigabytes=50e-6) for name in "abcd"]
    for key in range(30):
        for cache in caches:
            cache.get(key, Counted())
        assert sum(path.stat().st_size for path in entries(folder)) <= 60_000


def test_it_works_without_a_disk(folder, caplog):
    compute = Counted()
    FeatureCache("a", CPU, gigabytes=0).get(1, compute)
    assert not folder.exists()
    folder.write_text("in the way")
    assert FeatureCache("a", CPU, gigabytes=1).get(1, compute)["x"].sum() == 250
    assert "no longer cached" in caplog.text


def churn():
    cache = FeatureCache("a", CPU, gigabytes=6e-6)
    for turn in range(150):
        assert cache.get(turn % 8, Counted(turn % 8.0))["x"].sum() == turn % 8 * 250


def test_processes_may_write_and_evict_the_same_entries_at_once():
    processes = [multiprocessing.get_context("fork").Process(target=churn) for _ in range(3)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0, 0, 0]
