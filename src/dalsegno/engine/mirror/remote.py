"""The mirror's files. Failures are those of the store's own client."""

import hashlib
import posixpath
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from dalsegno.errors import InputError
from dalsegno.runs import checkpoint as layout
from dalsegno.runs.migrate import FORMAT_VERSION
from dalsegno.runs.record import RunRecord
from dalsegno.storage import PARTIAL_SUFFIX, LaterFormat, parse_versioned_json
from dalsegno.stores import connect

RECORD_FILE = "run.json"
WRITERS_FOLDER = ".writers"
CHUNK_BYTES = 8 << 20


def checkpoint_folder(step: int) -> str:
    return f"checkpoints/{layout.checkpoint_name(step)}"


class Remote:
    def __init__(self, url: str) -> None:
        self.url = url
        self._store, self._root = connect(url)

    def listings(self) -> dict[int, bytes | None]:
        """Each checkpoint's checksums, by step. One whose upload was cut short has None."""
        steps = (layout.step_of(Path(name)) for name in self.names_in("checkpoints"))
        return {
            step: self.read(f"{checkpoint_folder(step)}/{layout.CHECKSUMS_FILE}") or None
            for step in sorted(step for step in steps if step is not None)
        }

    def record(self, steps: Iterable[int]) -> RunRecord | None:
        """Of the run that owns the mirror. If its file is lost, the checkpoints have copies."""
        states = (f"{checkpoint_folder(step)}/{layout.STATE_FILE}" for step in sorted(steps)[::-1])
        for name in (RECORD_FILE, *states):
            if (content := self.read(name)) is not None:
                try:
                    values = parse_versioned_json(content, f"{self.url}/{name}", FORMAT_VERSION)
                    return RunRecord.model_validate(values | values.get("record", {}))
                except LaterFormat:
                    raise
                except (InputError, ValidationError):
                    continue
        if any(not name.endswith((PARTIAL_SUFFIX, WRITERS_FOLDER)) for name in self.names_in("")):
            raise InputError(
                "it is not empty, and it is not the mirror of a run",
                path=self.url,
                remedy="Give checkpoint.mirror a new or empty place. Nothing there was changed.",
            )
        return None

    def read(self, name: str) -> bytes | None:
        try:
            return bytes(self._store.cat_file(self._path(name)))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def open(self, name: str) -> Any:
        return self._store.open(self._path(name), "rb")

    def download(self, name: str, destination: Path) -> None:
        with self.open(name) as source, destination.open("wb") as file:
            shutil.copyfileobj(source, file, CHUNK_BYTES)

    def upload(self, name: str, chunks: Iterable[bytes]) -> str:
        """Return the SHA-256 of what was sent."""
        digest = hashlib.sha256()
        with self._create(name) as file:
            for chunk in chunks:
                file.write(chunk)
                digest.update(chunk)
        return digest.hexdigest()

    def rename(self, name: str, new_name: str) -> None:
        source, destination = self._path(name), self._path(new_name)
        try:
            self._store.mv(source, destination)
        except FileNotFoundError:
            if not self._store.exists(source):
                raise
            self._store.makedirs(posixpath.dirname(destination), exist_ok=True)
            self._store.mv(source, destination)

    def remove(self, name: str) -> None:
        """A file or a folder, if it is there."""
        with suppress(FileNotFoundError):
            self._store.rm(self._path(name), recursive=True)

    def names_in(self, folder: str) -> list[str]:
        path = self._path(folder).rstrip("/")
        try:
            found = [each.rstrip("/") for each in self._store.ls(path, detail=False)]
        except (FileNotFoundError, NotADirectoryError):
            return []
        return [posixpath.basename(each) for each in found if each != path]

    def _create(self, name: str) -> Any:
        path = self._path(name)
        try:
            return self._store.open(path, "wb")
        except FileNotFoundError:  # not sooner: asked for a folder, S3 makes a mistyped bucket
            self._store.makedirs(posixpath.dirname(path), exist_ok=True)
            return self._store.open(path, "wb")

    def _path(self, name: str) -> str:
        return posixpath.join(self._root, posixpath.normpath(name) if name else name)


def another_run(url: str) -> InputError:
    return InputError(
        "it is the mirror of another run",
        path=url,
        remedy="Give each run, and each branch, a checkpoint.mirror of its own, or null for none. "
        "Nothing there was changed.",
    )


def require_apart(url: str, folder: Path) -> None:
    """Refuse a mirror that would upload the run's files onto themselves."""
    store, root = connect(url)
    if getattr(store, "local_file", False):
        mirror, run = Path(root).resolve(), folder.resolve()
        if mirror.is_relative_to(run) or run.is_relative_to(mirror):
            raise InputError(
                "checkpoint.mirror and --out overlap",
                path=url,
                remedy="Put the mirror in a place that outlives this machine's disk.",
            )
