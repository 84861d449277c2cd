import pytest
import torch

from dalsegno.engine import Step
from dalsegno.families.motion.networks.prior import FlowPrior
from dalsegno.runs.record import Timeline
from tests.families.motion.building import random_batch, recipe_for_smpl


def test_an_untrained_flow_is_the_gaussian():
    noise = torch.randn(5, 3)
    assert torch.equal(FlowPrior(3, 8, 2)(noise, torch.zeros(5, dtype=torch.int64)), noise)


@pytest.mark.slow
def test_the_flow_learns_each_actions_ring_and_leaves_its_middle_empty():
    torch.manual_seed(0)
    prior, radii = FlowPrior(2, 48, 2), torch.tensor([1.0, 2.0])
    optimizer = torch.optim.Adam(prior.parameters(), 5e-3)
    for _ in range(500):
        actions, phases = torch.randint(2, (16,)), 2 * torch.pi * torch.rand(16)
        codes = radii[actions, None] * torch.stack([phases.cos(), phases.sin()], dim=1)
        optimizer.zero_grad()
        prior.loss(codes, torch.full_like(codes, -8), actions).backward()
        optimizer.step()
    actions = torch.arange(1000) % 2
    with torch.no_grad():
        made = prior(torch.randn(1000, 2), actions) / radii[actions, None]
    assert ((made.norm(dim=1) - 1).abs() < 0.4).float().mean() > 0.9  # a Gaussian gives 0.35
    assert made.mean(0).norm() < 0.3


def test_the_priors_loss_trains_nothing_else():
    recipe = recipe_for_smpl("model.prior_width=8")
    step = Step(0, Timeline(steps_per_epoch=1, total_steps=1, horizon=1))
    recipe(random_batch(150, [16, 9]), "model", step)["prior"].total.backward()
    reached = [name for name, each in recipe.model.named_parameters() if each.grad is not None]
    assert {name.partition(".")[0] for name in reached} == {"prior"}


@torch.no_grad()
def test_generating_decodes_the_codes_that_the_flow_gives():
    model = recipe_for_smpl("model.prior_width=8").model.eval()
    model.prior.output.bias.fill_(1)  # a steady flow, which moves every code by a quarter turn
    (made,) = model.generate("action 3")
    model.prior = None
    (expected,) = model.decode("action 3", model.latents(1) + torch.pi / 2)
    torch.testing.assert_close(made.positions(), expected.positions(), atol=1e-3, rtol=0)
