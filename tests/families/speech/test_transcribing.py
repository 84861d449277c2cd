"""From frames and tokens to timed words, files and error rates."""

import csv
import itertools
import json
import shutil

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import dalsegno
from dalsegno import Tally
from dalsegno.families.speech.evaluate.scoring import add_errors, normalized
from dalsegno.families.speech.models.transcribing import voice
from dalsegno.families.speech.models.transcribing.whisper_search import loop_length
from dalsegno.families.speech.models.transcript import Piece, Word, text_of, words_of
from dalsegno.families.speech.networks.alignment import best_monotonic_path
from dalsegno.media.audio.files import read_audio
from dalsegno.media.transcripts.subrip import parse_subrip
from dalsegno.nn.framing import Encoded
from dalsegno.nn.int8 import Int8Linear, has_int8_kernels

jiwer = pytest.importorskip("jiwer")


def test_the_stated_normalisation():
    assert (
        normalized("“Don’t,” she said—'twenty-ONE'… ＡＢ。語") == "don't she said twenty one ab語"
    )


def test_errors_summed_over_batches_equal_jiwers_on_the_corpus():
    said, heard = ["a b c d", "ee", "ff g"], ["a c d x y", "", "ff g"]
    tally = Tally()
    add_errors(tally, ["A, b c d."], heard[:1])
    add_errors(tally, said[1:], heard[1:])
    means = tally.means()
    assert (means["wer"], means["cer"]) == (jiwer.wer(said, heard), jiwer.cer(said, heard))


def test_evaluate_scores_what_transcribe_writes(cli, public, speech_data, tmp_path):
    model, listing = public("Wav2Vec2ForCTC"), speech_data / "test.csv"
    options = ["--out", tmp_path, "--json", "--no-voice-filter"]
    files = cli("speech", "transcribe", model, listing, *options).json["files"]
    assert len(files) == 4 * 16
    texts = sorted(tmp_path.rglob("*.txt"))
    said = [path.stem.partition("-")[2] for path in texts]
    heard = [normalized(path.read_text()) for path in texts]
    result = cli("evaluate", model, "--data", speech_data, "--json").json
    assert (result["wer"], result["cer"]) == (jiwer.wer(said, heard), jiwer.cer(said, heard))
    content = json.loads(texts[0].with_suffix(".json").read_text())
    cues = parse_subrip(texts[0].with_suffix(".srt").read_text(), "")
    words = [word["word"] for word in content["words"]]
    assert words == content["text"].split()
    assert "".join(words) == "".join(word for cue in cues for word in cue.text.split())
    assert cues[0].start == content["words"][0]["start"]
    assert all(0 < word["score"] <= 1 for word in content["words"])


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
    scores = model.log_probabilities([path.repeat(320)[:samples].astype(np.float32)])
    assert torch.cat(list(scores)).argmax(-1).tolist() == path[: model.frames(samples)].tolist()
    assert (heard == [samples]) if seconds < 30 else (max(heard) <= 20 * 16_000)


