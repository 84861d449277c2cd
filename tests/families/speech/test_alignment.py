"""Alignment on made-up model outputs, whose true times are known."""

import itertools

import numpy as np
import pytest
import torch

from dalsegno.families.speech.data.vocabulary import Vocabulary
from dalsegno.families.speech.models.alignment import judging, words
from dalsegno.families.speech.models.alignment.cutting import cut_clips
from dalsegno.families.speech.models.alignment.emissions import CtcTokens, emissions_of_words
from dalsegno.families.speech.models.alignment.lattice import best_path
from dalsegno.families.speech.models.alignment.synchronizing import spoken_spans, synchronized
from dalsegno.families.speech.models.alignment.words import align
from dalsegno.families.speech.models.transcript import Word
from dalsegno.media.turns.subtitles import Cue
from tests.families.speech.speaking import FRAME, VOCABULARY, sentences, speak


def spoken(lines, **options):
    path, times = speak(lines, **options)
    scores = np.where(np.eye(len(VOCABULARY.tokens))[path], 0.0, -20.0)
    return CtcTokens(VOCABULARY).emissions([scores], FRAME), times


def by_line(alignment):
    return [list(own) for _, own in itertools.groupby(alignment.words, lambda word: word.line)]


def test_with_no_gaps_the_path_is_the_best_of_ctcs():
    """At a low temperature, torch's sum over all paths is that of the best one."""
    vocabulary, rng = Vocabulary(tokens=["<pad>", "a", "b", "c"]), np.random.default_rng(0)
    for text in (["ab", "ba"], ["aab"], ["c", "c", "ab"]):
        scores = rng.uniform(-9, 0, (9, 4))
        scores -= scores.max(1, keepdims=True)
        emissions = CtcTokens(vocabulary).emissions([scores], FRAME)
        spellings = list(map(emissions.spell, text))
        path = best_path(emissions, spellings, np.full(len(text) + 1, 1e3), flat_cost=1e3)
        scores[0, 0] = -1e3  # a leading blank would be a gap
        target = torch.tensor(vocabulary.encode("".join(text)))
        cold = 1e3 * torch.tensor(scores)
        best = torch.nn.functional.ctc_loss(cold, target, [9], [len(target)], reduction="sum")
        assert path.total == pytest.approx(float(best) / 1e4, abs=0.01)


@pytest.mark.parametrize("errors", [0, 0.2])
def test_missing_and_added_sentences_misplace_no_other(errors):
    said = sentences(40)
    emissions, times = spoken(said, errors=errors)
    kept = [n for n in range(40) if n not in (0, 7, 8, 20, 39)]
    text = [(said[n], times[n]) for n in kept]
    for place, added in zip((0, 6, 15, 38), sentences(4, seed=1), strict=True):
        text.insert(place, (added, None))
    alignment = align(emissions, [line for line, _ in text])
    for own, (_, span) in zip(by_line(alignment), text, strict=True):
        if span is None:
            assert {word.start for word in own} == {None}
        else:
            assert (own[0].start, own[-1].end) == pytest.approx(span, abs=0.25 if errors else 1e-6)
    powers = np.ones(2 * len(emissions))
    cuts = cut_clips(alignment, powers, longest=20)
    assert len(cuts) == len(kept)
    for cut, n in zip(cuts, kept, strict=True):
        assert " ".join(word.word for word in alignment.words[cut.first : cut.last]) == said[n]
        assert (cut.start, cut.end) == pytest.approx(times[n], abs=0.5)


def test_figures_abbreviations_and_marks_keep_their_spelling_and_get_times():
    said = ["eighteen thirty six was the year", "mister gray paid eight hundred pounds at the cafe"]
    emissions, times = spoken(said)
    text = ["1836 was the year —", "“ Mr. Gray paid £800 at the café.”"]
    first, second = by_line(align(emissions, text))
    assert [word.word for word in first + second] == " ".join(text).split()
    assert (first[0].start, first[-1].end) == pytest.approx(times[0])
    assert (second[0].start, second[-1].end) == pytest.approx(times[1])
    assert second[4].end - second[4].start > 1


