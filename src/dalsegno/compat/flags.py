"""Parses a launcher's flags with argparse, as the launcher itself does."""

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from dalsegno.config.layers import COMMAND_LINE
from dalsegno.errors import InputError


class Flags(argparse.ArgumentParser):
    def __init__(self, launcher: str) -> None:
        super().__init__(
            prog=f"dalsegno compat {launcher}", add_help=False, argument_default=argparse.SUPPRESS
        )

    def given(self, arguments: Sequence[str]) -> dict[str, Any]:
        """Only the flags that were typed."""
        return vars(self.parse_intermixed_args(list(arguments)))

    def error(self, message: str) -> NoReturn:
        raise InputError(message, path=COMMAND_LINE, remedy=f"See `{self.prog} --help`.")
