"""Nothing that is scored was trained on: no recording, stretch of time or copy of it."""

import io
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
import soundfile

from dalsegno import InputError
from dalsegno.config.data import DataConfig
from dalsegno.data import recordings
from dalsegno.data.audio import AUDIO, Recording
from dalsegno.data.corpus import open_corpus
from dalsegno.data.item import Item
from dalsegno.data.manifest import Manifest
from dalsegno.data.manifest_file import as_read, format_manifest
from dalsegno.data.sharing import sharing_listings
from dalsegno.data.splits import Splits, divide
from dalsegno.stores.blob import Blob
from tests.data.building import RATE, make, noise, opened, splits, stems, write
from tests.shards import write_tar

SPLITS = ("train", "val", "test")
SAMPLES = 1600


def encoded(source, format):
    """Each sample says which source it is from, and where in it, whatever the file is called."""
    samples = np.arange(source * SAMPLES, (source + 1) * SAMPLES).astype(np.int16)
    soundfile.write(content := io.BytesIO(), samples, RATE, "PCM_16", format=format)
    return content.getvalue()


def generated(folder, rng, is_lazy):
    """A folder, a tar or a list of overlapping segments, from sources that others use too."""
    form, states_splits = rng.choice(["folder", "tar", "list", "list"]), rng.random() < 0.5
    speakers = int(rng.choice([1, 2, 8]))
    files, rows = {}, ["path,start,end,speaker,split"]
    for number, source in enumerate(rng.choice(20, rng.choice([1, 2, 4, 12]))):
        split = rng.choice(SPLITS, p=[0.5, 0.25, 0.25]) if number else "train"
        stem = (
            f"{split if states_splits and form != 'list' else 'all'}/s{number % speakers}/{number}"
        )
        # Without decoding, a copy in another format is known only by lying beside its original.
        formats = [["wav"], ["wav", "flac"], ["wav"] if is_lazy else ["flac"]][rng.integers(3)]
        for format in formats:
            files[f"{stem}.{format}"] = encoded(source, format)
            for start in np.arange(0, 0.15, rng.choice([0.025, 0.05])):
                cell = rng.choice([split, "train"]) if states_splits else ""
                speaker = f"s{rng.choice([number % speakers, rng.integers(speakers)])}"
                rows.append(f"{stem}.{format},{start:.3f},{start + 0.05:.3f},{speaker},{cell}")
    if form == "tar" and is_lazy:
        return write_tar(folder / "0.tar", files)
    make(folder, "", files)
    return write(folder / "all.csv", "\n".join(rows)) if form == "list" else folder


def samples_of(corpus):
    samples = (np.rint(Recording(item).read(RATE) * 2**15) for item in corpus)
    return set(np.concatenate([[], *samples]).tolist())


def rows_of(corpora):
    return format_manifest({split: as_read(each, AUDIO) for split, each in corpora.items()})


@pytest.mark.parametrize("seed", range(60))
def test_no_sample_is_in_two_splits(tmp_path, seed):
    rng, is_lazy = np.random.default_rng(seed), seed % 2 == 1
    mix = [{"path": generated(tmp_path / name, rng, is_lazy)} for name in "abc"[: 1 + seed % 3]]
    data = DataConfig(mix=mix, lazy=is_lazy, holdout=rng.choice([0.05, 0.3]))
    try:
        with sharing_listings():
            corpora = {split: open_corpus(data, AUDIO, split) for split in SPLITS}
    except InputError as error:  # a corpus may have nothing of its own
        assert "in train, but" in error.cause
        return
    train, val, test = map(samples_of, corpora.values())
    assert not (train & val or train & test or val & test)
    written = rows_of(corpora)
    assert written == rows_of({split: open_corpus(data, AUDIO, split) for split in SPLITS})
    listed = write(tmp_path / "manifest.csv", written)
    assert rows_of({split: opened(listed, split, lazy=is_lazy) for split in SPLITS}) == written


def cues(recordings, speaker=lambda recording, cue: None, count=10):
    return [
        Item(
            Blob(f"/{at}.wav"),
            f"{at}.wav@{cue}",
            speaker=speaker(at, cue),
            part_of=f"{at}.wav",
            start=cue,
            end=cue + 1.5,
        )
        for at in range(recordings)
        for cue in range(count)
    ]


def takes(speakers, each):
    return [
        Item(Blob(f"/{one}/{take}.wav"), f"{one}/{take}.wav", speaker=f"é{one}")
        for one in range(speakers)
        for take in range(each)
    ]


def divided(items, share=0.05, kind=AUDIO):
    divide([corpus := Splits(Manifest.of(items))], share, kind)
    assert len(corpus.train) + len(corpus.val) + corpus.left_out.total() == len(items)
    return corpus


def common(corpus, name):
    return {getattr(e, name) for e in corpus.train} & {getattr(e, name) for e in corpus.val}


def test_whole_speakers_are_held_out_and_more_data_does_not_move_them():
    many, fewer = divided(takes(1000, 3), 0.1), divided(takes(500, 3), 0.1)
    assert 240 < len(many.val) < 360
    assert not common(many, "speaker")
    assert list(fewer.val) == many.val[: len(fewer.val)]


