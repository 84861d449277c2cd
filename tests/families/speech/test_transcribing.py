"""From frames and tokens to timed words, files and error rates."""

import csv
import itertools
import json
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import dalsegno
from dalsegno import Tally
from dalsegno.families.speech.evaluate.scoring import add_errors, normalized
from dalsegno.families.speech.models import whisper
from dalsegno.families.speech.models.pauses import cut_at_pauses
from dalsegno.families.speech.models.transcript import Piece, text_of, words_of
from dalsegno.families.speech.networks.alignment import best_monotonic_path
from dalsegno.media.audio.files import read_audio
from dalsegno.media.transcripts.subrip import parse_subrip
from dalsegno.nn.framing import Encoded

jiwer = pytest.importorskip("jiwer")


def test_the_stated_normalisation():
    assert (
        normalized("“Don’t,” she said—'twenty-ONE'… ＡＢ。語") == "don't she said twenty one ab 語"
    )


def test_errors_summed_over_batches_equal_jiwers_on_the_corpus():
    said, heard = ["a b c d", "ee", "ff g"], ["a c d x y", "", "ff g"]
    tally = Tally()
    add_errors(tally, ["A, b c d."], heard[:1])
    add_errors(tally, said[1:], heard[1:])
    assert tally.means() == {"wer": jiwer.wer(said, heard), "cer": jiwer.cer(said, heard)}


def test_evaluate_scores_what_transcribe_writes(cli, public, speech_data, tmp_path):
    model, listing = public("Wav2Vec2ForCTC"), speech_data / "test.csv"
    files = cli("speech", "transcribe", model, listing, "--out", tmp_path, "--json").json["files"]
    assert len(files) == 3 * 16
    texts = sorted(tmp_path.rglob("*.txt"))
    said = [path.stem.partition("-")[2] for path in texts]
    heard = [normalized(path.read_text()) for path in texts]
    result = cli("evaluate", model, "--data", speech_data, "--json").json
    assert (result["wer"], result["cer"]) == (jiwer.wer(said, heard), jiwer.cer(said, heard))
    content = json.loads(texts[0].with_suffix(".json").read_text())
    cues = parse_subrip(texts[0].with_suffix(".srt").read_text(), "")
    words = [word["word"] for word in content["words"]]
    assert words == content["text"].split() == " ".join(cue.text for cue in cues).split()
    assert (cues[0].start, cues[-1].end) == (
        content["words"][0]["start"],
        content["words"][-1]["end"],
    )


def test_a_users_own_subtitles_are_never_replaced(cli, public, clips, tmp_path):
    audio, subtitles = shutil.copy(min(clips), tmp_path / "talk.flac"), tmp_path / "talk.srt"
    command = ["speech", "transcribe", public("Wav2Vec2ForCTC"), audio, "--out", tmp_path]
    subtitles.write_text("mine")
    result = cli(*command)
    assert (result.status, "talk.srt" in result.err, subtitles.read_text()) == (2, True, "mine")
    subtitles.unlink()
    assert [cli(*command).status, cli(*command, "--overwrite").status] == [0, 0]


def test_ctc_times_equal_the_pipelines(public, clips):
    transformers = pytest.importorskip("transformers")
    folder, clip = public("Wav2Vec2ForCTC"), np.concatenate(list(clips.values()))
    pipeline = transformers.pipeline("automatic-speech-recognition", str(folder))
    chunks = pipeline(clip, return_timestamps="word")["chunks"]
    words = dalsegno.load(folder).transcribe(clip).words
    assert [word.word for word in words] == [chunk["text"] for chunk in chunks]
    assert [word.start for word in words] == pytest.approx([c["timestamp"][0] for c in chunks])


