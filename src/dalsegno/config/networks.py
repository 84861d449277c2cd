"""The keys that name a public network or adapt one. They are read without importing torch."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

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
