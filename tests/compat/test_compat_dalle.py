import tempfile

import pytest

import dalsegno
from tests.compat.helpers import includes, kill, write
from tests.helpers import assert_same_result

CONFIGS = """
shared: &shared
  text_seq_len: 6
  truncate_captions: True
  lr_scheduler: "ReduceLROnPlateau"
  checkpoint_output_dir: "./output/ckpt"
  dataloader_workers: 0

little: &little
  <<: *shared
  batch_size: 3
  gradient_accumulation: 3
  epochs: 2
  learning_rate: 3e-4
  hidden_size: 16
  num_hidden_layers: 2
  num_attention_heads: 2
  dim_head: 8
  attn_types: "axial_row,full"
  checkpoint_save_steps: 3
  input_folder: pictures
  layers_per_ipu: [0, 1, 1]
  loss_scaling: 16384

pod:
  <<: *little
  replication_factor: 4
  lr_scheduler: multi_step
  fp16: True
  bpe_path: vocabulary.txt
"""


@pytest.fixture(autouse=True)
def _configs(tmp_path):
    write(tmp_path / "configs.yml", CONFIGS)


@pytest.mark.slow
def test_a_killed_run_resumes_from_its_checkpoint(compat, tmp_path, sample_data, tiny_run):
    (tmp_path / "pictures").symlink_to(sample_data("image/dalle"))
    line = f"dalle --config little --vqgan_model_path {tiny_run('image/vqgan')}"
    line += " --set text.vocabulary_size=300"
    compat(f"{line} --checkpoint-output-dir unbroken")
    run = kill(line, step=5, folder=tmp_path / "output/ckpt")
    resumed = compat(f"{line} --pretrained-checkpoint output/ckpt/checkpoints/step-000000004")
    assert "Continuing from step 4" in resumed.err
    assert_same_result(run, tmp_path / "unbroken")


def test_flags_override_the_section_and_its_anchors(compat):
    flags = "--batch-size 2 --sandwich-norm --wandb false --matmul-proportion 0.2 0.3"
    result = compat(f"dalle --config pod {flags} --print --json")
    expected = {
        "preset": "image/dalle",
        "train.batch_size": 24,
        "train.micro_batch_size": 2,
        "train.precision": "fp16",
        "train.seed": 42,
        "model.text_length": 6,
        "model.sandwich_norm": True,
        "model.attention": ["axial_row", "full"],
        "optim.model.lr": 3e-4,
        "optim.model.schedule.name": "multi_step",
        "text.tokenizer": "vocabulary.txt",
        "log.wandb_project": "absent",
    }
    includes(result.json, expected)
    for key in ("layers_per_ipu", "loss_scaling", "matmul_proportion"):
        assert result.err.count(key) == 1
    assert "unknown" not in result.err


def test_the_printed_commands_import_the_vqgan(compat):
    flags = "--vqgan_model_path f16.ckpt --vqgan_config_path f16.yaml"
    printed = compat(f"dalle --config little {flags} --print").out
    assert printed.startswith("# dalsegno import f16.ckpt --out imported/f16 --config f16.yaml\n")
    assert "vqgan:\n  path: imported/f16\n" in printed


def test_compile_only_writes_no_run(compat, tmp_path, monkeypatch):
    configs = []
    monkeypatch.setattr(dalsegno, "check", lambda config: configs.append(config) or {}, False)
    compat("dalle --config little --generated-data --compile-only")
    includes(configs[0], {"train.compile": True, "data.mode": "generated"})
    assert not (tmp_path / "output").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--config litle", "Did you mean little?"),
        ("--config little", "no VQGAN was given"),
        ("--config little --generated-data --synthetic-data", "exclude each other"),
        ("--config little --vae_path vae.pt", "only VQGANs"),
        ("--config little --no-such-flag", "unrecognized arguments: --no-such-flag"),
        ("--config little --attn-types sparse", "attn_types becomes model.attention"),
        ("--config little --vqgan_model_path gone.ckpt", "gone.ckpt: there is no such file"),
    ],
)
def test_mistakes_are_explained(compat, flags, message):
    assert message in compat(f"dalle {flags}", status=2).err


def test_a_mistake_behind_an_anchor_names_its_own_line(compat, tmp_path):
    write(tmp_path / "configs.yml", CONFIGS.replace("text_seq_len: 6", "text_seq_len: long"))
    assert "configs.yml, line 3: text_seq_len" in compat("dalle --config pod", status=2).err


def test_an_empty_output_folder_means_a_temporary_one(compat, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    line = "dalle --config little --generated-data --checkpoint-output-dir '' --size tiny --json"
    first, second = (compat(f"{line} --set train.steps=0 --learning-rate {n}") for n in (0.1, 0.2))
    assert f"the temporary folder {first.json['run']}" in first.err
    assert len(list((tmp_path / "temporary").glob("dalsegno-*"))) == 2
    assert second.json["finished"]
    assert not (tmp_path / "output").exists()
