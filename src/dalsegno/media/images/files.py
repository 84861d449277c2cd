"""Reads and writes pictures. In memory, a picture is (height, width, 3) uint8 RGB."""

import io
import struct
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageDraw, ImageFont, UnidentifiedImageError

from dalsegno.errors import InputError
from dalsegno.media.opening import Readable, name_of, opened
from dalsegno.storage import write_atomically

PICTURE_SUFFIXES = (
    ".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp",
)  # fmt: skip
PICTURE_FORMATS = "JPEG, PNG, WebP, AVIF, TIFF, GIF or BMP"
MAX_PIXELS = 120_000_000

# Pillow goes by content and not by name, and would hand an EPS file to Ghostscript to run.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "TIFF", "GIF", "BMP")
_DECODER_ERRORS = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, struct.error)
_WHITE_IN_16_BITS = 65535
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

_GAP = 6
_FONT_SIZE = 14
_LABEL_LETTERS = 20
_LABEL_WIDTH = 180
_SMALLEST_TILE = 96
_MOST_COLUMNS = 8


class Crop(NamedTuple):
    """A square within a picture. By default the largest one, in the centre."""

    side: float = 1.0
    """As a share of the shorter side."""
    x: float = 0.5
    """From 0 at the left edge to 1 at the right."""
    y: float = 0.5


_CENTRE = Crop()


class _UnknownRangeError(Exception):
    pass


def inspect_picture(file: Readable) -> dict[str, int]:
    """Decode the whole file, to know that it can be, and give its size as stored."""
    with _opened(file) as image:
        width, height = image.size
        image.draft(None, (1, 1))
        _upright_rgb(image)
    return {"width": width, "height": height}


def read_picture(file: Readable, size: int, crop: Crop = _CENTRE) -> np.ndarray:
    """A square of the picture at `size` pixels, turned upright, with transparency on white."""
    with _opened(file) as stored:
        # JPEG decodes much faster at a fraction of its size. Twice what is needed loses nothing.
        needed = round(2 * size / crop.side)
        stored.draft(None, (needed, needed))
        image = _upright_rgb(stored)
    side = min(image.size) * crop.side
    left, top = (image.width - side) * crop.x, (image.height - side) * crop.y
    box = (left, top, min(left + side, image.width), min(top + side, image.height))
    return np.array(image.resize((size, size), Image.Resampling.BICUBIC, box))


def write_picture(path: Path, pixels: np.ndarray) -> None:
    """Write a PNG file, whole or not at all."""
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, "PNG")
    write_atomically(path, content.getvalue())


def contact_sheet(
    rows: Sequence[tuple[str, Sequence[np.ndarray]]], headings: Sequence[str] = ()
) -> np.ndarray:
    """Each label beside its square pictures. Long rows wrap, and small pictures are enlarged."""
    lines = [
        (label if start == 0 else "", pictures[start : start + _MOST_COLUMNS])
        for label, pictures in rows
        for start in range(0, len(pictures), _MOST_COLUMNS)
    ]
    size = len(lines[0][1][0])
    tile = size * -(-_SMALLEST_TILE // size)
    pitch = tile + _GAP
    columns = max(len(pictures) for _, pictures in lines)
    first_top = 2 * _FONT_SIZE if headings else _GAP
    sheet_size = (_LABEL_WIDTH + columns * pitch, first_top + len(lines) * pitch)
    sheet = Image.new("RGB", sheet_size, "whitesmoke")
    draw, font = ImageDraw.Draw(sheet), _font()
    for column, heading in enumerate(headings):
        centre = (_LABEL_WIDTH + column * pitch + tile // 2, _FONT_SIZE)
        draw.text(centre, heading, "black", font, anchor="mm")
    for row, (label, pictures) in enumerate(lines):
        top = first_top + row * pitch
        text = textwrap.wrap(label, _LABEL_LETTERS, max_lines=4, placeholder="…")
        draw.text((_GAP, top + tile // 2), "\n".join(text), "black", font, anchor="lm")
        for column, pixels in enumerate(pictures):
            enlarged = Image.fromarray(pixels).resize((tile, tile), Image.Resampling.NEAREST)
            sheet.paste(enlarged, (_LABEL_WIDTH + column * pitch, top))
    return np.array(sheet)


def _font() -> ImageFont.FreeTypeFont:
    import matplotlib  # slow to import; its font has many more scripts than Pillow's own

    fonts = Path(matplotlib.get_data_path()) / "fonts" / "ttf"
    return ImageFont.truetype(fonts / "DejaVuSans.ttf", _FONT_SIZE)


@contextmanager
def _opened(file: Readable) -> Iterator[Image.Image]:
    """The picture, with only its header read. Errors in decoding it become `InputError`."""
    path = name_of(file)
    try:
        with opened(file) as content, Image.open(content, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError as error:
        raise InputError(
            f"it has more than {MAX_PIXELS:,} pixels", path=path, remedy="Scale it down."
        ) from error
    except UnidentifiedImageError as error:
        raise InputError(
            f"it is not a {PICTURE_FORMATS} picture",
            path=path,
            remedy="Convert it to one of these formats, or remove it.",
        ) from error
    except _UnknownRangeError as error:
        raise InputError(
            "its values are signed, floats or of 32 bits, so black and white are not defined",
            path=path,
            remedy="Save it with 8 or 16 unsigned bits for each channel.",
        ) from error
    except _DECODER_ERRORS as error:
        raise InputError(
            f"it cannot be read as a picture: {getattr(error, 'strerror', None) or error}",
            path=path,
            remedy="Check the path. If the file is damaged, copy or save it again.",
        ) from error


def _upright_rgb(image: Image.Image) -> Image.Image:
    image.load()
    turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    if image.mode in ("I", "F"):
        raise _UnknownRangeError
    if image.mode.startswith("I;16"):
        image = _eight_bit_grey(image)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    image = image.convert("RGB")
    return image if turn is None else image.transpose(turn)


def _eight_bit_grey(image: Image.Image) -> Image.Image:
    """Pillow's own conversion of 16-bit grey clips at 255, which leaves a white picture."""
    levels = np.asarray(image).astype(np.uint32)
    if "transparency" in image.info:
        levels[levels == image.info["transparency"]] = _WHITE_IN_16_BITS
    return Image.fromarray(((levels + 128) // 257).astype(np.uint8))
