"""What the columns of lists and the fields of shards are called. Earlier names win."""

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

START_COLUMNS = (
    *("start", "start_time", "start_seconds", "start_sec", "start_s", "begin", "begin_time"),
    *("onset", "offset"),
)
END_COLUMNS = ("end", "end_time", "end_seconds", "end_sec", "end_s", "stop", "stop_time")
DURATION_COLUMNS = ("duration", "seconds", "duration_seconds", "duration_sec", "duration_s")
COUNTED_COLUMNS = (("start_sample", "end_sample"), ("start_frame", "end_frame"))
"""Pairs that count the file's own frames. One alone only says where a clip came from."""


def column_name(text: str) -> str:
    """How headers are compared: `File Path ` and `file_path` are the same column."""
    return "_".join(composed(text).casefold().split())
