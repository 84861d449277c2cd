"""Lhotse's cuts of one recording, its recordings, and supervisions beside their recordings."""

import posixpath
from functools import cache
from itertools import islice
from typing import Any

from dalsegno import stores
from dalsegno.data.layouts import json
from dalsegno.data.layouts.json import Entry
from dalsegno.data.lists.rows import CONVERT, Blocks, DataPath
from dalsegno.errors import InputError

FILE_NAMES = tuple(rf"(\w+_)?{name}.*\.jsonl?" for name in ("cuts", "supervisions", "recordings"))

_ENTRIES_PROBED = 20


def matches(source: DataPath) -> bool:
    firsts = islice(json.entries(source), _ENTRIES_PROBED) if json.matches(source) else ()
    return any(
        "sources" in entry or isinstance(entry.get("recording"), dict) or "recording_id" in entry
        for _, entry in firsts
        if isinstance(entry, dict) and entry.keys().isdisjoint(source.path_columns)
    )


def read(source: DataPath) -> Blocks:
    @cache
    def recordings() -> dict[str, Entry]:
        blob = source.beside(posixpath.basename(source.path).replace("supervisions", "recordings"))
        if blob is None or blob.file == source.path:
            return {}
        entries = json.entries(DataPath(blob, source.reading, source.within))
        return {entry.get("id", ""): entry for _, entry in entries if isinstance(entry, dict)}

    def fields(entry: Entry) -> Entry:
        if "sources" in entry:
            return {**entry, **_source(entry, None)}
        if "recording" in entry:
            return _cut_fields(entry)
        return _supervision_fields(entry, recordings()) if "recording_id" in entry else entry

    return json.rows(json.entries(source), source, fields)


def _supervision_fields(supervision: Entry, recordings: dict[str, Entry]) -> Entry:
    if (recording := recordings.get(supervision["recording_id"])) is None:
        raise InputError(
            f"the recording {supervision['recording_id']!r} is in no list beside this one",
            remedy="Name the two lists alike, as supervisions.jsonl and recordings.jsonl.",
        )
    fields = {**supervision, **(supervision.get("custom") or {})}
    return {**fields, **_part(supervision), **_source(recording, supervision.get("channel"))}


def _cut_fields(cut: Entry) -> Entry:
    supervisions = cut.get("supervisions") or []
    fields = {}
    for name in ("speaker", "language", "gender"):
        values = {supervision.get(name) for supervision in supervisions}
        fields[name] = values.pop() if len(values) == 1 else None
    fields["text"] = " ".join(supervision.get("text") or "" for supervision in supervisions)
    for holder in (*supervisions, cut):
        fields.update(holder.get("custom") or {})
    source = _source(cut["recording"], cut.get("channel"))
    return {**fields, "id": cut.get("id"), **_part(cut), **source}


def _part(entry: Entry) -> Entry:
    start = float(entry["start"])
    return {"start": start, "end": start + float(entry["duration"])}


def _source(recording: Entry, channel: Any) -> Entry:
    """The file that holds the channel, or else the first, and the channel's index in it."""
    if recording.get("transforms"):
        raise InputError(
            "its recording has transforms, which would not be applied",
            remedy="Use the manifest from before the resampling or perturbation.",
        )
    wanted = [] if channel is None else channel if isinstance(channel, list) else [channel]
    sources = list(recording["sources"])
    holders = [each for each in sources if set(wanted) & set(each.get("channels", ()))]
    source, *_ = holders or sources
    if source["type"] not in ("file", "url" if stores.is_url(source["source"]) else "file"):
        cause = f"its source is a {source['type']}, and only files are read; nothing is run"
        raise InputError(cause, remedy=CONVERT)
    channels = list(source.get("channels", ()))
    if len(wanted) > 1 and set(wanted) != set(channels):
        raise InputError(
            f"it takes the channels {wanted}, which are not those of one file",
            remedy="Use cuts of one channel each.",
        )
    picks_one = len(wanted) == 1 and len(channels) > 1
    return {"path": source["source"], "channel": channels.index(wanted[0]) if picks_one else None}
