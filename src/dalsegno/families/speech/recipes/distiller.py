"""DistilHuBERT: a small student predicts several of a large teacher's states."""

import logging
from collections.abc import Iterable, Mapping
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from dalsegno.engine.contract.loss import Loss, Term
from dalsegno.engine.contract.model import Model
from dalsegno.engine.contract.modules import Frozen
from dalsegno.engine.contract.recipe import Facts
from dalsegno.engine.contract.source import Source
from dalsegno.engine.contract.step import Step
from dalsegno.errors import InputError
from dalsegno.families.speech.config.networks import EncoderConfig
from dalsegno.families.speech.config.pretraining import DistillerConfig
from dalsegno.families.speech.data.crops import Batch
from dalsegno.families.speech.models.encoder import SpeechEncoder
from dalsegno.families.speech.networks.features import SAMPLE_RATE
from dalsegno.families.speech.networks.waveform import Waveform, frame_count
from dalsegno.families.speech.recipes.base import SpeechRecipe
from dalsegno.families.speech.recipes.pictures import feature_pictures
from dalsegno.media.samples import Sample
from dalsegno.nn.transformer import length_mask
from dalsegno.pretrained.teachers import (
    PublicTeacher,
    build_teacher,
    describe_teacher,
    teacher_weights,
)

logger = logging.getLogger(__name__)

_CHANNELS_SHOWN = 80

# The student's modules under their names in a wav2vec 2.0, HuBERT or WavLM teacher.
_STEM_NAMES = {
    "convolutions.norm": "feature_extractor.conv_layers.0.layer_norm",
    "projection": "feature_projection.projection",
}
_NORM_NAMES = {
    "channel_norm": "feature_projection.layer_norm",
    "embedding_norm": "encoder.layer_norm",
}
_LAYER_NAMES = {
    "attention.output": "attention.out_proj",
    "attention_norm": "layer_norm",
    "feed_forward.expand": "feed_forward.intermediate_dense",
    "feed_forward.contract": "feed_forward.output_dense",
    "feed_forward_norm": "final_layer_norm",
}
_POSITION_NAMES = {
    "bias": "bias",
    "gain": "parametrizations.weight.original0",
    "direction": "parametrizations.weight.original1",
}


