"""A split that the user stated is kept, and every file is accounted for."""

import os

import pytest

from dalsegno import InputError
from dalsegno.data.audio import AUDIO
from dalsegno.data.corpus import read_corpus
from dalsegno.data.folders import find_files
from dalsegno.outputs import Outputs
from tests.data.building import PICTURES, make, noise, opened, splits, stems
from tests.shards import write_tar

FLAT = "w/a.wav w/b.wav w/c.wav w/d.wav"


def cuts(*stems):
    sources = ([{"type": "file", "channels": [0], "source": f"w/{stem}.wav"}] for stem in stems)
    return [{"start": 0, "duration": 0.1, "recording": {"sources": each}} for each in sources]


LAYOUTS = {
    "folders": ("Train/a.wav Train/b.wav dev/c.wav test/d.wav", {}),
    "librispeech": (
        "train-clean-100/1/a.wav train-other-500/2/b.wav dev-clean/3/c.wav test-other/4/d.wav",
        {},
    ),
    "one level down": ("x/y/train/a.wav x/y/train/b.wav x/y/valid/c.wav x/y/eval/d.wav", {}),
    "in each language": ("de/train/a.wav en/train/b.wav de/dev/c.wav en/test/d.wav", {}),
    "eval beside test": ("train/a.wav train/b.wav eval/c.wav test/d.wav", {}),
    "years": ("train2017/a.wav train2017/b.wav val2017/c.wav test2017/d.wav", {}),
    "own words": ("train_si284/a.wav train_si284/b.wav dev_seen/c.wav unseen_test/d.wav", {}),
    "no train folder": ("a.wav b.wav val/c.wav test/d.wav", {}),
    "paths": (
        FLAT,
        {"train.txt": "w/a.wav\nw/b.wav", "val.txt": "w/c.wav", "Test.TXT": "w\\d.wav"},
    ),
    "ids": (FLAT, {"lists/train.lst": "a\nb", "lists/dev.lst": "c", "lists/test.lst": "d"}),
    "held-out lists alone": (
        FLAT,
        {"validation_list.txt": "w/c.wav", "testing_list.txt": "w/d.wav"},
    ),
    "a list beside folders": (
        "train/a.wav train/b.wav train/c.wav test/d.wav",
        {"val.csv": "path\ntrain/c.wav"},
    ),
    "nemo": (
        FLAT,
        {
            f"{split}_manifest.json": [{"audio_filepath": f"w/{each}.wav"} for each in names]
            for split, names in [("train", "ab"), ("dev", "c"), ("test", "d")]
        },
    ),
    "lhotse": (
        FLAT,
        {
            "m/x_cuts_train.jsonl.gz": cuts("a", "b"),
            "m/x_cuts_dev-clean.jsonl.gz": cuts("c"),
            "m/x_cuts_test.jsonl.gz": cuts("d"),
            "m/x_recordings_train.jsonl": [cuts("d")[0]["recording"]],
        },
    ),
    "kaldi": (
        FLAT,
        {
            "data/train/wav.scp": "a w/a.wav\nb w/b.wav",
            "data/train/split2/1/wav.scp": "a w/a.wav",
            "data/dev/wav.scp": "c w/c.wav",
            "data/eval/wav.scp": "d w/d.wav",
        },
    ),
    "vits": (
        FLAT,
        {
            "f/x_train_filelist.txt": "w/a.wav|Hi\nw/b.wav|Ho",
            "f/x_val_filelist.txt": "w/c.wav|Ha",
            "f/x_test_filelist.txt": "w/d.wav|Hu",
        },
    ),
    "a column": (
        FLAT,
        {"all.csv": "path,Split\nw/a.wav,Train\nw/b.wav,\nw/c.wav,dev\nw/d.wav,TEST"},
    ),
    "another column": (
        FLAT,
        {
            "metadata.jsonl": [
                {"file_name": f"w/{each}.wav", "subset": word}
                for each, word in zip("abcd", ["train", "clean", "valid", "test"], strict=True)
            ]
        },
    ),
    "a column of a train list": (
        FLAT,
        {"train.csv": "path,split\nw/a.wav,train\nw/b.wav,train\nw/c.wav,val\nw/d.wav,test"},
    ),
    "metadata in each": (
        "train/a.wav train/b.wav val/c.wav test/d.wav",
        {"train/metadata.csv": "file_name\na.wav\nb.wav", "test/metadata.csv": "file_name\nd.wav"},
    ),
    "lists over deep folders": (
        "v/dev/a.wav v/dev/b.wav v/dev/c.wav v/test/d.wav",
        {
            "train.csv": "path\nv/dev/a.wav\nv/dev/b.wav",
            "val.csv": "path\nv/dev/c.wav",
            "test.csv": "path\nv/test/d.wav",
        },
    ),
    "logs beside": (
        "train/a.wav train/b.wav val/c.wav test/d.wav",
        {"train_log.txt": "loss 3", "test_results.csv": "step,loss\n1,2", "metadata.json": "{}"},
    ),
    "sentences beside": (
        "a.wav b.wav val/c.wav test/d.wav",
        {"words.txt": "a this is a test\nb so is this\nc and this", "test_log.txt": "1 0.5\n2 0.4"},
    ),
    "a list inside train": (
        "train/a.wav train/b.wav train/c.wav test/d.wav",
        {"train/train.txt": "a.wav\nb.wav", "train/val.txt": "c.wav"},
    ),
    "a folder inside train": ("train/a.wav train/b.wav train/val/c.wav test/d.wav", {}),
    "deep lists": (FLAT, {"x/y/z/val.txt": "c", "x/y/z/test.txt": "d"}),
    "JSON by split": (
        FLAT,
        {"parts.json": '{"train": ["a", "b"],\n"val": ["c"],\n"test": [{"path": "w/d.wav"}]}'},
    ),
    "JSON arrays": (FLAT, {"val_files.json": '["w/c.wav"]', "test_files.json": '["w/d.wav"]'}),
    "splits beside the metadata": (
        FLAT,
        {
            "metadata.csv": "file_name\n" + FLAT.replace(" ", "\n"),
            "meta/ours.csv": "id,split\na,train\nb,train\nc,val\nd,test",
        },
    ),
    "no header": (FLAT, {"splits.txt": "a.wav train\nb.wav train\nc.wav val\nd.wav test"}),
    "flags": (FLAT, {"all.csv": "id,is_train,is_val\na,1,no\nb,1,no\nc,0,yes\nd,0,no"}),
}
for words in [
    "clean_trainset_wav clean_devset_wav clean_testset_wav",
    "TRAINDATA VALDATA TESTDATA",
    "tr cv tt",
    "tr05_simu dt05_real et05_real",
    "trn validate held-out",
    "speech my_val my_test",
    "training_data/train training_data/val training_data/test",
    "evaluation/train evaluation/val evaluation/test",
]:
    LAYOUTS[words] = ("{0}/a.wav {0}/b.wav {1}/c.wav {2}/d.wav".format(*words.split()), {})
