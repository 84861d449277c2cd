"""The commands whose runs a release leaves in this folder, and how those runs are observed.

Both the release and today's code import this file, so it uses little beyond the public names.
"""

import json
import shlex
import signal
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from lightning_utilities.core.apply_func import apply_to_collection

import dalsegno
from dalsegno.cli import run
from dalsegno.engine.steps.learner import Learner

STEPS = 9
STOPPED_AT = 4
STOPPED = 128 + signal.SIGTERM

_EVERY_RUN = (
    f"--size tiny train.steps={STEPS} train.batch_size=3 train.threads=1 log.every=1 "
    "log.tensorboard=false checkpoint.keep=1 validate.samples_every=null"
)
_RUNS = {
    "speech": "speech/tera --data data/voices data.holdout=0.3 data.crop_seconds=0.4 "
    "model.width=4 model.layers=1 model.inner_width=8 model.features.bands=20",
    "codec": "codec/vqvae --data data/voices.csv data.holdout=0.3 model.width=4 "
    "model.inner_width=4",
    "segmentation": "diarization/segmentation --data data/talks model.encoder_width=2 "
    "model.width=2 model.layers=1 model.linear_width=4 task.chunk_seconds=1",
    "embedding": "diarization/embedding --data data/voices data.holdout=0.3 model.width=2 "
    "model.pooled_width=4 model.embedding_width=4 task.chunk_seconds=0.6 "
    "task.min_chunk_seconds=0.5",
    "vqgan": "image/vqgan --data data/pictures data.holdout=0.3 model.width=2 "
    "model.width_multipliers=[1] model.attention_sizes=[] model.norm_groups=1 "
    "model.latent_width=2 model.codebook_size=8 discriminator.start=2 discriminator.width=2",
    "dalle": "image/dalle --data data/pictures data.holdout=0.3 model.width=4 model.layers=1 "
    "model.attention=[full] model.head_width=4 model.inner_width=4 vqgan.untrained.width=2 "
    "vqgan.untrained.norm_groups=1 vqgan.untrained.latent_width=2 vqgan.untrained.code_width=2",
    "motion": "motion/actor --data data/motions data.holdout=0.3 data.frames=6 model.width=4 "
    "model.heads=2 model.inner_width=4 model.prior_width=4 model.pose.representation=rotquat",
}
TRAININGS = {name: f"train {line} {_EVERY_RUN} --out runs/{name}" for name, line in _RUNS.items()}
COMPAT = {
    "actor": "compat actor actor/checkpoint_0100 --size tiny --out runs/actor "
    f"--set train.steps={STEPS} --set log.every=1 --set log.tensorboard=false "
    "--set checkpoint.keep=1 --set checkpoint.keep_every=null --set validate.samples_every=null "
    "--set model.heads=2 --set model.inner_width=4 --set model.prior_width=4",
    "amphion": "compat amphion --config amphion.json --exp_name amphion --size tiny "
    "--data data/voices --set log.every=1 --set log.tensorboard=false --set train.threads=1 "
    "--set validate.samples_every=null",
}
COMMANDS = TRAININGS | COMPAT
SWEEP = (
    f"sweep {_RUNS['speech']} {_EVERY_RUN} model.features.bands=4 task.widest_frequency_mask=1 "
    "optim.model.lr=0.01,0.001 --out sweep"
)


def command(line):
    """Runs `dalsegno LINE` in this process, and returns its exit status."""
    return run(shlex.split(line))


def losses(folder):
    rows = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [row["loss"] for row in rows if "loss" in row]


@contextmanager
def stopping():
    """Training in this block gets a signal during the step `STOPPED_AT`."""
    update = Learner.update

    def signalling_update(self, micro_batches, progress):
        if progress.step == STOPPED_AT - 1:
            signal.raise_signal(signal.SIGTERM)
        return update(self, micro_batches, progress)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Learner, "update", signalling_update)
        yield


@contextmanager
def recording_batches():
    """Yields `{step: [(shape, mean size), ...]}`, for every tensor of each step that is trained."""
    batches = {}
    update = Learner.update

    def recording_update(self, micro_batches, progress):
        summaries = batches[str(progress.step + 1)] = []

        def summarize(tensor):
            summaries.append([list(tensor.shape), tensor.double().abs().mean().item()])

        for micro_batch in micro_batches:
            apply_to_collection(micro_batch.batch, torch.Tensor, summarize)
        return update(self, micro_batches, progress)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Learner, "update", recording_update)
        yield batches


def model_output(name):
    """What `models/NAME` makes of a fixed input, as up to 200 numbers."""
    model = dalsegno.load(f"models/{name}")
    waveform = torch.sin(torch.arange(16_000) ** 1.5 / 300)[None] * 0.3
    uses = {
        "speech": lambda: model(waveform)[0][-1],
        "codec": lambda: model.decode(np.arange(8)[:, None]),
        "segmentation": lambda: model(waveform),
        "embedding": lambda: model.embed("data/voices/voice-0/0.flac"),
        "vqgan": lambda: model.decode(torch.arange(64).reshape(8, 8) % 8) / 255,
        "dalle": lambda: model.generate("red circle", seed=1)[0][0].pixels / 255,
        "motion": lambda: model.generate("walk", seconds=0.2, seed=1)[0].positions(),
    }
    with torch.no_grad():
        values = np.asarray(uses[name]()).ravel()
    return values[:: -(-len(values) // 200)].astype(float).round(5).tolist()
