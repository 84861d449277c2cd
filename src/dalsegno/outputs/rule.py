"""The one rule for output files: none is replaced without `--overwrite`, and an input never is."""

import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dalsegno.errors import InputError
from dalsegno.outputs.ledger import Ledger, Writer
from dalsegno.storage import naming_full_disk, partial_path, sync_file, sync_folder

_UNCHANGED = "Nothing was changed."


class Outputs:
    """The files of one command. `claim` them before any work, and write them only through this.

    >>> outputs = Outputs("evaluate", overwrite=False, inputs=["test.csv"])
    >>> outputs.claim(Path("scores/clips.csv"))
    >>> outputs.write(Path("scores/clips.csv"), b"path,edits")
    """

    def __init__(
        self,
        command: str,
        settings: Mapping[str, Any] | None = None,
        *,
        overwrite: bool = False,
        skip_existing: bool | None = None,
        inputs: Iterable[str | os.PathLike[str] | None] = (),
    ) -> None:
        """`settings` is what decides the content, as JSON values: `model.identity()` and options.

        `skip_existing` is None for a command that has no such option. A folder among `inputs`
        stands for the files in it, except for those that this command wrote.
        """
        self.writer = Writer(command, json.loads(json.dumps(settings or {})))
        self.overwrite, self.skip_existing = overwrite, skip_existing
        self._inputs = [Path(each).expanduser() for each in inputs if each is not None]
        self._ledger = Ledger()
        self._replaceable: set[Path] = set()

    def claim(self, *paths: Path, inputs: Iterable[str | os.PathLike[str]] = ()) -> None:
        """For files that hold all of a command's result, which `--skip-existing` cannot skip."""
        self.protect(paths, inputs)
        for path in paths:
            if os.path.lexists(path) and not self.overwrite and path not in self._replaceable:
                remedy = "Pass --overwrite to replace it, or choose another --out."
                if self.skip_existing is not None:
                    remedy += " Only a folder of outputs can be continued with --skip-existing."
                raise InputError("it already exists", path=path, remedy=f"{remedy} {_UNCHANGED}")

    def protect(self, paths: Iterable[Path], inputs: Iterable[str | os.PathLike[str]] = ()) -> None:
        """Refuse what no option allows. The further `inputs` are read only if a path exists."""
        existing: dict[tuple[int, int] | None, Path] = {}
        parents: set[Path] = set()
        for path in paths:
            if path.parent not in parents:
                parents.add(path.parent)
                require_folder(path.parent)
            if (inode := _inode(path)) is not None:
                if not path.is_file():
                    raise InputError("it is not a file", path=path, remedy="Choose another --out.")
                existing[inode] = path
        if not existing:
            return
        for given in (each for group in (self._inputs, inputs) for each in group):
            inode = _inode(given)
            found = existing.get(inode)
            if found is None and (self.overwrite or not self.skip_existing):
                found = self._users_file_in(given, existing.values())
            if found is not None:
                cause = (
                    "it is an input" if inode in existing else f"it is part of the input {given}"
                )
                remedy = f"Choose another --out: not even --overwrite replaces one. {_UNCHANGED}"
                raise InputError(cause, path=found, remedy=remedy)

    def is_done(self, paths: Sequence[Path], source: Callable[[], str | None]) -> bool:
        """Whether to leave out the item that has these files. `source` fingerprints its input.

        With both options, an item is done again unless these settings wrote it.
        """
        existing = [path for path in paths if os.path.lexists(path)]
        if not existing or (self.overwrite and not self.skip_existing):
            return False
        if not self.skip_existing:
            remedy = (
                "Pass --skip-existing to keep what is there and do the rest, pass --overwrite to "
                f"replace it, or choose another --out. {_UNCHANGED}"
            )
            raise InputError("it already exists", path=existing[0], remedy=remedy)
        authors = [self._ledger.authorship(path) for path in existing]
        current = source() if any(each and each.source for each in authors) else None
        for path, author in zip(existing, authors, strict=True):
            if author is None:
                if self.overwrite:
                    return False
            elif author.writer != self.writer or (current and author.source not in (None, current)):
                if self.overwrite:
                    return False
                raise self._mixing(path, author.writer)
        # A file of the user's gets no company, which could contradict it.
        if len(existing) == len(paths) or any(each is None or each.is_edited for each in authors):
            return True
        self._replaceable.update(existing)
        return False

    def is_recorded(self, path: Path) -> bool:
        return self._ledger.authorship(path) is not None

    def require_one_writer(self, paths: Iterable[Path]) -> None:
        """For the files of the other parts of a job, which may be running now."""
        ledger = Ledger()
        for path in () if self.overwrite else paths:
            if (author := ledger.authorship(path)) and author.writer != self.writer:
                raise self._mixing(path, author.writer)

    def write(self, path: Path, content: bytes) -> None:
        with self.writing([path]) as (staged,):
            staged.write_bytes(content)

    @contextmanager
    def writing(self, paths: Sequence[Path], source: str | None = None) -> Iterator[list[Path]]:
        """Yield hidden files of the same names. They become `paths` if the block succeeds."""
        hidden = {path.parent: partial_path(path) for path in paths}
        staged = [hidden[path.parent] / path.name for path in paths]
        with ExitStack() as stack:
            for folder in hidden.values():
                stack.callback(shutil.rmtree, folder, ignore_errors=True)
                folder.mkdir(parents=True)
            if paths:
                stack.enter_context(naming_full_disk(paths[0]))
            yield staged
            written = {
                path: file for path, file in zip(paths, staged, strict=True) if file.exists()
            }
            self.claim(*written)  # one may have appeared during the work
            for path, file in written.items():
                sync_file(file)
                self._ledger.add(path, file, self.writer, source)
                file.replace(path)
                self._replaceable.add(path)  # a batch that fails is tried again item by item
            for parent in hidden:
                sync_folder(parent)

    def _users_file_in(self, given: str | os.PathLike[str], paths: Iterable[Path]) -> Path | None:
        if _inode(given) is None or not Path(given).is_dir():
            return None
        folder = Path(given).resolve()
        for path in paths:
            if path.parent.resolve().is_relative_to(folder):
                author = self._ledger.authorship(path)
                if author is None or author.writer.command != self.writer.command:
                    return path
        return None

    def _mixing(self, path: Path, other: Writer) -> InputError:
        how = "from another input" if other == self.writer else other.difference_from(self.writer)
        return InputError(
            f"it was written {how}, so this job's results would be mixed with others",
            path=path,
            remedy="Choose another --out, or pass --overwrite to replace the others.",
        )


@dataclass(frozen=True, kw_only=True)
class JobOptions:
    """What every command that works through many files takes.

    Attributes:
        overwrite: Replace files that are already there, but no input.
        skip_existing: Leave out what is written already, to continue a job that was stopped.
        shard: I/N: do only part I of N, counting from 0, as one of N jobs.
    """

    overwrite: bool = False
    skip_existing: bool = False
    shard: str | None = None

    def outputs(
        self, command: str, settings: Mapping[str, Any], *inputs: str | os.PathLike[str] | None
    ) -> Outputs:
        options = {"overwrite": self.overwrite, "skip_existing": self.skip_existing}
        return Outputs(command, settings, inputs=inputs, **options)


NEW_JOB = JobOptions()
"""All items, and no file replaced."""


def require_folder(out: Path) -> None:
    """It need not exist yet."""
    nearest = next(filter(os.path.exists, (out, *out.parents)), None)
    if nearest is not None and not nearest.is_dir():
        raise InputError("it is not a folder", path=nearest, remedy="Choose another --out.")


def _inode(path: str | os.PathLike[str]) -> tuple[int, int] | None:
    """The same for all names of a file: links, and other cases on a disk that ignores them."""
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino
