"""Public speech models beside transformers: a short epoch of CTC, and ten minutes transcribed.

Ten minutes of LibriSpeech are read from `read-speech` under DALSEGNO_TEST_DATA. Without it the
audio is noise, and there are times but no word errors.
"""

import csv
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from benchmarks.peer_environment import ROOT
from benchmarks.work import Bench, Work

CTC = "facebook/wav2vec2-base-960h"
WHISPER = "openai/whisper-tiny"
RATE = 16_000
CLIPS = 32
BATCH = 8  # the Trainer's default
MINUTES = 10


def ctc_ours(bench: Bench) -> Work:
    """Each side goes from the model's name to its saved weights, with the convolutions frozen."""
    import dalsegno

    listing, out = _write_clips(bench.folder), bench.folder.with_name("run")
    settings = {
        "train.epochs": 1,
        "train.batch_size": BATCH,
        "train.threads": bench.threads,
        "train.device": bench.device.type,
        "train.precision": "fp32",
        "retain.strength": 0,  # the Trainer replays nothing
        "data": {"holdout": 0, "speeds": [1], "joined_seconds": 0, "workers": 0},
        # As the checkpoint's config has them, which is what the Trainer uses.
        "encoder": {"layer_drop": 0.1, "mask_share": 0.05, "mask_span": 10},
        "checkpoint.export": "last",
    }

    def epoch() -> None:
        dalsegno.train("speech/ctc", from_model=CTC, data=listing, out=out, overrides=settings)

    return Work(bench.timed(epoch), _count(dalsegno.load(CTC)))


def ctc_peer(bench: Bench) -> Work:
    import transformers

    with _write_clips(bench.folder).open() as file:
        rows = list(csv.DictReader(file))
    processor = transformers.AutoProcessor.from_pretrained(CTC)

    def collate(batch: list[dict[str, str]]) -> dict[str, Any]:
        clips = [soundfile.read(bench.folder / row["path"], dtype="float32")[0] for row in batch]
        padded = {"padding": True, "return_tensors": "pt"}
        inputs = processor.feature_extractor(clips, sampling_rate=RATE, **padded)
        texts = processor.tokenizer(
            [row["transcript"] for row in batch], return_attention_mask=True, **padded
        )
        return {**inputs, "labels": texts.input_ids.masked_fill(texts.attention_mask == 0, -100)}

    def epoch() -> None:
        model = transformers.AutoModelForCTC.from_pretrained(CTC)
        model.freeze_feature_encoder()
        arguments = transformers.TrainingArguments(
            str(bench.folder.with_name("run")),
            num_train_epochs=1,
            use_cpu=bench.device.type == "cpu",
            remove_unused_columns=False,
            report_to="none",
        )
        transformers.Trainer(model, arguments, data_collator=collate, train_dataset=rows).train()

    return Work(bench.timed(epoch), _count(transformers.AutoModelForCTC.from_pretrained(CTC)))


def transcribe_ours(bench: Bench) -> Work:
    return _ours(bench, CTC)


def transcribe_peer(bench: Bench) -> Work:
    return _peer(bench, CTC, chunk_length_s=30, return_timestamps="word")


def whisper_ours(bench: Bench) -> Work:
    return _ours(bench, WHISPER)


def whisper_peer(bench: Bench) -> Work:
    return _peer(bench, WHISPER, return_timestamps=True)  # times of sentences, not of words


def _ours(bench: Bench, name: str) -> Work:
    import dalsegno

    model = dalsegno.load(name, device=bench.device.type)
    return _transcribing(bench, lambda path: model.transcribe(path).text, _count(model))


def _peer(bench: Bench, name: str, **options: Any) -> Work:
    import transformers

    pipeline = transformers.pipeline("automatic-speech-recognition", name, device=bench.device)

    def transcribe(path: Path) -> str:
        return pipeline(soundfile.read(path, dtype="float32")[0], **options)["text"]

    return _transcribing(bench, transcribe, _count(pipeline.model))


def _transcribing(bench: Bench, transcribe: Callable[[Path], str], parameters: int) -> Work:
    import jiwer

    path, scores = bench.folder / "long.flac", {}
    said = _write_long_recording(path)

    def work() -> None:
        heard = transcribe(path)
        if said:
            scores["wer"] = jiwer.wer(_plain(said), _plain(heard))

    return Work(bench.timed(work), parameters, scores=scores)


def _write_clips(folder: Path) -> Path:
    """Noise of 1 to 10 s, with as many letters as speech has. Time does not depend on content."""
    rng, rows = np.random.default_rng(0), ["path,transcript"]
    for number, seconds in enumerate(rng.permutation(np.linspace(1, 10, CLIPS))):
        soundfile.write(folder / f"{number}.flac", rng.normal(0, 0.1, int(seconds * RATE)), RATE)
        rows.append(f"{number}.flac,{' '.join(['ONE WORD OR SO'] * int(seconds))}")
    (folder / "clips.csv").write_text("\n".join(rows))
    return folder / "clips.csv"


def _write_long_recording(path: Path) -> str:
    """Returns what is said in it."""
    root = Path(os.environ.get("DALSEGNO_TEST_DATA", ROOT.parent / "shared" / "data"))
    lists = [root / "read-speech" / name for name in ("test.csv", "train.csv")]
    if not lists[0].exists():
        soundfile.write(path, np.random.default_rng(0).normal(0, 0.1, MINUTES * 60 * RATE), RATE)
        return ""
    rows = [row for each in lists for row in csv.DictReader(each.read_text().splitlines())]
    said = []
    with soundfile.SoundFile(path, "w", RATE, 1) as recording:
        for row in rows:
            if row["transcript"] and recording.frames < MINUTES * 60 * RATE:
                recording.write(soundfile.read(lists[0].parent / row["path"])[0])
                said.append(row["transcript"])
    return " ".join(said)


def _plain(text: str) -> str:
    return "".join(each if each.isalnum() or each == "'" else " " for each in text.lower())


def _count(model: Any) -> int:
    return sum(each.numel() for each in model.parameters())
