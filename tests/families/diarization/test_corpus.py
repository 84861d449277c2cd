"""Folders and registries, and what goes wrong in them."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dalsegno.config.yaml_files import dump_yaml
from dalsegno.errors import InputError
from dalsegno.families.diarization.config.data import CorpusConfig
from dalsegno.families.diarization.data.conversations import (
    describe_conversations,
    read_conversations,
)
from dalsegno.media.turns.annotations import Turn

ANN, BOB = (0.5, 2, "ann"), (1.5, 3, "bob")
REGISTRY = """
Databases:
  Talks: audio/{uri}.wav
Protocols:
  Talks:
    SpeakerDiarization:
      Main:
        train:
          uri: train.lst
          annotation: all.rttm
          annotated: all.uem
"""


def read(path, split="train", **settings):
    config = CorpusConfig(path=path, **{"holdout": 0, **settings})
    return {each.name: each for each in read_conversations(config, split)[1]}


@pytest.fixture
def talks(write, tmp_path):
    write("audio/a.wav", 4)
    write("audio/b.wav", 4)
    write("train.lst", "a\nb\n")
    write("all.rttm", {"a": [ANN, BOB], "b": [BOB]})
    write("all.uem", "a 1 0 4\nb 1 0 4\n")
    write("database.yml", REGISTRY)
    return tmp_path


@pytest.fixture(params=["registry", "folder"])
def either(request, talks):
    """The same files, with their database.yml and without it."""
    if request.param == "folder":
        (talks / "database.yml").unlink()
    return talks


def turns(data):
    return [each.turns for each in read(data).values()]


EXPECTED = [[Turn(*ANN), Turn(*BOB)], [Turn(*BOB)]]


def test_the_summary(either):
    summary = describe_conversations(list(read(either).values()))
    assert summary == {
        "recordings": 2,
        "hours": 0.0022,
        "speech_hours": 0.0011,
        "speakers": 3,
        "overlap_share": 0.125,
    }


@pytest.mark.parametrize("listing", ["\ufeffa\r\n\r\nb\r\n\r\n", "# all\na.wav\nb.wav"])
def test_a_list_as_people_write_it(either, write, listing):
    write("train.lst", listing)
    assert turns(either) == EXPECTED


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("train.lst", "a\nb\nc", "train.lst, line 3: .*'c'"),
        ("all.rttm", {"a": [ANN], "bb": [BOB]}, "(train.lst|all.rttm), line 2: .*'bb?'"),
        ("all.uem", "a 1 0 4\nbb 1 0 4", "(train.lst|all.uem), line 2: .*'bb?'"),
        ("all.uem", "a 1 0 4\nb 1 9 12", "all.uem, line 2: every region starts after the end"),
        ("all.rttm", "SPEAKER a 1 2 -1 <NA> <NA> x <NA>", "all.rttm, line 1: the duration is -1"),
        ("all.uem", "", "all.uem: it names no region"),
        ("audio/b.wav", "not audio", "b.wav: it cannot be decoded"),
    ],
)
def test_a_fault_is_reported_with_its_place(either, write, name, content, message):
    write(name, content)
    with pytest.raises(InputError, match=message):
        read(either)


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("all.rttm", "SPEAKER b 1 3 ? <NA> <NA> x <NA>"),
        ("all.rttm", "SPEAKER b"),
        ("all.uem", "b 1 9"),
    ],
)
def test_skipping_a_bad_line_leaves_out_its_recording(either, write, name, line):
    write(name, (either / name).read_text() + line)
    assert [name.removeprefix("audio/") for name in read(either, skip_bad=True)] == ["a"]


def test_skipping_a_mistyped_id_does_not_make_its_recording_silent(either, write):
    write("all.rttm", {"a": [ANN], "bb": [BOB]})
    (kept,) = read(either, skip_bad=True).values()
    assert (kept.recording.path.name, kept.turns) == ("a.wav", [Turn(*ANN)])


def test_regions_crop_turns_and_the_audio_crops_regions(either, write):
    write("all.uem", "a 1 1 2.5\nb 1 0 900")
    first, second = read(either).values()
    assert first.turns == [Turn(1, 2, "ann"), Turn(1.5, 2.5, "bob")]
    assert second.regions == [(0, 4)]


def test_without_a_uem_the_whole_file_counts(either, write):
    (either / "all.uem").unlink()
    if (either / "database.yml").exists():
        write("database.yml", REGISTRY.replace("annotated: all.uem", ""))
    assert [each.regions for each in read(either).values()] == [[(0, 4)], [(0, 4)]]
    write("all.rttm", {"a": [ANN], "b": [(1500, 3000, "bob")]})
    with pytest.raises(InputError, match=r"all\.rttm, line 2: the turn starts after the end"):
        read(either)


def test_a_recording_with_no_speech(either, write):
    write("all.rttm", {"a": [ANN]})
    assert turns(either) == [[Turn(*ANN)], []]


def test_preprocessors(talks):
    settings = {
        "rename": {"ann": "anna"},
        "resolution_seconds": 0.4,
        "unions": {"either": ["anna", "bob"]},
        "intersections": {"both": ["anna", "bob"]},
    }
    found = {
        t.label: (round(t.start, 6), round(t.end, 6)) for t in read(talks, **settings)["a"].turns
    }
    assert found == {"anna": (0.4, 2), "bob": (1.6, 3.2), "either": (0.4, 3.2), "both": (1.6, 2)}


def test_split_folders_may_repeat_names(write, tmp_path):
    for folder, turn in (("train", ANN), ("Dev", BOB)):
        write(f"{folder}/wav/My Talk.WAV", 4)
        write(f"{folder}/labels/x.RTTM", {"My Talk": [turn]})
        write(f"{folder}/labels/._x.rttm", "clutter")
    assert [each.turns for each in read(tmp_path, "val").values()] == [[Turn(*BOB)]]
    assert turns(tmp_path) == [[Turn(*ANN)]]
    assert (len(read(tmp_path, "all")), len(read(tmp_path, "test"))) == (2, 0)


def test_rttm_files_name_splits_and_the_rest_is_held_out_stably(write, tmp_path):
    for name in "abcdefg":
        write(f"{name}.flac", 3)
    write("test.rttm", {"a": [ANN]})
    write("rest.rttm", dict.fromkeys("bcdef", (ANN,)))
    write("g.lab", "0\t1\tmusic")
    train, val, test = (
        set(read(tmp_path, split, holdout=0.2)) for split in ("train", "val", "test")
    )
    assert test == {"a"}
    assert val and not val & train and val | train == set("bcdefg")


def test_audio_without_labels_is_not_taken_for_silence(write, tmp_path):
    write("a.wav", 4), write("b.wav", 4), write("a.rttm", {"a": [ANN]})
    with pytest.raises(InputError, match=r"b\.wav: no RTTM file names it"):
        read(tmp_path)
    write("b.rttm", "")
    assert turns(tmp_path) == [[Turn(*ANN)], []]
    write("output/a.rttm", {"a": [BOB]})
    with pytest.raises(InputError, match=r"also labels a\.wav"):
        read(tmp_path)


def test_templates_versions_requirements_and_meta_protocols(talks, write, caplog):
    write("more/deep/er/c [1].flac", 4)
    write("more/c.lst", "c [1]")
    write("more/v1/c [1].lab", "0 1 bob")
    write("more/v2/c [1].lab", "0 2 bob")
    write("more/room.map", "c_[1] hall")
    more = """
