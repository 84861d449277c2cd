"""The keys that say where a run's data lies and how it is read."""

from typing import Annotated

from pydantic import NonNegativeInt

from dalsegno.config.section import FREE, BelowOne, Location, Section
from dalsegno.errors import InputError


class DataConfig(Section):
    path: Annotated[Location | None, FREE] = None
    """A folder or a list file; the same as `--data`."""
    holdout: BelowOne = 0.05
    """The share held out for validation when the data has no validation split."""
    skip_bad: Annotated[bool, FREE] = False
    """Leave out unusable files and list them, rather than stop."""
    workers: Annotated[NonNegativeInt, FREE] = 0
    """Processes that prepare batches beside each training process; at most one for each core."""

    @property
    def root(self) -> Location:
        """The data's path, for recipes that cannot do without one."""
        if self.path is None:
            raise InputError("no data was given", remedy="Pass --data with a folder or a list.")
        if not self.path.exists():
            raise InputError(
                "there is no such file or folder",
                path=self.path,
                remedy="Pass --data with the place where the data is now.",
            )
        return self.path
