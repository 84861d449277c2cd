import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps

from dalsegno.errors import InputError
from dalsegno.media.images.files import (
    Crop,
    contact_sheet,
    inspect_picture,
    read_picture,
    write_picture,
)

SIZE = 32
KINDS = ["PNG", "JPEG", "WEBP", "BMP", "AVIF", "TIFF", "GIF"]


def quadrants(colours=((255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 0))):
    return np.array(colours, np.uint8).reshape(2, 2, 3).repeat(16, 0).repeat(16, 1)


def saved(path, image, **options):
    image.save(path, **options)
    return read_picture(path, SIZE)


@pytest.mark.parametrize(
    ("suffix", "mode", "options"),
    [
        (".png", "RGB", {}),
        (".png", "RGBA", {}),
        (".png", "P", {}),
        (".bmp", "RGB", {}),
        (".bmp", "P", {}),
        (".webp", "RGB", {"lossless": True}),
        (".webp", "RGBA", {"lossless": True}),
        (".jpg", "RGB", {"quality": 100, "subsampling": 0}),
        (".jpg", "RGB", {"quality": 100, "subsampling": 0, "progressive": True}),
        (".jpg", "CMYK", {"quality": 100}),
        (".jpg", "RGB", {"format": "PNG"}),
        (".avif", "RGB", {"quality": 100, "subsampling": "4:4:4"}),
        (".gif", "P", {}),
        (".gif", "P", {"save_all": True, "append_images": [Image.new("P", (SIZE, SIZE))]}),
        (".tif", "RGB", {"compression": "tiff_lzw"}),
        (".tif", "CMYK", {}),
        (".tiff", "RGBA", {"save_all": True, "append_images": [Image.new("L", (4, 4))]}),
    ],
)
def test_every_format_and_mode_gives_the_same_colours(tmp_path, suffix, mode, options):
    pixels = saved(tmp_path / f"a{suffix}", Image.fromarray(quadrants()).convert(mode), **options)
    assert pixels.dtype == np.uint8
    np.testing.assert_allclose(pixels.astype(int), quadrants(), atol=2)


@pytest.mark.parametrize("mode", ["L", "LA", "1", "I;16"])
def test_grey_becomes_rgb(tmp_path, mode):
    levels = (0, 255, 255, 0) if mode == "1" else (0, 60, 130, 255)
    expected = quadrants([[level] * 3 for level in levels])
    grey = expected[..., 0]
    if mode == "I;16":
        image = Image.fromarray(grey.astype(np.uint16) * 257)
    else:
        image = Image.fromarray(grey).convert(mode)
    np.testing.assert_array_equal(saved(tmp_path / "a.png", image), expected)


