"""What label files say of a recording. It passes through the data layer as an item's column."""

from dataclasses import dataclass, field, replace

from pydantic import TypeAdapter

from dalsegno.data.item import Item
from dalsegno.families.diarization.config.data import Scope
from dalsegno.media.turns.annotations import Labels

Field = str | Labels

ENTRY_COLUMN = "diarization_entry"
TRIALS_COLUMN = "diarization_trials"


@dataclass(frozen=True)
class Entry:
    labels: Labels | None
    regions: Labels | None = None
    database: str = ""
    scope: Scope | None = None
    """By default `data.scope`."""
    classes: list[str] | None = None
    """The classes that its labellers looked for, where that is known."""
    fields: dict[str, Field] = field(default_factory=dict)

    @classmethod
    def of(cls, item: Item) -> "Entry | None":
        text = item.label(ENTRY_COLUMN)
        return _AS_JSON.validate_json(text) if text else None

    def attached(self, item: Item) -> Item:
        """A recording with an unreadable line is left out: the gap would be taken for silence."""
        parts = (self.labels, self.regions, *self.fields.values())
        if any(isinstance(part, Labels) and part.is_damaged for part in parts):
            return replace(item, skip_reason="with a label line that cannot be read")
        return with_column(item, ENTRY_COLUMN, _AS_JSON.dump_json(self).decode())


_AS_JSON = TypeAdapter(Entry)


def with_column(item: Item, name: str, value: str) -> Item:
    return replace(item, labels={**item.labels, name: value})
