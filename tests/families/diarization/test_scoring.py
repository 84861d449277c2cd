import re
import shutil
import subprocess
import sys
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dalsegno.families.diarization.evaluate.ranking import area_under_roc, equal_error_rate
from dalsegno.families.diarization.evaluate.scoring import score_files
from dalsegno.media.turns import spans
from dalsegno.media.turns.annotations import Turn, format_rttm
from dalsegno.media.turns.der import count_errors

REFERENCE = [Turn(0, 10, "A"), Turn(8, 15, "B")]
HYPOTHESIS = [Turn(0, 11, "x"), Turn(11, 16, "y")]


def write(path, **turns_by_recording):
    path.parent.mkdir(exist_ok=True)
    path.write_text(format_rttm(turns_by_recording))
    return path


def random_turns(rng, labels):
    times = {
        label: np.sort(rng.integers(0, 60_000, 2 * rng.integers(1, 6))) / 1000 for label in labels
    }
    return spans.as_turns(
        {label: spans.union(map(tuple, t.reshape(-1, 2).tolist())) for label, t in times.items()}
    )


def has_tied_pairings(shared):
    square = np.pad(shared, [(0, 5 - size) for size in shared.shape])
    pairings = {
        tuple((row, column) for row, column in enumerate(order) if square[row, column])
        for order in permutations(range(5))
    }
    totals = np.array([sum(square[pair] for pair in pairing) for pairing in pairings])
    return np.sum(totals > totals.max() - 1e-6) > 1


def test_a_worked_example():
    errors = count_errors(REFERENCE, HYPOTHESIS, [(0, 20)])
    assert errors[:4] == (17, 2, 1, 1)
    assert (errors.der, errors.jer) == pytest.approx((4 / 17, 0.29545), abs=1e-5)
    assert count_errors(REFERENCE, HYPOTHESIS, [(0, 20)], collar=0.25).der == pytest.approx(3 / 15)
    assert count_errors(REFERENCE, HYPOTHESIS, skip_overlap=True).der == pytest.approx(2 / 13)


def test_pairing_is_optimal_not_greedy():
    hypothesis = [Turn(0, 5, "x"), Turn(9, 13, "x"), Turn(5, 9, "y")]
    assert count_errors([Turn(0, 9, "A"), Turn(9, 13, "B")], hypothesis).der == pytest.approx(
        5 / 13
    )


def test_edge_cases():
    assert count_errors([], []).der == 0
    assert count_errors([], HYPOTHESIS).der == 1
    assert (count_errors(REFERENCE, []).der, count_errors(REFERENCE, []).jer) == (1, 1)
    assert count_errors([Turn(0, 6, "A"), Turn(4, 10, "A")], [Turn(0, 10, "x")])[:4] == (
        10,
        0,
        0,
        0,
    )


@settings(max_examples=100)
@given(
    seed=st.integers(0, 2**32),
    speakers=st.tuples(st.integers(1, 5), st.integers(0, 5)),
    collar=st.sampled_from([0, 0.1, 0.25]),
    skip_overlap=st.booleans(),
)
def test_it_equals_pyannote_metrics(seed, speakers, collar, skip_overlap):
    core = pytest.importorskip("pyannote.core")
    metrics = pytest.importorskip("pyannote.metrics.diarization")
    rng = np.random.default_rng(seed)
    turns = random_turns(rng, "ABCDE"[: speakers[0]]), random_turns(rng, "vwxyz"[: speakers[1]])
    regions = spans.covered(random_turns(rng, "ab"))
    annotations = [core.Annotation(), core.Annotation()]
    for annotation, own in zip(annotations, turns, strict=True):
        for track, turn in enumerate(own):
            annotation[core.Segment(turn.start, turn.end), track] = turn.label
    uem = core.Timeline([core.Segment(*region) for region in regions])
    options = {"collar": 2 * collar, "skip_overlap": skip_overlap}

    # The pairing rules differ only where some time is not scored.
    rule = {"map_on_scored": bool(collar or skip_overlap)}
    ours = count_errors(*turns, regions, collar=collar, skip_overlap=skip_overlap, **rule)
    theirs = metrics.DiarizationErrorRate(**options)(*annotations, uem=uem, detailed=True)
    names = ["total", "missed detection", "false alarm", "confusion", "diarization error rate"]
    assert [*ours[:4], ours.der] == pytest.approx([theirs[name] for name in names], abs=1e-6)
    if ours.speakers:
        jaccard = metrics.JaccardErrorRate(**options)
        reference, hypothesis = jaccard.uemify(*annotations, uem=uem, **options)
        if has_tied_pairings(reference * hypothesis):  # they take any, and we take the best
            assert ours.jer <= jaccard(*annotations, uem=uem) + 1e-9
        else:
            assert ours.jer == pytest.approx(jaccard(*annotations, uem=uem))


