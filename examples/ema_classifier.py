"""A classifier for classes of very unequal size, with a moving average that is chosen by macro F1.

`metrics` scores the average on the whole validation set. When `fit` returns, the model and the
average are those of the best epoch.
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.utils.data import TensorDataset

import dalsegno

SHARES = torch.tensor([0.7, 0.2, 0.07, 0.03])


class MovingAverage:
    def __init__(self, model):
        self.average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.95)).eval()

    def on_step(self, model, step, values):
        self.average.to(next(model.parameters()).device).update_parameters(model)


def points(centres, count):
    labels = torch.multinomial(SHARES, count, replacement=True)
    return TensorDataset(centres[labels] + 2 * torch.randn(count, centres.shape[1]), labels)


def loss(model, batch):
    return F.cross_entropy(model(batch[0]), batch[1])


def arguments():
    torch.manual_seed(0)
    centres = torch.randn(len(SHARES), 16)
    train = points(centres, 2000)
    model = nn.Sequential(nn.Linear(16, 128), nn.GELU(), nn.Linear(128, len(SHARES)))
    moving = MovingAverage(model)

    def metrics(model, batches):
        confusion = torch.zeros(len(SHARES), len(SHARES))  # (true, predicted)
        for inputs, labels in batches:
            pairs = (labels.cpu(), moving.average(inputs).argmax(1).cpu())
            confusion.index_put_(pairs, torch.tensor(1.0), accumulate=True)
        f1 = 2 * confusion.diag() / (confusion.sum(0) + confusion.sum(1))
        return {"f1": f1.mean()}

    return {
        "model": model,
        "dataset": train,
        "val": points(centres, 1000),
        "loss": loss,
        "metrics": metrics,
        "weights": SHARES[train.tensors[1]] ** -0.5,  # rare classes are drawn more often
        "optimizer": torch.optim.AdamW(model.parameters(), 3e-3),
        "callbacks": [moving],
        "epochs": 20,
        "batch_size": 50,
        "overrides": {"monitor": {"metric": "f1", "direction": "max"}},
    }


if __name__ == "__main__":
    print(dalsegno.fit(**arguments(), out="runs/classifier")["metrics"])
