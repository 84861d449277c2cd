"""Finds tar and parquet shards, and gives the table of their items. Each shard is read once."""

import glob
import gzip
import logging
import math
import posixpath
import re
import time
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa
from braceexpand import braceexpand

from dalsegno import stores
from dalsegno.cache import Entry
from dalsegno.data.folders import find_files, is_clutter
from dalsegno.data.shards.items import ShardItems, read_accounts
from dalsegno.data.shards.parquet import media_columns, read_parquet
from dalsegno.data.shards.tar import TAR_ERRORS, read_tar
from dalsegno.errors import InputError
from dalsegno.media.problems import Problems
from dalsegno.storage import digest_json
from dalsegno.stores.blob import Blob
from dalsegno.stores.shard_files import GZIPPED_SUFFIXES, open_parquet

logger = logging.getLogger(__name__)

SHARD_SUFFIXES = (".tar", *GZIPPED_SUFFIXES, ".parquet")

_FORMAT_VERSION = 4
_MOST_SHARDS = 200_000
_THREADS = 8
_SECONDS_BETWEEN_NOTES = 30
_WILDCARD = re.compile(r"[*?\[]")
_RANGE = re.compile(r"\{(-?\d+)\.\.(-?\d+)")
_PATTERN = re.compile(r"[*?\[{]")


remote_indexes: set[Entry] = set()
"""Of the shards in stores that this process has read, for a run's mirror to carry."""


class ShardContents(NamedTuple):
    table: pa.Table
    """`name`, `shard`, `digest`, a blob's columns, and the items' own fields as text."""
    passed_over: Counter[str]


def is_shard(name: str) -> bool:
    return stores.has_suffix(name, *SHARD_SUFFIXES)


def is_pattern(place: str) -> bool:
    """Whether it is a glob or a range such as `shard-{000..099}.tar`, and not a file's own name."""
    if not _PATTERN.search(stores.without_query(place)):
        return False
    return not (stores.is_folder(place) or stores.status(place))


def find_shards(place: str) -> dict[str, Blob]:
    """The shards that a file, folder or pattern names, by their sorted relative names."""
    if is_pattern(place):
        found = _expand(place)
    elif stores.is_folder(place):
        found = _under(place)
    else:
        name = posixpath.basename(stores.without_query(place))
        found = {name: _stamped(place)} if is_shard(place) else {}
    return dict(sorted(found.items()))


def holds_media(shard: Blob) -> bool:
    """False for a parquet file that only lists things."""
    if not stores.has_suffix(shard.file, ".parquet"):
        return True
    with _naming_damage(shard.file), open_parquet(shard.file, shard.stamp) as file:
        return bool(media_columns(file.schema_arrow))


def read_shards(
    shards: Mapping[str, Blob], suffixes: Collection[str], problems: Problems
) -> ShardContents:
    """The items that end in one of `suffixes`, in the order in which they lie."""
    tables = [ShardItems(Blob("")).table({}).append_column("shard", pa.array([], pa.string()))]
    passed_over: Counter[str] = Counter()
    if unread := sum(not _index(shard, suffixes).path.exists() for shard in shards.values()):
        logger.info("Reading what %s shards hold. This is done once.", f"{unread:,}")
    noted_at = time.monotonic()
    pool = ThreadPoolExecutor(_THREADS)
    try:
        jobs = {name: pool.submit(_contents, shard, suffixes) for name, shard in shards.items()}
        for done, (name, job) in enumerate(jobs.items(), start=1):
            with problems.noting():
                table = job.result()
                counts, found = read_accounts(table)
                passed_over += counts
                for problem in found:
                    problems.add(problem)
                tables.append(table.append_column("shard", pa.repeat(name, len(table))))
            if time.monotonic() - noted_at > _SECONDS_BETWEEN_NOTES:
                logger.info("Read %s of %s shards.", f"{done:,}", f"{len(jobs):,}")
                noted_at = time.monotonic()
    finally:
        pool.shutdown(cancel_futures=True)
    table = pa.concat_tables(tables, promote_options="default")
    return ShardContents(table.replace_schema_metadata(), passed_over)


def _contents(shard: Blob, suffixes: Collection[str]) -> pa.Table:
    if shard.stamp is None:
        shard = _stamped(shard.file)

    def read(kept: BinaryIO) -> None:
        reader = read_parquet if stores.has_suffix(shard.file, ".parquet") else read_tar
        with _naming_damage(shard.file):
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
    return Entry(
        "shards", digest_json([_FORMAT_VERSION, shard.file, shard.stamp, sorted(suffixes)])
    )


def _mapped(file: BinaryIO) -> pa.Table:
    with pa.memory_map(f"/dev/fd/{file.fileno()}") as mapping:  # its name may be gone by now
        return pa.ipc.open_file(mapping).read_all()


@contextmanager
def _naming_damage(place: str) -> Iterator[None]:
    try:
        yield
    except (*TAR_ERRORS, gzip.BadGzipFile, pa.ArrowException, OSError) as error:
        # pyarrow reports damage as an OSError with no number.
        if getattr(error, "errno", None) or isinstance(error, FileNotFoundError | PermissionError):
            raise stores.unreadable(place, error) from error  # type: ignore[arg-type]
        raise InputError(
            f"it is damaged, or is not what its extension says ({str(error)[:200].strip()})",
            path=place,
            remedy="Copy or download it again.",
        ) from error


def _stamped(place: str) -> Blob:
    found = stores.status(place)
    if found is None:
        raise InputError("there is no such shard", path=place, remedy="Check the path or range.")
    return Blob(place, found.stamp)


def _under(folder: str) -> dict[str, Blob]:
    if not stores.is_url(folder):
        paths = find_files(Path(folder), SHARD_SUFFIXES)
        return {name: _stamped(str(path)) for name, path in paths.items()}
    return {
        name: Blob(stores.join(folder, name), found.stamp)
        for name, found in stores.list_objects(folder).items()
        if is_shard(name) and not any(map(is_clutter, name.split("/")))
    }


def _expand(pattern: str) -> dict[str, Blob]:
    folder = _PATTERN.split(pattern)[0].rpartition("/")[0] + "/"
    places = [place for each in _without_braces(pattern) for place in _matches(each)]
    shards = [place for place in places if is_shard(place)]
    if not shards:
        remedy = f"A pattern must match files that end in {', '.join(SHARD_SUFFIXES)}."
        raise InputError("it matches no shard", path=pattern, remedy=remedy)
    with ThreadPoolExecutor(_THREADS) as pool:
        blobs = pool.map(_stamped, shards)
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
