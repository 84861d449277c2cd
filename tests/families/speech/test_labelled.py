"""Audio with transcripts or labels, as people have it."""

import csv
import json
import shutil

import numpy as np
import pytest
import torch

import dalsegno
from dalsegno import InputError
from dalsegno.engine.randomness import keyed_rng, seeded
from dalsegno.families.speech.networks.features import Mfcc
from dalsegno.families.speech.networks.k_means import k_means
from dalsegno.media.audio.files import write_audio

pytest.importorskip("transformers")

NOTHING_HELD = "data.holdout=0"


def write_noise(path, seconds):
    write_audio(
        path, np.random.default_rng(len(path.name)).normal(0, 0.1, int(seconds * 16e3)), 16_000
    )


def examples(source):
    return [source.example(index, keyed_rng(index)) for index in range(len(source))]


def test_subtitles_and_text_files_label_the_recordings_beside_them(recipe, tmp_path):
    for name, seconds in {"talk": 9, "film": 3, "note": 1, "alone": 2}.items():
        write_noise(tmp_path / f"{name}.flac", seconds)
    cues = ["00:00:01,000 --> 00:00:02,500\n<i>one</i>", "00:00:03,000 --> 00:00:04,000\n[music]"]
    cues += ["00:00:05,000 --> 00:00:07,000\ntwo\nlines"]
    text = "\n\n".join(f"{number}\n{cue}" for number, cue in enumerate(cues, 1))
    (tmp_path / "talk.SRT").write_text(text, "utf-8-sig")
    (tmp_path / "talk.txt").write_text("the subtitles come first")
    (tmp_path / "film.en.vtt").write_text("WEBVTT\n\n00:00.250 --> 00:01.000\nthree\n")
    (tmp_path / "note.txt").write_text("four\n")
    source = recipe("ctc", NOTHING_HELD, "data.speeds=[1]", data=tmp_path).data("train")
    found = {each.label: len(each.waveform) for each in examples(source)}
    assert found == {"one": 24_000, "two lines": 32_000, "three": 12_000, "four": 16_000}
    assert source.passed_over == {
        "markup tags": 2,
        "notes such as [music]": 1,
        "cues with no speech": 1,
        "in train, with no transcript": 1,
    }


@pytest.mark.parametrize(
    ("method", "seconds", "text", "reason"),
    [
        ("ctc", 0.1, "aaa", "a transcript too long for its audio"),  # 4 frames; it takes 5
        ("whisper", 30.1, "a", "audio over 30 s"),
        ("whisper", 1.5, "a" * 450, "a transcript too long for the decoder"),
    ],
)
def test_a_clip_that_cannot_be_learned_is_named_and_is_still_scored(
    recipe, tmp_path, caplog, method, seconds, text, reason
):
    write_noise(tmp_path / "good.flac", 0.11)
    write_noise(tmp_path / "hard.wav", seconds)
    (tmp_path / "list.csv").write_text(f"path,Said\ngood.flac,aaa\nhard.wav,{text}\n")
    built = recipe(method, NOTHING_HELD, "data.text_column=said", data=tmp_path / "list.csv")
    source = built.data("train")
    assert (len(source), source.passed_over) == (1, {f"in train, with {reason}": 1})
    assert "hard.wav" in caplog.text
    assert len(built.data("all")) == 2


def test_long_clips_come_in_smaller_batches_and_in_as_many_each_epoch(recipe, tmp_path):
    seconds = [0.2] * 8 + [0.9, 0.8, 0.7, 1.0, 3.0]
    for number, length in enumerate(seconds):
        write_noise(tmp_path / f"{number:02}.flac", length)
        (tmp_path / f"{number:02}.txt").write_text("a")
    source = recipe("ctc", NOTHING_HELD, "data.batch_seconds=2", data=tmp_path).data("train")
    plans = [source.plan(epoch, 4, keyed_rng(epoch)) for epoch in range(3)]
    for plan in plans:
        assert sorted(index for batch in plan for index in batch) == list(range(13))
        shapes = sorted((len(batch), max(seconds[each] for each in batch)) for batch in plan)
        assert shapes == [(1, 3.0), (2, 0.8), (2, 1.0), (4, 0.2), (4, 0.2)]
    assert plans[0] != plans[1]


def test_a_changed_transcript_changes_the_data(recipe, clips, tmp_path):
    def fingerprint(text):
        listing = tmp_path / f"{text}.csv"
        listing.write_text("path,transcript\n" + "".join(f"{path},{text}\n" for path in clips))
        return recipe("ctc", data=listing).data("train").fingerprint()

    assert fingerprint("ae") != fingerprint("ea")


def test_data_with_no_transcripts_says_what_it_has(recipe, clips, tmp_path):
    (tmp_path / "list.csv").write_text("path,said\n" + "".join(f"{path},a\n" for path in clips))
    with pytest.raises(InputError, match=r"columns are said\n.*data\.text_column"):
        recipe("ctc", data=tmp_path / "list.csv")


