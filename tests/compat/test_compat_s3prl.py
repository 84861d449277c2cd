import pytest
from hypothesis import given
from hypothesis import strategies as st

import dalsegno
from dalsegno.compat.s3prl.overrides import parse_overrides
from dalsegno.engine.prepare.job import resolve_settings
from dalsegno.errors import InputError
from tests.compat.helpers import includes, kill, write
from tests.helpers import assert_same_result

RUNNER = """
runner:
  n_epochs: -1
  total_steps: 8
  gradient_clipping: 5.0
  gradient_accumulate_steps: 2
  log_step: 2
  save_step: 3
  max_keep: 4
  fp16: no
optimizer:
  name: AdamW_with_schedule
  lr: 1e-4
  warmup_proportion: 0.25
pretrain_expert:
  datarc:
    num_workers: 0
    train_batch_size: 2
    max_timestep: -20
    libri_root: corpus
    file_path: lengths
    sets: [clean, other]
"""
MODEL = """
transformer:
  input_dim: -1
  hidden_size: 16
  num_hidden_layers: 1
  num_attention_heads: 2
  intermediate_size: 32
  hidden_act: gelu
  layer_norm_eps: 1.e-12
  share_layer: False
task:
  loss: L1
  sequence_length: 50
  mask_proportion: 0.15
  mask_frequency: 0.2
  noise_proportion: 0.15
audio:
  target_level: -25
  win_ms: 25
  n_mels: 40
  input: {feat_type: mel, log: True, delta: 0, cmvn: True}
  target: {feat_type: mel, log: True, delta: 0, cmvn: True}
"""
TERA = "s3prl -u tera -c runner.yaml -g model.yaml"


@pytest.fixture(autouse=True)
def _configs(tmp_path):
    write(tmp_path / "runner.yaml", RUNNER)
    write(tmp_path / "model.yaml", MODEL)


@pytest.fixture
def corpus(tmp_path, sample_data):
    (tmp_path / "corpus").symlink_to(sample_data("speech/tera"))
    files = sorted((tmp_path / "corpus" / "train").glob("*/[01]-*.flac"))
    for name, part in {"clean": files[:6], "other": files[6:]}.items():
        paths = (path.relative_to(tmp_path / "corpus") for path in part)
        rows = [f"{number},{path},16000," for number, path in enumerate(paths)]
        write(tmp_path / "lengths" / f"{name}.csv", "\n".join([",file_path,length,label", *rows]))


@pytest.mark.slow
def test_a_killed_run_resumes_by_either_flag(compat, corpus, tmp_path):
    compat(f"{TERA} -p unbroken")
    for name, resume in {"a": f"{TERA} -n a -a", "e": "s3prl -e result/pretrain/e"}.items():
        run = kill(f"{TERA} -n {name}", step=5, folder=tmp_path / "result/pretrain" / name)
        assert "Continuing from step 3" in compat(resume).err
        assert_same_result(run, tmp_path / "unbroken")

    checkpoint = "unbroken/checkpoints/step-000000006"
    assert "Branching from step 6" in compat(f"s3prl -e {checkpoint} -p branch").err
    assert_same_result(tmp_path / "branch", tmp_path / "unbroken")

    change = "s3prl -e unbroken -o config.runner.total_steps=10"
    assert "8 -> 10" in compat(change, status=2).err
    assert compat(f"{change} --amend --json").json["step"] == 10


def test_the_printed_config_is_a_native_one_and_needs_no_data(compat, tmp_path):
    printed = compat(f"{TERA} -n x --print --set train.ema_decay=0.9").out
    assert printed.startswith("# dalsegno train THIS_FILE --out result/pretrain/x\n")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.yaml", "runner.yaml"]
    config = resolve_settings(write(tmp_path / "native.yaml", printed)).config
    expected = {
        "preset": "speech/tera",
        "model.width": 16,
        "model.features.bands": 40,
        "task.widest_frequency_mask": 8,
        "task.noise_probability": 0.15,
        "data.crop_seconds": 0.5,
        "data.shortest_seconds": 0.2,
        "data.sets": ["clean", "other"],
        "train.batch_size": 4,
        "train.micro_batch_size": 2,
        "train.seed": 1337,
        "train.precision": "fp32",
        "train.ema_decay": 0.9,
        "optim.model.lr": 1e-4,
        "optim.model.schedule.warmup": "25%",
    }
    includes(config.model_dump(), expected)


def test_overrides_reach_the_config_and_the_flags(native):
    overrides = "config.optimizer.lr=1e-3,,args.seed=7,,config.runner.n_epochs=2"
    config = native(f"{TERA} -n x --seed 1 -o {overrides}")
    includes(config, {"optim.model.lr": 1e-3, "train.seed": 7, "train.epochs": 2})
    assert native(f"{TERA} -n x -o None") == native(f"{TERA} -n x")


def test_nothing_is_evaluated(compat, tmp_path):
    code = "open('ran','w')"
    result = compat(f'{TERA} -n x --print -o "config.optimizer.lr={code}"', status=2)
    assert "optimizer.lr is" in result.err
    write(tmp_path / "runner.yaml", "runner: !!python/object/apply:os.mkdir [ran]")
    assert "runner.yaml, line 1" in compat(f"{TERA} -n x --print", status=2).err
    assert not (tmp_path / "ran").exists()


