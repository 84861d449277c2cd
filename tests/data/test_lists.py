import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from dalsegno.data import layouts
from dalsegno.data.audio import Recording, find_recordings
from dalsegno.data.columns import CAPTION_COLUMNS, TRANSCRIPT_COLUMNS
from dalsegno.errors import InputError
from dalsegno.media.problems import Problems
from tests.data.building import PICTURES, make, opened, write

RATE = 16_000
RAMP = np.linspace(-0.9, 0.9, 2 * RATE, dtype=np.float32)


@pytest.fixture
def folder(tmp_path):
    for sign, name in [(1, "ann/a.wav"), (-1, "bo/b c.wav")]:
        (tmp_path / "audio" / name).parent.mkdir(parents=True)
        soundfile.write(tmp_path / "audio" / name, sign * RAMP, RATE, "FLOAT")
    return tmp_path


def read(place, **keys):
    return [Recording(item) for item in opened(place, **keys)]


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
    "flac.scp": "a flac -c -d -s audio/ann/a.wav |\nb flac -cds 'audio/bo/b c.wav' |",
    "bare.csv": "audio/ann/a.wav\naudio/bo/b c.wav\n",
    "fairseq.tsv": "audio\nann/a.wav\t32000\nbo/b c.wav\t32000\n",
    "titled.csv": "Audio\npath\naudio/ann/a.wav\npath\naudio/bo/b c.wav\n",
    "array.json": json.dumps([lhotse_recording(file) for file in FILES], indent=2),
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


@pytest.mark.parametrize("lazy", [False, True])
def test_a_lists_paths_start_at_the_audio_root(folder, lazy):
    table = write(folder / "lists/a.csv", ",file_path,length,label\n0,ann/a.wav,32000,\n")
    shutil.move(folder / "audio", folder / "far")
    assert read(table, audio_root=folder / "far", lazy=lazy)[0].path == folder / "far/ann/a.wav"
    with pytest.raises(InputError, match=r"(?s)line 2: .*data\.audio_root"):
        read(table, audio_root=folder / "near", lazy=lazy)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("here", ["elsewhere", "data"])
def test_all_the_paths_of_a_list_have_one_root(tmp_path, monkeypatch, here, lazy):
    make(tmp_path / "data", "clips/a.wav clips/b.wav", {"train.tsv": "path\na.wav\nb.wav"})
    monkeypatch.chdir(make(tmp_path / here, "a.wav"))
    for place in (tmp_path / "data", tmp_path / "data/train.tsv"):
        files = [item.blob.file for item in opened(place, lazy=lazy)]
        assert files == [f"{tmp_path}/data/clips/{name}.wav" for name in "ab"]


@pytest.mark.parametrize(
    "lists",
    [
        {"a.csv": "clip,txt,text,t_a,t_b,start\na.wav,right,wrong,1,2,0"},
        {"a.jsonl": [{"clip": "a.wav", "txt": "right", "text": "wrong", "t_a": 1, "t_b": 2}]},
    ],
)
def test_a_key_says_what_columns_mean(tmp_path, lists):
    columns = {"path": "clip", "transcript": "txt", "start": "t_a", "end": "t_b"}
    (item,) = opened(make(tmp_path, "a.wav", lists, seconds=3), columns=columns)
    assert (item.label(*TRANSCRIPT_COLUMNS), item.start, item.end) == ("right", 1, 2)


def test_a_new_layout_is_one_module_and_its_name(tmp_path, monkeypatch):
    source = """
FILE_NAMES = ("arrows.txt",)
def matches(place):
    return any(" -> " in line for line in place.head)
def read(place):
    return place.by_line(lambda text: dict(zip(("text", "path"), text.split(" -> "))), "a -> b")
"""
    monkeypatch.setattr(layouts, "__path__", [*layouts.__path__, str(tmp_path)])
    monkeypatch.setattr(layouts, "NAMES", ("arrows", *layouts.NAMES))
    write(tmp_path / "arrows.py", source)
    (item,) = opened(make(tmp_path / "data", "a.wav b.wav", {"arrows.txt": "hello -> b.wav"}))
    assert (item.name, item.label("text")) == ("b.wav", "hello")


def test_a_parquet_file_may_be_a_list(folder):
    pyarrow.parquet.write_table(pa.table({"Path": FILES, "speaker": [7, 8]}), folder / "a.parquet")
    assert [each.speaker for each in read(folder / "a.parquet")] == ["7", "8"]


SPOKEN = {
    "train.tsv": 'client_id\tpath\tsentence\nann\ta.wav\t"Hi there\n',
    "vits.txt": 'clips/a.wav|ann|"Hi there\n',
    "melo.list": 'clips/a.wav|ann|EN|"Hi there\n',
    "header.csv": 'text|wav|spk\n"Hi there|a.wav|ann\n',
    "metadata.jsonl": [
        {"file_name": "clips/a.wav", "speaker_id": "ann", "transcription": '"Hi there'}
    ],
    "brain.json": json.dumps(
        {"u": {"wav": "{data_root}/clips/a.wav", "spk_id": "ann", "words": '"Hi there'}}, indent=1
    ),
    "ids.csv": 'id,speaker,text\na,ann,"""Hi there"\n',
}


