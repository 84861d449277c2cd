"""WeSpeaker's ResNets of basic blocks, such as ResNet34, in its own files."""

from collections.abc import Mapping
from typing import Any

from dalsegno.importing.conversion import Conversion, Format, Request, build_recipe
from dalsegno.importing.stated import Stated
from dalsegno.importing.weights import Rules, Weights, under

_STAGES = (1, 2, 3, 4)
_BLOCK: Rules = {
    "first.0": "conv1",
    "first.1": "bn1",
    "second.0": "conv2",
    "second.1": "bn2",
    "shortcut": "shortcut",
}
# The speakers and their classifier belong to the data that it was trained on.
EMBEDDING_FACTS: Mapping[str, Any] = {"speakers": []}


def convert_resnet(weights: Weights, prefix: str, request: Request) -> Conversion:
    """`prefix` is what comes before WeSpeaker's own names."""
    stage_blocks = [weights.count(f"{prefix}layer{stage}.*") for stage in _STAGES]
    settings = {
        "width": weights.sizes(f"{prefix}conv1.weight", 4)[0],
        "stage_blocks": [max(count, 1) for count in stage_blocks],
        "embedding_width": weights.sizes(f"{prefix}seg_1.weight", 2)[0],
    }
    config = request.configure("diarization/embedding-resnet", {"model": settings})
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
        rules |= under(f"trunk.blocks.{number}", block, _BLOCK)
    model = build_recipe(config, dict(EMBEDDING_FACTS)).model
    weights.fill(model, rules, unused=["projection", "loss_func"])
    return Conversion(model, config, dict(EMBEDDING_FACTS))


def _weights(content: Stated) -> Weights:
    return Weights.of(content.opened("state_dict"))


def _recognizes(content: Stated) -> bool:
    return "seg_1" in _weights(content) and "layer1" in _weights(content)


def _convert(content: Stated, request: Request) -> Conversion:
    return convert_resnet(_weights(content), "", request)


FORMAT = Format("wespeaker", "WeSpeaker's ResNet34", _recognizes, _convert)
