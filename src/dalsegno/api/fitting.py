"""`fit`: plain PyTorch on the engine."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from dalsegno.api.verbs import PathLike, as_path, finish_training
from dalsegno.errors import InputError
from dalsegno.messages import printing_messages

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from torch import nn
    from torch.optim import Optimizer
    from torch.optim.lr_scheduler import LRScheduler

    from dalsegno.config.layers import Overrides
    from dalsegno.engine.contract.dataset import Collate
    from dalsegno.fitting.config import SchedulerEvery
    from dalsegno.fitting.objects import CountFunction, LossFunction, MapDataset, MetricsFunction


def fit(
    model: nn.Module,
    dataset: MapDataset,
    loss: LossFunction,
    *,
    out: PathLike,
    val: MapDataset | None = None,
    epochs: int | None = None,
    steps: int | None = None,
    batch_size: int = 32,
    optimizer: Optimizer | None = None,
    scheduler: LRScheduler | None = None,
    scheduler_every: SchedulerEvery | None = None,
    collate: Collate | None = None,
    callbacks: Sequence[Any] = (),
    metrics: MetricsFunction | None = None,
    count: CountFunction | None = None,
    weights: ArrayLike | None = None,
    lengths: ArrayLike | None = None,
    overrides: Overrides = (),
    amend: bool = False,
    fresh: bool = False,
) -> dict[str, Any]:
    """Train `model` in place, or continue the run that is in `out`. Returns its `status`.

    `dataset` and `val` are map-style datasets. `loss(model, batch)` gives the batch's mean, or a
    dict of means with one named `loss`. `count(batch)` is what they are means over, if that is not
    the examples. `metrics(model, batches)` scores the whole of `val`. `weights` and `lengths` have
    a number for each item, for weighted sampling and for batches of similar length. `overrides`
    sets any config key. `fresh` sets the run in `out` aside, and starts anew.

    >>> x = torch.linspace(-1, 1, 64)[:, None]
    >>> dataset, model = torch.utils.data.TensorDataset(x, 2 * x), nn.Linear(1, 1)
    >>> def loss(model, batch):
    ...     return nn.functional.mse_loss(model(batch[0]), batch[1])
    >>> sgd = torch.optim.SGD(model.parameters(), lr=0.5)
    >>> status = dalsegno.fit(model, dataset, loss, out="runs/mine", epochs=10, optimizer=sgd)
    >>> round(model.weight.item(), 1)
    2.0
    """
    from dalsegno.fitting.arguments import job_of, require_one, require_usable
    from dalsegno.fitting.config import describe_given, remember_given
    from dalsegno.fitting.objects import UserObjects
    from dalsegno.fitting.running import report_changes, run_in_place

    if epochs is not None and steps is not None:
        raise InputError("both epochs and steps were given", remedy="Pass one of them.")
    require_one("optimizer", optimizer)
    require_one("scheduler", scheduler)
    if optimizer is None and scheduler is not None:
        optimizer = scheduler.optimizer
    parts = UserObjects(
        model,
        dataset,
        loss,
        val,
        optimizer,
        scheduler,
        collate,
        callbacks,
        metrics,
        count,
        weights,
        lengths,
    )
    with printing_messages():
        require_usable(parts)
        given = describe_given(optimizer, scheduler, is_new=fresh) if optimizer else {}
        job = job_of(
            parts,
            given,
            {"epochs": epochs, "steps": steps, "batch_size": batch_size},
            scheduler_every=scheduler_every,
            out=as_path(out),
            overrides=overrides,
            amend=amend,
            fresh=fresh,
        )
        try:
            run_in_place(job, parts)
        finally:
            if optimizer is not None:
                remember_given(optimizer, scheduler, given)
        status = finish_training(job.out)
        report_changes(status)
        return status
