"""What `evaluate` says of a recogniser."""

import csv

import jiwer
import pytest

from dalsegno import Tally
from dalsegno.families.speech.evaluate.scoring import add_errors, explain_errors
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
