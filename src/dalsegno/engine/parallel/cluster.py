"""The processes of a run, on Lightning Fabric, and the few ways in which they agree."""

import copy
import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import timedelta
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist
from lightning_fabric import Fabric
from lightning_fabric.plugins.environments import ClusterEnvironment, LightningEnvironment

from dalsegno.config.schema import Precision, TrainConfig
from dalsegno.engine.environment import native_precision, training_device
from dalsegno.engine.parallel.launchers import (
    has_gpu_for_each_task,
    outer_launcher,
    processes_on_this_node,
)
from dalsegno.engine.parallel.rendezvous import failure_to_connect, join_processes
from dalsegno.errors import DalsegnoError, InputError

T = TypeVar("T")

HALF_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
_MOST_GATHERED_BYTES = 1 << 16
"""Up to here latency decides, and gloo gathers in half the messages that it reduces in."""


class PeerLost(DalsegnoError):
    """The consequence of another process's failure, not a cause."""

    def __init__(self, cause: str = "another process has stopped or does not answer") -> None:
        super().__init__(cause, remedy="The same command continues from the last checkpoint.")


def is_main_process() -> bool:
    launcher = outer_launcher()
    return launcher is None or launcher.global_rank() == 0


class Cluster:
    """Host values travel over gloo, so that agreeing on them never waits for a GPU."""

    def __init__(
        self,
        train: TrainConfig,
        launcher: ClusterEnvironment | None = None,
        *,
        former_device: str | None = None,
    ) -> None:
        """`former_device` is the kind of device that a continued run was on."""
        self.size = launcher.world_size() if launcher else 1
        self.rank = launcher.global_rank() if launcher else 0
        self.local_size = processes_on_this_node(launcher) if launcher else 1
        self._timeout = timedelta(minutes=train.timeout_minutes)
        device = training_device(train.device, former_device)
        self.fabric = _fabric_on(_own_device(device, launcher) if launcher else device)
        self.device = self.fabric.device
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)
            torch.cuda.init()
        self.precision: Precision = (
            native_precision(self.device) if train.precision == "auto" else train.precision
        )
        """A continued run puts its own choice here."""
        if launcher and not dist.is_initialized():
            join_processes(launcher, self.device.type, self._timeout)
        self._host_group = self.new_host_group()

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def alone(self) -> "Cluster":
        """This process as if there were no others."""
        alone = copy.copy(self)
        alone.size, alone.rank = 1, 0
        return alone

    def autocast(self) -> AbstractContextManager[object]:
        half = HALF_TYPES.get(self.precision)
        return nullcontext() if half is None else torch.autocast(self.device.type, half)

    def to_device(self, batch: T) -> T:
        return batch if self.device.type == "cpu" else self.fabric.to_device(batch)

    def new_host_group(self) -> dist.ProcessGroup | None:
        """A channel of its own, as a second thread needs. All processes must ask together."""
        try:
            return dist.new_group(backend="gloo", timeout=self._timeout) if self.size > 1 else None
        except RuntimeError as error:
            raise failure_to_connect(error) from error

    def gather(self, value: T, group: dist.ProcessGroup | None = None) -> list[T]:
        """Every process's value, in rank order, in every process. It pickles: not for each step."""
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
        self.keep_largest(packed)
        return packed.tolist()

    def keep_largest(self, numbers: torch.Tensor) -> None:
        """Raise each element of a host tensor to its maximum over several processes."""
        try:
            if numbers.nbytes * self.size > _MOST_GATHERED_BYTES:
                dist.all_reduce(numbers, dist.ReduceOp.MAX, group=self._host_group)
            else:
                gathered = numbers.new_empty(self.size, len(numbers))
                dist.all_gather(list(gathered), numbers, group=self._host_group)
                torch.amax(gathered, 0, out=numbers)
        except RuntimeError as error:
            raise PeerLost from error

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


def _own_device(device: torch.device, launcher: ClusterEnvironment) -> torch.device:
    """The device of one process among several."""
    if device.type != "cuda":
        return torch.device("cpu")  # a Mac has one GPU, and it has no collectives
    neighbours, visible = processes_on_this_node(launcher), torch.cuda.device_count()
    sees_only_its_own = visible < neighbours and has_gpu_for_each_task(launcher)
    if device.index is not None and neighbours > 1 and not sees_only_its_own:
        raise InputError(
            f"{neighbours} processes need a GPU each, and train.device names only {device}",
            remedy="Set train.device=cuda, and choose the GPUs with CUDA_VISIBLE_DEVICES.",
        )
    if visible < neighbours and not sees_only_its_own:
        raise InputError(
            f"{neighbours} processes need a GPU each, and there are {visible}",
            remedy="Start fewer processes, or set train.device=cpu.",
        )
    return torch.device("cuda", device.index or launcher.local_rank() % visible)


def _fabric_on(device: torch.device) -> Fabric:
    """It sees this process alone, because it cannot describe nodes that differ."""
    logging.getLogger("lightning_fabric").setLevel(logging.WARNING)  # no start-up banners
    devices = [device.index or 0] if device.type == "cuda" else 1
    return Fabric(accelerator=device.type, devices=devices, plugins=[LightningEnvironment()])
