import io
import os
import pickle

import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

import dalsegno
from dalsegno.errors import InputError
from dalsegno.importing.stated import Stated
from dalsegno.importing.torch_files import open_weights_file
from dalsegno.importing.weights import Weights
from tests.importing.test_s3prl import apc_states

FORMATS = {
    "archive": torch.save,
    "legacy": lambda content, file: torch.save(content, file, _use_new_zipfile_serialization=False),
    "protocol 5": lambda content, file: torch.save(content, file, pickle_protocol=5),
}


def saved(content, kind):
    file = io.BytesIO()
    FORMATS[kind](content, file)
    return file.getvalue()


def read_all(path):
    with open_weights_file(path) as content:
        return {name: stored.read() for name, stored in content.items()}


@pytest.mark.parametrize("kind", FORMATS)
def test_tensors_are_those_that_torch_saved(tmp_path, kind):
    table = torch.randn(4, 6)
    tensors = {
        "whole": table,
        "view": table[1:, ::2].T,
        "parameter": torch.nn.Parameter(torch.randn(3)),
        "scalar": torch.tensor(7),
        "empty": torch.zeros(0),
        **{str(each): table.to(each) for each in (torch.half, torch.bfloat16, torch.bool)},
    }
    (tmp_path / "weights").write_bytes(saved(tensors, kind))
    torch.testing.assert_close(read_all(tmp_path / "weights"), tensors, atol=0, rtol=0)


def test_safetensors_are_told_by_their_content(tmp_path):
    tensors = {"table": torch.randn(2, 3)}
    safetensors.torch.save_file(tensors, tmp_path / "weights.bin")
    torch.testing.assert_close(read_all(tmp_path / "weights.bin"), tensors)


@pytest.mark.parametrize("kind", FORMATS)
def test_no_code_runs(imported, tmp_path, kind):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "states").write_bytes(saved({**apc_states()[1], "Args": MakesAFolder()}, kind))
    assert imported(tmp_path / "states").hop == 160
    assert not (tmp_path / "ran").exists()


def test_a_flipped_bit_in_an_archive_is_noticed(tmp_path):
    table = torch.randn(50)
    content = bytearray(saved({"table": table}, "archive"))
    content[content.index(table.numpy().tobytes())] ^= 1
    (tmp_path / "weights").write_bytes(content)
    with (
        open_weights_file(tmp_path / "weights") as found,
        pytest.raises(InputError, match="damaged"),
    ):
        Weights.of(Stated(found, tmp_path / "weights")).read("table")


def test_a_tensor_cannot_claim_more_than_the_file_holds(tmp_path):
    torch.save({"table": torch.ones(1).expand(10**6, 10**6)}, tmp_path / "weights")
    assert read_all(tmp_path / "weights")["table"].numel() == 0


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"", "it is empty"),
        (b"<html>Sign in</html>", "neither by torch.save nor by safetensors"),
        (pickle.dumps({"a": 1}), "neither by torch.save nor by safetensors"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (saved({"a": torch.ones(99)}, "archive")[:-99], "cut short"),
        (saved({"a": torch.ones(99)}, "legacy")[:-99], "cut short"),
        (safetensors.torch.save({"a": torch.ones(99)})[:-99], "cut short"),
    ],
    ids=["empty", "page", "pickle", "pointer", "archive", "legacy", "safetensors"],
)
def test_a_failed_download_is_explained(tmp_path, content, complaint):
    (tmp_path / "weights").write_bytes(content)
    with pytest.raises(InputError, match=complaint):
        dalsegno.import_weights(tmp_path / "weights", out=tmp_path / "model")


@given(
    kind=st.sampled_from(["archive", "legacy"]),
    changes=st.lists(st.tuples(st.integers(0, 900), st.integers(0, 255)), max_size=4),
)
def test_any_damage_gives_tensors_or_our_error(tmp_path, kind, changes):
    content = bytearray(saved({"a": torch.ones(2, 3), "b": torch.arange(4)}, kind))
    for position, value in changes:
        content[position % len(content)] = value
    (tmp_path / "weights").write_bytes(content)
    try:
        with open_weights_file(tmp_path / "weights") as found:
            weights = Weights.of(Stated(found, tmp_path / "weights"))
            assert all(
                isinstance(weights.read(name), torch.Tensor) for name in "ab" if name in weights
            )
    except InputError as error:
        assert error.path == str(tmp_path / "weights")
