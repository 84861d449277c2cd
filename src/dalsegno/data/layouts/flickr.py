"""Flickr8k's and Flickr30k's captions."""

import re

from dalsegno.data.lists.rows import Blocks, DataPath

FILE_NAMES = (r"flickr8k\.token\.txt|results_\d+\.token",)

_ROW = re.compile(r"(?P<path>.+?\.\w+)#\d+\t(?P<caption>.*)")


def matches(source: DataPath) -> bool:
    return any(map(_ROW.fullmatch, source.head[:1]))


def read(source: DataPath) -> Blocks:
    return source.by_line(
        lambda text: (found := _ROW.fullmatch(text)) and found.groupdict(),
        "NAME.jpg#0, a tab and the caption",
    )
