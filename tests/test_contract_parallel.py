"""One preset of each recipe, on two processes and with each strategy that it allows."""

import pytest
import torch

import dalsegno
from dalsegno.config.presets import preset_layer
from dalsegno.engine.building import rebuild_recipe
from dalsegno.runs.folder import RunFolder
from tests import processes
from tests.helpers import assert_same_result, rows_with

ONE_FOR_EACH_RECIPE = {
    preset_layer(name, "tiny").values["recipe"]: name
    for name in reversed(dalsegno.presets()["presets"])
}


@pytest.mark.slow
@pytest.mark.parametrize("preset", sorted(ONE_FOR_EACH_RECIPE.values()))
def test_two_processes_learn_what_one_does(preset, sample_data, tmp_path):
    micro_batch_size = dalsegno.presets(preset, size="tiny")["train"]["batch_size"] // 2
    common = {"train.steps": 3, "train.micro_batch_size": micro_batch_size, "log.every": 1}
    common |= {"train.threads": 1, "validate.samples_every": None, "log.level": "error"}

    def job(name, key, value):
        place = {"data": sample_data(preset), "out": tmp_path / name}
        return {"target": preset, "size": "tiny", **place, "overrides": {**common, key: value}}

    dalsegno.train(**job("alone", "train.strategy", "replicate"))
    record = RunFolder(tmp_path / "alone").read_record()
    recipe = rebuild_recipe(record.config, record.facts, trust_code=False).train()
    norms = (each for each in recipe.modules() if getattr(each, "track_running_stats", False))
    has_batch_statistics = any(norm.training for norm in norms)

    jobs = [job(name, "train.strategy", name) for name in ("replicate", "fsdp")]
    if not has_batch_statistics:
        jobs.append(job("ordered", "train.reduction", "ordered"))
    processes.run(*jobs, ranks=2)

    def losses(name):
        return torch.tensor([row["loss"] for row in rows_with(tmp_path / name, "loss")])

    for name in ("replicate", "fsdp"):
        torch.testing.assert_close(losses(name), losses("alone"), rtol=1e-4, atol=1e-5)
    if not has_batch_statistics:
        dalsegno.train(**job("ordered-alone", "train.reduction", "ordered"))
        assert_same_result(tmp_path / "ordered", tmp_path / "ordered-alone")
