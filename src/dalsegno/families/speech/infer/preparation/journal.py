"""The recordings that an unfinished `speech prepare` has done, so that a killed job continues."""

import json
from contextlib import suppress
from pathlib import Path

from dalsegno.families.speech.infer.preparation.clips import Clip, Prepared
from dalsegno.families.speech.models.alignment.judging import Evidence

_FILE = ".dalsegno-prepare.jsonl"
_FORMAT_VERSION = 1


class Journal:
    """A key digests all that decides a result. A line that a kill tore is done again."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / _FILE
        self.done: dict[str, Prepared] = {}
        for line in self.path.read_bytes().splitlines() if self.path.is_file() else ():
            with suppress(ValueError, LookupError, TypeError):
                entry = json.loads(line)
                if entry["format_version"] == _FORMAT_VERSION:
                    rows, correction = entry["prepared"]
                    clips = [Clip(*row) for row in rows]
                    clips = [
                        c._replace(evidence=c.evidence and Evidence(*c.evidence)) for c in clips
                    ]
                    self.done[entry["key"]] = Prepared(clips, correction)

    def add(self, key: str, prepared: Prepared) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a", encoding="ascii") as file:
            entry = {"format_version": _FORMAT_VERSION, "key": key, "prepared": prepared}
            file.write(f"\n{json.dumps(entry)}")
        self.done[key] = prepared
