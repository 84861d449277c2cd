"""Crops of a run's audio, for users' own recipes."""

from typing import Any

import numpy as np

from dalsegno.config.data import DataConfig
from dalsegno.data.audio import AUDIO, Recording, describe_audio
from dalsegno.data.corpus import open_corpus
from dalsegno.data.splits import Split
from dalsegno.engine.contract.corpus_source import CorpusSource


class AudioSource(CorpusSource):
    """One random crop of each recording in an epoch, from anything that `--data` takes.

    A batch is (examples, samples) of mono float32, with zeros after a shorter recording.

    In a recipe, `config` is `self.config.data`.

    >>> source = AudioSource(DataConfig(path="audio"), "train", rate=16_000, seconds=2)
    >>> source.example(0, np.random.default_rng(0)).shape
    (32000,)
    """

    def __init__(self, config: DataConfig, split: Split, *, rate: int, seconds: float) -> None:
        super().__init__(open_corpus(config, AUDIO, split))
        self.rate = rate
        self.crop_samples = round(seconds * rate)

    def recording(self, index: int) -> Recording:
        """For a subclass: it has `speaker`, `read(rate)`, and a list's columns in `item.labels`."""
        return Recording(self.locate(index)[0])

    def example(self, index: int, rng: np.random.Generator) -> Any:
        recording = self.recording(index)
        spare = max(recording.info.length(self.rate) - self.crop_samples, 0)
        return recording.read_crop(self.rate, int(rng.integers(spare + 1)), self.crop_samples)

    def describe(self) -> dict[str, Any]:
        return describe_audio(self.corpus)
