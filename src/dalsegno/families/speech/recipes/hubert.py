"""HuBERT: predict the k-means units of masked frames."""

import logging
from collections.abc import Iterable, Mapping
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from dalsegno.data.splits import Split
from dalsegno.engine.contract.loss import Loss, Tally, Term
from dalsegno.engine.contract.model import Model
from dalsegno.engine.contract.modules import Frozen
from dalsegno.engine.contract.recipe import Facts
from dalsegno.engine.contract.source import Source
from dalsegno.engine.contract.step import Step
from dalsegno.engine.load.loading import is_gone, load_model
from dalsegno.engine.randomness import keyed_rng
from dalsegno.errors import InputError
from dalsegno.families.speech.config.tuning import HubertConfig
from dalsegno.families.speech.data.crops import Batch, Crops, open_crops
from dalsegno.families.speech.models.base import Backbone
from dalsegno.families.speech.models.headed import HeadedConfig, as_speech_model, encoder_class
from dalsegno.families.speech.models.units import UnitPredictor, UnitsConfig
from dalsegno.families.speech.networks.features import HOP, SAMPLE_RATE, Mfcc, long_enough
from dalsegno.families.speech.networks.k_means import k_means
from dalsegno.families.speech.recipes.pictures import feature_pictures
from dalsegno.families.speech.recipes.tuning import Tuning, starting_encoder
from dalsegno.media.samples import Sample

logger = logging.getLogger(__name__)


