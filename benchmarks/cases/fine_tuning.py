"""Fine-tuning at `small` beside transformers' Trainer, on `accented` under DALSEGNO_TEST_DATA.

The Trainer trains the same parts in the same precision, and groups clips by length. A round is an
epoch over a few clips, in CPU seconds. How much each side learns from a clip is measured apart:

    python -m benchmarks.cases.fine_tuning ctc|whisper FOLDER    trains the Trainer's whole run
    dalsegno evaluate RUN --against FOLDER --split val           compares ours with it
"""

import csv
import queue
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import soundfile
import torch

from benchmarks.cases.transcribing import DATA, RATE
from benchmarks.work import Bench, Work, count_parameters

PARAKEET, WHISPER = "nvidia/parakeet-ctc-0.6b", "openai/whisper-tiny"
CLIPS = 36
ENDLESS = 1000  # epochs
# Steps, clips in each, and the rate. The Trainer's whole run sees as many clips as ours.
SCHEDULES = {"ctc": (150, 3, 1.5e-3), "whisper": (64, 12, 3e-5)}

Row = dict[str, str]
Pause = Callable[[torch.nn.Module], None]
"""Called before each epoch, with what is trained."""


def tune_ctc_ours(bench: Bench) -> Work:
    return _by_epochs(partial(_train_ours, "ctc", bench))


def tune_whisper_ours(bench: Bench) -> Work:
    return _by_epochs(partial(_train_ours, "whisper", bench))


def tune_ctc_peer(bench: Bench) -> Work:
    return _by_epochs(partial(_train_peer, "ctc", bench))


def tune_whisper_peer(bench: Bench) -> Work:
    return _by_epochs(partial(_train_peer, "whisper", bench))


def _by_epochs(train: Callable[[Pause], object]) -> Work:
    """The run goes on in a thread, for one epoch whenever it is measured."""
    arrivals, go = queue.SimpleQueue(), threading.Semaphore(0)

    def pause(model: torch.nn.Module) -> None:
        arrivals.put(count_parameters(model))
        go.acquire()

    def run() -> None:
        try:
            train(pause)
        except BaseException as error:
            arrivals.put(error)

    def arrival() -> int:
        if isinstance(result := arrivals.get(), BaseException):
            raise result
        return result

    def measure() -> float:
        began = time.process_time()
        go.release()
        arrival()
        return time.process_time() - began

    threading.Thread(target=run, daemon=True).start()
    return Work(measure, arrival())