@pytest.mark.parametrize(
    ("speakers", "each", "share", "count"), [(1, 4, 0.01, 1), (1, 4, 0.999, 3), (1, 1, 0.5, 0)]
)
def test_a_holdout_takes_something_and_never_everything(speakers, each, share, count):
    assert len(divided(takes(speakers, each), share).val) == count


@pytest.mark.parametrize(
    ("speaker", "are_speakers_whole"),
    [
        (lambda recording, cue: None, False),
        (lambda recording, cue: f"{recording // 2}-{cue % 2}", True),  # pairs who meet twice
        (lambda recording, cue: f"guest {recording}" if cue % 2 else "host", False),
        (lambda recording, cue: f"{cue % 6}", False),  # all are in every recording
    ],
)
def test_cues_are_held_out_with_their_whole_recording(speaker, are_speakers_whole):
    for share in (0.05, 0.2):
        corpus = divided(cues(8, speaker), share)
        assert 0 < len(corpus.val) <= 40 <= len(corpus.train)
        assert not common(corpus, "recording")
        assert not (are_speakers_whole and common(corpus, "speaker"))
        assert not corpus.warnings


@pytest.mark.parametrize("count", [1, 2])
def test_too_few_recordings_give_one_stretch_and_say_so(count):
    corpus = divided(cues(count, count=40), 0.1 / count)
    assert [(each.recording, each.start) for each in corpus.val] == [
        ("0.wav", start) for start in range(36, 40)
    ]
    assert max(each.end for each in corpus.train if each.recording == "0.wav") <= 36
    assert "one continuous stretch" in corpus.warnings[0]


def test_what_may_not_be_scored_is_not_held_out_nor_trained_on_beside_val():
    items = [replace(e, labels={"source": "model" if e.start % 2 else "given"}) for e in cues(5)]
    corpus = divided(items, kind=replace(AUDIO, unscored=("source", "model")))
    assert [each.label("source") for each in corpus.val] == ["given"] * 5
    assert (len(corpus.train), common(corpus, "recording")) == (40, set())


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("copy", [shutil.copy, os.link, os.symlink])
def test_a_copy_of_a_held_out_file_is_left_out_and_counted(tmp_path, caplog, copy, lazy):
    make(tmp_path, "train/a.wav test/c.wav")
    copy(tmp_path / "test/c.wav", tmp_path / "train/b.wav")
    corpus = opened(tmp_path, lazy=lazy)
    assert (stems(corpus), corpus.skipped) == ("a", {"in train, but also in test": 1})
    assert "b.wav is in both train and test" in caplog.text


@pytest.mark.parametrize("lazy", [False, True])
def test_a_test_item_does_not_validate(tmp_path, caplog, lazy):
    make(tmp_path, "train/a.wav val/b.wav test/d.wav", {"val/c.wav": noise("test/d.wav")})
    assert splits(tmp_path, lazy=lazy) == "a | b | d"
    assert opened(tmp_path, "val", lazy=lazy).skipped == {"in val, but also in test": 1}
    assert "c.wav is in both val and test" in caplog.text
    assert stems(opened(tmp_path / "val", "all", lazy=lazy)) == "b c"
    shutil.rmtree(tmp_path / "train")  # now it can only be scored
    assert stems(opened(tmp_path, "val", lazy=lazy)) == "b c"


def test_the_holdout_validates_where_val_is_the_test_split(tmp_path):
    make(tmp_path, "a.wav b.wav c.wav", {"val.txt": "c.wav", "test.txt": "c.wav"})
    assert splits(tmp_path, holdout=0.05) in ("a | b | c", "b | a | c")


def test_a_large_lazy_folder_still_knows_its_links(tmp_path, monkeypatch):
    monkeypatch.setattr(recordings, "MOST_FILES_COMPARED", 1)
    make(tmp_path, "train/a.wav test/c.wav")
    (tmp_path / "train/b.wav").symlink_to(tmp_path / "test/c.wav")
    assert splits(tmp_path, lazy=True) == "a |  | c"


def test_scoring_the_test_split_decodes_no_training_file(tmp_path):
    inspected = []
    kind = replace(AUDIO, inspect=lambda file: inspected.append(file.name) or AUDIO.inspect(file))
    opened(make(tmp_path, "train/a.wav test/b.wav"), "test", kind)
    assert inspected == [f"{tmp_path}/test/b.wav"]


def test_second_data_keeps_apart_from_the_first(tmp_path):
    first = DataConfig(path=make(tmp_path / "first", "train/a.wav val/b.wav test/c.wav"))
    copies = {"train/x.wav": "val/b.wav", "train/y.wav": "test/c.wav", "val/z.wav": "train/a.wav"}
    copies["val/w.wav"] = "test/c.wav"
    copies = {name: noise(source) for name, source in copies.items()}
    second = DataConfig(path=make(tmp_path / "second", "train/d.wav val/e.wav", copies))
    found = [open_corpus(second, AUDIO, split, apart_from=(first, AUDIO)) for split in SPLITS[:2]]
    assert list(map(stems, found)) == ["d", "e"]
