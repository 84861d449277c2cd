"""The mirror as a job uses it. The main process does the work, and all share its outcome."""

import logging
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from dalsegno.data.shards.finding import remote_indexes
from dalsegno.engine.mirror.fencing import Superseded, fork_step
from dalsegno.engine.mirror.fetching import (
    MirrorUnavailable,
    fetch_newest,
    find_run,
    find_run_if_quick,
)
from dalsegno.engine.mirror.indexes import fetch_indexes
from dalsegno.engine.mirror.remote import another_run, require_apart
from dalsegno.engine.mirror.uploading import Uploader
from dalsegno.engine.parallel.cluster import Cluster
from dalsegno.engine.prepare.job import Job
from dalsegno.engine.prepare.preparation import require_same_origin
from dalsegno.errors import DalsegnoError, InputError, Interrupted
from dalsegno.runs import changes as run_changes
from dalsegno.runs.folder import RunFolder
from dalsegno.runs.record import RunRecord

logger = logging.getLogger(__name__)


class Mirror:
    """Without `checkpoint.mirror`, it does nothing."""

    def __init__(self, job: Job, cluster: Cluster, stop: Callable[[], None]) -> None:
        """`stop` ends training, once another machine has taken the run over."""
        self._job = job
        self._stop = stop
        self._config = job.settings.config
        self._url = self._config.checkpoint.mirror
        self._cluster = cluster
        self._folder = RunFolder(job.out)
        self._seen: RunRecord | None = None
        self._damaged: list[int] = []
        self._has_filled_folder = False
        self._uploader: Uploader | None = None
        remote_indexes.clear()  # those of an earlier run in this process

    def fetch(self, own: RunRecord | None, lock: Callable[[], None]) -> RunRecord | None:
        """Bring the folder, whose record is `own`, as far as the mirror. Return its record then."""
        if (url := self._url) is None:
            return own
        return self._cluster.on_main(lambda: self._fetch(url, own, lock))

    @contextmanager
    def undoing_fetch_if_refused(self) -> Iterator[None]:
        """A folder that was empty must not be left holding a run that the job does not mean."""
        try:
            yield
        except InputError as error:
            if self._has_filled_folder:
                self._folder.forget_run()
                error.remedy = (
                    f"{error.remedy or ''} The run came from the mirror {self._url}: another run "
                    "needs a checkpoint.mirror of its own."
                ).strip()
            raise

    @contextmanager
    def uploading(self) -> Iterator[None]:
        """Upload on each `notify`, and wait for the last upload when the block ends."""
        if self._url is None:
            yield
            return
        uploader = Uploader(
            self._url,
            self._folder,
            self._config.checkpoint,
            seen=self._seen,
            damaged=self._damaged,
            indexes=frozenset(remote_indexes),
            on_superseded=self._stop,
        )
        self._uploader = uploader if self._cluster.is_main else None
        with closing(uploader):
            try:
                yield
            except Interrupted as stop:
                try:
                    self._cluster.on_main(uploader.finish)
                except Superseded:
                    raise
                except DalsegnoError:
                    logger.warning("The run was %s.", stop.cause)
                    raise
                raise
            except DalsegnoError:
                self._finish_after_failure()
                raise
            self._cluster.on_main(uploader.finish)

    def notify(self) -> None:
        if self._uploader is not None:
            self._uploader.notify()

    def _finish_after_failure(self) -> None:
        """Other processes may be gone, and the first failure is the one to raise."""
        try:
            if self._uploader is not None and self._folder.checkpoint_steps():
                self._uploader.finish()
        except DalsegnoError as error:
            logger.warning("%s", error.summary)

    def _fetch(self, url: str, own: RunRecord | None, lock: Callable[[], None]) -> RunRecord | None:
        require_apart(url, self._folder.path)
        can_go_on_alone = own is not None and bool(self._folder.checkpoint_steps())
        mirrored = find_run_if_quick(url) if can_go_on_alone else find_run(url)
        if mirrored is None:
            return own
        self._seen = mirrored.record
        if own is None:
            self._require_same_settings(url, mirrored.record)
        elif own.id != mirrored.record.id:
            raise another_run(url)
        elif (
            fork := fork_step(own.amendments, self._seen.amendments, mirrored.steps[-1])
        ) is not None:
            self._join_other_history(url, mirrored.record, fork)
            can_go_on_alone = False
        lock()
        if own is None:
            self._has_filled_folder = not self._folder.is_run()
            self._folder.write_record(mirrored.record)
        try:
            self._damaged = fetch_newest(url, mirrored, self._folder)
        except MirrorUnavailable as error:
            if not can_go_on_alone:
                raise
            logger.warning("%s. The run goes on from its own checkpoint.", error.summary)
        else:
            fetch_indexes(url)
        return self._folder.read_record()

    def _join_other_history(self, url: str, record: RunRecord, fork: int) -> None:
        """What the mirror holds is never given up for this folder's own steps."""
        changes = run_changes.config_changes(record.config, self._config)
        if changes and not self._job.amend:
            raise InputError(
                f"another machine has continued the run from step {fork:,}, with settings that "
                f"this command would change:\n{run_changes.describe(changes)}",
                path=url,
                remedy="Give its settings to join it. To go on here as before, set "
                "checkpoint.mirror to another place, or to null. Nothing was changed.",
            )
        logger.warning(
            "Another machine has continued the run from step %d. This folder's later checkpoints "
            "are set aside.",
            fork,
        )
        self._folder.rewind(fork)
        self._folder.probes_file.unlink(missing_ok=True)
        self._folder.write_record(record)

    def _require_same_settings(self, url: str, record: RunRecord) -> None:
        """Before anything is downloaded."""
        if record.config["recipe"] != self._config.recipe:
            raise another_run(url)
        try:
            require_same_origin(self._job, record)
            changes = run_changes.config_changes(record.config, self._config)
        except InputError:  # in what nothing can amend
            raise another_run(url) from None
        if changes and not self._job.amend:
            raise InputError(
                f"it is the mirror of another run, which differs:\n{run_changes.describe(changes)}",
                path=url,
                remedy="Give each run a checkpoint.mirror of its own, or pass --amend to continue "
                "that one with these settings.",
            )
