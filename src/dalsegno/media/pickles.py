"""Reads pickles without running code from them.

Nothing that a pickle names is imported or called. Each call that it asks for is only written
down, as an `Opaque`. Afterwards our own builders turn the kinds that they know into values.
"""

import os
import pickle
import re
import struct
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import IO, Any, Self

import numpy as np

from dalsegno.errors import InputError
from dalsegno.media.opening import opened

_PLAIN_TYPE = re.compile(r"[biufcSUO]\d*")


class Opaque:
    """An object that a pickle describes, and that was not built."""

    kind = ""
    """Its class or function, such as `argparse.Namespace`."""
    arguments: tuple[Any, ...]
    state: Any
    """For most classes, a dict of the object's attributes."""
    entries: dict[Any, Any]
    """What it holds if it is a kind of dict."""
    elements: list[Any]
    """What it holds if it is a kind of list."""

    def __new__(cls, *arguments: Any, **named_arguments: Any) -> Self:
        self = super().__new__(cls)
        self.arguments, self.state, self.entries, self.elements = arguments, None, {}, []
        return self

    def __call__(self, *arguments: Any) -> "Opaque":
        return _opaque_class("operator.call")(self, *arguments)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value

    def extend(self, elements: Iterable[Any]) -> None:
        self.elements.extend(elements)

    def append(self, element: Any) -> None:
        self.elements.append(element)


Builder = Callable[[Opaque], Any]
PERSISTENT = "persistent"
"""The kind of a reference to data outside the pickle, such as a tensor's storage."""


def read_pickle(path: Path, *, keep_unknown: bool = False) -> Any:
    """Plain values and NumPy arrays. Anything else is refused, or kept as an `Opaque`."""
    with opened(path) as file:
        return load_pickle(file, path, keep_unknown=keep_unknown)


def load_pickle(
    file: IO[bytes],
    path: Path | str,
    *,
    keep_unknown: bool = False,
    builders: Mapping[str, Builder] | None = None,
) -> Any:
    """The next pickle in a seekable file. `builders` adds kinds; `path` is for messages."""
    resolver = _Resolver({**_BUILDERS, **(builders or {})}, path, keep_unknown)
    try:
        return resolver.resolve(_Recorder(file).load())
    except InputError:
        raise
    except Exception as error:  # a damaged pickle can raise nearly any kind
        raise InputError(
            f"it is not a pickle that can be read ({type(error).__name__}: {str(error)[:100]})",
            path=path,
            remedy="Copy it again, or save it with Python's pickle module.",
        ) from error


