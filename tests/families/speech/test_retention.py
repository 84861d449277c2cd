"""Fine-tuning keeps what the starting model knew."""

import csv
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import dalsegno
from dalsegno import InputError
from dalsegno.engine.randomness import keyed_rng
from dalsegno.families.speech.data.clips import LabelledClip, batch_of_clips
from dalsegno.families.speech.data.ctc_targets import choose_vocabulary, style_classes, writable
from dalsegno.families.speech.data.replay import babble
from dalsegno.families.speech.data.vocabulary import Vocabulary
from dalsegno.families.speech.data.whisper_targets import (
    Label,
    Script,
    Segment,
    Window,
    cross_entropy,
)
from dalsegno.families.speech.models.languages import detect_language
from dalsegno.media.audio.files import write_audio
from dalsegno.nn.int8 import has_int8_kernels
from tests import processes
from tests.helpers import assert_same_result, interrupted_after, model_weights, rows_with

transformers = pytest.importorskip("transformers")

ENGLISH = Vocabulary.of_characters("ABCDEFGHIJKLMNOPQRSTUVWXYZ'")
BRIEF = {"validate.samples_every": None, "validate.max_examples": 2, "log.tensorboard": False}


def listing(folder, clips, *texts):
    with (folder / "list.csv").open("w", encoding="utf-8", newline="") as file:
        rows = [(path, texts[number % len(texts)]) for number, path in enumerate(clips)]
        csv.writer(file).writerows([("path", "transcript"), *rows])
    return folder / "list.csv"


@pytest.fixture
def other_speech(tmp_path):
    (folder := tmp_path / "other").mkdir()
    for number in range(5):
        write_audio(folder / f"{number}.flac", keyed_rng(number).normal(0, 0.1, 9000), 16_000)
    return folder


@pytest.fixture(scope="module")
def text(recipe):
    """Its tokens are bytes."""
    return recipe("whisper").model.text


@pytest.mark.parametrize(
    ("texts", "added"),
    [
        (["Testimony of J. Edgar—“Hoover”!"], ""),
        (["a café", *["tea"] * 30], ""),
        (["Übel, übel", "öl", "gut"], "ÖÜ"),
        (["it is 7", "it is late", "it is early"], ""),
        (["room 7", "room 10"], "017"),
    ],
)
def test_a_vocabulary_only_gains_what_transcripts_often_need(texts, added):
    assert choose_vocabulary(texts, ENGLISH).tokens == [*ENGLISH.tokens, *added]


def test_what_a_vocabulary_lacks_is_written_as_it_would_be_spoken():
    assert writable("“Don’t,” said twenty-one cafés.", ENGLISH) == "Don't said twenty one cafes"


def test_a_clip_with_a_figure_is_not_trained_on(public, tune, clips, tmp_path):
    data = listing(tmp_path, clips, "a e", "a 7", "e, i!")
    run = tune("ctc", public("Wav2Vec2ForCTC"), {"data.holdout": 0, "train.steps": 0}, data)
    assert "1 training clips have characters that the model cannot write (7)" in (
        (run / "train.log").read_text()
    )


def test_a_clip_with_a_figure_is_scored_and_not_called_unused(
    public, tune, clips, tmp_path, capsys
):
    run = tune("ctc", public("Wav2Vec2ForCTC"), {"train.steps": 0}, listing(tmp_path, clips, "a"))
    (other := tmp_path / "other").mkdir()
    data = listing(other, clips, "a e", "a 7", "e, i!")
    capsys.readouterr()
    assert dalsegno.evaluate(run, data=data)["examples"] == len(clips)
    assert "not used" not in capsys.readouterr().err


