"""A short epoch of CTC from a public model, beside transformers' `Trainer`."""

import csv
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from benchmarks.work import Bench, Work

CTC = "facebook/wav2vec2-base-960h"
RATE = 16_000
CLIPS = 32
BATCH = 8  # the Trainer's default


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


def _write_clips(folder: Path) -> Path:
    """Noise of 1 to 10 s, with as many letters as speech has. Time does not depend on content."""
    rng, rows = np.random.default_rng(0), ["path,transcript"]
    for number, seconds in enumerate(rng.permutation(np.linspace(1, 10, CLIPS))):
        soundfile.write(folder / f"{number}.flac", rng.normal(0, 0.1, int(seconds * RATE)), RATE)
        rows.append(f"{number}.flac,{' '.join(['ONE WORD OR SO'] * int(seconds))}")
    (folder / "clips.csv").write_text("\n".join(rows))
    return folder / "clips.csv"


def _count(model: Any) -> int:
    return sum(each.numel() for each in model.parameters())