@pytest.mark.parametrize(("collar", "skip_overlap"), [(0, False), (0.25, False), (0.25, True)])
def test_it_equals_nist_md_eval(tmp_path, collar, skip_overlap):
    md_eval = shutil.which("md-eval.pl") or "/usr/lib/sctk/bin/md-eval.pl"
    if not Path(md_eval).exists():
        pytest.skip("NIST's md-eval.pl is not installed (Debian: sctk)")
    rng = np.random.default_rng(1)
    names = [f"talk{number}" for number in range(40)]
    reference = write(tmp_path / "ref.rttm", **{name: random_turns(rng, "ABC") for name in names})
    hypothesis = write(tmp_path / "hyp.rttm", **{name: random_turns(rng, "wxyz") for name in names})
    others = [";; NIST's other records"]
    for name in names:
        noscore, laugh, word = rng.uniform([5, 20, 19], [15, 22, 23])
        others += [
            f"SPKR-INFO {name} 1 <NA> <NA> <NA> unknown A <NA>",
            f"NOSCORE {name} 1 {noscore:.4f} 2 <NA> <NA> <NA> <NA>",
            f"NON-LEX {name} 1 {laugh:.4f} 0.7 <NA> laugh A <NA>",
            f"LEXEME {name} 1 {word:.4f} 0.4 yes lex A <NA>",
        ]
    reference.write_text("\n".join([*others, reference.read_text()]))
    uem = tmp_path / "all.uem"
    uem.write_text("".join(f"{name} 1 2 31\n{name} 1 35 58\n" for name in names))

    command = ["perl", md_eval, "-r", reference, "-s", hypothesis, "-u", uem, "-c", str(collar)]
    report = subprocess.check_output(command + ["-1"] * skip_overlap, text=True)
    titles = [
        "SCORED SPEAKER TIME",
        "MISSED SPEAKER TIME",
        "FALARM SPEAKER TIME",
        "SPEAKER ERROR TIME",
    ]
    theirs = [float(re.search(rf"{title} = *([\d.]+)", report)[1]) for title in titles]
    ours = score_files(reference, hypothesis, uem, collar=collar, skip_overlap=skip_overlap)
    parts = ["speech", "missed", "false_alarm", "confusion"]
    assert [ours[f"{part}_seconds"] for part in parts] == pytest.approx(theirs, abs=0.011)


def test_folders_are_scored_per_file_and_pooled_by_time(tmp_path, cli):
    reference = write(tmp_path / "ref.rttm", a=REFERENCE, b=[Turn(0, 3, "A")])
    write(tmp_path / "out/a.rttm", a=HYPOTHESIS)
    write(tmp_path / "out/b.rttm")
    result = cli("diarization", "score", reference, tmp_path / "out", "--json").json
    assert [result["files"][name]["der"] for name in "ab"] == pytest.approx([4 / 17, 1])
    assert (result["der"], result["jer"]) == pytest.approx(
        (7 / 20, (2 * 0.29545 + 1) / 3), abs=1e-5
    )
    assert re.search(
        r"all +20.00 s +35.00%", cli("diarization", "score", reference, tmp_path / "out").out
    )


def test_a_missing_hypothesis_is_missed_and_a_mistyped_id_is_refused(tmp_path, cli):
    reference = write(tmp_path / "ref.rttm", talk=REFERENCE, other=REFERENCE)
    result = cli(
        "diarization", "score", reference, write(tmp_path / "a.rttm", talk=REFERENCE), "--json"
    )
    assert result.json["missed"] == 0.5
    assert "other" in result.err
    result = cli("diarization", "score", reference, write(tmp_path / "b.rttm", tlak=REFERENCE))
    assert result.status == 2
    assert re.search("b.rttm, line 1: .*tlak.*Did you mean talk", result.err, re.DOTALL)
    (tmp_path / "a.uem").write_text("tlak 1 0 20")
    result = cli("diarization", "score", reference, reference, "--uem", tmp_path / "a.uem")
    assert "a.uem, line 1" in result.err
    assert cli("diarization", "score", reference, reference, "--collar=-1").status == 2


def test_an_empty_reference(tmp_path):
    empty = write(tmp_path / "empty.rttm")
    assert score_files(empty, write(tmp_path / "nothing.rttm"))["der"] == 0
    assert score_files(empty, write(tmp_path / "some.rttm", talk=HYPOTHESIS))["der"] == 1


def test_score_does_not_import_torch(tmp_path):
    path = str(write(tmp_path / "a.rttm", a=REFERENCE))
    code = (
        "import sys; from dalsegno.cli import run;"
        f"assert run(['diarization', 'score', {path!r}, {path!r}]) == 0;"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_meetings_baseline(real_data, tmp_path):
    folder = real_data("meetings")
    one = write(tmp_path / "one.rttm", tst00=[Turn(0, 30, "x")], tst01=[Turn(0, 30, "x")])
    result = score_files(folder / "test.rttm", one, folder / "test.uem")
    assert result["der"] == pytest.approx(1.020, abs=5e-4)


def test_equal_error_rate():
    is_same = np.array([False, False, True, True])
    assert equal_error_rate(np.array([0.1, 0.2, 0.8, 0.9]), is_same) == 0
    assert equal_error_rate(np.array([0.9, 0.8, 0.2, 0.1]), is_same) == 1
    assert equal_error_rate(np.zeros(4), is_same) == 0.5
    assert np.isnan(equal_error_rate(np.zeros(2), is_same[:2]))
    is_same = np.arange(40_000) % 4 == 0
    scores = np.random.default_rng(0).normal(2.0 * is_same)
    assert equal_error_rate(scores, is_same) == pytest.approx(0.1587, abs=0.005)  # one deviation


def test_auroc_is_the_chance_that_a_positive_scores_higher():
    rng = np.random.default_rng(0)
    is_positive = rng.random(200) < 0.3
    scores = rng.normal(is_positive).round(1)
    differences = scores[is_positive, None] - scores[~is_positive]
    assert area_under_roc(scores, is_positive) == pytest.approx(
        (np.sign(differences).mean() + 1) / 2
    )
