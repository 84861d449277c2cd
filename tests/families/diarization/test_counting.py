"""VBx, the PLDA, pieces, and the number of speakers."""

import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage

from benchmarks import x_vectors
from dalsegno.families.diarization.config.thresholds import Thresholds
from dalsegno.families.diarization.models.analysis import PieceAnalysis
from dalsegno.families.diarization.models.clustering import vbx
from dalsegno.families.diarization.models.clustering.agglomerative import (
    SpeakerCount,
    means_by_label,
    units,
)
from dalsegno.families.diarization.models.clustering.counting import Voices
from dalsegno.families.diarization.models.clustering.plda import Plda
from dalsegno.families.diarization.models.pieces import find_pieces, read_pieces
from dalsegno.families.diarization.models.windows import Windows
from dalsegno.families.diarization.networks.frames import Frames
from dalsegno.media.problems import Problems
from dalsegno.media.turns.annotations import Turn, read_rttm
from dalsegno.media.turns.der import count_errors

WINDOWS = Windows(160_000, Frames(270, 991), 4)
TURNS = [Turn(1, 9, "b"), Turn(7.5, 14, "a"), Turn(16, 22, "c"), Turn(22.5, 30, "b")]


def talk(pieces, speakers=4):
    """Turns of four pieces, by speakers who each have three tones of voice."""
    rng = np.random.default_rng(0)
    voices, tones = (units(rng.normal(size=(count, 128))) for count in (speakers, 3 * speakers))
    who = np.arange(pieces) // 4 % speakers
    tone = 3 * who + np.repeat(rng.integers(3, size=pieces // 4), 4)
    noise = units(rng.normal(size=(pieces, 128)))
    return Voices(voices[who] + 0.5 * tones[tone] + 0.7 * noise, np.full(pieces, 1.5)), who


def test_the_count_does_not_grow_with_length_as_plain_vbxs_does():
    for pieces in (32, 1200):
        voices, who = talk(pieces)
        labels = voices.cluster(Thresholds(), SpeakerCount(), None)
        assert len(set(zip(labels, who, strict=True))) == labels.max() + 1 == 4
    plain = Thresholds().changed(same_speaker=None, clustering=0.85)
    assert voices.cluster(plain, SpeakerCount(), None).max() + 1 > 4
    assert (
        voices.cluster(
            plain.changed(same_speaker=Thresholds().same_speaker), SpeakerCount(), None
        ).max()
        + 1
        == 4
    )


@pytest.mark.parametrize("wanted", [1, 3, 5, 32, 40])
def test_a_count_that_is_given_is_met_while_there_are_pieces(wanted):
    labels = talk(32)[0].cluster(Thresholds(), SpeakerCount(wanted, wanted), None)
    assert len(set(labels)) == min(wanted, 32)


def test_vbx_gives_its_authors_result_on_their_meeting(real_data):
    folder = real_data("x-vectors")
    stored = np.load(folder / "ES2005a_xvectors.npz")
    features = (stored["lda"] - stored["plda_mean"]) @ stored["plda_transform"].T
    start = fcluster(linkage(stored["lda"], "average", "cosine"), 0.6, "distance")
    observations = vbx.Observations(features, stored["plda_psi"], np.ones(len(features)))
    labels = vbx.refine(observations, start, fa=0.3, fb=17, loop=0.99).argmax(1)
    starts, ends = stored["times"].T
    middles = (starts[1:] + ends[:-1]) / 2
    edges = np.maximum(starts, [0, *middles]), np.minimum(ends, [*middles, np.inf])
    found = [Turn(start, end, str(label)) for start, end, label in zip(*edges, labels, strict=True)]
    theirs = read_rttm(folder / "ES2005a.vbx.rttm", Problems())["ES2005a"].turns
    assert len(set(labels)) == 5
    assert count_errors(theirs, found).der < 0.005


def test_the_usual_settings_find_that_meetings_four_speakers(real_data):
    for _, speakers, der in x_vectors.scores(real_data("x-vectors"), SpeakerCount()):
        assert speakers == 4 and der < 0.071  # VBx's authors publish 5 and 0.0706


@pytest.mark.parametrize(("in_a_row", "expected"), [(False, 4), (True, 5)])
def test_scattered_noises_are_no_speaker_but_a_guest_is(in_a_row, expected):
    voices, _ = talk(400)
    rows = 100 + np.arange(16) * (1 if in_a_row else 16)
    voices.vectors[rows] = np.eye(128)[0] + 0.03 * np.random.default_rng(1).normal(size=(16, 128))
    assert voices.cluster(Thresholds(), SpeakerCount(), None).max() + 1 == expected


def test_one_speaker_more_is_the_brief_one_and_not_half_of_a_talkative_one():
    voices, _ = talk(400)
    voices.vectors[100:103] = np.eye(128)[0]
    assert voices.cluster(Thresholds(), SpeakerCount(), None).max() + 1 == 4
    labels = voices.cluster(Thresholds(), SpeakerCount(5, 5), None)
    assert np.flatnonzero(labels == labels[100]).tolist() == [100, 101, 102]


def test_a_fitted_plda_whitens_each_speakers_vectors():
    rng = np.random.default_rng(0)
    speakers = np.repeat(np.arange(200), 20)
    vectors = rng.normal(size=(200, 8))[speakers] + rng.normal(size=(4000, 8)) * np.arange(1, 9) / 8
    features, between = Plda.fit(vectors + 5, speakers).project(vectors + 5)
    means = means_by_label(features, speakers)
    np.testing.assert_allclose(np.cov((features - means[speakers]).T), np.eye(8), atol=0.1)
    assert between[0] > 10 * between[-1]
    np.testing.assert_allclose(means.var(0), between, rtol=0.15)


def hear(merged=False):
    """Windows in which the speakers change places, or in which nobody is told apart."""
    rng, speaking = np.random.default_rng(0), []
    for start in np.arange(0, 20.1, 2.5):
        local = [Turn(turn.start - start, turn.end - start, turn.label) for turn in TURNS]
        activity = WINDOWS.frames.activity(local, "abc", 589)
        speaking.append((np.sort(activity) if merged else activity[:, rng.permutation(3)]) > 0)
    return np.stack(speaking)


@pytest.mark.parametrize("merged", [False, True])
def test_pieces_hold_one_voice_and_give_the_turns_back(merged):
    is_speaking = hear(merged)
    pieces = find_pieces(is_speaking, WINDOWS)
    clock = np.arange(30 * 16_000, dtype=np.float32) / 16_000
    vectors = []
    for times in read_pieces(clock, pieces, WINDOWS):
        inner = times[600:-600, None]
        is_in = (inner >= [turn.start for turn in TURNS]) & (inner <= [turn.end for turn in TURNS])
        (own,) = {turn.label for turn, hit in zip(TURNS, is_in.any(0), strict=True) if hit}
        assert len(times) <= 2.02 * 16_000
        vectors.append(np.eye(16)["abc".index(own)])
    analysis = PieceAnalysis(WINDOWS, 30, is_speaking, pieces, np.array(vectors))
    found = analysis.diarize(analysis.assign(Thresholds(), SpeakerCount(), None))
    assert [vector.argmax() for vector in found.vectors.values()] == [1, 0, 2]
    assert count_errors(TURNS, found.turns).der < (0.06 if merged else 0.01)