class Distiller(SpeechRecipe):
    config: DistillerConfig

    def __init__(self, config: DistillerConfig, facts: Facts) -> None:
        super().__init__(config, facts)
        # The student comes first, so that its starting weights do not depend on the teacher.
        self.model = SpeechEncoder(
            EncoderConfig(
                network=config.model,
                target_width=facts["teacher_width"],
                target_count=len(config.teacher.layers),
                crop_seconds=config.data.crop_seconds,
            )
        )
        self.teacher = Frozen(build_teacher(facts["teacher"]))

    @classmethod
    def survey(cls, config: DistillerConfig, origin: Model | None) -> Facts:
        name = config.teacher.name
        layout = describe_teacher(name, last_state=max(config.teacher.layers))
        teacher = build_teacher(layout)
        if teacher.sample_rate != SAMPLE_RATE:
            raise InputError(
                f"{name} listens at {teacher.sample_rate} Hz",
                remedy=f"Name a teacher that takes {SAMPLE_RATE} Hz.",
            )
        return {"teacher": layout, "teacher_width": teacher.state_widths[-1]}

    def frozen_weights(self, name: str) -> Mapping[str, Tensor] | None:
        return teacher_weights(self.config.teacher.name, self.teacher.network)

    def initialize(self, source: Source) -> None:
        self.copy_teacher()

    def copy_teacher(self) -> bool:
        teacher, student = self.teacher.network, cast(Waveform, self.model.encoder)
        if self.config.teacher.copy_weights and isinstance(teacher, PublicTeacher):
            own = student.state_dict()
            offered = _as_student_weights(teacher.encoder.state_dict(), student)
            fitting = {
                name: each for name, each in offered.items() if each.shape == own[name].shape
            }
            student.load_state_dict(fitting, strict=False)
            logger.info(
                "%d of the student's %d tensors start from the teacher's.", len(fitting), len(own)
            )
            return bool(fitting)
        return False

    def counts(self, batch: Batch) -> Mapping[str, float]:
        return {"frames": sum(frame_count(length) for length in batch.lengths)}

    def forward(self, batch: Batch, phase: str, step: Step) -> Loss:
        predicted, targets = self.predictions(batch), self.targets(batch)
        distance = (predicted - targets).abs().mean((2, 3))
        cosine = nn.functional.cosine_similarity(predicted, targets, dim=-1)
        dissimilarity = -nn.functional.logsigmoid(cosine).mean(2)
        if batch.valid is not None:
            spoken = length_mask(frame_count(batch.valid.sum(1)), predicted.shape[1])
            distance, dissimilarity = distance * spoken, dissimilarity * spoken
        return {
            "distance": Term(distance.sum(), per="frames"),
            "dissimilarity": Term(dissimilarity.sum(), self.config.task.cosine_weight, "frames"),
        }

    def predictions(self, batch: Batch) -> Tensor:
        """(batch, frames, chosen states, width)"""
        return torch.stack(self.model.head(self.last_state(batch)), dim=2).float()

    @torch.no_grad()
    def targets(self, batch: Batch) -> Tensor:
        """The teacher's chosen states at the student's frames, in fp32."""
        if batch.valid is None:
            return self._aligned_states(batch.inputs)
        # A Base teacher's group norm would see the padding, so it hears each utterance alone.
        rows = zip(batch.inputs, batch.lengths, strict=True)
        alone = [self._aligned_states(row[None, :length])[0] for row, length in rows]
        return pad_sequence(alone, batch_first=True)

    def samples(self, batch: Batch) -> Iterable[Sample]:
        layer = self.config.teacher.layers[-1]
        panels = {
            f"the teacher's state {layer}": self.targets(batch)[:, :, -1, :_CHANNELS_SHOWN],
            "predicted": self.predictions(batch)[:, :, -1, :_CHANNELS_SHOWN],
        }
        return feature_pictures(panels, [frame_count(length) for length in batch.lengths])

    def _aligned_states(self, waveforms: Tensor) -> Tensor:
        """Each of the student's frames gets the teacher's frame that holds its middle."""
        with torch.autocast(waveforms.device.type, enabled=False):
            states = self.teacher(waveforms).states
        chosen = torch.stack([states[layer] for layer in self.config.teacher.layers], dim=2)
        frames = torch.arange(frame_count(waveforms.shape[1]), device=waveforms.device)
        middles = frames * self.model.hop + self.model.hop // 2
        return chosen[:, (middles // self.teacher.network.hop).clamp(max=chosen.shape[1] - 1)]


def _as_student_weights(weights: Mapping[str, Tensor], student: Waveform) -> dict[str, Tensor]:
    """Those of the teacher's weights that the student has a place for."""
    modules = dict(_STEM_NAMES)
    if isinstance(student.channel_norm, nn.LayerNorm):
        modules.update(_NORM_NAMES)
    for depth in range(len(student.convolutions.layers)):
        modules[f"convolutions.layers.{depth}"] = f"feature_extractor.conv_layers.{depth}.conv"
    for depth in range(len(student.layers)):
        for ours, theirs in _LAYER_NAMES.items():
            modules[f"layers.{depth}.{ours}"] = f"encoder.layers.{depth}.{theirs}"

    sources = {
        f"positions.{ours}": [f"encoder.pos_conv_embed.conv.{theirs}"]
        for ours, theirs in _POSITION_NAMES.items()
    }
    for kind in ("weight", "bias"):
        sources.update({f"{ours}.{kind}": [f"{theirs}.{kind}"] for ours, theirs in modules.items()})
        for depth in range(len(student.layers)):
            sources[f"layers.{depth}.attention.query_key_value.{kind}"] = [
                f"encoder.layers.{depth}.attention.{part}_proj.{kind}" for part in "qkv"
            ]
    return {
        name: torch.cat([weights[part] for part in sources[name]])
        for name in student.state_dict()
        if name in sources and all(part in weights for part in sources[name])
    }