class Hubert(Tuning):
    config: HubertConfig
    model: UnitPredictor

    def __init__(self, config: HubertConfig, facts: Facts) -> None:
        super().__init__(config, facts)
        self.model = UnitPredictor(self.with_dropout(UnitsConfig(**facts["model"])))
        self.prepare_backbone()
        self.mfcc = Mfcc()
        self.teacher: Frozen[Backbone] | None = None
        if "teacher" in facts:
            layout = HeadedConfig(encoder=facts["teacher"]).encoder
            network = encoder_class(layout).rebuild(layout, {})
            network.last_state = facts["layer"]
            self.teacher = Frozen(network)

    @classmethod
    def survey(cls, config: HubertConfig, origin: Model | None) -> Facts:
        task, facts, width = config.task, {}, Mfcc.WIDTH
        encoder = starting_encoder(origin, config)
        name = config.teacher.name
        source = None if task.targets == "mfcc" else load_model(Path(name)) if name else origin
        if source is not None:
            teacher = as_speech_model(source).bare_encoder()
            last = len(teacher.state_widths) - 1
            layer = (last + 1) // 2 if config.teacher.layer is None else config.teacher.layer
            if layer > last:
                raise InputError(
                    f"{source.location} has no state {layer}",
                    remedy=f"Set teacher.layer from 0 to {last}.",
                )
            layout, width = teacher.config.model_dump(mode="json"), teacher.state_widths[layer]
            facts = {"teacher": layout, "teacher_name": source.location, "layer": layer}
        elif task.targets == "layer" or config.teacher.layer is not None:
            raise InputError(
                "there is no model whose layer could be clustered",
                remedy="Pass --from or teacher.name, and leave task.targets at auto.",
            )
        model = UnitsConfig(
            encoder=encoder, units=task.units, target_width=width, width=task.head_width
        )
        return {"model": model.model_dump(mode="json"), **facts}

    def frozen_weights(self, name: str) -> Mapping[str, Tensor]:
        place = Path(self.config.teacher.name or self.facts["teacher_name"])
        if is_gone(place):
            raise InputError(
                "it is missing, and the run's units come from its layer",
                path=place,
                remedy="Set teacher.name to where that model is now.",
            )
        return as_speech_model(load_model(place)).bare_encoder().state_dict()

    def initialize(self, source: Source) -> None:
        """Fit k-means to examples drawn at random."""
        task, rng = self.config.task, keyed_rng(self.config.train.seed, "units")
        frames, seconds = [], 0.0
        most = min(len(source), int(task.clustered_seconds * 10) + 1)  # few clips are under 0.1 s
        for index in rng.choice(len(source), most, replace=False).tolist():
            waveform = source.example(index, rng).inputs.to(self.model.device)
            frames.append(self._targets(waveform[None], [len(waveform)])[0].cpu())
            if (seconds := seconds + len(waveform) / SAMPLE_RATE) >= task.clustered_seconds:
                break
        vectors = torch.cat(frames)
        if len(vectors) < task.units:
            raise InputError(
                f"its {len(vectors)} frames are too few for {task.units} units",
                path=self.config.data.path,
                remedy="Add audio, or lower task.units.",
            )
        self.model.head.centroids.copy_(k_means(vectors, task.units))
        what = "MFCCs" if self.teacher is None else f"state {self.facts['layer']}"
        logger.info("Clustered %.0f s of %s into %d units.", seconds, what, task.units)

    def data(self, split: Split) -> Crops | None:
        return open_crops(self.config, split, long_enough, corruption=self.span_masks)

    def counts(self, batch: Batch) -> Mapping[str, float]:
        frames = sum(map(self.model.frames, batch.lengths))
        return {"masked": float(_selected(batch).sum()), "frames": frames}

    def forward(self, batch: Batch, phase: str, step: Step) -> Loss:
        return self._predict(batch)[0]

    def validate(self, batch: Batch, step: Step) -> Tally:
        (loss, _, units), tally = self._predict(batch), Tally()
        tally.add_loss(loss, step.counts)
        scored = units.cpu()[_selected(batch).cpu()]
        tally.add_sum("units", torch.bincount(scored, minlength=self.config.task.units))
        return tally

    def summarize(self, tally: Tally) -> dict[str, float]:
        """The commonest unit's share is the accuracy of a model that hears nothing."""
        counts = tally.sum("units")
        return {**tally.means(), "commonest_share": float(counts.max() / counts.sum())}

    def samples(self, batch: Batch) -> Iterable[Sample]:
        _, logits, units = self._predict(batch)
        true = nn.functional.one_hot(units, logits.shape[-1]).float()
        panels = {
            "units": true,
            "masked frames": _selected(batch)[..., None].expand_as(true),
            "predicted": logits.softmax(-1),
        }
        return feature_pictures(panels, [self.model.frames(each) for each in batch.lengths])

    def _predict(self, batch: Batch) -> tuple[Loss, Tensor, Tensor]:
        """The loss, (batch, frames, units) logits, and the true units."""
        masked = _selected(batch)
        units = self.model.head.units(self._targets(batch.inputs, batch.lengths))
        encoded = self.model.run(batch.inputs, batch.lengths, masked)
        logits = self.model.head(encoded.output[:, : masked.shape[1]]).float()
        errors = nn.functional.cross_entropy(
            logits.flatten(0, 1), units.flatten(), reduction="none"
        )
        loss = {
            "cross_entropy": Term((errors * masked.flatten()).sum(), per="masked"),
            "accuracy": Term(((logits.argmax(-1) == units) & masked).sum(), 0, "masked"),
        }
        if (weight := self.config.task.convolution_penalty) and encoded.convolved is not None:
            squares = encoded.convolved.float().square().mean(-1)  # zero where it is padded
            loss["convolution_penalty"] = Term(squares.sum(), weight, "frames")
        return loss, logits, units

    @torch.no_grad()
    def _targets(self, waveforms: Tensor, lengths: list[int]) -> Tensor:
        """(batch, frames, width) in fp32: what is clustered, at the model's frames."""
        with torch.autocast(waveforms.device.type, enabled=False):
            if self.teacher is None:
                rows = zip(waveforms, lengths, strict=True)
                alone = [self.mfcc(row[:length]) for row, length in rows]
                vectors, hop = pad_sequence(alone, batch_first=True), HOP
                counts = [len(each) for each in alone]
            else:
                teacher = self.teacher.network
                vectors = teacher.run(waveforms, lengths).states[self.facts["layer"]]
                hop, counts = teacher.hop, [teacher.frames(length) for length in lengths]
        device = waveforms.device
        places = (
            torch.arange(self.model.frames(max(lengths)), device=device) * self.model.hop // hop
        )
        places = torch.minimum(places, torch.tensor(counts, device=device)[:, None] - 1)
        return vectors[torch.arange(len(lengths), device=device)[:, None], places]


def _selected(batch: Batch) -> Tensor:
    assert batch.selected is not None
    return batch.selected
