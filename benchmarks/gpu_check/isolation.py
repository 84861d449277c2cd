"""Gives each check a process, so that a crash, a hang or a spoiled CUDA context ends only it."""

import multiprocessing
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple

Figures = dict[str, Any]

_CONTEXT = multiprocessing.get_context("forkserver")


class Check(NamedTuple):
    work: Callable[[], Iterator[Figures]]
    """It yields figures as it gets them, so that a later failure does not lose them."""
    result: Figures
    """Receives them, and an `error` if there is one."""


def run_checks(
    checks: Sequence[Check], at_once: int, seconds: float, on_news: Callable[[], None]
) -> None:
    _CONTEXT.set_forkserver_preload(["dalsegno.engine.training", "torch._dynamo"])
    deadline, waiting = time.monotonic() + seconds, list(checks)
    running: dict[Any, tuple[Any, Check]] = {}
    try:
        while (waiting or running) and time.monotonic() < deadline:
            while waiting and len(running) < at_once:
                check, (receiver, sender) = waiting.pop(0), _CONTEXT.Pipe(duplex=False)
                process = _CONTEXT.Process(target=_send_figures, args=(check.work, sender))
                process.start()
                sender.close()
                running[receiver] = process, check
            for receiver in wait(list(running), deadline - time.monotonic()):
                process, check = running[receiver]
                try:
                    check.result.update(receiver.recv())
                except EOFError:
                    del running[receiver]
                    process.join(max(deadline - time.monotonic(), 1))
                    if process.exitcode:
                        check.result["error"] = f"its process ended with {process.exitcode}"
                    process.kill()
                on_news()
    finally:
        for process, check in running.values():
            process.kill()
            process.join(5)
            waiting.append(check)
        for check in waiting:
            check.result.setdefault("error", f"it was cut off after {seconds:.0f} s")
        on_news()


def _send_figures(work: Callable[[], Iterator[Figures]], sender: Connection) -> None:
    try:
        for figures in work():
            sender.send(figures)
    except Exception as error:
        summary = f"{type(error).__name__}: {error}"
        sender.send({"error": summary, "traceback": traceback.format_exc().splitlines()})
