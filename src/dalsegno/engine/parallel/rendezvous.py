"""Joins the processes of a torchrun attempt, which may not be the first.

torchrun keeps its store across restarts, so gloo would dial the addresses of dead processes. Each
attempt therefore gets keys of its own. The restart count cannot name it: nodes count differently.
"""

import atexit
import time
import uuid
from datetime import timedelta

import torch.distributed as dist

from dalsegno.errors import DalsegnoError

_POLL_SECONDS = 0.02


def join_attempt(device_type: str, timeout: timedelta) -> None:
    store, rank, size = next(dist.rendezvous("env://", timeout=timeout))
    store.set_timeout(timeout)
    token = uuid.uuid4().hex
    if rank == 0:
        _welcome_all(store, token, size, timeout)
        attempt = token
    else:
        store.set(f"hello/{rank}", token)
        attempt = store.get(f"welcome/{token}").decode()
        store.set(f"{attempt}/joined/{rank}", "")
    dist.init_process_group(
        "nccl" if device_type == "cuda" else "gloo",
        store=dist.PrefixStore(attempt, store),
        rank=rank,
        world_size=size,
        timeout=timeout,
    )
    atexit.register(dist.destroy_process_group)


def _welcome_all(store: dist.Store, attempt: str, size: int, timeout: timedelta) -> None:
    """Answer each rank's latest greeting until it replies. The dead never do."""
    deadline = time.monotonic() + timeout.total_seconds()
    for rank in range(1, size):
        while not store.check([f"{attempt}/joined/{rank}"]):
            if time.monotonic() > deadline:
                raise DalsegnoError(f"process {rank} did not join", remedy="Look at its output.")
            store.set(f"welcome/{store.get(f'hello/{rank}').decode()}", attempt)
            time.sleep(_POLL_SECONDS)
