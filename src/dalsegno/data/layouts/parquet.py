"""A parquet file that lists paths. One that holds the files themselves is a shard."""

import pyarrow as pa

from dalsegno.data.columns import column_name
from dalsegno.data.lists import rows
from dalsegno.data.lists.rows import Blocks, DataPath, Rows
from dalsegno.data.manifest import BATCH_ROWS
from dalsegno.data.shards.expansion import require_modest_text
from dalsegno.data.shards.finding import naming_damage

FILE_NAMES = (r"metadata(_\w+)?\.parquet",)

_USUAL_ROW_BYTES = 1024  # a list is read in batches, so its rows may be any number


def matches(source: DataPath) -> bool:
    return source.name.endswith(".parquet")


def read(source: DataPath) -> Blocks:
    import pyarrow.parquet  # most runs do without

    with naming_damage(source.path), source.blob.open() as file:
        table = pyarrow.parquet.ParquetFile(file)
        rows.require_few_columns(len(names := table.schema_arrow.names), source.path, None)
        require_modest_text(source.path, table.metadata, names, free_in_a_row=_USUAL_ROW_BYTES)
        for batch in table.iter_batches(BATCH_ROWS, use_threads=False):
            cells = {column_name(name): _as_text(batch[at]) for at, name in enumerate(names)}
            yield Rows(source.path, pa.nulls(len(batch), pa.int64()), cells)


def _as_text(values: pa.Array) -> pa.Array:
    if pa.types.is_struct(values.type) and values.type.get_field_index("path") >= 0:
        values = values.field("path")
    if pa.types.is_nested(values.type) or pa.types.is_binary(values.type):
        return rows.text_column([rows.cell_text(value) for value in values.to_pylist()])
    return rows.text_column(rows.on_one_line(values.cast(pa.string())))
