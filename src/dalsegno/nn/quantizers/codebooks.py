"""Codebooks that keep all their codes in use. They change only between steps, in `advance`."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from dalsegno.engine.contract.modules import RunningStatistics

_KMEANS_ROUNDS = 10
_SCORES_AT_ONCE = 1 << 22
# Revival takes at most this share of a step's vectors, so that new codes do not crowd each other.
_REVIVED_SHARE = 0.25


class Codebook(RunningStatistics):
    """A table of vectors with a k-means start and dead-code revival.

    A code is dead when it was not chosen while an evenly used one would have been chosen
    `revive_after` times, whatever the batch size. It then moves onto a badly quantized vector and
    gets as long again to be chosen. None turns revival off.

    It is the base of `LearnedCodebook` and `EmaCodebook`, which hold the vectors.

    >>> codebook: Codebook = EuclideanQuantizer(width=4, size=16).codebook
    >>> codebook.look_up(torch.tensor([3, 7])).shape
    torch.Size([2, 4])
    """

    vectors: Tensor
    counts: Tensor
    """A moving average of how often each code is chosen in a step."""
    idle: Tensor
    """How many vectors have passed since each code was last chosen."""
    updates: Tensor

    def __init__(
        self, size: int, *, cosine: bool, decay: float, kmeans: bool, revive_after: float | None
    ) -> None:
        super().__init__()
        self.size = size
        self.cosine = cosine
        self.decay = decay
        self.kmeans_update = 0 if kmeans else None
        self.patience = None if revive_after is None else round(revive_after * size)
        self.register_buffer("counts", torch.zeros(size))
        self.register_buffer("idle", torch.zeros(size, dtype=torch.int64))
        self.register_buffer("updates", torch.zeros((), dtype=torch.int64))
        self._known_updates = 0
        self.register_load_state_dict_post_hook(Codebook._forget_updates)

    def forward(self, x: Tensor, valid: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The nearest vectors and their codes. Only `valid` positions are learned from."""
        codes = _nearest(x.detach().flatten(0, -2), self.vectors.detach(), self.cosine)
        if self.is_observed:
            kept = torch.ones_like(codes, dtype=torch.bool) if valid is None else valid.flatten()
            self.observe(x=x.flatten(0, -2).float(), codes=codes, kept=kept)
        codes = codes.view(x.shape[:-1])
        return self.look_up(codes), codes

    def look_up(self, codes: Tensor) -> Tensor:
        return nn.functional.embedding(codes, self.vectors)

    def advance(self, observations: Sequence[Mapping[str, Tensor]]) -> None:
        # Padding is masked, not removed: a shape that depends on values makes a GPU's host wait.
        x, codes, kept = (
            torch.cat([each[name] for each in observations]) for name in ("x", "codes", "kept")
        )
        x, count = torch.where(kept[:, None], x, 0), kept.sum()
        if self._awaits_kmeans() and count:
            codes = codes.masked_scatter(kept, self._start_with_kmeans(x[kept]))
        chosen = torch.zeros_like(self.counts).index_add_(0, codes, kept.float())
        self.counts.lerp_(chosen, (1 - self.decay) * (count > 0))
        self._learn(x, codes, kept, chosen)
        self.idle.add_(count).masked_fill_(chosen > 0, 0)
        self._revive(x, codes, kept)
        self.updates.add_(count > 0)

    def _learn(self, x: Tensor, codes: Tensor, kept: Tensor, chosen: Tensor) -> None:
        """Move the vectors, unless gradients do that."""

    def _awaits_kmeans(self) -> bool:
        """Once its turn has passed, the device is not asked again."""
        if self.kmeans_update is None or self._known_updates > self.kmeans_update:
            return False
        self._known_updates = int(self.updates)
        return self._known_updates == self.kmeans_update

    def _forget_updates(self, _incompatible_keys: object) -> None:
        self._known_updates = 0

    def _start_with_kmeans(self, x: Tensor) -> Tensor:
        """Codes beyond the number of vectors count as dead, so that later steps place them."""
        centres = x[torch.randperm(len(x))[: self.size]]
        for _ in range(_KMEANS_ROUNDS):
            codes = _nearest(x, centres, self.cosine)
            members = torch.bincount(codes, minlength=len(centres))[:, None]
            sums = torch.zeros_like(centres).index_add_(0, codes, x)
            centres = torch.where(members > 0, sums / members.clamp(min=1), centres)
        self.vectors[: len(centres)] = centres
        self.counts.zero_()
        self.idle.zero_()
        self.idle[len(centres) :] = self.patience or 0
        return codes

    def _revive(self, x: Tensor, codes: Tensor, kept: Tensor) -> None:
        if self.patience is None:
            return
        is_dead = self.idle >= self.patience
        if x.is_cpu and not is_dead.any():
            return
        count = kept.sum()
        turns = is_dead.cumsum(0) - 1
        is_revived = is_dead & (turns < (count * _REVIVED_SHARE).floor().clamp(min=1)) & (count > 0)
        # An exponential race draws vectors without replacement, in proportion to their errors.
        errors = (x - self.vectors[codes]).square().sum(-1) + 1e-12
        delays = torch.empty_like(errors).exponential_()[kept.cumsum(0) - 1]
        winners = torch.where(kept, errors / delays, -1).argsort(descending=True, stable=True)
        newcomers = x[winners[turns.clamp(0, len(x) - 1)]]
        self.vectors.copy_(torch.where(is_revived[:, None], newcomers, self.vectors))
        self.counts.masked_fill_(is_revived, 0)
        self.idle.masked_fill_(is_revived, 0)


