import gzip
import json
import shutil

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from dalsegno.config.data import DataConfig
from dalsegno.data.audio_lists import list_audio
from dalsegno.data.recordings import find_recordings, fingerprint_recordings, recordings_of_split
from dalsegno.errors import InputError
from dalsegno.media.problems import Problems

RATE = 16_000
RAMP = np.linspace(-0.9, 0.9, 2 * RATE, dtype=np.float32)


@pytest.fixture
def folder(tmp_path):
    for sign, name in [(1, "ann/a.wav"), (-1, "bo/b c.wav")]:
        (tmp_path / "audio" / name).parent.mkdir(parents=True)
        soundfile.write(tmp_path / "audio" / name, sign * RAMP, RATE, "FLOAT")
    return tmp_path


def write(path, content):
    if not isinstance(content, str):
        content = "".join(json.dumps(entry) + "\n" for entry in content)
    path.write_bytes(gzip.compress(content.encode()) if path.suffix == ".gz" else content.encode())
    return path


def read(place):
    problems = Problems()
    recordings = find_recordings(place, problems)
    problems.settle()
    return recordings


def lhotse_recording(source, kind="file"):
    return {"id": "r", "sources": [{"type": kind, "channels": [0], "source": source}]}


def lhotse_cut(source, start, duration):
    supervisions = [{"text": "one", "speaker": "ann"}, {"text": "two", "speaker": "ann"}]
    cut = {"id": "c", "start": start, "duration": duration, "channel": 0, "type": "MonoCut"}
    return {**cut, "supervisions": supervisions, "recording": lhotse_recording(source)}


FILES = ["audio/ann/a.wav", "audio/bo/b c.wav"]
LISTS = {
    "list.csv": "path\naudio/ann/a.wav\naudio/bo/b c.wav\n",
    "list.TSV": "File Name\tnote\naudio\\ann\\a.wav\tx\naudio/bo/b c.wav\t\n",
    "list.txt": "# all\naudio/ann/a.wav\n\naudio/bo/b c.wav",
    "lengths.csv": ",file_path,length,label\n0,audio/ann/a.wav,32000,\n1,audio/bo/b c.wav,32000,\n",
    "wav.scp": "\ufeffa audio/ann/a.wav\r\n\r\nb\taudio/bo/b c.wav \r\n",
    "nemo.json": [{"audio_filepath": file, "duration": 1.9} for file in FILES],
    "recordings.jsonl": [lhotse_recording(file) for file in FILES],
    "cuts.jsonl.gz": [lhotse_cut(file, 0, 2.001) for file in FILES],
}


@pytest.mark.parametrize("name", LISTS)
def test_every_kind_of_list_gives_the_folders_audio(folder, name):
    listed, found = read(write(folder / name, LISTS[name])), read(folder / "audio")
    assert [(each.path, each.digest, each.info) for each in listed] == [
        (each.path, each.digest, each.info) for each in found
    ]


def test_speakers_come_from_subfolders_or_a_column(folder):
    assert [each.speaker for each in read(folder / "audio")] == ["ann", "bo"]
    table = write(folder / "a.csv", "path,speaker\naudio/ann/a.wav,007\naudio/bo/b c.wav,\n")
    assert [each.speaker for each in read(table)] == ["007", None]


def test_a_length_tables_paths_start_at_the_audio_root(folder):
    table = write(folder / "a.csv", ",file_path,length,label\n0,ann/a.wav,32000,\n1,gone.wav,1,\n")
    problems = Problems()
    (entry,) = list_audio(table, problems, audio_root=folder / "audio")
    assert entry.path == folder / "audio/ann/a.wav"
    assert [(each.path, each.line) for each in problems] == [(str(table), 3)]
    other = write(folder / "b.csv", LISTS["list.csv"])
    assert len(list_audio(other, problems, audio_root=folder / "elsewhere")) == 2


def kaldi_folder(folder):
    data = folder / "kaldi"
    data.mkdir()
    write(data / "wav.scp", "r ../audio/ann/a.wav\n")
    write(data / "segments", "u1 r 0.5 1.25\nu2 r 1.5 -1\n")
    write(data / "utt2spk", "u2 bo\nu1 ann\n")
    write(data / "text", "u1 one  two\nu2\n")
    return data


def nemo_manifest(folder):
    first = {"offset": 0.5, "duration": 0.75, "speaker": "ann", "text": "one two"}
    entries = [{"audio_filepath": FILES[0], **fields} for fields in (first, {"offset": 1.5})]
    return write(folder / "nemo.jsonl", entries)


def lhotse_cuts(folder):
    cuts = [lhotse_cut(FILES[0], 0.5, 0.75), lhotse_cut(FILES[0], 1.5, 0.51)]
    return write(folder / "cuts.jsonl", cuts)


@pytest.mark.parametrize("make", [kaldi_folder, nemo_manifest, lhotse_cuts])
def test_a_segment_is_a_recording_of_its_own(folder, make):
    first, second = read(make(folder))
    np.testing.assert_array_equal(first.read(RATE), RAMP[8000:20_000])
    np.testing.assert_array_equal(second.read(RATE), RAMP[24_000:])
    np.testing.assert_array_equal(first.read_crop(RATE, 11_998, 4), [*RAMP[19_998:20_000], 0, 0])
    assert len(first.read(8000)) == 6000
    assert (first.speaker, first.row.text("text"), first.info.seconds) == ("ann", "one two", 0.75)
    assert first.name != second.name
    assert first.digest != second.digest


