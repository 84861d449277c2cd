"""Opens an audio file by its content, whatever its extension or its header's length says.

libsndfile decodes what it reads whole, as it is faster than FFmpeg. FFmpeg decodes the rest.
"""

import io
import os
import re
import struct
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import pairwise
from typing import BinaryIO, Protocol

import numpy as np
import soundfile

from dalsegno.errors import InputError
from dalsegno.media.audio import scans
from dalsegno.media.audio.channels import surround_weights
from dalsegno.media.audio.ffmpeg import (
    RESERVOIR_SECONDS,
    cut_before,
    open_with_ffmpeg,
    scan_packets,
    undecodable,
)
from dalsegno.media.audio.quiet import QUIET
from dalsegno.media.audio.views import view
from dalsegno.media.opening import Readable, name_of, opened

_MOST_CHUNKS_BEFORE_DATA = 64
_LOWEST_RATE, _HIGHEST_RATE = 1_000, 768_000
_UNKNOWN_LENGTH = 2**63 - 1
# Packets outlast their sound by the encoder's delay and padding, which are at most this long.
_PADDING_FRAMES, _PADDING_SECONDS = 2 * 1152, 0.15
_FLAC_START = re.compile(rb"fLaC[\0\x80]\0\0\x22")
_READ_AHEAD_BYTES = 1 << 17
_OGG_START = re.compile(rb"OggS\0\x02\0{8}....\0{4}", re.DOTALL)
_OGG_START_BYTES = 22
# Six lossless channels may also be six microphones, so none is named as the one that is dropped.
_SIX_CHANNELS = {
    **dict.fromkeys(["FLAC", "WAVEX"], ("FL", "FR", "FC", "", "", "")),
    "OGG": ("FL", "FC", "FR", "BL", "BR", "LFE"),
}
_JOINED = "it is several files joined end to end"


class Decoder(Protocol):
    rate: int
    channels: int
    tracks: int
    """How many sound tracks the file has, of which the first is read."""
    weights: np.ndarray | None
    """Of each channel in the mono mix, for surround sound."""

    def stated_frames(self) -> int:
        """The length as far as it can be told without decoding."""

    def seek(self, frame: int) -> int:
        """Go to this frame or an earlier one, and say which. Only before the first read.

        What is read from there up to this frame may be noise.
        """

    def read(self, frames: int) -> np.ndarray:
        """(frames, channels) float32; fewer at the end of the file."""


class _Sound(soundfile.SoundFile):
    def seekable(self) -> bool:
        """Or soundfile would seek after each read, which makes an MP3's next frames silent."""
        return False

    @property
    def can_seek(self) -> bool:
        return bool(super().seekable())


@contextmanager
def open_audio(source: Readable) -> Iterator[Decoder]:
    name = name_of(source)
    with opened(source) as given, ExitStack() as stack:
        # libsndfile moves the descriptor, of which a buffer would know nothing.
        file = getattr(given, "raw", given)
        stack.callback(file.seek, file.tell())
        _refuse_joined_containers(file, name)
        if _outlasts_its_wav_header(file, name):
            unbounded = open_with_ffmpeg(file, name, ignore_length="1")
            yield _with_possible_rate(stack.enter_context(unbounded), name)
            return
        decoder = _open_joined_oggs(file, stack) or _open_with_libsndfile(file, name, stack)
        try:
            decoder = decoder or stack.enter_context(open_with_ffmpeg(file, name))
            yield _with_possible_rate(decoder, name)
        except soundfile.LibsndfileError as error:
            raise undecodable(name, error.error_string.removeprefix("Error : ")) from error


def _with_possible_rate(decoder: Decoder, name: str) -> Decoder:
    """Resampling would make hours of a small file that states 1 Hz."""
    if not _LOWEST_RATE <= decoder.rate <= _HIGHEST_RATE:
        raise InputError(
            f"it states a sample rate of {decoder.rate:,} Hz, and the limits are "
            f"{_LOWEST_RATE:,} and {_HIGHEST_RATE:,} Hz",
            path=name,
            remedy="Write it again with its true rate.",
        )
    return decoder


