"""CAM++, as 3D-Speaker and WeSpeaker release it. The two differ only in their filterbanks."""

import re

from dalsegno.importing.conversion import Conversion, Format, Request, build_recipe
from dalsegno.importing.stated import Stated
from dalsegno.importing.weights import Rules, under
from dalsegno.importing.wespeaker import BLOCK, EMBEDDING_FACTS, FINE_TUNING, state_of

_FRONT: Rules = {
    "0.0": "conv1",
    "0.1": "bn1",
    **under("2", "layer1.0", BLOCK),
    **under("3", "layer1.1", BLOCK),
    **under("4", "layer2.0", BLOCK),
    **under("5", "layer2.1", BLOCK),
    "6.0": "conv2",
    "6.1": "bn2",
}
_LAYER: Rules = {
    "bottleneck.0": "nonlinear1.batchnorm",
    "bottleneck.1": "linear1",
    "bottleneck.2": "nonlinear2.batchnorm",
    "local": "cam_layer.linear_local",
    "gate.0": "cam_layer.linear1",
    "gate.2": "cam_layer.linear2",
}
_RULES: Rules = {
    **under("trunk.front", "head", _FRONT),
    "trunk.stem": "xvector.tdnn.linear",
    "trunk.stem_norm": "xvector.tdnn.nonlinear.batchnorm",
    **under("trunk.blocks.*.layers.*", "xvector.block*.tdnnd*", _LAYER),
    "trunk.blocks.*.transition.0": "xvector.transit*.nonlinear.batchnorm",
    "trunk.blocks.*.transition.1": "xvector.transit*.linear",
    "trunk.norm": "xvector.out_nonlinear.batchnorm",
    "embedding.1": "xvector.dense.linear",
    "embedding.2": "xvector.dense.nonlinear.batchnorm",
}


def _recognizes(content: Stated) -> bool:
    return "xvector.block1.tdnnd1.cam_layer" in state_of(content)


def _convert(content: Stated, request: Request) -> Conversion:
    weights = state_of(content).renamed(_counted_from_zero)
    blocks = range(weights.count("xvector.block*"))
    # Only WeSpeaker's training leaves its classifier in the file. What its own command downloads
    # is also called avg_model.pt, but is 3D-Speaker's model.
    is_wespeakers = "projection" in weights
    settings = {
        "encoder": "kaldi" if is_wespeakers else "kaldi_povey",
        "width": weights.sizes("head.conv1.weight", 4)[0],
        "stage_blocks": [weights.count(f"xvector.block{block}.tdnnd*") for block in blocks],
        "embedding_width": weights.sizes("xvector.dense.linear.weight", 3)[0],
    }
    config = request.configure("diarization/embedding-campplus", {"model": settings, **FINE_TUNING})
    model = build_recipe(config, dict(EMBEDDING_FACTS)).model
    weights.fill(model, _RULES, unused=["projection"])
    maker, other = ("WeSpeaker", "kaldi_povey") if is_wespeakers else ("3D-Speaker", "kaldi")
    note = (
        f"It was taken for a CAM++ that {maker} trained, which decides its filterbank. "
        f"For the other maker's, import it with model.encoder={other}."
    )
    notes = [note] if config.model.encoder == settings["encoder"] else []
    return Conversion(model, config, dict(EMBEDDING_FACTS), notes=notes)


def _counted_from_zero(name: str) -> str:
    return re.sub(r"\b(block|tdnnd|transit)(\d+)", lambda at: f"{at[1]}{int(at[2]) - 1}", name)


FORMAT = Format("campplus", "3D-Speaker's or WeSpeaker's CAM++", _recognizes, _convert)
