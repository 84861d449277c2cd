"""Opens an audio file by its content, whatever its extension or its header's length says."""

import io
import os
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, Protocol

import numpy as np
import soundfile

from dalsegno.errors import InputError, import_extra

REMEDY = "Replace the file, or convert it to WAV or FLAC."

_MOST_CHUNKS_BEFORE_DATA = 64
# AAC frames overlap, so decoding starts this much before the wanted sample.
_PRE_ROLL_SECONDS = 0.25


class Decoder(Protocol):
    rate: int

    def seek(self, frame: int) -> None: ...

    def read(self, frames: int) -> np.ndarray:
        """(frames, channels) float32; fewer at the end of the file."""


@contextmanager
def open_audio(path: Path) -> Iterator[Decoder]:
    if not path.is_file():
        raise InputError("there is no such file", path=path, remedy="Check the path.")
    with path.open("rb") as file:
        head = file.read(12)
        is_wav = head[:4] == b"RIFF" and head[8:] == b"WAVE"
        short_length_at = _find_understated_length(file) if is_wav else None
        if head[4:8] == b"ftyp":
            with _open_mp4(path, file) as decoder:
                yield decoder
            return
        # Given a name, libsndfile would trust an .mp3 extension over the content.
        os.lseek(file.fileno(), 0, os.SEEK_SET)
        source = file.fileno() if short_length_at is None else _OpenEndedWav(path, short_length_at)
        try:
            with soundfile.SoundFile(source, closefd=False) as sound:
                yield _Libsndfile(sound)
        except soundfile.LibsndfileError as error:
            raise _undecodable(path, error.error_string.removeprefix("Error : ")) from error


def _undecodable(path: Path, reason: str) -> InputError:
    cause = f"it cannot be decoded as audio ({reason.rstrip('.')})"
    return InputError(cause, path=path, remedy=REMEDY)


class _Libsndfile:
    def __init__(self, sound: soundfile.SoundFile) -> None:
        self._sound = sound
        self.rate: int = sound.samplerate

    def seek(self, frame: int) -> None:
        self._sound.seek(min(frame, self._sound.frames))

    def read(self, frames: int) -> np.ndarray:
        return self._sound.read(frames, dtype="float32", always_2d=True)


def _find_understated_length(file: BinaryIO) -> int | None:
    """Where a WAV's data length is, if samples go on past it, as after a recorder's crash."""
    size = os.fstat(file.fileno()).st_size
    for _ in range(_MOST_CHUNKS_BEFORE_DATA):
        header = file.read(8)
        if len(header) < 8:
            return None
        name, length = struct.unpack("<4sI", header)
        length_at = file.tell() - 4
        end = file.seek(length + length % 2, os.SEEK_CUR)
        if name == b"data":
            # Some writers leave out the byte that pads an odd length.
            file.seek(end - length % 2)
            is_metadata = re.match(rb"\0?(ID3|TAG|[A-Za-z_][\w ]{3}...\0)", file.read(9), re.DOTALL)
            return None if is_metadata or size - end < 8 else length_at
    return None


class _OpenEndedWav(io.FileIO):
    """The file, with the data length that streaming writers use for "until the end"."""

    def __init__(self, path: Path, length_at: int) -> None:
        super().__init__(path)
        self._length_at = length_at

    def readinto(self, buffer: Any) -> int:
        start = self.tell()
        count = super().readinto(buffer) or 0
        for position in range(max(self._length_at, start), min(self._length_at + 4, start + count)):
            buffer[position - start] = b"\xff"
        return count


@contextmanager
def _open_mp4(path: Path, file: BinaryIO) -> Iterator[Decoder]:
    av = import_extra("av", extra="m4a", purpose="reading m4a", path=path)
    file.seek(0)
    try:
        # With the format fixed, a playlist in disguise cannot make FFmpeg open other things.
        with av.open(file, "r", format="mp4") as container:
            if not container.streams.audio:
                raise _undecodable(path, "it has no audio track")
            yield _Mp4(av, container)
    except av.FFmpegError as error:
        raise _undecodable(path, error.strerror) from error


class _Mp4:
    def __init__(self, av: Any, container: Any) -> None:
        self._container = container
        self._stream = container.streams.audio[0]
        self.rate: int = self._stream.rate
        self._to_float = av.AudioResampler(format="fltp")
        self._blocks = self._decode(None)
        self._left_over = np.zeros((0, self._stream.channels), np.float32)

    def seek(self, frame: int) -> None:
        """Only before the first read."""
        seconds = frame / self.rate - _PRE_ROLL_SECONDS
        if seconds > 0:
            offset = int(seconds / self._stream.time_base) + (self._stream.start_time or 0)
            self._container.seek(offset, stream=self._stream)
            self._blocks = self._decode(frame)
        else:
            self.read(frame)

    def read(self, frames: int) -> np.ndarray:
        blocks, count = [self._left_over], len(self._left_over)
        while count < frames and (block := next(self._blocks, None)) is not None:
            blocks.append(block)
            count += len(block)
        samples, self._left_over = np.split(np.concatenate(blocks), [frames])
        return samples

    def _decode(self, first_frame: int | None) -> Iterator[np.ndarray]:
        for decoded in self._container.decode(self._stream):
            unwanted = 0
            if first_frame is not None:
                seconds = (decoded.pts - (self._stream.start_time or 0)) * self._stream.time_base
                unwanted = max(first_frame - round(seconds * self.rate), 0)
            for converted in self._to_float.resample(decoded):
                yield converted.to_ndarray().T[unwanted:]
