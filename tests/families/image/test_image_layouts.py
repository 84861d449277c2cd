import json
import shutil
import unicodedata
import zlib
from itertools import product
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from dalsegno.data.corpus import open_corpus
from dalsegno.errors import InputError
from dalsegno.families.image.config.common import PictureData
from dalsegno.families.image.data.captions import captions_of, open_captioned
from dalsegno.families.image.data.pictures import PICTURES

CAPTIONS = {"a.png": ("a cat", "007"), "b.JPG": ('a "dog", wet',)}


def write(folder, files):
    """None stands for a picture, and a dict for JSON."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            Image.new("RGB", (4, 4), tuple(zlib.crc32(name.encode()).to_bytes(4)[:3])).save(path)
        else:
            path.write_text(json.dumps(content) if isinstance(content, dict) else content, "utf-8")
    return folder


def read(path, split="all", needs_captions=True, **keys):
    data = PictureData(path=path, skip_bad=True, **keys)
    corpus = open_captioned(data, split) if needs_captions else open_corpus(data, PICTURES, split)
    found = {Path(item.name).name: tuple(captions_of(item, data.caption_column)) for item in corpus}
    return found, [problem.summary for problem in corpus.problems]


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
TOKENS = 'a.png#0\ta cat\na.png#1\t007\nb.JPG#0\ta "dog", wet\n'
CLUTTER = {"._a.png": "", "__MACOSX/a.txt": "", "README.txt": "hello", "metadata.json": "[]"}

LAYOUTS = {
    "beside": ("", {**pictures(), **TEXTS, **CLUTTER}),
    "apart": ("", {**pictures("images/"), **{f"texts/{n}": t for n, t in TEXTS.items()}}),
    "table": ("list.csv", {**pictures("x/"), "list.csv": table("x\\")}),
    "table in a folder": ("", {**pictures(), "labels.csv": table()}),
    "metadata": ("", {**pictures("x/"), "x/metadata.jsonl": json_lines()}),
    "line break in a cell": (
        "a.csv",
        {**pictures(), "a.csv": table().replace("a cat", '"a\ncat"')},
    ),
    "flickr": ("", {**pictures("Images/"), "captions.txt": table().replace("File Name", "image")}),
    "flickr's tokens": ("", {**pictures("Flicker8k_Dataset/"), "Flickr8k.token.txt": TOKENS}),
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
    "texts apart in each": {
        **pictures("train/images/"),
        **{f"train/texts/{name}": text for name, text in TEXTS.items()},
        f"val/images/{OTHER}": None,
        f"val/texts/{OTHER[:-4]}.txt": "other",
    },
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


@pytest.mark.parametrize("form", ["{split}/{kind}/1", "{kind}/{split}/1"])
def test_each_split_pairs_its_own_files(tmp_path, form):
    for split in ("train", "val"):
        picture, text = (form.format(split=split, kind=kind) for kind in ("images", "texts"))
        write(tmp_path, {f"{picture}.png": None, f"{text}.txt": split})
    for split in ("train", "val"):
        assert read(tmp_path, split) == ({"1.png": (split,)}, [])


@pytest.mark.parametrize("form", ["{split}/{name}", "{name}/{split}", "x/{split}/all/{name}"])
@pytest.mark.parametrize("lazy", [False, True])
def test_class_folders_serve_as_captions(tmp_path, caplog, form, lazy):
    for split, name in product(("train", "val"), ("cat", "sea_lion")):
        write(tmp_path, {f"{form.format(split=split, name=name)}/{name}-{split}.png": None})
    write(tmp_path, {"notes.txt": "no caption"})
    expected = {"cat-val.png": ("cat",), "sea_lion-val.png": ("sea lion",)}
    assert read(tmp_path, "val", lazy=lazy) == (expected, [])
    assert "the names of 2 folders serve: cat; sea lion" in caplog.text
    found, _ = read(tmp_path, "all", lazy=lazy)
    assert set(found.values()) == {("cat",), ("sea lion",)}


def test_nested_classes_are_joined_and_a_picture_outside_them_is_reported(tmp_path):
    write(tmp_path, {"cat/a.png": None, "dog/pug/b.png": None, "c.png": None})
    found, (problem,) = read(tmp_path)
    assert found == {"a.png": ("cat",), "b.png": ("dog, pug",)}
    assert "c.png: it has no caption file" in problem


def test_folders_do_not_stand_in_for_captions_that_were_missed(tmp_path):
    rows = "path,alt\nx/a.png,1\ny/b.png,2"
    with pytest.raises(InputError, match=r"data\.caption_column\. It has alt"):
        read(write(tmp_path, {"x/a.png": None, "y/b.png": None, "metadata.csv": rows}))


def test_misnamed_caption_files_are_not_taken_for_no_captions(tmp_path):
    assert read(write(tmp_path, {"a.png": None})) == ({"a.png": ("",)}, [])
    with pytest.raises(InputError, match="no picture has its stem"):
        open_captioned(PictureData(path=write(tmp_path, {"a.png.txt": "a cat"})), "all")


def test_a_list_that_disagrees_with_the_caption_files_is_pointed_out(tmp_path, caplog):
    write(tmp_path, {"a.png": None, "a.txt": "file", "metadata.csv": "path,text\na.png,list"})
    assert read(tmp_path) == ({"a.png": ("file",)}, [])
    assert "other captions in a list" in caplog.text
    assert read(tmp_path, caption_column="text") == ({"a.png": ("list",)}, [])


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
    rows = ["{", "[]", '{"file_name": "gone.png", "text": "x"}', '{"file_name": "c.png"}']
    write(
        tmp_path, {**pictures(), "c.png": None, "metadata.jsonl": "\n".join([*rows, json_lines()])}
    )
    found, problems = read(tmp_path)
    assert found == CAPTIONS
    causes = ["JSON", "JSON", "no file 'gone.png'", "has no caption"]
    for line, (problem, cause) in enumerate(zip(sorted(problems), causes, strict=True), start=1):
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
@pytest.mark.slow
def test_any_json_gives_captions_or_an_input_error(tmp_path, suffix, content):
    write(tmp_path, {"a.png": None, f"list{suffix}": json.dumps(content)})
    try:
        found, _ = read(tmp_path / f"list{suffix}")
    except InputError as error:
        assert error.remedy
    else:
        assert all(caption.encode() for captions in found.values() for caption in captions)


def test_the_emoji_set_is_read_whole(real_data):
    found, problems = read(real_data("images"), "val")
    assert (len(found), problems) == (219, [])
    assert all(2 <= len(captions) <= 3 for captions in found.values())
