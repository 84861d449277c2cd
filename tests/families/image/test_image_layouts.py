import json
import shutil
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from dalsegno.errors import InputError
from dalsegno.families.image.config.common import PictureData
from dalsegno.families.image.data.caption_lists import read_caption_list
from dalsegno.families.image.data.listing import read_entries
from dalsegno.media.problems import Problems

CAPTIONS = {"a.png": ("a cat", "007"), "b.JPG": ('a "dog", wet',)}


def write(folder, files):
    """None stands for a picture, and a dict for JSON."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            Image.new("RGB", (4, 4), (len(name), 0, 0)).save(path)
        else:
            path.write_text(json.dumps(content) if isinstance(content, dict) else content, "utf-8")
    return folder


def read(path, split="all", needs_captions=True, **keys):
    problems = Problems()
    data = PictureData(path=path, **keys)
    entries = read_entries(data, split, problems, needs_captions=needs_captions)
    return {entry.path.name: entry.captions for entry in entries}, [p.summary for p in problems]


def pictures(prefix=""):
    return {prefix + name: None for name in CAPTIONS}


def table(prefix=""):
    return (
        f'File Name,Caption\n{prefix}a.png,a cat\n{prefix}b.JPG,"a ""dog"", wet"\n{prefix}a.png,007'
    )


def json_lines(prefix=""):
    rows = [{"file_name": prefix + name, "text": texts} for name, texts in CAPTIONS.items()]
    return "\n\n".join(map(json.dumps, rows))


COCO = {
    "images": [{"id": 1, "file_name": "a.png"}, {"id": 2, "file_name": "b.JPG"}],
    "annotations": [
        {"image_id": 1, "caption": "a\ncat \n"},
        {"image_id": 2, "caption": 'a "dog", wet'},
        {"image_id": 1, "caption": "007"},
    ],
}
TEXTS = {"a.txt": "\ufeffa cat\r\n\r\n007\r\n", "b.TXT": 'a "dog",  wet'}
CLUTTER = {"._a.png": "", "__MACOSX/a.txt": "", "README.txt": "hello", "metadata.json": "[]"}

LAYOUTS = {
    "beside": ("", {**pictures(), **TEXTS, **CLUTTER}),
    "apart": ("", {**pictures("images/"), **{f"texts/{n}": t for n, t in TEXTS.items()}}),
    "table": ("list.csv", {**pictures("x/"), "list.csv": table("x\\")}),
    "table in a folder": ("", {**pictures(), "labels.csv": table()}),
    "metadata": ("", {**pictures("x/"), "x/metadata.jsonl": json_lines()}),
    "coco file": ("notes/captions_x.json", {**pictures("x/"), "notes/captions_x.json": COCO}),
    "coco folder": ("", {**pictures("val2017/"), "annotations/captions_val2017.json": COCO}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_examples(tmp_path, layout):
    place, files = LAYOUTS[layout]
    assert read(write(tmp_path, files) / place) == (CAPTIONS, [])
    assert set(read(tmp_path / place, needs_captions=False)[0]) == set(CAPTIONS)


OTHER_COCO = {"annotations": [{"image_id": 9, "caption": "other"}]}
OTHER = "000000000009.jpg"
SPLIT_LAYOUTS = {
    "a list in each": {
        **pictures("train/"),
        "train/metadata.jsonl": json_lines(),
        f"val/{OTHER}": None,
        "val/metadata.csv": f"file_name,text\n{OTHER},other",
    },
    "a list beside each": {
        **pictures("train/"),
        "train.csv": table("train/"),
        f"val/{OTHER}": None,
        "val.csv": f"path,text\nval/{OTHER},other",
    },
    "one list above": {
        **pictures("train/"),
        f"val/{OTHER}": None,
        "metadata.csv": table("train/") + f"\nval/{OTHER},other",
    },
    "coco": {
        **pictures("train2017/"),
        f"val2017/{OTHER}": None,
        "annotations/captions_train2017.json": COCO,
        "annotations/captions_val2017.json": OTHER_COCO,
        "annotations/instances_train2017.json": {},
    },
}


@pytest.mark.parametrize("layout", SPLIT_LAYOUTS)
def test_splits_are_found(tmp_path, layout):
    root = write(tmp_path / "data", SPLIT_LAYOUTS[layout]) / ".." / "data"
    assert read(root, "train") == (CAPTIONS, [])
    assert read(root, "val") == ({OTHER: ("other",)}, [])
    assert read(root, "test") == ({}, [])


def test_both_stages_hold_out_the_same_pictures_wherever_they_lie(tmp_path):
    files = {f"{n}.{suffix}": t for n in range(20) for suffix, t in [("png", None), ("txt", "x")]}
    held_out = read(write(tmp_path / "a", files), "val", holdout=0.3)[0]
    moved = shutil.move(tmp_path / "a", tmp_path / "b")
    assert 0 < len(held_out) < 20
    assert read(moved, "val", needs_captions=False, holdout=0.3)[0].keys() == held_out.keys()
    assert len(read(moved, "train", holdout=0.3)[0].keys() | held_out.keys()) == 20


def test_one_stem_in_two_folders_or_two_spellings_is_no_problem(tmp_path):
    decomposed = unicodedata.normalize("NFD", "é.txt")
    write(tmp_path, {"x/é.png": None, f"x/{decomposed}": "one", "y/é.jpg": None, "y/é.txt": "two"})
    assert read(tmp_path) == ({"é.png": ("one",), "é.jpg": ("two",)}, [])


@pytest.mark.parametrize(
    ("files", "problem"),
    [
        ({"c.png": None}, "c.png: it has no caption file"),
        ({"c.txt": "alone"}, "c.txt: no picture has its stem"),
        ({"c.png": None, "c.jpg": None, "c.txt": "which"}, "duplicate, shared with c.png"),
        ({"c.png": None, "x/c.txt": "a cow", "labels/c.txt": "0 0.5"}, "duplicate"),
        ({"labels/a.txt": "0 0.5"}, "labels/a.txt: no picture has its stem"),
        ({"c.png": None, "c.txt": " \n"}, "c.txt: it holds no caption"),
        ({"c.png": "text", "c.txt": "a cow"}, "c.png: it is not a JPEG"),
    ],
)
def test_unpaired_duplicate_and_broken_files_are_reported(tmp_path, files, problem):
    found, problems = read(write(tmp_path, {**pictures(), **TEXTS, **files}))
    assert found == CAPTIONS
    assert len(problems) == 1
    assert problem in problems[0]


def test_bad_rows_are_reported_by_line(tmp_path):
    rows = ["{", "[]", '{"file_name": "gone.png", "text": "x"}', '{"file_name": "a.png"}']
    write(tmp_path, {**pictures(), "metadata.jsonl": "\n".join([*rows, json_lines()])})
    found, problems = read(tmp_path)
    assert found == CAPTIONS
    causes = ["not valid JSON", "names no picture", "no file 'gone.png'", "has no caption"]
    for line, (problem, cause) in enumerate(zip(problems, causes, strict=True), start=1):
        assert f"line {line}: " in problem
        assert cause in problem


def test_the_caption_column_can_be_named(tmp_path):
    write(tmp_path, {"a.png": None, "list.tsv": "image\ttext\tAlt Text\na.png\tno\tyes"})
    assert read(tmp_path / "list.tsv", caption_column="Alt Text") == ({"a.png": ("yes",)}, [])


KEYS = st.sampled_from(["images", "annotations", "id", "image_id", "file_name", "caption"])
LEAVES = st.none() | st.integers() | st.text() | st.sampled_from(["a.png", "\ud800", "x" * 300])
JSON = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner), max_leaves=6
)
ROWS = st.lists(
    st.fixed_dictionaries(dict.fromkeys(["id", "image_id", "file_name", "caption"], LEAVES)),
    max_size=2,
)


@pytest.mark.parametrize("suffix", [".json", ".jsonl"])
@given(content=JSON | ROWS.map(lambda rows: {"images": rows, "annotations": rows}))
def test_any_json_gives_captions_or_an_input_error(tmp_path, suffix, content):
    write(tmp_path, {"a.png": None, f"list{suffix}": json.dumps(content)})
    try:
        found = read_caption_list(
            tmp_path / f"list{suffix}", Problems(), column=None, needs_captions=True
        )
    except InputError as error:
        assert error.remedy
    else:
        assert all(caption.encode() for captions in found.values() for caption in captions)


def test_the_emoji_set_is_read_whole(real_data):
    found, problems = read(real_data("images"), "val")
    assert (len(found), problems) == (219, [])
    assert all(2 <= len(captions) <= 3 for captions in found.values())
