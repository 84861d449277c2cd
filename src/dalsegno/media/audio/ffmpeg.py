"""Decodes with FFmpeg, through PyAV, whatever libsndfile cannot read whole.

In a container with timestamps, sample 0 is at the container's start, and each block of sound lies
at its timestamp: what is missing is silence. So times are those that a player shows.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from types import SimpleNamespace
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from dalsegno.errors import InputError
from dalsegno.media.audio import scans
from dalsegno.media.audio.channels import surround_weights
from dalsegno.media.audio.views import view

REMEDY = "Replace the file, or convert it to WAV or FLAC."

# Each of these holds its own samples. Playlists and scripts, which name other files, are absent.
_TIMED_FORMATS = ("asf", "avi", "matroska", "mov", "mpegts")
_BARE_FORMATS = ("aac", "ac3", "amr", "eac3", "mp3")  # nothing but one packet after another
_SEEKABLE_FORMATS = (*_TIMED_FORMATS, "w64", "wav", "wv")
_OTHER_FORMATS = ("aiff", "ape", "au", "caf", "flac", "nistsphere", "ogg", "shn", "tta")
_OPTIONS = {
    "format_whitelist": ",".join(_SEEKABLE_FORMATS + _BARE_FORMATS + _OTHER_FORMATS),
    "protocol_whitelist": "none",
}
# Frames of lossy codecs overlap, so decoding starts before the wanted sample. A seek may land late.
_PRE_ROLLS_IN_SECONDS = (0.25, 2, 16)
# An MP3 frame also draws on the bytes of earlier ones, up to this far back at the lowest rates.
RESERVOIR_SECONDS = 0.5
_MARK_SECONDS = 0.5
# Timestamps jitter, so sound is moved only once it is this far off.
_MOST_DRIFT_SECONDS = 0.04
_MOST_DRIFT_IN_ASF = 0.5  # a WMA packet's timestamp need not be that of what it decodes to
_LONGEST_GAP_SECONDS = 600
# Timestamps that go back by more than this have started anew, as in recordings that were joined.
_RESTART_SECONDS = 1.0

_TimedBlocks = Iterator[tuple[float | None, np.ndarray]]


class Packets(NamedTuple):
    """What a pass over a file finds without decoding it."""

    seconds: float
    """How long it lasts, whatever its header says."""
    is_regular: bool
    """Whether its timestamps never start anew, and an MP3 holds nothing but frames and tags."""
    marks: np.ndarray
    """Of a bare format: the (seconds, byte) of its second packet, and of some later ones."""


class Cut(NamedTuple):
    file: BinaryIO
    frames: int
    """How many were cut out."""


def undecodable(name: str, reason: str) -> InputError:
    cause = f"it cannot be decoded as audio ({reason.rstrip('.')})"
    return InputError(cause, path=name, remedy=REMEDY)


@contextmanager
def open_with_ffmpeg(file: BinaryIO, name: str, **options: str) -> Iterator["FFmpegDecoder"]:
    import av  # slow to import, and WAV and FLAC do without it

    try:
        with ExitStack() as stack:
            yield FFmpegDecoder(file, name, options, stack)
    except av.FFmpegError as error:
        raise undecodable(name, error.strerror) from error


def scan_packets(file: BinaryIO, name: str) -> Packets:
    def scan() -> np.ndarray:
        with open_with_ffmpeg(file, name) as decoder:
            found = decoder.scan()
        return np.vstack([[found.seconds, found.is_regular], found.marks])

    rows = scans.remembered("packets", file, scan)
    return Packets(float(rows[0, 0]), bool(rows[0, 1]), rows[1:])


def cut_before(file: BinaryIO, packets: Packets, frame: int, rate: int) -> Cut | None:
    """A bare file without what lies between its first packet and shortly before `frame`.

    Such a file has no index, so a decoder's own seek reads it from the start. As the cut keeps the
    header and claims the same size, the decoder trims the same delay from it as from the whole.
    """
    marks = packets.marks
    at = int(np.searchsorted(marks[:, 0], frame / rate - RESERVOIR_SECONDS, side="right")) - 1
    if at < 1:
        return None
    size = file.seek(0, os.SEEK_END)
    parts = [range(int(marks[0, 1])), range(int(marks[at, 1]), size)]
    return Cut(view(file, parts, size), round((marks[at, 0] - marks[0, 0]) * rate))


class FFmpegDecoder:
    def __init__(
        self, file: BinaryIO, name: str, options: dict[str, str], stack: ExitStack
    ) -> None:
        self._file, self._name, self._options, self._stack = file, name, options, stack
        self._open(file)
        self.rate: int = self._stream.rate
        self.channels: int = self._stream.channels
        self.tracks = len(self._container.streams.audio)
        self._layout = self._stream.layout
        self.weights = surround_weights([each.name for each in self._layout.channels])
        self._format = self._container.format.name.split(",")[0]
        self._blocks = self._from_the_start()
        self._left_over = np.zeros((0, self.channels), np.float32)

    def _open(self, file: BinaryIO, known_format: str | None = None) -> None:
        import av

        file.seek(0)
        # Given a name, FFmpeg would let the extension sway its guess.
        nameless = SimpleNamespace(read=file.read, seek=file.seek, tell=file.tell)
        options = _OPTIONS | self._options
        try:
            self._container: Any = self._stack.enter_context(
                av.open(
                    nameless, "r", known_format, container_options=options, metadata_errors="ignore"
                )
            )
        except (av.FFmpegError, OSError) as error:
            raise undecodable(self._name, "it is damaged, or in no format that is read") from error
        if not self._container.streams.audio:
            raise undecodable(self._name, "it has no audio track")
        self._stream = self._container.streams.audio[0]
        if self._stream.codec_context is None or not self._stream.rate:
            raise undecodable(self._name, "its codec is unknown")

    def scan(self) -> Packets:
        tick = float(self._stream.time_base)
        ticks, marks = 0, list[tuple[float, int]]()
        is_timed, is_bare = self._format in _TIMED_FORMATS, self._format in _BARE_FORMATS
        is_regular, has_junk, end = True, False, None
        for packet in self._container.demux(self._stream):
            # An Ogg stream's last packet may have a negative duration, which comes wrapped around.
            if packet.is_discard or not 0 < (packet.duration or 0) < 2**31:
                continue
            is_regular &= not has_junk  # anything may follow the last frame
            has_junk = self._format == "mp3" and not _is_mp3_frame(memoryview(packet))
            if is_timed and packet.pts is not None:
                if end is None:
                    end = round(self._start(packet.pts * tick) / tick)
                goes_on = (packet.pts - end) * tick > -_RESTART_SECONDS
                is_regular &= goes_on
                ticks += (packet.pts - end) * goes_on
                end = packet.pts + packet.duration
            is_due = ticks * tick > (marks[-1][0] + _MARK_SECONDS if marks else 0)
            if is_bare and is_due and packet.pos is not None and not has_junk:
                marks.append((ticks * tick, packet.pos))
            ticks += packet.duration
        return Packets(ticks * tick, is_regular, np.reshape(marks, (-1, 2)))

    def stated_frames(self) -> int:
        return round(scan_packets(self._file, self._name).seconds * self.rate)

    def seek(self, frame: int) -> int:
        if frame / self.rate <= 2 * RESERVOIR_SECONDS:  # decoding that much costs less
            return 0
        if self._format in _BARE_FORMATS:
            packets = scan_packets(self._file, self._name)
            if (cut := cut_before(self._file, packets, frame, self.rate)) is not None:
                self._open(cut.file, self._format)
            return cut.frames if cut else 0
        is_joined = self._format == "mpegts" and not scan_packets(self._file, self._name).is_regular
        if self._format not in _SEEKABLE_FORMATS or is_joined:
            return 0
        first_time = next(self._timed_blocks(), (None, None))[0] or 0.0
        start = self._start(first_time)
        wanted = start + frame / self.rate
        for pre_roll in _PRE_ROLLS_IN_SECONDS:
            if wanted - pre_roll <= first_time or not self._went_to(wanted - pre_roll):
                break
            blocks = self._timed_blocks()
            if (first := next(blocks, None)) is None or first[0] is None:
                continue
            if first[0] <= wanted - _PRE_ROLLS_IN_SECONDS[0] / 2:
                self._blocks = self._at_their_times(chain([first], blocks), first[0])
                return round((first[0] - start) * self.rate)
        self._open(self._file)
        return 0

    def _went_to(self, seconds: float) -> bool:
        import av

        # Matroska's index lists only the pictures, which FFmpeg seeks in by default.
        stream = None if self._format == "matroska" else self._stream
        offset = seconds / stream.time_base if stream else seconds * av.time_base
        try:
            self._container.seek(int(offset), stream=stream)
        except av.FFmpegError:
            return False
        return True

    def read(self, frames: int) -> np.ndarray:
        blocks, count = [self._left_over], len(self._left_over)
        while count < frames and (block := next(self._blocks, None)) is not None:
            blocks.append(block)
            count += len(block)
        samples, self._left_over = np.split(np.concatenate(blocks), [frames])
        return samples

    def _start(self, first_sound: float) -> float:
        """The timestamp of sample 0, in seconds: that of the first picture or the first sound."""
        import av

        pictures = (
            float(each.start_time * each.time_base)
            for each in self._container.streams.video
            if each.start_time is not None
            and not each.disposition & av.stream.Disposition.attached_pic
        )
        return min([first_sound, *pictures])

    def _from_the_start(self) -> Iterator[np.ndarray]:
        blocks = self._timed_blocks()
        if (first := next(blocks, None)) is not None:
            yield from self._at_their_times(chain([first], blocks), self._start(first[0] or 0.0))

    def _at_their_times(self, blocks: _TimedBlocks, start: float) -> Iterator[np.ndarray]:
        """The offset is that of all blocks together, so that small gaps cannot add up."""
        frames, most = 0, _MOST_DRIFT_IN_ASF if self._format == "asf" else _MOST_DRIFT_SECONDS
        for time, block in blocks:
            if self._format in _TIMED_FORMATS and time is not None:
                late = time - start - frames / self.rate
                if late > _LONGEST_GAP_SECONDS:
                    raise undecodable(self._name, f"its timestamps jump by {late:.0f} s")
                if late < -_RESTART_SECONDS:
                    start += late
                elif late < -most:
                    block = block[round(-late * self.rate) :]
                elif late > (most if frames else 0):
                    missing = round(late * self.rate)
                    frames += missing
                    for done in range(0, missing, self.rate):
                        yield np.zeros((min(missing - done, self.rate), self.channels), np.float32)
            frames += len(block)
            yield block

    def _timed_blocks(self) -> _TimedBlocks:
        import av

        tick, resamplers = float(self._stream.time_base), dict[str, Any]()
        for packet in self._container.demux(self._stream):
            try:
                frames = packet.decode()
            except av.InvalidDataError:
                if self._format == "mpegts":  # a broadcast is cut anywhere, and loses packets
                    continue
                if not bytes(packet).startswith((b"ID3", b"TAG")):
                    raise
                # The tags between joined MP3 files. The timestamps count them as a frame.
                length = round(packet.duration * tick * self.rate)
                yield None, np.zeros((length, self.channels), np.float32)
                continue
            for frame in frames:
                if frame.rate != self.rate:
                    raise undecodable(self._name, "its rate changes part of the way in")
                if (layout := frame.layout.name) not in resamplers:  # as for a film's commercials
                    own = None if frame.layout.nb_channels == self.channels else self._layout
                    resamplers[layout] = av.AudioResampler(format="flt", layout=own)
                time = None if frame.pts is None else frame.pts * tick
                for converted in resamplers[layout].resample(frame):
                    yield time, converted.to_ndarray().reshape(-1, self.channels)


def _is_mp3_frame(packet: memoryview) -> bool:
    """Tags may come before it, unless FFmpeg took a part of them for a frame."""
    if packet[:3] == b"TAG":
        return _is_mp3_frame(packet[128:])
    if packet[:3] == b"ID3":
        size = sum(byte << 7 * place for place, byte in enumerate(reversed(packet[6:10])))
        return _is_mp3_frame(packet[10 + size :])
    return len(packet) > 1 and packet[0] == 0xFF and packet[1] >= 0xE0
