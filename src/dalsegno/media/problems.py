"""Collects what is wrong with the files of a data set, so that users hear of all at once."""

from collections.abc import Iterator
from contextlib import contextmanager

from dalsegno.errors import InputError

_MOST_SHOWN = 10


class Problems:
    """Unusable files: either all are left out (`data.skip_bad`), or the run does not start."""

    def __init__(self, *, skip_bad: bool = False) -> None:
        self.skip_bad = skip_bad
        self._found: dict[str, InputError] = {}

    def __iter__(self) -> Iterator[InputError]:
        return iter(self._found.values())

    def __len__(self) -> int:
        return len(self._found)

    def add(self, problem: InputError) -> None:
        self._found.setdefault(problem.summary, problem)

    @contextmanager
    def noting(self) -> Iterator[None]:
        """Note an `InputError` from the block and go on after it."""
        try:
            yield
        except InputError as problem:
            self.add(problem)

    def settle(self) -> None:
        """Stop here unless unusable files may be left out."""
        if self._found and not self.skip_bad:
            raise self.as_error("Or pass data.skip_bad=true to leave such files out.")

    def as_error(self, alternative: str = "") -> InputError:
        first, *others = self
        remedy = f"{first.remedy or ''} {alternative}".strip()
        if not others:
            return InputError(first.cause, path=first.path, line=first.line, remedy=remedy)
        shown = [f"  {problem.summary}" for problem in list(self)[:_MOST_SHOWN]]
        if len(self) > _MOST_SHOWN:
            shown.append(f"  and {len(self) - _MOST_SHOWN} more; `dalsegno check` lists them all")
        heading = f"the data has {len(self)} problems:"
        return InputError("\n".join([heading, *shown]), remedy=remedy)
