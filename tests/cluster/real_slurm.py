"""Jobs under a real SLURM controller. It takes minutes, and so runs only when named:

apt-get install slurmctld slurmd slurm-client munge
pytest tests/cluster/real_slurm.py
"""

import time
from pathlib import Path

import pytest

import dalsegno
from dalsegno.config.yaml_files import dump_yaml
from tests import processes
from tests.cluster.slurm_daemons import running_slurm, why_not_here
from tests.helpers import assert_same_result, rows_with
from tests.recipes import REGRESSION, Regression

REQUEUES = 10


class Paced(Regression):
    """Slow for as long as a file lies beside its run, so that a test can catch it training."""

    def forward(self, batch, phase, step):
        if (Path(self.config.data.path) / "slow").exists():
            time.sleep(0.2)
        return super().forward(batch, phase, step)


@pytest.fixture(scope="module")
def slurm():
    if reason := why_not_here():
        pytest.skip(reason)
    with running_slurm() as cluster:
        assert cluster.addresses() == {"127.0.0.1"}
        yield cluster


@pytest.fixture
def arguments(tmp_path):
    config = {
        **REGRESSION,
        "recipe": "tests.cluster.real_slurm:Paced",
        "data": {"path": str(tmp_path)},
    }
    (tmp_path / "config.yaml").write_text(dump_yaml(config))
    return [tmp_path / "config.yaml", "--out", tmp_path / "run"]


def test_the_example_script_is_stopped_requeued_and_ends_as_if_unbroken(slurm, arguments, tmp_path):
    run, keys = tmp_path / "run", ["train.steps=400", "checkpoint.every=null", "log.every=1"]
    (tmp_path / "slow").touch()
    options = ["--parsable", "--ntasks-per-node=1", f"--output={tmp_path / 'output'}"]
    number = slurm("sbatch", *options, "examples/slurm.sh", *arguments, *keys).strip()

    def wait_for(condition):
        while not condition():
            state = slurm.job(number)["JobState"]
            assert state != "FAILED", (tmp_path / "output").read_text()
            if state == "PENDING":  # it would sit out two minutes
                time.sleep(2)
                slurm("scontrol", "update", f"JobId={number}", "StartTime=now", check=False)
            time.sleep(0.3)

    def stop_while_training(*command):
        rows, restarts = len(rows_with(run, "loss")), slurm.job(number)["Restarts"]
        wait_for(lambda: len(rows_with(run, "loss")) > rows + 1)
        slurm(*command)
        wait_for(lambda: slurm.job(number)["Restarts"] != restarts)
        assert dalsegno.status(run)["step"] == len(rows_with(run, "loss"))

    for _ in range(REQUEUES):
        stop_while_training("scancel", "--signal=USR1", number)  # as before the time limit
    stop_while_training("srun", "--partition=urgent", "--nodes=2", "--exclusive", "true")
    (tmp_path / "slow").unlink()
    wait_for(lambda: slurm.job(number)["JobState"] == "COMPLETED")

    log = (run / "train.log").read_text()
    assert (log.count("stopped by SIGUSR1"), log.count("stopped by SIGTERM")) == (REQUEUES, 1)
    unbroken = {"target": arguments[0], "out": tmp_path / "unbroken", "overrides": keys}
    processes.run(unbroken, ranks=2)
    assert_same_result(run, unbroken["out"])


@pytest.mark.parametrize(
    ("launch", "count"),
    [
        pytest.param(["srun", "--ntasks=3", "--nodes=2", "--gpus-per-task=1"], 3, id="uneven"),
        pytest.param(["salloc", "--ntasks=2", "srun"], 2, id="srun after salloc"),
    ],
)
def test_the_tasks_of_a_step_train_one_run(slurm, arguments, tmp_path, launch, count):
    slurm(*launch, "dalsegno", "train", *arguments, "train.batch_size=6")
    assert f"on {count} x cpu" in (tmp_path / "run" / "train.log").read_text()
    assert dalsegno.status(tmp_path / "run")["finished"]


def test_a_batch_script_without_srun_waits_for_nobody(slurm, arguments, tmp_path):
    command = " ".join(map(str, ["dalsegno", "train", *arguments]))
    slurm("sbatch", "--wait", "--ntasks=8", "--output=/dev/null", "--wrap", command)
    assert "has 8 tasks, and only this one trains" in (tmp_path / "run" / "train.log").read_text()
