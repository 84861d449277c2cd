"""Encoded audio, and its two file formats.

A code file is little-endian: the header below, the timbre as float32, the codes frame by frame with
the highest bit first, and a CRC-32 of all that. A `.npy` file holds the tokens, and after them,
where NumPy does not read, the model's fingerprint: it stays with a file that is copied.
"""

import io
import math
import os
import struct
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, Self

import numpy as np
from numpy.lib.format import read_array_header_1_0, read_array_header_2_0

from dalsegno.errors import InputError
from dalsegno.media.audio.files import AudioInfo
from dalsegno.media.opening import opened
from dalsegno.storage import parse_versioned_json, versioned_json, write_atomically

CODE_SUFFIX = ".dsc"
TOKEN_SUFFIX = ".npy"
FINGERPRINT_BYTES = 8
HIGHEST_RATE = 768_000

_MAGIC = b"DSGC"
_FORMAT_VERSION = 1
# magic, version, model, original rate, original samples, frames, stages, bits, timbre width
_HEADER = struct.Struct(f"<4sH{FINGERPRINT_BYTES}sIQQBBI")
_TRAILER = b"\ndalsegno "
_CHECKSUM = struct.Struct("<I")
_MOST_BITS = 20
_CODES_AT_ONCE = 1 << 16  # a multiple of 8, so that each batch of them fills whole bytes
_REMEDY = "Copy the file again, or encode the audio again."


