"""The part of a recipe that users keep: all that is needed to use it, with no training data."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, Self, runtime_checkable

import torch
from torch import Tensor, nn

from dalsegno.config.layers import Overrides
from dalsegno.config.section import Section
from dalsegno.data.splits import Split
from dalsegno.engine.contract.modules import fingerprint_weights
from dalsegno.engine.contract.state import tensor_state
from dalsegno.runs.record import DataRecord, Metrics, Origin, Stored, Timeline
from dalsegno.storage import digest_bytes, digest_json


class Provenance(Stored):
    """How a model was trained."""

    config: dict[str, Any]
    facts: dict[str, Any]
    step: int
    epochs: float
    timeline: Timeline
    metrics: Metrics
    data: dict[str, DataRecord]
    frozen: dict[str, str]
    origin: Origin | None
    unpinned: list[str] = []
    """As in a run's record: with `data`, its fingerprints cannot be compared with today's."""

    @property
    def is_imported(self) -> bool:
        """Then `config` gives the architecture and a task to score it on, not its history."""
        return self.origin is not None and self.origin.kind == "import"


class Model(nn.Module):
    """A network that can be rebuilt from its config alone. Annotate `config` with its class.

    >>> class LineConfig(Section):
    ...     inputs: int = 8
    >>> class Line(Model):
    ...     config: LineConfig
    ...     def __init__(self, config):
    ...         super().__init__(config)
    ...         self.linear = nn.Linear(config.inputs, 1)
    >>> Line(LineConfig(inputs=3)).linear.in_features
    3
    """

    config: Section
    provenance: Provenance | None
    location: str | None = None
    """The Hub name or absolute path that it was loaded from."""

    def __init__(self, config: Section) -> None:
        super().__init__()
        self.config = config
        self.provenance = None

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def count_parameters(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())

    def extra_files(self) -> Mapping[str, bytes]:
        """What the model folder holds beside config and weights, such as a tokenizer."""
        return {}

    def identity(self) -> str:
        """A short digest of the weights, config and extra files, wherever they were loaded from."""
        files = {name: digest_bytes(content) for name, content in self.extra_files().items()}
        weights = fingerprint_weights(tensor_state(self))
        return digest_json([weights, self.config.model_dump(mode="json"), files])[:16]

    @classmethod
    def rebuild(cls, config: Any, files: Mapping[str, bytes]) -> Self:
        """The model without its weights, from its config and its `extra_files`."""
        return cls(config)

    def weights_from(self, origin: "Model") -> Mapping[str, Tensor]:
        """The weights of a `--from` model, under this one's names. Those that fit are taken."""
        return origin.state_dict()

    def usage(self) -> Sequence[str]:
        """The arguments of a command that uses the model, with `MODEL` in its place."""
        return ()


@runtime_checkable
class EvaluatesItself(Protocol):
    """A model that no single recipe trained, such as a pipeline of several."""

    def evaluate(self, data: Path, split: Split | None, overrides: Overrides) -> Metrics: ...
