import pytest
from hypothesis import given
from hypothesis import strategies as st

from dalsegno.errors import InputError
from dalsegno.media.problems import Problems
from dalsegno.media.turns import annotations
from dalsegno.media.turns.annotations import Turn, format_rttm, recording_id

CLEAN = (
    "SPEAKER talk 1 0.500 1.250 <NA> <NA> ann <NA> <NA>\n"
    "SPEAKER talk 1 2.000 1.000 <NA> <NA> bob <NA> <NA>\n"
)
TURNS = [Turn(0.5, 1.75, "ann"), Turn(2, 3, "bob")]


@pytest.fixture
def read(tmp_path):
    def call(reader, text, encoding="utf-8"):
        path = tmp_path / "labels.txt"
        path.write_bytes(text.encode(encoding))
        problems = Problems()
        result = reader(path) if reader is annotations.read_lst else reader(path, problems)
        problems.settle()
        return result

    return call


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(" ", "\t"),
        CLEAN.replace(" ", "   ").replace("\n", " \r\n\r\n"),
        CLEAN.replace(".", ","),
        CLEAN.replace(" <NA>\n", "\n"),
        CLEAN.replace(" <NA> <NA>\n", "\n"),
        CLEAN.replace(" <NA> <NA>\n", " 0.93 <NA>\n"),
        CLEAN.replace(" <NA> <NA>\n", " 1 <NA>\n"),
        CLEAN.replace(" <NA> <NA>\n", " 1 0\n"),
        CLEAN.replace("talk", "talk.WAV"),
        CLEAN.replace("SPEAKER", "\ufeffspeaker"),
        CLEAN.replace("\n", " ;; checked\n"),
        ";; made in 2024\n# by a tool\n" + CLEAN,
        "SPKR-INFO talk 1 <NA> <NA> <NA> unknown ann <NA> <NA>\n" + CLEAN,
        "LEXEME talk 1 0.5* 0.2* hello lex ann <NA>\nIP talk 1 1 <NA> <NA> edit ann <NA>\n" + CLEAN,
    ],
)
def test_rttm_as_people_write_it(read, text):
    found = read(annotations.read_rttm, text)
    assert {name: labels.turns for name, labels in found.items()} == {"talk": TURNS}


def test_utf16(read):
    assert read(annotations.read_rttm, CLEAN, "utf-16")["talk"].turns == TURNS


@pytest.mark.parametrize("ending", ["<NA> <NA>", "<NA>"])
@pytest.mark.parametrize(
    "names",
    [("John Doe", "bob"), ("ann", "Mary Jo Li"), ("Speaker 0", "Speaker 1"), ("NA", "None")],
)
def test_speaker_names_stay_text(read, names, ending):
    text = CLEAN.replace("ann", names[0]).replace("bob", names[1])
    found = read(annotations.read_rttm, text.replace("<NA> <NA>\n", f"{ending}\n"))
    assert tuple(turn.label for turn in found["talk"].turns) == names


@pytest.mark.parametrize(
    ("written", "name"), [("007", "007"), ("NA", "NA"), ("my talk 2", "my_talk_2"), ("a.b", "a.b")]
)
def test_ids_stay_text(read, written, name):
    assert read(annotations.read_rttm, CLEAN.replace("talk", written))[name].turns == TURNS
    assert read(annotations.read_uem, f"{written} NA 0 5")[name].turns == [Turn(0, 5, "")]


def test_composed_and_decomposed_ids_are_one():
    assert recording_id("trn\u0303 00.flac") == recording_id("trñ_00")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("SPEAKER talk 1 4 -1 <NA> <NA> ann <NA> <NA>", "negative"),
        ("SPEAKER talk 1 0:04 1 <NA> <NA> ann <NA> <NA>", "not a number"),
        ("SPEAKER talk 1 nan 1 <NA> <NA> ann <NA> <NA>", "not a number"),
        ("SPEAKER talk 1 4 1", "5 of the 8 fields"),
        ("SPEKER talk 1 4 1 <NA> <NA> ann <NA> <NA>", "record type"),
    ],
)
def test_a_bad_rttm_line_is_named(read, line, cause):
    with pytest.raises(InputError, match=f"labels.txt, line 3: .*{cause}"):
        read(annotations.read_rttm, CLEAN + line)


