"""Probabilistic linear discriminant analysis: how an embedding varies within and between voices."""

from typing import Self

import numpy as np
import torch
from pydantic import PositiveInt
from scipy.linalg import eigh
from torch import Tensor, nn

from dalsegno.config import Section
from dalsegno.families.diarization.models.clustering.agglomerative import means_by_label, units

MOST_DIMENSIONS = 128


class PldaShape(Section):
    embedding_width: PositiveInt
    projected_width: PositiveInt
    width: PositiveInt


class Plda(nn.Module):
    """Centres, scales and projects a vector, does the first two again, and rotates it.

    A speaker's vectors then have unit variance, and speakers have the variance `between`.
    """

    centre: Tensor
    projection: Tensor
    projected_centre: Tensor
    mean: Tensor
    rotation: Tensor
    between: Tensor

    def __init__(self, shape: PldaShape) -> None:
        super().__init__()
        self.shape = shape
        sizes = {
            "centre": (shape.embedding_width,),
            "projection": (shape.embedding_width, shape.projected_width),
            "projected_centre": (shape.projected_width,),
            "mean": (shape.projected_width,),
            "rotation": (shape.projected_width, shape.width),
            "between": (shape.width,),
        }
        for name, size in sizes.items():
            self.register_buffer(name, torch.zeros(size))

    @classmethod
    def of(cls, **parts: np.ndarray) -> Self:
        """From an array for each buffer. The dimensions that tell speakers apart best are kept."""
        best = np.argsort(-parts["between"], kind="stable")[:MOST_DIMENSIONS]
        parts |= {"between": parts["between"][best], "rotation": parts["rotation"][:, best]}
        embedding_width, projected_width = parts["projection"].shape
        shape = PldaShape(
            embedding_width=embedding_width, projected_width=projected_width, width=len(best)
        )
        plda = cls(shape)
        plda.load_state_dict({name: torch.tensor(part.copy()) for name, part in parts.items()})
        return plda

    @classmethod
    def fit(cls, vectors: np.ndarray, speakers: np.ndarray) -> Self:
        """The two-covariance model of (count, width) vectors, whose speakers count from 0."""
        width, centre = vectors.shape[1], vectors.mean(0)
        points = _at_standard_length(vectors.astype(float) - centre)
        voices = means_by_label(points, speakers)
        mean = voices.mean(0)
        within = _covariance(points - voices[speakers], len(points) - len(voices))
        between, rotation = eigh(_covariance(voices - mean, len(voices) - 1), within)
        return cls.of(
            centre=centre,
            projection=np.eye(width),
            projected_centre=np.zeros(width),
            mean=mean,
            rotation=rotation,
            between=between,
        )

    def project(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(count, embedding_width) -> (count, width), and `between`."""
        own = {name: part.cpu().numpy().astype(float) for name, part in self.named_buffers()}
        projected = _at_standard_length(vectors - own["centre"]) @ own["projection"]
        projected = _at_standard_length(projected - own["projected_centre"])
        return (projected - own["mean"]) @ own["rotation"], own["between"]


def _at_standard_length(vectors: np.ndarray) -> np.ndarray:
    return units(vectors) * np.sqrt(vectors.shape[1])


def _covariance(deviations: np.ndarray, freedom: int) -> np.ndarray:
    """Shrunk towards a sphere, which counts for as many vectors as there are dimensions.

    Otherwise a few dozen speakers would leave no room for any voice but a blend of theirs.
    """
    width = deviations.shape[1]
    scatter = deviations.T @ deviations
    sphere = np.eye(width) * max(np.trace(scatter) / max(freedom, 1), 1e-9)
    return (scatter + sphere) / (freedom + width)
