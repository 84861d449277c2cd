"""`codec encode` over a corpus: lists in, files or parquet out."""

import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
import soundfile
import torch

import dalsegno
from dalsegno.engine.save.model_folder import save_model
from dalsegno.families.codec.infer import files
from dalsegno.families.codec.infer import table_writer as table
from dalsegno.families.codec.models.codes import Codes
from tests.families.codec.builders import public_codec, speech

NAMES = [f"{number}.wav" for number in range(6)]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "mimi"
    save_model(public_codec("mimi"), folder)
    return folder


@pytest.fixture
def listing(tmp_path):
    rows = ["path,duration,Name,transcript"]
    for number, name in enumerate(NAMES):
        soundfile.write(tmp_path / name, speech(1501 + 700 * (number % 4), 11_025, number), 11_025)
        rows.append(f'{name},0.2,take {number},"{"=naïve, " * number}"')
    (tmp_path / "list.csv").write_text("\n".join(rows))
    return tmp_path / "list.csv"


def test_a_list_gives_the_code_files_of_each_clip_alone(cli, model, listing, tmp_path):
    out, codec = tmp_path / "codes", dalsegno.load(model)
    for shard, count in [("1/2", 3), ("0/1", 3), ("0/1", 0)]:
        options = ["--shard", shard, "--skip-existing", "--json"]
        result = cli("codec", "encode", model, listing, "--out", out, *options).json
        assert len(result["files"]) == count
    for name in NAMES:
        codec.encode(tmp_path / name).save(tmp_path / "alone.dsc")
        assert (out / name).with_suffix(".dsc").read_bytes() == (
            tmp_path / "alone.dsc"
        ).read_bytes()


def test_a_segment_keeps_its_own_length_and_rate(cli, model, listing, tmp_path):
    listing.write_text("path,start,end\n3.wav,0.04,0.2\n")
    (file,) = cli("codec", "encode", model, listing, "--out", tmp_path / "o", "--json").json[
        "files"
    ]
    original = Codes.load(file).original
    assert (original.frames, original.rate) == (1764, 11_025)


@pytest.mark.slow
def test_datasets_opens_the_parts_of_several_jobs(cli, model, listing, tmp_path):
    import datasets

    out, codec = tmp_path / "tokens", dalsegno.load(model)
    for shard in ("0/2", "1/2"):
        options = ["--parquet", "--shard", shard, "--bitrate", 2000]
        assert cli("codec", "encode", model, listing, "--out", out, *options).status == 0
    rows = datasets.Dataset.from_parquet(str(out / "*.parquet"), cache_dir=tmp_path / "cache")
    assert list(rows["name"]) == NAMES
    assert (rows[2]["list_name"], rows[2]["transcript"]) == ("take 2", "=naïve, =naïve,")
    for row in rows:
        assert row["codes"] == codec.encode(tmp_path / row["name"]).tokens[:, :2].tolist()


def test_a_killed_job_continues_with_what_is_missing(cli, model, listing, tmp_path, monkeypatch):
    command = ["codec", "encode", model, listing, "--json", "--out"]
    cli(*command, tmp_path / "whole.parquet")
    save_part = table.TableWriter.save_part

    def die_after_two(self):
        if len(self.written) == 2:
            raise KeyboardInterrupt
        save_part(self)

    with monkeypatch.context() as patch, pytest.raises((KeyboardInterrupt, SystemExit)):
        patch.setattr(table, "_PART_SECONDS", 0)
        patch.setattr(table.TableWriter, "save_part", die_after_two)
        cli(*command, tmp_path / "killed.parquet")
    assert not (tmp_path / "killed.parquet").exists()
    assert cli(*command, tmp_path / "killed.parquet").json["skipped"] == 2
    whole, killed = (pq.read_table(tmp_path / f"{each}.parquet") for each in ("whole", "killed"))
    assert killed == whole
    assert not list(tmp_path.glob(".*"))


def test_a_mended_file_is_added_and_other_tokens_are_never_mixed_in(cli, model, listing, tmp_path):
    command = ["codec", "encode", model, listing, "--out", tmp_path / "t.parquet"]
    (tmp_path / "1.wav").write_text("not audio")
    result = cli(*command)
    assert result.status == 2 and "1.wav" in result.err
    shutil.copy(tmp_path / "0.wav", tmp_path / "1.wav")
    assert cli(*command, "--json").json["skipped"] == 5
    assert pq.read_table(tmp_path / "t.parquet")["name"].to_pylist() == NAMES

    assert "not written with this model, these options" in cli(*command, "--bitrate", 1000).err
    soundfile.write(tmp_path / "2.wav", np.zeros(99), 8000)
    assert "other audio under the name 2.wav" in cli(*command).err


