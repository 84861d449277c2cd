"""The two file formats."""

import contextlib
import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dalsegno.errors import InputError
from dalsegno.families.codec.models.codes import Codes, pack_bits, unpack_bits
from dalsegno.media.audio.files import AudioInfo
from tests.families.codec.builders import model_of, speech


@pytest.fixture(scope="module")
def model():
    return model_of("facodec")


@pytest.fixture(scope="module")
def content(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("codes") / "a.dsc"
    model.encode(speech(400, 8000)).save(path)
    return path.read_bytes()


def signed(body):
    return body + struct.pack("<I", zlib.crc32(body))


def test_the_layout_of_version_1(tmp_path):
    codes = Codes(np.array([[1, 30], [0, 31]]), np.array([0.5]), AudioInfo(150, 8000), "ab" * 8, 5)
    codes.save(tmp_path / "a")
    header = "44534743 0100 abababababababab 401f0000 9600000000000000 0200000000000000 02 05"
    assert (tmp_path / "a").read_bytes() == signed(
        bytes.fromhex(f"{header} 01000000 0000003f 0f81f0")
    )
    loaded = Codes.load(tmp_path / "a")
    assert (loaded.tokens.tolist(), loaded.timbre.tolist()) == ([[1, 30], [0, 31]], [0.5])
    assert (loaded.original, loaded.model) == (codes.original, codes.model)


@given(st.integers(1, 20), st.sampled_from([1, 7, 8, 65_536, 65_539]))
def test_packing_loses_nothing(bits, count):
    values = np.random.default_rng(bits).integers(1 << bits, size=count, dtype=np.int32)
    packed = pack_bits(values, bits)
    assert len(packed) == -(-bits * count // 8)
    np.testing.assert_array_equal(unpack_bits(packed, bits, count), values)


def test_every_truncation_and_flipped_bit_is_refused_by_name(model, content, tmp_path):
    path = tmp_path / "talk.dsc"
    for place in range(len(content)):
        path.write_bytes(content[:place])
        with pytest.raises(InputError, match=r"talk\.dsc: it is truncated"):
            model.decode(path)
        path.write_bytes(content[:place] + bytes([content[place] ^ 64]) + content[place + 1 :])
        with pytest.raises(InputError, match=r"talk\.dsc: "):
            model.decode(path)


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        (4, struct.pack("<H", 2), "format version 2"),
        (6, bytes(8), "another model"),
        (14, bytes(4), "impossible values"),
        (18, struct.pack("<Q", 2**60), "5 frames cannot hold"),
        (26, struct.pack("<Q", 2**60), "truncated"),
        (40, struct.pack("<f", np.nan), "needs a timbre"),
    ],
)
def test_a_false_header_is_refused(model, content, tmp_path, place, value, message):
    (tmp_path / "a").write_bytes(signed(content[:place] + value + content[place + len(value) : -4]))
    with pytest.raises(InputError, match=message):
        model.decode(tmp_path / "a")


@given(st.booleans(), st.integers(0, 130), st.binary(min_size=1, max_size=12))
def test_any_file_decodes_or_is_refused(model, content, tmp_path, is_numpy, place, noise):
    buffer = io.BytesIO()
    np.save(buffer, np.zeros((5, 3), np.int32))
    body = buffer.getvalue() if is_numpy else content[:-4]
    (tmp_path / "a").write_bytes(signed(body[:place] + noise + body[place + len(noise) :]))
    with contextlib.suppress(InputError):
        assert model.decode(model.with_timbre(tmp_path / "a", np.zeros(16))).ndim == 1


@pytest.mark.parametrize(
    ("tokens", "message"),
    [
        (np.zeros((4, 3)), "not integers"),
        (np.zeros((4, 9), int), r"shape \(4, 9\)"),
        (np.zeros((0, 3), int), r"shape \(0, 3\)"),
        (np.full((4, 3), 32), "go from 32"),
        (np.full((4, 3), -1), "go from -1"),
        (np.array([{}]), "truncated or damaged"),
        (np.zeros((4, 3), int), "needs a timbre"),
    ],
)
def test_unusable_tokens_are_refused(model, tmp_path, tokens, message):
    np.save(tmp_path / "a.npy", tokens)
    with pytest.raises(InputError, match=rf"a\.npy: .*{message}"):
        model.decode(tmp_path / "a.npy")


def test_collapsing_repeats():
    codes = Codes(np.array([[1, 2], [1, 2], [1, 3], [1, 2], [1, 2]]))
    assert codes.without_repeats().tokens.tolist() == [[1, 2], [1, 3], [1, 2]]
