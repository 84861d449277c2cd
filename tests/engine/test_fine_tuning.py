import shutil

import pytest
import torch

import dalsegno
from dalsegno import InputError
from tests.helpers import (
    assert_same_result,
    checkpoint_weights,
    interrupted_after,
    rows_with,
)
from tests.recipes import GAN

KEEP_ALL = ["checkpoint.every=1", "checkpoint.keep=100"]


def moved_modules(run, first, last):
    before, after = checkpoint_weights(run, first), checkpoint_weights(run, last)
    return {name.split(".")[1] for name in before if not torch.equal(before[name], after[name])}


@pytest.mark.slow
def test_it_takes_weights_and_architecture_and_validates_first(train):
    origin = train("origin", "model.width=9")
    run = train("run", *KEEP_ALL, from_model=origin / "model", trust_code=True)
    torch.testing.assert_close(checkpoint_weights(run, 0), checkpoint_weights(origin, 12))
    first = rows_with(run, "step")[0]
    assert (first["step"], first["val/loss"]) == (0, dalsegno.status(origin)["metrics"]["loss"])
    assert dalsegno.load(run, trust_code=True).provenance.origin.step == 12


@pytest.mark.slow
def test_a_head_of_another_shape_starts_afresh(train, capsys):
    origin = train("origin")
    run = train("run", *KEEP_ALL, "task.outputs=2", from_model=origin, trust_code=True)
    assert "start afresh, wholly or in part: model.head." in capsys.readouterr().err
    name = "model.input.weight"
    assert torch.equal(checkpoint_weights(run, 0)[name], checkpoint_weights(origin, 12)[name])


@pytest.mark.slow
def test_a_run_brings_its_discriminator(train):
    origin = train("origin", config=GAN)
    run = train("run", *KEEP_ALL, config=GAN, from_model=origin, trust_code=True)
    torch.testing.assert_close(checkpoint_weights(run, 0), checkpoint_weights(origin, 12))


@pytest.mark.slow
def test_the_same_command_continues_with_the_origin_gone_but_not_with_another(train):
    origin, other = train("origin"), train("other", "train.seed=1")
    unbroken = train("unbroken", from_model=origin, trust_code=True)
    with interrupted_after(5):
        train("run", from_model=origin, trust_code=True)
    with pytest.raises(InputError, match="--from"):
        train("run", from_model=other, trust_code=True)
    shutil.rmtree(origin)
    assert_same_result(train("run", from_model=origin, trust_code=True), unbroken)


def test_frozen_modules_keep_weights_and_batch_statistics(train):
    keys = ["train.freeze=[layers.*]", "train.unfreeze_at={input: 1 epoch}"]
    run = train("run", *KEEP_ALL, *keys, "model.batch_norm=true", "optim.model.weight_decay=0.1")
    assert moved_modules(run, 0, 5) == {"head"}
    assert moved_modules(run, 5, 12) == {"head", "input"}


def test_gradual_unfreezing_starts_at_the_output(train):
    run = train("run", *KEEP_ALL, "train.unfreeze_every=4")
    assert moved_modules(run, 0, 4) == {"head"}
    assert moved_modules(run, 4, 8) == {"head", "layers"}
    assert moved_modules(run, 8, 9) == {"head", "layers", "input"}


def test_a_mistyped_module_is_refused_before_anything_is_written(train, tmp_path):
    with pytest.raises(InputError, match="Did you mean layers"):
        train("run", "train.freeze=[layer]")
    assert not (tmp_path / "run").exists()


def test_stored_code_is_imported_only_when_trusted(train, tmp_path):
    run = train("run")
    for use in (
        lambda: dalsegno.load(run),
        lambda: dalsegno.load(run / "checkpoints" / "step-000000012"),
        lambda: dalsegno.train(out=run),
        lambda: dalsegno.evaluate(run, data="."),
        lambda: dalsegno.export(run, out=tmp_path / "model", best=True),
    ):
        with pytest.raises(InputError, match="--trust-code"):
            use()
