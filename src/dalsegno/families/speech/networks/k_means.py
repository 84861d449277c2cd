"""k-means, with the k-means++ start. It draws from torch's generator."""

import torch
from torch import Tensor

_MOST_ROUNDS = 30
_VECTORS_AT_ONCE = 1 << 14


def k_means(vectors: Tensor, count: int) -> Tensor:
    """(count, width) centroids of (n, width)."""
    mean = vectors.mean(0)
    vectors = vectors - mean  # so that the squares below lose no digits
    centroids, before = _spread_out(vectors, count), None
    for _ in range(_MOST_ROUNDS):
        pieces = vectors.split(_VECTORS_AT_ONCE)
        nearest = torch.cat([nearest_centroids(piece, centroids) for piece in pieces])
        if before is not None and torch.equal(nearest, before):
            break
        members = torch.bincount(nearest, minlength=count)[:, None]
        sums = torch.zeros_like(centroids).index_add_(0, nearest, vectors)
        centroids, before = torch.where(members > 0, sums / members, centroids), nearest
    return centroids + mean


def nearest_centroids(vectors: Tensor, centroids: Tensor) -> Tensor:
    return (vectors @ centroids.T - centroids.square().sum(1) / 2).argmax(-1)


def _spread_out(vectors: Tensor, count: int) -> Tensor:
    """Each next start is drawn in proportion to its squared distance from the nearest so far."""
    squares = vectors.square().sum(1)
    distances = torch.full_like(squares, torch.finfo(squares.dtype).max)
    chosen = [int(torch.randint(len(vectors), ()))]
    while len(chosen) < count:
        from_last = squares - 2 * (vectors @ vectors[chosen[-1]]) + squares[chosen[-1]]
        distances = torch.minimum(distances, from_last.clamp(min=1e-12))
        chosen.append(int((distances / torch.empty_like(distances).exponential_()).argmax()))
    return vectors[chosen]
