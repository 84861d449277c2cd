"""Subtitles and texts, as editors, recognisers and video sites save them."""

from collections import Counter
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dalsegno import InputError
from dalsegno.media.transcripts.languages import find_language, language_code, language_in_name
from dalsegno.media.transcripts.normalization import normalized, scored_characters, scored_words
from dalsegno.media.transcripts.reading import clean_transcript, read_transcript
from dalsegno.media.turns.subtitles import Cue, format_srt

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


def read(text, name="talk.srt"):
    return [cue[:3] for cue in read_transcript(text.encode(), name).cues]


def srt(*cues):
    times = [format_srt([Cue(start, end, "")]).split("\n")[1] for start, end, _ in cues]
    rows = enumerate(zip(times, cues, strict=True), 1)
    return "".join(f"{number}\n{time}\n{cue[2]}\n\n" for number, (time, cue) in rows)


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
    assert [cue[2] for cue in read(text)] == ["one two", "three four"]


@pytest.mark.parametrize(
    "timing", ["00:01:03,250 - 01:00:04,000", "00:01:03,250 --> soon", "0:09,0 --> 0:08,0"]
)
def test_bad_times_are_refused_by_line(timing):
    with pytest.raises(InputError, match="line 7"):
        read(SRT.replace("00:01:03,250 --> 01:00:04,000", timing))


TWO = [(0, 2, "a b"), (2, 4, "c d")]


@pytest.mark.parametrize(
    "shown",
    [
        [(0, 4, "a b"), (2, 4, "c d")],
        [(2, 4, "c d"), (0, 2, "a b")],
        [(0, 2, "a"), (0, 2, "b"), (2, 4, "c"), (2, 4, "d")],
        [(0, 2, "a b"), (0, 2, "a b"), (2, 4, "c d")],
        [(0, 1, "<u>a</u> b"), (1, 1.2, "a b"), (1.2, 2, "a <u>b</u>"), (2, 4, "c d")],
        [(0, 1, "a"), (1, 2, "a b"), (2, 3, "a b\nc"), (3, 4, "a b\nc d")],
        [(0, 2, ">> ANN: (sighs) a b"), (2, 4, "- c [door\nslams]\n- d ♪"), (4, 5, "(a bell)")],
        [(0, 2, "a\\Nb"), (2, 4, "\\h&rlm;c\u200f <ruby>d<rp>(</rp><rt>dee</rt></ruby>")],
        [(0, 2, "\x1b[32ma b\x1b[0m"), (2, 4, "c d\0")],
        [(0, 2, "Ann Lee: a b"), (2, 4, "Bo: c d")],
    ],
)
def test_what_is_shown_becomes_what_is_said(shown):
    assert read(srt(*shown)) == TWO


@pytest.mark.parametrize("rows", [2, 3, 4])
def test_roll_up_captions_give_each_line_once(rows):
    lines = ["one", "two", "three", "four", "five", "six"]
    shown = [(n, n + 1, "\n".join(lines[max(n + 1 - rows, 0) : n + 1])) for n in range(6)]
    assert read(srt(*shown)) == [(n, n + 1, line) for n, line in enumerate(lines)]


@pytest.mark.parametrize(
    "texts",
    [
        ["No.", "No.", "No.", "No."],
        ["I know", "I know that", "so"],
        ["He said: go", "at 10:30", "-5 degrees", "x < y and y > z", "AT&T &copy"],
        [
            "in that year (1836) and (as the old books have it) later",
            "(as it has been since the time of the kings):",
        ],
    ],
)
def test_speech_that_looks_like_a_fault_is_kept(texts):
    cues = [(n, n + 1, text) for n, text in enumerate(texts)]
    assert read(srt(*cues)) == cues


