"""Files on this machine and objects behind fsspec URLs, through one set of functions.

A place is a string: an absolute path, or a URL such as `s3://bucket/corpus`.
"""

import hashlib
import logging
import os
import posixpath
import re
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple, TypeVar

from dalsegno.cache import LIMIT_VARIABLE
from dalsegno.errors import DalsegnoError, InputError, install_extra
from dalsegno.storage import FINAL_ERRORS, cache_folder, describe_failure, retry
from dalsegno.urls import with_secrets

logger = logging.getLogger(__name__)

Result = TypeVar("Result")

RETRY_PAUSES: tuple[float, ...] = (0.5, 1, 2, 4, 8, 16)

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
# What stores call the version of an object, the most exact first.
_VERSION_KEYS = (
    *("ETag", "etag", "blob_id", "xet_hash", "md5Hash", "Content-MD5", "Digest"),
    *("LastModified", "Last-Modified", "mtime", "created"),
)
_WEB = ("http://", "https://")
_HUB = "hf://"
_CHECK_KEYS = "Check the URL and your keys. A run stores no password or token: give the whole URL."

# fsspec drops its clients in a forked worker, where closing one would break the parent's sockets.
_clients: dict[int, Any] = {}


class DataUnavailable(DalsegnoError):
    """Data has changed, vanished or cannot be fetched. Skipping it would change a batch."""


class Status(NamedTuple):
    size: int
    etag: int
    """Changes whenever the content may have. It means nothing to another machine."""


def is_url(place: object) -> bool:
    return isinstance(place, str) and _URL.match(place) is not None


def without_query(place: str) -> str:
    """The part that names a file. On the web, a signature or an option may follow it."""
    return place.partition("?")[0] if place.startswith(_WEB) else place


def has_suffix(place: str, *suffixes: str) -> bool:
    return without_query(place).lower().endswith(suffixes)


def join(folder: str, name: str) -> str:
    """The place that `name` means in `folder`. A URL or an absolute path stands for itself."""
    if is_url(name):
        return name
    if not is_url(folder) or name.startswith("/"):
        return posixpath.join(folder, name)
    scheme, path = folder.split("://", 1)
    return f"{scheme}://{posixpath.normpath(posixpath.join(path, name))}"  # stores know no ".."


def status(place: str) -> Status | None:
    """None where there is no regular file, as for a folder or a FIFO. Nothing is opened."""
    try:
        if not is_url(place):
            return local_status(os.stat(place))  # noqa: PTH116 (a Path would cost as much again)
        details = ask(place, _details)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise unreadable(place, error) from error
    return _remote_status(details) if details["type"] == "file" else None


def _details(store: Any, path: str) -> Mapping[str, Any]:
    if store.protocol == "hf":  # unless it is asked for more, it gives only the size
        is_root = not store.resolve_path(path).path
        return dict(store.info(path, refresh=True, expand_info=not is_root))
    details = dict(store.info(path))
    if path.startswith(_WEB) and not any(map(details.get, _VERSION_KEYS)):
        details["Digest"], details["size"] = _read_whole(store, path, details["size"])
    return details


@cache
def _read_whole(store: Any, url: str, _stated_size: int | None) -> tuple[str, int]:
    """Its digest and size, once in each process."""
    _warn_once(url.split("/")[2], "sends no ETag or Last-Modified, so each start reads it all")
    digest, size = hashlib.sha256(), 0
    with store.open(url, "rb", block_size=0) as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
            size += len(chunk)
    return digest.hexdigest(), size


def local_status(found: os.stat_result) -> Status | None:
    return Status(found.st_size, local_etag(found)) if stat.S_ISREG(found.st_mode) else None


def local_etag(found: os.stat_result) -> int:
    """The lower half is the change time's. That moves when a tool restores the modification time,
    but also with `chmod` or a new hard link."""
    lower = hash((found.st_ctime_ns,)) & 0xFFFFFFFF
    return hash((found.st_size, found.st_mtime_ns)) >> 32 << 32 | lower


def is_folder(place: str) -> bool:
    if not is_url(place):
        return os.path.isdir(place)  # noqa: PTH112
    try:
        return bool(ask(place, lambda store, path: store.info(path)["type"] == "directory"))
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError as error:
        raise unreadable(place, error) from error


def list_objects(url: str) -> dict[str, Status]:
    """Every object under a URL, at any depth, by its relative name, sorted."""

    def listing(store: Any, path: str) -> dict[str, Status]:
        store.invalidate_cache()
        prefix = path.rstrip("/") + "/"
        return {
            name.removeprefix(prefix): _remote_status(details)
            for name, details in sorted(store.find(path, detail=True).items())
            if name.startswith(prefix) and not name.endswith("/") and details["type"] == "file"
        }

    try:
        return ask(url, listing)
    except OSError as error:
        raise unreadable(url, error) from error