def test_a_chapter_is_found_in_a_book_without_a_table_of_all_frames_and_words(monkeypatch):
    book, sizes = sentences(400), []
    emissions, times = spoken(sentences(30, seed=2) + book[200:210])
    monkeypatch.setattr(words, "_MOST_CELLS", 2_000_000)
    monkeypatch.setattr(words, "_EDGE_FRAMES", 500)

    def measured(part, spellings, tolls):
        sizes.append(len(part) * sum(2 * len(each) + 1 for each in spellings))
        return best_path(part, spellings, tolls)

    monkeypatch.setattr(words, "best_path", measured)
    spans = spoken_spans(align(emissions, book).words)
    assert spans == {200 + n: pytest.approx(span) for n, span in enumerate(times[30:])}
    assert max(sizes) <= 2_000_000


def test_a_text_that_repeats_and_has_no_sentences_is_cut_at_pauses():
    said = sentences(3) * 12
    emissions, times = spoken(said)
    alignment = align(emissions, [" ".join(said)])
    cuts = cut_clips(alignment, np.ones(2 * len(emissions)), longest=10)
    assert [cut.first for cut in cuts[1:]] == [cut.last for cut in cuts[:-1]]
    assert cuts[-1].last == len(alignment.words)
    assert all(cut.end - cut.start <= 10 for cut in cuts)
    assert all(any(0 <= start - cut.start <= 0.5 for start, _ in times) for cut in cuts)


def test_whispers_words_time_a_text_without_spaces():
    heard = [Word(each, n, n + 1, False) for n, each in enumerate("今日は飴です")]
    found = align(emissions_of_words(heard), ["「今日は、雨です。」"]).words
    assert [word.word for word in found] == ["「今", "日", "は、", "雨", "で", "す。」"]
    assert [word.start for word in found] == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    "wrong",
    [
        lambda time: time,
        lambda time: time + 1,
        lambda time: time * 25 / 23.976,
        lambda time: time * 1.02 + 30,
        lambda time: time + 8 * (time > 80),
    ],
)
def test_subtitles_go_back_to_their_speech(wrong):
    said = sentences(40)
    emissions, times = spoken(said)
    right = [
        Cue(start - 0.2, end + 0.2, text) for (start, end), text in zip(times, said, strict=True)
    ]
    cues = [
        Cue(
            wrong(cue.start),
            wrong(cue.start) + (wrong(1) - wrong(0)) * (cue.end - cue.start),
            cue.text,
        )
        for cue in right
    ]
    moved, done = synchronized(cues, spoken_spans(align(emissions, said).words), 1e3)
    assert np.array([cue[:2] for cue in moved]) == pytest.approx(
        np.array([cue[:2] for cue in right]), abs=0.1
    )
    assert (done is None) == (wrong(100) == 100)


def test_repeated_lines_that_a_model_wrote_once_move_no_cue():
    said = sentences(12)
    said[6:8] = said[4:6]
    _, times = spoken(said)
    cues = [Cue(*span, text) for span, text in zip(times, said, strict=True)]
    spans = {n: times[n - 2 * (n in (6, 7))] for n in range(12) if n not in (4, 5)}
    assert synchronized(cues, spans, 1e3)[1] is None


def test_subtitles_that_linger_are_in_step():
    said = sentences(20)
    emissions, times = spoken(said)
    cues = [
        Cue(start - 0.05, end + 0.7, text) for (start, end), text in zip(times, said, strict=True)
    ]
    assert synchronized(cues, spoken_spans(align(emissions, said).words), 1e3)[1] is None


def test_wrong_texts_are_set_aside_and_hard_speakers_are_not():
    said, others = sentences(30), sentences(30, seed=1)
    texts = {3: others[0], 25: others[1], 5: f"{said[5]} {others[2]}"}
    evidence = []
    for n, line in enumerate(said):
        emissions, _ = spoken([line, others[3]] if n == 7 else [line], errors=0.35 * (n >= 20))
        evidence.append(judging.weigh(emissions, texts.get(n, line), [said[n - 1], said[n - 2]]))
    verdicts = judging.verdicts(evidence, ["clear"] * 20 + ["hard"] * 10)
    expected = {3: judging.WRONG, 25: judging.WRONG, 5: judging.UNSPOKEN, 7: judging.UNWRITTEN}
    assert {n: each for n, each in enumerate(verdicts) if each} == expected
    assert judging.is_informative(evidence)
    deaf = [
        judging.weigh(spoken([a])[0], b, said[:3]) for a, b in zip(said[3:], others, strict=False)
    ]
    assert not judging.is_informative(deaf)
