"""Keeps the mirror up with the run folder, on a thread that training never waits for."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, suppress
from typing import BinaryIO

from dalsegno.cache import Entry
from dalsegno.config.schema import CheckpointConfig
from dalsegno.engine.mirror.fencing import Fence, Superseded, fork_step, superseded
from dalsegno.engine.mirror.indexes import send_indexes
from dalsegno.engine.mirror.remote import (
    CHUNK_BYTES,
    RECORD_FILE,
    Remote,
    another_run,
    checkpoint_folder,
)
from dalsegno.engine.save.model_folder import CONFIG_FILE
from dalsegno.errors import DalsegnoError
from dalsegno.runs.checkpoint import (
    CHECKSUMS_FILE,
    FROZEN_FILE,
    STATE_FILE,
    Checkpoint,
    DamagedCheckpoint,
    checksum_listing,
    frozen_files_in,
)
from dalsegno.runs.folder import RunFolder
from dalsegno.runs.migrate import FORMAT_VERSION
from dalsegno.runs.progress import Progress
from dalsegno.runs.record import RunRecord
from dalsegno.storage import describe_failure, versioned_json

logger = logging.getLogger(__name__)

RETRY_PAUSES: tuple[float, ...] = (1, 2, 5, 15, 30, 60)
"""The last one is repeated for as long as the run lasts."""
PAUSES_AT_EXIT: tuple[float, ...] = (1, 4)


class Uploader:
    """Each pass compares the mirror with the folder as it is, so a slow store skips checkpoints."""

    def __init__(
        self,
        url: str,
        folder: RunFolder,
        config: CheckpointConfig,
        *,
        seen: RunRecord | None,
        damaged: Collection[int],
        indexes: Collection[Entry] = (),
        on_superseded: Callable[[], None],
    ) -> None:
        """`seen` is the mirror's record as the start found it.

        `damaged` names the mirror's checkpoints that are known not to match their checksums.
        """
        self._url = url
        self._folder = folder
        self._config = config
        self._seen = seen
        self._damaged = set(damaged)
        self._unsent_indexes = indexes
        self._on_superseded = on_superseded
        self._fence = Fence(url, self._require_heir)
        self._superseded: Superseded | None = None
        self._thread = threading.Thread(target=self._work, name="mirror", daemon=True)
        self._has_news = threading.Event()
        self._is_finishing = threading.Event()
        self._is_closed = False
        self._is_complete = False
        self._has_reported_delay = False
        self._failure: str | None = None

    def notify(self) -> None:
        """There may be something new in the folder."""
        if self._has_news.is_set() and self._failure is None and not self._has_reported_delay:
            self._has_reported_delay = True
            logger.warning("The mirror %s is too slow for every checkpoint to reach it.", self._url)
        self._wake()

    def finish(self) -> None:
        """Wait until the mirror has all that the folder has, or raise."""
        minutes = self._config.mirror_wait_minutes
        if self._superseded is None:
            logger.info("Waiting up to %g minutes for the last upload to %s.", minutes, self._url)
        self._is_finishing.set()
        self._wake()
        self._thread.join(min(minutes * 60, threading.TIMEOUT_MAX))
        if self._superseded is not None:
            raise self._superseded
        if not self._is_complete:
            reason = self._failure or f"not done within checkpoint.mirror_wait_minutes={minutes:g}"
            raise DalsegnoError(
                f"the last upload did not finish ({reason})",
                path=self._url,
                remedy=f"{self._folder.path} is intact. The same command finishes the upload.",
            )

    def close(self) -> None:
        self._is_closed = True
        self._is_finishing.set()
        self._has_news.set()

    def _wake(self) -> None:
        self._has_news.set()
        if self._thread.ident is None:
            self._thread.start()

    def _work(self) -> None:
        failures, pauses_at_exit = 0, list(PAUSES_AT_EXIT)
        while not self._is_closed:
            self._has_news.clear()
            is_last = self._is_finishing.is_set()
            try:
                self._catch_up(Remote(self._url))
            except Superseded as error:
                self._superseded, self._failure = error, error.cause
                self._on_superseded()
                return
            except Exception as error:  # each store's client has errors of its own
                if self._is_closed:
                    return
                self._failure = describe_failure(error)
                logger.warning("An upload to the mirror %s failed (%s).", self._url, self._failure)
                if not is_last:
                    self._is_finishing.wait(RETRY_PAUSES[min(failures, len(RETRY_PAUSES) - 1)])
                elif pauses_at_exit:
                    time.sleep(pauses_at_exit.pop(0))
                else:
                    return
                failures += 1
                continue
            if failures:
                logger.info("The mirror %s has caught up.", self._url)
            failures, self._failure = 0, None
            if is_last:
                self._is_complete = True
                return
            self._has_news.wait()

    def _catch_up(self, remote: Remote) -> None:
        self._fence.check(remote)
        record = self._folder.read_record()
        unfinished = _as_file(record.model_copy(update={"outcome": None}))  # until it has the model
        if remote.read(RECORD_FILE) not in (_as_file(record), unfinished):
            self._fence.write(remote, RECORD_FILE, [unfinished])
        listings = remote.listings()
        listings.update({step: None for step in self._damaged if step in listings})
        if not (steps := self._folder.checkpoint_steps()):
            return
        *earlier, newest = steps
        with ExitStack() as open_files:
            # An open file outlives its pruning, so even the slowest upload comes to an end.
            files = self._open_checkpoint(newest, open_files)
            progress = Checkpoint.peek(self._folder.checkpoint_path(newest)).state.progress
            # These go first, or a run that went on from the newest would lack its best weights.
            for step in sorted(_named_in(progress).intersection(earlier)):
                self._send_earlier(remote, step, listings)
            self._send(remote, newest, files, listings)
        if self._unsent_indexes:
            send_indexes(self._unsent_indexes, remote, self._fence)
            self._unsent_indexes = ()
        for step in reversed(earlier):
            if self._is_finishing.is_set() or not self._has_news.is_set():
                self._send_earlier(remote, step, listings)
        self._prune(remote, progress, listings)
        if record.outcome is not None:
            self._send_model(remote)
            if remote.read(RECORD_FILE) != _as_file(record):
                self._fence.write(remote, RECORD_FILE, [_as_file(record)])

    def _require_heir(self, remote: Remote) -> None:
        """A mirror whose run died before its first checkpoint arrived is free for any run."""
        steps = [step for step, listing in remote.listings().items() if listing is not None]
        own, mirrored = self._folder.read_record(), remote.record(steps)
        if mirrored is None or not steps:
            return
        if mirrored.id != own.id:
            raise another_run(self._url)
        if self._seen is not None and mirrored.amendments == self._seen.amendments:
            return  # what a former writer has added since then gives way
        if fork_step(own.amendments, mirrored.amendments, steps[-1]) is not None:
            raise superseded(self._url, "another machine has continued the run with other settings")
        if steps[-1] > own.timeline.total_steps:
            raise superseded(self._url, f"another machine has taken the run to step {steps[-1]:,}")

    def _open_checkpoint(self, step: int, open_files: ExitStack) -> dict[str, BinaryIO]:
        path = self._folder.checkpoint_path(step)
        names = [CHECKSUMS_FILE, STATE_FILE, *Checkpoint.peek(path).state.files]
        return {name: open_files.enter_context((path / name).open("rb")) for name in names}

    def _send_earlier(self, remote: Remote, step: int, listings: dict[int, bytes | None]) -> None:
        """One that was pruned meanwhile, or is damaged, must not keep the newest out."""
        with ExitStack() as open_files, suppress(DamagedCheckpoint):
            try:
                files = self._open_checkpoint(step, open_files)
            except FileNotFoundError:
                return
            self._send(remote, step, files, listings)

    def _send(
        self,
        remote: Remote,
        step: int,
        files: dict[str, BinaryIO],
        listings: dict[int, bytes | None],
    ) -> None:
        listing, folder = files.pop(CHECKSUMS_FILE).read(), checkpoint_folder(step)
        if listings.get(step) == listing:
            return
        if step in listings:  # emptied and not deleted, as only a write is fenced
            self._fence.write(remote, f"{folder}/{CHECKSUMS_FILE}", [b""])
        listings[step] = None
        # Frozen weights that another whole checkpoint names are there already.
        present = {line for each in listings.values() if each for line in each.splitlines(True)}
        unsent = set(listing.splitlines(True)) - {line for line in present if b"  ../" in line}
        digests = {
            name: self._fence.write(remote, f"{folder}/{name}", self._chunks(file))
            for name, file in files.items()
            if not name.startswith("../") or frozen_files_in(unsent)
        }
        if set(checksum_listing(digests).splitlines(True)) != unsent:
            raise DamagedCheckpoint(f"step {step} is damaged in the run's own folder")
        self._fence.write(remote, f"{folder}/{CHECKSUMS_FILE}", [listing])
        listings[step] = listing
        self._damaged.discard(step)
        logger.debug("Step %d is in the mirror.", step)

    def _prune(
        self, remote: Remote, progress: Progress, listings: Mapping[int, bytes | None]
    ) -> None:
        """By the folder's rule. Later steps, from a machine that got further, are left alone."""
        steps = sorted(step for step in listings if step <= progress.step)
        whole = [step for step in steps if listings[step] is not None]
        kept = {*whole[-max(self._config.keep, 2) :], *_named_in(progress).intersection(whole)}
        for step in steps:
            if step not in kept:  # the checksums go first, so that half of one never counts
                self._fence.remove(remote, f"{checkpoint_folder(step)}/{CHECKSUMS_FILE}")
                self._fence.remove(remote, checkpoint_folder(step))
        staying = (listings[step] for step in listings if step in kept or step > progress.step)
        needed = frozen_files_in(filter(None, staying))
        for name in remote.names_in("checkpoints"):
            if FROZEN_FILE.fullmatch(name) and name not in needed:
                self._fence.remove(remote, f"checkpoints/{name}")

    def _send_model(self, remote: Remote) -> None:
        """Its config holds the other files' checksums, and so goes last."""
        model = self._folder.model
        description = (model / CONFIG_FILE).read_bytes()
        if remote.read(f"{model.name}/{CONFIG_FILE}") == description:
            return
        for path in sorted(model.iterdir()):
            if path.is_file() and path.name != CONFIG_FILE:
                with path.open("rb") as file:
                    self._fence.write(remote, f"{model.name}/{path.name}", self._chunks(file))
        self._fence.write(remote, f"{model.name}/{CONFIG_FILE}", [description])

    def _chunks(self, file: BinaryIO) -> Iterator[bytes]:
        while chunk := file.read(CHUNK_BYTES):
            if self._is_closed:
                raise InterruptedError
            yield chunk


def _named_in(progress: Progress) -> set[int]:
    """The best checkpoints and the snapshots."""
    return {*(step for _, step in progress.best), *progress.snapshots}


def _as_file(record: RunRecord) -> bytes:
    return versioned_json(record.model_dump(mode="json"), FORMAT_VERSION)
