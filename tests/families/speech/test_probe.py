from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import dalsegno
from dalsegno.families.speech.models.base import untrained
from dalsegno.families.speech.models.probe.classes import ClassProbe
from dalsegno.families.speech.models.probe.lists import Labelled
from dalsegno.families.speech.models.probe.transcripts import TranscriptProbe, edit_distance


def labelled(labels, speakers=None):
    speakers = speakers or [None] * len(labels)
    return Labelled(Path("list.csv"), [SimpleNamespace(speaker=each) for each in speakers], labels)


def hidden_in_layer_1(codes, classes):
    """(frames, 3, classes) noise, in which only the middle layer tells the codes."""
    states = torch.randn(len(codes), 3, classes)
    states[:, 1] = 0.1 * states[:, 1] + torch.eye(classes)[codes]
    return states


def test_the_class_probe_finds_the_layer_that_knows():
    torch.manual_seed(0)
    codes = list(range(4)) * 15
    labels = [str(code) for code in codes]
    probe = ClassProbe(labelled(labels[:40]), labelled([*labels[40:-1], "unseen"]))
    pieces = [(number, hidden_in_layer_1([code] * 2, 4)) for number, code in enumerate(codes)]
    correct, _, weights = probe.score(reversed(pieces))
    assert correct == [1] * 19 + [0]
    assert weights[1] > 0.9


def test_the_ctc_probe_spells_from_the_layer_that_knows():
    torch.manual_seed(0)
    texts = ["abba", "a b", "baab", "bb a", "aab", "b ab"] * 8
    probe = TranscriptProbe(labelled(texts[:-2]), labelled(["aab", "b ac"]), epochs=25)
    paths = [[code for each in text for code in (" ab".index(each) + 1, 0)] for text in texts]
    edits, lengths, weights = probe.score(enumerate(hidden_in_layer_1(path, 4) for path in paths))
    assert (edits, lengths) == ([0, 1], [3, 4])  # the c
    assert weights[1] == max(weights)


def test_validation_holds_out_speakers_unless_they_are_the_classes():
    speakers = ["ann"] * 4 + ["bo"] * 4
    words = labelled(["yes", "no"] * 4, speakers)
    folds = ClassProbe(words, words).folds.tolist()
    assert folds in ([0] * 4 + [1] * 4, [1] * 4 + [0] * 4)
    voices = labelled(speakers, speakers)
    assert ClassProbe(voices, voices).folds.tolist() == [0, 1, 2, 3] * 2


@given(st.text("abc", max_size=7), st.text("abc", max_size=7))
def test_edit_distance_equals_its_definition(reference, hypothesis):
    @cache
    def plain(a, b):
        if not a or not b:
            return len(a + b)
        return min(plain(a[1:], b) + 1, plain(a, b[1:]) + 1, plain(a[1:], b[1:]) + (a[0] != b[0]))

    assert edit_distance(reference, hypothesis) == plain(reference, hypothesis)


def lists(folder):
    return ["--train", folder / "train.csv", "--test", folder / "test.csv"]


@pytest.mark.slow
def test_probing_is_repeatable_and_leaves_the_encoder_alone(cli, tiny_run, speech_data):
    run = tiny_run("speech/npc")  # its batch norms would show a pass in training mode
    result = cli("speech", "probe", run, *lists(speech_data), "--label", "Word", "--json").json
    assert result["filterbank_accuracy"] > 0.5  # chance is 0.25
    assert {"accuracy", "untrained_accuracy"} < set(result)
    assert (len(result["layer_weights"]), sum(result["layer_weights"])) == (5, pytest.approx(1))

    model = dalsegno.load(run).train()
    train, test = speech_data / "train.csv", speech_data / "test.csv"
    assert model.probe(train=train, test=test, label="word") == result
    torch.testing.assert_close(model.state_dict(), dalsegno.load(run).state_dict(), atol=0, rtol=0)
    assert all(parameter.grad is None for parameter in model.parameters())


@pytest.mark.parametrize("method", ["tera", "distiller", "hubert"])
def test_the_untrained_baseline_is_the_runs_own_start(tune, public, method):
    teacher = public("HubertForCTC")
    origin = teacher if method == "hubert" else None
    settings = {"train.seed": 3}
    if method == "distiller":
        settings |= {"teacher.name": str(teacher), "teacher.layers": [1, 2], "model.channels": 8}
    trained = dalsegno.load(tune(method, origin, settings))
    expected = dalsegno.load(tune(method, origin, settings | {"train.steps": 0}))
    start, whence = untrained(trained)
    before, wanted, after = (
        each.bare_encoder().state_dict() for each in (start, expected, trained)
    )
    torch.testing.assert_close(before, wanted, atol=0, rtol=0)
    assert any(not torch.equal(before[name], after[name]) for name in before)
    assert whence == {"tera": "random weights", "distiller": "the teacher's layers"}.get(
        method, str(teacher)
    )


def test_the_head_is_never_fitted_to_a_test_recording(cli, tiny_run, speech_data):
    both = ["--train", speech_data / "test.csv", "--test", speech_data / "test.csv"]
    result = cli("speech", "probe", tiny_run("speech/tera"), *both, "--label", "word")
    assert "all of its recordings are in the test list" in result.err


def test_transcripts_give_three_character_errors(cli, tiny_run, speech_data):
    options = ["--label", "transcript", "--ctc", "--epochs", "2"]
    result = cli("speech", "probe", tiny_run("speech/tera"), *lists(speech_data), *options)
    header, *rows, change, weights = result.out.splitlines()
    assert header.split() == ["features", "character", "error"]
    assert [row.split()[0] for row in rows] == ["encoder", "untrained", "filterbank"]
    assert weights.startswith("Layer weights")
    assert "95% interval" in change


@pytest.mark.parametrize(
    ("train", "label", "message"),
    [
        ("train.csv", "wrod", "Did you mean word?"),
        ("train.csv", "speaker", "none of its labels"),
        ("train", "word", "not a list with labels"),
        ("gone.csv", "word", "gone.csv"),
    ],
)
def test_unusable_labels_are_explained(cli, tiny_run, speech_data, train, label, message):
    arguments = ["--train", speech_data / train, "--test", speech_data / "test.csv"]
    result = cli("speech", "probe", tiny_run("speech/tera"), *arguments, "--label", label)
    assert (result.status, message in result.err) == (2, True)