@pytest.mark.parametrize("architecture", ["Wav2Vec2ForCTC", "ParakeetForCTC"])
@pytest.mark.parametrize("transcript", ["Ae, Io!", "äe io"])
def test_step_0_writes_what_the_start_writes(
    public, tune, clips, tmp_path, architecture, transcript
):
    origin, data = public(architecture), listing(tmp_path, clips, transcript)
    keys = {"train.steps": 0, "lora": {"rank": 2, "modules": "all"}}
    run = tune("ctc", origin, keys, data)
    start, model = dalsegno.load(origin), dalsegno.load(run)
    expected = [start.transcribe(path).text for path in clips]
    assert [model.transcribe(path).text for path in clips] == expected
    vocabulary = model.config.vocabulary
    assert len(vocabulary.tokens) == 10 + ("ä" in transcript)
    out = dalsegno.export(run, out=tmp_path / "exported", format="transformers")
    tokenizer = transformers.AutoTokenizer.from_pretrained(out)
    written = writable(transcript, vocabulary)
    assert tokenizer.decode(vocabulary.encode(written)).lower() == written.lower()
    assert dalsegno.load(out).config.vocabulary.tokens == vocabulary.tokens


def test_a_plain_transcript_scores_no_case_and_no_punctuation():
    vocabulary = Vocabulary.of_characters("Aa,'")
    assert vocabulary.tokens[3:] == ["'", ",", "A", "a"]
    assert style_classes(vocabulary) == [0, 1, 2, 3, 0, 5, 5]


def test_a_space_after_the_last_word_costs_nothing(recipe):
    built = recipe("ctc")
    built.strength, vocabulary = 1.0, built.model.config.vocabulary
    (letter,), (space,), blank = vocabulary.spell("a"), vocabulary.spell(" "), built.model.blank

    def loss(*path):
        certain = 30.0 * torch.eye(len(vocabulary.tokens))[list(path)]
        clip = LabelledClip(np.zeros(80 + 320 * len(path), np.float32), "a", [letter])
        return built._loss(certain.log_softmax(1)[None], batch_of_clips([clip]))["ctc"].total

    assert max(loss(letter, space, blank), loss(letter, blank, blank), loss(letter)) < 1e-3
    assert min(loss(space, blank, blank), loss(space)) > 20


def test_single_words_are_also_shown_with_spaces(recipe, tmp_path):
    paths = [tmp_path / f"{number}.flac" for number in range(4)]
    for number, path in enumerate(paths):
        write_audio(path, keyed_rng(number).normal(0, 0.1, 6000), 16_000)
    source = recipe("ctc", "data.holdout=0", data=listing(tmp_path, paths, "a")).data("train")
    clips = [source.example(index, keyed_rng(index)) for index in range(4)]
    batches = [source.collate(clips, keyed_rng(seed)).clips for seed in range(60)]
    assert {label for batch in batches for label in batch.labels} == {"a", "a a", "a a a a"}
    assert all("".join(batch.labels).count("a") == 4 for batch in batches)


@given(st.lists(st.integers(1, 6000), min_size=1, max_size=3), st.integers(1, 9000))
@settings(max_examples=20, deadline=None)
def test_babble_comes_from_clips_of_any_length(lengths, samples):
    clips = [keyed_rng(each).normal(0, each % 2, each).astype(np.float32) for each in lengths]
    mixed = babble(clips, samples, keyed_rng(samples))
    assert (mixed.shape, mixed.dtype, np.isfinite(mixed).all()) == ((samples,), np.float32, True)


@pytest.mark.parametrize("method", ["ctc", pytest.param("whisper", marks=pytest.mark.slow)])
def test_a_run_that_replays_resumes_exactly_with_its_start_gone(
    public, tune, sample_data, other_speech, tmp_path, method
):
    model = public("Wav2Vec2ForCTC") if method == "ctc" else tune(method) / "model"
    origin = shutil.copytree(model, tmp_path / "origin")
    keys = {**BRIEF, "train.steps": 4, "log.every": 1, "retain.data": str(other_speech)}
    keys |= {"encoder.frozen_share": 0.5}
    job = {"size": "tiny", "data": sample_data("speech/ctc"), "overrides": keys}
    dalsegno.train(f"speech/{method}", out=tmp_path / "a", from_model=origin, **job)
    with interrupted_after(2):
        dalsegno.train(f"speech/{method}", out=tmp_path / "b", from_model=origin, **job)
    shutil.rmtree(origin)
    dalsegno.train(out=tmp_path / "b")
    assert_same_result(tmp_path / "a", tmp_path / "b")
    assert rows_with(tmp_path / "a", "train/replay_kl")
    if method == "ctc":  # a random Whisper writes nothing
        scores = [row["val/retain/cer"] for row in rows_with(tmp_path / "a", "val/retain/cer")]
        assert (len(scores), scores[0]) == (2, 0)  # the start labels it