@pytest.mark.parametrize("name", SPOKEN)
def test_speakers_and_transcripts_are_found_in_each_layout(tmp_path, name):
    (item,) = opened(make(tmp_path, "clips/a.wav", {name: SPOKEN[name]}) / name)
    assert (item.speaker, item.label(*TRANSCRIPT_COLUMNS)) == ("ann", '"Hi there')


@pytest.mark.parametrize(
    "lists",
    [
        {"metadata.csv": "a|Dr. Who|Doctor Who\n"},
        {"train.tsv": "/gone/wavs\na.wav\t800\n", "train.wrd": "Doctor Who\n"},
        {"wavs/1-2.trans.txt": "a Doctor Who\n"},
        {"words.csv": "file,text\nwavs/a.wav,Doctor Who\n"},
    ],
)
def test_a_folder_is_read_with_its_transcripts(tmp_path, lists):
    assert opened(make(tmp_path, "wavs/a.wav", lists)).label_values(*TRANSCRIPT_COLUMNS) == [
        "Doctor Who"
    ]


COCO = {
    "images": [{"id": 2, "file_name": "b.jpg"}, {"id": 1, "file_name": "a.jpg"}],
    "annotations": [
        {"image_id": at, "caption": text} for at, text in [(1, "one"), (2, "bee"), (1, "two")]
    ],
}


@pytest.mark.parametrize(
    ("home", "lists"),
    [
        (
            "train2017",
            {
                "annotations/captions_train2017.json": json.dumps(COCO),
                "annotations/instances_train2017.json": "{",
            },
        ),
        ("Images", {"captions.txt": "image,caption\nb.jpg,bee\na.jpg,one\na.jpg,two\n"}),
        ("Flicker8k_Dataset", {"Flickr8k.token.txt": "a.jpg#0\tone\na.jpg#1\ttwo\nb.jpg#0\tbee\n"}),
        (
            "x",
            {
                "results.csv": "image_name| comment_number| comment\n"
                "a.jpg| 0| one\na.jpg| 1| two\nb.jpg| 0| bee\n"
            },
        ),
        (
            "x",
            {
                "x/metadata.jsonl": [
                    {"file_name": "b.jpg", "text": "bee"},
                    {"file_name": "a.jpg", "text": ["one", "two"]},
                ]
            },
        ),
    ],
)
def test_a_picture_has_all_its_captions(tmp_path, home, lists):
    corpus = opened(make(tmp_path, f"{home}/a.jpg {home}/b.jpg", lists), kind=PICTURES)
    assert [item.label(*CAPTION_COLUMNS) for item in corpus] == ["one\ntwo", "bee"]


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


def table(header, first, second):
    def make(folder):
        rows = [
            f"{header},speaker,text",
            f"{FILES[0]},{first},ann,one two",
            f"{FILES[0]},{second},,",
        ]
        return write(folder / "parts.csv", "\n".join(rows))

    return make


def lhotse_supervisions(folder):
    write(folder / "recordings.jsonl", [lhotse_recording(FILES[0])])
    first = {"start": 0.5, "duration": 0.75, "speaker": "ann", "text": "one two"}
    parts = (first, {"start": 1.5, "duration": 0.5})
    write(
        folder / "supervisions.jsonl",
        [{"recording_id": "r", "channel": 0, **each} for each in parts],
    )
    return folder


PARTS = [
    kaldi_folder,
    nemo_manifest,
    lhotse_cuts,
    lhotse_supervisions,
    table("path,start,end", "0.5,1.25", "1.5,"),
    table("path,Start Time,duration", '"0,5",0.75', "00:00:01.5,0.5"),
    table("path,start_ms,end_ms", "500,1250", "1500,2000"),
    table("path,segmentStart [s],segmentEnd [s]", "0.5,1.25", "1.5,2"),
    table("path,onset,offset", "0.5,1.25", "1.5,2"),
    table("wav,start,stop", "8000,20000", "24000,32000"),
    table("path,start_sample,end_sample", "8000,20000", "24000,32000"),
    table("path,start_sample,num_samples", "8000,12000", "24000,8000"),
    table("path,frame_offset,num_frames", "8000,12000", "24000,8000"),
]


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("make", PARTS)
def test_a_segment_is_a_recording_of_its_own(folder, make, lazy):
    first, second = read(make(folder), lazy=lazy)
    np.testing.assert_array_equal(first.read(RATE), RAMP[8000:20_000])
    np.testing.assert_array_equal(second.read(RATE)[:8000], RAMP[24_000:])
    np.testing.assert_array_equal(first.read_crop(RATE, 11_998, 4), [*RAMP[19_998:20_000], 0, 0])
    assert len(first.read(8000)) == 6000
    assert (first.speaker, first.item.label("text"), first.info.seconds) == ("ann", "one two", 0.75)
    assert first.name != second.name
    assert first.digest != second.digest


