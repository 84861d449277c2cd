import shutil

import pytest
import torch

import dalsegno
from dalsegno.families.motion.sample_data import ACTIONS
from dalsegno.media.motion.bvh import read_bvh, write_bvh
from dalsegno.runs.folder import RunFolder
from tests.helpers import rows_with

QUIET = {"validate.samples_every": None, "log.tensorboard": False}


def fine_tune(origin, data, out, **overrides):
    dalsegno.train(
        "motion/actor-durations",
        size="tiny",
        data=data,
        out=out,
        from_model=origin,
        overrides={**QUIET, **overrides},
    )
    return dalsegno.load(out)


def test_fine_tuning_adds_epochs_with_snapshots_and_each_epochs_losses(
    trained_actor, sample_data, tmp_path
):
    settings = {"train.epochs": 4, "checkpoint.keep_every": "1 epoch"}
    model = fine_tune(trained_actor, sample_data("motion/actor"), tmp_path, **settings)
    origin, epoch = dalsegno.load(trained_actor), model.provenance.timeline.steps_per_epoch
    assert (model.provenance.origin.epochs, model.provenance.epochs) == (
        origin.provenance.epochs,
        4,
    )
    assert (origin.config.frame_range, model.config.frame_range) == ((16, 16), (12, 24))
    ends = [epoch * number for number in range(1, 5)]
    assert set(ends) <= set(RunFolder(tmp_path).checkpoint_steps())
    rows = rows_with(tmp_path, "loss")
    assert [row["step"] for row in rows][-4:] == ends


def test_lions_first_step_moves_each_weight_by_the_rate(trained_actor, sample_data, tmp_path):
    lion = {"name": "lion", "lr": 1e-3, "weight_decay": 0}
    settings = {"train.steps": 1, "optim.model": lion}
    model = fine_tune(trained_actor, sample_data("motion/actor"), tmp_path, **settings)
    before, after = (
        torch.nn.utils.parameters_to_vector(each.parameters())
        for each in (dalsegno.load(trained_actor), model)
    )
    moves = (after - before).abs()
    assert (moves > 0).float().mean() > 0.85  # the decoder's queries and keys have no gradient
    assert (moves[moves > 0] - 1e-3).abs().max() < 1e-6


def test_fine_tuning_keeps_the_models_skeleton_and_actions(trained_actor, sample_data, tmp_path):
    walks = shutil.copytree(
        sample_data("motion/actor") / "test" / "walk", tmp_path / "data" / "walk"
    )
    for path in walks.iterdir():
        write_bvh(path, read_bvh(path).scaled(0.01))
    model = fine_tune(trained_actor, tmp_path / "data", tmp_path / "a", **{"train.steps": 0})
    assert model.actions == list(ACTIONS)
    origin = dalsegno.load(trained_actor)
    assert model.config.body == origin.config.body
    torch.testing.assert_close(model.state_dict(), origin.state_dict(), atol=0, rtol=0)

    walks.rename(walks.with_name("stroll"))
    model = fine_tune(trained_actor, tmp_path / "data", tmp_path / "b", **{"train.steps": 0})
    assert model.actions == ["stroll"]


@pytest.mark.parametrize(
    ("encoder", "decoder", "representation"),
    [("gru", "gru", "rotquat"), ("fc", "fc", "rotvec"), ("transformer", "gru", "xyz")],
)
def test_the_variants_learn_and_generate(encoder, decoder, representation, sample_data, tmp_path):
    model = {"encoder": encoder, "decoder": decoder, "pose": {"representation": representation}}
    overrides = {**QUIET, "model": model, "train.steps": 12}
    data = sample_data("motion/actor")
    dalsegno.train("motion/actor", size="tiny", data=data, out=tmp_path, overrides=overrides)
    losses = [row["loss"] for row in rows_with(tmp_path, "loss")]
    assert losses[-1] < 0.7 * losses[0]
    actor = dalsegno.load(tmp_path)
    (files,) = actor.save(actor.generate("wave"), tmp_path / "out", "wave", gif=False)
    assert len(read_bvh(files["bvh"])) == 16
