"""`speech align`, `speech prepare`, and training on long recordings, with a perfect model.

Each letter is a tone, and the model's outputs are replaced by reading those tones.
"""

import csv
import json

import numpy as np
import pytest
import soundfile
import torch

import dalsegno
from dalsegno import InputError
from dalsegno.families.speech.infer import preparation
from dalsegno.families.speech.models.ctc import CtcConfig, CtcRecognizer
from dalsegno.families.speech.models.transcribing import transcriber
from dalsegno.families.speech.models.transcribing.voice import speech_excerpts
from dalsegno.families.speech.recipes.ctc import Ctc
from dalsegno.media.transcripts.reading import read_transcript
from dalsegno.media.turns.subtitles import Cue, format_srt
from tests.families.speech.speaking import VOCABULARY, sentences, speak

HOP = 320


class Killed(BaseException):
    pass


@pytest.fixture
def model(tiny_run, monkeypatch):
    def read_tones(model, clips):
        frames = [clip[: len(clip) // HOP * HOP].reshape(-1, HOP) for clip in clips]
        tokens = [torch.fft.rfft(each).abs().argmax(-1).clamp(max=28) for each in frames]
        return [-20 * (1 - torch.eye(29)[each]) for each in tokens]

    def unfiltered(*arguments, voice_filter):
        return speech_excerpts(*arguments, voice_filter=False)

    encoder = dalsegno.load(tiny_run("speech/ctc")).config.encoder
    built = CtcRecognizer(CtcConfig(encoder=encoder, vocabulary=VOCABULARY))
    built.location = tiny_run("speech/ctc")
    assert built.hop == HOP
    monkeypatch.setattr(CtcRecognizer, "clip_log_probabilities", read_tones)
    monkeypatch.setattr(transcriber, "speech_excerpts", unfiltered)
    monkeypatch.setattr("dalsegno.engine.load.loading.load_model_of_kind", lambda *_, **__: built)
    return built


def record(path, lines):
    tokens, times = speak(lines)
    path.parent.mkdir(parents=True, exist_ok=True)
    tones = 0.3 * np.sin(2 * np.pi * tokens[:, None] * np.arange(HOP) / HOP)
    soundfile.write(path, tones.ravel(), 16_000)
    return times


def subtitle(path, lines, times, shift=0.0):
    cues = (
        Cue(a - 0.2 + shift, b + 0.2 + shift, text)
        for (a, b), text in zip(times, lines, strict=True)
    )
    path.write_text(format_srt(cues))


def rows(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def test_align_writes_the_texts_own_words(cli, model, tmp_path):
    said, (added,) = sentences(12), sentences(1, seed=1)
    times = record(tmp_path / "talk.wav", said)
    text = [f"{line.capitalize()}." for line in (*said[:4], added, *said[5:])]
    (tmp_path / "talk.txt").write_text(" ".join(text))
    assert (
        cli("speech", "align", model.location, tmp_path / "talk.wav", "--out", tmp_path).status == 0
    )
    words = json.loads((tmp_path / "talk.json").read_text())["words"]
    assert [each["word"] for each in words] == " ".join(text).split()
    assert [each["word"] for each in words if each["start"] is None] == text[4].split()
    cues = read_transcript((tmp_path / "talk.srt").read_bytes(), "talk.srt").cues
    assert [cue.text for cue in cues] == text[:4] + text[5:]
    assert np.array([cue[:2] for cue in cues]) == pytest.approx(np.array(times[:4] + times[5:]))


def test_align_names_a_recording_that_has_no_text(cli, model, tmp_path):
    record(tmp_path / "talk.wav", sentences(1))
    result = cli("speech", "align", model.location, tmp_path, "--out", tmp_path / "out")
    assert (result.status, "talk.wav has no text" in result.err) == (2, True)


@pytest.fixture
def corpus(tmp_path):
    """A talk with an untimed text, a film with late subtitles, a bare recording and three clips."""
    folder, said = tmp_path / "data", sentences(36)
    record(folder / "talk.wav", said[:12])
    (folder / "talk.txt").write_text("\n".join(said[:11]))
    subtitle(folder / "film.srt", said[12:22], record(folder / "film.wav", said[12:22]), shift=5)
    record(folder / "bare.wav", said[22:28])
    for number, text in enumerate([said[32], said[33], "<script>x</script> =1+1 all wrong here"]):
        record(folder / f"{number}.wav", [said[32 + number]])
        (folder / f"{number}.txt").write_text(text)
    return folder, said


@pytest.mark.slow
def test_prepare_gives_clips_that_say_their_text(cli, model, corpus, tmp_path):
    (folder, said), out = corpus, tmp_path / "out"
    assert (
        cli("speech", "prepare", model.location, folder, "--out", out, "--longest", 15).status == 0
    )
    sources = {row["transcript"]: row["source"] for row in rows(out / "clips.csv")}
    assert sources == {
        **dict.fromkeys(said[:11] + said[12:22], "aligned"),
        **dict.fromkeys(said[22:28], "model"),
        **dict.fromkeys(said[32:34], "given"),
    }
    assert {row["recognized"]: row["reason"] for row in rows(out / "rejected.csv")} == {
        said[11]: "speech that the text lacks",
        said[34]: "the text is not what is said",
    }
    page = (out / "report.html").read_text()
    assert ("<audio" in page, said[34] in page, "<script" in page) == (True, True, False)
    again = tmp_path / "again"
    assert cli("speech", "prepare", model.location, out / "clips.csv", "--out", again).status == 0
    assert {row["score"] for row in rows(again / "clips.csv")} == {"1.0"}
    assert [row["source"] for row in rows(again / "clips.csv")].count("model") == 6
    assert cli("speech", "prepare", model.location, folder, "--out", out).status == 2
    assert cli("speech", "prepare", model.location, folder, "--out", out, "--overwrite").status == 0


@pytest.mark.slow
def test_a_killed_job_continues(cli, model, corpus, tmp_path, monkeypatch):
    prepare, calls = preparation.prepare_recording, []

    def dying(*arguments):
        calls.append(arguments[1][0].name)
        if len(calls) == 5:
            raise Killed
        return prepare(*arguments)

    cli("speech", "prepare", model.location, corpus[0], "--out", tmp_path / "whole")
    monkeypatch.setattr(preparation, "prepare_recording", dying)
    with pytest.raises(Killed):
        cli("speech", "prepare", model.location, corpus[0], "--out", tmp_path / "out")
    assert (
        cli("speech", "prepare", model.location, corpus[0], "--out", tmp_path / "out").status == 0
    )
    assert (len(calls), len(set(calls))) == (7, 6)
    for name in ("clips.csv", "rejected.csv", "report.html"):
        assert (tmp_path / "out" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()


def test_training_cuts_long_texts_and_corrects_subtitles(model, corpus, settings, caplog):
    folder, said = corpus
    config = settings("ctc", "data.holdout=0", "data.speeds=[1]", data=folder).config
    facts = json.loads(json.dumps(Ctc.survey(config, model)))
    assert "film.srt is out of step" in caplog.text
    assert said[0].split()[0] not in str(facts["segments"])
    source = Ctc(config, facts).data("all")
    parts = [source.example(n, np.random.default_rng(0)) for n in range(len(source))][3:]
    assert sorted(each.label for each in parts) == sorted(said[:11] + said[12:22])
    assert all(model.transcribe(each.waveform).text == each.label for each in parts)


def test_training_samples_long_subtitles_and_refuses_those_of_another_recording(
    model, tmp_path, settings
):
    said = sentences(48)
    subtitle(tmp_path / "a.srt", said, record(tmp_path / "a.wav", said))
    config = settings("ctc", data=tmp_path).config
    assert Ctc.survey(config, model)["segments"] == {}
    subtitle(tmp_path / "b.srt", said[:9], record(tmp_path / "b.wav", sentences(9, seed=1)))
    with pytest.raises(InputError, match=r"b\.srt.*finds none of its text"):
        Ctc.survey(config, model)
