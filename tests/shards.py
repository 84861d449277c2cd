"""Shards as other tools write them."""

import io
import os
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as parquet
import soundfile


def flac(seed, seconds=0.05):
    content = io.BytesIO()
    samples = np.random.default_rng(seed).uniform(-0.3, 0.3, round(16_000 * seconds))
    soundfile.write(content, samples, 16_000, format="FLAC")
    return content.getvalue()


def write_tar(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w" if path.suffix.lower() == ".tar" else "w:gz") as tar:
        for name, content in members.items():
            content = content.encode() if isinstance(content, str) else content
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return path


def write_parquet(path, members, *, column="audio", rows_in_a_group=4, **labels):
    path.parent.mkdir(parents=True, exist_ok=True)
    cells = [{"bytes": content, "path": name} for name, content in members.items()]
    parquet.write_table(pa.table({column: cells, **labels}), path, row_group_size=rows_in_a_group)
    return path


def write_shard(path, members):
    return (write_parquet if path.suffix == ".parquet" else write_tar)(path, members)


def set_environment(variables):
    """A job for `processes.start`, whose children do not inherit this process's variables."""
    os.environ.update(variables)