@pytest.mark.skipif(not has_int8_kernels(), reason="int8 needs x86 with AVX2")
def test_frozen_layers_train_in_int8_and_resume_exactly_and_are_scored_in_fp32(
    public, sample_data, tmp_path, monkeypatch
):
    monkeypatch.setattr("torch.cpu._is_avx512_bf16_supported", lambda: False)
    keys = {**BRIEF, "train.steps": 4, "log.every": 1, "validate.every": 3, "lora.rank": 2}
    keys["encoder"] = {"frozen_share": 0.5, "dropout": 0, "layer_drop": 0, "mask_share": 0}
    job = {"size": "tiny", "data": sample_data("speech/ctc")}
    job["from_model"] = public("Wav2Vec2ForCTC", hidden_size=64, initializer_range=0.05)

    def train(name, precision):
        overrides = {**keys, "train.precision": precision}
        dalsegno.train("speech/ctc", out=tmp_path / name, overrides=overrides, **job)

    train("exact", "fp32")
    train("whole", "auto")
    with interrupted_after(2):
        train("resumed", "auto")
    train("resumed", "auto")
    assert_same_result(tmp_path / "whole", tmp_path / "resumed")
    exact, rounded = (
        {key: rows_with(tmp_path / name, key)[0][key] for key in ("train/ctc", "val/ctc")}
        for name in ("exact", "whole")
    )
    assert rounded["val/ctc"] == exact["val/ctc"]
    assert 0 < abs(rounded["train/ctc"] / exact["train/ctc"] - 1) < 0.01
    assert rows_with(tmp_path / "whole", "train/replay_kl")[0]["train/replay_kl"] < 1e-6


@pytest.mark.slow
def test_sharded_processes_are_held_to_the_same_start(public, sample_data, tmp_path):
    keys = {**BRIEF, "train.steps": 3, "log.every": 1, "log.level": "error"}
    keys["encoder"] = {"frozen_share": 0.5, "dropout": 0, "layer_drop": 0}
    job = {"target": "speech/ctc", "size": "tiny", "data": sample_data("speech/ctc")}
    job["from_model"] = public("Wav2Vec2ForCTC")
    jobs = [
        {**job, "out": tmp_path / name, "overrides": {**keys, "train.strategy": name}}
        for name in ("replicate", "fsdp")
    ]
    processes.run(*jobs, ranks=2)
    whole, sharded = ([r["train/replay_kl"] for r in rows_with(j["out"], "loss")] for j in jobs)
    assert whole[0] < 1e-6 < whole[-1]
    assert sharded == pytest.approx(whole, rel=1e-2, abs=1e-6)


def test_strength_holds_the_model_to_its_start_on_other_audio(public, tune):
    origin = public("Wav2Vec2ForCTC")
    audio = torch.from_numpy(keyed_rng(0).normal(0, 0.1, (2, 16_000))).float()
    keys = {"train.steps": 12, "encoder": {"dropout": 0, "layer_drop": 0, "frozen_share": 0.5}}

    def moved(strength):
        tuned = dalsegno.load(tune("ctc", origin, {**keys, "retain.strength": strength}))
        return (tuned.logits(audio) - dalsegno.load(origin).logits(audio)).norm()

    assert moved(10) < moved(0) / 2


def test_freezing_more_by_amendment_keeps_what_was_learned(public, tune):
    run = tune("ctc", public("Wav2Vec2ForCTC"), {"encoder.layer_drop": 0})
    name = "encoder.network.encoder.layers.0.attention.q_proj.weight"
    learned = model_weights(run)[name].clone()
    dalsegno.train(out=run, overrides={"train.steps": 2, "encoder.frozen_share": 0.5}, amend=True)
    assert torch.equal(model_weights(run)[name], learned)


def test_retain_data_needs_a_start_that_transcribes(public, tune, other_speech):
    with pytest.raises(InputError, match="does not begin with a model that transcribes"):
        tune("ctc", public("HubertModel"), {"retain.data": str(other_speech)})