for header in ["path,data_split", "path,Mode", "slice_name,split", "fname,train/test"]:
    rows = "w/a.wav,Training\nw/b.wav,Training\nw/c.wav,dev\nw/d.wav,PublicTest"
    LAYOUTS[header] = (FLAT, {"train_test_split.csv": f"{header}\n{rows}"})
for form in ["w/{}.wav 3", "w/{}.wav\tsome words", "w/{}.wav,dog", '"w/{}.wav"']:
    LAYOUTS[form] = (FLAT, {"vallist.txt": form.format("c"), "test_files.csv": form.format("d")})


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_stated_splits_are_kept(tmp_path, layout, lazy):
    assert splits(make(tmp_path, *LAYOUTS[layout]), lazy=lazy) == "a b | c | d"


def test_the_paths_in_one_list_may_state_splits(tmp_path):
    names = "train/a.wav train/b.wav development/c.wav test/d.wav"
    make(tmp_path, names, {"all.txt": names.replace(" ", "\n"), "one.txt": "test/d.wav"})
    assert splits(tmp_path / "all.txt") == "a b | c | d"
    assert splits(tmp_path / "one.txt") == "d |  | "


@pytest.mark.parametrize(
    "names",
    [
        "Dev_Patel/a.wav Val_Kilmer/b.wav ann/c.wav",
        "bo/a.wav testa/b.wav train_station/c.wav",
        "things/car/a.wav things/plane/b.wav things/train/c.wav",
        "de/a.wav et/b.wav tr/c.wav",
        "test-voice-0/a.wav test-voice-0/b.wav test-voice-1/c.wav",
    ],
)
def test_speakers_and_classes_are_no_splits(tmp_path, names):
    assert splits(make(tmp_path, names)) == "a b c |  | "


