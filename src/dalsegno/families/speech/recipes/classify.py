"""A label for each clip."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from dalsegno.data.item import Item
from dalsegno.data.splits import Split
from dalsegno.engine.contract.loss import Loss, Tally, Term
from dalsegno.engine.contract.model import Model
from dalsegno.engine.contract.recipe import Facts
from dalsegno.engine.contract.step import Step
from dalsegno.engine.randomness import keyed_rng
from dalsegno.errors import InputError
from dalsegno.families.speech.config.tuning import ClassifyConfig
from dalsegno.families.speech.data.clips import IGNORED, ClipBatch, LabelledClips, Targets
from dalsegno.families.speech.data.corpora import label_columns, open_classified
from dalsegno.families.speech.models.classifier import Classifier, ClassifierConfig
from dalsegno.families.speech.recipes.tuning import Tuning, starting_encoder
from dalsegno.media.samples import Sample, Table
from dalsegno.runs.record import Monitor

_MOST_CLIPS_IN_A_MATRIX = 2000
_MOST_CLASSES_IN_A_MATRIX = 40
_CLIPS_AT_ONCE = 8


@dataclass(frozen=True)
class ClassTargets(Targets):
    classes: Mapping[str, int]
    refused_transforms = ("mix",)

    def target_ids(self, item: Item) -> list[int]:
        return [self.classes.get(self.label(item), IGNORED)]

    def fault(self, target_ids: Sequence[int], samples: int) -> str | None:
        return "a label that the run does not have" if IGNORED in target_ids else None

    def suspects(self, label_bytes: np.ndarray, seconds: np.ndarray) -> np.ndarray:
        return np.zeros(len(seconds), bool)  # a long clip is cropped


class Classify(Tuning):
    config: ClassifyConfig
    model: Classifier
    monitor = Monitor(metric="accuracy", direction="max")

    def __init__(self, config: ClassifyConfig, facts: Facts) -> None:
        super().__init__(config, facts)
        self.model = Classifier(self.with_dropout(ClassifierConfig(**facts["model"])))
        self.prepare_backbone()

    @classmethod
    def survey(cls, config: ClassifyConfig, origin: Model | None) -> Facts:
        encoder = starting_encoder(origin, config)
        corpus = open_classified(config.data, "train")
        classes = sorted(corpus.label_values(*label_columns(config.data)))
        if len(classes) < 2:
            raise InputError(
                f"every training clip has the label {classes[0]!r}",
                path=config.data.path,
                remedy="Name a column with at least two classes in data.label_column.",
            )
        model = ClassifierConfig(
            encoder=encoder,
            classes=classes,
            width=config.task.head_width,
            mixes_layers=config.task.mixes_layers,
        )
        return {"model": model.model_dump(mode="json")}

    def data(self, split: Split) -> LabelledClips:
        data, classes = self.config.data, self.model.classes
        class_ids = {label: number for number, label in enumerate(classes)}
        corpus = open_classified(data, split, known=classes)
        targets = ClassTargets(label_columns(data), data.longest_seconds, class_ids)
        return LabelledClips(corpus, targets, self.config, split, self.span_masks)

    def forward(self, batch: ClipBatch, phase: str, step: Step) -> Loss:
        return self._loss(self.model.score(batch.waveforms, batch.lengths, batch.masked), batch)

    def validate(self, batch: ClipBatch, step: Step) -> Tally:
        """A label that the model does not have is an error, and has no loss."""
        logits, labels, tally = self._whole_logits(batch), batch.targets[:, 0], Tally()
        tally.add_loss(self._loss(logits, batch), {"examples": int((labels != IGNORED).sum())})
        best = logits.argmax(-1)
        tally.add_scores("accuracy", (best == labels).tolist(), better="max")
        tally.add_column("reference", batch.labels, is_target=True)
        tally.add_column("hypothesis", [self.model.classes[number] for number in best.tolist()])
        return tally

    def samples(self, batch: ClipBatch) -> Iterable[Sample]:
        """One batch would leave the matrix nearly empty, so this reads the held-out split."""
        source, rng = self.data("val"), keyed_rng("confusions")
        chosen = np.sort(rng.permutation(len(source))[:_MOST_CLIPS_IN_A_MATRIX]).tolist()
        pairs: Counter[tuple[str, str]] = Counter()
        for start in range(0, len(chosen), _CLIPS_AT_ONCE):
            clips = [source.example(index, rng) for index in chosen[start:][:_CLIPS_AT_ONCE]]
            clipped = source.collate(clips, rng)
            best = self._whole_logits(clipped).argmax(-1).tolist()
            pairs.update(zip(clipped.labels, (self.model.classes[n] for n in best), strict=True))
        yield confusion_table(pairs, self.model.classes)

    def _whole_logits(self, batch: ClipBatch) -> Tensor:
        """As `speech classify` computes them."""
        model = self.model
        if max(batch.lengths) <= model.longest_clip:
            return model.score(batch.waveforms.to(model.device), batch.lengths)
        clips = (batch.clip(row).cpu().numpy() for row in range(len(batch.lengths)))
        return torch.stack([model.score_stream([clip]) for clip in clips])

    def _loss(self, logits: Tensor, batch: ClipBatch) -> Loss:
        total = nn.functional.cross_entropy(
            logits.float(),
            batch.targets[:, 0],
            ignore_index=IGNORED,
            reduction="sum",
            label_smoothing=self.config.task.label_smoothing,
        )
        return {"cross_entropy": Term(total)}


def confusion_table(pairs: Counter[tuple[str, str]], classes: Sequence[str]) -> Table:
    """`pairs` counts (true, predicted). With many classes, the commonest errors are listed."""
    clips = f"{pairs.total():,} held-out clips"
    if len(classes) > _MOST_CLASSES_IN_A_MATRIX:
        errors = [[*pair, str(count)] for pair, count in pairs.most_common() if pair[0] != pair[1]]
        header = ["true", "predicted", "clips"]
        return Table(f"Commonest confusions in {clips}", header, errors[:_MOST_CLASSES_IN_A_MATRIX])
    labels = dict.fromkeys([*classes, *(true for true, _ in pairs)])
    rows = [[true, *(str(pairs[true, each] or "·") for each in classes)] for true in labels]
    caption = f"Confusion matrix of {clips}: a row for each label, a column for each prediction"
    return Table(caption, ["", *classes], rows)
