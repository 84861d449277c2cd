"""Trains the VQGAN: reconstruction, perceptual, codebook and adversarial losses."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import cast

import torch
from torch import Tensor, nn

from dalsegno.data.corpus import open_corpus
from dalsegno.data.splits import Split
from dalsegno.engine.contract.loss import Loss, Tally, Term
from dalsegno.engine.contract.model import Model
from dalsegno.engine.contract.modules import Frozen
from dalsegno.engine.contract.recipe import Facts, Recipe
from dalsegno.engine.contract.source import Source
from dalsegno.engine.contract.step import Step
from dalsegno.families.image.config.vqgan import AugmentConfig, TrainVqganConfig
from dalsegno.families.image.data.noise import Noise, Unmade, random_integers
from dalsegno.families.image.data.pictures import PICTURES, Pictures, read_view
from dalsegno.families.image.evaluate import quality as evaluate
from dalsegno.families.image.models.vqgan import Reconstruction, Vqgan, to_pixels, to_signal
from dalsegno.families.image.networks.autoencoder import repeated_blocks
from dalsegno.families.image.networks.discriminator import PatchDiscriminator
from dalsegno.media.images.files import contact_sheet
from dalsegno.media.samples import Picture, Sample
from dalsegno.nn.quantizers import Quantized, code_histogram, codebook_health, health_terms
from dalsegno.pretrained.vision import FeatureNetwork, load_network, network_layout
from dalsegno.runs.record import Metrics, Monitor

_LARGEST_RATIO = 1e4
_SAMPLES = 8


class TrainVqgan(Recipe):
    config: TrainVqganConfig
    model: Vqgan
    monitor = Monitor(metric="psnr", direction="max")

    def __init__(self, config: TrainVqganConfig, facts: Facts) -> None:
        super().__init__(config, facts)
        self._noise = partial(_noise_pictures, config.model.picture_size)
        self.model = Vqgan(config.model)
        self.discriminator = PatchDiscriminator(config.discriminator)
        self.perceptual = None
        if config.task.perceptual_weight:
            layout = facts.get("perceptual") or network_layout(str(config.task.perceptual_network))
            self.perceptual = Frozen(FeatureNetwork(layout))

    @classmethod
    def survey(cls, config: TrainVqganConfig, origin: Model | None) -> Facts:
        if not config.task.perceptual_weight:
            return {}
        return {"perceptual": network_layout(str(config.task.perceptual_network))}

    def frozen_weights(self, name: str) -> Mapping[str, Tensor]:
        network = load_network(str(self.config.task.perceptual_network))
        return network.state_dict(prefix="pretrained.")

    def data(self, split: Split) -> Source | None:
        data = self.config.data
        if data.mode != "files":
            return Noise(data, self._noise) if split == "train" else None
        augment = self.config.augment if split == "train" else AugmentConfig()
        return Pictures(open_corpus(data, PICTURES, split), self.config.model.picture_size, augment)

    def parameter_groups(self) -> Mapping[str, Iterable[nn.Parameter]]:
        return {
            "discriminator": self.discriminator.parameters(),
            "generator": self.model.parameters(),
        }

    def phases(self, step: Step) -> Sequence[str]:
        is_adversarial = self.config.task.adversarial_weight and step.reached(
            self.config.discriminator.start
        )
        return ("discriminator", "generator") if is_adversarial else ("generator",)

    def forward(self, batch: Tensor | Unmade, phase: str, step: Step) -> Loss:
        if isinstance(batch, Unmade):
            batch = cast(Tensor, batch.make(self._noise, self.model.device))
        targets = to_signal(batch)
        output = step.shared(self.model, targets)
        if phase == "discriminator":
            return self._hinge_loss(output.pictures.detach(), targets)
        if "discriminator" in self.phases(step):
            loss = self._balanced_loss(output, targets)
        else:
            loss = self._reconstruction_loss(output.pictures, targets)
        health = health_terms(self.model, len(targets))
        return {**loss, **self._quantizer_loss(output.quantized), **health}

    def validate(self, batch: Tensor, step: Step) -> Tally:
        """Without the adversarial term, so that losses compare over the whole run."""
        targets = to_signal(batch)
        output = self.model(targets)
        tally = Tally()
        tally.add_loss(self._reconstruction_loss(output.pictures, targets), step.counts)
        tally.add_loss(self._quantizer_loss(output.quantized), step.counts)
        tally.collect("errors", evaluate.squared_errors(to_pixels(output.pictures), batch))
        codes = output.quantized.codes[..., None]
        tally.add_sum("codes", code_histogram(codes, self.config.model.codebook_size))
        return tally

    def summarize(self, tally: Tally) -> dict[str, float]:
        errors = tally.collected("errors").double()
        return {
            **tally.means(),
            "psnr": float(evaluate.psnr(errors).mean()),
            "pooled_psnr": float(evaluate.psnr(errors.mean())),
            **codebook_health(tally.sum("codes")),
        }

    def evaluate(self, source: Pictures) -> Metrics:
        config, device = self.config.evaluate, self.model.device
        if config.feature_network is None or self.config.data.mode != "files":
            return {}
        distances = evaluate.FeatureDistances(config.feature_network, device)
        read = partial(read_view, size=self.config.model.picture_size)
        for batch in evaluate.chosen_batches(source, config, read):
            pixels = torch.stack(batch).to(device)
            distances.add(pixels, self._reconstruct(pixels))
        return distances.metrics()

    def samples(self, batch: Tensor) -> Iterable[Sample]:
        if self.config.data.mode != "files":
            return []
        pixels = batch[:_SAMPLES]
        rows = {"original": pixels, "reconstructed": self._reconstruct(pixels)}
        sheet = contact_sheet([(label, list(rows[label].cpu().numpy())) for label in rows])
        return [Picture("reconstructions", sheet)]

    def blocks(self) -> Sequence[nn.Module]:
        return list(repeated_blocks(self.model))

    def _reconstruct(self, pixels: Tensor) -> Tensor:
        return to_pixels(self.model(to_signal(pixels)).pictures)

    def _reconstruction_loss(self, pictures: Tensor, targets: Tensor) -> dict[str, Term]:
        task = self.config.task
        errors = pictures.float() - targets
        loss = {
            "absolute_error": Term(_sum_of_means(errors.abs()), task.absolute_weight),
            "squared_error": Term(_sum_of_means(errors.square()), task.squared_weight),
        }
        if self.perceptual is not None:
            distances = self.perceptual(pictures, targets)
            loss["perceptual"] = Term(distances.sum(), task.perceptual_weight)
        return loss

    def _quantizer_loss(self, quantized: Quantized) -> dict[str, Term]:
        task, cells = self.config.task, self.config.model.grid_size**2
        return {
            "commitment": Term(quantized.commitment / cells, task.commitment_weight),
            "codebook": Term(quantized.codebook_loss / cells, task.codebook_weight),
        }

    def _hinge_loss(self, pictures: Tensor, targets: Tensor) -> Loss:
        real, fake = self.discriminator(targets), self.discriminator(pictures)
        return {
            "hinge_real": Term(_sum_of_means((1 - real).relu()), 0.5),
            "hinge_fake": Term(_sum_of_means((1 + fake).relu()), 0.5),
        }

    def _balanced_loss(self, output: Reconstruction, targets: Tensor) -> dict[str, Term]:
        """Reconstruction, plus the adversarial loss scaled to a set share of its gradient.

        The weight needs both gradients at the pictures. They are then handed on to the decoder,
        which spares the perceptual network and the discriminator a second backward pass.
        """
        pictures = output.pictures.detach().float().requires_grad_()
        loss = self._reconstruction_loss(pictures, targets)
        reconstruction = torch.stack([term.weight * term.total for term in loss.values()]).sum()
        adversarial = -_sum_of_means(self.discriminator(pictures))
        with torch.autocast(pictures.device.type, enabled=False):
            gradients = [_gradient(total, pictures) for total in (reconstruction, adversarial)]
            features = output.features.detach()
            reconstruction_norm, adversarial_norm = (
                self.model.decoder.last_layer_gradient(features, each).norm() / len(pictures)
                for each in gradients
            )
        ratio = (reconstruction_norm / (adversarial_norm + 1e-4)).clamp(max=_LARGEST_RATIO)
        weight = self.config.task.adversarial_weight * ratio
        carrier = (output.pictures * (gradients[0] + weight * gradients[1])).sum()
        return {
            **{name: term._replace(total=term.total.detach()) for name, term in loss.items()},
            # The carrier adds nothing to the value, and all of the gradient.
            "adversarial": Term(weight * adversarial.detach() + (carrier - carrier.detach())),
            "adaptive_weight": Term(weight * len(pictures), weight=0),
        }


def _sum_of_means(values: Tensor) -> Tensor:
    """The sum over examples of each one's mean."""
    return values.float().sum() / values[0].numel()


def _gradient(total: Tensor, pictures: Tensor) -> Tensor:
    # A mean over all pixels has gradients that would vanish in fp16.
    scale = pictures[0].numel() ** 0.5
    return torch.autograd.grad(total * scale, pictures)[0] / scale


def _noise_pictures(size: int, count: int, generator: torch.Generator) -> Tensor:
    return random_integers(256, (count, size, size, 3), generator, torch.uint8)
