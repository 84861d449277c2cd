"""What the columns of lists and the fields of shards are called. Earlier names win."""

import re
from collections.abc import Collection, Iterable, Iterator

from dalsegno.media.text import composed

PATH_COLUMNS = (
    *("audio_filepath", "path", "file", "file_path", "filepath", "filename", "file_name"),
    *("audio", "wav", "audio_path", "audio_file", "audio_filename", "wav_path", "wav_filename"),
    *("image", "image_path", "image_file", "image_name", "bvh"),
    *("audio_file_path", "audio_name", "wav_file", "img", "img_path", "fname", "relative_path"),
)
ID_COLUMNS = ("id", "utt_id", "name")
"""These name the files in a list that has no paths."""
SPEAKER_COLUMNS = (
    *("speaker", "speaker_id", "spk", "client_id", "spk_id", "speaker_name"),
    *("speakerid", "speaker-id", "spkid", "spk_name", "spkr", "speaker_label"),
)
TRANSCRIPT_COLUMNS = (
    *("transcript", "transcription", "sentence", "text", "normalized_text", "wrd", "words", "txt"),
)
LANGUAGE_COLUMNS = ("language", "lang", "locale")
LABEL_COLUMNS = ("label", "class", "category")
CAPTION_COLUMNS = ("caption", "captions", "text", "prompt", "description", "title", "comment")
CHANNEL_COLUMNS = (
    *("channel", "channel_selector", "chan", "ch"),
    *("channel_id", "channel_index", "channel_idx", "channel_number"),
)
OTHER_SPLIT_COLUMNS = ("subset", "set", "partition")
"""Unlike `split`, these may hold other words too."""
ALIASES = {
    "path": PATH_COLUMNS,
    "speaker": SPEAKER_COLUMNS,
    "transcript": TRANSCRIPT_COLUMNS,
    "language": LANGUAGE_COLUMNS,
    "label": (*LABEL_COLUMNS, "action"),
    "caption": CAPTION_COLUMNS,
    "channel": CHANNEL_COLUMNS,
}
"""By the role that `data.columns` can give to another column."""

_TIME_WORDS = {
    **dict.fromkeys(("start", "begin", "onset"), "start"),
    **dict.fromkeys(("end", "stop", "finish"), "end"),
    **dict.fromkeys(("duration", "dur", "seconds"), "duration"),
}
_TIME = re.compile(
    "(segment|seg|clip|chunk|utterance|utt|audio|speech|time|timestamp|ts|t)?"
    "(?P<word>start|begin|onset|end|stop|finish|duration|dur|seconds|offset)(timestamp|time|ts|t)?(in)?"
    "(s|secs?|seconds|(?P<milli>ms|msecs?|millis|milliseconds))?"
)
# These mean times only as a pair.
_TIME_PAIRS = (
    ("from", "to"),
    ("t0", "t1"),
    ("tmin", "tmax"),
    ("stime", "etime"),
    ("start_offset", "end_offset"),
)
_COUNTED = re.compile(
    "(?:(start|begin|end|stop)(?:sample|frame)s?|(?:sample|frame)(start|begin|end|stop))(?:idx|index)?"
)
_COUNTED_OFFSET = re.compile("(?:sample|frame)offset|offset(?:sample|frame)s?")
_COUNTED_LENGTH = re.compile("(?:num|n|length|duration)(?:sample|frame)s|(?:sample|frame)count")
_BOUND = re.compile("start|begin|first|onset")
_NO_TIME = re.compile("date|year|day|char|word|token|page|line|lat|lon")


def column_name(text: str) -> str:
    """How headers are compared: `File Path ` and `file_path` are the same column."""
    return "_".join(composed(text).casefold().split())


def time_columns(names: Iterable[str]) -> dict[str, tuple[str, int]]:
    """For `start`, `end` and `duration`: the column that has it, and its units in a second.

    `start`, `Start Time (s)`, `segmentStart` and `start_ms` are all understood.
    """
    names = list(names)
    by_word: dict[str, tuple[str, int]] = {}
    for name in names:
        if found := _TIME.fullmatch(re.sub("[^a-z0-9]", "", name)):
            by_word.setdefault(found["word"], (name, 1000 if found["milli"] else 1))
    times = {_TIME_WORDS[word]: by_word[word] for word in reversed(_TIME_WORDS) if word in by_word}
    for start, end in _TIME_PAIRS:
        if start in names and end in names and times.keys() <= {"duration"}:
            times |= {"start": (start, 1), "end": (end, 1)}
    if "length" in names and ("offset" in by_word or "start" in times) and "end" not in times:
        times.setdefault("duration", ("length", 1))
    if "offset" in by_word and "onset" in by_word:
        return {"end": by_word["offset"], **times}
    if "offset" in by_word and "duration" in times:  # NeMo's, beside which other times are labels
        return {"start": by_word["offset"], "duration": times["duration"]}
    return {"start": by_word["offset"], **times} if "offset" in by_word else times


def counted_columns(names: Iterable[str]) -> dict[str, tuple[str, int]]:
    """The same in the file's own frames. A start alone only says where a clip came from."""
    found: dict[str, tuple[str, int]] = {}
    for name in names:
        if match := _COUNTED.fullmatch(plain := re.sub("[^a-z0-9]", "", name)):
            found.setdefault(_TIME_WORDS[match[1] or match[2]], (name, 1))
        elif _COUNTED_OFFSET.fullmatch(plain):
            found.setdefault("start", (name, 1))
        elif _COUNTED_LENGTH.fullmatch(plain):
            found.setdefault("duration", (name, 1))
    return found if "start" in found and len(found) > 1 else {}


def other_bounds(names: Collection[str]) -> Iterator[tuple[str, str]]:
    """Pairs that look like a part of a file in some unit, such as `start_min` and `end_min`."""
    for name in names:
        if _BOUND.search(name) and not _NO_TIME.search(name):
            ends = [_BOUND.sub(word, name) for word in ("end", "stop", "last", "offset")]
            ends += ["length", "duration", "samples"] if "sample" in name else []
            yield from ((name, end) for end in ends if end in names)
