"""Flickr8k's and Flickr30k's captions."""

import re

from dalsegno.data.readers.rows import Blocks, ListFile

FILE_NAMES = (r"flickr8k\.token\.txt|results_\d+\.token",)

_ROW = re.compile(r"(?P<path>.+?\.\w+)#\d+\t(?P<caption>.*)")


def matches(listing: ListFile) -> bool:
    return any(map(_ROW.fullmatch, listing.head[:1]))


def read(listing: ListFile) -> Blocks:
    return listing.by_line(
        lambda text: (found := _ROW.fullmatch(text)) and found.groupdict(),
        "NAME.jpg#0, a tab and the caption",
    )