def test_a_name_is_the_speaker_and_what_is_removed_is_counted():
    text = srt((0, 2, "[SPEAKER_00]: a [hum]"), (2, 3, "<v Ann>b"), (3, 4, "A1: c\nB2: d"))
    found = read_transcript(text.encode(), "talk.srt")
    assert [(cue.speaker, cue.text) for cue in found.cues] == [
        *[("SPEAKER_00", "a"), ("Ann", "b"), (None, "c d")]
    ]
    assert found.removed == {"speakers' names": 3, "notes such as [music]": 1, "markup tags": 1}


def test_people_who_speak_at_once_share_a_cue():
    assert read(srt((0, 6, "a long remark"), (1, 2, "yes"))) == [(0, 6, "a long remark yes")]


def test_two_timelines_in_one_file_are_refused():
    with pytest.raises(InputError, match=r"line 10.*start again"):
        read(srt(*TWO, (0, 2, "e f"), (2, 4, "g h")))


def textgrid(**tiers):
    head = f'File type = "ooTextFile"\nObject class = "TextGrid"\n\n0\n4\n<exists>\n{len(tiers)}\n'
    for name, cues in tiers.items():
        head += f'"IntervalTier"\n"{name}"\n0\n4\n{len(cues)}\n'
        head += "".join(f'{start}\n{end}\n"{text}"\n' for start, end, text in cues)
    return head


ASS = """[Script Info]
ScriptType: v4.00+

[Events]
Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text
Dialogue: 0,0:00:00.00,0:00:02.00,Default,,0,0,0,,{\\i1}a\\Nb{check this}
Comment: 0,0:00:00.00,0:00:02.00,Default,,0,0,0,,unsure
Dialogue: 0,0:00:01.00,0:00:03.00,Signs,,0,0,0,,EXIT
Dialogue: 0,0:00:02.00,0:00:04.00,Default,,0,0,0,,c d
"""
TTML = """<tt xmlns="http://www.w3.org/ns/ttml" xmlns:ttp="http://www.w3.org/ns/ttml#parameter"
 ttp:tickRate="1000" ttp:frameRate="25" xml:lang="en"><body><div>
<p begin="0t" end="2000t">a<br/><span>b</span></p>
<div begin="1s"><p begin="25f" dur="2s">c
  d</p></div></div></body></tt>"""
EAF = """<ANNOTATION_DOCUMENT><TIME_ORDER>{}</TIME_ORDER><TIER TIER_ID="ref@A">{}</TIER>
<TIER TIER_ID="tx@A" PARENT_REF="ref@A">{}</TIER></ANNOTATION_DOCUMENT>""".format(
    "".join(f'<TIME_SLOT TIME_SLOT_ID="t{n}" TIME_VALUE="{2000 * n}"/>' for n in range(3)),
    "".join(
        f'<ANNOTATION><ALIGNABLE_ANNOTATION ANNOTATION_ID="a{n}" TIME_SLOT_REF1="t{n}" '
        f'TIME_SLOT_REF2="t{n + 1}"><ANNOTATION_VALUE>{n}</ANNOTATION_VALUE>'
        "</ALIGNABLE_ANNOTATION></ANNOTATION>"
        for n in range(2)
    ),
    "".join(
        f'<ANNOTATION><REF_ANNOTATION ANNOTATION_ID="b{n}" ANNOTATION_REF="a{n}">'
        f"<ANNOTATION_VALUE>{cue[2]}</ANNOTATION_VALUE></REF_ANNOTATION></ANNOTATION>"
        for n, cue in enumerate(TWO)
    ),
)
SEGMENT = "WEBVTT\nX-TIMESTAMP-MAP=MPEGTS:{},LOCAL:00:00:00.000\n\n00:00.000 --> 00:02.000\n{}\n"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.ass", ASS),
        ("a.ttml", TTML),
        ("a.eaf", EAF),
        ("a.TextGrid", textgrid(Mary=TWO, phones=[(0, 4, "AH")])),
        ("a.TextGrid", textgrid(Ann=TWO[:1], Bo=TWO[1:])),
        ("a.vtt", SEGMENT.format(900_000, "a b") + SEGMENT.format(1_080_000, "c d")),
        ("a.srt", srt(*TWO).replace("00:00:02,000", "00:00:01,1000")),
        ("a.txt", srt(*TWO)),
        ("a.txt", "0.000000\t2.000000\ta b\n2.000000\t4.000000\tc d\n"),
        ("a.txt", "[00:00.000 --> 00:02.000]  a b\n[00:02.000 --> 00:04.000]  c d\n"),
    ],
)
def test_each_format_gives_the_same_cues(name, text):
    assert read(text, name) == TWO


