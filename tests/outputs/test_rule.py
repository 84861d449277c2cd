import os
import shutil

import pytest

from dalsegno.errors import InputError
from dalsegno.outputs import Ledger, Outputs
from dalsegno.outputs.ledger import LEDGER_FILE


def job(model="a", **options):
    return Outputs("speech transcribe", {"model": model, "layers": (1, 2)}, **options)


def unknown():
    return None


def test_a_file_is_replaced_only_when_asked(tmp_path):
    job().write(path := tmp_path / "new/x.txt", b"first")
    with pytest.raises(InputError, match="--overwrite"):
        job().claim(path)
    with pytest.raises(InputError, match=r"--skip-existing.*--overwrite"):
        job(skip_existing=False).is_done([path], unknown)
    job(overwrite=True).write(path, b"second")
    assert path.read_bytes() == b"second"
    assert sorted(each.name for each in path.parent.iterdir()) == [LEDGER_FILE, "x.txt"]


def test_a_file_that_appears_during_the_work_is_kept(tmp_path):
    path = tmp_path / "x.txt"
    with pytest.raises(InputError, match="already exists"), job().writing([path]) as (staged,):
        staged.write_text("ours")
        path.write_text("the user's")
    assert path.read_text() == "the user's" and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_an_input_is_never_replaced_under_any_name(link, tmp_path):
    (tmp_path / "list.csv").write_text("path")
    link(tmp_path / "list.csv", tmp_path / "other.csv")
    with pytest.raises(InputError, match="it is an input"):
        job(overwrite=True, inputs=[tmp_path / "other.csv"]).claim(tmp_path / "list.csv")


def test_of_an_input_folder_only_the_commands_own_files_are_replaced(tmp_path):
    (tmp_path / "train.csv").write_text("path")
    outputs = job(overwrite=True, inputs=[tmp_path, None, "s3://bucket/shard.tar"])
    with pytest.raises(InputError, match="part of the input"):
        outputs.claim(tmp_path / "train.csv")
    outputs.write(tmp_path / "labels.csv", b"1")
    outputs.write(tmp_path / "labels.csv", b"2")
    assert (tmp_path / "labels.csv").read_bytes() == b"2"


def test_skipping_refuses_the_files_of_another_model_or_input(tmp_path):
    with job().writing([path := tmp_path / "x.txt"], "audio") as (staged,):
        staged.write_text("one")
    assert job(skip_existing=True).is_done([path], lambda: "audio")
    with pytest.raises(InputError, match="with another model, so"):
        job("b", skip_existing=True).is_done([path], lambda: "audio")
    with pytest.raises(InputError, match="from another input"):
        job(skip_existing=True).is_done([path], lambda: "other audio")
    assert not job("b", skip_existing=True, overwrite=True).is_done([path], unknown)
    assert job(skip_existing=True, overwrite=True).is_done([path], unknown)


def test_a_half_written_item_is_done_again_unless_the_user_had_a_hand_in_it(tmp_path):
    paths = [tmp_path / "x.txt", tmp_path / "x.srt"]
    job().write(paths[0], b"heard")
    assert not job(skip_existing=True).is_done(paths, unknown)
    paths[0].write_text("corrected")
    assert job(skip_existing=True).is_done(paths, unknown)
    (tmp_path / LEDGER_FILE).unlink()
    assert job(skip_existing=True).is_done(paths, unknown)


def test_the_record_survives_a_copy_a_torn_line_and_a_kill_before_the_rename(tmp_path):
    job().write(tmp_path / "out/x.txt", b"one")
    with (tmp_path / "out" / LEDGER_FILE).open("ab") as file:
        file.write(b'\n{"format_version": 1, "fi')
    job().write(tmp_path / "out/y.txt", b"two")
    (tmp_path / "staged").write_text("uno")
    Ledger().add(tmp_path / "out/x.txt", tmp_path / "staged", job("b").writer, None)
    copy = shutil.copytree(tmp_path / "out", tmp_path / "copy", copy_function=shutil.copy)
    assert Ledger().authorship(copy / "x.txt") == (job().writer, None, False)
    assert Ledger().is_output(copy / "y.txt")
    (copy / "y.txt").write_text("too")
    assert not Ledger().is_output(copy / "y.txt")


def test_a_record_that_is_a_link_is_not_written_through(tmp_path):
    (tmp_path / "precious").write_text("mine")
    (tmp_path / LEDGER_FILE).symlink_to(tmp_path / "precious")
    job().write(tmp_path / "x.txt", b"one")
    assert [(tmp_path / each).read_text() for each in ("precious", "x.txt")] == ["mine", "one"]