def test_a_turn_of_no_length_is_named_and_ignored(read, caplog):
    found = read(annotations.read_rttm, CLEAN + "SPEAKER talk 1 4 0 <NA> <NA> ann <NA> <NA>")
    assert found["talk"].turns == TURNS
    assert "labels.txt, line 3" in caplog.text


def test_uem(read):
    found = read(annotations.read_uem, ";; regions\ntalk.wav\t1\t0,5\t4\ntalk NA 6 9\n")
    assert found["talk"].turns == [Turn(0.5, 4, ""), Turn(6, 9, "")]
    with pytest.raises(InputError, match="line 1: it ends at 2 s, before its start"):
        read(annotations.read_uem, "talk 1 5 2")


def test_the_other_formats(read):
    assert read(annotations.read_lst, "\ufeffa\n\n# old\nb/c \r\na\n") == {"a": 1, "b/c": 4}
    assert read(annotations.read_lab, "0\t1.5\tdoor bell\n").turns == [Turn(0, 1.5, "door bell")]
    assert read(annotations.read_map, "a.wav 007\n") == {"a": "007"}
    trials = read(annotations.read_trials, "1 a b\na c nontarget\n")
    assert [trial[:3] for trial in trials] == [(True, "a", "b"), (False, "a", "c")]


@given(st.lists(st.tuples(st.integers(0, 10**7), st.integers(1, 10**5), st.sampled_from("aé7"))))
def test_what_is_written_reads_back(read, parts):
    turns = [Turn(start / 1000, (start + length) / 1000, label) for start, length, label in parts]
    found = read(annotations.read_rttm, format_rttm({"talk": turns}))
    assert [turn for labels in found.values() for turn in labels.turns] == sorted(turns)


WORDS = st.sampled_from(
    ["SPEAKER", "NOSCORE", "LEXEME", "<NA>", "1", "2,5", "-1", "1e999", "²", "\n"]
)


@pytest.mark.parametrize("name", ["rttm", "uem", "lab", "lst", "map", "trials"])
@given(words=st.lists(WORDS | st.text(st.characters(codec="utf-8"), max_size=4), max_size=30))
def test_any_text_gives_a_result_or_a_located_error(read, name, words):
    try:
        read(getattr(annotations, f"read_{name}"), "SPEAKER " + " ".join(words))
    except InputError as error:
        assert "labels.txt, line" in str(error)


@pytest.mark.parametrize(
    "ending",
    [
        "ann <NA> <NA> hello",
        "ann <NA> <NA> <NA>",
        "ann <NA> <NA>SPEAKER talk 1 5 1 <NA> <NA> bob <NA> <NA>",
        "ann hello",
        "ann high <NA>",
        "ann 0.9 hello",
        "ann 0.9 <NA> <NA>",
        "ann <NA",
        "ann<NA> <NA>",
        "<NA> ann <NA>",
    ],
)
def test_stray_fields_never_join_a_name(read, ending):
    with pytest.raises(InputError, match="line 3: it is not clear which part"):
        read(annotations.read_rttm, f"{CLEAN}SPEAKER talk 1 4 1 <NA> <NA> {ending}")


def test_whole_numbers_after_names_are_confidences_or_refused(read):
    text = CLEAN.replace(" <NA> <NA>\n", " {}\n")
    for values in ((1, 1), (1, 0.8)):
        assert read(annotations.read_rttm, text.format(*values))["talk"].turns == TURNS
    with pytest.raises(InputError, match="not clear"):
        read(annotations.read_rttm, text.format(87, 93))


@pytest.mark.parametrize("name", ["#a;;b", ";;a", "caf\udce9", "<NA>", "1 0 2"])
def test_any_files_name_reads_back(read, name):
    found = read(annotations.read_rttm, format_rttm({f"{name}.flac": TURNS}))
    assert found[recording_id(name)].turns == TURNS
