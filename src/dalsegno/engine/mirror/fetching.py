"""Brings a run back from its mirror."""

import logging
import re
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from dalsegno.engine.mirror.remote import Remote, checkpoint_folder
from dalsegno.errors import DalsegnoError, InputError
from dalsegno.runs.checkpoint import CHECKSUMS_FILE, FROZEN_FILE, Checkpoint, DamagedCheckpoint
from dalsegno.runs.folder import RunFolder
from dalsegno.runs.record import RunRecord
from dalsegno.storage import (
    building_folder,
    describe_failure,
    digest_file,
    replacing,
    retry,
    sync_file,
)

logger = logging.getLogger(__name__)

T = TypeVar("T")

RETRY_PAUSES: tuple[float, ...] = (1, 4)
LOOK_SECONDS = 20.0
"""How long a run that can continue without its mirror waits for the mirror's first answer."""

_LISTED_FILE = re.compile(
    rf"^([0-9a-f]{{64}})  (\w[\w.-]*|\.\./{FROZEN_FILE.pattern})$", re.MULTILINE
)


class MirrorUnavailable(DalsegnoError):
    pass


class Mirrored(NamedTuple):
    record: RunRecord
    """As a run that has begun and not finished: its model is exported again."""
    steps: list[int]
    """Of the checkpoints that were uploaded whole, oldest first."""


def find_run(url: str) -> Mirrored | None:
    """What the mirror holds. Without an answer, nobody can say that a run is new."""
    return _patiently(url, lambda: _look(url))


def find_run_if_quick(url: str) -> Mirrored | None:
    """The same for a run that has checkpoints of its own, which a store must not hold up."""
    answer: Future[Mirrored | None] = Future()

    def look() -> None:
        try:
            answer.set_result(_look(url))
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=look, daemon=True).start()
    try:
        return answer.result(LOOK_SECONDS)
    except InputError:
        raise
    except Exception as error:
        reason = describe_failure(error) if answer.done() else "it does not answer"
        logger.warning("The mirror %s cannot be read (%s). The run goes on.", url, reason)
        return None


def fetch_newest(url: str, mirrored: Mirrored, folder: RunFolder) -> list[int]:
    """Fetch the newest whole checkpoint unless the folder has as good a one.

    Return the steps whose copies in the mirror proved damaged.
    """
    damaged = []
    for step in reversed(mirrored.steps):
        if any(_is_whole(folder, own) for own in folder.checkpoint_steps()[::-1] if own >= step):
            break
        logger.info("Fetching step %d from %s.", step, url)
        try:
            _fetch_with_its_best(url, mirrored, step, folder)
            break
        except DamagedCheckpoint as damage:
            logger.warning("Step %d in the mirror is damaged: %s.", step, damage.cause)
            damaged.append(step)
    return damaged


def _look(url: str) -> Mirrored | None:
    remote = Remote(url)
    steps = [step for step, listing in remote.listings().items() if listing is not None]
    record = remote.record(steps)
    if record is None or not steps:
        return None
    return Mirrored(record.model_copy(update={"started": True, "outcome": None}), steps)


def _fetch_with_its_best(url: str, mirrored: Mirrored, step: int, folder: RunFolder) -> None:
    """The checkpoint takes its name last, so that a start after a kill still fetches the rest."""
    with building_folder(folder.checkpoint_path(step)) as hidden:
        state = _download(url, step, hidden).state
        amended_before = [each for each in mirrored.record.amendments if each.step < step]
        if amended_before != [each for each in state.record.amendments if each.step < step]:
            raise DamagedCheckpoint("it was trained without the run's later amendments")
        for _, best in state.progress.best:
            if best != step and best in mirrored.steps and not _is_whole(folder, best):
                try:
                    with building_folder(folder.checkpoint_path(best)) as other:
                        _download(url, best, other)
                except DamagedCheckpoint as damage:
                    logger.warning("Step %d in the mirror is damaged: %s.", best, damage.cause)
        folder.write_record(mirrored.record)


def _download(url: str, step: int, destination: Path) -> Checkpoint:
    remote, source = Remote(url), checkpoint_folder(step)

    def download(name: str) -> None:
        # The checksums will tell of a missing file.
        with suppress(FileNotFoundError), replacing(destination / name) as hidden:
            remote.download(f"{source}/{name}", hidden)
            sync_file(hidden)

    _patiently(url, lambda: download(CHECKSUMS_FILE))
    with suppress(FileNotFoundError):
        listed = _LISTED_FILE.findall((destination / CHECKSUMS_FILE).read_text("latin-1"))
        for digest, name in listed:
            path = destination / name  # frozen weights may have come with another checkpoint
            if not path.is_file() or digest_file(path) != digest:
                _patiently(url, partial(download, name))
    return Checkpoint.open(destination)


def _is_whole(folder: RunFolder, step: int) -> bool:
    try:
        Checkpoint.open(folder.checkpoint_path(step))
    except DamagedCheckpoint:
        return False
    return True


def _patiently(url: str, request: Callable[[], T]) -> T:
    return retry(
        request,
        url,
        RETRY_PAUSES,
        is_final=lambda error: isinstance(error, DalsegnoError),
        failure=MirrorUnavailable,
        remedy="This mirror may hold the run, so none was started afresh. Check the URL and your "
        "keys, then give the same command.",
    )
