"""Machines that vanish and stores that fail, on a folder and on a real S3 server."""

import os
import shutil
import signal
import threading
from functools import partial

import psutil
import pytest

import dalsegno
from dalsegno import DalsegnoError, InputError, stores
from dalsegno.engine.mirror import fetching, uploading
from dalsegno.engine.mirror.fencing import Superseded
from dalsegno.engine.mirror.remote import Remote
from dalsegno.engine.steps.learner import Learner
from dalsegno.runs.folder import RunFolder
from tests import processes
from tests.helpers import assert_same_result, interrupted_after, snapshot
from tests.recipes import REGRESSION

EARLY_BEST = ["task.scores=[1,3,2]", "checkpoint.export=best", "checkpoint.keep_every=5"]


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(fetching, "RETRY_PAUSES", (0,))
    monkeypatch.setattr(uploading, "RETRY_PAUSES", (0.05,))
    monkeypatch.setattr(uploading, "PAUSES_AT_EXIT", (0,))


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def mirror(store):
    return f"checkpoint.mirror={store}"


def whole_steps(url):
    return [step for step, listing in Remote(str(url)).listings().items() if listing]


def fail(*_arguments):
    raise ConnectionError("the store is down")


def test_a_fresh_machine_continues_with_the_best_weights_too(
    train, tmp_path, store, mirror, capsys
):
    with interrupted_after(11):
        train("lost", mirror, *EARLY_BEST)
    assert whole_steps(store) == RunFolder(tmp_path / "lost").checkpoint_steps() == [4, 5, 10, 11]
    unbroken = train("unbroken", *EARLY_BEST)
    assert_same_result(train("fresh", mirror, *EARLY_BEST), unbroken)
    assert "Continuing from step 11" in capsys.readouterr().err
    assert whole_steps(store) == [4, 5, 10, 11, 12]
    assert dalsegno.status(store)["exported_step"] == 4
    dalsegno.load(store, trust_code=True)

    assert_same_result(train("after the end", mirror, config=None, trust_code=True), unbroken)
    assert_same_result(train("lost", mirror, *EARLY_BEST), unbroken)
    assert capsys.readouterr().err.count("Continuing from step 12") == 2


@pytest.mark.slow
def test_another_runs_mirror_is_refused_and_nothing_changes(train, tmp_path, store, mirror):
    train("owner", mirror)
    train("rival")
    (tmp_path / "papers").mkdir()
    (tmp_path / "papers" / "run.json").write_text("precious")
    before = snapshot(store), snapshot(tmp_path / "papers")
    for name, keys in [
        ("rival", [mirror]),
        ("new", [mirror, "train.seed=1"]),
        ("new", [mirror, "model.width=7"]),
        ("new", [mirror, "train.threads=2"]),
    ]:
        with pytest.raises(InputError, match="another run"):
            train(name, *keys)
        assert not RunFolder(tmp_path / "new").is_run()
    with pytest.raises(InputError, match="each branch"):
        train("new", config=None, branch=RunFolder(store).checkpoint_path(12), trust_code=True)
    for place, cause in [("papers", "not the mirror"), ("new/in", "overlap"), ("*", "none of")]:
        with pytest.raises(InputError, match=cause):
            train("new", f"checkpoint.mirror={tmp_path / place}")
    assert (snapshot(store), snapshot(tmp_path / "papers")) == before
    train("new")


def test_damage_in_the_mirror_is_passed_over_and_mended(train, tmp_path, store, mirror, capsys):
    with interrupted_after(7):
        train("lost", mirror, "checkpoint.keep=9")
    (store / "run.json").write_text("{")
    (RunFolder(store).checkpoint_path(7) / "weights.safetensors").write_bytes(b"rot")
    with interrupted_after(7):
        train("fresh", mirror)
    assert "Continuing from step 6" in capsys.readouterr().err
    assert RunFolder(store).newest_checkpoint().step == 7

    for step in whole_steps(store):
        (RunFolder(store).checkpoint_path(step) / "training.safetensors").unlink()
    with pytest.raises(InputError, match="no usable checkpoint"):
        train("third", mirror)


