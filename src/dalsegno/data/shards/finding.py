"""Finds tar and parquet shards, and gives the table of their items. Each shard is read once."""

import glob
import gzip
import logging
import math
import posixpath
import re
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

import pyarrow as pa
from braceexpand import braceexpand

from dalsegno import stores
from dalsegno.cache import Entry
from dalsegno.data.folders import Folder, is_clutter
from dalsegno.data.kind import Notes
from dalsegno.data.shards.items import ShardItems, take_notes
from dalsegno.data.shards.parquet import media_columns, read_parquet
from dalsegno.data.shards.tar import TAR_ERRORS, read_tar
from dalsegno.errors import InputError
from dalsegno.messages import ProgressTimer
from dalsegno.storage import digest_json
from dalsegno.stores.blob import Blob
from dalsegno.stores.shard_files import GZIPPED_SUFFIXES, open_parquet

logger = logging.getLogger(__name__)

SHARD_SUFFIXES = (".tar", *GZIPPED_SUFFIXES, ".parquet")

_FORMAT_VERSION = 5
_MOST_SHARDS = 200_000
_THREADS = 8
_WILDCARD = re.compile(r"[*?\[]")
_RANGE = re.compile(r"\{(-?\d+)\.\.(-?\d+)")
_PATTERN = re.compile(r"[*?\[{]")


remote_indexes: set[Entry] = set()
"""Of the shards in stores that this process has read, for a run's mirror to carry."""


def is_shard(name: str) -> bool:
    return stores.has_suffix(name, *SHARD_SUFFIXES)


def is_pattern(uri: str) -> bool:
    """Whether it is a glob or a range such as `shard-{000..099}.tar`, and not a file's own name."""
    has_marks = _PATTERN.search(stores.without_query(uri))
    return bool(has_marks) and not (stores.is_folder(uri) or stores.status(uri))


def find_shards(uri: str) -> dict[str, Blob]:
    """The shards that a file, folder or pattern names, by their sorted relative names."""
    if is_pattern(uri):
        return dict(sorted(_expand(uri).items()))
    if stores.is_folder(uri):
        folder = Folder(uri)
        return {name: _with_etag(folder.blob(name)) for name in folder.names if is_shard(name)}
    return {posixpath.basename(stores.without_query(uri)): _with_etag(Blob(uri))}


def holds_media(shard: Blob) -> bool:
    """False for a parquet file that only lists things."""
    if not stores.has_suffix(shard.file, ".parquet"):
        return True
    with naming_damage(shard.file), open_parquet(shard.file, shard.etag) as file:
        return bool(media_columns(file.schema_arrow))


def read_shards(shards: Mapping[str, Blob], suffixes: Collection[str], notes: Notes) -> pa.Table:
    """The items that end in one of `suffixes`, in the order in which they lie.

    The columns are `OWN_COLUMNS`, and the items' fields as text.
    """
    tables = [ShardItems(Blob("")).table({}).append_column("shard", pa.array([], pa.string()))]
    if unread := sum(not _index(shard, suffixes).path.exists() for shard in shards.values()):
        logger.info("Reading what %s shards hold. This is done once.", f"{unread:,}")
    timer, pool = ProgressTimer(), ThreadPoolExecutor(_THREADS)
    try:
        jobs = {name: pool.submit(_contents, shard, suffixes) for name, shard in shards.items()}
        for done, (name, job) in enumerate(jobs.items(), start=1):
            with notes.problems.noting():
                take_notes(table := job.result(), notes)
                tables.append(table.append_column("shard", pa.repeat(name, len(table))))
            if timer.is_due():
                logger.info("Read %s of %s shards.", f"{done:,}", f"{len(jobs):,}")
    finally:
        pool.shutdown(cancel_futures=True)
    return pa.concat_tables(tables, promote_options="default").replace_schema_metadata()