def test_unused_keys_are_listed_once_with_their_reason(compat):
    overrides = "config.optimizer.weight_decay=0.5,,config.runner.max_keap=3"
    lines = compat(f"{TERA} -n x --print -o {overrides}").err.splitlines()
    assert sorted(lines[1:]) == [
        "  optimizer.weight_decay: s3prl's AdamW_with_schedule decays by 0.01 whatever this says",
        "  runner.max_keap: unknown; did you mean runner.max_keep?",
        "  transformer.input_dim: the front end gives it",
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("hidden_act: gelu", "hidden_act: relu", "model.yaml, line 8: transformer.hidden_act"),
        ("hidden_size: 16", "hidden_size: big", "model.yaml, line 4: transformer.hidden_size"),
        ("hidden_size: 16", "hidden_size: -4", "line 4: transformer.hidden_size becomes model."),
        ("hidden_size: 16", "hidden_size: 15", "transformer.num_attention_heads"),
        ("  loss: L1", "  loss: L1\n  loss: MSE", "model.yaml, line 13"),
    ],
)
def test_a_mistake_is_shown_where_it_was_written(compat, tmp_path, old, new, message):
    write(tmp_path / "model.yaml", MODEL.replace(old, new))
    assert message in compat(f"{TERA} -n x --print", status=2).err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_and_crlf_change_nothing(native, tmp_path, encoding):
    clean = native(f"{TERA} -n x")
    (tmp_path / "runner.yaml").write_text(RUNNER, encoding=encoding, newline="\r\n")
    assert native(f"{TERA} -n x") == clean


VQ = {"codebook_size": [64, 64], "code_dim": [16, 16], "gumbel_temperature": 1.0}
KALDI = {"kaldi": {"fbank": {"num_mel_bins": 40}}, "delta": {"order": 1}, "cmvn": {"use_cmvn": 0}}


@pytest.mark.parametrize(
    ("upstream", "model", "expected"),
    [
        (
            "mockingjay",
            {"transformer": {}, "audio": KALDI, "task": {"mask_frequency": 0}},
            {"model.features.deltas": 1, "model.features.normalize": False},
        ),
        (
            "spec_augment",
            {"task": {"mask_T": 40, "num_T": 1, "mask_F": 5, "num_F": 3, "p": 1.0}},
            {"task.widest_time_mask": 40, "task.frequency_masks": 3},
        ),
        (
            "vq_apc",
            {"model": {"paras": {"num_layers": 2}}, "task": {"n_future": 3}},
            {"model.layers": 2, "model.quantizer": None, "task.frames_ahead": 3},
        ),
        (
            "npc",
            {"model": {"paras": {"n_blocks": 2, "disable_cross_layer": True, "vq": VQ}}},
            {"model.all_branches": False, "model.quantizer.groups": 2, "model.layers": 2},
        ),
        (
            "distiller",
            {
                "distiller": {
                    "extractor_conv_feature_layers": "[(512,10,5)] + [(512,3,2)] * 4 + "
                    "[(512,2,2)] * 2",
                    "pred_layer_id": [4, 8, 12],
                },
                "teacher": {"model": "hubert_base"},
                "task": {"sequence_length": 32_000},
            },
            {"teacher.layers": [4, 8, 12], "data.crop_seconds": 2.0},
        ),
    ],
)
def test_each_upstream_reads_its_config_from_a_checkout(
    compat, tmp_path, upstream, model, expected
):
    write(tmp_path / "pretrain" / upstream / "config_model.yaml", model)
    result = compat(f"s3prl -u {upstream} -n x --print --json")
    includes(result.json, expected)
    assert result.err == ""


def test_a_folder_with_other_files_is_left_alone(compat, tmp_path, sample_data):
    notes = write(tmp_path / "exp" / "job.log", "mine")
    data = sample_data("speech/apc")
    line = f"s3prl -u apc -p exp --size tiny --data {data} -o config.runner.total_steps=1"
    compat(line)
    assert dalsegno.status("exp/dalsegno")["finished"]
    assert "nothing to do" in compat(line).err
    assert notes.read_text() == "mine"


@given(st.lists(st.sampled_from([*"=,.'[]()-1e\\\0 ", ",,", "config.a", "args."]) | st.text()))
def test_any_override_string_gives_a_result_or_our_error(pieces):
    for text in ("".join(pieces), "config.a=" + "".join(pieces), "config.a=" + "[" * 5000):
        try:
            assert isinstance(parse_overrides(text), dict)
        except InputError as error:
            assert error.path == "-o"


def test_the_unchosen_front_ends_draw_no_suggestion(compat, tmp_path):
    frames = {"frame_length": 25.0, "frame_shift": 10.0}
    kaldi = {"feat_type": "fbank", "fbank": frames, "mfcc": frames, "fbank2": frames}
    write(tmp_path / "model.yaml", {"audio": {"target_level": -25, "kaldi": kaldi}})
    printed = compat("s3prl -u mockingjay -g model.yaml -n x --print").err
    assert "audio.kaldi.mfcc.frame_shift: audio.kaldi.feat_type is fbank" in printed
    assert "did you mean" not in printed
