"""The commands whose results each release left in this folder, and how those are observed.

Both a release and today's code import this file, so it uses little beyond the public names.
"""

import json
import shlex
import signal
from contextlib import contextmanager, suppress

import numpy as np
import pytest
import torch

import dalsegno
from dalsegno.cli import run
from dalsegno.engine.steps.learner import Learner
from dalsegno.errors import Interrupted

STEPS = 9
STOPPED_AT = 4
STOPPED = 128 + signal.SIGTERM

_EVERY_RUN = (
    f"--size tiny train.steps={STEPS} train.batch_size=3 train.threads=1 log.every=1 "
    "log.tensorboard=false checkpoint.keep=1 validate.samples_every=null"
)
_TERA = (
    "speech/tera data.holdout=0.3 data.crop_seconds=0.4 "
    "model.width=4 model.layers=1 model.inner_width=8 model.features.bands=20"
)
_DALLE = (
    "image/dalle --data data/pictures data.holdout=0.3 model.width=4 model.layers=1 "
    "model.attention=[full] model.head_width=4 model.inner_width=4 vqgan.untrained.width=2 "
    "vqgan.untrained.norm_groups=1 vqgan.untrained.latent_width=2 vqgan.untrained.code_width=2"
)
_WORDS = "--data data/words.csv data.holdout=0.3"
RUNS = {
    "release-0.2": {
        "speech": f"{_TERA} --data data/voices",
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
        "dalle": _DALLE,
        "motion": "motion/actor --data data/motions data.holdout=0.3 data.frames=6 model.width=4 "
        "model.heads=2 model.inner_width=4 model.prior_width=4 model.pose.representation=rotquat",
    },
    "release-23ab811": {
        "ctc": f"speech/ctc {_WORDS} --from public/wav2vec2 train.ema_decay=0.9",
        "ctc-own": f"speech/ctc {_WORDS} --from public/own-encoder",
        "whisper": f"speech/whisper {_WORDS} --from public/whisper",
        "whisper-lora": f"speech/whisper {_WORDS} --from public/whisper lora.rank=2",
        "classify": f"speech/classify {_WORDS} --from public/wavlm task.head_width=4",
        "hubert": "speech/hubert --data data/voices data.holdout=0.3 data.crop_seconds=0.4 "
        "model.width=4 model.layers=1 model.inner_width=4 model.channels=4 task.units=4 "
        "task.head_width=4 teacher.name=public/wav2vec2",
        "distiller": "speech/distiller --data data/voices data.holdout=0.3 model.channels=4 "
        "model.width=4 model.layers=1 model.inner_width=4 teacher.name=public/wav2vec2 "
        "teacher.layers=[1,2]",
        "mimi": "codec/mimi --data data/voices data.holdout=0.3 --from public/mimi "
        "discriminator.start=2",
        "tokenizer": "codec/vqvae --data data/voices data.holdout=0.3 model.width=4 "
        "model.inner_width=4 teacher.name=public/whisper teacher.layer=1",
        "segmentation-ssl": "diarization/segmentation-ssl --data data/talks model.width=2 "
        "model.layers=1 model.linear_width=4 task.chunk_seconds=1 teacher.name=public/wavlm "
        "train.freeze=[encoder.network]",
        "dalle-text": f"{_DALLE} text.encoder=public/bert",
        "lazy": f"{_TERA} --data data/voices data.lazy=true train.epochs=3",
        "mix": f"{_TERA} 'data.mix=[{{path: data/voices, weight: 2}}, {{path: data/talks}}]'",
    },
}
SWEEP = (
    f"sweep {_TERA} --data data/voices {_EVERY_RUN} model.features.bands=4 "
    "task.widest_frequency_mask=1 optim.model.lr=0.01,0.001 --out sweep"
)
FINISHED = f"train {_TERA} --data data/voices {_EVERY_RUN} checkpoint.export=best --out finished"
TOKENS = "codec encode models/mimi data/voices.csv --out {out} --parquet"


def training(release, name):
    preset, settings = RUNS[release][name].split(" ", 1)
    return f"train {preset} {_EVERY_RUN} {settings} --out runs/{name}"


def command(line):
    """Runs `dalsegno LINE` in this process, and returns its exit status."""
    return run(shlex.split(line))


def fit():
    """A user's script, with an optimizer and a scheduler of its own. Returns the model."""
    torch.manual_seed(0)
    inputs = torch.linspace(-1, 1, 48).reshape(24, 2)
    pairs = [(each, each.sum()[None].sin()) for each in inputs]
    model = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.Tanh(), torch.nn.Linear(3, 1))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    with suppress(Interrupted):
        dalsegno.fit(
            model,
            pairs[:18],
            lambda model, batch: torch.nn.functional.mse_loss(model(batch[0]), batch[1]),
            val=pairs[18:],
            out="runs/fit",
            epochs=3,
            batch_size=6,
            optimizer=optimizer,
            scheduler=torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.5),
            scheduler_every="step",
            overrides=["log.every=1", "log.tensorboard=false", "train.threads=1"],
        )
    return model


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


def model_output(name, folder="models"):
    """What the model of that name makes of a fixed input, as up to 200 numbers."""
    model = dalsegno.load(f"{folder}/{name}")
    waveform = torch.sin(torch.arange(16_000) ** 1.5 / 300)[None] * 0.3

    def whisper_logits():
        features = torch.sin(torch.arange(80 * 3000) / 7).reshape(1, 80, 3000)
        return model.network(features, decoder_input_ids=torch.arange(4)[None]).logits

    def turns():
        found = model.run("data/talks/val/val-0.flac")
        vector = model.embedder.embed("data/voices/voice-0/0.flac")
        return [*np.ravel(vector), *(time for turn in found for time in (turn.start, turn.end))]

    uses = {
        "ctc": lambda: model.logits(waveform),
        "classify": lambda: model.logits(waveform),
        "whisper": whisper_logits,
        "codec": lambda: model.decode(np.arange(8)[:, None]),
        "tokenizer": lambda: model.encode("data/voices/voice-0/0.flac").tokens,
        "mimi": lambda: model.decode(np.arange(16).reshape(8, 2) % 8),
        "segmentation": lambda: model(waveform),
        "embedding": lambda: model.embed("data/voices/voice-0/0.flac"),
        "pipeline": turns,
        "vqgan": lambda: model.decode(torch.arange(64).reshape(8, 8) % 8) / 255,
        "dalle": lambda: model.generate("red circle", seed=1)[0][0].pixels / 255,
        "motion": lambda: model.generate("walk", seconds=0.2, seed=1)[0].positions(),
    }
    use = uses.get(name.partition("-")[0], lambda: model(waveform)[0][-1])
    with torch.no_grad():
        values = np.asarray(use()).ravel()
    return values[:: -(-len(values) // 200)].astype(float).round(5).tolist()
