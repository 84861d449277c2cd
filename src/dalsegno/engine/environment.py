"""The machine and the settings of torch that decide how a run rounds."""

import os
import platform
import resource
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from dalsegno.config.schema import Precision, TrainConfig
from dalsegno.errors import InputError

_LIBRARIES = ("dalsegno", "torch", "numpy", "scipy", "soundfile", "soxr", "pillow")


def choose_device(name: str = "auto") -> torch.device:
    available = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
        "cpu": True,
    }
    usable = [kind for kind in available if available[kind]]
    if name == "auto":
        return torch.device(usable[0])
    if available["cuda"]:
        usable += [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if name not in usable:
        raise InputError(
            f"the device {name!r} is not available to this build of torch",
            remedy=f"Choose from: auto, {', '.join(usable)}.",
        )
    return torch.device(name)


def training_device(name: str, former: str | None = None) -> torch.device:
    """`auto` passes over MPS, where no run is exact, unless the run was there already."""
    device = choose_device(name)
    if name == "auto" and device.type == "mps" and former != "mps":
        return torch.device("cpu")
    return device


def native_precision(device: torch.device) -> Precision:
    """Emulated bf16 is slower than fp32, and fp16 can overflow."""
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return "bf16" if is_native else "fp32"


def available_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return cores or 1


def memory_capacity(device: torch.device, local_processes: int) -> float:
    """The bytes that one process could have on an idle machine."""
    if device.type == "cuda":
        allowed = torch.cuda.get_per_process_memory_fraction(device)
        return allowed * torch.cuda.get_device_properties(device).total_memory
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    own = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    shared = min([installed, *_cgroup_memory_limits()]) / local_processes
    return min([shared, *(each for each in own if each != resource.RLIM_INFINITY)])


def _cgroup_memory_limits(root: Path = Path("/")) -> Iterator[int]:
    """Those of a container or a scheduler's job, in either version of cgroups."""
    memberships = []
    with suppress(OSError):
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    for line in memberships:
        _, controllers, group = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            inner = Path(group.lstrip("/"))
            for folder in (inner, *inner.parents):
                with suppress(OSError, ValueError):  # no such group here, or `max`
                    yield int((root / "sys/fs/cgroup" / controllers / folder / name).read_text())


def default_threads(local_processes: int) -> int:
    return max(1, min(torch.get_num_threads(), available_cores() // local_processes))


def describe_environment(device: torch.device) -> dict[str, str]:
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else _processor()
    versions = {name: metadata.version(name) for name in _LIBRARIES}
    return {"device": device.type, "hardware": hardware, **versions}


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    if count == before:
        yield
        return
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def torch_settings(
    train: TrainConfig, threads: int, device: torch.device | None = None
) -> Iterator[None]:
    """Apply a run's arithmetic settings, and put the caller's back afterwards."""
    # On MPS, kernels as common as `index_add_` have no deterministic form, and would raise.
    is_mps = (device.type if device else train.device) == "mps"
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    wanted = [
        (torch.backends.cudnn, "benchmark", not train.deterministic),
        # No kernel reads what it did not write, and filling costs a pass over each new tensor.
        (torch.utils.deterministic, "fill_uninitialized_memory", False),
    ]
    before = [(owner, name, getattr(owner, name)) for owner, name, _ in wanted]
    was_deterministic = torch.are_deterministic_algorithms_enabled()
    for owner, name, value in wanted:
        setattr(owner, name, value)
    torch.use_deterministic_algorithms(train.deterministic and not is_mps)
    try:
        # A caller may have turned gradients off, and then nothing would be learned.
        gradients = torch.inference_mode(False)
        with using_threads(threads), _using_tf32(train.tf32), gradients, torch.enable_grad():
            yield
    finally:
        torch.use_deterministic_algorithms(was_deterministic)
        for owner, name, value in before:
            setattr(owner, name, value)


@contextmanager
def _using_tf32(is_allowed: bool) -> Iterator[None]:
    """Torch has two sets of switches, and refuses to read the older while the two disagree."""
    matmul: Any = torch.backends.cuda.matmul
    cudnn: Any = torch.backends.cudnn
    older = {matmul: False, cudnn: True}
    for owner in older:
        with suppress(RuntimeError):
            older[owner] = owner.allow_tf32
    newer = [(owner, owner.fp32_precision) for owner in (matmul, cudnn.conv, cudnn.rnn)]
    for owner in older:
        owner.allow_tf32 = is_allowed
    for owner, _ in newer:
        owner.fp32_precision = "tf32" if is_allowed else "ieee"
    try:
        yield
    finally:
        for owner, was_allowed in older.items():
            owner.allow_tf32 = was_allowed
        for owner, precision in newer:
            owner.fp32_precision = "none"  # which inherits, as it may have done before
            if owner.fp32_precision != precision:
                owner.fp32_precision = precision


def _processor() -> str:
    name = platform.machine()
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                name = line.partition(":")[2].strip()
                break
    return f"{name} ({torch.backends.cpu.get_cpu_capability()})"
