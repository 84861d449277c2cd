"""The timed formats, each parsed to cues that still have their markup and their line breaks."""

import re
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any
from xml.etree import ElementTree

from dalsegno.errors import InputError
from dalsegno.media.transcripts.subrip import parse_subrip
from dalsegno.media.transcripts.tiers import parse_elan, parse_textgrid
from dalsegno.media.turns.subtitles import Cue

_TTML = "http://www.w3.org/ns/ttml"
_DRAFT_TTML = re.compile(r"http://www\.w3\.org/2006/(?:04|10)/ttaf1")
_SIGN_STYLE = re.compile(r"(?<![a-z])signs?(?![a-z])", re.I)


def parse_timed(text: str, path: str, suffix: str) -> list[Cue]:
    """`suffix` is one of `TIMED_SUFFIXES`."""
    try:
        cues = _PARSERS[suffix](text, path)
    except InputError:
        raise
    except Exception as error:  # each library fails in its own ways on a damaged file
        raise InputError(
            f"it cannot be read as a {suffix} file ({error})",
            path=path,
            remedy="Save it again from the program that made it, or as SRT.",
        ) from error
    for cue in cues:
        if not 0 <= cue.start <= cue.end < float("inf"):
            raise InputError(
                f"a cue starts at {cue.start:g} s and ends at {cue.end:g} s",
                path=path,
                line=cue.line,
                remedy="Correct its times.",
            )
    return cues


def _parse_substation(text: str, path: str) -> list[Cue]:
    import pysubs2

    events = pysubs2.SSAFile.from_string(text, "ssa" if "[V4 Styles]" in text else "ass").events
    if not events and "[events]" not in text.lower():
        raise ValueError("it has no [Events]")
    return [
        Cue(
            event.start / 1000,
            event.end / 1000,
            # Braces hold styling or an editor's remark. Styling stays, as it marks highlights.
            "" if _SIGN_STYLE.search(event.style) else re.sub(r"\{(?!\\)[^{}]*\}", "", event.text),
            speaker=event.name.strip() or None,
        )
        for event in events
        if event.is_text
    ]


def _parse_ttml(text: str, path: str) -> list[Cue]:
    """pysubs2 reads neither ticks, frames nor `dur`, and skips a nested `div` in silence."""
    from ttconv import model
    from ttconv.imsc.reader import to_model

    def text_of(element: Any) -> str:
        if isinstance(element, model.Text):
            return re.sub(r"\s+", " ", element.get_text())
        if isinstance(element, model.Rt | model.Rp | model.Rtc):
            return ""
        return "\n" if isinstance(element, model.Br) else "".join(map(text_of, element))

    def cues_in(element: Any, origin: Fraction, limit: Fraction | None) -> Iterator[Cue]:
        start = origin + (element.get_begin() or 0)
        end = limit if element.get_end() is None else origin + element.get_end()
        if not isinstance(element, model.P):
            yield from (cue for child in element for cue in cues_in(child, start, end))
        elif end is not None:
            spans = [each for each in element if text_of(each).strip()]
            delay = min((each.get_begin() or 0 for each in spans), default=0)
            yield Cue(float(start + delay), float(end), text_of(element))
        elif text_of(element).strip():
            raise ValueError(f"{text_of(element).strip()[:40]!r} has no end")

    root = ElementTree.fromstring(_DRAFT_TTML.sub(_TTML, text.lstrip()))
    document = to_model(ElementTree.ElementTree(root))
    if document is None:
        raise ValueError("its root is not <tt>")
    body = document.get_body()
    return [] if body is None else list(cues_in(body, Fraction(0), None))


_PARSERS: dict[str, Callable[[str, str], list[Cue]]] = {
    ".srt": parse_subrip,
    ".vtt": parse_subrip,
    ".ass": _parse_substation,
    ".ssa": _parse_substation,
    ".ttml": _parse_ttml,
    ".dfxp": _parse_ttml,
    ".eaf": parse_elan,
    ".textgrid": parse_textgrid,
}
TIMED_SUFFIXES = tuple(_PARSERS)
