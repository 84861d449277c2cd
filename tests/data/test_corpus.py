"""Large corpora, their caches, lazy data and mixes."""

import os
import shutil
import time
from dataclasses import replace

import numpy as np
import pytest

from dalsegno import InputError
from dalsegno.data import manifest, manifest_cache, mapped, opening
from dalsegno.data.audio import AUDIO, Recording
from dalsegno.data.layouts import table
from dalsegno.stores import DataUnavailable
from tests.data.building import RATE, make, noise, opened, splits, stems, write
from tests.shards import write_tar

NAMES = " ".join(f"s{number % 7}/{number}.wav" for number in range(30))


def later():
    time.sleep(0.02)  # file times move in steps


@pytest.fixture
def listed(tmp_path):
    rows = [f"{name},{name[:2]},0.1,é{name}" for name in NAMES.split()]
    return (
        make(tmp_path / "data", NAMES, {"a.csv": "\n".join(["path,speaker,duration,text", *rows])})
        / "a.csv"
    )


def watching(inspected):
    return replace(AUDIO, inspect=lambda file: inspected.append(file.name) or AUDIO.inspect(file))


def test_each_file_is_inspected_once_until_it_changes(tmp_path):
    kind = watching(inspected := [])
    first = opened(make(tmp_path, "a.wav b.wav"), kind=kind).fingerprint()
    assert (opened(tmp_path, kind=kind).fingerprint(), len(inspected)) == (first, 2)
    before = (tmp_path / "b.wav").stat()
    later()
    write(tmp_path / "b.wav", noise("c"))
    os.utime(tmp_path / "b.wav", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert opened(tmp_path, kind=kind).fingerprint() != first
    assert len(inspected) == 3


def test_all_problems_are_reported_together_or_skipped(tmp_path):
    make(tmp_path, "good.wav", {"a.txt": "gone.wav\ngood.wav\nlost.wav"})
    with pytest.raises(InputError, match=r"(?s)2 problems.*gone.*lost.*data\.skip_bad=true"):
        opened(tmp_path / "a.txt")
    assert stems(opened(tmp_path / "a.txt", skip_bad=True)) == "good"


@pytest.mark.parametrize("lazy", [False, True])
def test_a_corpus_is_the_same_in_small_batches_on_disk(listed, monkeypatch, lazy):
    def contents():
        corpus = opened(listed, lazy=lazy, holdout=0.3)
        items = [replace(corpus[row], lazy_since=None) for row in range(len(corpus))]
        return items, corpus.fingerprint("speaker", "digest"), corpus.label_values("text")

    whole = contents()
    monkeypatch.setattr(table, "BATCH_ROWS", 4)
    monkeypatch.setattr(mapped, "_MOST_BYTES_IN_MEMORY", 0)
    assert contents() == whole
    monkeypatch.setattr(manifest, "_LONG_RUN", 0)
    assert contents() == whole


@pytest.mark.parametrize(
    "change",
    [
        lambda folder: write(folder / "s0/0.wav", noise("other")),
        lambda folder: write(folder / "s0/new.wav", noise("other")),
        lambda folder: (folder / "s0/0.wav").unlink(),
        lambda folder: write(folder / "test.txt", "s0/0.wav"),
        lambda folder: write(folder / "a.csv", "path,speaker\ns0/0.wav,other"),
    ],
)
def test_a_large_corpus_is_not_read_again_until_it_changes(listed, monkeypatch, change):
    monkeypatch.setattr(manifest_cache, "FEWEST_ROWS", 1)
    first = opened(listed.parent)
    with monkeypatch.context() as patch:
        patch.delattr(opening, "list_items")
        assert list(opened(listed.parent)) == list(first)
    later()
    change(listed.parent)
    assert opened(listed.parent).fingerprint("speaker", "digest") != first.fingerprint(
        "speaker", "digest"
    )


def test_lazy_data_decodes_nothing_and_has_the_same_splits_wherever_it_lies(listed, tmp_path):
    kind = watching(inspected := [])
    lazy = opened(listed, kind=kind, lazy=True)
    assert (inspected, lazy.seconds().sum().round(6)) == ([], 3)
    assert splits(listed, lazy=True, holdout=0.3) == splits(listed, holdout=0.3)
    moved = shutil.copytree(listed.parent, tmp_path / "moved") / "a.csv"
    assert opened(moved, lazy=True).fingerprint() == lazy.fingerprint()
    write(moved, moved.read_text().replace("és0", "x"))
    assert opened(moved, lazy=True).fingerprint() != lazy.fingerprint()


def test_a_duration_that_the_file_does_not_have_is_not_filled_with_silence(tmp_path):
    (item,) = opened(
        make(tmp_path, "a.wav", {"a.csv": "path,duration\na.wav,100"}) / "a.csv", lazy=True
    )
    with pytest.raises(InputError, match=r"line 2: a\.wav lasts 0\.1 s"):
        Recording(item).read_crop(RATE, 0, RATE)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("how", ["changed", "vanished"])
def test_a_file_that_changes_or_vanishes_is_never_just_a_bad_item(listed, lazy, how):
    item = opened(listed, lazy=lazy)[0]
    later()
    file = listed.parent / "s0/0.wav"
    write(file, noise("other")) if how == "changed" else file.unlink()
    with pytest.raises(DataUnavailable, match=rf"0\.wav: it has {how}"):
        Recording(item).read(RATE)


@pytest.mark.parametrize("form", ["surveyed", "lazy", "tar"])
def test_a_new_mode_or_hard_link_is_no_change(tmp_path, form):
    file = make(tmp_path, "a.wav") / "a.wav"
    file = write_tar(tmp_path / "0.tar", {"a.wav": noise("a")}) if form == "tar" else file
    (item,) = opened(file, lazy=form == "lazy")
    for change in (lambda: file.chmod(0o400), lambda: os.link(file, tmp_path / "backup")):
        later()
        change()
        item.require_unchanged()
        assert len(Recording(item).read(RATE)) == 800


def test_an_edit_that_keeps_the_size_and_the_time_is_a_change(tmp_path):
    (item,) = opened(make(tmp_path, "a.wav"))
    before = (tmp_path / "a.wav").stat()
    later()
    os.utime(write(tmp_path / "a.wav", noise("b")), ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(DataUnavailable, match="has changed"):
        item.require_unchanged()


def test_a_file_that_a_lazy_list_never_had_is_a_bad_item(listed):
    (listed.parent / "s0/0.wav").unlink()
    later()
    with pytest.raises(InputError, match=r"0\.wav"):
        Recording(opened(listed, lazy=True)[0]).read(RATE)


@pytest.mark.parametrize("name", ["", "/a.csv"])
def test_folders_and_lists_may_lie_behind_a_url(listed, name):
    write(listed.parent / "test.txt", "s0/0.wav")
    url = f"file://{listed.parent}"
    assert splits(url + name, holdout=0.3) == splits(f"{listed.parent}{name}", holdout=0.3)
    remote, local = (Recording(opened(f"{each}{name}")[3]) for each in (url, listed.parent))
    np.testing.assert_array_equal(remote.read(RATE), local.read(RATE))
    assert (remote.digest, remote.speaker) == (local.digest, local.speaker)
