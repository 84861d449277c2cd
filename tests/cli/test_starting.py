"""A mistake in a command is refused before torch is imported."""

import importlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

from dalsegno import catalog
from dalsegno.config.presets import preset_files
from dalsegno.engine.building import config_class, find_recipe

_SCRIPT = """
import json, sys
from dalsegno.cli import run
for line in json.loads(sys.argv[1]):
    assert run(line.split()) == 2, line
    assert not {"torch", "pyarrow"} & set(sys.modules), line
"""


def test_a_wrong_key_or_path_needs_no_torch(tmp_path):
    (tmp_path / "runs/a").mkdir(parents=True)
    stored = Path(__file__).parents[1] / "stored/release-23ab811"
    shutil.copytree(stored / "runs/ctc", tmp_path / "run")
    shutil.copytree(stored / "models/ctc", tmp_path / "model")
    lines = {
        f"train {name} --data . --out b train.stepz=1": "unknown key" for name in preset_files()
    }
    lines |= {
        "train speech/ctc --data . --out b --from runs/a train.stepz=1": "unknown key",
        "train speech/ctc --data . --out b train.steps=-1": "train.steps is -1",
        "train speech/ctx --data . --out b": "neither a preset",
        "train speech/ctc --data typo --out b": "no such file",
        "train speech/ctc --data . --out b --from runs/typo": "it is missing",
        "check codec/dac --data typo": "no such file",
        "evaluate runs/typo": "it is missing",
        "evaluate run data.stepz=1": "unknown key",
        "evaluate model data.stepz=1": "unknown key",
        "export runs/typo --out b": "it is missing",
        "export run --out b --step 77": "no checkpoint of step 77",
        "export model --out run": "already exists",
        "speech transcribe runs/a typo.wav --out b": "no such file",
        "speech transcribe model . --out b --hotwords typo": "no such file",
        "speech transcribe model . --out b --lm typo": "no such file",
        "speech transcribe model . --out b --diarize typo": "it is missing",
    }
    command = [sys.executable, "-c", _SCRIPT, json.dumps(list(lines))]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-600:]
    errors = result.stderr.split("error: ")[1:]
    assert all(cause in error for cause, error in zip(lines.values(), errors, strict=True))


def test_each_recipe_has_the_config_that_its_family_lists():
    for family in catalog.families():
        for name in importlib.import_module(catalog.family_package(family)).RECIPES:
            declared = config_class(find_recipe(f"{family}/{name}", trust_code=False))
            assert catalog.find_class("CONFIGS", f"{family}/{name}", trust_code=False) is declared
