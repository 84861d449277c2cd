"""Opens an audio file by its content, whatever its extension or its header's length says.

libsndfile decodes what it reads whole: it opens and seeks faster than FFmpeg, and stored runs
depend on its samples. FFmpeg decodes the rest.
"""

import io
import os
import re
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import BinaryIO, Protocol

import numpy as np
import soundfile

from dalsegno.errors import InputError
from dalsegno.media.audio.ffmpeg import open_with_ffmpeg, packet_seconds, undecodable
from dalsegno.media.audio.quiet import QUIET
from dalsegno.media.opening import Readable, name_of, opened

_MOST_CHUNKS_BEFORE_DATA = 64
_UNKNOWN_LENGTH = 2**63 - 1
# Packets outlast their sound by the encoder's delay and padding, which are at most this long.
_PADDING_FRAMES, _PADDING_SECONDS = 2 * 1152, 0.15
_FLAC_START = re.compile(rb"fLaC[\0\x80]\0\0\x22")
_READ_AHEAD_BYTES = 1 << 17
_JOINED = "it is several files joined end to end"


class Decoder(Protocol):
    rate: int
    channels: int
    tracks: int
    """How many sound tracks the file has, of which the first is read."""

    def stated_frames(self) -> int:
        """The length as far as it can be told without decoding."""

    def seek(self, frame: int) -> int:
        """Go to this frame or an earlier one, and say which. Only before the first read."""

    def read(self, frames: int) -> np.ndarray:
        """(frames, channels) float32; fewer at the end of the file."""


@contextmanager
def open_audio(source: Readable) -> Iterator[Decoder]:
    name = name_of(source)
    with opened(source) as given, ExitStack() as stack:
        # libsndfile moves the descriptor, of which a buffer would know nothing.
        file = getattr(given, "raw", given)
        stack.callback(file.seek, file.tell())
        _refuse_joined_containers(file, name)
        if _outlasts_its_wav_header(file, name):
            yield stack.enter_context(open_with_ffmpeg(file, name, ignore_length="1"))
            return
        decoder = _open_with_libsndfile(file, name, stack)
        try:
            yield decoder or stack.enter_context(open_with_ffmpeg(file, name))
        except soundfile.LibsndfileError as error:
            raise undecodable(name, error.error_string.removeprefix("Error : ")) from error


def _open_with_libsndfile(file: BinaryIO, name: str, stack: ExitStack) -> Decoder | None:
    """None if it cannot open the file, or would stop before the end."""
    file.seek(0)
    # Given a name, libsndfile would trust an .mp3 extension over the content.
    source = file.fileno() if isinstance(file, io.FileIO) else file
    try:
        with QUIET:
            sound = stack.enter_context(soundfile.SoundFile(source, closefd=False))
    except soundfile.LibsndfileError:
        return None
    decoder = _Libsndfile(sound, file, name)
    if sound.frames == _UNKNOWN_LENGTH:
        return None
    # It trusts an MP3's first frame for the length, and reads only an Ogg file's first stream.
    return None if sound.format in ("MP3", "OGG") and decoder.stops_early() else decoder


class _Libsndfile:
    tracks = 1

    def __init__(self, sound: soundfile.SoundFile, file: BinaryIO, name: str) -> None:
        self._sound, self._file, self._name = sound, file, name
        self.rate: int = sound.samplerate
        self.channels: int = sound.channels
        self._frames: int = sound.frames

    def stops_early(self) -> bool:
        with suppress(InputError):  # FFmpeg knows no better
            counted = round(packet_seconds(self._file, self._name) * self.rate)
            is_mp3 = self._sound.format == "MP3"
            padding = _PADDING_FRAMES if is_mp3 else _PADDING_SECONDS * self.rate
            self._frames = min(self._frames, counted) if is_mp3 else self._frames
            return bool(counted > self._sound.frames + padding)
        return False

    def stated_frames(self) -> int:
        return self._frames

    def seek(self, frame: int) -> int:
        if not self._sound.seekable():  # as GSM is not
            return 0
        with QUIET:
            self._sound.seek(min(frame, self._sound.frames))
        return frame

    def read(self, frames: int) -> np.ndarray:
        with QUIET:
            block = self._sound.read(frames, dtype="float32", always_2d=True)
        if not len(block) and self._sound.format == "FLAC" and self._is_before_another_flac():
            raise undecodable(self._name, _JOINED)
        return block

    def _is_before_another_flac(self) -> bool:
        self._file.seek(max(self._file.tell() - _READ_AHEAD_BYTES, 1))
        nearby = self._file.read(2 * _READ_AHEAD_BYTES)
        return _FLAC_START.search(nearby) is not None and self.stops_early()


def _refuse_joined_containers(file: BinaryIO, name: str) -> None:
    """Both libraries would read only the first of several MP4 or AIFF files joined with `cat`."""
    file.seek(0)
    start = file.read(8)
    is_mp4 = start[4:] == b"ftyp"
    if not is_mp4 and start[:4] != b"FORM":
        return
    header = start
    for _ in range(_MOST_CHUNKS_BEFORE_DATA):
        step = int.from_bytes(header[:4]) - 8 if is_mp4 else int.from_bytes(header[4:])
        file.seek(max(step, 0), os.SEEK_CUR)
        if step < 0 or len(header := file.read(8)) < 8:
            return
        if header[4:] == b"ftyp" or header[:4] == b"FORM":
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
