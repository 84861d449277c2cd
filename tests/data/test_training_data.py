"""Lazy data, mixes and bad items, as the engine trains on them."""

import time
from collections import Counter

import numpy as np
import pytest

import dalsegno
from dalsegno import InputError
from dalsegno.config.data import DataConfig
from dalsegno.data.audio import AUDIO, Recording
from dalsegno.data.corpus import open_corpus
from dalsegno.engine.contract.corpus_source import CorpusSource
from dalsegno.engine.steps.stream import Order, load_order, plan_epoch, validation_orders
from dalsegno.stores import DataUnavailable
from tests.data.building import RATE, make, noise, write
from tests.shards import write_tar


class Names(CorpusSource):
    def __init__(self, split="train", **keys):
        super().__init__(open_corpus(DataConfig(holdout=0, **keys), AUDIO, split))

    def example(self, index, rng):
        item, _, _ = self.locate(index)
        Recording(item).read(RATE)
        return item.name

    def collate(self, examples, rng):
        return examples


def files(letter, count):
    return " ".join(f"{letter}{number}.wav" for number in range(count))


@pytest.fixture
def mix(tmp_path):
    shard = write_tar(tmp_path / "b.tar", {name: noise(name) for name in files("b", 36).split()})
    return [{"path": make(tmp_path / "a", files("a", 12)), "weight": 3}, {"path": shard}]


def test_every_batch_of_a_mix_has_the_stated_shares(mix):
    source = Names(mix=mix)
    batches = [
        [source.locate(each)[0].name for each in batch] for batch in plan_epoch(source, 0, 0, 8)
    ]
    assert [sum(name[0] == "a" for name in batch) for batch in batches] == [6] * 6
    seen = Counter(name for batch in batches for name in batch)
    assert {(name[0], count) for name, count in seen.items()} == {("a", 3), ("b", 1)}
    assert Names(mix=[mix[0], {**mix[1], "weight": 2}]).fingerprint() != source.fingerprint()


@pytest.mark.parametrize("form", ["folder", "lazy", "shards", "mix"])
def test_every_order_keeps_to_the_budget_with_as_many_batches_each_epoch(tmp_path, form):
    lengths = np.random.default_rng(0).integers(1, 13, 90) / 100
    contents = {f"{number}.wav": noise(str(number), each) for number, each in enumerate(lengths)}
    first, second = (dict(list(contents.items())[half::2]) for half in (0, 1))
    halves = make(tmp_path / "a", "", first), write_tar(tmp_path / "b.tar", second)
    source = Names(
        **{
            "folder": {"path": make(tmp_path / "all", "", contents)},
            "lazy": {"path": tmp_path / "all", "lazy": True},
            "shards": {"path": write_tar(tmp_path / "all.tar", contents)},
            "mix": {"mix": [{"path": each} for each in halves]},
        }[form]
    )
    source.budget, source.batches_like_lengths = 0.25, True
    plans = [list(plan_epoch(source, 0, epoch, 8)) for epoch in range(3)]
    assert len({len(plan) for plan in plans}) == 1
    assert plans[0] != plans[1]
    for plan in plans:
        seconds = [[Recording(source.corpus[at]).info.seconds for at in each] for each in plan]
        assert all(len(each) * max(each) <= 0.25 and len(each) <= 8 for each in seconds)
        assert np.mean([len(each) * max(each) for each in seconds]) > 0.17
        assert sorted(at for batch in plan for at in batch) == list(range(90))


def test_capped_validation_is_spread_over_each_corpus(mix):
    orders = validation_orders(Names(mix=mix), seed=0, micro_batch_size=2, max_examples=6)
    assert [list(order.indices) for order in orders] == [[0, 4], [8], [12, 24], [36]]


def test_a_bad_lazy_item_stops_the_run_or_gives_way_to_a_keyed_choice(tmp_path, caplog):
    make(tmp_path, files("a", 9), {"a3.wav": "not audio"})
    order = Order((0, "train", 0), 0, [2, 3, 4], 0, 1)
    with pytest.raises(InputError, match=r"(?s)a3\.wav.*data\.skip_bad=true"):
        load_order(Names(path=tmp_path, lazy=True), order)
    source = Names(path=tmp_path, lazy=True, skip_bad=True)
    first, stand_in, last = batch = load_order(source, order).batch
    assert (first, last) == ("a2.wav", "a4.wav")
    assert stand_in != "a3.wav"
    assert load_order(source, order).batch == batch
    assert f"Replaced {tmp_path}/a3.wav" in caplog.text
    assert load_order(source, order._replace(replaces_bad=False)).batch == [first, last]
    time.sleep(0.02)
    write(tmp_path / "a2.wav", "changed")
    with pytest.raises(DataUnavailable, match=r"a2\.wav"):
        load_order(source, order)


def test_a_run_on_a_lazy_mix_scores_each_corpus_and_resumes_exactly(mix, tmp_path):
    def train(out, steps):
        keys = {"data": {"mix": mix, "lazy": True, "holdout": 0.3}, "train.steps": steps}
        keys |= {"train.batch_size": 8, "optim.model.schedule": {"name": "constant", "warmup": 0}}
        return dalsegno.train("speech/apc", size="tiny", out=tmp_path / out, overrides=keys)

    whole = train("whole", 6)["metrics"]
    train("parts", 3)
    assert train("parts", 6)["metrics"] == whole
    assert min(own := [whole["a/loss"], whole["b/loss"]]) < whole["loss"] < max(own)
    assert np.isclose(dalsegno.evaluate(tmp_path / "whole")["a/loss"], whole["a/loss"])


@pytest.mark.slow
def test_check_lists_subtitled_recordings_each_in_one_split(cli, tmp_path):
    cues = (f"{at + 1}\n00:00:0{at},000 --> 00:00:0{at},900\nword {at}\n\n" for at in range(3))
    names, subtitles = "a.wav b.wav c.wav d.wav final/e.wav", "".join(cues)
    make(tmp_path, names, {name[:-3] + "srt": subtitles for name in names.split()}, seconds=3)
    command = ["check", "speech/ctc", "--size", "tiny", "--data", tmp_path, "--json"]
    keys = ["data.splits={test: [final]}", "data.columns={split: null}"]
    data = cli(*command, *keys, "--manifest", tmp_path / "items.csv").json["data"]
    counts = {split: (each["recordings"], each["clips"]) for split, each in data.items()}
    assert counts == {"train": (3, 9), "val": (1, 3), "test": (1, 3)}
    header, *rows = (tmp_path / "items.csv").read_text().splitlines()
    assert header.startswith("path,start,end,channel,split,speaker,transcript,language,label,capt")
    assert rows[-1].startswith(f"{tmp_path}/final/e.wav,2.0,2.9,,test,final,word 2,,,")
    assert cli(*command, *keys).json["data"] == data, "the manifest is no part of the data"
