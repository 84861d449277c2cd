"""The mirror's files. Failures are those of the store's own client."""

import hashlib
import posixpath
import shutil
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from dalsegno.data.stores import connect
from dalsegno.errors import InputError
from dalsegno.runs import checkpoint as layout
from dalsegno.runs.migrate import FORMAT_VERSION
from dalsegno.runs.record import RunRecord
from dalsegno.storage import PARTIAL_SUFFIX, LaterFormat, parse_versioned_json

RECORD_FILE = "run.json"
CHUNK_BYTES = 8 << 20


def checkpoint_folder(step: int) -> str:
    return f"checkpoints/{layout.checkpoint_name(step)}"


class Remote:
    def __init__(self, url: str) -> None:
        self.url = url
        self._store, self._root = connect(url)

    def listings(self) -> dict[int, bytes | None]:
        """Each checkpoint's checksums, by step. One whose upload was cut short has None."""
        steps = (layout.step_of(Path(name)) for name in self._names_in("checkpoints"))
        return {
            step: self.read(f"{checkpoint_folder(step)}/{layout.CHECKSUMS_FILE}")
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
        if any(not name.endswith(PARTIAL_SUFFIX) for name in self._names_in("")):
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

    def download(self, name: str, destination: Path) -> None:
        with self._store.open(self._path(name), "rb") as source, destination.open("wb") as file:
            shutil.copyfileobj(source, file, CHUNK_BYTES)

    def upload(self, name: str, chunks: Iterable[bytes]) -> str:
        """Return the SHA-256 of what was sent."""
        digest = hashlib.sha256()
        with self._create(name) as file:
            for chunk in chunks:
                file.write(chunk)
                digest.update(chunk)
        return digest.hexdigest()

    def write_whole(self, name: str, content: bytes) -> None:
        """All of it or nothing, also in a store that shows files while they are written."""
        folder, file = posixpath.split(name)
        partial = posixpath.join(folder, f".{file}{PARTIAL_SUFFIX}")
        self.upload(partial, [content])
        self._store.mv(self._path(partial), self._path(name))

    def remove_checkpoint(self, step: int) -> None:
        """The checksums go first, so that half of a checkpoint never counts."""
        folder = self._path(checkpoint_folder(step))
        with suppress(FileNotFoundError):
            self._store.rm_file(f"{folder}/{layout.CHECKSUMS_FILE}")
        with suppress(FileNotFoundError):
            self._store.rm(folder, recursive=True)

    def remove_frozen_files(self, needed: Collection[str]) -> None:
        for name in self._names_in("checkpoints"):
            if layout.FROZEN_FILE.fullmatch(name) and name not in needed:
                self._store.rm_file(self._path(f"checkpoints/{name}"))

    def _create(self, name: str) -> Any:
        path = self._path(name)
        try:
            return self._store.open(path, "wb")
        except FileNotFoundError:  # not sooner: asked for a folder, S3 makes a mistyped bucket
            self._store.makedirs(posixpath.dirname(path), exist_ok=True)
            return self._store.open(path, "wb")

    def _names_in(self, folder: str) -> list[str]:
        path = self._path(folder).rstrip("/")
        try:
            found = [each.rstrip("/") for each in self._store.ls(path, detail=False)]
        except (FileNotFoundError, NotADirectoryError):
            return []
        return [posixpath.basename(each) for each in found if each != path]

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


def describe_failure(error: BaseException) -> str:
    return getattr(error, "cause", None) or str(error) or type(error).__name__
