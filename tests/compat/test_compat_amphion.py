import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dalsegno.compat.amphion import read_config
from dalsegno.data.audio import AUDIO
from dalsegno.data.corpus import open_corpus
from dalsegno.engine.prepare.job import resolve_settings
from dalsegno.errors import InputError
from tests.compat.helpers import includes, kill, write
from tests.helpers import assert_same_result

BASE = """{
    // what all experiments share
    "log_dir": "ckpts",
    "train": {
        "adam": {"lr": 1e-4, "betas": [0.5, 0.9]},
        "lr_warmup_steps": 2,
        "lr_scheduler": "constant",
        "batch_size": 2,
        "gradient_accumulation_step": 2,
        "max_epoch": 0,
        "max_steps": 8,
        "save_checkpoints_steps": 3,
        "dataloader": {"num_worker": 0},
    },
}"""
VQVAE = """{
    "base_config": "config/base.json",
    model_type: 'VQVAE',
    "dataset": "speech",
    "preprocess": {"sample_rate": 16000, "max_length": 8000, "random_crop": true},
    "model": {"repcodec": {
        "codebook_size": 16, /* not 8192 */
        "vocos_dim": 8, "vocos_intermediate_dim": 16, "vocos_num_layers": 1,
    }},
    "train": {"adam": {"lr": 0.002}, "random_seed": 3},
}"""
LINE = "amphion --config egs/exp.json"


@pytest.fixture(autouse=True)
def _configs(tmp_path):
    write(tmp_path / "config/base.json", BASE)
    write(tmp_path / "egs/exp.json", VQVAE)


@pytest.mark.slow
def test_a_killed_run_resumes_and_another_fine_tunes_it(compat, tmp_path, sample_data):
    (tmp_path / "speech").symlink_to(sample_data("codec/vqvae"))
    line = f"{LINE} --set teacher.name=untrained --set teacher.layer=2"
    assert "no run to resume" in compat(f"{line} --exp_name vq --resume", status=2).err
    compat(f"{line} --exp_name unbroken")
    run = kill(f"{line} --exp_name vq", step=5, folder=tmp_path / "ckpts/vq")
    resumed = compat(f"{line} --exp_name vq --resume --resume_type resume --log_level info")
    assert "Continuing from step 3" in resumed.err
    assert_same_result(run, tmp_path / "ckpts/unbroken")

    tuning = f"{line} --resume_type finetune --checkpoint ckpts/vq --set train.steps=1"
    assert "would overwrite it" in compat(f"{tuning} --exp_name vq", status=2).err
    assert "tensors from ckpts/vq" in compat(f"{tuning} --exp_name tuned").err


def test_a_child_is_merged_over_its_base(compat, monkeypatch):
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "bf16")
    result = compat(f"{LINE} --exp_name x --print --json")
    expected = {
        "preset": "codec/vqvae",
        "model.codebook_size": 16,
        "optim.model.lr": 0.002,
        "optim.model.betas": [0.5, 0.9],
        "data.crop_seconds": 0.5,
        "train.batch_size": 4,
        "train.steps": 8,
        "train.precision": "bf16",
    }
    includes(result.json, expected)
    assert [line.partition(":")[0] for line in result.err.splitlines()[1:]] == [
        "  train.lr_scheduler"
    ]


def test_the_batch_is_for_each_launched_process(native, monkeypatch):
    for name, value in {"RANK": 0, "LOCAL_WORLD_SIZE": 3, "WORLD_SIZE": 3}.items():
        monkeypatch.setenv(name, str(value))
    includes(native(f"{LINE} --exp_name x"), {"train.batch_size": 12, "train.micro_batch_size": 2})


