"""Builds motion recipes without a run."""

import torch

from dalsegno.engine.building import build_recipe, survey
from dalsegno.engine.prepare.job import resolve_settings
from dalsegno.families.motion.config.actor import Body
from dalsegno.families.motion.data.windows import Batch
from dalsegno.media.motion.smpl import smpl_skeleton
from dalsegno.nn.transformer import length_mask

SMPL_BODY = Body(skeleton=smpl_skeleton(), unit_metres=1, up_axis="-y")


def recipe_for_data(data, *overrides, preset="motion/actor"):
    settings = resolve_settings(preset, data=data, size="tiny", overrides=overrides)
    facts = survey(settings.recipe_class, settings.config, None)
    return build_recipe(settings.recipe_class, settings.config, facts)


def recipe_for_smpl(*overrides, size="tiny"):
    """With HumanAct12's shapes: 150 features and 12 actions, and ACTOR's Gaussian prior."""
    overrides = ("model.prior_width=0", *overrides)
    settings = resolve_settings("motion/actor", size=size, overrides=overrides)
    facts = {"body": SMPL_BODY.model_dump(), "actions": [f"action {each}" for each in range(12)]}
    return build_recipe(settings.recipe_class, settings.config, facts)


def random_batch(width, lengths):
    generator = torch.Generator().manual_seed(0)
    valid = length_mask(torch.tensor(lengths), max(lengths))
    features = torch.randn(*valid.shape, width, generator=generator) * valid[..., None]
    return Batch(features, torch.arange(len(lengths)) % 12, valid)
