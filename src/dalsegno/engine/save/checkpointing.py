"""Writes checkpoints durably, in the background while training goes on."""

import shutil
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from torch import Tensor

from dalsegno.config.schema import CheckpointConfig
from dalsegno.engine.parallel.cluster import Cluster
from dalsegno.engine.save.frozen_weights import FrozenWeights
from dalsegno.engine.save.tensor_files import safetensors_chunks
from dalsegno.errors import DalsegnoError
from dalsegno.runs import checkpoint as layout
from dalsegno.runs.checkpoint import Checkpoint, CheckpointState, FrozenFile, Part
from dalsegno.runs.folder import RunFolder
from dalsegno.runs.migrate import FORMAT_VERSION
from dalsegno.runs.progress import Progress
from dalsegno.runs.record import RunRecord
from dalsegno.storage import (
    PARTIAL_SUFFIX,
    Bytes,
    Digesting,
    commit_folder,
    file_error,
    versioned_json,
    write_synced,
)


class CheckpointWriter:
    """Fills a hidden folder, syncs it, renames it, and only then deletes older checkpoints."""

    def __init__(
        self,
        folder: RunFolder,
        cluster: Cluster,
        config: CheckpointConfig,
        *,
        resumed: Checkpoint | None,
        is_split: bool,
        on_saved: Callable[[], None],
    ) -> None:
        self._on_saved = on_saved
        self._folder = folder
        self._cluster = cluster
        self._config = config
        self._is_split = is_split
        self._group = cluster.new_host_group() if is_split else None
        self._thread = ThreadPoolExecutor(1, "checkpoint")
        self._pending: Future[None] | None = None
        stores_frozen = cluster.is_main and not is_split
        self._frozen = FrozenWeights(folder, resumed) if stores_frozen else None

    def store_frozen(
        self, weights: Mapping[str, Tensor], trained: Collection[Tensor]
    ) -> FrozenFile | None:
        """Which of these live weights the next checkpoint need not hold itself."""
        self.wait()
        try:
            return self._frozen.store(weights, trained) if self._frozen else None
        except OSError as error:
            raise _unwritable(error, self._folder.checkpoints) from error

    def save(
        self,
        tensors: dict[Part, dict[str, Tensor]],
        frozen: FrozenFile | None,
        progress: Progress,
        record: RunRecord,
        metrics_log: bytes,
    ) -> None:
        """`tensors` are host copies, which the writer uses up."""
        self.wait()
        if self._cluster.is_main or self._is_split:
            state = CheckpointState(progress=progress, record=record, files=[], frozen=frozen)
            state = state.model_copy(deep=True)
            self._pending = self._thread.submit(self._write, tensors, state, metrics_log)
            if not self._config.background:
                self.wait()

    def wait(self) -> None:
        pending, self._pending = self._pending, None
        if pending is not None:
            pending.result()

    def raise_if_failed(self) -> None:
        if self._pending is not None and self._pending.done():
            self.wait()

    def close(self) -> None:
        """Let a write finish while another error is on its way out."""
        with suppress(DalsegnoError):
            self.wait()
        self._thread.shutdown()

    def _write(
        self, tensors: dict[Part, dict[str, Tensor]], state: CheckpointState, metrics_log: bytes
    ) -> None:
        destination = self._folder.checkpoint_path(state.progress.step)
        partial = destination.with_name(f".{destination.name}{PARTIAL_SUFFIX}")
        digests: dict[str, str] = {}

        def write(name: str, chunks: Iterable[Bytes]) -> None:
            write_synced(partial / name, content := Digesting(chunks))
            digests[name] = content.hexdigest()

        try:
            partial.mkdir(parents=True, exist_ok=True)
            rank = f"-{self._cluster.rank:05d}" if self._is_split else ""
            for part, named in tensors.items():
                write(f"{part}{rank}.safetensors", safetensors_chunks(named))
            if self._is_split:
                for share in self._cluster.gather(dict(digests), self._group):
                    digests.update(share)
            if not self._cluster.is_main:
                return
            write(layout.METRICS_FILE, [metrics_log])
            if state.frozen is not None and state.frozen.source is None:
                digests[state.frozen.relative_path] = state.frozen.sha256
            state.files = sorted(digests)
            content = state.model_dump(mode="json")
            write(layout.STATE_FILE, [versioned_json(content, FORMAT_VERSION)])
            write_synced(partial / layout.CHECKSUMS_FILE, layout.checksum_listing(digests))
            commit_folder(partial, destination)
        except OSError as error:
            shutil.rmtree(partial, ignore_errors=True)
            raise _unwritable(error, destination) from error
        best = [step for _, step in state.progress.best]
        self._folder.prune_checkpoints(self._config.keep, also=best + state.progress.snapshots)
        self._on_saved()


def _unwritable(error: OSError, path: Path) -> DalsegnoError:
    remedy = "Earlier checkpoints are intact, and the same command continues the run."
    return file_error(error, path, remedy)