def test_repcoco_with_dynamic_batches_and_named_data_sets(compat, tmp_path):
    stack = {"vocos_dim": 64, "vocos_num_layers": 2}
    coco = {"coco_type": "style", "downsample_rate": 8, "encoder": stack, "decoder": stack}
    train = {"use_dynamic_batchsize": True, "max_tokens": 900, "max_sentences": 9, "batch_size": 1}
    config = {"model_type": "RepCoco", "dataset": {"emilia": 1}, "model": {"coco": coco}}
    write(tmp_path / "egs/exp.json", json.dumps({**config, "train": train}))
    result = compat(f"{LINE} --exp_name x --print --json")
    expected = {"preset": "codec/repcoco-style", "model.width": 64, "data.batch_frames": 900}
    includes(result.json, {**expected, "train.batch_size": 9})
    assert "Pass --dataset emilia=PATH" in compat(f"{LINE} --exp_name x", status=2).err

    config["dataset"]["singnet"] = 20
    write(tmp_path / "egs/exp.json", json.dumps({**config, "train": train}))
    places = "--dataset emilia=a --dataset singnet=b --set data.clip_seconds=4"
    mixed = compat(f"{LINE} --exp_name x {places} --print --json").json
    includes(mixed, {"data.batch_frames": None, "train.batch_size": 4})  # 4 x 200 of 900 frames


def test_named_data_sets_are_mixed_by_their_ratios(compat, native, tmp_path, sample_data):
    config = {"base_config": "egs/exp.json", "dataset": {"emilia": 1, "singnet": 3, "none": 0}}
    write(tmp_path / "mix.json", json.dumps({**config, "singnet_path": "songs"}))
    line = "amphion --config mix.json --exp_name x --dataset emilia=speech"
    mix = [("emilia", "speech", 1), ("singnet", "songs", 3)]
    assert [tuple(each.values()) for each in native(line)["data"]["mix"]] == mix
    assert "Did you mean emilia?" in compat(f"{line} --dataset emila=x --print", status=2).err

    (tmp_path / "speech").symlink_to(sample_data("codec/vqvae") / "train")
    (tmp_path / "songs").symlink_to(sample_data("codec/vqvae") / "test")
    data = resolve_settings(native(f"{line} --set data.holdout=0")).config.data
    assert [part.weight for part in open_corpus(data, AUDIO, "train").parts] == [16 * 1, 4 * 3]


def test_keep_last_says_how_many_checkpoints_stay(compat, tmp_path):
    train = {"keep_last": [5], "keep_checkpoint_max": 100}
    write(tmp_path / "keep.json", json.dumps({"base_config": "egs/exp.json", "train": train}))
    result = compat("amphion --config keep.json --exp_name x --print --json")
    includes(result.json, {"checkpoint.keep": 5})
    assert "train.keep_checkpoint_max: Amphion's codec trainers do not read it" in result.err


def test_vevo_is_laid_out_by_its_yaml(compat, native, tmp_path):
    repcodec = {"repcodec_type": "vevo", "config_path": "vevo.yaml"}
    write(
        tmp_path / "egs/exp.json",
        json.dumps({"model_type": "VQVAE", "model": {"repcodec": repcodec}}),
    )
    line = f"{LINE} --exp_name x"
    assert "there is no file 'vevo.yaml'" in compat(f"{line} --print", status=2).err
    write(tmp_path / "vevo.yaml", {"codebook_size": 64, "codebook_num": 2})
    includes(
        native(line), {"preset": "codec/vqvae-ema", "model.codebook_size": 64, "model.stages": 2}
    )
    write(tmp_path / "vevo.yaml", {"dec_block_dilations": [1, 3]})
    assert "vevo.yaml: dec_block_dilations is [1, 3]" in compat(f"{line} --print", status=2).err


