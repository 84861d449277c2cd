"""Bounds the text that a compressed file may unpack to, as readers hold it in memory."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dalsegno import stores
from dalsegno.errors import InputError
from dalsegno.stores.shard_files import open_shard

_ALWAYS_ALLOWED = 32 << 20
_MOST_TIMES_THE_FILE = 16
_VALUE_BYTES = 8


class TextAllowance:
    def __init__(self, uri: str) -> None:
        self._uri, found = uri, stores.status(uri)
        self.left = _ALWAYS_ALLOWED + _MOST_TIMES_THE_FILE * (found.size if found else 0)

    def spend(self, size: int) -> None:
        """Call it before the text is read."""
        if size > self.left:
            raise InputError(
                f"its texts unpack to more than {_ALWAYS_ALLOWED >> 20} MiB plus "
                f"{_MOST_TIMES_THE_FILE} times the file's size, which is the limit",
                path=self._uri,
                remedy="Keep only the text that training needs, or write it uncompressed.",
            )
        self.left -= size


def require_modest_text(
    uri: str, footer: Any, columns: Sequence[str], *, free_in_a_row: int = 0
) -> None:
    """For these top-level columns of a parquet file.

    A dictionary lets every row repeat one long text at no cost, so the footer's sizes are not all.
    """
    allowance, prefixes = TextAllowance(uri), tuple(f"{name}." for name in columns)
    coded: list[tuple[int, Any]] = []
    allowance.spend(-free_in_a_row * footer.num_rows)
    for group in range(footer.num_row_groups):
        for chunk in map(footer.row_group(group).column, range(footer.num_columns)):
            if f"{chunk.path_in_schema}.".startswith(prefixes):
                allowance.spend(chunk.total_uncompressed_size + _VALUE_BYTES * chunk.num_values)
                is_coded = chunk.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page
                coded += [(group, chunk)] if is_coded else []
    if sum(x.total_uncompressed_size * x.num_values for _, x in coded) <= allowance.left:
        return
    import pyarrow.parquet as parquet

    leaves = sorted({chunk.path_in_schema for _, chunk in coded})
    with open_shard(uri) as source:
        file = parquet.ParquetFile(source, metadata=footer, read_dictionary=leaves)
        for group, chunk in coded:
            cells = file.read_row_group(group, [chunk.path_in_schema], use_threads=False).column(0)
            unpacked = sum(map(_repeated_size, cells.chunks))
            allowance.spend(max(unpacked - chunk.total_uncompressed_size, 0))


def _repeated_size(cells: pa.Array) -> int:
    if pa.types.is_dictionary(cells.type):
        return pc.sum(pc.binary_length(cells.dictionary).take(cells.indices)).as_py() or 0
    if pa.types.is_struct(cells.type):
        return sum(map(_repeated_size, cells.flatten()))
    return _repeated_size(cells.values) if pa.types.is_nested(cells.type) else 0
