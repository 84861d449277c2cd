"""PyanNet's step on 8 x 10 s, and the whole pipeline on five minutes, beside pyannote.audio."""

from itertools import cycle
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.work import (
    Bench,
    Work,
    count_parameters,
    our_training,
    plain_training,
    write_noise,
)

BATCH = 8
SECONDS = 10
SAMPLES = 16_000 * SECONDS
FRAMES = 589
SPEAKERS = 3
RECORDING_SECONDS = 300
WINDOW_HOPS = 4
TURN_SECONDS = 4
SPEECH_SHARE = 0.9


def pyannet_ours(bench: Bench) -> Work:
    for path in write_noise(bench.folder, BATCH, SECONDS + 1):
        turns = (
            f"SPEAKER {path.stem} 1 {3 * number} 4 <NA> <NA> voice{number} <NA> <NA>\n"
            for number in range(SPEAKERS)
        )
        path.with_suffix(".rttm").write_text("".join(turns))
    overrides = {"train.batch_size": BATCH, "validate.patience": None, "checkpoint.export": "last"}
    return our_training(bench, "diarization/segmentation", overrides)


def pyannet_peer(bench: Bench) -> Work:
    from pyannote.audio.tasks import SpeakerDiarization
    from pyannote.audio.utils.powerset import Powerset

    model = _peers_pyannet()
    model.powerset = Powerset(SPEAKERS, 2)
    model.to(bench.device).log = lambda *_, **__: None
    task = SimpleNamespace(
        model=model, max_speakers_per_chunk=SPEAKERS, automatic_optimization=True
    )
    batch = {"X": 0.1 * torch.randn(BATCH, 1, SAMPLES), "y": _activity(BATCH).float()}

    def loss() -> Tensor:
        on_device = {name: each.to(bench.device) for name, each in batch.items()}
        return SpeakerDiarization.training_step(task, on_device, 0)["loss"]

    return plain_training(bench, model, loss, torch.optim.Adam(model.parameters()))


def diarize_ours(bench: Bench) -> Work:
    from dalsegno.families.diarization.config.recipes import EmbedderNetwork, SegmenterNetwork
    from dalsegno.families.diarization.models.embedder import Embedder
    from dalsegno.families.diarization.models.pipeline import Pipeline
    from dalsegno.families.diarization.models.segmenter import Outputs, Segmenter, SegmenterConfig

    labels = [str(number) for number in range(SPEAKERS)]
    outputs = Outputs(target="speakers", labels=labels, speakers_per_frame=2)
    network = SegmenterNetwork(layers=4)
    segmenter = Segmenter(SegmenterConfig(network=network, outputs=outputs, chunk_seconds=SECONDS))
    embedder = EmbedderNetwork(encoder="kaldi", trunk="resnet", width=32, embedding_width=256)
    pipeline = Pipeline.of(segmenter, Embedder(embedder)).to(bench.device)
    assert pipeline.config.thresholds.window_hops == WINDOW_HOPS
    _follow_script(segmenter)
    waveform = 0.1 * torch.randn(16_000 * RECORDING_SECONDS).numpy()

    def diarize() -> None:
        _require_scripted_speech(sum(turn.end - turn.start for turn in pipeline.run(waveform)))

    return Work(bench.timed(diarize), count_parameters(pipeline))


def diarize_peer(bench: Bench) -> Work:
    import numpy as np
    from pyannote.audio.core.plda import PLDA
    from pyannote.audio.models.embedding import WeSpeakerResNet34
    from pyannote.audio.pipelines import SpeakerDiarization

    transform, plda = bench.folder / "xvec_transform.npz", bench.folder / "plda.npz"
    np.savez(transform, mean1=np.zeros(256), lda=np.eye(256, 128), mean2=np.zeros(128))
    np.savez(plda, mu=np.zeros(128), tr=np.eye(128), psi=np.ones(128))
    segmenter, embedder = _peers_pyannet(), WeSpeakerResNet34()
    pipeline = SpeakerDiarization(
        segmentation=segmenter,
        segmentation_step=1 / WINDOW_HOPS,
        segmentation_batch_size=32,
        embedding=embedder,
        embedding_exclude_overlap=True,
        embedding_batch_size=1 if bench.device.type == "cpu" else 32,
        plda=PLDA(transform, plda),
    )
    pipeline.instantiate(pipeline.default_parameters()).to(bench.device)
    _follow_script(segmenter)
    waveform = 0.1 * torch.randn(1, 16_000 * RECORDING_SECONDS)

    def diarize() -> None:
        found = pipeline({"waveform": waveform, "sample_rate": 16_000}).speaker_diarization
        _require_scripted_speech(sum(turn.duration for turn, _ in found.itertracks()))

    return Work(bench.timed(diarize), count_parameters(segmenter) + count_parameters(embedder))


def _peers_pyannet() -> nn.Module:
    from pyannote.audio.core.task import Problem, Resolution, Specifications
    from pyannote.audio.models.segmentation import PyanNet

    model = PyanNet(lstm={"num_layers": 4, "dropout": 0.5})
    model.specifications = Specifications(
        Problem.MONO_LABEL_CLASSIFICATION,
        Resolution.FRAME,
        SECONDS,
        classes=[f"voice{number}" for number in range(SPEAKERS)],
        powerset_max_classes=2,
        permutation_invariant=True,
    )
    model.build()
    return model


def _follow_script(segmenter: nn.Module) -> None:
    """Random weights hear no conversation, so the segmenter runs and its answer is replaced.

    Both sides then see three speakers who take turns, with a short pause after each.
    """
    starts = cycle(torch.arange(0, RECORDING_SECONDS - SECONDS + 1, SECONDS / WINDOW_HOPS))

    def scripted(_module: nn.Module, _inputs: Any, scores: Tensor) -> Tensor:
        windows = torch.stack([next(starts) for _ in scores])
        turns = (windows[:, None] + torch.linspace(0, SECONDS, FRAMES)) / TURN_SECONDS
        classes = torch.where(turns.frac() < SPEECH_SHARE, 1 + turns.long() % SPEAKERS, 0)
        return (20 * nn.functional.one_hot(classes, scores.shape[-1])).to(scores).log_softmax(-1)

    segmenter.register_forward_hook(scripted)


def _require_scripted_speech(seconds: float) -> None:
    if abs(seconds / RECORDING_SECONDS - SPEECH_SHARE) > 0.02:
        raise RuntimeError(f"it found {seconds:.0f} s of speech, which is not the script's")


def _activity(windows: int) -> Tensor:
    """(windows, frames, speakers): each speaks for 4 s, and the turns overlap by one."""
    seconds = torch.linspace(0, SECONDS, FRAMES)[:, None] - 3 * torch.arange(SPEAKERS)
    return ((seconds >= 0) & (seconds < 4)).repeat(windows, 1, 1)