Requirements: [../database.yml, database.yml]
Databases:
  More: ["nowhere/{uri}.wav", "**/{uri}.fla*"]
Protocols:
  More:
    Segmentation:
      P:
        scope: database
        classes: [bob]
        versions: [v1, v2]
        test: {uri: c.lst, annotation: "{version}/{uri}.lab", room: room.map}
  X:
    SpeakerDiarization:
      Both:
        train:
          Talks.SpeakerDiarization.Main: [train]
          More.Segmentation.P@v2: [test]
"""
    path = write("more/database.yml", more)
    both = read(path, protocol="X.SpeakerDiarization.Both")
    assert [each.speaker("bob") for each in both.values()] == [
        "Talks/a/bob",
        "Talks/b/bob",
        "More/bob",
    ]
    assert (both["c [1]"].turns, both["c [1]"].entry.fields) == (
        [Turn(0, 2, "bob")],
        {"room": "hall"},
    )
    assert read(path, "test", protocol="More.Segmentation.P")["c [1]"].turns == [Turn(0, 1, "bob")]
    with pytest.raises(InputError, match=r"3 protocols\n.*data\.protocol"):
        read(path)
    with pytest.raises(InputError, match=r"Did you mean X\.SpeakerDiarization\.Both"):
        read(path, protocol="X.SpeakerDiarization.Boht")

    moved = write("moved.yml", "Databases: {Talks: elsewhere/*.wav}")
    write("elsewhere/only.wav", 4)
    found = read(moved, registries=[talks / "database.yml"])
    assert found["a"].recording.path.name == "only.wav"
    assert "redefines Talks" in caplog.text


def test_the_environment_names_registries(talks, monkeypatch):
    monkeypatch.setenv("PYANNOTE_DATABASE_CONFIG", f"/nowhere.yml;{talks / 'database.yml'}")
    assert list(read(None, protocol="Talks.SpeakerDiarization.Main")) == ["a", "b"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("train:", "trian:", "line 8: a protocol has no key trian\nDid you mean train"),
        ("all.rttm", "none.rttm", "line 10: there is no file 'none.rttm'"),
        ("annotation:", "labels:", "line 8: .* has no annotation"),
        (
            "annotated:",
            "anotated:",
            "line 11: a subset has no key anotated\nDid you mean annotated",
        ),
        ("annotated:", "regions:", "Did you mean annotated"),
        ("annotation: all.rttm", "annotation: all.uem", "line 10: all.uem cannot be read as annot"),
        ("annotated: all.uem", "annotated: all.rttm", "line 11: all.rttm cannot be read as annot"),
        ("SpeakerDiarization", "Diarization", "line 6: Diarization is not a task"),
        ("{uri}.wav", "*.wav", "train.lst, line 1: 'a' could be"),
    ],
)
def test_a_mistake_in_the_registry_is_located(talks, write, old, new, message):
    write("database.yml", REGISTRY.replace(old, new))
    with pytest.raises(InputError, match=message):
        read(talks)


KEYS = st.sampled_from(
    ["train", "test", "uri", "annotation", "scope", "versions", "classes", "X.Protocol.P"]
)
LEAVES = st.sampled_from([None, 1, "", "train", "train.lst", "all.rttm", "{uri}.lab", "a\0", "~x"])
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner)
)


@pytest.mark.slow
@given(
    database=st.sampled_from(["X", "Talks"]), audio=VALUES, protocol=st.dictionaries(KEYS, VALUES)
)
def test_any_registry_gives_a_result_or_our_error(talks, write, database, audio, protocol):
    content = {
        "Databases": {"Talks": audio},
        "Protocols": {database: {"Protocol": {"P": protocol}}},
    }
    write("database.yml", dump_yaml(content))
    try:
        assert set(read(talks)) <= {"a", "b"}
    except InputError as error:
        assert re.search(r"database\.yml|\.lst|\.rttm|held out", str(error))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("split", "subset"), [("train", "train"), ("val", "development")])
def test_the_meetings_read_as_pyannote_database_reads_them(real_data, split, subset):
    registry = pytest.importorskip("pyannote.database.registry").Registry()
    registry.load_database(real_data("meetings") / "database.yml")
    theirs = list(getattr(registry.get_protocol("Meetings.SpeakerDiarization.Mini"), subset)())
    ours = read(real_data("meetings"), split)
    assert list(ours) == [file["uri"] for file in theirs]
    for file in theirs:
        tracks = file["annotation"].support().itertracks(yield_label=True)
        expected = sorted((round(s.start, 3), round(s.end, 3), label) for s, _, label in tracks)
        assert [
            (round(t.start, 3), round(t.end, 3), t.label) for t in ours[file["uri"]].turns
        ] == expected


def test_labels_in_split_folders_split_the_audio_beside_them(write, tmp_path):
    for name, folder in zip("abc", ("train", "dev", "eval-set"), strict=True):
        write(f"audio/{name}.flac", 3)
        write(f"rttms/{folder}/{name}.rttm", {name: [ANN]})
    write("all.rttm", dict.fromkeys("abc", (ANN,)))
    found = [list(read(tmp_path, split)) for split in ("train", "val", "test")]
    assert found == [["audio/a"], ["audio/b"], ["audio/c"]]


def test_a_recording_in_two_subsets_is_not_trained_on(talks, write, caplog):
    write("test.lst", "b")
    write("database.yml", REGISTRY + "        test: {uri: test.lst, annotation: all.rttm}")
    assert (list(read(talks)), list(read(talks, "test"))) == (["a"], ["b"])
    assert "both train and test" in caplog.text


@pytest.mark.parametrize("times", [(1200, 1800), (0, 900)])
def test_milliseconds_are_refused_with_a_uem_too(either, write, times):
    write("all.uem", "a 1 0 4000\nb 1 0 4000")
    write("all.rttm", {"a": [ANN], "b": [(*times, "bob")]})
    with pytest.raises(InputError, match=r"all\.rttm, line 2: the turn .* after the end"):
        read(either)


def test_audacitys_exports(write, tmp_path):
    write("a.wav", 4), write("b.wav", 4), write("b.txt", "0,5\t2\t\n")
    write("a.txt", "0.5\t2\tann\n\\\t100.0\t3000.0\n1\t1\ta point\n1.5\t3\tbob\n")
    write("notes.txt", "Recorded on Monday.")
    assert turns(tmp_path) == [EXPECTED[0], [Turn(0.5, 2, "speech")]]
    with pytest.raises(InputError, match=r"b\.txt, line 1: the label has no name"):
        read_conversations(CorpusConfig(path=tmp_path, holdout=0), "train", needs_speakers=True)


def test_audio_may_lie_elsewhere(write, tmp_path):
    write("sound/audio/a.wav", 4), write("sound/audio/b.wav", 4), write("sound/other.wav", 1)
    write("labels/all.rttm", {"a": [ANN, BOB], "b": [BOB]})
    line = '{"audio_filepath": "audio/%s.wav", "rttm_filepath": "all.rttm"}\n'
    root = {"audio_root": tmp_path / "sound"}
    assert [each.turns for each in read(tmp_path / "labels", **root).values()] == EXPECTED
    nemo = write("labels/nemo.jsonl", line % "a" + line % "b")
    assert [each.turns for each in read(nemo, **root).values()] == EXPECTED
    write("labels/train.lst", "a\nb"), write("labels/all.uem", "a 1 0 4\nb 1 0 4")
    registry = write("labels/database.yml", REGISTRY)
    assert [each.turns for each in read(registry, **root).values()] == EXPECTED