def _open_with_libsndfile(file: BinaryIO, name: str, stack: ExitStack) -> Decoder | None:
    """None if it cannot open the file, or would stop before the end."""
    file.seek(0)
    # Given a name, libsndfile would trust an .mp3 extension over the content.
    source = file.fileno() if isinstance(file, io.FileIO) else file
    try:
        with QUIET:
            sound = stack.enter_context(_Sound(source, closefd=False))
    except soundfile.LibsndfileError:
        return None
    decoder = _Libsndfile(sound, file, name, stack)
    if sound.frames == _UNKNOWN_LENGTH:
        return None
    # It trusts an MP3's first frame for the length, and reads only an Ogg file's first stream.
    return None if sound.format in ("MP3", "OGG") and decoder.stops_early() else decoder


class _Libsndfile:
    tracks = 1

    def __init__(self, sound: _Sound, file: BinaryIO, name: str, stack: ExitStack) -> None:
        self._sound, self._file, self._name, self._stack = sound, file, name, stack
        self.rate: int = sound.samplerate
        self.channels: int = sound.channels
        self.weights = _weights(sound)
        self._frames: int = sound.frames
        self._left: int = sound.frames

    def stops_early(self) -> bool:
        with suppress(InputError):  # FFmpeg knows no better
            counted = round(scan_packets(self._file, self._name).seconds * self.rate)
            is_mp3 = self._sound.format == "MP3"
            padding = _PADDING_FRAMES if is_mp3 else _PADDING_SECONDS * self.rate
            self._frames = min(self._frames, counted) if is_mp3 else self._frames
            return bool(counted > self._sound.frames + padding)
        return False

    def stated_frames(self) -> int:
        return self._frames

    def seek(self, frame: int) -> int:
        if not self._sound.can_seek:  # as GSM is not
            return 0
        frame = min(frame, self._left)
        if self._sound.format == "MP3" and scans.is_long(self._file):
            with suppress(InputError):
                packets = scan_packets(self._file, self._name)
                if packets.is_regular and (
                    cut := cut_before(self._file, packets, frame, self.rate)
                ):
                    with QUIET:
                        self._sound = self._stack.enter_context(_Sound(cut.file))
                    self._left -= cut.frames
                    return cut.frames
        if self._sound.format == "MP3":
            frame = max(frame - round(RESERVOIR_SECONDS * self.rate), 0)
        with QUIET:
            self._sound.seek(frame)
        self._left -= frame
        return frame

    def read(self, frames: int) -> np.ndarray:
        with QUIET:
            block = self._sound.read(min(frames, self._left), dtype="float32", always_2d=True)
        self._left -= len(block)
        if not len(block) and self._sound.format == "FLAC" and self._is_before_another_flac():
            raise undecodable(self._name, _JOINED)
        return block

    def _is_before_another_flac(self) -> bool:
        self._file.seek(max(self._file.tell() - _READ_AHEAD_BYTES, 1))
        nearby = self._file.read(2 * _READ_AHEAD_BYTES)
        return _FLAC_START.search(nearby) is not None and self.stops_early()


def _weights(sound: _Sound) -> np.ndarray | None:
    return surround_weights(_SIX_CHANNELS.get(sound.format, ())) if sound.channels == 6 else None


def _open_joined_oggs(file: BinaryIO, stack: ExitStack) -> Decoder | None:
    file.seek(0)
    if file.read(4) != b"OggS":
        return None
    links = scans.remembered("ogg", file, lambda: _find_links(file))
    return stack.enter_context(closing(_JoinedOggs(file, links))) if len(links) else None


