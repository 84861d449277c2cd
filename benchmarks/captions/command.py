"""`dalsegno`, with a CTC model's outputs kept in a file: `-m benchmarks.captions.command FILE ...`.

If FILE exists, the outputs are read from it instead. So one pass over an hour serves every case,
and the peer. The last line printed is the process's CPU seconds and peak memory.
"""

import json
import resource
import sys
from pathlib import Path

import numpy as np
import torch

from dalsegno.cli import main
from dalsegno.families.speech.models.ctc import CtcRecognizer


def keep_outputs(path: Path) -> None:
    compute = CtcRecognizer.log_probabilities

    def recorded(model, blocks):
        with path.with_suffix(".part").open("wb") as file:
            for scores in compute(model, blocks):
                file.write(scores.float().numpy().tobytes())
                yield scores
        path.with_suffix(".part").rename(path)
        vocabulary = model.config.vocabulary.model_dump()
        path.with_suffix(".json").write_text(json.dumps({"hop": model.hop, **vocabulary}))

    def replayed(model, blocks):
        for _ in blocks:
            pass
        scores = np.fromfile(path, np.float32).reshape(-1, len(model.config.vocabulary.tokens))
        yield from torch.from_numpy(scores).split(1000)

    CtcRecognizer.log_probabilities = replayed if path.exists() else recorded


if __name__ == "__main__":
    torch.set_num_threads(1)
    if (kept := sys.argv.pop(1)) != "-":
        keep_outputs(Path(kept))
    try:
        main()
    finally:
        usage = resource.getrusage(resource.RUSAGE_SELF)
        print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e6)
