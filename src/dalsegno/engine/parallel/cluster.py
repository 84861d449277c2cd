"""The processes of a run, on Lightning Fabric, and the few ways in which they agree."""

import logging
import os
from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist
from lightning_fabric import Fabric
from lightning_fabric.plugins import MixedPrecision
from lightning_fabric.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from lightning_fabric.strategies import DDPStrategy

from dalsegno.config.schema import TrainConfig
from dalsegno.engine.environment import choose_device
from dalsegno.engine.parallel.rendezvous import join_attempt
from dalsegno.errors import DalsegnoError, InputError

T = TypeVar("T")


class PeerLost(DalsegnoError):
    """The consequence of another process's failure, not a cause."""

    def __init__(self, cause: str = "another process has stopped or does not answer") -> None:
        super().__init__(cause, remedy="The same command continues from the last checkpoint.")


def outer_launcher() -> ClusterEnvironment | None:
    """torchrun, srun or our own launcher, if one of them started this process as one of several."""
    environment: ClusterEnvironment
    if "LOCAL_WORLD_SIZE" in os.environ and "RANK" in os.environ:
        environment = TorchElasticEnvironment()
    elif SLURMEnvironment.detect():
        environment = SLURMEnvironment(auto_requeue=False)
    else:
        return None
    return environment if environment.world_size() > 1 else None


def is_main_process() -> bool:
    launcher = outer_launcher()
    return launcher is None or launcher.global_rank() == 0


class Cluster:
    """Host values travel over gloo, so that agreeing on them never waits for a GPU."""

    def __init__(self, train: TrainConfig, launcher: ClusterEnvironment | None = None) -> None:
        self.size = launcher.world_size() if launcher else 1
        self.local_size = _local_size(self.size)
        self._timeout = timedelta(minutes=train.timeout_minutes)
        self.fabric = self._start_fabric(train, launcher)
        self.rank = self.fabric.global_rank
        self.device = self.fabric.device
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)
            torch.cuda.init()
        self._host_group = self.new_host_group()

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def to_device(self, batch: T) -> T:
        return batch if self.device.type == "cpu" else self.fabric.to_device(batch)

    def new_host_group(self) -> dist.ProcessGroup | None:
        """A channel of its own, as a second thread needs. All processes must ask together."""
        return dist.new_group(backend="gloo", timeout=self._timeout) if self.size > 1 else None

    def gather(self, value: T, group: dist.ProcessGroup | None = None) -> list[T]:
        """Every process's value, in rank order, in every process."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        try:
            dist.all_gather_object(values, value, group=group or self._host_group)
        except RuntimeError as error:
            raise PeerLost from error
        return values

    def largest(self, numbers: Sequence[int]) -> list[int]:
        """The maximum of each number over all processes."""
        if self.size == 1:
            return list(numbers)
        packed = torch.tensor(numbers, dtype=torch.int64)
        try:
            dist.all_reduce(packed, dist.ReduceOp.MAX, group=self._host_group)
        except RuntimeError as error:
            raise PeerLost from error
        return packed.tolist()

    def first_error(self, error: DalsegnoError | None) -> DalsegnoError | None:
        """The error of the first process that has one, in every process."""
        if not self.largest([error is not None])[0]:
            return None
        return next(each for each in self.gather(error) if each is not None)

    def gather_by_slot(self, values: dict[int, T]) -> list[T]:
        """Every micro-batch's value in batch order, whichever process has it."""
        merged = {slot: value for share in self.gather(values) for slot, value in share.items()}
        return [merged[slot] for slot in sorted(merged)]

    @torch.no_grad()
    def broadcast(self, tensors: Iterable[torch.Tensor]) -> None:
        """Overwrite `tensors` with the main process's values."""
        if self.size == 1:
            return
        by_type: dict[torch.dtype, list[torch.Tensor]] = {}
        for tensor in tensors:
            by_type.setdefault(tensor.dtype, []).append(tensor)
        for alike in by_type.values():
            flat = torch.cat([each.reshape(-1).to(self.device) for each in alike])
            dist.broadcast(flat.view(torch.uint8), 0)
            sizes = [each.numel() for each in alike]
            for tensor, values in zip(alike, flat.split(sizes), strict=True):
                tensor.copy_(values.view_as(tensor))

    def on_main(self, work: Callable[[], T]) -> T:
        """Do `work` in the main process. All get its result, or its error."""
        if self.size == 1:
            return work()
        outcome: T | DalsegnoError | None = None
        if self.is_main:
            try:
                outcome = work()
            except DalsegnoError as error:
                outcome = error
        outcome = self.gather(outcome)[0]
        if isinstance(outcome, DalsegnoError):
            raise outcome
        return cast(T, outcome)

    def main_first(self, work: Callable[[], T]) -> T:
        """Do `work` everywhere, after the main process has filled the caches for it."""
        results: list[T] = []
        self.on_main(lambda: results.append(work()))
        return results[0] if results else work()

    def _start_fabric(self, train: TrainConfig, launcher: ClusterEnvironment | None) -> Fabric:
        kind = choose_device(train.device).type
        if kind == "mps" and self.size > 1:
            kind = "cpu"  # there is one GPU, and it has no collectives
        if kind == "cuda" and torch.cuda.device_count() < self.local_size:
            raise InputError(
                f"{self.local_size} processes need a GPU each, and there are "
                f"{torch.cuda.device_count()}",
                remedy="Start fewer processes, or set train.device=cpu.",
            )
        logging.getLogger("lightning_fabric").setLevel(logging.WARNING)  # no start-up banners
        plugins: list[Any] = [launcher or LightningEnvironment()]
        if train.precision != "fp32":
            precision = "bf16-mixed" if train.precision == "bf16" else "16-mixed"
            plugins.append(MixedPrecision(cast(Any, precision), kind))
        fabric = Fabric(
            accelerator=kind,
            devices=self.local_size,
            num_nodes=self.size // self.local_size,
            strategy=DDPStrategy(timeout=self._timeout) if launcher else "auto",
            plugins=plugins,
        )
        if "TORCHELASTIC_RUN_ID" in os.environ and launcher and not dist.is_initialized():
            join_attempt(kind, self._timeout)
        if launcher:
            fabric.launch()
        return fabric


def _local_size(world_size: int) -> int:
    if world_size == 1:
        return 1
    if "LOCAL_WORLD_SIZE" in os.environ:
        return int(os.environ["LOCAL_WORLD_SIZE"])
    return world_size // int(os.environ.get("SLURM_NNODES", "1"))
