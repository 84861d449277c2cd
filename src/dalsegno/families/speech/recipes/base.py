"""What the recipes that pre-train our own encoders have in common."""

from collections.abc import Sequence

from torch import Tensor, nn

from dalsegno.data.splits import Split
from dalsegno.engine.contract.recipe import Recipe
from dalsegno.families.speech.config.pretraining import SpeechConfig
from dalsegno.families.speech.data.crops import Batch, Corruption, Crops, FrontEnd, open_crops
from dalsegno.families.speech.models.encoder import SpeechEncoder, build_front_end


class SpeechRecipe(Recipe):
    config: SpeechConfig
    model: SpeechEncoder

    def corruption(self) -> Corruption | None:
        return None

    def target_front_end(self) -> FrontEnd | None:
        """What makes the targets, if they are not the clean inputs."""
        return None

    def data(self, split: Split) -> Crops | None:
        target_front_end = self.target_front_end()
        return open_crops(
            self.config,
            split,
            build_front_end(self.model.config),  # its own, which stays on the CPU
            feature_width=None if target_front_end else self.model.feature_width,
            target_front_end=target_front_end,
            corruption=self.corruption(),
        )

    def last_state(self, batch: Batch) -> Tensor:
        return self.model.encoder(batch.inputs, batch.valid)[-1]

    def blocks(self) -> Sequence[nn.Module]:
        return list(self.model.encoder.layers)

    def unfreezing_order(self) -> Sequence[str]:
        encoder = self.model.encoder
        parts = []
        for name, child in encoder.named_children():
            if child is encoder.layers:
                parts += [f"encoder.layers.{depth}" for depth in range(len(child))]
            elif any(parameter.requires_grad for parameter in child.parameters()):
                parts.append(f"encoder.{name}")
        return ["head", *reversed(parts)]
