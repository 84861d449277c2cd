"""SRT and WebVTT, as editors and video sites save them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dalsegno import InputError
from dalsegno.media.turns.subtitles import Cue, format_srt, parse_cues

SRT = """1
00:00:01,000 --> 00:00:02,500
Good morning,
all of you

2
00:01:03,250 --> 01:00:04,000
42
"""
VTT = """WEBVTT - a title
Kind: captions

NOTE recorded in
the morning

opening
00:01.000 --> 00:02.500 align:start position:0%
<v Ann>Good <i>morning</i>,</v>
all&nbsp;of you

NOTE unsure

answer
01:03.250 --> 01:00:04.000
<c.loud>42</c>
"""


def read(text):
    return [cue[:3] for cue in parse_cues(text, "talk.srt")]


@pytest.mark.parametrize(
    "text",
    [
        SRT,
        VTT,
        SRT.replace("\n", "\r\n"),
        SRT.replace("\n", "\n\n"),
        SRT.replace("\n\n", "\n"),
        SRT.replace(",000", ".0").replace(" --> ", "-->"),
        SRT.replace("1\n", "", 1).replace("\n2\n", "\n"),
        "A title\n\n" + SRT.replace("Good", '{\\an8}<font color="red">Good</font>'),
    ],
)
def test_each_way_of_saving_gives_the_same_cues(text):
    assert read(text) == [(1, 2.5, "Good morning, all of you"), (63.25, 3604, "42")]


def test_scrolling_captions_give_each_word_once():
    text = (
        "WEBVTT\n\n00:00.000 --> 00:02.000\n \none<00:00:00.500><c> two</c>\n\n"
        "00:02.000 --> 00:02.010\none two\n \n\n"
        "00:02.010 --> 00:04.000\none two\nthree<00:00:03.000><c> four</c>\n"
    )
    assert [cue[2] for cue in read(text)] == ["one two", "", "three four"]


@pytest.mark.parametrize(
    "timing", ["00:01:03,250 - 01:00:04,000", "00:01:03,250 --> soon", "0:09,0 --> 0:08,0"]
)
def test_bad_times_are_refused_by_line(timing):
    with pytest.raises(InputError, match="line 7"):
        read(SRT.replace("00:01:03,250 --> 01:00:04,000", timing))


@given(
    st.lists(st.tuples(st.integers(0, 10**7), st.from_regex(r"[a-z0-9语]{1,5}", fullmatch=True)))
)
def test_written_cues_read_back(rows):
    cues = [Cue(start / 1000, start / 1000 + 1, text) for start, text in rows]
    assert read(format_srt(cues)) == [pytest.approx(cue[:3]) for cue in cues]
