"""One item, with the label files that it would have in its folder."""

import posixpath
from pathlib import Path

from dalsegno import stores
from dalsegno.data.folders import is_result
from dalsegno.data.lists.rows import Place
from dalsegno.data.manifest import Item, Manifest
from dalsegno.data.sidecars import with_sidecars
from dalsegno.media.text import composed
from dalsegno.outputs import Ledger
from dalsegno.stores.blob import Blob


def matches(place: Place) -> bool:
    return not (place.is_folder or place.is_list)


def read(place: Place) -> Manifest:
    item = Item(place.blob, composed(posixpath.basename(stores.without_query(place.path))))
    kind, path = place.reading.kind, Path(place.path)
    if kind.sidecars is None or stores.is_url(place.path):
        return Manifest.of([item])
    place.reading.notes.watch(str(path.parent))
    alike = (each for each in path.parent.iterdir() if each.name.startswith(f"{path.stem}."))
    files = {
        e.name: Blob(str(e)) for e in sorted(alike) if e != path and not is_result(e, Ledger())
    }
    # In `talk.2.mp3` and `talk.2.srt`, the text is not that of `talk.mp3`.
    others = [
        Item(blob, name) for name, blob in files.items() if name.lower().endswith(kind.suffixes)
    ]
    items = with_sidecars(Manifest.of([item, *others]), files, place.reading)
    return Manifest.of(each for each in items if each.blob == item.blob)
