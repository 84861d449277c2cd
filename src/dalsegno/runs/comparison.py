"""Scores with their uncertainty, and what a paired comparison of two of them says."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

Better = Literal["min", "max"]
Unit = Literal["speaker", "recording", "example"]
"""What is taken to be independent. Clips of one recording are not, nor one speaker's."""

RETAINED = "retain/"
"""Starts the names of the scores on `retain.data`."""


class Estimate(BaseModel):
    """A score, and what it would be without each group of units: all that a jackknife needs."""

    model_config = ConfigDict(defer_build=True)

    value: float
    without_each: list[float]
    """Empty where one group alone carries the score."""
    effective_groups: float
    """How many groups of equal size would tell as much (Kish). A few large ones tell less."""
    better: Better
    unit: Unit
    units: int


class Change(BaseModel):
    model_config = ConfigDict(defer_build=True)

    before: float
    after: float
    interval: tuple[float, float] | None
    """95%, of `after - before`. None where there are too few units to have one."""
    verdict: Literal["better", "worse", "differs", "no clear change"]
    """It merely `differs` where the references are the starting model's own output."""
    unit: Unit
    units: int

    @property
    def summary(self) -> str:
        units = f"{self.units:,} {self.unit}{'s' * (self.units > 1)}"
        if self.interval is None:
            spread = f"too little to tell from {units}"
        else:
            spread = f"95% interval {self.interval[0]:+.3g} to {self.interval[1]:+.3g} over {units}"
        change = f"{self.after - self.before:+.3g}"
        return (
            f"{self.before:.4g} before, {self.after:.4g} after: {self.verdict} ({change}, {spread})"
        )