def test_joined_windows_keep_every_token_and_one_language(recipe, clips, tmp_path, monkeypatch):
    monkeypatch.setattr("dalsegno.families.speech.data.windows._JOINED_PROBABILITY", 1)
    rows = zip(clips, ["a,de", "e,German", "i,pt-BR"], strict=True)
    listing = tmp_path / "list.csv"
    listing.write_text("path,text,language\n" + "".join(f"{a},{b}\n" for a, b in rows))
    built = recipe("whisper", NOTHING_HELD, "task.clips_in_a_window=1000", data=listing)
    source, text = built.data("train"), built.model.text
    batch = source.collate(examples(source), keyed_rng(0))
    assert built.model.language is None
    assert [each.prompt[1] for each in batch.windows] == [text.languages[c] for c in ("de", "pt")]
    first, second = batch.windows[0].segments
    assert (first.text, second.text) == ("a", "e")
    heard = batch.waveforms[0, round(second.start * 16e3) : round(second.end * 16e3)]
    np.testing.assert_array_equal(heard, examples(source)[1].waveform)


def test_clips_of_one_length_need_no_padding_at_any_speed(recipe, tmp_path):
    for name in "abcd":
        write_noise(tmp_path / f"{name}.flac", 4)
        (tmp_path / f"{name}.txt").write_text("a")
    source = recipe("ctc", NOTHING_HELD, "data.speeds=[0.8, 1, 1.25]", data=tmp_path).data("train")
    batches = [source.collate(examples(source), keyed_rng(seed)).clips for seed in range(20)]
    assert {tuple(batch.lengths) for batch in batches} == {(n,) * 4 for n in (80000, 64000, 51200)}


@pytest.mark.parametrize("method", ["ctc", "whisper"])
def test_samples_are_written_when_nothing_is_held_out(tune, sample_data, method):
    keys = {"data.holdout": 0, "validate.samples_every": 1, "checkpoint.export": "last"}
    run = tune(method, None, keys, data=sample_data("speech/ctc") / "train.csv")
    (table,) = run.glob("samples/*/00-*.json")
    assert all(reference for reference, _ in json.loads(table.read_text())["rows"])


def test_subfolders_are_classes_and_none_is_held_out_whole(recipe, speech_data):
    built = recipe("classify", "data.holdout=0.2", data=speech_data / "train")
    assert built.model.classes == [f"train-voice-{number}" for number in range(6)]
    assert len(built.data("val")) > 0


def test_the_command_the_metric_and_the_matrix_agree(cli, tiny_run, sample_data, tmp_path):
    run, data = tiny_run("speech/classify"), sample_data("speech/classify")
    assert cli("speech", "classify", run, data / "test", "--out", tmp_path / "a.csv").status == 0
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    right = [row["label"] == row["path"].rpartition("-")[2][:3] for row in rows]
    assert np.mean(right) == dalsegno.evaluate(run)["accuracy"] > 0.25
    header, *matrix = json.loads(max(run.glob("samples/*/00-confusion*")).read_text())["rows"]
    counts = np.array([[int(cell.replace("·", "0")) for cell in row[1:]] for row in matrix])
    assert counts.trace() / counts.sum() == dalsegno.status(run)["metrics"]["accuracy"]
    assert f"<th>{header[1]}</th>" in (run / "report.html").read_text()


def test_a_run_finds_its_moved_teacher(public, tune, tmp_path):
    origin = shutil.copytree(public("HubertModel"), tmp_path / "origin")
    run = tune("hubert", origin)
    moved = origin.rename(tmp_path / "moved")
    with pytest.raises(InputError, match=r"teacher\.name"):
        dalsegno.evaluate(run)
    result = dalsegno.evaluate(run, overrides={"teacher.name": str(moved)})
    assert 1 / 8 <= result["commonest_share"] < 1


def test_cepstra_equal_kaldis(clips):
    kaldi = pytest.importorskip("kaldi_native_fbank")
    options, clip = kaldi.MfccOptions(), next(iter(clips.values()))
    options.frame_opts.dither, options.use_energy = 0, False
    reference = kaldi.OnlineMfcc(options)
    reference.accept_waveform(16_000, clip.tolist())
    expected = [reference.get_frame(each) for each in range(reference.num_frames_ready)]
    np.testing.assert_allclose(Mfcc()(torch.from_numpy(clip))[:, :13], expected, atol=2e-2)


def test_k_means_finds_separate_clusters_of_unequal_size():
    with seeded("test"):
        centres = 100 * torch.randn(5, 8) + 1000
        points = centres.repeat_interleave(torch.tensor([500, 50, 20, 20, 20]), 0)
        found = k_means(points + torch.randn_like(points), 5)
    assert torch.cdist(centres, found).amin(1).max() < 1.5
