"""Starts by ctc-segmentation, which needs NumPy 1: `PYTHON peer.py OUTPUTS TOKENS.json`."""

import json
import sys
from pathlib import Path

import ctc_segmentation as peer
import numpy as np

outputs, tokens = map(Path, sys.argv[1:])
model = json.loads(outputs.with_suffix(".json").read_text())
scores = np.fromfile(outputs, np.float32).reshape(-1, len(model["tokens"]))
sentences = [np.array(each) for each in json.loads(tokens.read_text())]
found = {}
for is_gratis in (False, True):  # its option for speech that the text lacks
    config = peer.CtcSegmentationParameters(
        char_list=model["tokens"],
        blank=model["tokens"].index(model["blank"]),
        index_duration=model["hop"] / 16_000,
        blank_transition_cost_zero=is_gratis,
    )
    truth, firsts = peer.prepare_token_list(config, sentences)
    times, _, _ = peer.ctc_segmentation(config, scores, truth)
    # The time of the first token. Its own segments begin up to 0.5 s sooner, on purpose.
    found["free blanks" if is_gratis else "defaults"] = [times[each + 1] for each in firsts[:-1]]
print(json.dumps(found))
