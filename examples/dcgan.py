"""A DCGAN that learns to draw discs. Stop it in any way, and run it again.

`fit` trains the generator. The discriminator and its optimizer belong to the loss, and checkpoints
hold them because the loss can reach them.
"""

import torch
import torch.nn.functional as F
from torch import nn

import dalsegno

NOISE = 32


def discs(count):
    """(count, 1, 16, 16), in [-1, 1]"""
    x, y, radius = torch.rand(3, count, 1, 1, 1)
    grid = torch.arange(16.0)
    distance = ((grid - 4 - 7 * x) ** 2 + (grid[:, None] - 4 - 7 * y) ** 2).sqrt()
    return (2 + 2 * radius - distance).tanh()


def arguments():
    torch.manual_seed(0)
    generator = nn.Sequential(
        *(nn.ConvTranspose2d(NOISE, 64, 4, bias=False), nn.BatchNorm2d(64), nn.ReLU()),
        *(nn.ConvTranspose2d(64, 32, 4, 2, 1, bias=False), nn.BatchNorm2d(32), nn.ReLU()),
        *(nn.ConvTranspose2d(32, 1, 4, 2, 1), nn.Tanh()),
    )
    discriminator = nn.Sequential(
        *(nn.Conv2d(1, 32, 4, 2, 1), nn.LeakyReLU(0.2)),
        *(nn.Conv2d(32, 64, 4, 2, 1, bias=False), nn.BatchNorm2d(64), nn.LeakyReLU(0.2)),
        nn.Conv2d(64, 1, 4),
    )
    discriminator_optimizer = torch.optim.Adam(discriminator.parameters(), 2e-4, (0.5, 0.999))

    def loss(generator, real):
        discriminator.to(real.device).train(generator.training)
        fake = generator(torch.randn(len(real), NOISE, 1, 1, device=real.device))
        errors = F.softplus(-discriminator(real)) + F.softplus(discriminator(fake.detach()))
        if generator.training:
            discriminator_optimizer.zero_grad()
            errors.mean().backward()
            discriminator_optimizer.step()
        return {"loss": F.softplus(-discriminator(fake)).mean(), "discriminator": errors.mean()}

    return {
        "model": generator,
        "dataset": discs(2048),
        "val": discs(256),
        "loss": loss,
        "optimizer": torch.optim.Adam(generator.parameters(), 2e-4, (0.5, 0.999)),
        "epochs": 20,
        "batch_size": 64,
    }


if __name__ == "__main__":
    print(dalsegno.fit(**arguments(), out="runs/dcgan")["metrics"])