@pytest.mark.parametrize(
    ("mode", "colour", "options", "expected"),
    [
        ("RGBA", (0, 0, 0, 0), {}, 255),
        ("RGBA", (0, 0, 0, 51), {}, 204),
        ("LA", (0, 0), {}, 255),
        ("P", (0, 0, 0), {"transparency": 0}, 255),
        ("RGB", (0, 0, 0), {"transparency": (0, 0, 0)}, 255),
        ("I;16", 1000, {"transparency": 1000}, 255),
    ],
)
def test_transparency_lies_on_white(tmp_path, mode, colour, options, expected):
    pixels = saved(tmp_path / "a.png", Image.new(mode, (8, 8), colour), **options)
    assert (pixels == expected).all()


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp"])
@pytest.mark.parametrize("orientation", range(10))
def test_exif_orientation_is_applied(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    path = tmp_path / f"a{suffix}"
    pixels = saved(path, Image.fromarray(quadrants()), exif=exif)
    with Image.open(path) as image:
        np.testing.assert_array_equal(pixels, ImageOps.exif_transpose(image))


@pytest.mark.parametrize("suffix", [".tif", ".avif"])
def test_a_picture_that_its_decoder_turns_is_not_turned_twice(tmp_path, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    options = {"quality": 100, "subsampling": "4:4:4"} if suffix == ".avif" else {}
    pixels = saved(tmp_path / f"a{suffix}", Image.fromarray(quadrants()), exif=exif, **options)
    np.testing.assert_allclose(pixels.astype(int), np.rot90(quadrants(), -1), atol=2)


@pytest.mark.parametrize("dtype", ["<u2", ">u2"])
def test_a_tiff_of_16_bits_keeps_its_greys(tmp_path, dtype):
    image = Image.fromarray(np.full((8, 8), 60 * 257, dtype))
    assert (saved(tmp_path / "a.tif", image) == 60).all()


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_a_tiff_without_a_known_white_is_refused(tmp_path, dtype):
    with pytest.raises(InputError, match=r"a\.tif: .*black and white are not defined"):
        saved(tmp_path / "a.tif", Image.fromarray(np.ones((8, 8), dtype)))


def test_a_file_object_reads_like_its_file_and_errors_give_its_name(tmp_path):
    (tmp_path / "a.jpg").write_bytes(encoded("JPEG"))
    file = io.BytesIO(encoded("JPEG"))
    assert inspect_picture(file) == {"width": 24, "height": 24}
    np.testing.assert_array_equal(read_picture(file, 8), read_picture(tmp_path / "a.jpg", 8))
    damaged = io.BytesIO(b"text")
    damaged.name = "shard.tar/a.jpg"
    with pytest.raises(InputError, match=r"shard\.tar/a\.jpg: it is not a JPEG"):
        read_picture(damaged, 8)


@pytest.mark.parametrize("kind", ["EPS", "PPM", "ICO"])
def test_other_formats_are_not_opened_under_any_name(tmp_path, kind):
    with pytest.raises(InputError, match="it is not a JPEG"):
        saved(tmp_path / "a.png", Image.fromarray(quadrants()), format=kind)


def test_the_crop_is_central_unless_it_is_moved(tmp_path):
    black = np.zeros_like(quadrants())
    write_picture(tmp_path / "a.png", np.hstack([black + 9, quadrants(), black]))
    np.testing.assert_array_equal(read_picture(tmp_path / "a.png", SIZE), quadrants())
    assert (read_picture(tmp_path / "a.png", 16, Crop(side=0.5, x=0, y=1)) == 9).all()
    assert inspect_picture(tmp_path / "a.png") == {"width": 96, "height": 32}


def test_a_large_jpeg_is_close_to_its_full_decoding(tmp_path):
    pixels = saved(tmp_path / "a.jpg", Image.fromarray(quadrants()).resize((1024, 1024)))
    with Image.open(tmp_path / "a.jpg") as image:
        expected = np.asarray(image.resize((SIZE, SIZE), Image.Resampling.BICUBIC))
    assert np.abs(pixels.astype(int) - expected).mean() < 1


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [11_000, 100_000])
def test_a_huge_picture_is_refused_by_its_header(tmp_path, side):
    content = bytearray(encoded("PNG"))
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "a.png").write_bytes(content)
    with pytest.raises(InputError, match="more than 120,000,000 pixels"):
        inspect_picture(tmp_path / "a.png")


def encoded(kind):
    noise = np.random.default_rng(0).integers(256, size=(24, 24, 3), dtype=np.uint8)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    content = io.BytesIO()
    Image.fromarray(noise).save(content, kind, exif=exif)
    return content.getvalue()


@pytest.mark.parametrize(
    "content", [b"", b"text", *(encoded(kind)[:400] for kind in KINDS)], ids=["", "text", *KINDS]
)
def test_what_cannot_be_read_is_named(tmp_path, content):
    (tmp_path / "a.png").write_bytes(content)
    with pytest.raises(InputError, match=r"a\.png"):
        inspect_picture(tmp_path / "a.png")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", KINDS)
@given(changes=st.dictionaries(st.integers(0, 120), st.integers(0, 255), max_size=4))
def test_a_damaged_file_gives_a_picture_or_an_input_error(tmp_path, kind, changes):
    content = bytearray(encoded(kind))
    for position, value in changes.items():
        content[position] = value
    (tmp_path / "a").write_bytes(content)
    try:
        assert read_picture(tmp_path / "a", 4).shape == (4, 4, 3)
    except InputError as error:
        assert error.path == str(tmp_path / "a")


def test_a_contact_sheet_holds_every_picture_unaltered():
    tiles = [np.full((48, 48, 3), (number, 7, 200), np.uint8) for number in range(12)]
    sheet = contact_sheet([("ten, so the row wraps " * 20, tiles[:10]), ("два ☃", tiles[10:])])
    for tile in tiles:
        assert (sheet == tile[0, 0]).all(-1).sum() == 96 * 96
    assert sheet.shape[0] // 96 == 3
