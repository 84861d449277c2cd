"""Connects the processes that a launcher has started."""

import atexit
import os
import socket
import sys
import time
import uuid
from contextlib import suppress
from datetime import timedelta

import torch.distributed as dist
from lightning_fabric.plugins.environments import ClusterEnvironment

from dalsegno.engine.parallel.launchers import Srun, processes_on_this_node
from dalsegno.errors import DalsegnoError

LOOPBACK = "127.0.0.1"
LOOPBACK_INTERFACE = "lo" if sys.platform == "linux" else "lo0"

_POLL_SECONDS = 0.02


def join_processes(launcher: ClusterEnvironment, device_type: str, timeout: timedelta) -> None:
    rank, size = launcher.global_rank(), launcher.world_size()
    if processes_on_this_node(launcher) == size:  # whatever this machine's name resolves to
        os.environ.setdefault("GLOO_SOCKET_IFNAME", LOOPBACK_INTERFACE)
    try:
        if isinstance(launcher, Srun):
            store = _open_store(
                launcher.main_address, launcher.main_port, timeout, is_main=not rank
            )
        else:
            store, _, _ = next(dist.rendezvous("env://", timeout=timeout))
        store.set_timeout(timeout)
        if "TORCHELASTIC_RUN_ID" in os.environ:
            store = dist.PrefixStore(_name_attempt(store, rank, size, timeout), store)
        backend = "nccl" if device_type == "cuda" else "gloo"
        dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=timeout)
    except (RuntimeError, OSError) as error:
        raise failure_to_connect(error) from error
    atexit.register(_leave)


def _open_store(address: str, port: int, timeout: timedelta, *, is_main: bool) -> dist.Store:
    """Where the processes meet. Left to itself, torch listens on every interface."""
    listener = None
    if is_main and address == LOOPBACK:
        listener = socket.create_server((address, port)).detach()
    return dist.TCPStore(
        address, port, None, is_main, timeout, wait_for_workers=False, master_listen_fd=listener
    )


def failure_to_connect(error: Exception) -> DalsegnoError:
    remedy = "Check that all nodes reach the first. MASTER_ADDR and MASTER_PORT choose where."
    with suppress(OSError):
        name = socket.gethostname()
        if "GLOO_SOCKET_IFNAME" not in os.environ and socket.gethostbyname(name).startswith("127."):
            remedy = (
                f"The name {name} resolves to loopback, which other nodes cannot reach. Set "
                "GLOO_SOCKET_IFNAME to the network interface that they can, such as eth0."
            )
    cause = str(error).partition("\n")[0]
    return DalsegnoError(f"the processes cannot connect: {cause}", remedy=remedy)


def _leave() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()


def _name_attempt(store: dist.Store, rank: int, size: int, timeout: timedelta) -> str:
    """Agree on a name for this attempt of torchrun's, which may not be the first.

    torchrun keeps its store across restarts, so gloo would dial the addresses of dead processes.
    The restart count cannot serve as the name: nodes count differently.
    """
    token = uuid.uuid4().hex
    if rank == 0:
        _welcome_all(store, token, size, timeout)
        return token
    store.set(f"hello/{rank}", token)
    attempt = store.get(f"welcome/{token}").decode()
    store.set(f"{attempt}/joined/{rank}", "")
    return attempt


def _welcome_all(store: dist.Store, attempt: str, size: int, timeout: timedelta) -> None:
    """Answer each rank's latest greeting until it replies. The dead never do."""
    deadline = time.monotonic() + timeout.total_seconds()
    for rank in range(1, size):
        while not store.check([f"{attempt}/joined/{rank}"]):
            if time.monotonic() > deadline:
                raise DalsegnoError(f"process {rank} did not join", remedy="Look at its output.")
            store.set(f"welcome/{store.get(f'hello/{rank}').decode()}", attempt)
            time.sleep(_POLL_SECONDS)
