import hashlib
import io
import json
import os
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as parquet
import pytest

from dalsegno import InputError
from dalsegno.data.kind import Notes
from dalsegno.data.shards import finding as shard_reader
from dalsegno.data.shards.finding import find_shards, holds_media, read_shards
from dalsegno.media.audio.files import AUDIO_SUFFIXES, read_audio
from dalsegno.media.images.files import PICTURE_SUFFIXES
from dalsegno.stores.blob import Blob
from tests.shards import flac, write_parquet, write_shard, write_tar


def read(place, suffixes=AUDIO_SUFFIXES):
    table = read_shards(find_shards(str(place)), suffixes, notes := Notes())
    return table.to_pylist(), notes.skipped, [problem.summary for problem in notes.problems]


def content_of(row):
    return Blob.from_row(row).read_bytes()


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz"])
def test_a_tar_reads_as_webdataset_reads_it(tmp_path, name):
    webdataset = pytest.importorskip("webdataset")
    with webdataset.TarWriter(str(tmp_path / name)) as writer:
        for n in range(5):
            labels = {"speaker": f"00{n}", "duration": 0.05, "file": "x", "tags": ["a", "b\nc"]}
            key = f"{'long é ' * 20}/{n}"
            writer.write({"__key__": key, "flac": flac(n), "json": labels, "txt": "hi\n", "cls": n})
    expected = list(webdataset.WebDataset(str(tmp_path / name), shardshuffle=False))
    rows, skipped, problems = read(tmp_path / name)
    assert (len(rows), skipped, problems) == (5, {}, [])
    for row, sample in zip(rows, expected, strict=True):
        assert (row["name"], row["shard"]) == (sample["__key__"] + ".flac", name)
        assert content_of(row) == sample["flac"]
        assert row["digest"] == hashlib.sha256(sample["flac"]).hexdigest()
        assert row["speaker"] == json.loads(sample["json"])["speaker"]
        assert (row["text"], row["label"]) == ("hi", sample["cls"].decode())
        assert (row["duration"], row["original_file"], row["tags"]) == ("0.05", "x", "a\nb c")


def test_a_tar_made_by_hand_and_all_that_it_holds_is_accounted_for(tmp_path):
    members = {
        "./talk.1.txt": "one".encode("utf-16"),
        "./talk.2.WAV": b"2",
        "./talk.1.wav": b"1",
        "./._talk.1.wav": b"resource fork",
        "../../x.mic.flac": b"3",
        "x.speaker.txt": "ann",
        "bad.flac": b"4",
        "bad.json": "{",
        "README.txt": "hello",
        "x.npy": b"5",
    }
    write_tar(tmp_path / "a.tar", members)
    with tarfile.open(tmp_path / "a.tar", "a") as tar:
        link = tarfile.TarInfo("link.wav")
        link.type, link.linkname = tarfile.SYMTYPE, "talk.1.wav"
        tar.addfile(link)
    rows, skipped, [problem] = read(tmp_path)
    assert [(row["name"], content_of(row), row["text"], row["speaker"]) for row in rows] == [
        ("talk.2.WAV", b"2", None, None),
        ("talk.1.wav", b"1", "one", None),
        ("x.mic.flac", b"3", None, "ann"),
    ]
    assert list(skipped.values()) == [1, 1, 1]
    assert "a.tar#bad.json: it is not a JSON object" in problem


def test_img2datasets_folder(tmp_path):
    fields = {"caption": "a\ncat", "key": "000", "width": 256, "error_message": None}
    write_tar(tmp_path / "00000.tar", {"000.jpg": b"cat", "000.json": json.dumps(fields)})
    parquet.write_table(pa.Table.from_pylist([fields]), tmp_path / "00000.parquet")
    (tmp_path / "00000_stats.json").write_text("{}")
    [row], skipped, problems = read(tmp_path, PICTURE_SUFFIXES)
    assert (content_of(row), row["caption"], problems) == (b"cat", "a cat", [])
    assert skipped == {"a parquet file with no image column": 1}
    assert [holds_media(each) for each in find_shards(str(tmp_path)).values()] == [False, True]


def test_tars_joined_with_cat_are_read_to_the_end(tmp_path):
    parts = [write_tar(tmp_path / f"{n}.tar", {f"{n}.wav": b"%d" % n}) for n in range(2)]
    (tmp_path / "both.tar").write_bytes(b"".join(part.read_bytes() for part in parts))
    assert [content_of(row) for row in read(tmp_path / "both.tar")[0]] == [b"0", b"1"]


@pytest.mark.parametrize("name", ["a.tar", "a.tgz", "a.parquet"])
@pytest.mark.parametrize("kept", [0, 100, 2048, 2300, 3000, "header"])
def test_a_damaged_shard_is_a_problem_and_gives_nothing(tmp_path, name, kept):
    rng = np.random.default_rng(0)
    path = write_shard(tmp_path / name, {f"{n}.wav": rng.bytes(1500) for n in range(4)})
    content = path.read_bytes()
    if kept == "header":
        at = len(content) - 600 if name == "a.parquet" else 2048
        path.write_bytes(content[:at] + b"x" * 590 + content[at + 590 :])
    else:
        path.write_bytes(content[:kept])
    rows, _, [problem] = read(path)
    assert not rows
    assert f"{name}: it is damaged" in problem


