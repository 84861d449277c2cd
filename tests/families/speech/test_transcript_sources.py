"""Transcripts from sidecar files and lists, as the data layer gives them."""

import json

import pytest

from dalsegno import InputError
from dalsegno.data.columns import TRANSCRIPT_COLUMNS
from dalsegno.families.speech.config.tuning import ClassDataConfig, TranscriptDataConfig
from dalsegno.families.speech.data.corpora import open_classified, open_transcribed
from dalsegno.families.speech.data.sidecars import TRANSCRIBED, WITH_TEXT, lines_of
from tests.data.building import make, opened

CUE = "WEBVTT\n\n00:00.250 --> 00:00.750\n{}\n"


def read(place, kind=TRANSCRIBED):
    return [each.label(*TRANSCRIPT_COLUMNS) for each in opened(place, kind=kind)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("metadata.csv", "a|one two|0.1\nb|three|0.1\n"),
        ("metadata.csv", "a|1 2|one two\nb|three|three\n"),
        ("metadata.csv", "a|p1|one two\nb|p1|three\n"),
        ("export.csv", 'audio,text\na.wav,"[""one"", ""two""]"\nb.wav,[\'three\']\n'),
        ("list.csv", "path,text\na.wav,[SPEAKER_00]: <i>one</i> two\nb.wav,\u200fthree [noise]\n"),
        ("data.list", [{"wav": "a.wav", "txt": "one two"}, {"wav": "b.wav", "txt": "three"}]),
    ],
)
def test_lists_give_what_is_said(tmp_path, name, content):
    assert read(make(tmp_path, "a.wav b.wav", {name: content}) / name) == ["one two", "three"]


@pytest.mark.parametrize("bar", [" | ", "| "])
def test_a_bar_typed_as_a_full_stop_is_text(tmp_path, bar):
    texts = [f"वह घर गया{bar}कल आएगा", f"मुझे चाय चाहिए{bar.rstrip()}"]
    make(tmp_path, "a.wav b.wav", {"metadata.csv": "a|{}\nb|{}\n".format(*texts)})
    assert read(tmp_path) == texts


def test_a_third_column_of_unknown_meaning_is_refused(tmp_path):
    make(tmp_path, "a.wav b.wav", {"metadata.csv": "a|it rains|il pleut\nb|good day|bon jour\n"})
    with pytest.raises(InputError, match="3 columns and no header"):
        read(tmp_path / "metadata.csv")


def test_times_inside_the_audio_field_name_parts(tmp_path):
    rows = [{"audio": {"path": "a.wav", "start_time": n, "end_time": n + 1}} for n in range(2)]
    make(tmp_path, "a.wav", {"train.json": "\n".join(map(json.dumps, rows))}, seconds=2)
    assert [(each.start, each.end) for each in opened(tmp_path / "train.json")] == [(0, 1), (1, 2)]


def test_sidecars_are_found_by_their_tags_also_for_a_file_named_alone(tmp_path):
    files = {"a.fr.vtt": CUE.format("un"), "a.2.lab": "deux", "b.notes.txt": "no", "b.lab": "x"}
    make(tmp_path, "a.wav a.2.wav b.wav", files, seconds=1)
    assert sorted(read(tmp_path)) == ["deux", "un", "x"]
    (cue,) = opened(tmp_path / "a.wav", kind=TRANSCRIBED)
    assert (cue.start, cue.label("transcript"), cue.label("language")) == (0.25, "un", "fr")


def test_subtitles_in_two_languages_are_refused(tmp_path):
    make(tmp_path, "a.wav", {"a.fr.vtt": CUE.format("un"), "a.en.srt": CUE.format("one")}, 1)
    with pytest.raises(InputError, match="could be its transcript"):
        read(tmp_path)


def test_alignment_gets_the_untimed_text_in_its_lines(tmp_path):
    make(tmp_path, "a.wav", {"a.vtt": CUE.format("no"), "a.txt": "one two\n\n今日\nは\n"}, 1)
    (item,) = opened(tmp_path, kind=WITH_TEXT)
    assert (item.start, lines_of(item)) == (None, ["one two", "今日", "は"])


def test_labels_that_differ_in_case_or_unseen_characters_are_one_class(tmp_path, caplog):
    labels = ["door bell", "door\u00a0bell", "Door Bell", "door bell\u200b", "a", "A"]
    rows = "".join(f"{n}.wav,{label}\n" for n, label in enumerate(labels))
    make(tmp_path, " ".join(f"{n}.wav" for n in range(6)), {"labels.csv": f"path,label\n{rows}"})
    corpus = open_classified(ClassDataConfig(path=tmp_path / "labels.csv", holdout=0), "train")
    assert corpus.label_values("label") == ["A", "a", "door bell"]
    assert "'Door Bell' and 'door bell'" in caplog.text


def test_a_key_keeps_the_tags_of_a_list(tmp_path):
    make(tmp_path, "a.wav", {"list.csv": "path,said\na.wav,so [laughs] yes\n"})
    for keys, text in (({}, "so yes"), ({"clean_text": False}, "so [laughs] yes")):
        data = TranscriptDataConfig(path=tmp_path / "list.csv", holdout=0, **keys)
        assert open_transcribed(data, "train", ["said"]).label_values("said") == [text]


@pytest.mark.parametrize("method", ["ctc", "whisper"])
def test_the_manifest_has_targets_in_the_corpuss_own_case(recipe, tmp_path, method):
    rows = "path,text,language\na.wav,Isparta güzel,Turkish\nb.wav,İki çay!,tr-TR\n"
    make(tmp_path, "a.wav b.wav", {"list.csv": rows}, seconds=1)
    keys = "data.holdout=0", "data.normalize_text=true"
    items = recipe(method, *keys, data=tmp_path / "list.csv").data("train").items()
    found = [(item.label("transcript"), item.label("language")) for item in items]
    assert found == [("ısparta güzel", "tr"), ("iki çay", "tr")]


def test_the_refusal_names_a_file_that_was_not_read(tmp_path):
    data = TranscriptDataConfig(path=make(tmp_path, "a.wav", {"a.docx": "one"}), holdout=0)
    with pytest.raises(InputError, match=r"a\.docx lies beside a\.wav"):
        open_transcribed(data, "train", ["transcript"])
