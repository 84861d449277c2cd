"""Typed settings, layered from a preset, a size, a file and overrides."""

from dalsegno.config.data import DataConfig
from dalsegno.config.duration import Duration
from dalsegno.config.schema import RunConfig
from dalsegno.config.section import FIXED, FREE, Location, Section

__all__ = ["FIXED", "FREE", "DataConfig", "Duration", "Location", "RunConfig", "Section"]
