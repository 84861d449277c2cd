"""Runs in the environment of s3prl and pyannote.audio: `python peer_models.py FOLDER`.

For each case their code saves a random model as NAME.ckpt, and loads it again to give NAME.out.
"""

import argparse
import importlib
import sys
import types
from pathlib import Path

import numpy as np
import torch
from common import disturbed, sound

WAVEFORM = sound(12_345)

TRANSFORMER = {
    "input_dim": -1,
    "hidden_size": 32,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "intermediate_size": 48,
    "hidden_act": "gelu",
    "hidden_dropout_prob": 0.1,
    "attention_probs_dropout_prob": 0.1,
    "initializer_range": 0.1,
    "layer_norm_eps": "1e-12",
    "share_layer": False,
    "pre_layer_norm": False,
}
MEL = {"feat_type": "mel", "channel": 0, "log": True, "delta": 0, "cmvn": True}
LOG_MEL = {"target_level": -25, "win_ms": 25, "hop_ms": 10, "n_freq": 201, "n_mels": 80}
KALDI = {
    "kaldi": {"feat_type": "fbank", "fbank": {"num_mel_bins": 80, "use_log_fbank": True}},
    "delta": {"order": 2, "win_length": 5},
    "cmvn": {"use_cmvn": True},
}
FILTERBANK = {"feat_type": "fbank", "feat_dim": 80, "frame_length": 25, "frame_shift": 10}
APC = {"hidden_size": 24, "num_layers": 3, "dropout": 0.1, "residual": True}
NPC = {"hidden_size": 24, "n_blocks": 4, "dropout": 0.1, "residual": True}
VQ = {"codebook_size": [8, 8], "code_dim": [12, 12], "gumbel_temperature": 0.5}
DISTILLER = {
    "extractor_conv_feature_layers": "[(16,10,5)] + [(16,3,2)] * 4 + [(16,2,2)] * 2",
    "conv_pos": 8,
    "conv_pos_groups": 4,
    "encoder_layers": 2,
    "encoder_embed_dim": 32,
    "encoder_ffn_embed_dim": 48,
    "encoder_attention_heads": 4,
    "final_dim": 32,
    "n_tasks": 2,
    "pred_layer_id": [2, 4],
}
WAV2VEC = {
    "extractor_mode": "group_norm",
    "extractor_conv_layer_config": [(16, 10, 5), *[(16, 3, 2)] * 4, *[(16, 2, 2)] * 2],
    "extractor_conv_bias": False,
    "encoder_embed_dim": 32,
    "encoder_projection_dropout": 0.0,
    "encoder_pos_conv_kernel": 8,
    "encoder_pos_conv_groups": 4,
    "encoder_num_layers": 3,
    "encoder_num_heads": 4,
    "encoder_attention_dropout": 0.0,
    "encoder_ff_interm_features": 48,
    "encoder_ff_interm_dropout": 0.0,
    "encoder_dropout": 0.0,
    "encoder_layer_norm_first": False,
    "encoder_layer_drop": 0.0,
    "aux_num_out": None,
}
LARGE = {
    "extractor_mode": "layer_norm",
    "extractor_conv_bias": True,
    "encoder_layer_norm_first": True,
}


def transformer(audio=None, target="mel", frames=1500, **shape):
    audio = audio or {**LOG_MEL, "input": MEL, "target": {**MEL, "feat_type": target}}
    task = {"loss": "L1", "sequence_length": frames}
    return {"transformer": {**TRANSFORMER, **shape}, "task": task, "audio": audio}


def predictive(**shape):
    return {"model": {"paras": shape}, "task": {"n_future": 3}, "data": {"audio": FILTERBANK}}


def s3prl_cases(folder):
    import s3prl

    # Its pre-training code is meant to be run from inside the package, and plots with librosa.
    sys.path.insert(0, str(Path(s3prl.__file__).parent))
    sys.modules["utility.audio"] = types.SimpleNamespace(plot_spectrogram_to_numpy=None)
    cases = {
        "mockingjay": ("mockingjay", transformer(KALDI)),
        "mockingjay-linear": ("mockingjay", transformer(target="linear", frames=50)),
        "tera": ("tera", transformer()),
        "tera-pre-norm": ("tera", transformer(pre_layer_norm=True)),
        "audio-albert": ("audio_albert", transformer(share_layer=True)),
        "apc": ("apc", predictive(**APC)),
        "vq-apc": ("vq_apc", predictive(**APC, vq=VQ)),
        "npc": ("npc", predictive(**NPC, kernel_size=15, mask_size=5, vq=VQ)),
    }
    for name, (upstream, config) in cases.items():
        trainer = importlib.import_module(f"pretrain.{upstream}.pretrain_expert")
        trainer.UpstreamPretrainExpert._get_train_dataloader = lambda self, features: None
        expert = disturbed(trainer.UpstreamPretrainExpert({"libri_root": ""}, config, "cpu"))
        states = {
            "Optimizer": torch.optim.Adam(expert.parameters()).state_dict(),
            "Step": 7,
            "Args": argparse.Namespace(upstream=upstream),
            "Config": {"runner": {}},
        }
        torch.save(expert.add_state_to_save(states), folder / f"{name}.ckpt")
        reader = "mockingjay" if "transformer" in config else upstream.removeprefix("vq_")
        states = hidden_states(reader, folder / f"{name}.ckpt")
        torch.save({"states": states, "head": predicted(expert, states)}, folder / f"{name}.out")

    from s3prl.upstream.distiller.model import DistillerConfig, DistillerModel

    # The distiller's pre-training is not on PyPI, so these are saved as its loader expects.
    narrow = {"encoder_embed_dim": 16, "final_dim": 16, "n_tasks": 1, "pred_layer_id": [4]}
    for name, shape in {"distiller": {}, "distiller-one-head": narrow}.items():
        config = {"distiller": {**DISTILLER, **shape}, "teacher": {"model": "hubert_base"}}
        model = disturbed(DistillerModel(DistillerConfig(config["distiller"])))
        states = {"Distiller": model.state_dict(), "Config": config, "Step": 7}
        torch.save(states, folder / f"{name}.ckpt")
        states = hidden_states("distiller", folder / f"{name}.ckpt")
        torch.save({"states": states, "head": None}, folder / f"{name}.out")


