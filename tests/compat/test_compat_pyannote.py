import re
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dalsegno.compat.pyannote.grammar import Interval, parse_override
from dalsegno.errors import InputError
from tests.compat.helpers import includes, kill, write
from tests.helpers import assert_same_result

PROTOCOL = "Talk.SpeakerDiarization.All"
BARE = f"pyannote protocol={PROTOCOL}"
LITTLE = (
    f"{BARE} +registry=lists/database.yml task=VoiceActivityDetection task.duration=0.5 "
    "task.batch_size=2 task.num_workers=0 model=PyanNet model.lstm.hidden_size=4 "
    "model.lstm.num_layers=1 model.linear.hidden_size=4 trainer.accelerator=cpu"
)


@pytest.fixture
def registry(tmp_path, sample_data):
    data = sample_data("diarization/vad")
    subsets = {}
    for subset, split in {"train": "train", "development": "val"}.items():
        write(tmp_path / "lists" / f"{split}.lst", f"{split}-0\n")
        subsets[subset] = {"uri": f"{split}.lst", "annotation": f"{data}/{split}/{{uri}}.rttm"}
    content = {
        "Databases": {"Talk": f"{data}/*/{{uri}}.flac"},
        "Protocols": {"Talk": {"SpeakerDiarization": {"All": subsets}}},
    }
    write(tmp_path / "lists" / "database.yml", content)


def folders(compat, line):
    return re.findall(r"--out (\S+)", compat(f"{line} --print").out)


@pytest.mark.slow
def test_a_killed_run_continues_with_the_same_command(compat, registry, tmp_path):
    line = f"{LITTLE} trainer.max_epochs=2"
    compat(f"{line} hydra.run.dir=unbroken")
    run = kill(line, step=11, folder=tmp_path / PROTOCOL / "*")
    assert "Continuing from step 8" in compat(line).err
    assert_same_result(run, tmp_path / "unbroken")

    tuning = f"{BARE} +registry=lists/database.yml task=VoiceActivityDetection task.duration=0.5"
    tuning += " task.batch_size=2 model=Pretrained model.checkpoint=unbroken trainer=fast_dev_run"
    tuned = compat(f"{tuning} --json").json
    assert tuned["step"] == 1 and tuned["initial_metrics"] is not None


def test_the_folder_is_named_after_what_shapes_the_result(compat):
    (name,) = folders(compat, BARE)
    # If this name changed, users' commands would start afresh after an upgrade.
    assert name == f"{PROTOCOL}/0a30b3d66e"
    assert folders(compat, f"{BARE} trainer.max_epochs=5 task.num_workers=1") == [name]
    assert folders(compat, f"{BARE} task.duration=4") != [name]
    custom = "'hydra.run.dir=out/${task.duration}/${now:%H-%M}'"
    assert folders(compat, f"{BARE} {custom}") == [f"out/5.0/{name[-10:]}"]


@pytest.mark.slow
def test_multirun_trains_each_combination_in_a_numbered_folder(compat, registry):
    line = f"{LITTLE} trainer.max_steps=1 optimizer=Adam,Adan hydra.sweep.dir=grid --multirun"
    runs = compat(f"{line} --json").json["runs"]
    assert [(run["run"], run["finished"]) for run in runs] == [("grid/0", True), ("grid/1", True)]


@pytest.mark.slow
def test_multirun_with_an_interval_is_a_search(compat, registry):
    line = f"{LITTLE} -m trainer.max_steps=1 'scheduler.max_lr=tag(log,interval(1e-4,1e-2))'"
    trials = compat(f"{line} +hydra.sweeper.n_trials=2 --json").json["trials"]
    rates = {trial["settings"]["optim.model.lr"] for trial in trials}
    assert len(rates) == 2 and all(1e-4 <= rate <= 1e-2 for rate in rates)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (
            "",
            {
                "preset": "diarization/segmentation",
                "task.chunk_seconds": 5.0,
                "task.speakers_per_chunk": 3,
                "model.layers": 2,
                "model.dropout": 0.5,
                "optim.model.schedule.period": "1 epochs",
                "optim.model.schedule.period_growth": 2,
            },
        ),
        (
            "task=SpeakerEmbedding model=XVectorSincNet task.num_chunks_per_class=2",
            {"train.batch_size": 1024, "task.margin_degrees": 2.0, "model.encoder": "sincnet"},
        ),
        (
            "model=SSeRiouSS model.wav2vec=WAVLM_LARGE model.wav2vec_layer=9",
            {"teacher.name": "microsoft/wavlm-large", "model.ssl_layer": 9, "model.layers": 4},
        ),
        (
            "optimizer=Adan scheduler=CyclicLR scheduler.max_lr=1e-4",
            {
                "optim.model.betas": [0.9, 0.9, 0.999],
                "optim.model.lr": 1e-4,
                "optim.model.schedule.period": "50 epochs",
            },
        ),
        (
            "scheduler=ReduceLROnPlateau scheduler.patience=5 trainer.gradient_clip_val=0.5",
            {"optim.model.schedule.patience": 5, "optim.model.clip_norm": 0.5},
        ),
        (
            "trainer.devices=2 trainer.accumulate_grad_batches=3 trainer.precision=bf16-mixed",
            {"train.batch_size": 192, "train.micro_batch_size": 32, "train.processes": 2},
        ),
        (
            "+preprocessor=LowerTemporalResolution ~task.max_speakers_per_frame +registry=a,b",
            {
                "data.resolution_seconds": 0.1,
                "task.speakers_per_frame": None,
                "data.registries": ["a", "b"],
            },
        ),
        (
            "+augmentation={transform:Gain,params:{max_gain_in_db:3,p:1}}",
            {"augment.transforms": [{"name": "gain", "probability": 1, "decibels": [-18, 3]}]},
        ),
    ],
)
def test_choices_and_overrides(compat, arguments, expected):
    result = compat(f"{BARE} {arguments} --print --json")
    includes(result.json, expected)
    assert result.err == ""