def test_a_failing_store_stops_nothing_and_harms_nothing(train, tmp_path, store, mirror, capsys):
    with interrupted_after(4):
        train("run", mirror)
    before = snapshot(store)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Remote, "read", fail)
        with pytest.raises(DalsegnoError, match="none was started afresh"):
            train("fresh", mirror)
        with pytest.raises(DalsegnoError, match="same command finishes") as error:
            train("run", mirror)
    assert error.value.exit_status == 1
    assert "the store is down" in capsys.readouterr().err
    assert snapshot(store) == before
    assert_same_result(tmp_path / "run", train("unbroken"))
    train("run", mirror)
    assert dalsegno.status(store)["finished"]


def test_a_store_that_hangs_is_given_up_after_the_stated_time(train, tmp_path, mirror, capsys):
    released = threading.Event()
    with pytest.MonkeyPatch.context() as patch, pytest.raises(DalsegnoError, match="not done"):
        patch.setattr(Remote, "upload", lambda *_: released.wait() and fail())
        train("run", mirror, "checkpoint.mirror_wait_minutes=0.001")
    released.set()
    assert dalsegno.status(tmp_path / "run")["finished"]
    assert "too slow" in capsys.readouterr().err


def test_an_upload_outlives_the_pruning_of_its_checkpoint(train, store, mirror, monkeypatch):
    began, is_pruned, arrived = threading.Event(), threading.Event(), []
    upload, rename, update = Remote.upload, Remote.rename, Learner.update

    def slow_upload(self, name, chunks):
        if name.endswith(".safetensors"):
            began.set()
            assert is_pruned.wait(60)
        return upload(self, name, chunks)

    def noting_update(self, micro_batches, progress):
        assert began.wait(60)
        if progress.step == 11:
            is_pruned.set()
        return update(self, micro_batches, progress)

    def noting_rename(self, name, new_name):
        rename(self, name, new_name)
        arrived.append(new_name)

    monkeypatch.setattr(Remote, "upload", slow_upload)
    monkeypatch.setattr(Remote, "rename", noting_rename)
    monkeypatch.setattr(Learner, "update", noting_update)
    train("run", mirror)
    assert "checkpoints/step-000000000/checksums.sha256" in arrived
    assert whole_steps(store) == [9, 12]


@pytest.mark.slow
def test_a_checkpoint_from_before_an_amendment_is_not_continued(train, tmp_path, store, mirror):
    with interrupted_after(3):
        train("first", mirror)
    shutil.copytree(tmp_path / "first", tmp_path / "second")
    seen = fetching.find_run(str(store))
    with interrupted_after(10):
        train("first", mirror)
    with pytest.MonkeyPatch.context() as patch, interrupted_after(5):
        patch.setattr("dalsegno.engine.mirror.mirror.find_run_if_quick", lambda url: seen)
        train("second", mirror, "optim.model.lr=0.1", amend=True)
    assert whole_steps(store)[-1] == 10
    assert_same_result(
        train("fresh", mirror, "optim.model.lr=0.1"), train("second", "optim.model.lr=0.1")
    )


AMENDED = "optim.model.lr=1e-4"


def files_of(url):
    store, root = stores.connect(str(url))
    return {name: store.cat_file(name) for name in store.find(root) if "/.writers/" not in name}


def freeze_uploads(environment, name, number):
    os.environ.update(environment)
    processes.die_at_call(Remote, name, number, signal.SIGSTOP)