def test_parquet_as_datasets_writes_it(tmp_path):
    datasets = pytest.importorskip("datasets")
    features = {
        "image": datasets.Image(decode=False),
        "speech": datasets.Audio(decode=False),
        "label": datasets.ClassLabel(names=["no", "yes"]),
        "speaker_id": datasets.Value("int64"),
        "captions": datasets.List(datasets.Value("string")),
        "vector": datasets.List(datasets.Value("float32")),
    }
    columns = {
        "image": [{"bytes": b"picture %d" % n, "path": None} for n in range(7)],
        "speech": [{"bytes": flac(n), "path": f"/home/me/{n}.flac"} for n in range(7)],
        "label": [0, 1, -1, 0, 1, 0, 1],
        "speaker_id": range(7),
        "captions": [["a", "b\nc"]] * 7,
        "vector": [[0.5]] * 7,
    }
    table = pa.table(columns, datasets.Features(features).arrow_schema)
    datasets.Dataset(table).to_parquet(tmp_path / "train-00000-of-00001.parquet", batch_size=3)
    rows, skipped, problems = read(tmp_path)
    assert (skipped, problems) == ({}, [])
    assert [content_of(row) for row in rows] == [flac(n) for n in range(7)]
    assert [row["label"] for row in rows[:3]] == ["no", "yes", None]
    assert (rows[5]["name"], rows[5]["speaker_id"], rows[5]["captions"]) == (
        "5.flac",
        "5",
        "a\nb c",
    )
    pictures = read(tmp_path, PICTURE_SUFFIXES)[0]
    assert (pictures[4]["name"], content_of(pictures[4])) == ("000004", b"picture 4")


def test_parquet_with_plain_bytes_decoded_arrays_and_empty_cells(tmp_path):
    samples = [0.0, 0.25, -0.5]
    decoded = {"audio": [{"array": samples, "sampling_rate": 8000, "path": "a.wav"}]}
    parquet.write_table(pa.table(decoded), tmp_path / "a.parquet")
    plain = {"wav": [b"1", None, b"3"], "text": ["one", "two", "a\nb"]}
    parquet.write_table(pa.table(plain), tmp_path / "b.parquet")
    rows, _, [problem] = read(tmp_path)
    assert read_audio(io.BytesIO(content_of(rows[0])), 8000).tolist() == samples
    assert [(content_of(row), row["text"]) for row in rows[1:]] == [(b"1", "one"), (b"3", "a b")]
    assert "b.parquet: row 1 has no bytes" in problem


def test_two_audio_columns_are_not_chosen_between_in_silence(tmp_path):
    other = [{"bytes": b"2", "path": None}]
    write_parquet(tmp_path / "a.parquet", {"a": b"1"}, column="noisy", clean=other)
    assert "several audio columns: noisy, clean" in read(tmp_path / "a.parquet")[2][0]
    write_parquet(tmp_path / "b.parquet", {"a": b"1"}, clean_audio=other)
    [row], skipped, _ = read(tmp_path / "b.parquet")
    assert (content_of(row), skipped) == (b"1", {"the column `clean_audio` of a shard": 1})


@pytest.mark.parametrize("is_remote", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_file_a_folder_a_glob_and_a_range(tmp_path, request, is_remote):
    names = ["dev/s-08.tar", "train/s-08.tar", "train/s-09.tar", "train/s-10.tar"]
    for name in [*names, "train/.s-11.tar"]:
        write_tar(tmp_path / name, {"a.wav": name})
    root = str(tmp_path)
    if is_remote:
        root = request.getfixturevalue("s3").upload(tmp_path, request.getfixturevalue("bucket"))
    for pattern, expected in {
        "": names,
        "/train/s-09.tar": ["s-09.tar"],
        "/*/*8.tar": names[:2],
        "/**/*.tar": names,
        "/train/s-{09..10}.tar": ["s-09.tar", "s-10.tar"],
        "/{train,dev}/s-0?.tar": names[:3],
    }.items():
        rows = read(root + pattern)[0]
        assert [row["shard"] for row in rows] == expected
        assert all(content_of(row).decode().endswith(row["shard"]) for row in rows)
    for pattern, cause in {
        "/train/s-{08..12}.tar": "s-11.tar: there is no such shard",
        "/*.tar": "matches no shard",
        "/s-{0..999999}.tar": "more than 200,000",
        "/s-{0..9.tar": "braces",
    }.items():
        with pytest.raises(InputError, match=cause):
            find_shards(root + pattern)


def test_a_fifo_named_like_a_shard_does_not_hang(tmp_path):
    os.mkfifo(tmp_path / "a.tar")
    with pytest.raises(InputError, match=r"a\.tar"):
        find_shards(str(tmp_path / "a.tar"))


def test_a_shard_is_read_once_until_it_changes(tmp_path, monkeypatch):
    write_tar(tmp_path / "a.tar", {"a.wav": b"1"})
    rows = read(tmp_path)[0]
    with monkeypatch.context() as patch:
        patch.delattr(shard_reader, "read_tar")
        assert read(tmp_path)[0] == rows
    write_tar(tmp_path / "a.tar", {"a.wav": b"2"})
    assert content_of(read(tmp_path)[0][0]) == b"2"