def test_the_seed_comes_from_the_environment(native, monkeypatch):
    monkeypatch.setenv("PL_GLOBAL_SEED", "5")
    assert native(BARE)["train"]["seed"] == 5


AUGMENTATION = """
transform: Compose
params:
  shuffle: false
  transforms:
    - transform: OneOf
      params:
        transforms:
          - {transform: AddBackgroundNoise, params: {background_paths: /musan/noise}}
          - {transform: AddBackgroundNoise, params: {background_paths: [/musan/music]}}
    - transform: PolarityInversion
"""


def test_a_config_folder_adds_choices_and_a_primary_config(compat, tmp_path):
    primary = "defaults:\n  - config\n  - task: Mine\n  - _self_\nprotocol: A.B.C\nseconds: 7\n"
    write(tmp_path / "conf/mine.yaml", primary)
    task = "_target_: pyannote.audio.tasks.MultiLabelSegmentation\nduration: ${seconds}\n"
    write(tmp_path / "conf/task/Mine.yaml", task)
    write(tmp_path / "conf/augmentation/noisy.yaml", AUGMENTATION)
    quick = "# @package _global_\ndefaults:\n  - override /optimizer: AdamW\nseconds: 2\n"
    write(tmp_path / "conf/experiment/quick.yaml", quick)
    line = "pyannote --config-dir conf --config-name mine +augmentation=noisy +experiment=quick"
    result = compat(f"{line} --print --json")
    expected = {"preset": "diarization/multilabel", "task.chunk_seconds": 2.0}
    includes(result.json, {**expected, "optim.model.name": "adamw", "augment.noises": "/musan"})
    either, polarity = result.json["augment"]["transforms"][0]["transforms"]
    assert [each["subfolder"] for each in either["transforms"]] == ["noise", "music"]
    assert polarity == {"name": "polarity"}
    assert "augmentation.params.shuffle: our transform has no such setting" in result.err


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ("_target_: os.mkdir\npath: ran", "line 1: the task 'os.mkdir' has no counterpart"),
        ("duration: ${eval:'1+1'}", "Other resolvers are never run"),
        ("duration: ${task.a}${task.a}\na: ${task.duration}", "refers to itself"),
        ("defaults: [Other]", "go in a circle"),
        ("duration: ???", "task.duration is not set"),
    ],
)
def test_nothing_in_a_config_is_run(compat, tmp_path, task, message):
    write(tmp_path / "conf/task/Mine.yaml", task)
    write(tmp_path / "conf/task/Other.yaml", "defaults: [Mine]")
    assert message in compat(f"{BARE} -cd conf task=Mine --print", status=2).err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("~protocol", "protocol is not set"),
        ("task.duratoin=3", "Did you mean task.duration?"),
        ("task=SpeakerDiarisation", "Did you mean SpeakerDiarization?"),
        ("task=SpeakerEmbedding", "the model PyanNet does not suit this task"),
        ("task.duration=2,3", "Add --multirun"),
        ("model=Pretrained", "model.checkpoint is not set"),
        ("-m 'optimizer.lr=interval(0.1,0.2)'", "scheduler.max_lr"),
        ("-m 'task.batch_size=range(1,1000000000)'", "up to 1,000 values"),
        ("model.lstm.bidirectional=false", "only True is supported"),
    ],
)
def test_mistakes_are_explained(compat, arguments, message):
    assert message in compat(f"{BARE} {arguments} --print", status=2).err


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1e-4", [1e-4]),
        ("'a,b',007x,null", ["a,b", "007x", None]),
        ("[a,b],[c]", [["a", "b"], ["c"]]),
        (r"a\,b", ["a,b"]),
        ("choice(1,2)", [1, 2]),
        ("range(0.1,0.4,0.1)", [0.1, 0.2, 0.3]),
        ("range(3)", [0, 1, 2]),
        ("int(interval(1,9))", Interval(1, 9)),
    ],
)
def test_values(text, values):
    assert parse_override(f"key={text}", multirun=True).values == values


PIECES = [*"=,.'\"[]{}():-+~10e\\ ", "range(", "interval(", "tag(log,", "int(", "choice(", "1e999"]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3)))
def test_any_override_gives_a_result_or_our_error(pieces):
    for start in ("", "key=", "key=range(", "key=[", "key=" + "9" * 5000):
        with suppress(InputError):
            assert parse_override(start + "".join(pieces), multirun=True).key


@pytest.mark.parametrize(
    ("setting", "minutes"),
    [("+trainer.max_time=01:02:03:30", 1563.5), ("+trainer.max_time.hours=1.5", 90)],
)
def test_max_time_limits_a_start(native, setting, minutes):
    includes(native(f"pyannote protocol=A.B.C {setting}"), {"train.max_minutes": minutes})
