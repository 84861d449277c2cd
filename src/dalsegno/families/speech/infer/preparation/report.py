"""A page that plays the worst clips, beside their text and what the model wrote."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.resources import files
from typing import Any, NamedTuple

import jinja2
import soundfile

from dalsegno.data.audio import Recording
from dalsegno.data.item import Item
from dalsegno.errors import InputError
from dalsegno.families.speech.infer.preparation.clips import OUTSIDE, Clip
from dalsegno.families.speech.models.alignment.judging import UNSPOKEN
from dalsegno.families.speech.networks.features import SAMPLE_RATE

_CLIPS_SHOWN = 20
_MOST_SECONDS_PLAYED = 30


class Row(NamedTuple):
    item: Item
    clip: Clip

    @property
    def recording(self) -> Recording:
        times = {"start": self.clip.start, "end": self.clip.end}
        return Recording(replace(self.item, **times, frames=None, rate=None))  # type: ignore[arg-type]

    @property
    def seconds(self) -> float:
        start, end = self.clip.start, self.clip.end
        return self.recording.info.seconds if start is None or end is None else end - start


def format_report(
    summary: Mapping[str, Any],
    kept: Sequence[Row],
    rejected: Sequence[Row],
    problems: Sequence[InputError],
) -> bytes:
    def worst(rows: Sequence[Row]) -> list[Row]:
        return sorted(rows, key=lambda row: row.clip.score or 0)[:_CLIPS_SHOWN]

    reasons = dict.fromkeys(row.clip.fault for row in rejected)
    sections = {
        f"Set aside: {reason}": worst([row for row in rejected if row.clip.fault == reason])
        for reason in reasons
    }
    sections["Kept, with the lowest scores"] = worst([r for r in kept if r.clip.source != "model"])
    sections["Model-labelled, the least sure"] = worst(
        [r for r in kept if r.clip.source == "model"]
    )
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    template = environment.from_string((files(__package__) / "report.html").read_text("utf-8"))
    style = (files("dalsegno") / "reporting" / "style.css").read_text("utf-8")
    page = template.render(
        summary=summary, sections=sections, problems=problems, sound=_sound, style=style
    )
    return page.encode(errors="backslashreplace")


def _sound(row: Row) -> str | None:
    """A data URL, unless the row is text that has no place in the audio."""
    if row.clip.fault == OUTSIDE or (row.clip.fault == UNSPOKEN and row.clip.score is None):
        return None
    recording, encoded = row.recording, io.BytesIO()
    length = min(recording.info.length(SAMPLE_RATE), _MOST_SECONDS_PLAYED * SAMPLE_RATE)
    samples = recording.read_crop(SAMPLE_RATE, 0, max(length, 1))
    soundfile.write(encoded, samples.clip(-1, 1), SAMPLE_RATE, format="MP3")
    return f"data:audio/mpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"
