"""A preset's step in bf16, on a batch that is already loaded, with `auto`'s micro-batches."""

import statistics
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch.utils.data._utils.pin_memory import pin_memory

from benchmarks import limits
from benchmarks.gpu_check.isolation import Figures
from benchmarks.gpu_check.starting_models import WRITERS
from benchmarks.work import Bench, write_noise
from dalsegno.engine.environment import choose_device, describe_environment, torch_settings
from dalsegno.engine.parallel.batch_layout import auto_sizes
from dalsegno.engine.parallel.cluster import Cluster
from dalsegno.engine.prepare.job import Job, resolve_job
from dalsegno.engine.prepare.micro_batch_search import largest_that_fits
from dalsegno.engine.prepare.preparation import Prepared, prepare_new
from dalsegno.engine.randomness import seeded
from dalsegno.engine.steps.learner import Learner
from dalsegno.engine.steps.stream import MicroBatch, load_steps, training_orders
from dalsegno.pretrained.library import quiet_transformers
from dalsegno.runs.progress import Progress

# The slowest to set up comes last, where it gets the time that the others have left.
PRESETS: dict[str, dict[str, Any]] = {
    "image/dalle": {"data.mode": "generated", "train.batch_size": 128},
    "codec/mimi": {},
    "speech/hubert": {"train.batch_size": 56, "task.clustered_seconds": 30},
    "speech/whisper": {"task.language": "en"},
    "speech/ctc": {},
}
"""A batch that is meant for many GPUs is cut to one's part of it."""

_DATASHEET_FLOPS = {"H100 80GB HBM3": 989e12, "H100 PCIe": 756e12, "H200": 989e12, "A100": 312e12}
"""Dense bf16, by the name that the driver gives."""
_CLIP_SECONDS = {"speech/hubert": 16.0}
_USUAL_CLIP_SECONDS = 7.0
_WARM_UP_STEPS = 2
_TIMED_STEPS = 5


def describe_machine(name: str) -> Iterator[Figures]:
    device = choose_device(name)
    figures: Figures = describe_environment(device)
    measured = limits.matrix_rate(Bench(device, 1, Path()), torch.bfloat16)
    stated = [rate for card, rate in _DATASHEET_FLOPS.items() if card in figures["hardware"]]
    yield figures | {
        "measured_flops": measured,
        "peak_flops": stated[0] if stated else measured,
        "peak_flops_are": "the datasheet's" if stated else "measured",
    }


def measure(preset: str, size: str, device: str, folder: Path, peak: float) -> Iterator[Figures]:
    job = _job(preset, size, device, folder)
    train, threads = job.settings.config.train, torch.get_num_threads()
    cluster = Cluster(train)
    bench = Bench(cluster.device, threads, folder)
    with torch_settings(train, threads):
        prepared = prepare_new(job, cluster, train.batch_size, threads)
        micro_batch_size = largest_that_fits(prepared, cluster, auto_sizes(train, 1))
        yield {
            "parameters": sum(each.numel() for each in prepared.recipe.model.parameters()),
            "batch_size": train.batch_size,
            "micro_batch_size": micro_batch_size,
        }
        step = _repeatable_step(prepared, cluster, _first_batch(prepared, micro_batch_size))
        if cluster.device.type == "cuda":
            torch.cuda.reset_peak_memory_stats()
        seconds = _median_seconds(bench, step)
        yield {"seconds": seconds, "peak_megabytes": limits.peak_megabytes(cluster.device)}
        operations = limits.count_operations(step, is_recurrent=False)
        yield {"flops": operations / seconds, "mfu": operations / seconds / peak}
        yield _host_waits(step, cluster.device)
    with torch_settings(train.model_copy(update={"deterministic": False}), threads):
        free = _median_seconds(bench, step)
    yield {"nondeterministic_seconds": free, "cost_of_determinism": seconds / free - 1}


def _job(preset: str, size: str, device: str, folder: Path) -> Job:
    is_tiny, data, origin = size == "tiny", None, None
    overrides = {**PRESETS[preset], "train.device": device, "train.precision": "bf16"}
    if is_tiny:
        overrides["train.batch_size"] = 4
    if "data.mode" not in overrides:
        data, seconds = folder / "data", _CLIP_SECONDS.get(preset, _USUAL_CLIP_SECONDS)
        for path in write_noise(data, 8 if is_tiny else 64, seconds):
            path.with_suffix(".txt").write_text("as many tokens as in a clip")
        overrides["data.holdout"] = 0
    if preset in WRITERS:
        origin = folder / "start"
        origin.mkdir()
        # Drawing 600M weights takes a CPU many seconds.
        with quiet_transformers(), seeded("start"), torch.device(device):
            network = WRITERS[preset](origin, is_tiny)
        with quiet_transformers():
            network.save_pretrained(origin)
    out = folder / "run"
    return resolve_job(
        preset, size=size, data=data, out=out, overrides=overrides, from_model=origin
    )


def _first_batch(prepared: Prepared, micro_batch_size: int) -> list[MicroBatch]:
    train, source = prepared.recipe.config.train, prepared.training_data
    orders = training_orders(
        source,
        prepared.record.timeline,
        first_step=0,
        seed=train.seed,
        batch_size=train.batch_size,
        micro_batch_size=micro_batch_size,
        slots_here=range,
    )
    return next(load_steps(source, orders, workers=0, pin=False))


def _repeatable_step(
    prepared: Prepared, cluster: Cluster, batch: list[MicroBatch]
) -> Callable[[], None]:
    """Always the run's last, so that every phase is active and the same layers are dropped."""
    timeline = prepared.record.timeline
    learner = Learner(prepared.recipe, cluster, timeline)
    if cluster.device.type == "cuda":  # as a run's workers leave it
        batch = pin_memory(batch)

    def step() -> None:
        if skipped := learner.update(batch, Progress(step=timeline.total_steps - 1)).skipped:
            raise RuntimeError(f"a skipped update would flatter the time: {skipped}")

    return step


def _median_seconds(bench: Bench, step: Callable[[], None]) -> float:
    times = [bench.timed(step)() for _ in range(_WARM_UP_STEPS + _TIMED_STEPS)]
    return statistics.median(times[_WARM_UP_STEPS:])


def _host_waits(step: Callable[[], None], device: torch.device) -> Figures:
    """How often one step synchronizes, and where, as far as torch notices. A CPU never does."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if device.type == "cuda":
            torch.cuda.set_sync_debug_mode("warn")
        step()
        if device.type == "cuda":
            torch.cuda.set_sync_debug_mode("default")
    waits = (each for each in caught if "called a synchronizing" in str(each.message))
    places = Counter(f"{'/'.join(Path(each.filename).parts[-3:])}:{each.lineno}" for each in waits)
    return {"host_waits": places.total(), "host_waits_at": dict(places.most_common())}
