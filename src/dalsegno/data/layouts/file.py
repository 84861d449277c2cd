"""One item, with the label files that it would have in its folder."""

import posixpath
from pathlib import Path

from dalsegno import stores
from dalsegno.data.folders import is_result
from dalsegno.data.item import Item
from dalsegno.data.lists.rows import DataPath
from dalsegno.data.manifest import Manifest
from dalsegno.data.sidecars import with_sidecars
from dalsegno.media.text import composed
from dalsegno.outputs import Ledger
from dalsegno.stores.blob import Blob


def matches(source: DataPath) -> bool:
    return not (source.is_folder or source.is_list)


def read(source: DataPath) -> Manifest:
    item = Item(source.blob, composed(posixpath.basename(stores.without_query(source.path))))
    kind, path = source.reading.kind, Path(source.path)
    if kind.sidecars is None or stores.is_url(source.path):
        return Manifest.of([item])
    source.reading.notes.watch(str(path.parent))
    alike = sorted(x for x in path.parent.iterdir() if x.name.startswith(f"{path.stem}."))
    files = {x.name: Blob(str(x)) for x in alike if x != path and not is_result(x, Ledger())}
    # In `talk.2.mp3` and `talk.2.srt`, the text is not that of `talk.mp3`.
    others = [Item(files[name], name) for name in files if name.lower().endswith(kind.suffixes)]
    items = with_sidecars(Manifest.of([item, *others]), files, source.reading)
    return Manifest.of(each for each in items if each.blob == item.blob)