def test_a_class_in_every_split_is_no_split(tmp_path):
    names = "train/no/a.wav train/test/b.wav val/test/c.wav test/test/d.wav"
    assert splits(make(tmp_path, names)) == "a b | c | d"


def test_files_that_are_all_named_after_splits(tmp_path):
    make(tmp_path, "train_a.wav val_b.wav test_c.wav")
    assert splits(tmp_path) == "train_a | val_b | test_c"


@pytest.mark.parametrize("linked", ["", "/b.wav"])
def test_what_a_held_out_folder_links_to_is_not_trained_on(tmp_path, linked):
    link = make(tmp_path, "all/x/a.wav all/y/b.wav") / f"test/y{linked}"
    link.parent.mkdir(parents=True)
    link.symlink_to(tmp_path / f"all/y{linked}")
    assert splits(tmp_path) == "a |  | b"


def test_lists_beside_and_inside_a_tar_are_not_ignored(tmp_path):
    members = {"a.wav": noise("a"), "b.wav": noise("b")}
    write_tar(tmp_path / "inside" / "0.tar", members | {"test.txt": "b.wav"})
    write_tar(make(tmp_path / "beside", "", {"test.txt": "b.wav"}) / "0.tar", members)
    assert splits(tmp_path / "beside") == "a |  | b"
    with pytest.raises(InputError, match=r"test\.txt"):
        opened(tmp_path / "inside", skip_bad=True)


def test_a_caption_file_is_no_split_list(tmp_path):
    make(tmp_path, "bus.png test.png", {"bus.txt": "a bus", "test.txt": "a test"})
    assert splits(tmp_path, kind=PICTURES) == "bus test |  | "


@pytest.mark.parametrize(
    "names",
    [
        ("train-0.tar", "train-1.tar", "dev-0.tar", "test-0.tar"),
        ("train/0.tar", "train/1.tar", "val/0.tar", "test/0.tar"),
    ],
)
def test_shards_state_splits_by_their_names(tmp_path, names):
    for shard, stem in zip(names, "abcd", strict=True):
        (tmp_path / shard).parent.mkdir(exist_ok=True)
        write_tar(tmp_path / shard, {f"{stem}.wav": noise(stem)})
    assert splits(tmp_path) == splits(tmp_path / "**" / "*.tar") == "a b | c | d"
    assert splits(tmp_path / names[3]) == "d |  | "


def test_a_packed_folder_keeps_its_splits_and_speakers(tmp_path):
    names = ["x/train/ann/a.wav", "x/train/bo/b.wav", "x/dev/cy/c.wav", "x/test/di/d.wav"]
    write_tar(tmp_path / "x.tar", {name: noise(name) for name in names})
    assert splits(tmp_path / "x.tar") == "a b | c | d"
    assert [item.speaker for item in opened(tmp_path / "x.tar")] == ["ann", "bo"]


def test_an_item_in_two_splits_is_reported_and_not_trained_on(tmp_path, caplog):
    make(tmp_path, FLAT, {"train.txt": "w/a.wav\nw/b.wav", "test.txt": "./w/../w/b.wav"})
    corpus = opened(tmp_path)
    assert stems(corpus) == "a"
    assert corpus.skipped == {
        "in train, but also in test": 1,
        "not in test.txt or train.txt": 2,
    }
    assert "b.wav is in both train and test" in caplog.text


