"""The keys that name a public network or adapt one. They are read without importing torch."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt

from dalsegno.config.section import BelowOne, Section

UNTRAINED = "untrained"
"""The name of a small random teacher, for tests and first runs. It needs no download.

>>> teacher = build_teacher(describe_teacher(UNTRAINED))
"""


def absolute_if_folder(name: str) -> str:
    """For config keys that name a network, so that a run continues from any working folder."""
    folder = Path(name).expanduser()
    return str(folder.absolute()) if folder.is_dir() else name


def _as_stored(name: str) -> str:
    return name if name == UNTRAINED else absolute_if_folder(name)


TeacherName = Annotated[str, Field(min_length=1), AfterValidator(_as_stored)]
"""The type of a config key that names a teacher. A folder is stored as an absolute path.

>>> class Task(Section):
...     teacher: TeacherName = UNTRAINED
>>> Task(teacher="facebook/wav2vec2-base-960h").teacher
'facebook/wav2vec2-base-960h'
"""


class LoraConfig(Section):
    rank: PositiveInt | None = None
    """Train adapters of this rank, and any head. They need a learning rate near 1e-3."""
    alpha: PositiveFloat | None = None
    """An adapter's output is scaled by alpha / rank. By default twice the rank."""
    dropout: BelowOne = 0.0
    """On an adapter's input."""
    modules: Annotated[list[str], Field(min_length=1)] | Literal["all"] | None = None
    """The linear layers that get one, or `all`. By default q_proj and v_proj, or else all."""
