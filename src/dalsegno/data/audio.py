"""Audio as a kind of item, and the recordings that audio recipes read their samples from."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from dalsegno.cache import Entry
from dalsegno.data.corpus import Corpus, read_corpus, seconds_of
from dalsegno.data.item import LISTED_RATE, Item
from dalsegno.data.kind import Kind, etag_of
from dalsegno.data.manifest import RecordBatch, column
from dalsegno.data.scanning import Segment, cut
from dalsegno.data.sharing import writing_if_possible
from dalsegno.errors import InputError
from dalsegno.media.audio.files import (
    AUDIO_SUFFIXES,
    AudioInfo,
    audio_header,
    inspect_audio,
    read_audio,
    read_crop,
    stream_audio,
)
from dalsegno.media.problems import Problems
from dalsegno.storage import digest_json
from dalsegno.stores import is_url

logger = logging.getLogger(__name__)

_PIECE_SECONDS = 60
_SLACK_SECONDS = 0.1  # lists round their durations, and lossy formats pad


AUDIO = Kind("audio-4", "audio files", AUDIO_SUFFIXES, lambda file: asdict(inspect_audio(file)))


class Recording:
    """An item's samples: those of its file, or of the part and the channel that a list names."""

    def __init__(self, item: Item) -> None:
        self.item = item
        self.name, self.speaker = item.name, item.speaker

    @property
    def path(self) -> Path:
        """For messages and captions. It cannot be opened if the item is in a shard or a store."""
        return Path(str(self.item.blob))

    @cached_property
    def digest(self) -> str:
        return self.item.content_key()

    @property
    def info(self) -> AudioInfo:
        item = self._measured
        return AudioInfo(item.frames or 0, int(item.rate or 1))

    def read(self, rate: int) -> np.ndarray:
        item = self._measured
        if item.start is not None:
            return self.read_crop(rate, 0, self.info.length(rate))
        with item.open() as file:
            return read_audio(file, rate, channel=item.channel)

    def stream(self, rate: int) -> Iterator[np.ndarray]:
        """All of it at `rate`, in consecutive pieces of bounded size."""
        item = self._measured
        if item.start is None:
            with item.open() as file:
                yield from stream_audio(file, rate, channel=item.channel)
            return
        length, most = self.info.length(rate), _PIECE_SECONDS * rate
        for start in range(0, length, most):
            yield self.read_crop(rate, start, min(length - start, most))

    def read_crop(self, rate: int, start: int, length: int) -> np.ndarray:
        """Exactly `length` samples from sample `start`, both at `rate`, with zeros past the end."""
        item, inside = self._measured, max(self.info.length(rate) - start, 0)
        first = round((item.start or 0) * rate) + start
        with item.open() as file:
            crop = read_crop(file, rate, first, length, channel=item.channel)
        if item.start is not None:
            crop[inside:] = 0
        if item.rate == LISTED_RATE and not crop[:inside][-round(_SLACK_SECONDS * rate) :].any():
            self._require_length((first + min(length, inside)) / rate)
        return crop

    @cached_property
    def _measured(self) -> Item:
        """A lazy item needs its file's header where its list gives no length."""
        item = self.item
        is_packed_part = item.blob.member is not None and item.start is not None
        if item.frames is not None and not is_packed_part:
            return item
        header = self._header()
        part = Segment(item.start, item.end, item.counts_frames, item.channel)
        if is_packed_part and abs((item.seconds or 0) - header.seconds) < _SLACK_SECONDS:
            part = Segment(None, None, None, item.channel)  # the times say where it was cut from
        try:
            part, first, last = cut(part, asdict(header), str(item.blob))
        except InputError as error:
            raise item.located(error) from None
        return replace(item, **part._asdict(), frames=last - first, rate=header.rate)

    def _require_length(self, seconds: float) -> None:
        """Silence at a crop's end may be padding, for audio that the list only claims."""
        if (found := self._header().seconds) < seconds - _SLACK_SECONDS:
            cause = f"{self.path.name} lasts {found:g} s, and should last {seconds:g} s or more"
            raise self.item.error(cause, "Correct its duration or its times, which are in seconds.")

    def _header(self) -> AudioInfo:
        with self.item.open() as file:
            return audio_header(file)


def lengths_at(rate: int, batch: RecordBatch) -> np.ndarray:
    """Each item's number of samples after resampling, or 0 where it is not known."""
    frames = np.asarray(column(batch, "frames").fill_null(0))
    rates = np.asarray(column(batch, "rate").fill_null(1), np.int64)
    return (frames * rate + rates // 2) // rates


def measured_seconds(corpus: Corpus) -> np.ndarray:
    """Each item's length. One that lazy data does not state comes from its file's header."""
    seconds = corpus.seconds()
    if not len(rows := np.flatnonzero(np.isnan(seconds)).tolist()):
        return seconds
    files = corpus.manifest.distinct("file").to_pylist()
    etags = [etag_of(file) for file in files if not is_url(file)]
    entry = Entry("lengths", digest_json([corpus.fingerprint(), files, etags]))
    if len(kept := entry.read() or b"") == seconds.nbytes:
        return np.frombuffer(kept)
    logger.info("Reading the lengths of %s items, which no list gives.", f"{len(rows):,}")
    for row in rows:
        with suppress(InputError):  # it is judged when it is used
            seconds[row] = Recording(corpus[row]).info.seconds
    with writing_if_possible():
        entry.write(lambda file: file.write(seconds.tobytes())).close()
    return seconds


def describe_audio(corpus: Corpus) -> dict[str, Any]:
    """Lazy data has hours only as far as its lists give them."""
    seconds = sum(np.nansum(seconds_of(batch)) for batch in corpus.manifest.iter_batches())
    hours = {"hours": round(float(seconds) / 3600, 4)} if seconds else {}
    recordings = sum(
        len(x.distinct("file") if x.has("part_of") and not x.has("member") else x)
        for x in (part.manifest for part in corpus.parts)
    )
    counts = {"recordings": recordings, "clips": len(corpus)}
    return {**counts, **hours, "speakers": len(corpus.manifest.distinct("speaker"))}


def find_recordings(uri: str | PathLike[str], problems: Problems) -> list[Recording]:
    """The usable recordings of a folder or list. There is at least one."""
    corpus = read_corpus(uri, AUDIO)
    for problem in corpus.problems:
        problems.add(problem)
    return [Recording(item) for item in corpus]
