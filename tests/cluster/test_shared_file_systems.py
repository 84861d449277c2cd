"""The ways in which NFS, Lustre and FUSE mounts differ from a local disk."""

import errno
import os
import stat
from pathlib import Path

import pytest
import safetensors.torch
import torch

from dalsegno import DalsegnoError, storage
from dalsegno.engine.save.tensor_files import safetensors_chunks
from dalsegno.runs.folder import RunFolder
from tests.helpers import assert_same_result, interrupted_after, snapshot


def failure(number):
    return OSError(number, os.strerror(number))


@pytest.mark.slow
def test_folders_that_cannot_be_removed_yet_go_later(train, tmp_path, monkeypatch):
    def not_empty(*_arguments, **_options):
        raise failure(errno.ENOTEMPTY)

    with monkeypatch.context() as patch:
        patch.setattr(os, "rmdir", not_empty)
        with interrupted_after(7):
            train("run")
        with interrupted_after(10):
            train("run")
    assert list((tmp_path / "run").rglob("*.partial"))
    assert RunFolder(tmp_path / "run").checkpoint_steps() == [8, 9, 10]
    assert_same_result(train("run"), train("unbroken"))
    assert not list((tmp_path / "run").rglob("*.partial"))


@pytest.mark.parametrize("number", [errno.EINVAL, errno.EIO])
def test_only_a_folder_sync_that_is_not_supported_is_passed_over(train, monkeypatch, number):
    def sync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise failure(number)

    monkeypatch.setattr(os, "fsync", sync)
    if number == errno.EINVAL:
        assert (train("run") / "model").is_dir()
    else:
        with pytest.raises(DalsegnoError, match=os.strerror(number)):
            train("run")


def go_stale(patch, name, times):
    open_file, left = Path.open, [times]

    def stale_open(path, *arguments, **options):
        if path.name == name and left[0]:
            left[0] -= 1
            raise failure(errno.ESTALE)
        return open_file(path, *arguments, **options)

    patch.setattr(storage, "READ_PAUSES", (0, 0))
    patch.setattr(Path, "open", stale_open)


@pytest.mark.parametrize("name", ["weights.safetensors", "checksums.sha256", "run.json"])
def test_an_error_in_reading_is_not_damage(train, tmp_path, monkeypatch, capsys, name):
    with interrupted_after(7):
        train("run")
    before = snapshot(tmp_path / "run")
    with monkeypatch.context() as patch, pytest.raises(DalsegnoError, match="3 tries") as error:
        go_stale(patch, name, times=1000)
        train("run")
    assert error.value.exit_status == 1
    assert snapshot(tmp_path / "run") == before

    capsys.readouterr()
    go_stale(monkeypatch, name, times=2)
    train("run")
    messages = capsys.readouterr().err
    assert "Trying again" in messages
    assert "Continuing from step 7" in messages
    assert "damaged" not in messages


def test_the_library_reads_the_tensor_files_that_the_writer_lays_out():
    tensors = {
        "flags é": torch.tensor([True, False, True]),
        "half": torch.arange(5).bfloat16(),
        "transposed": torch.arange(6.0).view(2, 3).T,
        "count": torch.tensor(7),
        "empty shard": torch.empty(0, 4),
    }
    loaded = safetensors.torch.load(b"".join(safetensors_chunks(dict(tensors))))
    torch.testing.assert_close(loaded, tensors, rtol=0, atol=0)
    assert safetensors.torch.load(b"".join(safetensors_chunks({}))) == {}
