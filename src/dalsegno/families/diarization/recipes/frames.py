"""What the recipes that label frames have in common."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence

from torch import Tensor, nn

from dalsegno.data.splits import Split
from dalsegno.engine import Model, Recipe, Source
from dalsegno.engine.contract.recipe import Facts
from dalsegno.families.diarization import RATE
from dalsegno.families.diarization.config.recipes import SegmenterRun
from dalsegno.families.diarization.data.chunks import Chunks, ChunkSource
from dalsegno.families.diarization.data.conversations import Conversation, read_conversations
from dalsegno.families.diarization.models.segmenter import Outputs, Segmenter, SegmenterConfig
from dalsegno.families.diarization.networks.encoders import SelfSupervised
from dalsegno.media.samples import Audio, Picture, Sample
from dalsegno.media.turns import spans
from dalsegno.media.turns.annotations import Turn
from dalsegno.pretrained.teachers import UNTRAINED, describe_teacher, teacher_weights

logger = logging.getLogger(__name__)

_SAMPLES_SHOWN = 2


class FrameRecipe(Recipe):
    config: SegmenterRun
    model: Segmenter

    def __init__(self, config: SegmenterRun, facts: Facts, outputs: Outputs) -> None:
        super().__init__(config, facts)
        self.model = Segmenter(
            SegmenterConfig(
                network=config.model,
                outputs=outputs,
                chunk_seconds=config.task.chunk_seconds,
                ssl_layout=facts.get("ssl_layout"),
            )
        )

    @classmethod
    def survey(cls, config: SegmenterRun, origin: Model | None) -> Facts:
        network = config.model
        if network.encoder != "ssl":
            return {}
        before = origin.config if isinstance(origin, Segmenter) else None
        if before and before.ssl_layout and before.network.ssl_layer == network.ssl_layer:
            return {"ssl_layout": before.ssl_layout, "ssl_is_inherited": True}
        return {"ssl_layout": describe_teacher(config.teacher.name, last_state=network.ssl_layer)}

    def initialize(self, source: Source) -> None:
        encoder, name = self.model.encoder, self.config.teacher.name
        if not isinstance(encoder, SelfSupervised) or self.facts.get("ssl_is_inherited"):
            return
        weights = teacher_weights(name, encoder.network)
        if weights is None:
            logger.warning("The encoder is %s: it starts from seeded random weights.", UNTRAINED)
        else:
            encoder.network.load_state_dict(weights)

    def data(self, split: Split) -> Source | None:
        outputs, frames = self.model.config.outputs, self.model.encoder.frames
        source = ChunkSource(self.config, split, frames, outputs.target, outputs.labels)
        return source if len(source) else None

    def counts(self, batch: Chunks) -> Mapping[str, float]:
        return {"frames": float(batch.weights.mean(-1).sum())}

    def blocks(self) -> Sequence[nn.Module]:
        encoder = self.model.encoder
        pretrained = encoder.network.blocks() if isinstance(encoder, SelfSupervised) else ()
        return [*pretrained, *self.model.lstm]

    def aligned_targets(self, batch: Chunks, activity: Tensor) -> Tensor:
        """The targets, with each column facing the prediction that it is compared with."""
        return batch.targets

    def samples(self, batch: Chunks) -> Iterable[Sample]:
        busiest = batch.targets.diff(dim=1).abs().sum((1, 2)).argsort(descending=True, stable=True)
        shown = Chunks(*(part[busiest[:_SAMPLES_SHOWN]] for part in batch))
        activity = self.model.activity(self.model(shown.waveforms))
        targets = self.aligned_targets(shown, activity)
        for number, parts in enumerate(zip(shown.waveforms, targets, activity, strict=True), 1):
            yield from self._show(f"chunk {number}", *parts)

    def _show(
        self, name: str, waveform: Tensor, target: Tensor, activity: Tensor
    ) -> Iterator[Sample]:
        from dalsegno.families.diarization.evaluate.timeline import draw_timelines  # slow to import

        seconds, labels = self.config.task.chunk_seconds, self.model.config.outputs.labels

        def turns(scores: Tensor) -> list[Turn]:
            columns = zip(labels, (scores > 0.5).T.cpu().numpy(), strict=True)
            frames = self.model.encoder.frames
            return spans.as_turns({label: frames.spans(on, seconds) for label, on in columns})

        panels = {"reference": turns(target), "predicted": turns(activity)}
        yield Audio(name, waveform.cpu().numpy(), RATE)
        yield Picture(f"{name}: reference and predicted", draw_timelines(panels, seconds))


def training_conversations(config: SegmenterRun) -> list[Conversation]:
    """For `survey`. The source reports what is wrong with them."""
    return read_conversations(config.data.model_copy(update={"skip_bad": True}), "train")[1]


def binary_loss(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """The sum over frames of the mean over columns."""
    losses = nn.functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    return (losses * weights).mean(-1).sum()
