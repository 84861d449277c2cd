"""Decodes with FFmpeg, through PyAV, whatever libsndfile cannot read whole."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from typing import Any, BinaryIO

import numpy as np

from dalsegno.cache import Entry
from dalsegno.errors import InputError

REMEDY = "Replace the file, or convert it to WAV or FLAC."

# Each of these holds its own samples. Playlists and scripts, which name other files, are absent.
_SEEKABLE_FORMATS = ("aac", "ac3", "asf", "matroska", "mov", "mp3", "w64", "wav", "wv")
_OTHER_FORMATS = (
    "aiff",
    "amr",
    "ape",
    "au",
    "caf",
    "eac3",
    "flac",
    "nistsphere",
    "ogg",
    "shn",
    "tta",
)
# A seek in these is exact to a millisecond, and their stated start is not their first sample's.
_MILLISECOND_FORMATS = ("asf", "matroska")
_OPTIONS = {
    "format_whitelist": ",".join(_SEEKABLE_FORMATS + _OTHER_FORMATS),
    "protocol_whitelist": "none",
}
# Frames of lossy codecs overlap, so decoding starts this much before the wanted sample.
_PRE_ROLL_SECONDS = 0.25
# A recorder that drops out leaves a gap in the timestamps. It is silence, so that times stay true.
_TIMED_FORMATS = ("matroska", "mov")
_SHORTEST_GAP_SECONDS, _LONGEST_GAP_SECONDS = 0.05, 600
_KEY_BYTES = 1 << 12
_QUICKLY_COUNTED_BYTES = 1 << 20
_MOST_REMEMBERED = 100_000

_TimedBlocks = Iterator[tuple[int, np.ndarray]]

_counted: dict[str, float] = {}


def undecodable(name: str, reason: str) -> InputError:
    cause = f"it cannot be decoded as audio ({reason.rstrip('.')})"
    return InputError(cause, path=name, remedy=REMEDY)


@contextmanager
def open_with_ffmpeg(file: BinaryIO, name: str, **options: str) -> Iterator["FFmpegDecoder"]:
    import av  # slow to import, and WAV and FLAC do without it

    file.seek(0)
    # Given a name, FFmpeg would let the extension sway its guess.
    nameless = SimpleNamespace(read=file.read, seek=file.seek, tell=file.tell)
    try:
        container = av.open(
            nameless, "r", container_options=_OPTIONS | options, metadata_errors="ignore"
        )
    except (av.FFmpegError, OSError) as error:
        raise undecodable(name, "it is damaged, or in no format that is read") from error
    try:
        with container:
            if not container.streams.audio:
                raise undecodable(name, "it has no audio track")
            yield FFmpegDecoder(container, file, name)
    except av.FFmpegError as error:
        raise undecodable(name, error.strerror) from error


def packet_seconds(file: BinaryIO, name: str) -> float:
    """How long a file's packets last together, whatever its header says. Nothing is decoded.

    Each crop asks, so the answer is remembered: for a long file, on disk too.
    """
    position = file.tell()
    size = file.seek(0, os.SEEK_END)
    try:
        key = _sample_digest(file, size)
        if (seconds := _counted.get(key)) is None:
            is_long = size > _QUICKLY_COUNTED_BYTES
            seconds = _count_once(file, name, key) if is_long else _count(file, name)
            if len(_counted) < _MOST_REMEMBERED:
                _counted[key] = seconds
        return seconds
    finally:
        file.seek(position)


def _count(file: BinaryIO, name: str) -> float:
    with open_with_ffmpeg(file, name) as decoder:
        return decoder.count_seconds()


def _count_once(file: BinaryIO, name: str, key: str) -> float:
    entry = Entry("packets", key)
    with suppress(ValueError):
        return float(entry.read() or b"")
    seconds = _count(file, name)
    with suppress(OSError):
        entry.write(lambda kept: kept.write(repr(seconds).encode())).close()
    return seconds


def _sample_digest(file: BinaryIO, size: int) -> str:
    digest = hashlib.sha256(str(size).encode())
    for start in (0, size // 2, max(size - _KEY_BYTES, 0)):
        file.seek(start)
        digest.update(file.read(_KEY_BYTES))
    return digest.hexdigest()[:32]


class FFmpegDecoder:
    def __init__(self, container: Any, file: BinaryIO, name: str) -> None:
        self._container, self._file, self._name = container, file, name
        self._stream = container.streams.audio[0]
        if self._stream.codec_context is None or not self._stream.rate:
            raise undecodable(name, "its codec is unknown")
        self.rate: int = self._stream.rate
        self.channels: int = self._stream.channels
        self.tracks = len(container.streams.audio)
        self._format = container.format.name.split(",")[0]
        self._origin: int = self._stream.start_time or 0
        self._blocks = self._decode(None)
        self._left_over = np.zeros((0, self.channels), np.float32)

    def count_seconds(self) -> float:
        ticks = 0
        times: list[int] = []  # of the first packet and the latest
        for packet in self._container.demux(self._stream):
            # An Ogg stream's last packet may have a negative duration, which comes wrapped around.
            if not packet.is_discard and 0 < (packet.duration or 0) < 2**31:
                ticks += packet.duration
                times = [*times[:1], packet.pts or 0]
        if self._format in _TIMED_FORMATS and times:  # gaps count too
            ticks = max(ticks, times[-1] - times[0])
        return float(ticks * self._stream.time_base)

    def stated_frames(self) -> int:
        return round(packet_seconds(self._file, self._name) * self.rate)

    def seek(self, frame: int) -> int:
        seconds = frame / self.rate - _PRE_ROLL_SECONDS
        if seconds <= 0 or self._format not in _SEEKABLE_FORMATS:
            return 0
        if self._format in _MILLISECOND_FORMATS:
            self._origin = next(self._timed_blocks(), (0, None))[0]
        offset = int(seconds / self._stream.time_base) + self._origin
        try:
            self._container.seek(offset, stream=self._stream)
        except PermissionError:  # how FFmpeg says that it cannot find the place
            self._container.seek(0, stream=self._stream)
        self._blocks = self._decode(frame)
        return frame

    def read(self, frames: int) -> np.ndarray:
        blocks, count = [self._left_over], len(self._left_over)
        while count < frames and (block := next(self._blocks, None)) is not None:
            blocks.append(block)
            count += len(block)
        samples, self._left_over = np.split(np.concatenate(blocks), [frames])
        return samples

    def _decode(self, first_frame: int | None) -> Iterator[np.ndarray]:
        for timestamp, block in self._with_gaps_filled(self._timed_blocks()):
            if first_frame is not None:
                seconds = (timestamp - self._origin) * self._stream.time_base
                block = block[max(first_frame - round(seconds * self.rate), 0) :]
                first_frame = None if len(block) else first_frame
            yield block

    def _with_gaps_filled(self, blocks: _TimedBlocks) -> _TimedBlocks:
        tick, end = float(self._stream.time_base), None
        for timestamp, block in blocks:
            if self._format in _TIMED_FORMATS and timestamp is not None:
                gap = 0 if end is None else timestamp * tick - end
                if gap > _LONGEST_GAP_SECONDS:
                    raise undecodable(self._name, f"its timestamps jump by {gap:.0f} s")
                if gap > _SHORTEST_GAP_SECONDS:
                    silence = np.zeros((round(gap * self.rate), self.channels), np.float32)
                    yield timestamp - round(gap / tick), silence
                end = timestamp * tick + len(block) / self.rate
            yield timestamp, block

    def _timed_blocks(self) -> _TimedBlocks:
        import av

        to_float = av.AudioResampler(format="flt")
        for packet in self._container.demux(self._stream):
            try:
                frames = packet.decode()
            except av.InvalidDataError:
                if not bytes(packet).startswith((b"ID3", b"TAG")):
                    raise
                # The tags between joined MP3 files. The timestamps count them as a frame.
                length = round(packet.duration * packet.time_base * self.rate)
                yield packet.pts, np.zeros((length, self.channels), np.float32)
                continue
            for frame in frames:
                if (frame.rate, frame.layout.nb_channels) != (self.rate, self.channels):
                    raise undecodable(self._name, "its rate or channels change part of the way in")
                for converted in to_float.resample(frame):
                    yield frame.pts, converted.to_ndarray().reshape(-1, self.channels)