def _contents(shard: Blob, suffixes: Collection[str]) -> pa.Table:
    shard = _with_etag(shard)

    def read(kept: BinaryIO) -> None:
        reader = read_parquet if stores.has_suffix(shard.file, ".parquet") else read_tar
        with naming_damage(shard.file):
            table = reader(shard, suffixes)
        shard.check()
        with pa.ipc.new_file(kept, table.schema) as writer:
            writer.write(table)

    index = _index(shard, suffixes)
    if stores.is_url(shard.file):
        remote_indexes.add(index)
    with stores.writing_to_cache():
        with index.open_or_write(read) as kept, suppress(ValueError):  # it is damaged
            return _mapped(kept)
        with index.write(read) as kept:
            return _mapped(kept)


def _index(shard: Blob, suffixes: Collection[str]) -> Entry:
    key = [_FORMAT_VERSION, shard.file, shard.etag, sorted(suffixes)]
    return Entry("shards", digest_json(key))


def _mapped(file: BinaryIO) -> pa.Table:
    with pa.memory_map(f"/dev/fd/{file.fileno()}") as mapping:  # its name may be gone by now
        return pa.ipc.open_file(mapping).read_all()


@contextmanager
def naming_damage(uri: str) -> Iterator[None]:
    try:
        yield
    except (*TAR_ERRORS, gzip.BadGzipFile, pa.ArrowException, OSError) as error:
        # pyarrow reports damage as an OSError with no number.
        if getattr(error, "errno", None) or isinstance(error, FileNotFoundError | PermissionError):
            raise stores.unreadable(uri, error) from error  # type: ignore[arg-type]
        raise InputError(
            f"it is damaged, or is not what its extension says ({str(error)[:200].strip()})",
            path=uri,
            remedy="Copy or download it again.",
        ) from error


def _with_etag(shard: Blob) -> Blob:
    if shard.etag is not None:
        return shard
    if (found := stores.status(shard.file)) is None:
        raise InputError(
            "there is no such shard", path=shard.file, remedy="Check the path or range."
        )
    return Blob(shard.file, found.etag)


def _expand(pattern: str) -> dict[str, Blob]:
    folder = _PATTERN.split(pattern)[0].rpartition("/")[0] + "/"
    shards = [Blob(x) for each in _without_braces(pattern) for x in _matches(each) if is_shard(x)]
    if not shards:
        remedy = f"A pattern must match files that end in {', '.join(SHARD_SUFFIXES)}."
        raise InputError("it matches no shard", path=pattern, remedy=remedy)
    with ThreadPoolExecutor(_THREADS) as pool:
        blobs = pool.map(_with_etag, shards)
        return {stores.without_query(blob.file).removeprefix(folder): blob for blob in blobs}


def _without_braces(pattern: str) -> list[str]:
    # braceexpand lists each range whole, so a mistyped one would fill the memory.
    lengths = [abs(int(last) - int(first)) + 1 for first, last in _RANGE.findall(pattern)]
    if math.prod(lengths) > _MOST_SHARDS:
        cause = f"its ranges name more than {_MOST_SHARDS:,} shards"
        raise InputError(cause, path=pattern, remedy="Check the range, or name the folder.")
    try:
        return list(braceexpand(pattern, escape=False))
    except ValueError as error:
        remedy = "Write a range like shard-{000..099}.tar."
        raise InputError("its braces do not match", path=pattern, remedy=remedy) from error


def _matches(pattern: str) -> list[str]:
    if not _WILDCARD.search(stores.without_query(pattern)):
        return [pattern]
    if not stores.is_url(pattern):
        return glob.glob(pattern, recursive=True)  # noqa: PTH207 (Path.glob takes no absolute one)
    folder = _WILDCARD.split(pattern)[0].rpartition("/")[0]
    depth = pattern.removeprefix(folder)

    def matching(store: Any, path: str) -> list[str]:
        store.invalidate_cache()
        return [each[len(path) - len(depth) :] for each in store.glob(path)]

    try:
        names = stores.ask(pattern, matching)
    except OSError as error:
        raise stores.unreadable(pattern, error) from error
    return [folder + name for name in names if not any(map(is_clutter, name.split("/")))]
