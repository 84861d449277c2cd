"""Shuffle, traffic, resume and speed on tar and parquet shards: `python -m benchmarks.shards`.

The store is SeaweedFS on loopback, as in the tests. Each measurement has processes of its own,
forked before they have read anything.
"""

import argparse
import io
import json
import logging
import multiprocessing
import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import DataLoader, default_collate

from benchmarks.shards_setup import RATE, metered, write_shards
from dalsegno.cache import Entry
from dalsegno.config.data import DataConfig
from dalsegno.data.audio import AUDIO
from dalsegno.data.corpus import open_corpus
from dalsegno.engine.contract.corpus_source import CorpusSource
from dalsegno.engine.steps.stream import Order, load_steps, plan_epoch
from dalsegno.media.audio.files import read_audio
from tests import s3

BATCH_SIZE = 32
KINDS = ("tar", "parquet")
PARTS = ("shuffle", "traffic", "resume", "speed")
PEERS_SHUFFLE_BUFFER = 1000
FORK = multiprocessing.get_context("fork")


class Clips(CorpusSource):
    def __init__(self, place: str) -> None:
        super().__init__(open_corpus(DataConfig(path=place, holdout=0), AUDIO, "train"))

    def example(self, index: int, rng: np.random.Generator) -> np.ndarray:
        with self.locate(index)[0].open() as file:
            return read_audio(file, RATE)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.shards", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(PARTS)}; by default all")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--shards", type=int, default=50)
    parser.add_argument("--items", type=int, default=200, help="in each shard")
    parser.add_argument("--seconds", type=float, default=0.5, help="of each item")
    parser.add_argument("--row-group", type=int, default=20, help="its rows in parquet")
    parser.add_argument("--workers", type=int, nargs="+", default=[0, 2])
    parser.add_argument("--rounds", type=int, default=3, help="of which the median counts")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    if not s3.find_weed():
        sys.exit(s3.MISSING)
    with tempfile.TemporaryDirectory() as temporary:
        for result in measure(Path(temporary), options):
            print(json.dumps(result), flush=True)


def measure(folder: Path, options: argparse.Namespace) -> Iterator[dict[str, Any]]:
    os.environ |= {"DALSEGNO_CACHE": str(folder / "cache"), "HF_HOME": str(folder / "hub")}
    os.environ |= {"HF_HUB_OFFLINE": "1", "HF_UPDATE_DOWNLOAD_COUNTS": "0"}
    write_shards(folder / "data", options.shards, options.items, options.seconds, options.row_group)
    (folder / "store").mkdir()
    with s3.serving(folder / "store") as server:
        bucket = server.upload(folder / "data", server.new_bucket())
        for kind in options.kinds:
            local, url = folder / "data" / kind, f"{bucket}/{kind}"
            size = sum(path.stat().st_size for path in local.iterdir())
            first_pass = apart(lambda place: timed(lambda: Clips(place)), url)
            yield {"kind": kind, "megabytes": round(size / 1e6), "first_pass": first_pass}
            for part in options.parts or PARTS:
                if part == "shuffle":
                    yield {"kind": kind, "speakers_in_a_batch": apart(shuffle, url, str(local))}
                elif part == "traffic":
                    yield {"kind": kind, "fetched": traffic(url, size, server.endpoint)}
                elif part == "resume":
                    yield {"kind": kind, "first_batch": resume(url, options.rounds)}
                else:
                    for place in (str(local), url):
                        yield from speed(kind, place, options)


def shuffle(url: str, local: str) -> dict[str, float]:
    """The mean number of different speakers in a batch."""
    source = Clips(url)
    speakers = np.array([int(item.speaker) for item in source.corpus])
    orders = {
        "ours": speakers[list(chain.from_iterable(plan_epoch(source, 0, 0, BATCH_SIZE)))],
        "full_shuffle": np.random.default_rng(0).permutation(speakers),
        "peer": [int(speaker) for _, speaker in peer_samples(local)],
    }
    return {
        name: round(statistics.mean(len(set(batch)) for batch in batches(order)), 1)
        for name, order in orders.items()
    }


def traffic(url: str, size: int, endpoint: str) -> dict[str, float]:
    """All that the store sends in an epoch, over the size of the corpus. Caches hold a tenth."""
    ratios = {}
    with metered(endpoint) as (relay, sent):
        for processes, machines in ((1, 1), (2, 1), (4, 1), (2, 2), (4, 4)):
            together = FORK.Barrier(processes)

            def read_share(rank: int, together: Any = together, machines: int = machines) -> None:
                os.environ |= {"AWS_ENDPOINT_URL_S3": relay, "DALSEGNO_CACHE_GB": str(size / 1e10)}
                source = Clips(url)
                with tempfile.TemporaryDirectory(dir=os.environ["DALSEGNO_CACHE"]) as own:
                    if machines > 1:
                        os.environ["DALSEGNO_CACHE"] = own
                    for batch in plan_epoch(source, 0, 0, BATCH_SIZE):
                        for index in np.array_split(batch, together.parties)[rank]:
                            source.locate(index)[0].open().close()
                        together.wait(300)

            sent.clear()
            side_by_side(read_share, [(rank,) for rank in range(processes)])
            ratios[f"processes={processes} machines={machines}"] = round(sum(sent) / size, 3)
    return ratios