@pytest.mark.parametrize("name", ["wav.scp", "nemo.jsonl", "lhotse.jsonl"])
def test_a_command_is_refused_and_never_run(folder, name):
    command = f"touch {folder / 'ran'}"
    content = {
        "wav.scp": f"a {command} |\n",
        "nemo.jsonl": [{"audio_filepath": f"{command} |"}],
        "lhotse.jsonl": [lhotse_recording(command, "command")],
    }
    with pytest.raises(InputError, match=r"line 1: .*command"):
        read(write(folder / name, content[name]))
    assert not (folder / "ran").exists()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("wav.scp", "a audio/ann/a.wav\na audio/ann/a.wav\n", "line 2: .*already on line 1"),
        ("wav.scp", "a\n", "line 1: .*no path"),
        ("feats.scp", "a raw.ark:12\n", "line 1: .*archive"),
        ("a.jsonl", '\n{"audio_filepath": \n', "line 2: .*not a JSON object"),
        ("a.jsonl", [{"type": "MixedCut", "tracks": []}], "names no audio"),
        ("a.jsonl", [{"audio_filepath": FILES}], "the path is"),
        ("a.jsonl", [{"audio_filepath": FILES[0], "offset": "soon"}], "wrong type"),
        ("a.jsonl", [{"audio_filepath": FILES[0], "offset": 500}], "which lasts 2 s"),
        ("a.jsonl", [lhotse_cut(FILES[0], 1, -0.5)], "runs from 1.0 s to 0.5 s"),
        ("a.jsonl", [lhotse_recording("somewhere", "url")], "source is a url"),
        ("a.jsonl", [{**lhotse_recording(FILES[0]), "transforms": [{}]}], "transforms"),
        ("a.jsonl", "", "holds no audio"),
    ],
)
def test_a_bad_entry_is_named(folder, name, content, message):
    with pytest.raises(InputError, match=message):
        read(write(folder / name, content))


def test_a_truncated_archive_is_refused(folder):
    cuts = write(folder / "cuts.jsonl.gz", LISTS["cuts.jsonl.gz"])
    cuts.write_bytes(cuts.read_bytes()[:-12])
    with pytest.raises(InputError, match="gzipped"):
        read(cuts)


def test_bad_entries_can_be_left_out(folder):
    problems = Problems(skip_bad=True)
    write(folder / "broken.wav", "not audio")
    listing = write(folder / "wav.scp", "a audio/ann/a.wav\nb gone.wav\nc broken.wav\nd cat x |\n")
    assert [each.path.name for each in find_recordings(listing, problems)] == ["a.wav"]
    assert len(problems) == 3


def test_manifests_named_after_splits_are_splits(folder):
    write(folder / "train.jsonl", [{"audio_filepath": FILES[0]}])
    write(folder / "dev.scp", f"b {FILES[1]}")
    for split, name in [("train", "a.wav"), ("val", "b c.wav")]:
        recordings = recordings_of_split(DataConfig(path=folder), split, Problems())
        assert [each.path.name for each in recordings] == [name]


def test_moving_the_data_changes_neither_names_nor_fingerprint(folder, tmp_path_factory):
    before = read(kaldi_folder(folder))
    after = read(shutil.copytree(folder, tmp_path_factory.mktemp("moved") / "data") / "kaldi")
    assert [each.name for each in before] == [each.name for each in after]
    assert fingerprint_recordings(before) == fingerprint_recordings(after)


def result_or_refusal(place):
    try:
        recordings = find_recordings(place, Problems())
    except InputError as error:
        assert error.remedy
    else:
        assert all(len(each.read(RATE)) == each.info.frames > 0 for each in recordings)


WORDS = st.sampled_from(["r", "u", FILES[0], "0", "1.5", "-1", "1e308", "nan", "|", "#", "\0"])
LINES = st.lists(st.lists(WORDS | st.text(max_size=4), max_size=5).map(" ".join)).map("\n".join)


@given(wav_scp=LINES, segments=st.none() | LINES)
def test_any_kaldi_folder_gives_recordings_or_a_refusal(folder, wav_scp, segments):
    (folder / "segments").unlink(missing_ok=True)
    if segments is not None:
        write(folder / "segments", segments)
    result_or_refusal(write(folder / "wav.scp", f"r {FILES[0]}\n{wav_scp}"))


VALUES = st.recursive(
    st.none() | st.floats() | st.integers() | st.text(max_size=4) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=4,
)


@given(
    st.sampled_from([{"audio_filepath": FILES[0]}, lhotse_cut(FILES[0], 0, 1)]),
    st.dictionaries(
        st.sampled_from(
            ["audio_filepath", "offset", "duration", "start", "supervisions", "sources", "custom"]
        ),
        VALUES,
        max_size=2,
    ),
)
def test_any_json_entry_gives_a_recording_or_a_refusal(folder, entry, changes):
    result_or_refusal(write(folder / "a.jsonl", [{**entry, **changes}]))