def _rows(count: int | None = None) -> list[Row]:
    with (DATA / "accented/train.csv").open() as file:
        rows = list(csv.DictReader(file))
    rows = rows[:: len(rows) // count][:count] if count else rows
    return [{"path": str(DATA / "accented" / r["path"]), "text": r["transcript"]} for r in rows]


def _train_ours(name: str, bench: Bench, pause: Pause) -> None:
    import dalsegno
    from dalsegno.engine.steps.learner import Learner

    with (listing := bench.folder / "clips.csv").open("w") as file:
        csv.writer(file).writerows([["path", "text"], *(row.values() for row in _rows(CLIPS))])
    update, seen = Learner.update, [0]

    def paused_update(learner: Any, batches: Any, *others: Any) -> Any:
        if seen[0] % CLIPS == 0:
            pause(learner.recipe)
        seen[0] += sum(batch.examples for batch in batches)
        return update(learner, batches, *others)

    keys = {"train.epochs": ENDLESS, "train.threads": bench.threads, "data.holdout": 0}
    keys |= {"train.device": bench.device.type, "checkpoint": {"every": "100%", "export": "last"}}
    keys |= {"task.language": "en"} if name == "whisper" else {}
    out = bench.folder.with_name("run")
    with mock.patch.object(Learner, "update", paused_update):
        dalsegno.train(f"speech/{name}", size="small", data=listing, out=out, overrides=keys)


def _train_peer(name: str, bench: Bench, pause: Pause | None = None) -> None:
    """With no `pause`, the whole run, whose model is saved."""
    import transformers

    from dalsegno.engine.environment import native_precision

    class Pausing(transformers.TrainerCallback):
        def on_epoch_begin(self, *_: Any, **__: Any) -> None:
            if pause is not None:
                pause(model)

    steps, batch_size, rate = SCHEDULES[name]
    processor = transformers.AutoProcessor.from_pretrained(PARAKEET if name == "ctc" else WHISPER)
    model, collate = (_parakeet if name == "ctc" else _whisper)(processor)
    # The sampler takes the length of this column.
    rows = [
        row | {"input_features": range(soundfile.info(row["path"]).frames)}
        for row in _rows(pause and CLIPS)
    ]
    arguments = transformers.TrainingArguments(
        str(bench.folder),
        max_steps=-1 if pause else steps,
        num_train_epochs=ENDLESS,
        per_device_train_batch_size=batch_size,
        learning_rate=rate,
        warmup_steps=0.1,
        adam_beta2=0.98,
        bf16=native_precision(bench.device) == "bf16",
        train_sampling_strategy="group_by_length",
        use_cpu=bench.device.type == "cpu",
        remove_unused_columns=False,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    trainer = transformers.Trainer(
        model, arguments, collate, rows, processing_class=processor, callbacks=[Pausing()]
    )
    began = time.process_time()
    trainer.train()
    print(f"Trained in {time.process_time() - began:.0f} CPU seconds.")
    (model.merge_and_unload() if name == "ctc" else model).save_pretrained(bench.folder)
    processor.save_pretrained(bench.folder)


def _parakeet(processor: Any) -> tuple[Any, Callable[[list[Row]], Any]]:
    import peft
    import transformers

    model = transformers.AutoModelForCTC.from_pretrained(PARAKEET)
    layers = model.encoder.layers
    for module in model.modules():  # as ours, with no dropout and with fixed batch statistics
        for key in ("dropout", "activation_dropout", "attention_dropout", "layerdrop"):
            if isinstance(getattr(module, key, None), float):
                setattr(module, key, 0.0)
        if isinstance(module, torch.nn.BatchNorm1d):
            module.eval().train = lambda mode=True: None
    upper = set(layers[len(layers) // 2 :].modules())
    names = [n for n, m in model.named_modules() if m in upper and isinstance(m, torch.nn.Linear)]
    model = peft.get_peft_model(model, peft.LoraConfig(r=16, lora_alpha=32, target_modules=names))
    model.ctc_head.requires_grad_(True)

    def collate(rows: list[Row]) -> Any:
        texts = [row["text"].lower() for row in rows]
        return dict(processor(_audio(rows), texts, sampling_rate=RATE))

    return model, collate


def _whisper(processor: Any) -> tuple[Any, Callable[[list[Row]], Any]]:
    import transformers

    model = transformers.WhisperForConditionalGeneration.from_pretrained(WHISPER)
    model.proj_out.requires_grad_(False)
    model.model.encoder.embed_positions.requires_grad_(False)
    processor.tokenizer.set_prefix_tokens("en", "transcribe")

    def collate(rows: list[Row]) -> Any:
        inputs = processor.feature_extractor(_audio(rows), sampling_rate=RATE, return_tensors="pt")
        texts = [f" {row['text'].capitalize()}." for row in rows]
        tokens = processor.tokenizer(texts, padding=True, return_tensors="pt")
        labels = tokens.input_ids.masked_fill(tokens.attention_mask == 0, -100)
        return {**inputs, "labels": labels[:, 1:]}

    return model, collate


def _audio(rows: list[Row]) -> list[Any]:
    return [soundfile.read(row["path"], dtype="float32")[0] for row in rows]


if __name__ == "__main__":
    from dalsegno.engine.environment import choose_device

    torch.set_num_threads(1)
    _train_peer(sys.argv[1], Bench(choose_device(), 1, Path(sys.argv[2])))