@dataclass(frozen=True, eq=False)
class Codes:
    """What `encode` gives. Tokens from elsewhere, such as a language model, need no other field.

    >>> audio = codec.decode(Codes(generated_tokens))
    """

    tokens: np.ndarray
    """(frames, stages) integers."""
    timbre: np.ndarray | None = None
    original: AudioInfo | None = None
    model: str | None = None
    """The fingerprint of the model that made them."""
    bits: int | None = None
    path: Path | None = field(default=None, repr=False)
    """The file that they were read from, for messages."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """As tokens alone if the name ends in `.npy`, and otherwise as a code file.

        >>> codec.encode("talk.flac").save("talk.dsc")
        """
        path = Path(path)
        if path.suffix.lower() == TOKEN_SUFFIX:
            buffer = io.BytesIO()
            np.save(buffer, self.tokens)
            if self.model is not None:
                buffer.write(_TRAILER + versioned_json({"model": self.model}, _FORMAT_VERSION))
            content = buffer.getvalue()
        else:
            content = self._packed(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read either format, whatever the file is called.

        >>> tokens = Codes.load("talk.dsc").tokens
        """
        path = Path(path)
        with opened(path) as file:
            return cls.read(file, path)

    @classmethod
    def read(cls, file: BinaryIO, path: Path) -> Self:
        """From a seekable file. `path` is for messages."""
        start = file.read(_HEADER.size)
        if start.startswith(np.lib.format.MAGIC_PREFIX):
            tokens, rest = _read_tokens(file, path)
            if not rest.startswith(_TRAILER):
                return cls(tokens, path=path)
            stated = parse_versioned_json(rest.removeprefix(_TRAILER), path, _FORMAT_VERSION)
            return cls(tokens, model=stated.get("model"), path=path)
        return cls._unpacked(start, file, path)

    def without_repeats(self) -> Self:
        """The tokens with each run of equal frames as one. Their timing is lost.

        >>> units = tokenizer.encode("talk.flac").without_repeats().tokens
        """
        is_new = np.r_[True, (self.tokens[1:] != self.tokens[:-1]).any(axis=1)]
        return type(self)(self.tokens[is_new], model=self.model)

    def _packed(self, path: Path) -> bytes:
        if self.original is None or self.model is None or self.bits is None:
            raise InputError(
                "tokens alone make no code file", path=path, remedy=f"End it in {TOKEN_SUFFIX}."
            )
        timbre = np.zeros(0) if self.timbre is None else self.timbre
        source = (bytes.fromhex(self.model), self.original.rate, self.original.frames)
        layout = (*self.tokens.shape, self.bits, len(timbre))
        content = _HEADER.pack(_MAGIC, _FORMAT_VERSION, *source, *layout)
        content += timbre.astype("<f4").tobytes() + pack_bits(self.tokens.ravel(), self.bits)
        return content + _CHECKSUM.pack(zlib.crc32(content))

    @classmethod
    def _unpacked(cls, header: bytes, file: BinaryIO, path: Path) -> Self:
        _check_start(header, path)
        _, _, model, rate, samples, frames, stages, bits, timbre_width = _HEADER.unpack(header)
        codes_start = _HEADER.size + 4 * timbre_width
        codes_end = codes_start + -(-frames * stages * bits // 8)
        # Compared before reading, so that a false length costs no memory.
        size, expected = file.seek(0, os.SEEK_END), codes_end + _CHECKSUM.size
        if size != expected:
            fault = "truncated" if size < expected else "damaged"
            cause = f"it is {fault}: it has {size:,} bytes, and its header says {expected:,}"
            raise InputError(cause, path=path, remedy=_REMEDY)
        file.seek(0)
        content = file.read()
        if content[codes_end:] != _CHECKSUM.pack(zlib.crc32(content[:codes_end])):
            raise InputError("it does not match its checksum", path=path, remedy=_REMEDY)
        if not (0 < rate <= HIGHEST_RATE and 0 < bits <= _MOST_BITS and frames and stages):
            raise InputError("its header holds impossible values", path=path, remedy=_REMEDY)
        timbre = np.frombuffer(content, "<f4", timbre_width, _HEADER.size).astype(np.float32)
        tokens = unpack_bits(content[codes_start:codes_end], bits, frames * stages)
        return cls(
            tokens.reshape(frames, stages),
            timbre if timbre_width else None,
            AudioInfo(samples, rate),
            model.hex(),
            bits,
            path,
        )


def pack_bits(values: np.ndarray, bits: int) -> bytes:
    shifts = np.arange(bits - 1, -1, -1, dtype=np.int32)
    batches = np.split(values, range(_CODES_AT_ONCE, len(values), _CODES_AT_ONCE))
    return b"".join(np.packbits(each[:, None] >> shifts & 1).tobytes() for each in batches)


def unpack_bits(content: bytes, bits: int, count: int) -> np.ndarray:
    weights = 1 << np.arange(bits - 1, -1, -1, dtype=np.int32)
    values = np.empty(count, np.int32)
    for start in range(0, count, _CODES_AT_ONCE):
        batch = values[start : start + _CODES_AT_ONCE]
        packed = np.frombuffer(content, np.uint8, offset=start * bits // 8)
        batch[:] = np.unpackbits(packed, count=len(batch) * bits).reshape(-1, bits) @ weights
    return values


def _check_start(header: bytes, path: Path) -> None:
    if not _MAGIC.startswith(header[: len(_MAGIC)]):
        raise InputError(
            "it is not a code file", path=path, remedy="Name a file that `codec encode` wrote."
        )
    if len(header) < _HEADER.size:
        raise InputError("it is truncated within its header", path=path, remedy=_REMEDY)
    version = _HEADER.unpack(header)[1]
    if version > _FORMAT_VERSION:
        raise InputError(
            f"it has format version {version}, and this release reads up to {_FORMAT_VERSION}",
            path=path,
            remedy="Upgrade Dalsegno.",
        )


def _read_tokens(file: BinaryIO, path: Path) -> tuple[np.ndarray, bytes]:
    """The array, and the bytes after it."""
    try:
        file.seek(0)
        is_first_version = np.lib.format.read_magic(file) == (1, 0)
        read_header = read_array_header_1_0 if is_first_version else read_array_header_2_0
        shape, is_transposed, dtype = read_header(file)
        # `np.load` would allocate what a false shape claims.
        values = np.frombuffer(content := file.read(), dtype, math.prod(shape))
        tokens = values.reshape(shape, order="F" if is_transposed else "C").copy()
        return tokens, content[values.nbytes :]
    except Exception as error:  # NumPy lets its header parser's errors through, of many kinds
        raise InputError(
            f"it is truncated or damaged ({error})", path=path, remedy=_REMEDY
        ) from error
