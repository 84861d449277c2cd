"""Finding, splitting and indexing files."""

import os
from typing import NamedTuple

import pytest

import dalsegno
from dalsegno import InputError
from dalsegno.data import audio_lists
from dalsegno.data.folders import find_files
from dalsegno.data.index import index_files
from dalsegno.data.splits import hold_out, read_split
from dalsegno.media.problems import Problems


class Item(NamedTuple):
    name: str
    group: str


def make(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)


def test_clutter_case_accents_and_links(tmp_path):
    data = tmp_path / "data"
    make(data, "b/X.WAV", "e\u0301 1.wav", "._a.wav", "__MACOSX/a.wav", ".git/a.wav", "a.txt")
    make(tmp_path, "elsewhere/c.wav", "outside.wav")
    (data / "b" / "loop").symlink_to(data)
    (data / "up").symlink_to(tmp_path)
    (data / "linked").symlink_to(tmp_path / "elsewhere")
    assert list(find_files(data, [".wav"])) == ["b/X.WAV", "linked/c.wav", "é 1.wav"]


def split_names(root, split):
    def read(place):
        return [Item(name, name) for name in find_files(place, [".wav"])]

    return [item.name for item in read_split(root, split, read, holdout=0.05)]


def test_split_folders_by_their_usual_names(tmp_path):
    make(tmp_path, "Train/a.wav", "Train/b.wav", "dev/c.wav", "test/d.wav")
    found = [split_names(tmp_path, split) for split in ("train", "val", "test")]
    assert found == [["a.wav", "b.wav"], ["c.wav"], ["d.wav"]]


def test_test_files_never_reach_training(tmp_path):
    make(tmp_path, "a.wav", "b.wav", "c.wav", "test/d.wav")
    train, val = split_names(tmp_path, "train"), split_names(tmp_path, "val")
    assert (sorted(train + val), len(val)) == (["a.wav", "b.wav", "c.wav"], 1)


def test_whole_groups_are_held_out_and_more_data_does_not_move_them():
    items = [Item(f"{group}/{take}", str(group)) for group in range(1000) for take in range(3)]
    held = hold_out(items, 0.1)
    assert 240 < len(held) < 360
    assert len({name.split("/")[0] for name in held}) * 3 == len(held)
    assert hold_out(items[:1500], 0.1) == held & {item.name for item in items[:1500]}


def test_one_speaker_is_split_by_recording_and_one_recording_is_not():
    items = [Item(str(take), "alone") for take in range(4)]
    assert len(hold_out(items, 0.01)) == 1
    assert hold_out(items[:1], 0.5) == hold_out(items, 0) == set()


def test_each_file_is_inspected_once_until_it_changes(tmp_path):
    make(tmp_path, "a", "b")
    paths, inspected = [tmp_path / "a", tmp_path / "b"], []

    def index():
        def inspect(path):
            inspected.append(path.name)
            return {"text": path.read_text()}

        return index_files(paths, inspect, kind="text", problems=Problems())

    first = index()
    assert (index(), sorted(inspected)) == (first, ["a", "b"])
    before = paths[1].stat()
    paths[1].write_text("c")
    os.utime(paths[1], ns=(before.st_atime_ns, before.st_mtime_ns + 1))
    changed = index()[paths[1]]
    assert (changed["text"], len(inspected)) == ("c", 3)
    assert changed["digest"] != first[paths[1]]["digest"]


def test_all_problems_are_reported_together_or_skipped(tmp_path):
    make(tmp_path, "good")
    paths = [tmp_path / name for name in ("gone", "good", "lost")]
    problems = Problems()
    assert list(index_files(paths, lambda path: {}, kind="any", problems=problems)) == [paths[1]]
    with pytest.raises(InputError, match=r"(?s)2 problems.*gone.*lost.*data\.skip_bad=true"):
        problems.settle()
    problems.skip_bad = True
    problems.settle()


def test_a_run_lists_its_folder_once_unless_files_are_left_out(tmp_path, monkeypatch):
    data = dalsegno.sample_data("codec/dac", out=tmp_path / "data") / "train"
    listed = []
    monkeypatch.setattr(
        audio_lists, "find_files", lambda *given: listed.append(given[0]) or find_files(*given)
    )

    def check():
        listed.clear()
        return dalsegno.check("speech/apc", size="tiny", data=data)

    whole = check()
    assert listed == [data]
    (data / "broken.wav").write_text("no audio")
    damaged = check()
    assert listed == [data, data]
    assert (damaged["data"], len(damaged["problems"])) == (whole["data"], 1)