class LearnedCodebook(Codebook):
    """Its vectors are parameters, which the codebook loss moves.

    >>> codebook = LearnedCodebook(torch.eye(2), cosine=True, kmeans=False, revive_after=None)
    >>> vectors, codes = codebook(torch.tensor([[0.1, 5.0]]))
    >>> codes
    tensor([1])
    """

    def __init__(
        self, initial: Tensor, *, cosine: bool, kmeans: bool, revive_after: float | None
    ) -> None:
        super().__init__(
            len(initial), cosine=cosine, decay=0.99, kmeans=kmeans, revive_after=revive_after
        )
        self.vectors = nn.Parameter(initial)


class EmaCodebook(Codebook):
    """Each vector is a moving average of the inputs that chose it.

    It keeps the average itself, not a sum to divide by a count, so a code that nothing chooses
    stays where it is.

    >>> codebook = EmaCodebook(torch.eye(2), decay=0.99, kmeans=False, revive_after=None)
    >>> codebook(torch.tensor([[0.9, 0.2]]))
    (tensor([[1., 0.]]), tensor([0]))
    """

    def __init__(
        self, initial: Tensor, *, decay: float, kmeans: bool, revive_after: float | None
    ) -> None:
        super().__init__(
            len(initial), cosine=False, decay=decay, kmeans=kmeans, revive_after=revive_after
        )
        self.register_buffer("vectors", initial)

    def _learn(self, x: Tensor, codes: Tensor, kept: Tensor, chosen: Tensor) -> None:
        differences = (x - self.vectors[codes]) * kept[:, None]
        offsets = torch.zeros_like(self.vectors).index_add_(0, codes, differences)
        self.vectors += (
            offsets * torch.where(chosen > 0, (1 - self.decay) / self.counts, 0)[:, None]
        )


def _nearest(x: Tensor, vectors: Tensor, cosine: bool) -> Tensor:
    """(count, width) -> (count,), searched in fp32."""
    with torch.autocast(x.device.type, enabled=False):
        vectors = nn.functional.normalize(vectors.float()) if cosine else vectors.float()
        # The rest of the distance, the input's own length, is the same for all codes.
        offsets = vectors.new_zeros(()) if cosine else -0.5 * vectors.square().sum(-1)
        if torch.compiler.is_exporting():  # the number of pieces would be fixed in the graph
            return (x.float() @ vectors.T + offsets).argmax(-1)
        pieces = x.float().split(max(_SCORES_AT_ONCE // len(vectors), 1))
        return torch.cat([torch.addmm(offsets, each, vectors.T).argmax(-1) for each in pieces])