class _BoundedFile:
    """Never asks for more than the file holds, whatever length the pickle claims."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.readline = file.readline
        start = file.tell()
        self._size = file.seek(0, os.SEEK_END)
        file.seek(start)

    def read(self, count: int) -> bytes:
        content = self._file.read(min(count, self._size))
        if len(content) < count:
            raise EOFError("it is cut short")
        return content


# The unpickler written in Python, because the one in C allocates whatever a pickle claims.
class _Recorder(pickle._Unpickler):
    dispatch = dict(pickle._Unpickler.dispatch)

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(_BoundedFile(file), encoding="latin1")  # as NumPy needs for Python 2

    def find_class(self, module: str, name: str) -> type[Opaque]:
        module = {"__builtin__": "builtins", "copy_reg": "copyreg"}.get(module, module)
        return _opaque_class(f"{module.replace('numpy._core', 'numpy.core')}.{name}")

    def persistent_load(self, reference: Any) -> Opaque:
        return _opaque_class(PERSISTENT)(reference)

    def _load_bytearray(self: Any) -> None:
        (length,) = struct.unpack("<Q", self.read(8))
        self.append(bytearray(self.read(length)))

    dispatch[pickle.BYTEARRAY8[0]] = _load_bytearray


def _opaque_class(kind: str) -> type[Opaque]:
    return type("Opaque", (Opaque,), {"kind": kind})


class _Resolver:
    """Builds the known kinds from the inside out. What was shared stays shared."""

    def __init__(
        self, builders: Mapping[str, Builder], path: Path | str, keep_unknown: bool
    ) -> None:
        self._builders, self._path, self._keep_unknown = builders, path, keep_unknown
        self._done: dict[int, tuple[Any, Any]] = {}  # holds the original, so that ids stay unique

    def resolve(self, value: Any) -> Any:
        if isinstance(value, type) and issubclass(value, Opaque):
            return self._named(value.kind)
        if not isinstance(value, Opaque | dict | list | tuple | set | frozenset):
            return value
        if id(value) not in self._done:
            self._done[id(value)] = value, value  # what a cycle leads back to
            self._done[id(value)] = value, self._build(value)
        return self._done[id(value)][1]

    def _build(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.resolve(key): self.resolve(each) for key, each in value.items()}
        if not isinstance(value, Opaque):
            return type(value)(self.resolve(each) for each in value)
        if value.kind == "copyreg._reconstructor":  # how protocols 0 and 1 make any object
            value.kind, value.arguments = value.arguments[0].kind, ()
        self._named(value.kind)
        contents = value.arguments, value.state, value.entries, value.elements
        value.arguments, value.state, value.entries, value.elements = self.resolve(contents)
        return self._builders[value.kind](value) if value.kind in self._builders else value

    def _named(self, kind: str) -> str:
        """A class or function that is only mentioned becomes its name."""
        if not (self._keep_unknown or kind in self._builders or kind in _MENTIONED):
            raise InputError(
                f"it asks for {kind[:100]}, and loading that could run code",
                path=self._path,
                remedy="Save it with only lists, dicts, numbers, text and NumPy arrays.",
            )
        return kind


def _dtype(described: Opaque) -> np.dtype | Opaque:
    code, byte_order = described.arguments[0], described.state[1]
    if not _PLAIN_TYPE.fullmatch(code):
        return described
    return np.dtype(object) if code.startswith("O") else np.dtype(code).newbyteorder(byte_order)


def _from_bytes(content: Any, dtype: Any, shape: Any, order: Any = "C") -> np.ndarray:
    if not isinstance(dtype, np.dtype) or dtype.hasobject:
        raise ValueError("an array's type is not a number or text")
    raw = content.encode("latin1") if isinstance(content, str) else content
    return np.frombuffer(raw, dtype).reshape(shape, order=order)


def _array(described: Opaque) -> np.ndarray:
    *_, shape, dtype, is_fortran, content = described.state
    if isinstance(content, list):
        return np.fromiter(content, dtype=object, count=len(content)).reshape(shape)
    return _from_bytes(content, dtype, shape, "F" if is_fortran else "C")


def _array_from_buffer(described: Opaque) -> np.ndarray:
    content, dtype, shape, order, *axis_order = described.arguments
    if order == "K":
        return _from_bytes(content, dtype, shape).transpose(*axis_order)
    return _from_bytes(content, dtype, shape, order)


def _scalar(described: Opaque) -> Any:
    dtype, content = described.arguments
    return _from_bytes(content, dtype, ()).item()


def _ordered_dict(described: Opaque) -> dict[Any, Any]:
    return {**dict(*described.arguments), **described.entries}


_MENTIONED = {"numpy.ndarray", "builtins.list", "builtins.dict", "builtins.int", "builtins.float"}
_BUILDERS: dict[str, Builder] = {
    "_codecs.encode": lambda described: described.arguments[0].encode("latin1"),
    "builtins.bytes": lambda described: b"".join(described.arguments),
    "builtins.frozenset": lambda described: frozenset(*described.arguments),
    "builtins.set": lambda described: set(*described.arguments),
    "collections.OrderedDict": _ordered_dict,
    "collections.defaultdict": lambda described: described.entries,
    "numpy.core.multiarray._reconstruct": _array,
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.core.numeric._frombuffer": _array_from_buffer,
    "numpy.dtype": _dtype,
}
