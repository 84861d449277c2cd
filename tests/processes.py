"""Real trainer processes. They fork from one that has imported torch, so they start quickly."""

import multiprocessing
import os
import signal
import socket
import sys
import time

import psutil

import dalsegno
from dalsegno.engine.save import checkpointing

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.recipes", "dalsegno.engine.training", "torch._dynamo"])


def start(*jobs, ranks=1, launcher="torchrun", faults=None):
    """Start `ranks` processes that run `dalsegno.train(**job)` for each job, or call it.

    `faults` maps a rank to a function from this module, which it calls first.
    """
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    processes = []
    for rank in range(ranks):
        environment = {"DALSEGNO_CACHE": os.environ["DALSEGNO_CACHE"]}
        if ranks > 1:
            environment |= _launcher_environment(launcher, rank, ranks, port)
        arguments = (jobs, environment, (faults or {}).get(rank))
        processes.append(_CONTEXT.Process(target=_train, args=arguments))
        processes[-1].start()
    return processes


def exit_statuses(processes, seconds=300):
    deadline = time.monotonic() + seconds
    for process in processes:
        process.join(max(deadline - time.monotonic(), 0))
    statuses = [process.exitcode for process in processes]
    for process in processes:
        process.kill()
    return statuses


def run(*jobs, ranks=1, **options):
    assert exit_statuses(start(*jobs, ranks=ranks, **options)) == [0] * ranks


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.005)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def die_at_call(owner, name, number, signal_number=signal.SIGKILL):
    """Send this process a signal when `owner.name` is called for the `number`th time."""
    original, calls = getattr(owner, name), []

    def dying(*arguments, **options):
        calls.append(None)
        if len(calls) == number:
            os.kill(os.getpid(), signal_number)
        return original(*arguments, **options)

    setattr(owner, name, dying)


def die_at_sync(number):
    """Every durable write passes through fsync, so this reaches each stage of each of them."""
    die_at_call(os, "fsync", number)


def die_writing_checkpoint_file(number):
    die_at_call(checkpointing, "write_synced", number)


def signal_at_step(step, signal_number=signal.SIGKILL):
    """Counts the loop's steps, and not the trial updates that find a micro-batch size."""
    from dalsegno.engine.steps.loop import Loop

    die_at_call(Loop, "_take_step", step, signal_number)


def _launcher_environment(launcher, rank, ranks, port):
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    meeting["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
    if launcher == "srun":
        own = {"SLURM_PROCID": rank, "SLURM_LOCALID": rank, "SLURM_NODEID": 0, "SLURM_NNODES": 1}
        own |= {"SLURM_NTASKS": ranks, "SLURM_NTASKS_PER_NODE": ranks, "SLURM_JOB_NAME": "test"}
    else:
        own = {"RANK": rank, "LOCAL_RANK": rank, "GROUP_RANK": 0}
        own |= {"WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks}
    return {name: str(value) for name, value in (meeting | own).items()}


def _train(jobs, environment, fault):
    os.environ.update(environment)
    if fault is not None:
        fault()
    try:
        for job in jobs:
            job() if callable(job) else dalsegno.train(**job)
    except dalsegno.DalsegnoError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_status)
