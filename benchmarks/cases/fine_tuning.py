"""Fine-tuning at `small` beside transformers' Trainer, on `accented` under DALSEGNO_TEST_DATA.

A round is a whole run with a new seed: the CPU seconds of its steps, and its validation WER. The
Trainer trains the same parts at the same rate, in bf16 where that is native, and groups clips by
length. It does nothing to keep what the model knew, and nor does Whisper in `tune_plain`.
"""

import csv
import shutil
import statistics
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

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
    steps: int
    peer_steps: int
    """As many as the Trainer needs to reach our WER."""
    peer_batch_size: int
    """The clips in our batches, on average."""
    rate: float
    keys: Mapping[str, Any] = {}


PLAIN = {"retain.strength": 0, "task.timestamp_share": 0, "task.silence_share": 0}
"""The Trainer's own objective."""
LANGUAGE = {"ctc": {}, "whisper": {"task.language": "en"}}


class Trained(NamedTuple):
    seconds: float
    parameters: int


def _by_runs(
    train: Callable[[Schedule, Bench, int, Path], Trained], schedule: Schedule, bench: Bench
) -> Work:
    errors: list[float] = []
    keys = {**LANGUAGE[schedule.preset], "train.device": bench.device.type}
    keys |= {"train.precision": native_precision(bench.device), "train.threads": available_cores()}

    def measure() -> float:
        out = bench.folder / "run"
        seconds, work.parameters = train(schedule, bench, len(errors), out)
        scores = dalsegno.evaluate(out, data=CORPUS / "dev.csv", split="all", overrides=keys)
        shutil.rmtree(out)
        work.scores[f"WER, seed {len(errors)}"] = scores["wer"]
        errors.append(scores["wer"])
        work.scores["mean WER"] = statistics.mean(errors)
        return seconds

    work = Work(measure, 0)
    return work


def train_ours(schedule: Schedule, bench: Bench, seed: int, out: Path) -> Trained:
    update, began, trained = Learner.update, [], []

    def timed_update(learner: Any, *arguments: Any) -> Any:
        began.append(time.process_time())
        result = update(learner, *arguments)
        trained.append(Trained(time.process_time() - began[0], count_parameters(learner.recipe)))
        return result

    keys = {**schedule.keys, **LANGUAGE[schedule.preset]}
    keys |= {"train.steps": schedule.steps, "optim.model.lr": schedule.rate, "train.seed": seed}
    keys |= {"train.threads": bench.threads, "train.device": bench.device.type}
    keys |= {"data.holdout": 0, "checkpoint": {"every": "100%", "export": "last"}}
    data, preset = CORPUS / "train.csv", f"speech/{schedule.preset}"
    if schedule.keys == PLAIN:  # which learns the texts as they are written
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
    if not is_ctc:  # we freeze the token embeddings only to retain
        model.proj_out.requires_grad_(schedule.keys == PLAIN)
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
        bf16=native_precision(bench.device) == "bf16",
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


def _sides(schedule: Schedule) -> list[Callable[[Bench], Work]]:
    return [partial(_by_runs, train, schedule) for train in (train_ours, train_peer)]


tune_ctc_ours, tune_ctc_peer = _sides(Schedule("ctc", 40, 40, 3, 1.5e-3))
tune_whisper_ours, tune_whisper_peer = _sides(Schedule("whisper", 24, 8, 12, 6e-5))
tune_plain_ours, tune_plain_peer = _sides(Schedule("whisper", 20, 8, 12, 6e-5, PLAIN))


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
