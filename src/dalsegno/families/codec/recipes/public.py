"""Fine-tunes transformers' Mimi, EnCodec or DAC against its own fixed codebooks."""

import fnmatch
import logging
from collections.abc import Sequence
from typing import Any

import torch

from dalsegno.data.corpus import Corpus
from dalsegno.data.splits import Split
from dalsegno.engine.contract.loss import Loss, Term
from dalsegno.engine.contract.model import Model
from dalsegno.engine.contract.recipe import Facts
from dalsegno.engine.contract.step import Step
from dalsegno.engine.load.loading import require_kind
from dalsegno.families.codec.config.waveform import PublicConfig
from dalsegno.families.codec.data.examples import DacBatch, DacSource
from dalsegno.families.codec.models.public import PublicCodec
from dalsegno.families.codec.models.waveform import Reconstruction
from dalsegno.families.codec.networks.losses import is_before_end
from dalsegno.families.codec.recipes.waveform import WaveformRecipe
from dalsegno.pretrained.networks import HuggingFaceConfig

logger = logging.getLogger(__name__)

_ENCODER = "network.encoder"
_TINY_MIMI: dict[str, Any] = {
    "sampling_rate": 8000,
    "upsampling_ratios": [10, 8],
    "num_filters": 4,
    "hidden_size": 16,
    "upsample_groups": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "intermediate_size": 32,
    "sliding_window": 12,
    "num_quantizers": 4,
    "codebook_size": 32,
    "codebook_dim": 8,
    "vector_quantization_hidden_dimension": 8,
}


class PublicCodecRecipe(WaveformRecipe[DacBatch]):
    config: PublicConfig
    model: PublicCodec

    def __init__(self, config: PublicConfig, facts: Facts) -> None:
        model = PublicCodec(HuggingFaceConfig(**facts["model"]))
        keeps_tokens = any(fnmatch.fnmatch(_ENCODER, each) for each in config.train.freeze)
        model.network.encoder.requires_grad_(not keeps_tokens)
        super().__init__(config, facts, model)
        self.keeps_tokens = keeps_tokens
        wanted = config.task.stages or model.stages
        self.scored_stages = max(min(wanted, model.stages), model.fewest_stages)
        is_held = self.start is not None and config.retain.strength > 0
        self.most_stages = model.stages if is_held else self.scored_stages
        for name, buffer in model.network.quantizer.named_buffers():
            if name.endswith("embed_sum"):  # the library starts all of Mimi's codes at zero
                torch.nn.init.normal_(buffer, std=0.3)

    @classmethod
    def survey(cls, config: PublicConfig, origin: Model | None) -> Facts:
        if origin is None:
            return {"model": {"architecture": "MimiModel", "settings": _TINY_MIMI}}
        codec = require_kind(origin, PublicCodec, wanted="Mimi, EnCodec or DAC")
        return {**codec.facts(), "is_tuned": True}

    def data(self, split: Split, corpus: Corpus | None = None) -> DacSource | None:
        if split == "train" and not self.keeps_tokens:
            logger.warning(
                "The encoder learns, so the tokens will change: code files and language models "
                "that were made with the starting codec will not fit this one. To keep them, "
                "pass train.freeze=[%s].",
                _ENCODER,
            )
        model = self.model
        stages = (self.scored_stages, self.most_stages)
        return DacSource(self.config, split, model.sample_rate, model.hop, stages, corpus).or_none()

    def reconstruct(self, batch: DacBatch, step: Step) -> Reconstruction:
        """What follows a clip that is shorter than its crop is cut off, as `decode` does."""
        stages = self.most_stages if self.training else self.scored_stages
        result = step.shared(self.model, batch.waveform, stages, batch.stage_counts)
        return result._replace(waveform=result.waveform * is_before_end(batch.waveform))

    def quantizer_terms(self, result: Reconstruction) -> Loss:
        if self.keeps_tokens:  # nothing can lower it, so it is only logged
            return {"commitment": Term(result.commitment, 0, "frames")}
        return super().quantizer_terms(result)

    @property
    def scored_bitrate(self) -> float:
        return self.config.evaluate.bitrate or self.model.bitrate(self.scored_stages)

    def unfreezing_order(self) -> Sequence[str]:
        return ["network.decoder", _ENCODER]