def test_a_tier_of_words_is_joined_at_its_pauses():
    words = [(0, 1, "a"), (1, 2, "b"), (2, 3, "sil"), (3, 4, "c")]
    assert read(textgrid(words=words), "a.textgrid") == [(0, 2, "a b"), (3, 4, "c")]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.textgrid", textgrid(Hindi=TWO, English=TWO), "which tier"),
        *[(f"a.{each}", "<no", "cannot be read") for each in ("ass", "ttml", "eaf", "textgrid")],
    ],
)
def test_a_file_in_doubt_is_refused(name, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text, name)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("0 16000 the kettle.", "the kettle."),
        ("0 4000 the\n4000 9000 kettle", "the kettle"),
        ("0:00\nthe\n0:04\nkettle", "the kettle"),
        ("Ann: one\nBo: two\nAnn: three", "one two three"),
        ("今日は\n晴れです", "今日は晴れです"),
        ("0 1 2 3", "0 1 2 3"),
        ("1914 1918 were the years", "1914 1918 were the years"),
        ("Note: (it is so) <unk> here (laughs).", "Note: (it is so) here."),
    ],
)
def test_untimed_text(text, said):
    assert read_transcript(text.encode(), "a.txt").text == said
    assert clean_transcript(said, Counter()) == said


@given(st.lists(st.tuples(st.integers(0, 400), st.integers(1, 99)), max_size=12))
def test_whatever_the_times_each_word_comes_once_in_cues_that_never_overlap(times):
    shown = [(start / 10, (start + span) / 10, f"w{n}x") for n, (start, span) in enumerate(times)]
    cues = read(srt(*sorted(shown)))
    assert sorted(" ".join(cue[2] for cue in cues).split()) == sorted(cue[2] for cue in shown)
    assert all(before[0] < before[1] <= after[0] for before, after in pairwise(cues))


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("“Don’t,” she said—'twenty-ONE'… ＡＢ", "don't she said twenty one ab"),
        ("你好， 世界。用 iPhone", "你好世界用iphone"),
        ("İstanbul güzel", "istanbul güzel"),
        ("IŞIK, Irmak", "ışık ırmak"),
        ("It is Erdoğan", "it is erdoğan"),
        ("น้ำเย็น ທຳ น\u0e4d\u0e49\u0e32", "น้ำเย็น ທຳ น้ำ"),
        ("वह घर गया | \u200fकल।", "वह घर गया कल"),
        ("안녕, 세상", "안녕 세상"),
    ],
)
def test_normalisation(text, plain):
    assert normalized(text) == normalized(plain) == plain


def test_scores_do_not_depend_on_spaces_where_a_script_has_none():
    assert scored_words("用iphone吧 ok") == ["用", "iphone", "吧", "ok"]
    assert scored_characters("สี ดำ") == "สีดำ"


def test_languages():
    names = ["Mandarin Chinese", "cmn", "zh_TW", "ger", "Français", "<|yue|>", "elvish tongue"]
    assert list(map(language_code, names)) == ["zh", "zh", "zh", "de", "fr", "yue", None]
    known = ["fi", "tl", "no", "nn", "jw", "he", "zh"]
    stated = ["fil", "Tagalog", "nb", "jv", "iw", "de"]
    assert [find_language(each, known) for each in stated] == ["tl", "tl", "no", "jw", "he", None]
    tags = [["raw", "fr"], ["en-US", "hi"], ["German"], ["transcript"], ["old"], ["auto"], ["v2"]]
    assert list(map(language_in_name, tags)) == ["fr", "en", "de", None, None, None, None]
