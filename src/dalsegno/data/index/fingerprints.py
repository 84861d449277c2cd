"""Digests of a manifest, which change with its content and not with its place."""

import hashlib
import json
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dalsegno.data.manifest import Manifest, column

_LISTED = ("name", "speaker", "digest", "start", "end", "channel", "frames")


def digest_columns(manifest: Manifest, names: Sequence[str]) -> str:
    """`digest_json` of one column's values, or of each row's list of several, in bounded memory."""
    digest, separator = hashlib.sha256(b"["), b""
    for batch in manifest.scan():
        columns = [column(batch, name).to_pylist() for name in names]
        values = columns[0] if len(names) == 1 else list(zip(*columns, strict=True))
        digest.update(separator + json.dumps(values)[1:-1].encode())
        separator = b", "
    digest.update(b"]")
    return digest.hexdigest()


def digest_listing(manifest: Manifest) -> str:
    """Of all that lazy data says about its items. How it is cut into batches does not matter."""
    present = [name for name in _LISTED if manifest.has(name)]
    streams = {
        name: hashlib.blake2b(name.encode())
        for name in (*present, "texts", "text lengths", "pieces")
    }
    for batch in manifest.scan():
        for name in present:
            values = column(batch, name)
            if values.type == pa.string():
                streams[name].update(
                    _content(pc.binary_join_element_wise(values.fill_null(""), "", "\n"))
                )
            else:
                streams[name].update(np.asarray(values.cast(pa.float64()).fill_null(-1)).tobytes())
        if "member" in batch.schema.names:  # the order depends on how the items are packed
            streams["pieces"].update(np.asarray(batch["member"].field("piece_size")).tobytes())
        labels = column(batch, "labels")
        first, last = labels.offsets[0].as_py(), labels.offsets[-1].as_py()
        texts = labels.items[first:last].fill_null("")
        streams["texts"].update(_content(texts))
        streams["text lengths"].update(np.asarray(pc.binary_length(texts)).tobytes())
    return hashlib.sha256(b"".join(each.digest() for each in streams.values())).hexdigest()


def _content(texts: pa.Array) -> pa.Buffer | bytes:
    if not len(texts):
        return b""
    _, offsets, content = texts.buffers()
    first, last = np.frombuffer(offsets, np.int32)[[texts.offset, texts.offset + len(texts)]]
    return content[first:last] if last > first else b""
