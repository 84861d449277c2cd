"""Writes a token table in parts, so that a killed job continues and several jobs share the work.

A stored row is kept only if a fresh table would have it too: the same model and options, name,
columns and audio. Any other row stops the job, unless `--overwrite` lets it be removed.
"""

import fcntl
import hashlib
import os
import shutil
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dalsegno.driver import Driver, Task
from dalsegno.errors import DalsegnoError, InputError
from dalsegno.families.codec.infer.table import (
    OWN_COLUMNS,
    PART_PATTERN,
    TABLE_SUFFIX,
    RowAddress,
    describe,
    read_group,
    scan,
    table_schema,
)
from dalsegno.families.codec.models.codes import Codes
from dalsegno.storage import digest_json, replacing, sync_file, sync_folder
from dalsegno.stores.blob import Blob

# A kill loses at most this much work.
_PART_SECONDS = 60
_PART_CODES = 1 << 24
_GROUP_ROWS = 1024
_LOCK_FILE = ".lock"


class TableWriter:
    """A folder of parts. If `out` ends in .parquet, they are joined into that file at the end."""

    def __init__(
        self, out: Path, settings: dict[str, Any], driver: Driver, *, overwrite: bool
    ) -> None:
        """`settings` is what decides the tokens. The driver is left with the rows that lack."""
        self._joined = out if out.suffix.lower() == TABLE_SUFFIX and not out.is_dir() else None
        self._folder = out.with_name(f".{out.name}.parts") if self._joined else out
        self._out, self._settings, self._driver = out, settings, driver
        own = {**OWN_COLUMNS, **({"timbre": pa.list_(pa.float32())} if settings["timbre"] else {})}
        listed = driver.column_names()
        self._columns = {each: f"list_{each}" if each in own else each for each in listed}
        fields = {**own, **dict.fromkeys(self._columns.values(), pa.string())}
        self._schema = table_schema(settings, fields)
        self._digest_of_blob = lru_cache(1024)(_digest)  # the segments of a file read it once
        self._stored: dict[Path, dict[str, RowAddress]] = {}
        """The rows to keep of each file that was read."""
        self._inodes: dict[Path, int] = {}
        self._unsaved: dict[int, dict[str, Any]] = {}
        self._held_codes, self._saved_at = 0, time.monotonic()
        self._must_join = False
        self.written: list[Path] = []

        self._own_names = {task.name for task in driver.tasks()}
        if self._folder.is_dir():
            with self._locked():
                self._read_files(remove_stale=overwrite)
        else:
            self._read_files(remove_stale=overwrite)
        self._done = self._own_names & self._addresses().keys()
        driver.skip(lambda task: task.name in self._done)

    def row(self, task: Task, codes: Codes, tokens: np.ndarray) -> dict[str, Any]:
        assert codes.original is not None
        return {
            **self._listed_cells(task),
            "name": task.name,
            "codes": list(tokens),
            "original_samples": codes.original.frames,
            "original_rate": codes.original.rate,
            "audio_digest": self._digest_of_blob(task.item.blob),
            **({} if codes.timbre is None else {"timbre": codes.timbre}),
        }

    def add(self, task: Task, row: dict[str, Any]) -> None:
        self._unsaved[task.number] = row
        self._held_codes += len(row["codes"]) * len(row["codes"][0])
        if self._held_codes >= _PART_CODES or time.monotonic() - self._saved_at >= _PART_SECONDS:
            self.save_part()

    def save_part(self) -> None:
        unsaved, self._unsaved = self._unsaved, {}
        self._held_codes, self._saved_at = 0, time.monotonic()
        if not unsaved:
            return
        with self._locked():
            self._read_files()  # another job may have written some of these rows
            self._done.update(row["name"] for row in unsaved.values())
            stored = self._stored.values()
            new = {
                number: row
                for number, row in sorted(unsaved.items())
                if not any(row["name"] in names for names in stored)
            }
            if not new:
                return
            names = [row["name"] for row in new.values()]
            digest = digest_json([self._settings, names])[:8]
            path = self._folder / f"part-{min(new):09d}-{digest}{TABLE_SUFFIX}"
            with self._writing(path) as writer:
                rows = pa.Table.from_pylist(list(new.values()), self._schema)
                writer.write_table(rows, _GROUP_ROWS)
            self._remember(path, names)
            self.written.append(path)

    def finish(self) -> None:
        if not self._done or not (self._folder.is_dir() or self._must_join):
            return
        with self._locked():
            self._read_files()
            addresses = self._addresses()
            if lost := self._done - addresses.keys():
                raise _Conflict(f"another job has removed the row of {min(lost)}", self._out)
            if self._joined is not None:
                names = filter(addresses.__contains__, self._numbers)
                self._copy([addresses[name] for name in names], self._joined)
                shutil.rmtree(self._folder, ignore_errors=True)
                self.written = [self._joined]

    @cached_property
    def _numbers(self) -> Mapping[str, int]:
        return {task.name: task.number for task in self._driver.tasks_of_all_shards()}

    def _addresses(self) -> dict[str, RowAddress]:
        return {name: each for rows in self._stored.values() for name, each in rows.items()}

    def _read_files(self, *, remove_stale: bool = False) -> None:
        """Check the files that are new since the last call."""
        joined = [self._joined] if self._joined and self._joined.exists() else []
        files = [*joined, *sorted(self._folder.glob(f"*{TABLE_SUFFIX}"))]
        inodes = {path: path.stat().st_ino for path in files}
        for path in [each for each in self._stored if inodes.get(each) != self._inodes[each]]:
            del self._stored[path]
        if not (unread := [path for path in files if path not in self._stored]):
            return
        # A kill right after joining leaves the same rows in the file and in its parts.
        taken = set() if self._joined else set(self._addresses())
        stale = []
        for path in unread:
            kept, fault = self._check(path, taken, remove_stale)
            if fault and not remove_stale:
                raise _Conflict(fault, self._joined or path)
            self._stored[path], self._inodes[path] = kept, inodes[path]
            stale += [path] if fault else []
            taken.update(() if self._joined else kept)
        for path in stale:
            if path == self._joined:  # it stays until its successor is whole
                self._must_join = True
            elif kept := self._stored.pop(path):
                self._copy(list(kept.values()), path)
                self._remember(path, list(kept))
            else:
                path.unlink()

    def _check(
        self, path: Path, taken: set[str], remove_stale: bool
    ) -> tuple[dict[str, RowAddress], str | None]:
        """The rows that a fresh table would have, and what is wrong with the first other one."""
        try:
            settings, columns = describe(path)
        except InputError:
            if not remove_stale:
                raise
            settings, columns = None, []
        if path != self._joined and not path.match(PART_PATTERN):
            remedy = "Choose a folder without other parquet files as --out."
            raise InputError("it is not a part of a token table", path=path, remedy=remedy)
        if settings is None:
            if path == self._joined or not columns:
                return {}, "it already exists, and is no token table"
            raise InputError("`codec encode` did not write it", path=path, remedy="Move it away.")
        if (settings, columns) != (self._settings, self._schema.names):
            return {}, "it was not written with this model, these options and this list's columns"
        kept: dict[str, RowAddress] = {}
        first_fault = None
        for address, row in scan(path, ["name", "audio_digest", *self._columns.values()]):
            name = row["name"]
            fault = f"it has {name} twice" if name in taken or name in kept else self._fault(row)
            if fault is None:
                kept[name] = address
            elif not remove_stale:
                return kept, fault
            first_fault = first_fault or fault
        return kept, first_fault

    def _fault(self, row: Mapping[str, Any]) -> str | None:
        name = row["name"]
        if name not in self._numbers:
            return f"it has a row for {name}, which the data no longer has under that name"
        task = self._driver.task(self._numbers[name])
        for column, cell in self._listed_cells(task).items():
            if row[column] != cell:
                return f"its {column} of {name} is not the data's"
        if name in self._own_names:  # each job reads only its own audio
            with suppress(InputError):
                if row["audio_digest"] == self._digest_of_blob(task.item.blob):
                    return None
            return f"it holds the tokens of other audio under the name {name}"
        return None

    def _listed_cells(self, task: Task) -> dict[str, str | None]:
        cells = task.columns()
        return {column: cells.get(name) for name, column in self._columns.items()}

    def _remember(self, path: Path, names: Sequence[str]) -> None:
        rows = {name: RowAddress(path, *divmod(at, _GROUP_ROWS)) for at, name in enumerate(names)}
        self._stored[path], self._inodes[path] = rows, path.stat().st_ino

    def _copy(self, addresses: Sequence[RowAddress], path: Path) -> None:
        """Write these rows in this order, a row group at a time."""
        with self._writing(path) as writer:
            for first in range(0, len(addresses), _GROUP_ROWS):
                block = addresses[first : first + _GROUP_ROWS]
                positions: dict[tuple[Path, int], list[int]] = defaultdict(list)
                for at, address in enumerate(block):
                    positions[address.path, address.group].append(at)
                pieces = [
                    read_group(*group).take([block[at].offset for at in own])
                    for group, own in positions.items()
                ]
                order = np.argsort(np.concatenate(list(positions.values())))
                writer.write_table(pa.concat_tables(pieces).take(order), _GROUP_ROWS)

    @contextmanager
    def _writing(self, path: Path) -> Iterator[pq.ParquetWriter]:
        with replacing(path) as partial:
            with pq.ParquetWriter(partial, self._schema, compression="zstd") as writer:
                yield writer
            sync_file(partial)
        sync_folder(path.parent)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Where the file system has no locks, `finish` still finds what two jobs did at once."""
        while True:
            self._folder.mkdir(parents=True, exist_ok=True)
            with (self._folder / _LOCK_FILE).open("ab") as file:
                with suppress(OSError):
                    fcntl.flock(file, fcntl.LOCK_EX)
                if os.fstat(file.fileno()).st_nlink:  # or else a job has joined the parts
                    yield
                    return


class _Conflict(DalsegnoError):
    """No `InputError`, which would count against one item while the job went on."""

    exit_status = InputError.exit_status

    def __init__(self, cause: str, path: Path) -> None:
        remedy = (
            "Pass --overwrite to bring the table up to date, or choose another --out. Only a "
            "table that agrees with the data is continued, with or without --skip-existing."
        )
        super().__init__(cause, path=path, remedy=remedy)


def _digest(blob: Blob) -> str:
    """Of the whole file, as the name says which part."""
    with blob.open() as file:
        return hashlib.file_digest(cast(Any, file), "sha256").hexdigest()[:16]
