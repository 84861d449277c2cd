"""WebDataset's layout: a tar in which `x.flac` or `x.jpg` has `x.json` or `x.txt` beside it."""

import json
import posixpath
import tarfile
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any, BinaryIO, Self

import pyarrow as pa

from dalsegno.data.folders import is_clutter
from dalsegno.data.shards.expansion import TextAllowance
from dalsegno.data.shards.items import ShardItems, digests, inner_name
from dalsegno.data.split_names import is_sure, mentions_splitting, stem_of
from dalsegno.errors import InputError
from dalsegno.media.text import decode_text
from dalsegno.stores import has_suffix
from dalsegno.stores.blob import Blob, Member
from dalsegno.stores.shard_files import GZIPPED_SUFFIXES, open_tar

# The field that each kind of text file gives. `x.speaker.txt` gives `speaker`.
_TEXT_FIELDS = {
    ".caption": "caption",
    ".cls": "label",
    ".label": "label",
    ".speaker": "speaker",
    ".text": "text",
    ".transcript": "transcript",
    ".txt": "text",
}
_TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".scp", ".lst")
_LARGEST_SIDECAR = 16 << 20
_LARGEST_HEADER = 1 << 20
_LONG_HEADERS = (
    *(tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK),
    *(tarfile.XHDTYPE, tarfile.XGLTYPE, tarfile.SOLARIS_XHDTYPE),
)
_LONGEST_NAME = 4096
_LARGEST_ITEM = 2**31 - 4096  # what one read of a file can give


def read_tar(shard: Blob, suffixes: Collection[str]) -> pa.Table:
    """One row for each member that ends in one of `suffixes`."""
    items = ShardItems(shard)
    found, sidecars, tables = _scan(items, suffixes)
    stems = {posixpath.splitext(member.name)[0] for member, _ in found}
    beside = defaultdict(list)
    # JSON comes first, so that a text file of its own overrides a field.
    for name in sorted(sidecars, key=lambda name: not name.lower().endswith(".json")):
        stem = posixpath.splitext(name)[0]
        beside[stem if stem in stems else _key(name)].append(name)

    rows, unused = [], set(sidecars)
    for member, digest in found:
        stem = posixpath.splitext(member.name)[0]
        key = stem if stem in beside else _key(member.name)
        unused.difference_update(beside.get(key, ()))
        row: dict[str, str] = {}
        try:
            for name in beside.get(key, ()):
                row |= _fields(name.removeprefix(key), sidecars[name], f"{shard.file}#{name}")
        except InputError as problem:
            items.problems.append(problem)
            continue
        items.add(member, digest)
        rows.append(row)
    _refuse_lists(shard, [*unused, *tables], [member.name for member, _ in found])
    if unused:
        items.skipped["text in a tar with nothing of its name beside it"] += len(unused)
    names = dict.fromkeys(name for row in rows for name in row)
    items.require_few_fields(len(names))
    return items.table({name: pa.array([row.get(name) for row in rows]) for name in names})


def _refuse_lists(shard: Blob, others: list[str], members: list[str]) -> None:
    """A packed folder may have lists, which may state splits or parts, and are not read."""
    keys = set(map(_key, members))
    for name in sorted(others) if members else ():
        stem = stem_of(name)
        is_list = is_sure(stem) or mentions_splitting(stem) or name.endswith(_TABLE_SUFFIXES)
        if is_list and _key(name) not in keys:
            raise InputError(
                f"it holds the list {name}, and lists are not read inside a tar",
                path=shard.file,
                remedy="Unpack it and pass the folder, or pack it again without the list.",
            )


