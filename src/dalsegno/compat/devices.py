"""How many processes train. Launchers' batch sizes are for one of them."""

import torch

from dalsegno.engine.parallel.cluster import outer_launcher


def launched_processes() -> int | None:
    """The number that torchrun, srun or `accelerate launch` started, if they started several."""
    launcher = outer_launcher()
    return None if launcher is None else launcher.world_size()


def visible_gpus() -> int:
    return torch.cuda.device_count()
