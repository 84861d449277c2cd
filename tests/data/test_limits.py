"""Small files that unpack to a great deal are refused quickly, in little memory, by their cause."""

import gzip
import tarfile
import time

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

from dalsegno.data.audio import AUDIO
from dalsegno.data.corpus import read_corpus
from dalsegno.engine.prepare.job import resolve_settings
from dalsegno.errors import InputError
from dalsegno.media.audio.files import read_audio
from tests.shards import flac

MIB = 1 << 20


def gzipped(path, *pieces):
    """Each piece is bytes, or bytes and how often they repeat. gzip's members may be joined."""
    counted = (each if isinstance(each, tuple) else (each, 1) for each in pieces)
    path.write_bytes(b"".join(gzip.compress(content) * times for content, times in counted))
    return path


def header(name, size, kind=tarfile.REGTYPE):
    entry = tarfile.TarInfo(name)
    entry.size, entry.type = size, kind
    return entry.tobuf(tarfile.GNU_FORMAT)


def clip(name, seed=0):
    content = flac(seed)
    return header(name, len(content)) + content.ljust(-(-len(content) // 512) * 512, b"\0")


def long_name(folder, is_over):
    size = 3000 * MIB if is_over else 512
    name = (b"a" * MIB, 3000) if is_over else b"a" * 507 + b".flac"
    start = header("././@LongLink", size, tarfile.GNUTYPE_LONGNAME)
    return gzipped(folder / "a.tar.gz", start, name, clip("x.flac"), bytes(1024))


def texts_in_a_tar(folder, is_over):
    text = gzip.compress(b"a" * MIB) * 15
    starts = (clip(f"{n}.flac", n) + header(f"{n}.txt", 15 * MIB) for n in range(1 + 99 * is_over))
    content = b"".join(gzip.compress(start) + text for start in starts)
    (folder / "a.tar.gz").write_bytes(content + gzip.compress(bytes(1024)))
    return folder / "a.tar.gz"


def zeros_in_a_tar(folder, is_over):
    return gzipped(folder / "a.tar.gz", clip("x.flac"), (bytes(MIB), 1 + 999 * is_over))


def repeated_text(count):
    return pa.DictionaryArray.from_arrays([0] * count, ["a" * 15 * MIB])


def write_parquet(folder, **columns):
    pq.write_table(pa.table(columns), folder / "a.parquet", compression="zstd", store_schema=False)
    return folder / "a.parquet"


def texts_in_a_shard(folder, is_over):
    count = 1 + 199 * is_over
    audio = [{"bytes": flac(n), "path": f"{n}.flac"} for n in range(count)]
    return write_parquet(folder, audio=audio, text=repeated_text(count))


def lists_of_texts_in_a_shard(folder, is_over):
    texts = pa.ListArray.from_arrays([0, 1 + 199 * is_over], repeated_text(1 + 199 * is_over))
    return write_parquet(folder, audio=[{"bytes": flac(0), "path": "0.flac"}], text=texts)


def texts_in_a_list(folder, is_over):
    (folder / "a.flac").write_bytes(flac(0))
    count = 1 + 199 * is_over
    return write_parquet(folder, path=["a.flac"] * count, text=repeated_text(count))


def blank_lines(folder, is_over):
    (folder / "a.flac").write_bytes(flac(0))
    blanks = (b"\r\n" * MIB, 1000) if is_over else b"\r\n" * 1000
    return gzipped(folder / "a.csv.gz", b"path\na.flac\n", blanks)


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (long_name, "name passes the limit"),
        (zeros_in_a_tar, "unpack to more than"),
        (blank_lines, "blank lines"),
        *(
            pytest.param(each, "unpack to more than", marks=pytest.mark.slow)
            for each in (
                texts_in_a_tar,
                texts_in_a_shard,
                lists_of_texts_in_a_shard,
                texts_in_a_list,
            )
        ),
    ],
)
def test_a_limit_is_enforced_quickly(write, cause, tmp_path):
    for name in ("within", "over"):
        (tmp_path / name).mkdir()
    assert len(read_corpus(write(tmp_path / "within", False), AUDIO, lazy=True)) == 1
    path = write(tmp_path / "over", True)
    assert path.stat().st_size < 4 * MIB
    began, memory = time.process_time(), psutil.Process().memory_info().rss
    with pytest.raises(InputError, match=cause) as refusal:
        read_corpus(path, AUDIO, lazy=True)
    assert time.process_time() - began < 2 and refusal.value.path == str(path)
    assert psutil.Process().memory_info().rss - memory < 500e6


@pytest.mark.parametrize("rate", [1, 999, 2**31 - 1])
def test_an_impossible_sample_rate_is_refused(rate, tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros(100_000), rate)
    with pytest.raises(InputError, match=f"a sample rate of {rate:,} Hz"):
        read_audio(tmp_path / "a.wav", 16_000)


@pytest.mark.parametrize("preset", ["speech/apc", "codec/dac", "codec/vqvae"])
def test_an_endless_crop_is_refused_by_its_key(preset):
    with pytest.raises(InputError, match=r"data.crop_seconds is 1e\+30, but it should be"):
        resolve_settings(preset, overrides=["data.crop_seconds=1e30"])