def resume(url: str, rounds: int) -> dict[str, dict[str, float]]:
    """From opening the data to the first batch, with no piece in the cache."""

    def first_batch(share: float) -> None:
        source = Clips(url)
        plan = plan_epoch(source, 0, 0, BATCH_SIZE)
        for index in plan[int(share * len(plan))]:
            source.example(index, np.random.default_rng(0))

    times: dict[float, list[dict[str, float]]] = {0: [], 0.5: [], 0.9: []}
    for _ in range(rounds):
        for share, found in times.items():
            found.append(apart(lambda share: timed(lambda: first_batch(share)), share))
    return {f"at {share:.0%}": medians(found) for share, found in times.items()}


def speed(kind: str, place: str, options: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """Examples a second, decoded and stacked, over an epoch that starts with no piece cached."""

    def rate(side: Callable[[str, int], Iterable[Tensor]], workers: int) -> dict[str, float]:
        counts: list[int] = []
        epoch = side(place, workers)
        # Each batch is read, as a step would read it: until then, shared memory costs nothing.
        times = timed(lambda: counts.extend(len(batch.numpy().max(1)) for batch in epoch))
        return {f"per_{unit[:-1]}": sum(counts) / seconds for unit, seconds in times.items()}

    apart(lambda: len(Clips(place)))
    sides = {"ours": our_epoch, "peer": peer_epoch}
    for workers in options.workers:
        rounds = [
            {name: apart(rate, side, workers) for name, side in sides.items()}
            for _ in range(options.rounds)
        ]
        rates = {name: medians([each[name] for each in rounds]) for name in sides}
        yield {"kind": kind, "from": "s3" if "://" in place else "disk", "workers": workers} | rates


def our_epoch(place: str, workers: int) -> Iterable[Tensor]:
    source = Clips(place)
    orders = (
        Order((0, "train", 0), step * BATCH_SIZE, batch, 0, 1)
        for step, batch in enumerate(plan_epoch(source, 0, 0, BATCH_SIZE))
    )
    return (step[0].batch for step in load_steps(source, orders, workers=workers, pin=False))


def peer_epoch(place: str, workers: int) -> Iterable[Tensor]:
    def collate(samples: list[Any]) -> Any:
        contents = (io.BytesIO(peer_fields(each)[0]) for each in samples)
        return default_collate([read_audio(each, RATE) for each in contents])

    return DataLoader(peer_dataset(place), BATCH_SIZE, num_workers=workers, collate_fn=collate)


def peer_dataset(place: str) -> Any:
    """`webdataset` on tars and `datasets` on parquet, each shuffling shards and a buffer."""
    import fsspec

    # Its forked workers print a traceback as they drop this listing's connection.
    logging.getLogger("asyncio").disabled = True
    store = fsspec.url_to_fs(place)[0]
    files = sorted(f"{place}/{Path(name).name}" for name in store.ls(place, detail=False))
    if place.endswith("tar"):
        import webdataset

        webdataset.gopen_schemes["s3"] = lambda url, *_, **__: fsspec.open(url).open()
        shards = webdataset.WebDataset(files, shardshuffle=len(files), seed=0)
        return shards.shuffle(PEERS_SHUFFLE_BUFFER)
    import datasets

    rows = datasets.load_dataset("parquet", data_files=files, split="train", streaming=True)
    return rows.shuffle(seed=0, buffer_size=PEERS_SHUFFLE_BUFFER)


def peer_fields(sample: dict[str, Any]) -> tuple[bytes, str]:
    if "flac" in sample:
        return sample["flac"], json.loads(sample["json"])["speaker"]
    return sample["audio"]["bytes"], sample["speaker"]


def peer_samples(place: str) -> Iterator[tuple[bytes, str]]:
    return map(peer_fields, peer_dataset(place))


def batches(order: Any) -> np.ndarray:
    return np.reshape(order[: len(order) // BATCH_SIZE * BATCH_SIZE], (-1, BATCH_SIZE))


def timed(work: Callable[[], object]) -> dict[str, float]:
    """CPU seconds include the workers', and not the store's."""
    wall, cpu = time.perf_counter(), sum(os.times()[:4])
    work()
    times = {"seconds": time.perf_counter() - wall, "cpu_seconds": sum(os.times()[:4]) - cpu}
    return {unit: max(round(seconds, 3), 0.001) for unit, seconds in times.items()}


def medians(rounds: list[dict[str, float]]) -> dict[str, float]:
    return {key: round(statistics.median(each[key] for each in rounds), 2) for key in rounds[0]}


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    return side_by_side(function, [arguments])[0]


def side_by_side(function: Callable[..., Any], calls: list[tuple[Any, ...]]) -> list[Any]:
    shutil.rmtree(Entry("pieces", "").path.parent, ignore_errors=True)
    results = FORK.SimpleQueue()
    processes = [
        FORK.Process(target=lambda *arguments: results.put(function(*arguments)), args=call)
        for call in calls
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    if any(process.exitcode for process in processes):
        raise RuntimeError("a measurement failed")
    return [results.get() for _ in processes]


if __name__ == "__main__":
    main()
