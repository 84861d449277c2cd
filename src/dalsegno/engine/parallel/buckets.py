"""Sums gradients over processes while the backward pass still runs.

Which gradients share a bucket decides how their sum rounds. So buckets follow from the parameters
alone, and never from the order in which gradients were seen to arrive, as DDP's do.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import torch
import torch.distributed as dist
from torch import Tensor, nn

from dalsegno.engine.parallel.cluster import Cluster, PeerLost
from dalsegno.errors import InputError

# Changing one of these changes rounding.
_WANTED_BUCKETS = 8
_FEWEST_ELEMENTS = 1 << 20  # below this, one more collective costs more than its overlap saves
_MOST_ELEMENTS = 6 << 20


class _Bucket:
    def __init__(self, parameters: list[nn.Parameter]) -> None:
        self.parameters = parameters
        self._sizes = [each.numel() for each in parameters]
        # Fused optimizers need a gradient laid out like its parameter.
        self._strides = [torch.empty_like(each, device="meta").stride() for each in parameters]

    @torch.no_grad()
    def send(self, sent: dict[nn.Parameter, tuple[Tensor, bool]]) -> dist.Work:
        """Take the gradients off their parameters, and start their sum.

        `sent` receives where each sum will be, and whether this process had a part in it.
        """
        flat = self.parameters[0].new_empty(sum(self._sizes))
        pieces = zip(self.parameters, flat.split(self._sizes), self._strides, strict=True)
        for parameter, piece, strides in pieces:
            total = piece.as_strided(parameter.shape, strides)
            sent[parameter] = total, parameter.grad is not None
            if parameter.grad is None:
                total.zero_()
            else:
                total.copy_(dense_gradient(parameter.grad))
                parameter.grad = None
        return dist.all_reduce(flat, async_op=True)


class OverlappedSum:
    """Serves one list of parameters, step after step."""

    def __init__(self, parameters: Sequence[nn.Parameter], cluster: Cluster) -> None:
        self._parameters = list(parameters)
        self._cluster = cluster
        self._buckets = [_Bucket(members) for members in _divide(parameters)]
        self._ever_unreached: set[nn.Parameter] = set()
        self._awaited: list[set[nn.Parameter]] = []
        self._sums: list[dist.Work] = []
        self._sent: dict[nn.Parameter, tuple[Tensor, bool]] = {}

    def serves(self, parameters: Sequence[nn.Parameter]) -> bool:
        return list(map(id, parameters)) == list(map(id, self._parameters))

    def backward(self, objective: Tensor | None) -> None:
        """Differentiate the step's last micro-batch, if there is one, and sum all gradients."""
        if objective is not None:
            self._differentiate(objective)
        self._awaited = [set() for _ in self._buckets]
        self._send_ready()
        try:
            self._assign_sums()
        except RuntimeError as error:
            raise PeerLost from error
        finally:
            self._sums, self._sent = [], {}

    def _differentiate(self, objective: Tensor) -> None:
        # To wait for a layer that was dropped would hold back every later bucket.
        unreached = self._ever_unreached and self._ever_unreached - _leaves_of(objective)
        self._awaited = [set(bucket.parameters) - unreached for bucket in self._buckets]
        hooks = [
            parameter.register_post_accumulate_grad_hook(partial(self._note_arrival, awaited))
            for awaited in self._awaited
            for parameter in awaited
        ]
        try:
            objective.backward(inputs=self._parameters)
        finally:
            for hook in hooks:
                hook.remove()
        self._ever_unreached.update(*self._awaited)

    def _note_arrival(self, awaited: set[nn.Parameter], parameter: Tensor) -> None:
        awaited.discard(parameter)
        if not awaited:
            self._send_ready()

    def _send_ready(self) -> None:
        """Every process must start the sums in the same order."""
        while len(self._sums) < len(self._buckets) and not self._awaited[len(self._sums)]:
            self._sums.append(self._buckets[len(self._sums)].send(self._sent))

    def _assign_sums(self) -> None:
        # A layer that runs a backward pass of its own can add to a gradient that was already sent.
        flags = [
            (had_gradient, parameter.grad is not None)
            for parameter, (_, had_gradient) in self._sent.items()
        ]
        anywhere = iter(self._cluster.largest([flag for pair in flags for flag in pair]))
        for each in self._sums:
            each.wait()
        for parameter, (total, _) in self._sent.items():
            is_used, has_more = next(anywhere), next(anywhere)
            if has_more:
                more = torch.zeros_like(total) if parameter.grad is None else parameter.grad
                dist.all_reduce(more)
                total.add_(more)
            # As in one process, a parameter that no micro-batch reached gets no update.
            parameter.grad = total if is_used or has_more else None


def dense_gradient(gradient: Tensor) -> Tensor:
    if gradient.is_sparse:
        raise InputError(
            "sparse gradients cannot be summed over processes, or with train.reduction=ordered",
            remedy="Build the embedding with sparse=False, or train in one process.",
        )
    return gradient


def _divide(parameters: Sequence[nn.Parameter]) -> Iterator[list[nn.Parameter]]:
    """From the last parameter to the first, which is roughly how gradients arrive."""
    share = sum(each.numel() for each in parameters) // _WANTED_BUCKETS
    limit = min(max(share, _FEWEST_ELEMENTS), _MOST_ELEMENTS)
    filling: dict[torch.dtype, list[nn.Parameter]] = {}
    elements: dict[torch.dtype, int] = {}
    for parameter in reversed(parameters):
        dtype = parameter.dtype
        filling.setdefault(dtype, []).append(parameter)
        elements[dtype] = elements.get(dtype, 0) + parameter.numel()
        if elements[dtype] >= limit:
            del elements[dtype]
            yield filling.pop(dtype)
    yield from filling.values()


def _leaves_of(objective: Tensor) -> set[Tensor]:
    """The tensors to which a backward pass from `objective` gives a gradient."""
    nodes = [objective.grad_fn] if objective.grad_fn else []
    seen = set(nodes)
    for node in nodes:
        for earlier, _ in node.next_functions:
            if earlier is not None and earlier not in seen:
                seen.add(earlier)
                nodes.append(earlier)
    return {node.variable for node in nodes if hasattr(node, "variable")}
