import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dalsegno import InputError
from dalsegno.data.kind import Notes, Reading
from dalsegno.data.layouts import read_layout
from dalsegno.data.lists import lines
from dalsegno.data.lists.rows import DataPath
from dalsegno.stores.blob import Blob
from tests.data.building import PICTURES


def read_table(path):
    return read_layout(DataPath(Blob(str(path)), Reading(PICTURES, Notes())))


EXPECTED = [("a b.wav", "007", "1.5"), ("sub/é.wav", "NA", "2")]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("path,label,seconds\na b.wav,007,1.5\nsub/é.wav,NA,2\n", "utf-8"),
        ("path;label;seconds\r\na b.wav;007;1,5\r\nsub\\é.wav;NA;2\r\n", "utf-8-sig"),
        ("path\tlabel\tseconds\ra b.wav\t007\t1.5\rsub/e\u0301.wav\tNA\t2", "utf-16"),
        (
            'A, list\n\n" Path ", LABEL,Seconds,\n\n"a b.wav", 007,"1,5"\n,,\nsub/é.wav,NA,2,\n',
            "utf-8",
        ),
    ],
)
def test_tables_as_people_save_them(tmp_path, text, encoding):
    (tmp_path / "sub").mkdir()
    for name, _, _ in EXPECTED:
        (tmp_path / name).touch()
    (tmp_path / "list.csv").write_bytes(text.encode(encoding))
    rows = read_table(tmp_path / "list.csv")
    found = [
        (row.blob.file, row.label("Label"), row.label("seconds").replace(",", ".")) for row in rows
    ]
    assert found == [(str(tmp_path / name), *rest) for name, *rest in EXPECTED]


@pytest.mark.parametrize("cell", ['"Hello," he said', '"Unclosed', 'It is 5" long'])
def test_quotes_in_an_unquoted_tsv_are_text(tmp_path, cell):
    (tmp_path / "a.tsv").write_text(f'path\ttext\na\t{cell}\nb\tplain\nc\tends in a quote"\n')
    texts = [row.label("text") for row in read_table(tmp_path / "a.tsv")]
    assert texts == [cell, "plain", 'ends in a quote"']


def test_empty_cells_of_a_tsv_keep_their_columns(tmp_path):
    (tmp_path / "a.tsv").write_text("path\tspeaker\ttext\na\t\thello\n")
    assert read_table(tmp_path / "a.tsv")[0].labels["text"] == "hello"


@pytest.mark.parametrize(
    ("content", "line", "message"),
    [
        (b"path,text\na,one\nb,one, two\n", 3, "3 cells"),
        (b'path,text\na,"one\nb,two\n', 2, "quotes"),
        (b"path,text,Text\n", 1, "two columns"),
        (b"path\ncaf\xe9.wav\n", 2, "UTF-8"),
        (b"a.wav,one\n", None, "no header"),
    ],
)
def test_ambiguous_tables_are_refused_with_their_line(tmp_path, content, line, message):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(InputError, match=message) as error:
        read_table(tmp_path / "a.csv")
    assert error.value.line == line


@given(st.lists(st.sampled_from(["path", ",", ";", "\t", '"', "\n", "\r", "\0", " ", "b"])))
def test_any_text_gives_rows_or_our_error(tmp_path, pieces):
    (tmp_path / "a.csv").write_bytes("".join(["path", *pieces]).encode())
    try:
        rows = read_table(tmp_path / "a.csv")
    except InputError as error:
        assert error.remedy
    else:
        assert all(row.problem for row in rows)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "path," + ",".join(map(str, range(50_000))), "limit is 4,096"),
        ("a.csv", "path\n" + "x" * 5_000_000, "line 2: .*limit of 1,048,576"),
        ("a.txt", "x" * 5_000_000, "line 1: .*limit of 1,048,576"),
        ("a.jsonl", "x" * 20_000_000, "limit of 16,777,216"),
    ],
    ids=["columns", "table", "paths", "json"],
)
def test_input_past_a_limit_is_refused_quickly_and_briefly(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    began = time.process_time()
    with pytest.raises(InputError, match=message) as error:
        read_table(tmp_path / name)
    assert time.process_time() - began < 2
    assert len(error.value.cause) < 200


@given(text=st.text("aé\r\n\x0c"), encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_lines_do_not_depend_on_where_blocks_end(tmp_path, monkeypatch, text, encoding):
    monkeypatch.setattr(lines, "_BLOCK_BYTES", 3)
    (path := tmp_path / "a.txt").write_bytes(f"{text}.".encode(encoding))
    with path.open(encoding=encoding) as file:
        assert list(lines.read_lines(Blob(str(path)))) == list(file)
