"""Timed words become cues that follow the usual rules, and that another library reads back."""

from itertools import pairwise

import pysubs2
from hypothesis import given
from hypothesis import strategies as st

from dalsegno.media.turns.subtitles import Cue, cues_of, format_srt, format_vtt
from dalsegno.media.turns.words import Remark, Said

WORDS = st.tuples(
    st.text("ab語,.", min_size=1, max_size=9) | st.just("x" * 100),
    st.sampled_from([" ", ""]),
    st.sampled_from([-0.1, 0, 0.1, 2]),
    st.sampled_from([0, 0.3, 9]),
)


@given(st.lists(WORDS, max_size=30), st.sampled_from([None, "SPEAKER_00"]))
def test_the_rules_hold_for_any_words(drawn, speaker):
    words, now = [], 0
    for text, space, pause, length in drawn:
        start = max(now + pause, 0)
        words.append(Said(space + text, start, now := start + length))
    cues = pysubs2.SSAFile.from_string(format_srt(cues_of([Remark(speaker, words)])), "srt")
    lines = [cue.plaintext.split("\n") for cue in cues]
    assert all(len(own) <= 2 and all(0 < len(line) <= 42 for line in own) for own in lines)
    assert all(cue.start < cue.end for cue in cues)
    assert all(before.end <= after.start for before, after in pairwise(cues))
    shown = "".join(cue.plaintext.removeprefix(f"{speaker}: ") for cue in cues)
    assert "".join(shown.split()) == "".join(text for text, *_ in drawn)


def test_cues_and_lines_break_at_phrases():
    text = (
        "One was a cheque for £800 on his bankers, the other an order to Mr. Bell of Newport "
        "requesting the surrender of a deed. It was refused."
    )
    words = [Said(f" {word}", at / 4, (at + 1) / 4) for at, word in enumerate(text.split())]
    assert [cue.text for cue in cues_of([Remark(None, words)])] == [
        "One was a cheque for £800 on his bankers,",
        "the other an order to Mr. Bell of Newport\nrequesting the surrender of a deed.",
        "It was refused.",
    ]


def test_text_stays_text_in_webvtt():
    written = format_vtt([Cue(1, 3661.5, "a <b> & c\n\n--> d", speaker="A>B")])
    assert written.splitlines() == [
        "WEBVTT",
        "",
        "00:00:01.000 --> 01:01:01.500",
        "<v A&gt;B>a &lt;b&gt; &amp; c",
        "--&gt; d",
    ]
