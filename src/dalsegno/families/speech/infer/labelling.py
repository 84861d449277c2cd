"""Labels files with a classifier."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from dalsegno.data.audio import AUDIO, Recording
from dalsegno.driver import Driver, Task
from dalsegno.families.speech.models.classifier import Classifier
from dalsegno.families.speech.models.extraction import evaluating, run_in_batches
from dalsegno.families.speech.networks.features import SAMPLE_RATE
from dalsegno.outputs import JobOptions, format_csv
from dalsegno.storage import versioned_json

_FORMAT_VERSION = 1


def label_files(
    model: Classifier,
    places: Sequence[str | os.PathLike[str]],
    out: Path | None,
    *,
    job: JobOptions,
) -> dict[str, Any]:
    """`out` is a `.csv` file, or a folder for `NAME.json` files."""

    def work(tasks: Sequence[Task]) -> list[dict[str, Any]]:
        with evaluating(model), torch.no_grad():
            logits = _logits(model, [Recording(task.item) for task in tasks])
        rows = []
        for task, shares in zip(tasks, logits.softmax(-1).tolist(), strict=True):
            by_class = dict(zip(model.classes, shares, strict=True))
            label = max(by_class, key=by_class.__getitem__)
            rows.append({"audio": task.item.name, "label": label, "probability": by_class[label]})
            for path in task.outputs:
                content = {**rows[-1], "probabilities": by_class}
                path.write_bytes(versioned_json(content, _FORMAT_VERSION))
        return rows

    table = out if out is not None and out.suffix.lower() == ".csv" else None
    folder = None if table else out
    outputs = job.outputs("speech classify", {"model": model.identity()}, model.location)
    driver = Driver(
        places,
        AUDIO,
        lambda stem: [folder / f"{stem}.json"] if folder else [],
        outputs,
        shard=job.shard,
    )
    if table is not None:
        driver.claim(table)
    rows = run_in_batches(driver, model, work)
    if table is not None:
        cells = ([row["audio"], row["label"], f"{row['probability']:.4f}"] for row in rows)
        outputs.write(table, format_csv(["path", "label", "probability"], cells))
    driver.finish()
    files = driver.written if table is None else [str(table)]
    return {"files": files, "skipped": driver.skipped, "labels": rows}


def _logits(model: Classifier, recordings: Sequence[Recording]) -> Tensor:
    if max(each.info.length(SAMPLE_RATE) for each in recordings) > model.longest_clip:
        return torch.stack([model.score_stream(each.stream(SAMPLE_RATE)) for each in recordings])
    clips = [torch.from_numpy(each.read(SAMPLE_RATE)) for each in recordings]
    waveforms = pad_sequence(clips, batch_first=True).to(model.device)
    return model.score(waveforms, [len(clip) for clip in clips])