@given(st.lists(st.sampled_from(["A B", "I'M", "Ja, so.", "a, b", "你好"]), max_size=3), st.data())
@settings(max_examples=40, deadline=None)
def test_restyling_changes_only_case_and_marks_and_the_labels_follow(text, transcripts, data):
    segments = [Segment(each, at, at + 1) for at, each in enumerate(transcripts)]
    window = Window(text.prompt("en", "transcribe"), segments, data.draw(st.booleans()))
    script = Script(text, window, restyles=True)
    rng = keyed_rng(data.draw(st.integers(0, 99)))
    scores = torch.from_numpy(rng.normal(0, 1, (len(script.tokens()), 600)))
    scores[:, list(text.marks)] += torch.from_numpy(rng.normal(2, 4, (len(scores), 1)))
    script.restyle(scores.log_softmax(1))
    tokens, labels = script.tokens(), script.labels()
    following = [*tokens[1:], text.end] if segments else [text.no_speech, *tokens[2:], text.end]
    for label, token in zip(labels, following, strict=True):
        assert not label.allowed or token in (*label.allowed, *label.free)
    written = text.decode(tokens)
    assert [*filter(str.isalpha, written.lower())] == [
        *filter(str.isalpha, "".join(transcripts).lower())
    ]
    assert written.count("Ja, so.") == transcripts.count("Ja, so.")


def test_the_start_keeps_its_odds_in_what_a_label_leaves_open():
    start = torch.tensor([[0.1, 0.3, 0.1, 0.5]] * 4).log()
    own = torch.randn(4, 4).log_softmax(1)
    labels = [Label([0, 1], free=[2]), Label([0], free=[3]), Label([3]), Label()]
    wanted = [[5 / 24, 15 / 24, 1 / 6, 0], [3 / 8, 0, 0, 5 / 8], [0, 0, 0, 1], [0, 0, 0, 0]]
    expected = -(torch.tensor(wanted) * own).sum()
    torch.testing.assert_close(cross_entropy(own, labels, start), expected)


@given(st.integers(0, 1000))
def test_a_mark_beats_the_right_word_where_the_start_would_write_it(seed):
    start = torch.from_numpy(keyed_rng(seed).normal(size=(1, 6))).log_softmax(1)
    own = torch.zeros_like(start, requires_grad=True)
    cross_entropy(own, [Label([0], free=[1, 2])], start).backward()
    assert own.grad.argmin() == (start.argmax() if start.argmax() in (1, 2) else 0)


def test_only_a_key_fixes_the_language_of_the_tuned_model(recipe):
    assert recipe("whisper").model.language is None
    assert recipe("whisper", "task.language=French").model.language == "French"


def test_translation_is_learned_from_its_own_column(recipe, clips, tmp_path):
    rows = "".join(f"{path},oui,yes\n" for path in clips)
    (tmp_path / "list.csv").write_text(f"path,sentence,translation\n{rows}")
    source = recipe("whisper", "task.name=translate", data=tmp_path / "list.csv").data("train")
    assert source.example(0, keyed_rng(0)).label == "yes"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("names", "language"),
    [
        (["accented"], "en"),
        (["digits/words"], "en"),
        (["german"], "de"),
        (["german", "prose"], None),
    ],
)
def test_whisper_tiny_finds_the_language_of_a_corpus(real_data, hub_model, recipe, names, language):
    mix = ", ".join(f"{{path: {real_data(name.split('/')[0]).parent / name}}}" for name in names)
    corpus = recipe("whisper", f"data.mix=[{mix}]", data=None).data("train").corpus
    model = dalsegno.load(hub_model("openai/whisper-tiny"))
    assert detect_language(model, corpus, ("transcript",)) == language


@pytest.mark.parametrize("method", ["ctc", "whisper"])
def test_dropout_can_be_set_in_a_starting_model(tune, tiny_run, method):
    start = tiny_run(f"speech/{method}")
    runs = [tune(method, start, {"encoder.dropout": each}) for each in (0, 0.5)]
    without, with_dropout = (rows_with(run, "loss")[0]["loss"] for run in runs)
    assert without != with_dropout
