"""ACTOR's training: a conditional VAE over whole windows of motion."""

import logging
from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor, nn

from dalsegno.data.splits import Split
from dalsegno.engine import Facts, Loss, Model, Recipe, Source, Step, Term
from dalsegno.engine.contract.modules import Frozen
from dalsegno.engine.randomness import keyed_rng
from dalsegno.errors import InputError
from dalsegno.families.motion.config.actor import ActorConfig, MotionRunConfig
from dalsegno.families.motion.data.body import choose_body
from dalsegno.families.motion.data.clips import ClipReader
from dalsegno.families.motion.data.listing import ACTION_COLUMNS, LAYOUT, alike_actions
from dalsegno.families.motion.data.windows import Batch, Windows, without_short_clips
from dalsegno.families.motion.evaluate.protocol import score_model
from dalsegno.families.motion.models.actor import Actor
from dalsegno.families.motion.models.render import animate
from dalsegno.families.motion.networks.skinning import SkinnedMesh
from dalsegno.families.motion.networks.transformer import DecoderLayer
from dalsegno.media.motion.smpl import read_smpl_mesh
from dalsegno.media.samples import Sample
from dalsegno.nn.transformer import TransformerLayer
from dalsegno.runs.changes import unchangeable
from dalsegno.runs.record import Metrics

logger = logging.getLogger(__name__)

_MEASURED_WINDOWS = 512
_SMALLEST_SCALE = 0.1  # so that the noise of joints that hardly move is not amplified
_PRIOR_WEIGHT = 0.01  # Adam ignores its scale; this keeps it from ruling the loss and the clipping
_SAMPLED_ACTIONS = 8
_SAMPLE_PIXELS = 160


class ActorRecipe(Recipe):
    config: MotionRunConfig
    model: Actor

    def __init__(self, config: MotionRunConfig, facts: Facts) -> None:
        super().__init__(config, facts)
        self.model = Actor(
            ActorConfig(
                **config.model.model_dump(),
                body=facts["body"],
                actions=facts["actions"],
                frames=config.data.frames,
                frame_range=config.data.frame_range,
            )
        )
        self.mesh = None
        if weight := config.task.vertex_weight:
            if "vertices" not in facts:
                raise unchangeable({"task.vertex_weight": (0, weight)})
            self.mesh = Frozen(SkinnedMesh(facts["vertices"]))

    @classmethod
    def survey(cls, config: MotionRunConfig, origin: Model | None) -> Facts:
        """The body and the actions: those of the `--from` model, as far as they serve."""
        data, frame_rate = config.data, config.model.pose.frame_rate
        mesh = (
            {"vertices": len(_read_mesh(config)["template"])} if config.task.vertex_weight else {}
        )
        earlier = origin.config if isinstance(origin, Actor) else None
        if earlier is None or data.skeleton or data.unit_metres or data.up_axis:
            body = choose_body(data)
        else:
            body = earlier.body
        corpus = ClipReader(data, frame_rate, body).open("train")
        actions = without_short_clips(corpus, data, frame_rate).label_values(*ACTION_COLUMNS)
        if not actions:
            raise InputError("its clips have no actions", path=data.path, remedy=LAYOUT)
        for spellings in alike_actions(actions):
            names = " and ".join(map(repr, spellings))
            logger.warning("%s are different actions. If they are one, spell them alike.", names)
        if earlier is not None and set(actions) <= set(earlier.actions):
            actions = earlier.actions
        elif earlier is not None:
            logger.warning("The data has new actions, so the model learns its actions anew.")
        return {"body": body.model_dump(mode="json"), "actions": actions, **mesh}

    def frozen_weights(self, name: str) -> Mapping[str, Tensor]:
        return _read_mesh(self.config)

    def initialize(self, source: Source) -> None:
        if self.config.model.standardize:
            rng = keyed_rng(self.config.train.seed, "standardize")
            indices = rng.permutation(len(source))[:_MEASURED_WINDOWS]
            batch = source.collate([source.example(index, rng) for index in indices], rng)
            deviation, mean = torch.std_mean(batch.features[batch.valid], dim=0, correction=0)
            self.model.centre.copy_(mean)
            self.model.scale.copy_(deviation.clamp(min=_SMALLEST_SCALE))

    def data(self, split: Split) -> Windows | None:
        return Windows(self.config.data, self.model.config, split) or None

    def counts(self, batch: Batch) -> Mapping[str, float]:
        return {"frames": int(batch.valid.sum())}

    def forward(self, batch: Batch, phase: str, step: Step) -> Loss:
        task, codec, valid = self.config.task, self.model.codec, batch.valid
        output, mean, log_variance = self.model(*batch)
        # Zero padding is no rotation: put a pose there, or gradients would be NaN.
        output, target = (
            torch.where(valid[..., None], each, batch.features[:, :1])
            for each in (output, batch.features)
        )
        loss = {"pose": Term(_frame_errors(output - target, valid), task.pose_weight, "frames")}
        if task.joints_weight or task.velocity_weight:
            apart = codec.joint_positions(output) - codec.joint_positions(target)
            loss["joints"] = Term(_frame_errors(apart, valid), task.joints_weight, "frames")
        if task.velocity_weight:
            in_world = apart + codec.root_path(output - target)[:, :, None]
            drift = in_world.diff(dim=1) * codec.config.frame_rate
            errors = _frame_errors(drift, valid[:, 1:])
            loss["velocity"] = Term(errors, task.velocity_weight, "frames")
        if self.mesh is not None:
            made, real = (self.mesh(codec.joint_rotations(each)) for each in (output, target))
            loss["vertices"] = Term(_frame_errors(made - real, valid), task.vertex_weight, "frames")
        if self.model.prior is not None:
            total = self.model.prior.loss(mean, log_variance, batch.actions)
            loss["prior"] = Term(total, _PRIOR_WEIGHT)
        warmth = min((step.number + 1) / max(step.timeline.steps(task.kl_warmup), 1), 1)
        return {**loss, "kl": Term(kl_divergence(mean, log_variance), warmth * task.kl_weight)}

    def evaluate(self, source: Windows) -> Metrics:
        training, validation = self.data("train"), self.data("val")
        return score_model(self.model, source, training, validation, self.config.evaluate)

    def samples(self, batch: Batch) -> Iterator[Sample]:
        for action in self.model.actions[:_SAMPLED_ACTIONS]:
            (motion,) = self.model.generate(action)
            yield animate(motion, caption=action, pixels=_SAMPLE_PIXELS)

    def blocks(self) -> Sequence[nn.Module]:
        kinds = (TransformerLayer, DecoderLayer)
        return [module for module in self.model.modules() if isinstance(module, kinds)]


def kl_divergence(mean: Tensor, log_variance: Tensor) -> Tensor:
    """From the unit Gaussian, in nats, summed over clips and dimensions."""
    return 0.5 * (mean.square() + log_variance.exp() - 1 - log_variance).sum()


def _read_mesh(config: MotionRunConfig) -> dict[str, Tensor]:
    path = config.data.skeleton
    if path is None or path.suffix.lower() == ".bvh":
        remedy = "Name your file, as in data.skeleton=SMPL_NEUTRAL.pkl, or set the weight to 0."
        raise InputError("task.vertex_weight needs SMPL's mesh", remedy=remedy)
    return {name: torch.from_numpy(each) for name, each in read_smpl_mesh(path).items()}


def _frame_errors(difference: Tensor, valid: Tensor) -> Tensor:
    """Each real frame's mean squared error, summed."""
    return (difference.flatten(2).square().mean(-1) * valid).sum()
