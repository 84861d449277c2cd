"""The command line: parses, calls the API, prints. Commands import what they need when run."""

import importlib
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import NoReturn, TextIO, cast

from cyclopts import App, CycloptsError, Group, Parameter
from rich.console import Console

from dalsegno import catalog
from dalsegno.cli import compat, importing, runs, sweep
from dalsegno.cli.paths import require_paths
from dalsegno.errors import DalsegnoError, Interrupted
from dalsegno.messages import EscapingStream, print_message, printing_messages
from dalsegno.storage import file_error

_HELP = """Train speech, audio and generative models. Stop a run at any moment, give the same
command, and get the same model bit for bit.

Example: dalsegno train speech/ctc --size small --data my-recordings --out runs/mine

You can train your own model too: call dalsegno.fit in Python, or write a recipe.

Add --debug to any command to see the traceback of an error.
"""


def build_app() -> App:
    app = App(
        name="dalsegno",
        help=_HELP,
        help_format="plaintext",
        version=_version,
        default_parameter=Parameter(negative=()),
    )
    training, using, moving = (
        Group(name, sort_key=place)
        for place, name in enumerate(["Train", "Use a model", "Come from another tool"])
    )
    for place, command in enumerate([*runs.COMMANDS, sweep.sweep]):
        app.command(command, group=training, sort_key=place)
    app.command(importing.import_weights, name="import", group=moving)
    app.command(_in_group(compat.app, moving))
    for family in catalog.families():
        app.command(_in_group(importlib.import_module(f"dalsegno.cli.{family}").app, using))
    return app


def run(arguments: Sequence[str]) -> int:
    """Run one command and return its exit status."""
    debug = "--debug" in arguments
    tokens = [argument for argument in arguments if argument != "--debug"]
    try:
        app = build_app()
        app.console = Console(file=sys.stdout)  # help keeps its colours
        with printing_messages(), redirect_stdout(cast(TextIO, EscapingStream(sys.stdout))):
            command, given, _ = app.parse_args(tokens, exit_on_error=False, print_error=False)
            # A run goes on without its origin, and one that is finished needs no data.
            if command not in (runs.train, sweep.sweep) and command.__module__ != compat.__name__:
                require_paths(given.arguments)
            command(*given.args, **given.kwargs)
    except CycloptsError as error:
        return _fail(f"error: {error}\nAdd --help to see the command's options.", 2)
    except Interrupted as stop:
        return _fail(str(stop), stop.exit_status)
    except (DalsegnoError, OSError) as error:
        if debug:
            raise
        failure = file_error(error) if isinstance(error, OSError) else error
        return _fail(f"error: {failure}", failure.exit_status)
    return 0


def main() -> NoReturn:
    if Path("/sys/kernel/mm/transparent_hugepage").exists():
        # For large tensors, which saves about a tenth of a step on a CPU. Torch reads it once.
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    try:
        sys.exit(run(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)


def _in_group(app: App, group: Group) -> App:
    app.group = group
    return app


def _fail(message: str, status: int) -> int:
    print_message(message)
    return status


def _version() -> str:
    return importlib.import_module("dalsegno").__version__