def test_a_list_that_goes_through_a_link_still_holds_its_items_out(tmp_path):
    (tmp_path / "link").symlink_to(
        make(tmp_path / "data", FLAT, {"test.txt": f"{tmp_path}/data/w/d.wav"})
    )
    assert splits(tmp_path / "link") == "a b c |  | d"


def test_parts_of_one_file_are_in_two_splits_only_where_they_overlap(tmp_path):
    lists = {
        "train.csv": "path,start,end\na.wav,0,0.4\na.wav,0.4,0.7",
        "test.csv": "path,start,end\na.wav,0.6,1",
    }
    assert [item.end for item in opened(make(tmp_path, "a.wav", lists, seconds=1))] == [0.4]


@pytest.mark.parametrize(
    ("lists", "message"),
    [
        ({"all.csv": "path,split\nw/a.wav,train\nw/b.wav,fold3"}, "line 3: the split is 'fold3'"),
        ({"test_manifest.json": [{"audio_filepath": "/old/d.wav"}]}, "there is no file"),
        ({"test.txt": "w/c.wav\nw/D.wav"}, "line 2: there is no file"),
        ({"all.csv": "path,split\nw/a.wav,train\nw/b.wav,test,x"}, "line 3: it has 3 cells"),
        ({"all.csv": "path,split\n/old/a.wav,train"}, "line 2: there is no file"),
        ({"test.txt": "other/x.wav"}, "line 1: there is no file"),
        ({"test.csv": "one,two\n1,2"}, "it has no header"),
        ({"a.csv": "path,split\nw/a.wav,test", "b.csv": "path,split\nw/b.wav,test"}, "both a.csv"),
        ({"all.csv": "path,split\nw/a.wav,0\nw/b.wav,1"}, "column split may state splits"),
        ({"x/y.csv": "path,split\nw/a.wav,0\nw/b.wav,1"}, "column split may state splits"),
        ({"x/y.csv": "path,is_valid\nw/a.wav,0\nw/b.wav,1"}, "column is_valid may state splits"),
        ({"test_speakers.txt": "nobody"}, "names no item in a form"),
        ({"splits.yaml": "train: [a.wav]\ntest: [b.wav]"}, "splits.yaml: it seems to hold out"),
        ({"iden_split.txt": "1 w/a.wav\n3 w/b.wav"}, "iden_split.txt: it seems to hold out"),
        ({"notes_on_test.txt": "w"}, "notes_on_test.txt: it seems to hold out"),
        ({"all.csv": "path,is_valid\nw/a.wav,True\nw/b.wav,False"}, r"data.splits=.val: .True"),
        ({"all.csv": "path,partition\nw/a.wav,0\nw/b.wav,2"}, "(?s)column partition.*data.splits"),
        ({"who.csv": "speaker,use\nv,train\nw,test"}, "who.csv: it seems to hold out"),
        ({"lists/test/files.txt": "w/d.wav"}, "files.txt: it seems to hold out"),
        ({"test.xlsx": "PK"}, "names no item in a form that is read"),
    ],
)
def test_what_cannot_be_placed_is_refused(tmp_path, lists, message):
    with pytest.raises(InputError, match=message):
        opened(make(tmp_path, FLAT, lists))


def test_a_bad_test_list_does_not_stop_training(tmp_path):
    make(tmp_path, FLAT, {"train.txt": "w/a.wav", "test.txt": "w/gone.wav"})
    assert stems(opened(tmp_path)) == "a"
    with pytest.raises(InputError, match=r"gone\.wav"):
        opened(tmp_path, "test")


def test_every_file_is_used_or_counted(tmp_path):
    make(
        tmp_path,
        "train/a.wav train/b.wav extra/c.wav",
        {"notes.md": "", "train/metadata.csv": "file_name\na.wav"},
    )
    corpus = opened(tmp_path)
    assert stems(corpus) == "a"
    assert corpus.skipped == {
        "not audio files (.md)": 1,
        "in no split's folder": 1,
        "not in train/metadata.csv": 1,
    }
    assert [item.name for item in read_corpus(tmp_path, AUDIO)] == [
        "extra/c.wav",
        "train/a.wav",
        "train/b.wav",
    ]