def hidden_states(upstream, file):
    expert = importlib.import_module(f"s3prl.upstream.{upstream}.expert").UpstreamExpert(str(file))
    return torch.cat(list(expert.eval()([WAVEFORM])["hidden_states"]))


def predicted(expert, states):
    model, last = expert.model, states[-1:]
    if hasattr(model, "SpecHead"):
        return model.SpecHead(last)[0]
    if model.apply_vq:
        parts = zip(model.vq_layers, last.split(model.vq_code_dims, -1), strict=True)
        last = torch.cat([layer(part, testing=True)[1] for layer, part in parts], -1)
    return model.postnet(last)


def pyannote_cases(folder):
    import lightning
    import torchaudio
    from omegaconf import OmegaConf
    from pyannote.audio import Model
    from pyannote.audio.core.task import Problem, Resolution, Specifications
    from pyannote.audio.models import embedding
    from pyannote.audio.models.segmentation import PyanNet, SSeRiouSS

    def frames(problem, classes, **others):
        return Specifications(problem, Resolution.FRAME, 2.0, classes=classes, **others)

    speakers = ["speaker#1", "speaker#2", "speaker#3"]
    powerset = frames(
        Problem.MONO_LABEL_CLASSIFICATION,
        speakers,
        powerset_max_classes=2,
        permutation_invariant=True,
    )
    sigmoids = frames(Problem.MULTI_LABEL_CLASSIFICATION, speakers, permutation_invariant=True)
    labels = frames(Problem.MULTI_LABEL_CLASSIFICATION, np.array(["speech", "music"]))
    speech = frames(Problem.BINARY_CLASSIFICATION, ["speech"])
    voices = Specifications(Problem.REPRESENTATION, Resolution.CHUNK, 2.0)
    lstm = {"hidden_size": 8, "num_layers": 2}

    # A small WavLM stands in for the bundle, whose weights would be downloaded.
    shape = {**WAV2VEC, "encoder_num_buckets": 320, "encoder_max_distance": 800}
    torchaudio.pipelines.WAVLM_BASE = types.SimpleNamespace(
        _sample_rate=16_000, _params=shape, get_model=lambda: torchaudio.models.wavlm_model(**shape)
    )
    cases = {
        "powerset": (PyanNet(lstm={"num_layers": 4}), powerset),
        "sigmoids": (PyanNet(lstm={**lstm, "monolithic": False}), sigmoids),
        "vad": (PyanNet(lstm=OmegaConf.create(lstm), linear={"num_layers": 0}), speech),
        "multilabel": (PyanNet(lstm=lstm), labels),
        "wav2vec": (SSeRiouSS(WAV2VEC, lstm=lstm), powerset),
        "wav2vec-layer": (SSeRiouSS(WAV2VEC, wav2vec_layer=2, lstm=lstm), powerset),
        "wav2vec-large": (SSeRiouSS({**WAV2VEC, **LARGE}, lstm=lstm), powerset),
        "wavlm": (SSeRiouSS("WAVLM_BASE", lstm=lstm), powerset),
        "xvector-mfcc": (embedding.XVectorMFCC(), voices),
        "xvector-sincnet": (embedding.XVectorSincNet(), voices),
        "resnet34": (embedding.WeSpeakerResNet34(), voices),
        "resnet152": (embedding.WeSpeakerResNet152(), voices),
    }
    for name, (model, specifications) in cases.items():
        model.specifications = specifications
        model.build()
        for key, weight in model.named_parameters():
            if key.startswith(("lstm", "linear", "classifier")) and weight.ndim == 2:
                weight *= 2  # or the audio hardly reaches the output
        trainer = lightning.Trainer(accelerator="cpu", logger=False, enable_checkpointing=False)
        trainer.strategy.connect(disturbed(model))
        trainer.save_checkpoint(folder / f"{name}.ckpt", weights_only=False)
        model = Model.from_pretrained(folder / f"{name}.ckpt").eval()
        torch.save(model(WAVEFORM[None, None]), folder / f"{name}.out")


if __name__ == "__main__":
    torch.manual_seed(0)
    with torch.no_grad():
        for tool in sys.argv[2:] or ["s3prl", "pyannote"]:
            {"s3prl": s3prl_cases, "pyannote": pyannote_cases}[tool](Path(sys.argv[1]))
