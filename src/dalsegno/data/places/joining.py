"""Lays a list's rows over the items that a folder gave."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dalsegno.data.manifest import BATCH_ROWS, SCHEMA, Batch, Manifest, with_columns
from dalsegno.data.places.cells import labels_of
from dalsegno.data.places.naming import named_below


def join(
    items: Manifest, rows: Manifest, decides: np.ndarray | None = None, reason: str = ""
) -> Manifest:
    """The items, in their order and with their names, each replaced by the rows that name it.

    If the list `decides` on some of the items, those without a row are passed over for `reason`,
    and its other rows are items too. Otherwise it only adds to items.
    """
    files = items.table("file")["file"]
    found = pc.index_in(rows.table("file")["file"], value_set=files.combine_chunks())
    owners = np.asarray(found.fill_null(-1), np.int64)
    listed = np.flatnonzero(owners >= 0)
    unlisted = np.setdiff1d(np.arange(len(items)), owners)
    item_numbers = np.concatenate([owners[listed], unlisted])
    row_numbers = np.concatenate([listed, np.full(len(unlisted), -1)])
    order = np.argsort(item_numbers, kind="stable")
    names_speakers = rows.has("speaker")

    def batches() -> Iterator[Batch]:
        for first in range(0, len(order), BATCH_ROWS):
            chosen = order[first : first + BATCH_ROWS]
            item, row = items.take(item_numbers[chosen]), rows.take(row_numbers[chosen])
            columns = _merged(item, row)
            has_row = row_numbers[chosen] >= 0
            if names_speakers:
                columns["speaker"] = pc.if_else(has_row, row["speaker"], item["speaker"])
            if decides is None:
                columns.update(listing=item["listing"], line=item["line"])
            else:
                is_left = decides[item_numbers[chosen]] & ~has_row
                left = pc.coalesce(item["passed_over"], pc.if_else(is_left, reason, None))
                columns["passed_over"] = pc.if_else(has_row, None, left)
            yield with_columns(None, **columns)

    joined = Manifest.collect(batches())
    return (
        joined
        if decides is None
        else Manifest.joined([joined, named_below(rows.where(owners < 0))])
    )


def _merged(item: Batch, row: Batch) -> dict[str, pa.Array]:
    plain = [name for name in SCHEMA.names if name not in ("labels", "member")]
    columns = {name: pc.coalesce(row[name], item[name]) for name in plain}
    # Where the two disagree, what either holds out is held out.
    is_held_out = pc.is_in(item["split"], pa.array(["val", "test"]))
    is_training = pc.equal(row["split"], "train").fill_null(False)
    columns["split"] = pc.if_else(
        pc.and_(is_held_out, is_training), item["split"], columns["split"]
    )
    pairs = pa.list_(pa.struct([pa.field("key", pa.string(), False), ("value", pa.string())]))
    lists = [each["labels"].cast(pairs) for each in (item, row)]
    labels = pa.concat_arrays([each.flatten() for each in lists])
    lengths = [np.asarray(pc.list_value_length(each).fill_null(0)) for each in lists]
    owners = np.concatenate([np.arange(len(item)).repeat(each) for each in lengths])
    columns["labels"] = labels_of(labels.field("key"), labels.field("value"), owners, len(item))
    return columns
