"""Flags that name the other tool's own checkpoint. A run of no steps keeps its weights."""

import json
import pickle

import pytest
import torch

import dalsegno
from tests.compat.helpers import write
from tests.importing import plain_codecs
from tests.importing.test_actor import save_actor
from tests.importing.test_amphion import HEARD, save_checkpoint
from tests.importing.test_image import save_dalle, save_vqgan
from tests.importing.test_s3prl import apc_states
from tests.importing.test_speakers import pyannet  # noqa: F401 - a fixture

NO_STEPS = (
    "--set train.steps=0 --set train.take_over=false --set validate.samples_every=null --json"
)


def assert_has_weights(result, file, tmp_path, **options):
    dalsegno.import_weights(file, out=tmp_path / "direct", **options)
    theirs, ours = (dalsegno.load(each) for each in (tmp_path / "direct", result.json["run"]))
    torch.testing.assert_close(dict(ours.named_parameters()), dict(theirs.named_parameters()))


def test_s3prl_resumes_in_its_own_folder_and_touches_nothing(compat, tmp_path, sample_data):
    states = apc_states()[1]
    config = write(tmp_path / "exp/config_model.yaml", states["Upstream_Config"])
    write(tmp_path / "exp/states-20.ckpt", "an older one")
    torch.save(states, tmp_path / "exp/states-100.ckpt")
    line = f"s3prl -e exp --size tiny --data {sample_data('speech/apc')} {NO_STEPS}"
    result = compat(line)
    assert result.json["run"] == "exp/dalsegno"
    assert "Only the weights of exp/states-100.ckpt carry over" in result.err
    assert_has_weights(result, config.with_name("states-100.ckpt"), tmp_path)
    assert "nothing to do" in compat(line).err


def test_amphion_fine_tunes_an_experiments_newest_checkpoint(compat, tmp_path, sample_data):
    (tmp_path / "old/checkpoint/epoch-0000_step-0000009_loss-2.5").mkdir(parents=True)
    (newest := tmp_path / "old/checkpoint/epoch-0000_step-0000010_loss-2.4").mkdir()
    save_checkpoint(plain_codecs.Vqvae(HEARD), newest)
    statistics = newest / "mean_std.npz"
    model = {"representation_stat_mean_var_path": str(statistics)}
    write(tmp_path / "exp.json", json.dumps({"model_type": "VQVAE", "model": model}))
    line = "amphion --config exp.json --exp_name new --resume_type finetune --checkpoint old"
    result = compat(f"{line} --size tiny --data {sample_data('codec/vqvae')} {NO_STEPS}")
    teacher = ["teacher.name=untrained", "teacher.layer=2"]
    assert_has_weights(result, newest, tmp_path, statistics=statistics, overrides=teacher)


def test_pyannote_fine_tunes_a_checkpoint(compat, tmp_path, sample_data, pyannet):  # noqa: F811
    file = pyannet() / "pytorch_model.bin"
    line = f"pyannote protocol=A.B.C model=Pretrained model.checkpoint={file} task.duration=1.5"
    line += " task.max_speakers_per_chunk=2 task.num_workers=0"
    result = compat(f"{line} --data {sample_data('diarization/vad')} {NO_STEPS}")
    assert_has_weights(result, file, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("is_resumed", [True, False])
def test_dalle_takes_a_whole_model_or_a_vqgan(compat, tmp_path, sample_data, is_resumed):
    line = f"dalle --input-folder {sample_data('image/dalle')} --truncate-captions --batch-size 8"
    if is_resumed:
        file = save_dalle(tmp_path)[1]
        result = compat(f"{line} --pretrained-checkpoint {file} --bpe-path bpe.txt {NO_STEPS}")
        assert_has_weights(result, file, tmp_path, tokenizer="bpe.txt")
    else:
        line += f" --vqgan_model_path {save_vqgan(tmp_path)[1]}"
        result = compat(f"{line} --vqgan_config_path configs/model.yaml --size tiny {NO_STEPS}")
        assert dalsegno.load(result.json["run"]).config.vqgan.picture_size == 8


def test_actor_reads_its_usual_data_folder(compat, tmp_path):
    clips = {
        "poses": [0.1 * torch.randn(20, 72).numpy() for _ in range(24)],
        "joints3D": [torch.zeros(20, 24, 3).numpy()] * 24,
        "y": [label % 3 for label in range(24)],
    }
    (tmp_path / "data/HumanAct12Poses").mkdir(parents=True)
    (tmp_path / "data/HumanAct12Poses/humanact12poses.pkl").write_bytes(pickle.dumps(clips))
    file = save_actor(tmp_path)[1]
    assert_has_weights(compat(f"actor {file} {NO_STEPS}"), file, tmp_path)
