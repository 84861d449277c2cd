"""PyanNet on 8 x 10 s, and ResNet34's embeddings of a window's speakers, beside pyannote.audio."""

from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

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
    from pyannote.audio.core.task import Problem, Resolution, Specifications
    from pyannote.audio.models.segmentation import PyanNet
    from pyannote.audio.tasks import SpeakerDiarization
    from pyannote.audio.utils.powerset import Powerset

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

    outputs = Outputs(target="speakers", labels=[str(number) for number in range(SPEAKERS)])
    segmenter = SegmenterConfig(network=SegmenterNetwork(), outputs=outputs, chunk_seconds=SECONDS)
    embedder = EmbedderNetwork(encoder="kaldi", trunk="resnet", width=32, embedding_width=256)
    pipeline = Pipeline.of(Segmenter(segmenter), Embedder(embedder)).to(bench.device)
    waveforms, is_speaking = 0.1 * torch.randn(1, SAMPLES), _activity(1)[:, None]

    @torch.no_grad()
    def embed() -> Tensor:
        return pipeline._embed(waveforms.to(bench.device), is_speaking.to(bench.device)).cpu()

    return Work(bench.timed(embed), count_parameters(pipeline.embedder))


def diarize_peer(bench: Bench) -> Work:
    from pyannote.audio import Audio
    from pyannote.audio.models.embedding import WeSpeakerResNet34
    from pyannote.audio.pipelines import SpeakerDiarization
    from pyannote.audio.pipelines.speaker_verification import PretrainedSpeakerEmbedding
    from pyannote.core import SlidingWindow, SlidingWindowFeature

    model = WeSpeakerResNet34()
    pipeline = SimpleNamespace(
        training=False,
        embedding_batch_size=32,
        _embedding=PretrainedSpeakerEmbedding(model, device=bench.device),
        _audio=Audio(sample_rate=16_000),
    )
    recording = {"waveform": 0.1 * torch.randn(1, SAMPLES), "sample_rate": 16_000}
    windows = SlidingWindow(start=0, duration=SECONDS, step=1)
    activity = SlidingWindowFeature(_activity(1).float().numpy(), windows)

    def embed() -> Any:
        return SpeakerDiarization.get_embeddings(pipeline, recording, activity, True)

    return Work(bench.timed(embed), count_parameters(model))


def _activity(windows: int) -> Tensor:
    """(windows, frames, speakers): each speaks for 4 s, and the turns overlap by one."""
    seconds = torch.linspace(0, SECONDS, FRAMES)[:, None] - 3 * torch.arange(SPEAKERS)
    return ((seconds >= 0) & (seconds < 4)).repeat(windows, 1, 1)
