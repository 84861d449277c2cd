"""Fine-tuning at `small` beside transformers' Trainer, on `accented` under DALSEGNO_TEST_DATA.

A round is a whole run with a new seed: the CPU seconds of its steps, and its validation WER. The
Trainer trains the same parts at the same rate, in bf16 where that is native, and groups clips by
length. It does nothing to keep what the model knew, so we have a second, plain run, in which we do
not either.
"""

import csv
import shutil
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import soundfile
import torch

import dalsegno
from benchmarks.cases.transcribing import DATA, RATE
from benchmarks.work import Bench, Work, count_parameters
from dalsegno.engine.environment import available_cores, native_precision
from dalsegno.engine.steps.learner import Learner

PARAKEET, WHISPER = "nvidia/parakeet-ctc-0.6b", "openai/whisper-tiny"
CORPUS = DATA / "accented"

Row = dict[str, str]


class Schedule(NamedTuple):
    preset: str
    rate: float
    steps: int
    peer_steps: int
    peer_batch_size: int
    """The clips in our batches, on average."""
    plain_steps: int


class Trained(NamedTuple):
    seconds: float
    parameters: int


Training = Callable[[Schedule, Bench, int, Path], Trained]

# About as many steps as each side needs for one WER. Whisper's default run levels off above it.
CTC = Schedule("ctc", 1.5e-3, steps=32, peer_steps=32, peer_batch_size=3, plain_steps=32)
TINY = Schedule("whisper", 6e-5, steps=24, peer_steps=8, peer_batch_size=12, plain_steps=20)
PLAIN = {
    "ctc": {},
    "whisper": {"task.timestamp_share": 0, "task.silence_share": 0, "train.freeze": ["*proj_out"]},
}
LANGUAGE = {"ctc": {}, "whisper": {"task.language": "en"}}


def tune_ctc_ours(bench: Bench) -> Work:
    return _by_runs(train_ours, CTC, bench, partial(train_ours, is_plain=True))


def tune_ctc_peer(bench: Bench) -> Work:
    return _by_runs(train_peer, CTC, bench)


def tune_whisper_ours(bench: Bench) -> Work:
    return _by_runs(train_ours, TINY, bench, partial(train_ours, is_plain=True))


def tune_whisper_peer(bench: Bench) -> Work:
    return _by_runs(train_peer, TINY, bench)


def _by_runs(
    train: Training, schedule: Schedule, bench: Bench, train_plain: Training | None = None
) -> Work:
    """The scores are means over the rounds. The Trainer's one run is its plain run too."""
    keys = {**LANGUAGE[schedule.preset], "train.device": bench.device.type}
    keys |= {"train.precision": native_precision(bench.device), "train.threads": available_cores()}
    rounds: list[dict[str, float]] = []

    def scored(training: Training) -> tuple[Trained, float]:
        trained = training(schedule, bench, len(rounds), out := bench.folder / "run")
        scores = dalsegno.evaluate(out, data=CORPUS / "dev.csv", split="all", overrides=keys)
        shutil.rmtree(out)
        return trained, scores["wer"]

    def measure() -> float:
        trained, wer = scored(train)
        plain, plain_wer = scored(train_plain) if train_plain else (trained, wer)
        assert plain.parameters == trained.parameters, "the plain run must train the same parts"
        scores = {"WER": wer, "plain WER": plain_wer, "plain seconds": plain.seconds}
        rounds.append(scores)
        work.scores |= {name: statistics.mean(each[name] for each in rounds) for name in scores}
        work.scores["range of WER"] = float(np.ptp([each["WER"] for each in rounds]))
        work.parameters = trained.parameters
        return trained.seconds

    work = Work(measure, 0)
    return work


def train_ours(
    schedule: Schedule, bench: Bench, seed: int, out: Path, is_plain: bool = False
) -> Trained:
    update, began, trained = Learner.update, [], []

    def timed_update(learner: Any, *arguments: Any) -> Any:
        began.append(time.process_time())
        result = update(learner, *arguments)
        trained.append(Trained(time.process_time() - began[0], count_parameters(learner.recipe)))
        return result

    keys: dict[str, Any] = dict(LANGUAGE[schedule.preset])
    keys |= {"train.steps": schedule.steps, "optim.model.lr": schedule.rate, "train.seed": seed}
    keys |= {"train.threads": bench.threads, "train.device": bench.device.type}
    keys |= {"data.holdout": 0, "checkpoint": {"every": "100%", "export": "last"}}
    data, preset = CORPUS / "train.csv", f"speech/{schedule.preset}"
    if is_plain:  # which learns the texts as they are written
        keys |= {"retain.strength": 0, "train.steps": schedule.plain_steps}
        keys |= PLAIN[schedule.preset]
        rows = [(CORPUS / row["path"], _sentence(row)) for row in _training_rows()]
        with (data := bench.folder / "train.csv").open("w", newline="") as file:
            csv.writer(file).writerows([("path", "transcript"), *rows])
    with mock.patch.object(Learner, "update", timed_update):
        dalsegno.train(preset, size="small", data=data, out=out, overrides=keys)
    return trained[-1]


def train_peer(schedule: Schedule, bench: Bench, seed: int, out: Path) -> Trained:
    import transformers

    transformers.set_seed(seed)
    is_ctc = schedule.preset == "ctc"
    processor = transformers.AutoProcessor.from_pretrained(PARAKEET if is_ctc else WHISPER)
    model, collate = (_parakeet if is_ctc else _whisper)(processor)
    if not (has_bf16 := native_precision(bench.device) == "bf16"):
        model.float()  # Parakeet loads in bf16
    rows: list[Any] = _training_rows()
    for row in rows:  # the sampler takes the length of this column
        row["input_features"] = range(soundfile.info(CORPUS / row["path"]).frames)
    arguments = transformers.TrainingArguments(
        str(out),
        seed=seed,
        max_steps=schedule.peer_steps,
        per_device_train_batch_size=schedule.peer_batch_size,
        learning_rate=schedule.rate,
        warmup_steps=0.1,
        adam_beta2=0.98,
        bf16=has_bf16,
        train_sampling_strategy="group_by_length",
        use_cpu=bench.device.type == "cpu",
        remove_unused_columns=False,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    trainer = transformers.Trainer(model, arguments, collate, rows, processing_class=processor)
    began = time.process_time()
    trainer.train()
    trained = Trained(time.process_time() - began, count_parameters(model))
    (model.merge_and_unload() if is_ctc else model).save_pretrained(out)
    processor.save_pretrained(out)
    return trained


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
        texts = [row["transcript"].lower() for row in rows]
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
        texts = [f" {_sentence(row)}" for row in rows]
        tokens = processor.tokenizer(texts, padding=True, return_tensors="pt")
        labels = tokens.input_ids.masked_fill(tokens.attention_mask == 0, -100)
        return {**inputs, "labels": labels[:, 1:]}

    return model, collate


def _training_rows() -> list[Row]:
    with (CORPUS / "train.csv").open() as file:
        return list(csv.DictReader(file))


def _sentence(row: Row) -> str:
    return f"{row['transcript'].capitalize()}."


def _audio(rows: list[Row]) -> list[Any]:
    return [soundfile.read(CORPUS / row["path"], dtype="float32")[0] for row in rows]