def test_excerpts_end_in_pauses_and_lose_nothing():
    samples = np.random.default_rng(0).normal(0, 0.1, 70 * 16_000 + 7).astype(np.float32)
    for second in (5, 24, 51):
        samples[second * 16_000 :][:8000] *= 0.01
    blocks, size = np.array_split(samples, 9), 30 * 16_000
    excerpts = list(voice.speech_excerpts(blocks, size, size, voice_filter=False))
    assert [each.places[0] * voice.FRAME // 16_000 for each in excerpts] == [0, 24, 51]
    np.testing.assert_array_equal(np.concatenate([each.samples for each in excerpts]), samples)


def test_a_word_across_a_join_stays_on_the_side_with_the_speech():
    excerpt = voice.Excerpt(np.zeros(20 * 512), np.r_[[0] * 10, [1] * 10], np.r_[:10, 100:110])
    _, start, end, *_ = excerpt.in_recording(Word("word", 0.1, 0.6))
    assert (start, end) == pytest.approx((100 * 0.032, 0.6 + 90 * 0.032))


def not_speech(kind, seconds, rng):
    times = np.arange(round(seconds * 16_000)) / 16_000
    pitches = 220 * 2 ** (rng.integers(12, size=len(times) // 4000 + 1).repeat(4000) / 12)
    phases = 2 * np.pi * np.cumsum(pitches[: len(times)]) / 16_000
    sounds = {
        "silence": 0 * times,
        "noise": rng.normal(0, 0.05, len(times)),
        "hum": 0.1 * np.sin(2 * np.pi * 50 * times),
        "melody": 0.2 * np.exp(-8 * (times % 0.25)) * (np.sin(phases) + np.sin(1.5 * phases)),
    }
    return sounds[kind].astype(np.float32)


@pytest.mark.parametrize("kind", ["silence", "noise", "hum", "melody"])
def test_what_is_not_speech_gives_no_words(public, kind):
    """Even from a random model, which would write something for every frame."""
    model, rng = dalsegno.load(public("Wav2Vec2ForCTC")), np.random.default_rng(0)
    for seconds in (1, 2.5, 5, 33):
        assert model.transcribe(not_speech(kind, seconds, rng)) == ("", [], seconds)


def test_short_words_in_a_row_are_all_kept(real_data):
    paths = sorted((real_data("digits") / "audio").rglob("*.*"))[::24]
    words = [np.pad(read_audio(path, 16_000), (0, 8000)) for path in paths]
    kept = voice.speech_excerpts(words, 1 << 30, 1 << 30)
    assert sum(len(each.samples) for each in kept) > 0.98 * sum(map(len, words))


@pytest.mark.parametrize(
    ("tokens", "repeated"),
    [
        ([9, *[1] * 24], 23),
        ([9, *[1, 2] * 12], 22),
        ([9, *[*range(10, 30)] * 3], 40),
        ([*range(10, 30)] * 2, 0),
        ([9, *[1, 2] * 8], 0),
    ],
)
def test_a_loop_is_told_from_a_repetition(tokens, repeated):
    assert loop_length(tokens) == repeated


@pytest.mark.skipif(not has_int8_kernels(), reason="int8 needs an x86 processor")
def test_int8_is_near_fp32_for_each_row_whatever_its_neighbours():
    torch.manual_seed(0)
    linear, rows = torch.nn.Linear(256, 96).requires_grad_(False), torch.randn(3, 256)
    rows *= torch.tensor([[1], [1000], [0]])
    rounded = Int8Linear(linear.weight, linear.bias)
    errors = (rounded(rows) - linear(rows)).norm(dim=1) / linear(rows).norm(dim=1)
    assert errors.max() < 0.02
    assert torch.equal(rounded(rows)[:1], rounded(rows[:1]))


@pytest.mark.slow
def test_whisper_in_batches_writes_what_the_library_does(real_data, hub_model):
    transformers = pytest.importorskip("transformers")
    paths = sorted((real_data("read-speech") / "test" / "1688").iterdir())[:3]
    name, recordings = hub_model("openai/whisper-tiny"), [read_audio(p, 16_000) for p in paths]
    pipeline = transformers.pipeline("automatic-speech-recognition", name)
    for beam in (1, 3):
        transcriber = dalsegno.load(name).transcriber(
            precision="fp32", beam=beam, voice_filter=False
        )
        found = transcriber.transcribe_streams([[each] for each in recordings])
        expected = [pipeline(each, num_beams=beam)["text"].strip() for each in recordings]
        assert [(each.text, each.language) for each in found] == [(text, "en") for text in expected]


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
def test_music_between_sentences_adds_no_word(real_data, hub_model):
    folder, rng = real_data("read-speech"), np.random.default_rng(0)
    rows = list(csv.DictReader((folder / "test.csv").read_text().splitlines()))[:4]
    clips = [read_audio(folder / row["path"], 16_000) for row in rows]
    parts = [each for clip in clips for each in (clip, not_speech("melody", 20, rng))]
    edges = np.cumsum([len(part) / 16_000 for part in parts])
    model = dalsegno.load(hub_model("openai/whisper-tiny"))
    text, words, _ = model.transcriber().transcribe(np.concatenate(parts))
    said = " ".join(row["transcript"] for row in rows)
    assert jiwer.wer(normalized(said), normalized(text)) < 0.15
    for start, end in edges.reshape(-1, 2):
        assert not [word for word in words if word.end > start + 0.6 and word.start < end - 0.6]


@pytest.mark.slow
def test_speakers_are_in_the_text_the_subtitles_and_the_json(
    cli, public, tiny_run, clips, tmp_path
):
    pipeline, out = tmp_path / "pipeline", tmp_path / "out"
    parts = tiny_run("diarization/segmentation"), "--embedding", tiny_run("diarization/embedding")
    assert cli("diarization", "combine", *parts, "--out", pipeline).status == 0
    audio = tmp_path / "talk.wav"
    soundfile.write(audio, np.concatenate(list(clips.values()) * 4), 16_000)
    model = public("Wav2Vec2ForCTC")
    assert (
        cli("speech", "transcribe", model, audio, "--diarize", pipeline, "--out", out).status == 0
    )
    in_two_steps = ["--words", out, "--out", tmp_path / "turns"]
    assert cli("diarization", "run", pipeline, audio, *in_two_steps).status == 0
    for name in ("talk.txt", "talk.srt"):
        assert (out / name).read_text() == (tmp_path / "turns" / name).read_text()
    speaker = json.loads((out / "talk.json").read_text())["words"][0]["speaker"]
    assert (out / "talk.txt").read_text().startswith(f"{speaker}: ")
    assert f"<v {speaker}>" in (out / "talk.vtt").read_text()
