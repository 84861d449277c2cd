"""The mirror carries the indexes of shards in a store, or a new machine would read them all."""

import logging
import re
import shutil
import zipfile
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from typing import BinaryIO

from dalsegno.cache import Entry
from dalsegno.data.mapped import scratch_file
from dalsegno.engine.mirror.fencing import Fence
from dalsegno.engine.mirror.remote import CHUNK_BYTES, Remote
from dalsegno.storage import describe_failure, digest_json

logger = logging.getLogger(__name__)

_ARCHIVE = re.compile(r"shard-indexes-[0-9a-f]{16}\.zip")


def send_indexes(indexes: Collection[Entry], remote: Remote, fence: Fence) -> None:
    ordered = sorted(indexes, key=lambda index: index.key)
    name = f"shard-indexes-{digest_json([index.key for index in ordered])[:16]}.zip"
    present = _archives_in(remote)
    if name not in present:
        with scratch_file() as file:
            with zipfile.ZipFile(file, "w") as archive:
                for index in ordered:
                    if (content := index.read()) is not None:
                        archive.writestr(index.key, content)
            file.seek(0)
            fence.write(remote, name, iter(partial(file.read, CHUNK_BYTES), b""))
    for outdated in present - {name}:
        fence.remove(remote, outdated)
    with suppress(OSError):
        _note_as_held(name)


def fetch_indexes(url: str) -> None:
    """Into the cache. One that no longer fits its shard has another key, and is never used."""
    try:
        remote = Remote(url)
        for name in _archives_in(remote):
            if not Entry("shards", name).path.exists():
                with remote.open(name) as source, scratch_file() as file:
                    shutil.copyfileobj(source, file, CHUNK_BYTES)
                    _unpack(zipfile.ZipFile(file))
                _note_as_held(name)
    except Exception as error:  # each store's client has errors of its own
        reason = describe_failure(error)
        logger.warning("The shards' indexes cannot be fetched (%s), so they are made anew.", reason)


def _unpack(archive: zipfile.ZipFile) -> None:
    def copy(member: zipfile.ZipInfo, cached: BinaryIO) -> None:
        cached.write(archive.read(member))

    for member in archive.infolist():
        if member.compress_type == zipfile.ZIP_STORED:
            Entry("shards", member.filename).open_or_write(partial(copy, member)).close()


def _archives_in(remote: Remote) -> set[str]:
    return set(filter(_ARCHIVE.fullmatch, remote.names_in("")))


def _note_as_held(name: str) -> None:
    Entry("shards", name).write(lambda file: None).close()
