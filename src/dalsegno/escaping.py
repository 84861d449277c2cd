"""Users' text stays text: none of it is obeyed by a terminal, or passes for a line of ours."""

import re

from dalsegno.urls import redact

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_controls(text: str) -> str:
    """Show the characters that a terminal would obey, and the bytes of a name that is not UTF-8."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def escape_name(name: object) -> str:
    """On one line, and without the secrets of a URL."""
    return escape_controls(redact(str(name))).replace("\n", "\\n")


def escape_message(text: str) -> str:
    """A message's further lines are indented. Any other line break came with a name."""
    return re.sub("\n(?!  )", r"\\n", escape_controls(redact(text)))


def drop_controls(text: str) -> str:
    """For a line of a file, whose reader would not understand an escape."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", "", " ".join(text.split()))