@pytest.mark.parametrize("seconds", [29.99, 30.01, 58, 95.3])
def test_windows_of_a_long_recording_join_without_a_lost_or_doubled_frame(
    public, monkeypatch, seconds
):
    """The audio spells its own path: each frame's first sample is the token to give."""
    model, heard = dalsegno.load(public("Wav2Vec2ForCTC")), []

    def run(waveforms, lengths):
        heard.append(waveforms.shape[1])
        return Encoded([], torch.nn.functional.one_hot(waveforms[:, ::320].long(), 10))

    monkeypatch.setattr(model, "run", run)
    model.head = torch.nn.Identity()
    samples = round(seconds * 16_000)
    path = np.random.default_rng(0).choice([0, 4, 5, 6], samples // 320 + 1)
    words = model.transcribe(path.repeat(320)[:samples].astype(np.float32)).words
    expected = model.words_on_path(path[: model.frames(samples)].tolist())
    assert [(w.word, w.start) for w in words] == [(w.word, round(w.start, 3)) for w in expected]
    assert (heard == [samples]) if seconds < 30 else (max(heard) <= 20 * 16_000)


def test_whispers_windows_end_in_pauses_and_lose_nothing():
    samples = np.random.default_rng(0).normal(0, 0.1, 70 * 16_000).astype(np.float32)
    for second in (5, 24, 51):
        samples[second * 16_000 :][:8000] *= 0.01
    pieces = list(cut_at_pauses(np.array_split(samples, 9), 30 * 16_000))
    assert [start // 16_000 for start, _ in pieces] == [0, 24, 51]
    np.testing.assert_array_equal(np.concatenate([piece for _, piece in pieces]), samples)


@given(arrays(float, st.tuples(st.integers(1, 4), st.integers(1, 6)), elements=st.integers(0, 9)))
def test_the_alignment_is_the_best_of_all_paths(gains):
    rows, columns = gains.shape

    def total(starts):
        ends = [*starts[1:], columns - 1]
        return sum(gains[row, starts[row] : ends[row] + 1].sum() for row in range(rows))

    every = itertools.combinations_with_replacement(range(columns), rows - 1)
    assert total(best_monotonic_path(gains)) == max(total([0, *starts]) for starts in every)


def test_words_in_scripts_with_and_without_spaces():
    texts = [" Hel", "lo", ",", " ", "你", "好", "。", " 안", "녕"]
    words = words_of(Piece(text, place, place + 1) for place, text in enumerate(texts))
    assert [word[:3] for word in words] == [
        ("Hello,", 0, 2),
        ("你", 4, 5),
        ("好。", 5, 6),
        ("안녕", 7, 9),
    ]
    assert text_of(words) == "Hello, 你好。 안녕"


@pytest.mark.slow
def test_whisper_tiny_times_the_words_of_a_long_recording(real_data, hub_model):
    folder = real_data("read-speech") / "test" / "1688"
    first, second = (read_audio(folder / f"1688-142285-000{n}.flac", 16_000) for n in (2, 3))
    recording = np.zeros(40 * 16_000, np.float32)
    recording[32_000:][: len(first)], recording[33 * 16_000 :][: len(second)] = first, second
    words = dalsegno.load(hub_model("openai/whisper-tiny")).transcribe(recording).words
    times = {normalized(word.word): word for word in words}
    assert 2 <= times["you"].start < times["silly"].start < times["silly"].end <= 4.9
    assert 33 <= times["really"].start < times["anything"].start < words[-1].end <= 38.1


@pytest.mark.slow
def test_sentences_that_whisper_tiny_skips_are_heard_again(real_data, hub_model):
    """In one window of this recording it leaves out 19 s of speech."""
    folder = real_data("read-speech")
    rows = list(csv.DictReader((folder / "test.csv").read_text().splitlines()))[:25]
    recording = np.concatenate([read_audio(folder / row["path"], 16_000) for row in rows])
    text, words, _ = dalsegno.load(hub_model("openai/whisper-tiny")).transcribe(recording)
    said = " ".join(row["transcript"] for row in rows)
    assert jiwer.process_words(normalized(said), normalized(text)).deletions < 10
    assert [word.start for word in words] == sorted(word.start for word in words)
    assert max(word.end - word.start for word in words) < 3


@pytest.mark.slow
def test_hearing_a_noisy_pause_again_changes_no_word(real_data, hub_model, monkeypatch):
    folder = real_data("read-speech")
    rows = list(csv.DictReader((folder / "test.csv").read_text().splitlines()))[:8]
    seconds = np.arange(8 * 16_000) / 16_000
    chord = 0.03 * sum(np.sin(2 * np.pi * hertz * seconds) for hertz in (220, 277, 330))
    parts = [each for row in rows for each in (read_audio(folder / row["path"], 16_000), chord)]
    recording = np.concatenate(parts).astype(np.float32)
    model = dalsegno.load(hub_model("openai/whisper-tiny"))
    text = model.transcribe(recording).text
    monkeypatch.setattr(whisper, "_LONGEST_WORD_SECONDS", 30)
    heard_once = model.transcribe(recording)
    assert max(word.end - word.start for word in heard_once.words) > 3
    assert text == heard_once.text
