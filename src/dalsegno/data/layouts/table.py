"""A table with a header: CSV or TSV of any origin, such as Hugging Face's and Common Voice's."""

from dalsegno.data.columns import ID_COLUMNS
from dalsegno.data.lists.delimited import Header, find_header, header_above_files, read_delimited
from dalsegno.data.lists.rows import Blocks, Place

FILE_NAMES = (
    r"metadata(_\w+)?\.[ct]sv",
    r"(\w+_)?manifest\.[ct]sv",
    r"captions(_\w+)?\.(csv|tsv|txt)",
    r"validated\.tsv",
)


def matches(place: Place) -> bool:
    return place.is_list and _header(place) is not None


def read(place: Place) -> Blocks:
    header = _header(place)
    assert header is not None
    return read_delimited(place.blob, header)


def _header(place: Place) -> Header | None:
    blob = place.blob
    return (
        find_header(blob, place.path_columns)
        or header_above_files(blob, place.reading.kind.suffixes)
        or find_header(blob, ID_COLUMNS)
    )
