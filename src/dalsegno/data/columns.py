"""What the columns of lists and the fields of shards are called. Earlier names win."""

import re
from collections.abc import Iterable

from dalsegno.media.text import composed

PATH_COLUMNS = (
    *("audio_filepath", "path", "file", "file_path", "filepath", "filename", "file_name"),
    *("audio", "wav", "audio_path", "audio_file", "audio_filename", "wav_path", "wav_filename"),
    *("image", "image_path", "image_file", "image_name", "bvh"),
)
SPEAKER_COLUMNS = ("speaker", "speaker_id", "spk", "client_id", "spk_id", "speaker_name")
TRANSCRIPT_COLUMNS = (
    *("transcript", "transcription", "sentence", "text", "normalized_text", "wrd", "words"),
)
LABEL_COLUMNS = ("label", "class", "category")
CAPTION_COLUMNS = ("caption", "captions", "text", "prompt", "description", "title", "comment")
CHANNEL_COLUMNS = ("channel", "channel_selector")
OTHER_SPLIT_COLUMNS = ("subset", "set", "partition")
"""Unlike `split`, these may hold other words too."""

COUNTED_COLUMNS = (("start_sample", "end_sample"), ("start_frame", "end_frame"))
"""Pairs that count the file's own frames. One alone only says where a clip came from."""

_TIME_WORDS = {
    **dict.fromkeys(("start", "begin", "onset"), "start"),
    **dict.fromkeys(("end", "stop"), "end"),
    **dict.fromkeys(("duration", "dur", "seconds"), "duration"),
}
_TIME = re.compile(
    f"(segment|seg|clip|time|t)?(?P<word>{'|'.join(_TIME_WORDS)}|offset)(time)?(in)?"
    "(s|secs?|seconds|(?P<milli>ms|milliseconds))?"
)


def column_name(text: str) -> str:
    """How headers are compared: `File Path ` and `file_path` are the same column."""
    return "_".join(composed(text).casefold().split())


def time_columns(names: Iterable[str]) -> dict[str, tuple[str, int]]:
    """For `start`, `end` and `duration`: the column that has it, and its units in a second.

    `start`, `Start Time (s)`, `segmentStart` and `start_ms` are all understood.
    """
    by_word: dict[str, tuple[str, int]] = {}
    for name in names:
        if found := _TIME.fullmatch(re.sub("[^a-z0-9]", "", name)):
            by_word.setdefault(found["word"], (name, 1000 if found["milli"] else 1))
    times = {_TIME_WORDS[word]: by_word[word] for word in reversed(_TIME_WORDS) if word in by_word}
    if "offset" in by_word and "onset" in by_word:
        return {"end": by_word["offset"], **times}
    if "offset" in by_word and "duration" in times:  # NeMo's, beside which other times are labels
        return {"start": by_word["offset"], "duration": times["duration"]}
    return {"start": by_word["offset"], **times} if "offset" in by_word else times