def test_facodec(compat, tmp_path):
    network = {"encoder_rates": [4, 5, 10], "decoder_rates": [10, 5, 4], "sr": 16_000}
    config = {
        "model_type": "FAcodec",
        "preprocess_params": {"sr": 16_000, "spect_params": {"hop_length": 200}},
        "model_params": {"causal": True, "lstm": 1, "use_gr_content_f0": True, "DAC": network},
        "loss_params": {"base_lr": 2e-4, "lambda_mel": 45},
        "train": {"max_frame_len": 40, "max_epoch": -1},
    }
    write(tmp_path / "egs/exp.json", json.dumps(config))
    result = compat(f"{LINE} --exp_name x --print --json")
    expected = {
        "model.strides": [4, 5, 10],
        "model.lstm_layers": 1,
        "data.crop_seconds": 0.5,
        "task.reverse_pitch_in_content": True,
        "optim.generator.lr": 2e-4,
        "optim.discriminator.lr": 2e-4,
    }
    includes(result.json, expected)
    assert "loss_params.lambda_mel: Amphion does not read it" in result.err
    write(tmp_path / "egs/exp.json", json.dumps(config).replace("200}", "300}"))
    assert "only 200 is supported" in compat(f"{LINE} --exp_name x --print", status=2).err


def values(path):
    return {key: entry.value for key, entry in read_config(path).entries.items()}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_and_crlf_change_nothing(tmp_path, encoding):
    clean = values(tmp_path / "egs/exp.json")
    (tmp_path / "egs/exp.json").write_text(VQVAE, encoding=encoding, newline="\r\n")
    assert values(tmp_path / "egs/exp.json") == clean


def test_a_key_may_be_repeated_with_the_same_value(tmp_path):
    assert values(write(tmp_path / "a.json", "{lr: 1e-4, lr: 0.0001}")) == {"lr": 1e-4}


def test_null_and_lists_replace_what_the_base_has(tmp_path):
    write(tmp_path / "a.json", "{x: {y: 1}, list: [1, 2], z: 1}")
    child = write(tmp_path / "b.json", "{base_config: 'a.json', x: null, list: [3], z: {w: 2}}")
    assert values(child) == {"x": None, "list": [3], "z.w": 2}


def test_the_base_is_found_under_work_dir(tmp_path, monkeypatch):
    write(tmp_path / "elsewhere/config/base.json", "{log_dir: 'theirs'}")
    monkeypatch.setenv("WORK_DIR", str(tmp_path / "elsewhere"))
    assert values(tmp_path / "egs/exp.json")["log_dir"] == "theirs"


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        (
            "{\nt: {\nlr: 1,\nlr: 2}}",
            4,
            "'lr' is given twice with different values, first on line 3",
        ),
        ("{\n// {\nbase_config: 'egs/exp.json'}", 3, "goes in a circle"),
        ("{\nbase_config: 'gone.json'}", 2, "there is no file 'gone.json'"),
        ("{\na: 1\nb: 2}", 3, "not valid JSON5"),
        ("{a:\n" + "[" * 50_000, 2, "deeper than 40 levels"),
        (" " * 100_001, None, "larger than 100,000 bytes"),
        ("[1]", None, "holds no keys"),
    ],
    ids=range(7),
)
def test_a_refusal_names_the_file_and_the_line(tmp_path, content, line, cause):
    write(tmp_path / "config/base.json", content)
    with pytest.raises(InputError, match=cause) as refusal:
        read_config(tmp_path / "egs/exp.json")
    assert (refusal.value.path, refusal.value.line) == ("config/base.json", line)


def test_a_long_chain_of_bases_is_refused(tmp_path):
    for number in range(30):
        write(tmp_path / f"{number}.json", f"{{base_config: '{number + 1}.json'}}")
    with pytest.raises(InputError, match="more than 20 files"):
        read_config(tmp_path / "0.json")


PIECES = [*"{}[]:,'\"\\/*\n1e-", "base_config:", "a:", "\\u0000", "NaN", "0x"]


@pytest.mark.slow
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3)))
def test_any_file_gives_a_result_or_our_error(tmp_path, pieces):
    text = "".join(pieces)
    for content in (text, f"{{{text}}}", f"{{base_config: '{text}'}}"):
        with suppress(InputError):
            read_config(write(tmp_path / "any.json", content))
