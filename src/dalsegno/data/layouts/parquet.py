"""A parquet file that lists paths. One that holds the files themselves is a shard."""

import pyarrow as pa

from dalsegno.data.columns import column_name
from dalsegno.data.lists import rows
from dalsegno.data.lists.rows import Blocks, Place, Rows
from dalsegno.data.manifest import BATCH_ROWS
from dalsegno.data.shards.expansion import require_modest_text
from dalsegno.errors import InputError

FILE_NAMES = (r"metadata(_\w+)?\.parquet",)

_USUAL_ROW_BYTES = 1024  # a list is read in batches, so its rows may be any number


def matches(place: Place) -> bool:
    return place.name.endswith(".parquet")


def read(place: Place) -> Blocks:
    import pyarrow.parquet  # most runs do without

    try:
        with place.blob.open() as file:
            table = pyarrow.parquet.ParquetFile(file)
            rows.require_few_columns(len(table.schema_arrow), place.path, None)
            require_modest_text(
                place.path,
                table.metadata,
                place.blob.open,
                table.schema_arrow.names,
                free_in_a_row=_USUAL_ROW_BYTES,
            )
            for batch in table.iter_batches(BATCH_ROWS, use_threads=False):
                names = map(column_name, batch.schema.names)
                cells = dict(zip(names, map(_as_text, batch.columns), strict=True))
                yield Rows(pa.nulls(len(batch), pa.int64()), cells)
    except (pa.ArrowException, OSError) as error:
        cause = f"it cannot be read as parquet ({error})"
        raise InputError(cause, path=place.path, remedy="Write the list again.") from error


def _as_text(values: pa.Array) -> pa.Array:
    if pa.types.is_struct(values.type) and values.type.get_field_index("path") >= 0:
        values = values.field("path")
    if pa.types.is_nested(values.type) or pa.types.is_binary(values.type):
        return rows.text_column([rows.cell_text(value) for value in values.to_pylist()])
    return rows.text_column(rows.on_one_line(values.cast(pa.string())))