def _scan(
    items: ShardItems, suffixes: Collection[str]
) -> tuple[list[tuple[Member, str]], dict[str, bytes], list[str]]:
    """The wanted members with their digests, the content of the text files, and the tables."""
    found: dict[str, tuple[Member, str]] = {}
    sidecars, tables = {}, []
    end = 0
    for entry, tar in _entries(items.shard.file):
        name, end = inner_name(entry.name), entry.offset_data + entry.size
        suffix = posixpath.splitext(name)[1].lower()
        if entry.isdir() or any(map(is_clutter, name.split("/"))):
            continue
        if not entry.isfile() or entry.issparse():
            items.skipped["a link or special file in a tar"] += 1
        elif name in found or name in sidecars:
            raise InputError(
                f"it holds {name} twice",
                path=items.shard.file,
                remedy="Pack it again, with a key of its own for each item.",
            )
        elif suffix in suffixes and entry.size <= _LARGEST_ITEM:
            checksum, digest = digests(tar.extractfile(entry).read())
            place = (entry.offset_data, entry.size, 0)
            found[name] = Member(name, None, *place, entry.size, checksum), digest
        elif suffix in (".json", *_TEXT_FIELDS) and entry.size <= _LARGEST_SIDECAR:
            tar.allowance.spend(entry.size)
            sidecars[name] = tar.extractfile(entry).read()
        elif suffix in (*suffixes, ".json", *_TEXT_FIELDS):
            raise InputError(
                f"{name} has {entry.size:,} bytes, which is too many for a member",
                path=items.shard.file,
                remedy="Keep an item under 2 GiB, and a text file under 16 MiB.",
            )
        else:
            items.skipped[f"a {suffix or 'bare'} file in a tar"] += 1
            tables += [name] if suffix in _TABLE_SUFFIXES else []
    members = list(found.values())
    if has_suffix(items.shard.file, *GZIPPED_SUFFIXES):
        members = [(m._replace(piece=0, piece_size=end, offset=m.piece), d) for m, d in members]
    return members, sidecars, tables


def _entries(place: str) -> Iterator[tuple[tarfile.TarInfo, Any]]:
    with open_tar(place) as file, _Archive(place, file) as tar:
        end = 0
        for entry in tar:
            if len(entry.name) > _LONGEST_NAME:
                raise _long_name(place)
            end = tar.offset
            yield entry, tar
        if tar.offset == end:  # no block of zeros came after the last member
            raise tarfile.ReadError("it is cut short")


class _Archive(tarfile.TarFile):
    def __init__(self, place: str, file: BinaryIO) -> None:
        self.place, self.allowance = place, TextAllowance(place)
        super().__init__(fileobj=file, tarinfo=_StrictHeader, ignore_zeros=True, encoding="utf-8")


class _StrictHeader(tarfile.TarInfo):
    """tarfile would step over a damaged header in silence, and so lose its member."""

    @classmethod
    def fromtarfile(cls, archive: Any) -> Self:
        archive.allowance.spend(tarfile.BLOCKSIZE)
        try:
            return super().fromtarfile(archive)
        except tarfile.InvalidHeaderError as error:  # type: ignore[attr-defined]
            raise tarfile.ReadError(f"there is no header at byte {archive.offset:,}") from error

    def _proc_member(self, archive: _Archive) -> Self:
        """tarfile's hook for subclasses. It would read a long name whole, whatever its size."""
        if self.type in _LONG_HEADERS:
            if self.size > _LARGEST_HEADER:
                raise _long_name(archive.place)
            archive.allowance.spend(self.size)
        return super()._proc_member(archive)  # type: ignore[misc]


def _long_name(place: str) -> InputError:
    return InputError(
        f"a member's name passes the limit of {_LONGEST_NAME:,} characters, or its header 1 MiB",
        path=place,
        remedy="Pack it again, with shorter names.",
    )


TAR_ERRORS = (tarfile.TarError, EOFError, RecursionError, zlib.error)


def _key(name: str) -> str:
    """WebDataset's key: the name up to the first dot of its last part."""
    folder, base = posixpath.split(name)
    return posixpath.join(folder, base.partition(".")[0])


def _fields(ending: str, content: bytes, path: str) -> dict[str, str]:
    text = decode_text(content, path)
    middle, _, suffix = ending.lower().rpartition(".")
    if suffix != "json":
        return {middle.strip(".") or _TEXT_FIELDS[f".{suffix}"]: text.strip()}
    try:
        fields = json.loads(text, parse_int=str, parse_float=str)
        if not isinstance(fields, dict):
            raise ValueError("it has no named fields")
        texts = {name: _as_text(value) for name, value in fields.items() if value is not None}
        json.dumps(texts, ensure_ascii=False).encode()  # half an emoji is no text
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"it is not a JSON object ({error})",
            path=path,
            remedy='Write it like {"speaker": "19", "text": "…"}.',
        ) from error
    return texts


def _as_text(value: Any) -> str:
    """A line break separates the texts of a list, so none may stay inside one."""
    if isinstance(value, str):
        return " ".join(value.splitlines())
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        return "\n".join(map(_as_text, value))
    return json.dumps(value, ensure_ascii=False)
