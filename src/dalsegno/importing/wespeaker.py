"""WeSpeaker's ResNets, from ResNet18 to ResNet293, in its own files."""

from collections.abc import Mapping
from typing import Any

from dalsegno.importing.conversion import Conversion, Format, Request, build_recipe
from dalsegno.importing.stated import Stated
from dalsegno.importing.weights import Rules, Weights, under

_STAGES = (1, 2, 3, 4)
BLOCK: Rules = {
    "first.0": "conv1",
    "first.1": "bn1",
    "second.0": "conv2",
    "second.1": "bn2",
    "third.0": "conv3",
    "third.1": "bn3",
    "shortcut": "shortcut",
}
# The speakers and their classifier belong to the data that it was trained on.
EMBEDDING_FACTS: Mapping[str, Any] = {"speakers": []}
# The presets start from nothing. A trained model needs a short run at a low rate. Validation picks
# no epoch, so that it can judge the result.
FINE_TUNING: Mapping[str, Any] = {
    "train.epochs": 20,
    "optim.model.lr": 1e-4,
    "optim.model.schedule.name": "linear",
    "optim.model.clip_norm": 0.5,
    "validate.patience": None,
    "checkpoint.export": "if_better",
}


def convert_resnet(weights: Weights, prefix: str, request: Request) -> Conversion:
    """`prefix` is what comes before WeSpeaker's own names."""
    stage_blocks = [weights.count(f"{prefix}layer{stage}.*") for stage in _STAGES]
    settings = {
        "width": weights.sizes(f"{prefix}conv1.weight", 4)[0],
        "stage_blocks": [max(count, 1) for count in stage_blocks],
        "bottleneck": f"{prefix}layer1.0.conv3" in weights,
        "embedding_width": weights.sizes(f"{prefix}seg_1.weight", 2)[0],
    }
    config = request.configure("diarization/embedding-resnet", {"model": settings, **FINE_TUNING})
    rules: dict[str, Any] = {
        "trunk.stem.0": f"{prefix}conv1",
        "trunk.stem.1": f"{prefix}bn1",
        "embedding.1": f"{prefix}seg_1",
    }
    blocks = [
        f"{prefix}layer{stage}.{index}"
        for stage, count in enumerate(config.model.stage_blocks, start=1)
        for index in range(count)
    ]
    for number, block in enumerate(blocks):
        rules |= under(f"trunk.blocks.{number}", block, BLOCK)
    model = build_recipe(config, dict(EMBEDDING_FACTS)).model
    weights.fill(model, rules, unused=["projection", "loss_func"])
    return Conversion(model, config, dict(EMBEDDING_FACTS))


def state_of(content: Stated) -> Weights:
    return Weights.of(content.opened("state_dict"))


def _recognizes(content: Stated) -> bool:
    return "seg_1" in state_of(content) and "layer1" in state_of(content)


def _convert(content: Stated, request: Request) -> Conversion:
    return convert_resnet(state_of(content), "", request)


FORMAT = Format("wespeaker", "WeSpeaker's ResNets", _recognizes, _convert)
