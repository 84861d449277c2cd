import pytest

import dalsegno
from tests.recipes import REGRESSION


@pytest.fixture
def train(tmp_path):
    """`train("a", "train.steps=3")` trains a toy recipe in that folder, and returns it."""

    def run(name, *overrides, config=REGRESSION, **options):
        dalsegno.train(config, out=tmp_path / name, overrides=overrides, **options)
        return tmp_path / name

    return run
