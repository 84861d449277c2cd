"""Keeps libsndfile's MP3 decoder from printing. It complains of the frames after a seek."""

import ctypes
import platform
import sys
import threading
from contextlib import AbstractContextManager, nullcontext


class _MutedStream(AbstractContextManager[None]):
    """Points C's `stderr` elsewhere. Descriptor 2 stays, so other threads' logs still show."""

    def __init__(self, symbol: str) -> None:
        libc = ctypes.CDLL(None)
        libc.fopen.restype = ctypes.c_void_p
        self._stream = ctypes.c_void_p.in_dll(libc, symbol)
        self._loud = self._stream.value
        self._silent = libc.fopen(b"/dev/null", b"w") or self._loud
        self._users: set[int] = set()

    def __enter__(self) -> None:
        self._users.add(threading.get_ident())
        self._stream.value = self._silent

    def __exit__(self, *error: object) -> None:
        self._users.discard(threading.get_ident())
        if not self._users:
            self._stream.value = self._loud


def _muted() -> AbstractContextManager[None]:
    if sys.platform == "darwin":
        return _MutedStream("__stderrp")
    # Other C libraries keep the pointer in read-only memory.
    return _MutedStream("stderr") if platform.libc_ver()[0] == "glibc" else nullcontext()


QUIET = _muted()
