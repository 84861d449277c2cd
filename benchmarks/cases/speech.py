"""TERA on 2 x 8 s and APC on 2 x 3 s, at their published sizes, beside s3prl."""

import sys
import types
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from benchmarks.work import Bench, Work, our_training, plain_training, write_noise

BATCH = 2
BANDS = 80
TERA_SECONDS = 8
APC_SECONDS = 3
CLIP_NORM = 5


def tera_ours(bench: Bench) -> Work:
    write_noise(bench.folder, BATCH, TERA_SECONDS)
    return our_training(bench, "speech/tera", {"train.batch_size": BATCH})


def apc_ours(bench: Bench) -> Work:
    write_noise(bench.folder, BATCH, APC_SECONDS)
    return our_training(bench, "speech/apc", {"train.batch_size": BATCH})


def tera_peer(bench: Bench) -> Work:
    shape = {
        "input_dim": BANDS,
        "hidden_size": 768,
        "num_hidden_layers": 3,
        "num_attention_heads": 12,
        "intermediate_size": 3072,
        "hidden_act": "gelu",
        "hidden_dropout_prob": 0.1,
        "attention_probs_dropout_prob": 0.1,
        "initializer_range": 0.02,
        "layer_norm_eps": 1e-12,
        "share_layer": False,
        "pre_layer_norm": False,
    }
    expert = _expert(bench, "tera", {"transformer": shape, "task": {"loss": "L1"}}, {})
    frames = 100 * TERA_SECONDS + 1
    features = torch.randn(BATCH, frames, BANDS)
    selected = torch.rand(features.shape) < 0.25
    positions = import_module("pretrain.mockingjay.task").fast_position_encoding(frames, 768)
    batch = [features * ~selected, positions.float(), selected, torch.ones(BATCH, frames), features]
    return _training(bench, expert, batch, {"name": "AdamW_with_schedule", "lr": 2e-4})


def apc_peer(bench: Bench) -> Work:
    config = {
        "model": {"paras": {"hidden_size": 512, "num_layers": 3, "dropout": 0.1, "residual": True}},
        "task": {"n_future": 5},
        "data": {"audio": {"feat_type": "fbank", "feat_dim": BANDS}},
    }
    expert = _expert(bench, "apc", config, {"libri_root": ""})
    frames = 100 * APC_SECONDS - 2
    batch = [torch.randn(BATCH, frames, BANDS), [frames] * BATCH]
    return _training(bench, expert, batch, {"name": "Adam", "lr": 1e-4})


def _expert(bench: Bench, upstream: str, config: dict[str, Any], data: dict[str, str]) -> Any:
    import s3prl

    # Its pre-training code is meant to be run from inside the package, and plots with librosa.
    sys.path.insert(0, str(Path(s3prl.__file__).parent))
    sys.modules["utility.audio"] = types.SimpleNamespace(plot_spectrogram_to_numpy=None)
    expert = import_module(f"pretrain.{upstream}.pretrain_expert").UpstreamPretrainExpert
    expert._get_train_dataloader = lambda self, features: None
    return expert(data, config, bench.device).to(bench.device)


def _training(bench: Bench, expert: Any, batch: list[Any], settings: dict[str, Any]) -> Work:
    from s3prl.optimizers import get_optimizer

    optimizer = get_optimizer([expert.model], 1_000_000, settings)
    return plain_training(
        bench, expert.model, lambda: expert(batch, global_step=1)[0], optimizer, CLIP_NORM
    )
