"""Resuming another tool's checkpoint goes on at its step, with its settings and its moments."""

import argparse
import json

import pytest
import safetensors.torch
import torch

import dalsegno
from dalsegno.runs.checkpoint import Checkpoint
from dalsegno.runs.folder import RunFolder
from tests.compat.helpers import includes, kill, write
from tests.helpers import assert_same_result, rows_with
from tests.importing import plain_codecs
from tests.importing.common import Parts
from tests.importing.test_amphion import HEARD, TEACHER, save_checkpoint
from tests.importing.test_image import save_dalle
from tests.importing.test_s3prl import apc_states

QUIET = "--set validate.samples_every=null --set log.every=1 --set checkpoint.keep=9 --json"


def adam_state(*groups, lr=1e-3):
    """Torch's own, after 7 updates. Each moment shows which weight it belongs to."""
    optimizer = torch.optim.Adam([{"params": list(group)} for group in groups], lr)
    for group in optimizer.param_groups:
        for each in group["params"]:
            moments = {"exp_avg": 2 * each.detach(), "exp_avg_sq": each.detach().square()}
            optimizer.state[each] = {"step": torch.tensor(7.0), **moments}
    return optimizer.state_dict()


def assert_has_the_moments(model, moments, prefix=""):
    trained = {name: each for name, each in model.named_parameters() if each.requires_grad}
    assert len(moments) == 3 * len(trained)
    for name, weight in trained.items():
        torch.testing.assert_close(moments[f"{prefix}{name}/exp_avg"], 2 * weight)
        torch.testing.assert_close(moments[f"{prefix}{name}/exp_avg_sq"], weight.square())
        assert moments[f"{prefix}{name}/step"] == 7


def assert_imports_the_moments(file, out, overrides=(), **options):
    dalsegno.import_weights(
        file, out=out, overrides=[*overrides, "train.take_over=true"], **options
    )
    moments = safetensors.torch.load_file(out / "optimizer.safetensors")
    assert_has_the_moments(dalsegno.load(out), moments)


@pytest.mark.parametrize("kind", ["Vqvae", "EmaVqvae", "RepCoco"])
def test_the_moments_of_amphions_tokenizers(tmp_path, kind):
    sizes = {"whisper": HEARD, "chromagram": 24} if kind == "RepCoco" else {"width": HEARD}
    network = save_checkpoint(getattr(plain_codecs, kind)(**sizes), tmp_path)
    torch.save(adam_state(network.parameters()), tmp_path / "optimizer.bin")
    assert_imports_the_moments(
        tmp_path, tmp_path / "out", TEACHER, statistics=tmp_path / "stats.pt"
    )


def test_the_moments_of_facodec(tmp_path):
    parts = dict(plain_codecs.FaCodec().named_children())
    content = {
        "net": {name: part.state_dict() for name, part in parts.items()},
        "optimizer": [(name, adam_state(part.parameters())) for name, part in parts.items()],
    }
    torch.save(content, tmp_path / "facodec.pth")
    assert_imports_the_moments(tmp_path / "facodec.pth", tmp_path / "out")


def test_an_optimizer_of_another_model_is_left_out(cli, tmp_path):
    network, states = apc_states()
    torch.save({**states, "Optimizer": adam_state([*network.parameters()][::-1])}, "states.ckpt")
    assert "does not fit" in cli("import", "states.ckpt", "--out=out", "train.take_over=true").err
    assert not safetensors.torch.load_file("out/optimizer.safetensors")


