import argparse
import io
import pickle
import struct
import tracemalloc
from collections import OrderedDict
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dalsegno.errors import InputError
from dalsegno.media.pickles import PERSISTENT, load_pickle, read_pickle

PROTOCOLS = range(pickle.HIGHEST_PROTOCOL + 1)
CONTENT = {
    "arrays": [
        np.arange(6.0).reshape(2, 3),
        np.asfortranarray(np.arange(6, dtype=">i2").reshape(2, 3)),
        np.arange(24.0).reshape(2, 3, 4).transpose(1, 0, 2),
        np.zeros((0, 3), np.float32),
        np.array(["walk", "läuft"]),
        np.array([True, False]),
    ],
    "ragged": np.array([np.ones(2), np.ones(3)], dtype=object),
    "plain": (None, 1, 2.5, "text", b"\xff", b"", {3}, np.int64(7), np.float32(0.5)),
    "ordered": OrderedDict(b=1, a=[2]),
}


def load(content, **options):
    return load_pickle(io.BytesIO(content), Path("a.pkl"), **options)


class MakesFolder:
    def __init__(self, folder):
        self.folder = folder

    def __reduce__(self):
        return Path.mkdir, (self.folder,)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_values_and_arrays_load_as_with_pickle_itself(protocol):
    loaded = load(pickle.dumps(CONTENT, protocol))
    for got, expected in zip(loaded["arrays"], CONTENT["arrays"], strict=True):
        np.testing.assert_array_equal(got, expected)
        assert got.dtype.name == expected.dtype.name
    assert [len(each) for each in loaded["ragged"]] == [2, 3]
    assert loaded["plain"] == CONTENT["plain"]
    assert list(loaded["ordered"].items()) == [("b", 1), ("a", [2])]


def test_an_array_from_python_2_loads():
    content = (
        b"cnumpy.core.multiarray\n_reconstruct\n(cnumpy\nndarray\n(I0\ntS'b'\ntR(I1\n(I2\nt"
        b"cnumpy\ndtype\n(S'u1'\nI0\nI1\ntR(I3\nS'|'\nNNNI-1\nI-1\nI0\ntbI00\nS'\\xff\\x01'\ntb."
    )
    assert load(content).tolist() == [255, 1]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_code_is_never_run(protocol, tmp_path):
    path = tmp_path / "a.pkl"
    path.write_bytes(pickle.dumps({"poses": MakesFolder(tmp_path / "made")}, protocol))
    with pytest.raises(InputError, match="could run code"):
        read_pickle(path)
    assert read_pickle(path, keep_unknown=True)["poses"].arguments
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_an_unknown_object_can_be_kept_with_its_attributes(protocol):
    content = pickle.dumps(argparse.Namespace(rate=np.float64(0.1)), protocol)
    loaded = load(content, keep_unknown=True)
    assert (loaded.kind, loaded.state) == ("argparse.Namespace", {"rate": 0.1})


def test_builders_add_kinds_and_references_to_outside_data():
    class Referring(pickle.Pickler):
        def persistent_id(self, value):
            return ("storage", 3) if value is Ellipsis else None

    file = io.BytesIO()
    Referring(file).dump(argparse.Namespace(weight=...))
    builders = {
        PERSISTENT: lambda described: np.ones(described.arguments[0][1]),
        "argparse.Namespace": lambda described: described.state,
    }
    assert load(file.getvalue(), builders=builders)["weight"].tolist() == [1, 1, 1]


def test_shared_values_are_built_once_and_cycles_end():
    doubling, cycle = [np.ones(2)], []
    for _ in range(60):
        doubling = [doubling, doubling]
    cycle.append(cycle)
    first, second = load(pickle.dumps([doubling, cycle]))
    assert first[0] is first[1]
    assert len(second) == 1


@pytest.mark.parametrize(
    "content",
    [
        pickle.BINBYTES8 + struct.pack("<Q", 10**9),
        pickle.BYTEARRAY8 + struct.pack("<Q", 10**9),
        pickle.NONE + pickle.LONG_BINPUT + struct.pack("<I", 10**8),
    ],
)
def test_a_claimed_size_takes_no_memory(content):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="not a pickle"):
            load(content)
        assert tracemalloc.get_traced_memory()[1] < 10**6
    finally:
        tracemalloc.stop()


@given(
    st.sampled_from(PROTOCOLS),
    st.dictionaries(st.integers(0, 999), st.integers(0, 255), max_size=3),
)
def test_any_damage_gives_a_value_or_an_input_error(protocol, changes):
    content = bytearray(pickle.dumps(CONTENT, protocol))
    for position, byte in changes.items():
        content[position % len(content)] = byte
    with suppress(InputError):
        load(bytes(content))
    with pytest.raises(InputError):
        load(pickle.dumps(CONTENT, protocol)[: min(changes, default=0) % len(content)])
