"""Starts the processes of `train.processes=N` on this machine, as torchrun would."""

import math
import multiprocessing
import os
import socket
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

import torch.distributed as dist

from dalsegno.engine.parallel.cluster import PeerLost
from dalsegno.engine.parallel.rendezvous import LOOPBACK, LOOPBACK_INTERFACE
from dalsegno.engine.steps.signals import exit_with_parent, handling_stop_signals
from dalsegno.errors import DalsegnoError, Interrupted

_GRACE_SECONDS = 15


def launch(work: Callable[[], None], count: int) -> None:
    """Run `work` in `count` processes, passing signals on. Raise the error that stopped them."""
    listener = socket.create_server((LOOPBACK, 0))
    port = listener.getsockname()[1]
    store = dist.TCPStore(
        LOOPBACK, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
    )
    context = multiprocessing.get_context("spawn")
    pipes = [context.Pipe(duplex=False) for _ in range(count)]
    processes = [
        context.Process(target=_run_rank, args=(work, rank, count, store.port, os.getpid(), sender))
        for rank, (_, sender) in enumerate(pipes)
    ]
    signals: list[int] = []

    def pass_on(number: int) -> None:
        signals.append(number)
        for process in processes:
            if process.pid is not None and process.exitcode is None:
                with suppress(ProcessLookupError):
                    os.kill(process.pid, number)

    try:
        with handling_stop_signals(pass_on):
            for process in processes:
                process.start()
            errors = _wait_for_all(processes, [receiver for receiver, _ in pipes])
    finally:
        for process in processes:
            if process.is_alive():
                process.kill()
                process.join()

    causes = [error for error in errors if not isinstance(error, PeerLost)]
    remedy = "The same command continues from the last checkpoint."
    if causes:
        raise causes[0]
    if any(process.exitcode for process in processes):
        if signals:
            raise Interrupted("stopped before training began", signal=signals[0], remedy=remedy)
        statuses = ", ".join(str(process.exitcode) for process in processes)
        raise DalsegnoError(f"a process failed (exit statuses by rank: {statuses})", remedy=remedy)


def _wait_for_all(
    processes: Sequence[BaseProcess], receivers: list[Connection]
) -> list[DalsegnoError]:
    """Wait until all have ended, or until the grace after the first failure is over."""
    errors = []
    deadline = math.inf
    while any(process.is_alive() for process in processes) and time.monotonic() < deadline:
        wait([*receivers, *(each.sentinel for each in processes if each.is_alive())], timeout=1)
        errors += [receiver.recv() for receiver in receivers if receiver.poll()]
        if any(process.exitcode for process in processes):
            deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
    return errors + [receiver.recv() for receiver in receivers if receiver.poll()]


def _run_rank(
    work: Callable[[], None], rank: int, count: int, port: int, parent: int, errors: Connection
) -> None:
    exit_with_parent(parent)
    os.environ.update(
        RANK=str(rank),
        LOCAL_RANK=str(rank),
        GROUP_RANK="0",
        WORLD_SIZE=str(count),
        LOCAL_WORLD_SIZE=str(count),
        MASTER_ADDR=LOOPBACK,
        MASTER_PORT=str(port),
        TORCHELASTIC_USE_AGENT_STORE="True",
        GLOO_SOCKET_IFNAME=LOOPBACK_INTERFACE,
    )
    try:
        work()
    except DalsegnoError as error:
        errors.send(error)
        sys.exit(error.exit_status)
