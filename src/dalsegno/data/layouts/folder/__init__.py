"""A folder: its files, then the lists among them, their sidecars, and whatever holds some out."""

from dalsegno.data.layouts.folder.files import FolderFiles
from dalsegno.data.layouts.folder.lists import FolderLists
from dalsegno.data.layouts.folder.statements import with_statements
from dalsegno.data.lists.rows import DataPath
from dalsegno.data.manifest import Manifest
from dalsegno.data.sidecars import with_sidecars


def matches(source: DataPath) -> bool:
    return source.is_folder


def read(source: DataPath) -> Manifest:
    files, reading = FolderFiles(source), source.reading
    items, lists = files.manifest(), FolderLists(files)
    items = items if reading.data.layout == "folder" else lists.applied_to(items)
    others = {name: files.folder.blob(name) for name in files.others}
    items = with_sidecars(items, others, reading)
    files.count_unused({name for name, blob in others.items() if blob.file in reading.notes.etags})
    return with_statements(items, files, lists.names_read)