@pytest.mark.slow
def test_s3prl_goes_on_from_the_checkpoint_alone(compat, native, tmp_path, sample_data):
    network, states = apc_states()
    runner = {
        "runner": {"total_steps": 10, "n_epochs": -1},
        "optimizer": {"name": "Adam", "lr": 0.004},
        "scheduler": {"name": "linear_schedule_with_warmup", "num_warmup_steps": 0},
    }
    states |= {"Step": 6, "Config": runner, "Optimizer": adam_state(network.parameters())}
    (tmp_path / "exp").mkdir()
    torch.save({**states, "Args": argparse.Namespace(upstream="apc", seed=5)}, "exp/states-7.ckpt")
    write(tmp_path / "exp/config_runner.yaml", {"optimizer": {"lr": 1}})  # before -o changed it
    line = f"s3prl -e exp --size tiny --data {sample_data('speech/apc')} {QUIET}"
    includes(native(line.removesuffix("--json")), {"train.seed": 5, "model.width": 16})

    compat(f"{line} --out unbroken")
    rates = {row["step"]: row["lr"] for row in rows_with(tmp_path / "unbroken", "loss")}
    assert rates == pytest.approx({8: 0.004 * 0.2, 9: 0.004 * 0.1, 10: 0})
    start = RunFolder(tmp_path / "unbroken").checkpoint_path(7)
    moments = Checkpoint.open(start).tensors("training")
    assert_has_the_moments(dalsegno.load(start), moments, "optimizer/model/model.")

    assert "have already had 7" in compat(f"{line} -o config.runner.total_steps=3", status=2).err
    kill(f"{line} --set checkpoint.every=1", start=7, step=9, folder=tmp_path / "exp/dalsegno")
    assert "Continuing from step 8" in compat(line).err
    assert_same_result(tmp_path / "exp/dalsegno", tmp_path / "unbroken")


def test_s3prls_own_checkpoint(compat, real_data, tmp_path, sample_data):
    file = real_data("../golden/s3prl-tera") / "states-2.ckpt"
    (tmp_path / file.name).write_bytes(file.read_bytes())
    data = f"--data {sample_data('speech/tera')} --set data.shortest_seconds=0.1"
    result = compat(f"s3prl -e {file.name} {data} {QUIET}")
    assert "moments for 34 of 34 tensors" in result.err
    run = RunFolder(tmp_path / result.json["run"])
    includes(run.read_record().config, {"preset": "speech/tera", "optim.model.lr": 0.02})
    assert [row["step"] for row in rows_with(run.path, "loss")] == [3]


@pytest.mark.slow
def test_dalle_trains_the_remaining_epochs_at_its_rate(compat, tmp_path, sample_data):
    network, file = save_dalle(tmp_path)
    trained = [
        each for name, each in Parts(model=network).named_parameters() if ".vae." not in name
    ]
    groups = ([each for each in trained if (each.ndim == 1) == flat] for flat in (False, True))
    torch.save({**torch.load(file), "opt_state": adam_state(*groups, lr=0.0025)}, file)
    line = f"dalle --input-folder {sample_data('image/dalle')} --truncate-captions --batch-size 18"
    line += " --epochs 3 --learning-rate 0.01 --lr-scheduler ReduceLROnPlateau --bpe-path bpe.txt"
    compat(f"{line} --pretrained-checkpoint {file} --set data.workers=0 --out run {QUIET}")
    rows = rows_with(tmp_path / "run", "loss")
    assert {row["step"]: row["lr"] for row in rows} == {5: 0.0025, 6: 0.0025}
    start = RunFolder(tmp_path / "run").checkpoint_path(4)
    moments = Checkpoint.open(start).tensors("training")
    assert_has_the_moments(dalsegno.load(start), moments, "optimizer/model/model.")


def test_dalle_keeps_the_loss_weight_that_it_was_begun_with(compat, tmp_path):
    file = save_dalle(tmp_path, loss_img_weight=3)[1]
    result = compat(f"dalle --pretrained-checkpoint {file} --loss-img-weight 7 --print --json")
    includes(result.json, {"task.image_weight": 3})
    assert "the checkpoint's loss_img_weight is used: 3" in result.err


def test_amphion_resumes_repcoco_at_its_step_and_epoch(compat, tmp_path, sample_data):
    (folder := tmp_path / "exp/checkpoint/epoch-0002_step-0000050_loss-2.4").mkdir(parents=True)
    save_checkpoint(plain_codecs.RepCoco(whisper=HEARD), folder)
    coco = {"coco_type": "content", "whisper_stats_path": str(folder / "stats.pt")}
    train = {"max_epoch": 3, "batch_size": 8}
    write(
        tmp_path / "c.json",
        json.dumps({"model_type": "RepCoco", "model": {"coco": coco}, "train": train}),
    )
    settings = " ".join(f"--set {each}" for each in [*TEACHER, "data.workers=0"])
    line = f"amphion --config c.json --exp_name exp --resume --data {sample_data('codec/vqvae')}"
    assert "no optimizer state" in compat(f"{line} {settings} {QUIET}").err
    assert [row["step"] for row in rows_with(tmp_path / "exp/dalsegno", "loss")] == [51, 52]
