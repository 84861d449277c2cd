import numpy as np
import torch
from torch import nn

from dalsegno import Model, Recipe, RunConfig, Section, Source, Term


class CurveConfig(Section):
    width: int = 32


class Curve(Model):
    config: CurveConfig

    def __init__(self, config):
        super().__init__(config)
        self.net = nn.Sequential(nn.Linear(1, config.width), nn.Tanh(), nn.Linear(config.width, 1))

    def forward(self, x):
        return self.net(x)


class Points(Source):
    def __init__(self, count):
        self.x = np.linspace(-3, 3, count, dtype=np.float32)

    def __len__(self):
        return len(self.x)

    def example(self, index, rng):
        x = torch.tensor([self.x[index] + rng.normal(0, 0.01)], dtype=torch.float32)
        return {"x": x, "y": x.sin()}

    def fingerprint(self):
        return f"{len(self)} points"


class FitCurveConfig(RunConfig):
    model: CurveConfig = CurveConfig()


class FitCurve(Recipe):
    config: FitCurveConfig

    def __init__(self, config, facts):
        super().__init__(config, facts)
        self.model = Curve(config.model)

    def data(self, split):
        return Points(512 if split == "train" else 50)

    def forward(self, batch, phase, step):
        return {"squared_error": Term((self.model(batch["x"]) - batch["y"]).square().sum())}
