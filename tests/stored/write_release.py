"""Writes what a release stores: `python -m tests.stored.write_release FOLDER`.

Run it once, with the release installed. Absolute paths are then made to start with /stored.
"""

import hashlib
import json
import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import soundfile
from PIL import Image
from scipy.signal import resample_poly

import dalsegno
from tests.stored import release, surface

_ACTOR_OPTIONS = """\
modelname: cvae_transformer_rc_rcxyz_kl
latent_dim: 4
num_layers: 1
pose_rep: rotquat
num_frames: 6
batch_size: 3
lr: 0.01
datapath: data/motions
"""
_AMPHION_CONFIG = {
    "model_type": "VQVAE",
    "log_dir": "runs",
    "dataset": {"emilia": 1, "singnet": 2},
    "model": {"repcodec": {"vocos_dim": 4, "vocos_intermediate_dim": 4}},
    "train": {
        "max_steps": release.STEPS,
        "batch_size": 3,
        "keep_checkpoint_max": 1,
        "keep_last": [2],
    },
}


def write_release(folder):
    folder.mkdir()
    os.chdir(folder)
    _write_data(Path("data"))
    Path("amphion.json").write_text(json.dumps(_AMPHION_CONFIG, indent=2))
    expected = {name: _write_run(name) for name in release.TRAININGS}
    for name in release.TRAININGS:
        dalsegno.export(f"runs/{name}", out=f"models/{name}", step=release.STOPPED_AT)
        expected[name]["output"] = release.model_output(name)
    shutil.copytree("models/motion", "actor/checkpoint_0100")
    Path("actor/opt.yaml").write_text(_ACTOR_OPTIONS)
    expected |= {name: _write_run(name) for name in release.COMPAT}
    expected["sweep"] = _write_sweep()
    _write_json(Path("expected.json"), expected)
    _write_json(Path("surface.json"), surface.describe())
    _tidy(folder)


def _write_data(data):
    voices = dalsegno.sample_data("diarization/embedding", out="scratch/voices")
    rows = ["path,speaker"]
    for number, speaker in enumerate(sorted(voices.glob("*/*"))[:7]):
        for take in range(2):
            name = f"voices/voice-{number}/{take}.flac"
            _shrink(speaker / f"{take}.flac", data / name, 0.5 + 0.03 * number + 0.1 * take)
            rows.append(f"{name},speaker-{number}")
    (data / "voices.csv").write_text("\n".join([*rows, ""]))

    talks = dalsegno.sample_data("diarization/segmentation", out="scratch/talks")
    for name in ("train/train-0", "train/train-1", "val/val-0"):
        _shrink(talks / f"{name}.flac", data / "talks" / f"{name}.flac", 8)
        shutil.copy(talks / f"{name}.rttm", data / "talks" / f"{name}.rttm")

    pictures = dalsegno.sample_data("image/dalle", out="scratch/pictures")
    (data / "pictures").mkdir()
    for path in pictures.glob("val/*.png"):
        Image.open(path).resize((20, 18)).save(data / "pictures" / path.name)
        shutil.copy(path.with_suffix(".txt"), data / "pictures")

    motions = dalsegno.sample_data("motion/actor", out="scratch/motions")
    for path in motions.glob("train/*/*-[0-3].bvh"):
        if path.parent.name in ("kick", "walk"):
            head, time, *frames = re.split(r"Frames:.*\n(.*\n)", path.read_text())
            frames = frames[0].splitlines(keepends=True)[: 14 - int(path.stem[-1])]
            target = data / "motions" / path.parent.name / path.name
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_text(f"{head}Frames: {len(frames)}\n{time}{''.join(frames)}")
    shutil.rmtree("scratch")


def _shrink(source, target, seconds):
    """At 4 kHz and 8 bits."""
    samples, rate = soundfile.read(source)
    target.parent.mkdir(parents=True, exist_ok=True)
    samples = np.clip(resample_poly(samples[: int(seconds * rate)], 1, 4), -1, 0.99)
    soundfile.write(target, samples, rate // 4, subtype="PCM_S8")


def _write_run(name):
    """Leaves the run half done. Returns the batches and the losses of an unbroken one."""
    with release.recording_batches() as batches:
        assert release.command(release.COMMANDS[name]) == 0
    losses = release.losses(Path("runs", name))
    for folder in Path("runs").glob(f"{name}*"):
        shutil.rmtree(folder)
    with release.stopping():
        assert release.command(release.COMMANDS[name]) == release.STOPPED
    return {"batches": batches, "losses": losses}


def _write_sweep():
    """Leaves the first trial finished and the second half done."""
    assert release.command(release.SWEEP) == 0
    losses = release.losses(Path("sweep/trial-0001"))
    shutil.rmtree("sweep")
    assert release.command(f"{release.SWEEP} --trials 1") == 0
    with release.stopping():
        assert release.command(release.SWEEP) == release.STOPPED
    return {"losses": losses}


def _write_json(path, content):
    """One line for each entry of the second level."""
    sections = []
    for name, entries in content.items():
        if isinstance(entries, dict):
            lines = (f"{json.dumps(key)}: {json.dumps(entries[key])}" for key in sorted(entries))
            sections.append(f'"{name}": {{\n' + ",\n".join(lines) + "\n}")
        else:
            sections.append(f'"{name}": {json.dumps(entries)}')
    path.write_text("{\n" + ",\n".join(sections) + "\n}\n")


def _tidy(folder):
    for pattern in ("train.log", "report.html", "*lock*"):
        for path in list(folder.rglob(pattern)):
            path.unlink()
    for checkpoints in folder.rglob("checkpoints"):
        for older in sorted(checkpoints.iterdir())[:-1]:
            shutil.rmtree(older)
    for path in folder.rglob("*"):
        if path.suffix in (".json", ".jsonl", ".yaml", ".md"):
            path.write_text(path.read_text().replace(str(folder), "/stored"))
    for listing in folder.rglob("checksums.sha256"):
        files = sorted(set(listing.parent.iterdir()) - {listing})
        lines = (f"{hashlib.sha256(f.read_bytes()).hexdigest()}  {f.name}\n" for f in files)
        listing.write_text("".join(lines))


if __name__ == "__main__":
    write_release(Path(sys.argv[1]).absolute())
