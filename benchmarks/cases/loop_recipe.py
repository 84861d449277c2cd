"""The `loop` case's network as a recipe. It is apart so that the peer imports nothing of ours."""

import numpy as np
from torch import Tensor

from benchmarks.cases.loop import EXAMPLES, Network
from dalsegno import Model, Recipe, RunConfig, Section, Source, Term
from dalsegno.engine import Facts, Loss, Step


class Examples(Source):
    def __len__(self) -> int:
        return len(EXAMPLES)

    def example(self, index: int, rng: np.random.Generator) -> Tensor:
        return EXAMPLES[index]

    def fingerprint(self) -> str:
        return "noise"


class BareModel(Model):
    config: Section

    def __init__(self, config: Section) -> None:
        super().__init__(config)
        self.network = Network()


class Bare(Recipe):
    config: RunConfig
    model: BareModel

    def __init__(self, config: RunConfig, facts: Facts) -> None:
        super().__init__(config, facts)
        self.model = BareModel(config.model)

    def data(self, split: str) -> Source | None:
        return Examples() if split == "train" else None

    def forward(self, batch: Tensor, phase: str, step: Step) -> Loss:
        return {"error": Term(self.model.network(batch))}
