"""What `evaluate` says of a recogniser."""

import csv

import jiwer
import pytest

import dalsegno
from dalsegno import Tally
from dalsegno.families.speech.data.corpora import open_transcribed
from dalsegno.families.speech.data.segments import recording_key
from dalsegno.families.speech.evaluate.scoring import add_errors, explain_errors
from dalsegno.families.speech.models.whisper import Whisper
from dalsegno.media.transcripts.normalization import normalized


def scored(*pairs):
    tally = Tally()
    add_errors(tally, *zip(*pairs, strict=True))
    return tally


def test_edits_are_counted_by_kind_and_the_commonest_named():
    tally = scored(("the cat sat", "a cat sat down"), ("The end came.", "a end"))
    assert explain_errors(tally.columns) == {
        "substitutions": 2,
        "deletions": 1,
        "insertions": 1,
        "confusions": {"the -> a": 2, "* -> down": 1, "came -> *": 1},
    }


@pytest.mark.parametrize(
    ("reference", "hypothesis", "case", "punctuation"),
    [
        ("Yes, said Ann.", "Yes, said Ann.", 0, 0),
        ("Yes, said Ann.", "yes said ann", 2 / 3, 1),
        ("Yes, said Ann.", "Yes said, Anne.", 0, 2 / 3),
        ('He said "no". It cost 3,000.', "He said no. It cost 3,000!", 0, 1 / 2),
        ("你好，世界。", "你好，世界", None, 1 / 2),
        ("ONLY CAPITALS HERE", "Only capitals, here.", None, None),
        ("", "Thank you.", None, None),
    ],
)
def test_case_and_punctuation_are_scored_apart_where_the_reference_has_them(
    reference, hypothesis, case, punctuation
):
    means = scored((reference, hypothesis)).means()
    assert (means.get("case_error"), means.get("punctuation_error")) == (case, punctuation)


def test_two_models_are_paired_clip_by_clip(cli, public, speech_data, tmp_path):
    model, other = public("Wav2Vec2ForCTC"), public("HubertForCTC", initializer_range=0.1)
    command = ["evaluate", model, "--against", other, "--data", speech_data, "--out", tmp_path]
    result = cli(*command, "--json").json
    clips, speakers = (
        list(csv.DictReader((tmp_path / name).read_text().splitlines()))
        for name in ("clips.csv", "speakers.csv")
    )
    said = [row["reference"].lower() for row in clips]
    ours, theirs = (
        jiwer.process_words(said, [normalized(row[column]) for row in clips])
        for column in ("hypothesis", "hypothesis_against")
    )
    assert (result["wer"], result["wer_against"]) == pytest.approx((ours.wer, theirs.wer))
    assert result["wer_change"] == pytest.approx(ours.wer - theirs.wer)
    assert result["deletions"] == ours.deletions == sum(int(row["deletions"]) for row in clips)
    low, high = result["cer_change_interval"]
    assert low < result["cer_change"] < high
    assert sum(int(row["clips"]) for row in speakers) == len(clips) == result["examples"]
    assert "--overwrite" in cli(*command).err


def test_the_other_model_is_scored_on_the_clips_that_the_run_cut(
    public, tune, speech_data, monkeypatch
):
    def halved(config, _origin, columns):
        items = open_transcribed(config.data, "test", columns)
        return {
            recording_key([item], columns): [(0, 0.0, item.seconds / 2, 0, 9)] for item in items
        }

    monkeypatch.setattr("dalsegno.families.speech.recipes.ctc.find_segments", halved)
    start = public("Wav2Vec2ForCTC")
    run = tune("ctc", start, {"train.steps": 0})
    result = dalsegno.evaluate(run, against=start)
    assert result["cer_change"] == 0
    assert result["cer"] != dalsegno.evaluate(start, data=speech_data)["cer"]


@pytest.mark.parametrize("key", [{"task.language": "de"}, {"task.name": "translate"}])
def test_the_other_whisper_is_given_the_same_prompt(tune, key, monkeypatch):
    start = tune("whisper", None, {"train.steps": 0})
    run, prompts = tune("whisper", start, {"train.steps": 0, **key}), set()

    def write_nothing(_model, _encoded, rows):
        prompts.update(map(tuple, rows.tolist()))
        return [[] for _ in rows]

    monkeypatch.setattr(Whisper, "continuations", write_nothing)
    dalsegno.evaluate(run)
    alone = set(prompts)
    dalsegno.evaluate(run, against=start)
    assert prompts == alone


@pytest.mark.parametrize("method", ["ctc", "hubert"])
def test_a_start_with_another_task_is_not_offered_or_taken_for_comparison(
    cli, tiny_run, speech_data, tmp_path, method
):
    start = tiny_run("speech/classify")
    command = ["train", f"speech/{method}", "--size", "tiny", "--data", speech_data]
    assert "--against" not in cli(*command, "--from", start, "--out", tmp_path, "train.steps=1").out
    with pytest.raises(dalsegno.InputError, match="nothing can be paired"):
        dalsegno.evaluate(tmp_path, against=tiny_run("speech/tera"))


def test_a_start_with_the_same_task_is_offered_for_comparison(cli, public, speech_data, tmp_path):
    start = public("Wav2Vec2ForCTC")
    command = ["train", "speech/ctc", "--size", "tiny", "--data", speech_data, "--from", start]
    assert f"--against {start}" in cli(*command, "--out", tmp_path, "train.steps=1").out