def test_a_folder_decides_its_items_and_the_list_beside_it_adds_columns(tmp_path):
    make(
        tmp_path,
        "train/s/a.wav train/s/b.wav c.wav",
        {"train.csv": "path,text\ntrain/s/b.wav,bee\nc.wav,sea"},
    )
    found = [(item.name, item.speaker, item.label("text")) for item in opened(tmp_path)]
    assert found == [("s/a.wav", "s", ""), ("s/b.wav", "s", "bee")]


def test_lists_of_ids_take_their_columns_from_the_metadata(tmp_path):
    make(
        tmp_path,
        "wavs/a.wav wavs/b.wav",
        {"metadata.csv": "a|1|one\nb|2|two", "train.txt": "b", "val.txt": "a"},
    )
    assert [item.label("transcript") for item in opened(tmp_path)] == ["two"]


@pytest.mark.parametrize(
    ("names", "lists", "message"),
    [
        ("dev-clean/a.wav test/b.wav", {}, "held out, as test and val"),
        (
            "",
            {"a.xyz": "", "b.xyz": ""},
            r"no audio files. Passed over: 2 not audio files \(.xyz\)",
        ),
        ("", {"train.csv": "path\ngone.wav"}, "line 2: there is no file 'gone.wav'"),
        ("", {"a.wav": "not audio"}, r"a\.wav"),
    ],
)
def test_with_nothing_to_train_on_the_cause_is_given(tmp_path, names, lists, message):
    with pytest.raises(InputError, match=message):
        opened(make(tmp_path, names, lists), skip_bad=True)


def test_a_fifo_does_not_hang_the_start(tmp_path):
    for name in ("pipe.wav", "metadata.csv", "train_x.txt"):
        os.mkfifo(make(tmp_path, "a.wav") / name)
    corpus = opened(tmp_path, skip_bad=True)
    assert (stems(corpus), len(corpus.problems)) == ("a", 2)


def test_clutter_case_accents_and_links(tmp_path):
    data = make(tmp_path / "data", "b/X.WAV e\u0301.wav ._a.wav __MACOSX/a.wav .git/a.wav")
    make(tmp_path, "elsewhere/c.wav outside.wav")
    (data / "b" / "loop").symlink_to(data)
    (data / "up").symlink_to(tmp_path)
    (data / "linked").symlink_to(tmp_path / "elsewhere")
    expected = ["b/X.WAV", "linked/c.wav", "é.wav"]
    assert list(find_files(data, [".wav"])) == [item.name for item in opened(data)] == expected


@pytest.mark.parametrize("lazy", [False, True])
def test_names_that_are_not_utf8_are_taken_for_latin_1(tmp_path, lazy):
    folder, name = tmp_path / os.fsdecode(b"\xe0 part"), os.fsdecode(b"caf\xe9.wav")
    (make(folder, "a.wav", {"val.txt": "a.wav"}) / name).write_bytes(noise("b"))
    for item in (*opened(folder, lazy=lazy), *read_corpus(folder / name, AUDIO, lazy=lazy)):
        assert (item.name, item.blob.read_bytes()) == ("café.wav", noise("b"))
    assert stems(opened(folder, "val", lazy=lazy)) == "a"


MANY = " ".join(f"s{number}/x{number}.wav" for number in range(23))
SPEAKERS = "train/ann/a.wav train/ann/b.wav train/bo/c.wav train/cy/d.wav"