def stereo_cut(channel):
    sources = [{"type": "file", "channels": [4, 5], "source": "call.wav"}]
    return {"start": 0, "duration": 2, "channel": channel, "recording": {"sources": sources}}


CHANNELS = {
    "a.csv": "path,channel\ncall.wav,0\ncall.wav,1",
    "b.csv": "path,channel\ncall.wav,A\ncall.wav,B",
    "cuts.jsonl": [stereo_cut(4), stereo_cut(5)],
    "nemo.jsonl": [{"audio_filepath": "call.wav", "channel_selector": each} for each in (0, 1)],
    "wav.scp": "a /k/sph2pipe -f wav -p -c 1 call.wav |\nb sph2pipe -f wav -c 2 call.wav|",
}


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("from,to", "1,2"),
        ("t0,t1", "1,2"),
        ("start,finish", "1,2"),
        ("chunk_start_ms,chunk_end_ms", "1000,2000"),
        ("offset,length", "1,1"),
        ("sample_start,sample_end", "8000,16000"),
        ("id,start,stop", "x,8000,16000"),
        ("id,start,stop", "x,1,2"),
    ],
)
def test_times_are_honoured_however_they_are_called(tmp_path, header, cells):
    make(tmp_path, "a.wav", {"list.csv": f"path,{header}\na.wav,{cells}"}, seconds=3)
    assert [(item.start, item.end) for item in opened(tmp_path)] == [(1, 2)]


def test_columns_that_cannot_be_honoured_are_not_ignored_in_silence(tmp_path):
    lists = {
        "times.csv": "path,start_min,end_min,from,to\na.wav,0,1,ann,bo",
        "channel.csv": "path,channel\na.wav,ch1",
        "piped.txt": "a.wav|0.0|0.5",
    }
    make(tmp_path, "a.wav", lists)
    with pytest.raises(InputError, match=r"(?s)start_min and end_min.*data\.columns"):
        opened(tmp_path / "times.csv")
    assert opened(tmp_path / "times.csv", columns={"start": None})[0].start is None
    with pytest.raises(InputError, match="line 2: the channel is 'ch1'"):
        opened(tmp_path / "channel.csv")
    with pytest.raises(InputError, match="3 columns and no header"):
        opened(tmp_path / "piped.txt")


@pytest.mark.parametrize("name", CHANNELS)
def test_a_channel_is_a_recording_of_its_own(tmp_path, name):
    soundfile.write(tmp_path / "call.wav", np.stack([RAMP, RAMP**2], axis=1), RATE, "FLOAT")
    left, right = read(write(tmp_path / name, CHANNELS[name]))
    np.testing.assert_array_equal([left.read(RATE), right.read(RATE)], [RAMP, RAMP**2])
    assert left.name != right.name
    assert left.digest != right.digest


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
        ("a.jsonl", [{"type": "MixedCut", "tracks": []}], "names no file"),
        ("a.jsonl", [{"audio_filepath": FILES}], "the path is"),
        ("a.jsonl", [{"audio_filepath": FILES[0], "offset": "soon"}], "not a number"),
        ("a.jsonl", [{"audio_filepath": FILES[0], "offset": 500}], "which lasts 2 s"),
        ("a.jsonl", [lhotse_cut(FILES[0], 1, -0.5)], "runs from 1.0 s to 0.5 s"),
        ("a.jsonl", [lhotse_recording("somewhere", "url")], "source is a url"),
        ("a.jsonl", [{**lhotse_recording(FILES[0]), "transforms": [{}]}], "transforms"),
        ("wav.scp", "a sph2pipe -t 1:2 audio/ann/a.wav |", "command"),
        ("a.csv", f"path,start,end\n{FILES[0]},0,1500", "far past the end"),
        ("a.csv", f"path,channel\n{FILES[0]},2", "line 2: .*channel 2"),
        ("a.csv", "path,text\n,words", "line 2: .*names no file"),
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


def test_moving_the_data_changes_neither_names_nor_fingerprint(folder, tmp_path_factory):
    before = read(kaldi_folder(folder))
    after = read(shutil.copytree(folder, tmp_path_factory.mktemp("moved") / "data") / "kaldi")
    assert [each.name for each in before] == [each.name for each in after]
    assert [each.digest for each in before] == [each.digest for each in after]


def result_or_refusal(place):
    try:
        recordings = find_recordings(place, Problems())
    except InputError as error:
        assert error.remedy
    else:
        assert all(len(each.read(RATE)) == each.info.frames > 0 for each in recordings)


WORDS = st.sampled_from(["r", "u", FILES[0], "0", "1.5", "-1", "1e308", "nan", "|", "#", "\0"])
LINES = st.lists(st.lists(WORDS | st.text(max_size=4), max_size=5).map(" ".join)).map("\n".join)


@pytest.mark.slow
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
