"""Every public name has a docstring with an example, and the example works."""

import ast
import doctest
import importlib
import inspect
import itertools
import shutil
from functools import cache
from pathlib import Path
from typing import Annotated

import numpy as np
import pytest
import torch

import dalsegno

SUBPACKAGES = [
    "api",
    "config",
    "engine",
    "importing",
    "reporting",
    "nn.quantizers",
    "pretrained.teachers",
]
PACKAGES = [dalsegno, *(importlib.import_module(f"dalsegno.{name}") for name in SUBPACKAGES)]
PUBLIC = {name: getattr(package, name) for package in PACKAGES for name in package.__all__}
USUAL = {"dalsegno": dalsegno, "np": np, "torch": torch, "nn": torch.nn}
USUAL |= {"Annotated": Annotated, "Path": Path}

NOT_RUN = {
    "demo": "tests/api/test_demo.py runs it",
    "import_file": "it needs another tool's weights",
    "import_weights": "it needs another tool's weights",
}
ON_THE_HUB = {
    "PublicTeacher": "facebook/wav2vec2-base-960h",
    "WhisperTeacher": "openai/whisper-tiny",
}


def example_of(name):
    value = PUBLIC[name]
    has_own = inspect.isfunction(value) or inspect.isclass(value)
    docstring = value.__doc__ if has_own else docstring_under(name)
    names = {"__name__": "__main__", **USUAL, **PUBLIC}
    return doctest.DocTestParser().get_doctest(docstring or "", names, name, None, 0)


def docstring_under(name):
    """A constant or a type alias has its docstring on the next line, where editors find it."""
    for text in sources():
        if f"\n{name} = " in text:
            for statement, following in itertools.pairwise(ast.parse(text).body):
                is_named = ast.unparse(statement).startswith(f"{name} = ")
                if is_named and isinstance(following, ast.Expr):
                    return following.value.value
    return None


@cache
def sources():
    root = Path(dalsegno.__file__).parent
    return [path.read_text() for path in root.rglob("*.py") if "families" not in path.parts]


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_has_words_and_an_example_that_uses_it(name):
    example = example_of(name)
    assert example.docstring.partition(">>>")[0].strip()
    code = "".join(each.source for each in example.examples)
    assert name in code
    ast.parse(code)


@pytest.fixture(scope="module")
def folder(tmp_path_factory, sample_data, tiny_run):
    """What examples may take for granted."""
    folder = tmp_path_factory.mktemp("examples")
    shutil.copytree(sample_data("speech/apc"), folder / "audio")
    shutil.copytree(tiny_run("speech/apc"), folder / "runs" / "apc")
    return folder


@pytest.mark.xdist_group("docstrings")
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] if name in ON_THE_HUB else [])
        for name in PUBLIC
        if name not in NOT_RUN
    ],
)
def test_an_example_gives_what_it_shows(name, folder, monkeypatch):
    if name in ON_THE_HUB:
        try:
            PUBLIC["describe_teacher"](ON_THE_HUB[name])
        except dalsegno.DalsegnoError as error:
            pytest.skip(error.summary)
    monkeypatch.chdir(folder)
    told = []
    result = doctest.DocTestRunner(verbose=False).run(example_of(name), out=told.append)
    assert not result.failed, "".join(told)