def fetch(url: str, start: int, size: int, *, may_end: bool = False) -> bytes:
    """Exactly these bytes of an object. With `may_end`, fewer are taken for its end."""

    def read(store: Any, path: str) -> bytes:
        if url.startswith(_HUB):  # its `cat_file` asks for the size, and reads 5 MB ahead
            with store.open(path, "rb", cache_type="none", size=start + size) as file:
                file.seek(start)
                content = file.read(size)
        else:
            content = store.cat_file(path, start=start, end=start + size)
        if len(content) > size:
            _warn_once(url.split("/")[2], "ignores ranges, so each read fetches a whole file")
            content = content[start : start + size]
        if len(content) != size and not may_end:
            raise OSError(f"it gave {len(content):,} bytes where {size:,} were asked for")
        return bytes(content)

    return ask(url, read) if size else b""


def ask(url: str, request: Callable[[Any, str], Result]) -> Result:
    """`request(fsspec file system, path)`, tried again after each pause while it fails.

    Errors that no retry mends, such as `FileNotFoundError`, are raised at once as they are.
    """
    store, path = connect(url)

    def attempt() -> Result:
        try:
            return request(store, path)
        except Exception as error:  # each store's client has errors of its own
            if (code := _http_status(error)) in (401, 403):
                raise PermissionError(f"the server refuses access (HTTP {code})") from error
            if "Credentials" in type(error).__name__:
                raise unreadable(url, PermissionError(describe_failure(error))) from error
            raise

    return retry(
        attempt,
        url,
        RETRY_PAUSES,
        is_final=lambda error: _is_final(error, url),
        failure=DataUnavailable,
        remedy="Run the same command again when the store can be reached.",
    )


def _http_status(error: Exception) -> int | None:
    """As aiohttp or the Hub's client gives it, in the error or in its cause."""
    for each in (error, error.__cause__):
        response = getattr(each, "response", None)
        if code := getattr(each, "status", None) or getattr(response, "status_code", None):
            return int(code) if isinstance(code, int) else None
    return None


def _is_final(error: Exception, url: str) -> bool:
    if url.startswith("http") and isinstance(error, FileNotFoundError) and error.__cause__:
        # fsspec reports any failure to reach a web server as a missing file.
        return _http_status(error) in (404, 410)
    return isinstance(error, (*FINAL_ERRORS, DalsegnoError))


@cache
def _warn_once(host: str, fault: str) -> None:
    logger.warning("%s %s.", host, fault)


@contextmanager
def writing_to_cache() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataUnavailable(
            f"the cache cannot be written: {error.strerror or error}",
            path=cache_folder(),
            remedy=f"Set DALSEGNO_CACHE to a folder with room, or lower {LIMIT_VARIABLE}.",
        ) from error


def unreadable(place: str, error: OSError) -> InputError:
    remedy = _CHECK_KEYS if is_url(place) else "Check its path and permissions."
    if isinstance(error, FileNotFoundError):
        return InputError("there is no such file or folder", path=place, remedy="Check the path.")
    return InputError(f"it cannot be read: {error.strerror or error}", path=place, remedy=remedy)


def connect(url: str) -> tuple[Any, str]:
    """The fsspec file system of a URL, and the path in it."""
    import fsspec  # most runs read local files alone

    try:
        # fsspec keeps a client for each process. A kept listing would hide a change, but without
        # one the Hub's client lists a folder for each read.
        store, path = fsspec.url_to_fs(with_secrets(url), use_listings_cache=url.startswith(_HUB))
    except ImportError as error:
        is_s3 = url.startswith("s3")
        raise InputError(
            "the package that reads this kind of URL is not installed",
            path=url,
            remedy=install_extra("s3") if is_s3 else str(error),
        ) from error
    except ValueError as error:
        raise InputError(
            f"it is not a URL that fsspec knows ({error})", path=url, remedy="Check its spelling."
        ) from error
    _clients[id(store)] = store
    return store, path


def _remote_status(details: Mapping[str, Any]) -> Status:
    version = next((details[key] for key in _VERSION_KEYS if details.get(key)), "")
    if isinstance(version, datetime):  # a store's listing may give the same time as a number
        version = version.timestamp()
    digest = hashlib.sha256(f"{details['size']} {version}".replace('"', "").encode()).digest()
    return Status(details["size"] or 0, int.from_bytes(digest[:8], signed=True))