@pytest.mark.slow
@pytest.mark.parametrize("where", ["folder", "s3"])
@pytest.mark.parametrize(("name", "number"), [("rename", 7), ("upload", 9)])
def test_a_frozen_machine_that_wakes_changes_nothing(
    train, tmp_path, store, request, where, name, number
):
    """It is frozen before it sends a file, or after its last check."""
    url, environment = store, {}
    if where == "s3":
        url, environment = (request.getfixturevalue(each) for each in ("bucket", "s3"))
        environment = environment.environment
    keys = [f"checkpoint.mirror={url}", "checkpoint.every=1", "train.steps=30"]
    job = {"target": REGRESSION, "out": tmp_path / "a", "overrides": keys}
    (frozen,) = processes.start(job, faults={0: partial(freeze_uploads, environment, name, number)})
    try:
        processes.wait_until(lambda: psutil.Process(frozen.pid).status() == psutil.STATUS_STOPPED)
        train("b", *keys, AMENDED, "train.steps=40", amend=True)
        before = files_of(url)
    finally:
        os.kill(frozen.pid, signal.SIGCONT)
    assert processes.exit_statuses([frozen]) == [1]
    assert "has taken the run over" in (tmp_path / "a/train.log").read_text()
    assert files_of(url) == before
    assert_same_result(train("fresh", *keys, AMENDED, "train.steps=40"), tmp_path / "b")


def test_a_superseded_machine_that_starts_again_cannot_undo_the_other(
    train, tmp_path, store, mirror
):
    with interrupted_after(3):
        train("a", mirror, *EARLY_BEST)
    with interrupted_after(9):
        train("a", "checkpoint.mirror=null", *EARLY_BEST)
    train("b", mirror, AMENDED, *EARLY_BEST, amend=True)
    before = snapshot(store), snapshot(tmp_path / "a")
    with pytest.raises(InputError, match="another machine has continued the run from step 3"):
        train("a", mirror, *EARLY_BEST)
    assert (snapshot(store), snapshot(tmp_path / "a")) == before

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Superseded, match="other settings"):
        patch.setattr("dalsegno.engine.mirror.mirror.find_run_if_quick", lambda url: None)
        train("a", mirror, *EARLY_BEST)
    assert snapshot(store) == before[0]

    assert_same_result(train("a", mirror, AMENDED, *EARLY_BEST), tmp_path / "b")


def on_s3(environment, name=None, number=None):
    os.environ.update(environment)
    if name is not None:
        processes.die_at_call(Remote, name, number)


@pytest.mark.slow
def test_kills_during_uploads_to_s3(train, tmp_path, s3, bucket):
    """Each kill takes the disk too. The last machine has two processes and shards."""
    keys = ["train.micro_batch_size=4", "train.strategy=fsdp", "checkpoint.every=1"]

    def job(name, steps):
        overrides = [*keys, f"checkpoint.mirror={bucket}", f"train.steps={steps}"]
        return {"target": REGRESSION, "out": tmp_path / name, "overrides": overrides}

    kills = [
        ("rename", 3),
        ("upload", 9),
        ("remove", 4),
        ("upload", 4),
    ]
    reached = []
    for number, (name, call) in enumerate(kills):
        faults = {0: partial(on_s3, s3.environment, name, call)}
        killed = processes.start(job(f"killed-{number}", 12 + number), faults=faults)
        assert processes.exit_statuses(killed) == [-signal.SIGKILL]
        reached.append(max(whole_steps(bucket), default=-1))
    assert reached[0] == -1
    assert reached == sorted(reached)
    assert reached[-1] > 0
    dalsegno.train(**job("fresh", 20))
    assert "Continuing from step" in (tmp_path / "fresh" / "train.log").read_text()
    assert_same_result(tmp_path / "fresh", train("unbroken", *keys, "train.steps=20"))

    for name, steps in (("sharded", 22), ("sharded again", 24)):
        processes.run(partial(on_s3, s3.environment), job(name, steps), ranks=2)
    assert "Continuing from step 22" in (tmp_path / "sharded again" / "train.log").read_text()
    kept = {name.split("/")[-2] for name in s3.files.find(f"{bucket}/checkpoints")}
    assert kept == {"step-000000023", "step-000000024"}