def _find_links(file: BinaryIO) -> np.ndarray:
    """The first (byte, frame) of each joined file, and the end. Empty if FFmpeg must read it."""
    starts, size = set(), file.seek(0, os.SEEK_END)
    for offset in range(0, size, _READ_AHEAD_BYTES):
        file.seek(offset)
        content = file.read(_READ_AHEAD_BYTES + _OGG_START_BYTES)
        starts |= {offset + match.start() for match in _OGG_START.finditer(content)}
    bounds, frames, formats = [*sorted(starts), size], [0], set()
    with suppress(soundfile.LibsndfileError):
        for start, end in pairwise(bounds) if len(starts) > 1 else ():
            with _Sound(view(file, [range(start, end)])) as sound:
                frames.append(frames[-1] + sound.frames)
                formats.add((sound.samplerate, sound.channels))
        if len(formats) == 1 and frames[-1] < _UNKNOWN_LENGTH:
            return np.array([bounds, frames]).T
    return np.zeros((0, 2), np.int64)


class _JoinedOggs:
    """FFmpeg cannot seek in Ogg files that are joined end to end. libsndfile can, in each one."""

    tracks = 1

    def __init__(self, file: BinaryIO, links: np.ndarray) -> None:
        self._file, self._links, self._link = file, links, 0
        self._sound = self._open()
        self.rate: int = self._sound.samplerate
        self.channels: int = self._sound.channels
        self.weights = _weights(self._sound)

    def stated_frames(self) -> int:
        return int(self._links[-1, 1])

    def seek(self, frame: int) -> int:
        self._go_to(int(np.searchsorted(self._links[:-1, 1], frame, side="right")) - 1)
        self._sound.seek(min(frame - int(self._links[self._link, 1]), self._sound.frames))
        return frame

    def read(self, frames: int) -> np.ndarray:
        blocks = [self._sound.read(frames, dtype="float32", always_2d=True)]
        while (frames := frames - len(blocks[-1])) and self._link < len(self._links) - 2:
            self._go_to(self._link + 1)
            blocks.append(self._sound.read(frames, dtype="float32", always_2d=True))
        return np.concatenate(blocks)

    def close(self) -> None:
        self._sound.close()

    def _go_to(self, link: int) -> None:
        if link != self._link:
            self.close()
            self._link = link
            self._sound = self._open()

    def _open(self) -> _Sound:
        start, end = self._links[self._link : self._link + 2, 0].tolist()
        return _Sound(view(self._file, [range(start, end)]))


def _refuse_joined_containers(file: BinaryIO, name: str) -> None:
    """Both libraries would read only the first of several files of these kinds, joined by `cat`."""
    file.seek(0)
    header = file.read(12)
    kind = b"ftyp" if header[4:8] == b"ftyp" else header[:4]
    if kind not in (b"ftyp", b"FORM", b".snd", b"caff"):
        return
    position = 0
    for _ in range(_MOST_CHUNKS_BEFORE_DATA):
        length = {
            b"ftyp": int.from_bytes(header[:4]),
            b"FORM": 8 + int.from_bytes(header[4:8]),
            b".snd": int.from_bytes(header[4:8]) + int.from_bytes(header[8:]),
            b"caff": 12 + int.from_bytes(header[4:], signed=True) if position else 8,
        }[kind]
        if not 8 <= length < 2**48:
            return
        file.seek(position := position + length)
        if len(header := file.read(12)) < 12:
            return
        if kind in (header[:4], header[4:8]):
            raise undecodable(name, _JOINED)


def _outlasts_its_wav_header(file: BinaryIO, name: str) -> bool:
    """Whether samples go on past the stated length, as after a recorder's crash.

    FFmpeg can read to the end of the file, but would take trailing metadata for sound.
    """
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    if not re.fullmatch(rb"RIFF....WAVE", file.read(12), re.DOTALL):
        return False
    for _ in range(_MOST_CHUNKS_BEFORE_DATA):
        header = file.read(8)
        if len(header) < 8:
            return False
        kind, length = struct.unpack("<4sI", header)
        end = file.seek(length + length % 2, os.SEEK_CUR)
        if kind == b"data":
            file.seek(end - length % 2)  # some writers leave out the byte that pads an odd length
            following = file.read(13)
            if re.match(rb"\0?RIFF....WAVE", following, re.DOTALL):
                raise undecodable(name, _JOINED)
            is_metadata = re.match(rb"\0?(ID3|TAG|[A-Za-z_][\w ]{3}...\0)", following, re.DOTALL)
            return not is_metadata and size - end >= 8
    return False
