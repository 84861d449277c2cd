import numpy as np
import pytest
import torch
from torch.optim import lr_scheduler

from dalsegno.config.optimizer import OptimizerConfig
from dalsegno.engine.optim.group import ParameterGroup
from dalsegno.engine.optim.schedules import learning_rate, note_score
from dalsegno.errors import InputError
from dalsegno.runs.progress import GroupProgress
from dalsegno.runs.record import Timeline
from tests.helpers import checkpoint_weights


def rates(steps, *, steps_per_epoch=10, horizon=100, **schedule):
    config = OptimizerConfig(lr=1.0, schedule=schedule)
    timeline = Timeline(steps_per_epoch=steps_per_epoch, total_steps=horizon, horizon=horizon)
    return [learning_rate(config, timeline, step) for step in steps]


def plain_optimizer():
    return torch.optim.SGD([torch.zeros(1)], lr=1.0)


@pytest.mark.parametrize(
    ("schedule", "reference"),
    [
        ({"name": "exponential", "gamma": 0.9}, lambda o: lr_scheduler.ExponentialLR(o, 0.9)),
        (
            {"name": "multi_step", "milestones": [30, "6 epochs", "90%"], "gamma": 0.1},
            lambda o: lr_scheduler.MultiStepLR(o, [30, 60, 90], 0.1),
        ),
        (
            {"name": "one_cycle"},
            lambda o: lr_scheduler.OneCycleLR(o, 1.0, 100, cycle_momentum=False),
        ),
        ({"name": "cosine"}, lambda o: lr_scheduler.CosineAnnealingLR(o, 100)),
        (
            {"name": "cosine", "period": "1 epoch", "period_growth": 2, "min_lr": 0.01},
            lambda o: lr_scheduler.CosineAnnealingWarmRestarts(o, 10, 2, 0.01),
        ),
        (
            {"name": "cyclic", "period": 20, "min_lr": 0.01},
            lambda o: lr_scheduler.CyclicLR(o, 0.01, 1, 10, mode="triangular2"),
        ),
    ],
)
def test_schedules_equal_torchs(schedule, reference):
    optimizer = plain_optimizer()
    scheduler = reference(optimizer)
    for rate in rates(range(100), **schedule):
        assert rate == pytest.approx(scheduler.get_last_lr()[0])
        optimizer.step()
        scheduler.step()


def test_the_plateau_equals_torchs():
    optimizer = plain_optimizer()
    reference = lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=2, cooldown=3, eps=0)
    schedule = OptimizerConfig(schedule={"patience": 2, "cooldown": 3}).schedule
    progress = GroupProgress()
    for score in np.random.default_rng(0).uniform(1, 2, 60) * np.linspace(2, 1, 60):
        reference.step(score)
        note_score(schedule, progress, score)
        assert progress.plateau_factor == optimizer.param_groups[0]["lr"]
    assert progress.plateau_factor < 0.1


def test_linear_peaks_at_the_end_of_warm_up_and_ends_at_zero():
    found = rates(range(100), name="linear", warmup="7%")
    assert (found[0], found[6], found[-1]) == (1 / 7, 1, 0)
    assert found[49] == pytest.approx(0.5 / 0.93)


def test_inverse_square_root():
    assert rates([4_999, 39_999], name="inverse_sqrt", warmup=10_000) == [0.5, 0.5]


def test_a_rate_held_for_each_epoch():
    schedule = {"name": "multi_step", "warmup": "20%", "milestones": ["60%"], "gamma": 0.1}
    found = rates([0, 9, 1600, 4799, 4800], horizon=8000, per_epoch=True, **schedule)
    assert found == pytest.approx([1 / 161, 1 / 161, 1, 1, 0.1])


def stepped(gradients, **config):
    parameter = torch.nn.Parameter(torch.ones(gradients.shape[1:], dtype=torch.float64))
    group = ParameterGroup({"p": parameter}, OptimizerConfig(**config))
    for gradient in gradients:
        parameter.grad = torch.tensor(gradient)
        group.step(0.1)
    return parameter.detach().numpy()


def test_adan_equals_its_published_rule():
    gradients = np.random.default_rng(0).normal(size=(6, 4))
    theta, m, v, n, previous = np.ones(4), 0, 0, 0, gradients[0]
    for k, g in enumerate(gradients, start=1):
        m = 0.98 * m + 0.02 * g
        v = 0.92 * v + 0.08 * (g - previous)
        n = 0.99 * n + 0.01 * (g + 0.92 * (g - previous)) ** 2
        update = (m / (1 - 0.98**k) + 0.92 * v / (1 - 0.92**k)) / (
            np.sqrt(n / (1 - 0.99**k)) + 1e-8
        )
        theta, previous = (theta - 0.1 * update) / (1 + 0.1 * 0.5), g
    np.testing.assert_allclose(stepped(gradients, name="adan", weight_decay=0.5), theta)


def test_lions_first_step_moves_each_weight_by_the_rate():
    np.testing.assert_allclose(stepped(np.array([[3.0, -0.01, 0]]), name="lion"), [0.9, 1.1, 1])


def test_vectors_can_be_spared_from_decay():
    config = {"weight_decay": 1, "decay_vectors": False}
    assert stepped(np.zeros((1, 1)), **config) == 1
    assert stepped(np.zeros((1, 1, 1)), **config) == 0.9


def test_sgd_equals_its_rule():
    gradients = np.random.default_rng(0).normal(size=(5, 4))
    theta, velocity = np.ones(4), 0
    for g in gradients:
        velocity = 0.9 * velocity + g + 0.5 * theta
        theta = theta - 0.1 * velocity
    np.testing.assert_allclose(
        stepped(gradients, name="sgd", momentum=0.9, weight_decay=0.5), theta
    )


def moves_in_one_step(train, name, *overrides):
    """Lion moves every weight by its rate."""
    settings = ["train.steps=1", "optim.model.name=lion", "optim.model.lr=0.01"]
    run = train(name, *settings, "optim.model.schedule={name: constant, warmup: 0}", *overrides)
    before, after = checkpoint_weights(run, 0), checkpoint_weights(run, 1)
    return {key: (after[key] - before[key]).abs().median().item() / 0.01 for key in before}


def test_rates_by_name_and_by_layer(train):
    moves = moves_in_one_step(
        train, "a", "optim.model.lr_scale={'*.bias': 2, head: 3}", "optim.model.layer_decay=0.5"
    )
    expected = {
        "model.input.weight": 1 / 16,
        "model.layers.0.linear.weight": 1 / 8,
        "model.layers.2.linear.weight": 1 / 2,
        "model.layers.2.linear.bias": 1,
        "model.head.weight": 3,
        "model.head.bias": 3,
    }
    assert {name: moves[name] for name in expected} == pytest.approx(expected, rel=1e-2)


def test_a_rate_for_a_part_that_is_not_there(train):
    with pytest.raises(InputError, match=r"(?s)names 'haed'.*Did you mean head"):
        train("a", "optim.model.lr_scale={haed: 3}")