def column(name, *cells):
    rows = (f"w/{stem}.wav,{cell}" for stem, cell in zip("abcd", cells, strict=True))
    return {"all.csv": "\n".join([f"path,{name}", *rows])}


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    ("names", "lists", "keys"),
    [
        (SPEAKERS, {"test_speakers.txt": "cy\n", "dev_speakers.txt": "bo/"}, {}),
        (
            "wav48/x/a.wav wav48/x/b.wav wav48/y/c.wav wav48/z/d.wav",
            {"test_speakers.txt": "z", "val_speakers.txt": "y"},
            {},
        ),
        (SPEAKERS, {}, {"splits": {"val": "bo", "test": ["cy"]}}),
        (SPEAKERS, {"x.yaml": "- bo", "y.txt": "cy"}, {"splits": {"val": "x", "test": "y.txt"}}),
        ("x/a.wav x/b.wav y/c.wav z/q/d.wav", {}, {"splits": {"val": "y", "test": "z/"}}),
        (
            "blood_test/a.wav x/b.wav dev/c.wav eye_test/d.wav",
            {},
            {"splits": {"train": ["blood_test"], "test": ["eye_test"]}},
        ),
        (FLAT, column("partition", 0, 0, 1, 2), {"splits": {"val": [1], "test": [2]}}),
        (
            FLAT,
            column("fold", 1, 2, 3, 4),
            {"splits": {"val": [3], "test": [4]}, "columns": {"split": "Fold"}},
        ),
        (
            FLAT,
            column("is_valid,is_test", "no,0", "no,0", "yes,0", "no,1"),
            {"splits": {"val": [True]}},
        ),
        (
            FLAT,
            column("is_valid", 1, 0, 1, 1) | {"val.txt": "c", "test.txt": "d"},
            {"columns": {"split": None}},
        ),
        (
            FLAT,
            {"one.txt": "a\nb", "two.txt": "c", "three.txt": "d", "train.txt": "c"},
            {"splits": {"train": "one.txt", "val": "two", "test": "three.txt"}},
        ),
    ],
)
def test_speakers_folders_lists_and_values_are_placed_as_stated(tmp_path, names, lists, keys, lazy):
    assert splits(make(tmp_path, names, lists), lazy=lazy, **keys) == "a b | c | d"


def test_a_test_folder_among_many_is_held_out(tmp_path):
    make(tmp_path, f"{MANY} final_test_recordings/d.wav")
    assert (len(opened(tmp_path)), stems(opened(tmp_path, "test"))) == (23, "d")


@pytest.mark.parametrize("others", ["urine/a.wav xray/b.wav", MANY])
def test_a_folder_that_may_be_a_class_or_a_split_needs_a_key(tmp_path, others):
    make(tmp_path, f"{others} blood_test/d.wav")
    with pytest.raises(InputError, match=r"data\.splits=\{test: \[blood_test\]"):
        opened(tmp_path)
    assert opened(tmp_path, splits={"train": ["blood_test"]})[0].speaker == "blood_test"
    assert stems(opened(tmp_path, "test", splits={"test": ["blood_test"]})) == "d"
    assert len(read_corpus(tmp_path, AUDIO)) == len(others.split()) + 1


@pytest.mark.parametrize(
    "keys",
    [{"splits": {"test": ["finl"]}}, {"columns": {"transcript": "txt"}}, {"layout": "kaldi"}],
)
def test_a_key_that_names_nothing_stops_the_start(tmp_path, keys):
    with pytest.raises(InputError, match=f"data.{next(iter(keys))} names"):
        opened(make(tmp_path, "x/a.wav final/b.wav", {"a.csv": "path\nx/a.wav"}), **keys)


def test_of_two_layouts_in_one_folder_a_key_chooses(tmp_path):
    make(tmp_path, FLAT, {"metadata.csv": "path\nw/a.wav", "wav.scp": "b w/b.wav"})
    with pytest.raises(InputError, match=r"data\.layout=table or data\.layout=kaldi"):
        opened(tmp_path)
    found = [stems(opened(tmp_path, layout=name)) for name in ("table", "kaldi", "folder")]
    assert found == ["a", "b", "a b c d"]


def test_runs_and_the_outputs_of_commands_are_no_data(tmp_path):
    run = dict.fromkeys(["runs/a/run.json", "runs/a/config.yaml"], "{}")
    make(tmp_path, "a.wav runs/a/samples/step-1/b.wav", run)
    Outputs("codec decode").write(tmp_path / "decoded" / "c.wav", noise("c"))
    Outputs("check").write(tmp_path / "m.csv", b"path,split\na.wav,test")
    corpus = opened(tmp_path)
    assert stems(corpus) == "a"
    assert corpus.skipped == {"folders of runs": 1, "written by dalsegno commands": 2}
    assert stems(opened(tmp_path / "decoded")) == "c"