@pytest.fixture(scope="module")
def other_model(model):
    codec = dalsegno.load(model)
    with torch.no_grad():
        for weight in codec.parameters():
            weight.mul_(1.01)
    save_model(codec, model.with_name("other"))
    return model.with_name("other")


def rows_of(out):
    files = [out] if out.is_file() else sorted(out.glob("*.parquet"))
    rows = [row for file in files for row in pq.read_table(file).to_pylist()]
    return rows if out.is_file() else sorted(rows, key=lambda row: row["name"])


def grow_upwards(text, folder):
    shutil.copy(folder / "0.wav", folder.parent / f"{folder.name}.wav")
    return f"{text}\n../{folder.name}.wav,0.2,,"


CHANGES = {
    "corrected": lambda text, _: text.replace("take 3", "take three"),
    "shortened": lambda text, _: text.rpartition("\n")[0],
    "grown": grow_upwards,
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("name", ["t.parquet", "parts"])
def test_a_table_equals_a_fresh_one_or_is_left_alone(cli, model, listing, tmp_path, name, change):
    command = ["codec", "encode", model, listing, "--parquet", "--json", "--out"]
    out, fresh = tmp_path / name, tmp_path / "fresh" / name
    cli(*command, out)
    before = rows_of(out)
    listing.write_text(CHANGES[change](listing.read_text(), tmp_path))
    cli(*command, fresh)
    assert rows_of(fresh) != before
    result = cli(*command, out, "--skip-existing")
    if result.status:
        assert "--overwrite" in result.err and rows_of(out) == before
        result = cli(*command, out, "--overwrite")
    assert rows_of(out) == rows_of(fresh)
    assert change == "grown" or result.json["skipped"] == 5


@pytest.mark.parametrize("name", ["t.parquet", "parts"])
@pytest.mark.parametrize("is_same_model", [True, False])
def test_two_jobs_at_once_neither_double_nor_mix(
    cli, model, other_model, listing, tmp_path, monkeypatch, name, is_same_model
):
    out, save_part = tmp_path / name, table.TableWriter.save_part
    options = [listing, "--parquet", "--out", out]

    def let_a_rival_finish_first(self):
        monkeypatch.undo()
        files.encode_files(dalsegno.load(model), listing, out, parquet=True)
        save_part(self)

    monkeypatch.setattr(table.TableWriter, "save_part", let_a_rival_finish_first)
    result = cli("codec", "encode", model if is_same_model else other_model, *options)
    assert result.status == (0 if is_same_model else 2)
    assert [row["name"] for row in rows_of(out)] == NAMES
    assert cli("codec", "encode", model, *options, "--json").json["skipped"] == 6


@pytest.mark.parametrize("name", ["t.parquet", "parts"])
def test_a_table_decodes_as_code_files_do(cli, model, other_model, listing, tmp_path, name):
    listing.write_text("path,start,end\n0.wav,,\n3.wav,0.04,0.2\n3.wav,0,0.1\n")
    cli("codec", "encode", model, listing, "--parquet", "--out", tmp_path / name)
    cli("codec", "encode", model, listing, "--out", tmp_path / "codes")
    decoded = []
    for source in (name, "codes"):
        cli(
            "codec", "decode", model, tmp_path / source, "--out", out := tmp_path / f"from-{source}"
        )
        decoded.append({path.name: path.read_bytes() for path in out.glob("*.wav")})
    assert decoded[0] == decoded[1] and len(decoded[0]) == 3
    refused = cli("codec", "decode", other_model, tmp_path / name, "--out", tmp_path / "no")
    assert refused.status == 2 and "another model" in refused.err


def test_npy_tokens_name_their_model_wherever_they_go(cli, model, other_model, listing, tmp_path):
    cli("codec", "encode", model, tmp_path / "0.wav", "--out", tmp_path / "tokens/0.npy")
    copy = shutil.copy(tmp_path / "tokens/0.npy", tmp_path / "copy.npy")
    expected = dalsegno.load(model).encode(tmp_path / "0.wav").tokens
    assert np.array_equal(np.load(copy), expected)
    assert np.array_equal(np.load(copy, mmap_mode="r"), expected)
    assert (
        "another model"
        in cli("codec", "decode", other_model, copy, "--out", tmp_path / "a.wav").err
    )
    assert cli("codec", "decode", model, copy, "--out", tmp_path / "a.wav").status == 0
