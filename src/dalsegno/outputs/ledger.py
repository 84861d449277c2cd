"""Which command wrote each file of a folder, kept in a hidden file of that folder.

A line is added before its file gets its name, so a kill never leaves an output without one. Lines
hold no path, so the folder can be moved or shared.
"""

import errno
import fcntl
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from dalsegno.storage import LaterFormat, digest_file

LEDGER_FILE = ".dalsegno-outputs.jsonl"

_FORMAT_VERSION = 1


class Writer(NamedTuple):
    command: str
    settings: Mapping[str, Any]
    """All that decides the content besides the input: the model's fingerprint, and options."""

    def difference_from(self, other: "Writer") -> str:
        """Completes "it was written …"."""
        if self.command != other.command:
            return f"by `{self.command}`"
        ours, theirs = self.settings, other.settings
        names = [name for name in {**ours, **theirs} if ours.get(name) != theirs.get(name)]
        return f"with another {' and '.join(names)}"


class Entry(NamedTuple):
    writer: Writer
    source: str | None
    """A fingerprint of the input."""
    size: int
    mtime_ns: int
    sha256: str


class Authorship(NamedTuple):
    writer: Writer
    source: str | None
    is_edited: bool


class Ledger:
    """Reads each folder's record once.

    >>> Ledger().is_output(Path("audio/talk.srt"))
    False
    """

    def __init__(self) -> None:
        self._folders: dict[Path, dict[str, list[Entry]]] = {}

    def is_output(self, path: Path) -> bool:
        """Whether a command wrote the file, and nobody has changed it since."""
        found = self.authorship(path)
        return found is not None and not found.is_edited

    def authorship(self, path: Path) -> Authorship | None:
        """None for a file that is absent, or that no command is known to have written."""
        entries = self._entries(path.parent).get(path.name)
        if not entries or not path.is_file():
            return None
        status = path.stat()
        alike = [each for each in entries if each.size == status.st_size]
        same = [each for each in alike if each.mtime_ns == status.st_mtime_ns]
        if alike and not same:  # a copy has a new time
            digest = digest_file(path)
            same = [each for each in alike if each.sha256 == digest]
        entry = (same or entries)[-1]
        return Authorship(entry.writer, entry.source, is_edited=not same)

    def add(self, path: Path, content: Path, writer: Writer, source: str | None) -> None:
        """Record that the file `content` is about to be renamed to `path`."""
        status = content.stat()
        entry = Entry(writer, source, status.st_size, status.st_mtime_ns, digest_file(content))
        line = {"format_version": _FORMAT_VERSION, "file": path.name, **entry._asdict()}
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW
        try:
            descriptor = os.open(path.parent / LEDGER_FILE, flags, 0o666)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EPERM, errno.ELOOP):
                return  # another user's, as in /tmp: the file then counts as the user's own
            raise
        with os.fdopen(descriptor, "ab") as file:
            with suppress(OSError):  # NFS needs the lock to append; Lustre may have none
                fcntl.flock(file, fcntl.LOCK_EX)
            # The newline comes first, so that a torn line spoils no other.
            file.write(b"\n" + json.dumps(line).encode())
            file.flush()
            os.fsync(file.fileno())
        if path.parent in self._folders:
            self._folders[path.parent].setdefault(path.name, []).append(entry)

    def _entries(self, folder: Path) -> dict[str, list[Entry]]:
        if folder not in self._folders:
            entries: dict[str, list[Entry]] = {}
            for name, entry in _read(folder / LEDGER_FILE):
                entries.setdefault(name, []).append(entry)
            self._folders[folder] = entries
        return self._folders[folder]


def _read(path: Path) -> Iterator[tuple[str, Entry]]:
    if not (path.is_file() and os.access(path, os.R_OK)):
        return
    writers: dict[str, Writer] = {}  # a million lines share one
    with path.open("rb") as file:
        for text in file:
            with suppress(ValueError, LookupError, TypeError, RecursionError):  # a torn line
                line = json.loads(text)
                if line["format_version"] > _FORMAT_VERSION:
                    cause = "a later release wrote it"
                    raise LaterFormat(cause, path=path, remedy="Upgrade Dalsegno.")
                writer = writers.setdefault(str(line["writer"]), Writer(*line["writer"]))
                yield str(line["file"]), Entry(writer, *(line[name] for name in Entry._fields[1:]))
