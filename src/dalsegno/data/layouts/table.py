"""A table with a header: CSV or TSV of any origin, such as Hugging Face's and Common Voice's."""

from dalsegno.data.columns import ID_COLUMNS
from dalsegno.data.readers.delimited import Header, find_header, header_above_files, read_delimited
from dalsegno.data.readers.rows import Blocks, ListFile

FILE_NAMES = (
    r"metadata(_\w+)?\.[ct]sv",
    r"(\w+_)?manifest\.[ct]sv",
    r"captions(_\w+)?\.(csv|tsv|txt)",
    r"validated\.tsv",
)


def matches(listing: ListFile) -> bool:
    return _header(listing) is not None


def read(listing: ListFile) -> Blocks:
    header = _header(listing)
    assert header is not None
    return read_delimited(listing.blob, header)


def _header(listing: ListFile) -> Header | None:
    blob = listing.blob
    return (
        find_header(blob, listing.path_columns)
        or header_above_files(blob, listing.reading.kind.suffixes)
        or find_header(blob, ID_COLUMNS)
    )
