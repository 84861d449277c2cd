"""Made-up corpora for the tests of the data package."""

import gzip
import io
import json
import zlib

import numpy as np
import soundfile

from dalsegno.config.data import DataConfig
from dalsegno.data.audio import AUDIO
from dalsegno.data.corpus import open_corpus
from dalsegno.data.kind import Kind

RATE = 8000
PICTURES = Kind("any", "pictures", (".png", ".jpg"), lambda file: {}, False, one_item_per_file=True)


def noise(name, seconds=0.1):
    """A WAV file that differs from that of any other name."""
    samples = np.random.default_rng(zlib.crc32(name.encode())).uniform(
        -0.5, 0.5, round(RATE * seconds)
    )
    soundfile.write(content := io.BytesIO(), samples, RATE, format="WAV")
    return content.getvalue()


def write(path, content):
    if not isinstance(content, str | bytes):
        content = "".join(json.dumps(entry) + "\n" for entry in content)
    content = content.encode() if isinstance(content, str) else content
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


def make(folder, names="", lists=None, seconds=0.1):
    """Files of noise, named in one string, and lists by their name."""
    for name in names.split():
        write(folder / name, noise(name, seconds))
    for name, content in (lists or {}).items():
        write(folder / name, content)
    return folder


def opened(path, split="train", kind=AUDIO, **keys):
    return open_corpus(DataConfig(path=path, **{"holdout": 0, **keys}), kind, split)


def stems(corpus):
    return " ".join(
        str(item.blob).replace("#", "/").rpartition("/")[2].partition(".")[0] for item in corpus
    )


def splits(path, **keys):
    """The files' stems, as `train | val | test`."""
    return " | ".join(stems(opened(path, split, **keys)) for split in ("train", "val", "test"))
