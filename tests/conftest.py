import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.s3 import bucket, s3  # noqa: F401

# Tests run side by side, and the thread count is part of a run's identity.
os.environ["OMP_NUM_THREADS"] = "1"

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")

_REPOSITORY = Path(__file__).parent.parent


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["DALSEGNO_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def real_data():
    """`real_data("digits")` is that data set's folder. The test is skipped where it is absent."""
    root = Path(os.environ.get("DALSEGNO_TEST_DATA", _REPOSITORY.parent / "shared" / "data"))

    def folder(name):
        if not (root / name).is_dir():
            pytest.skip(f"the {name} data set is not under DALSEGNO_TEST_DATA")
        return root / name

    return folder


@pytest.fixture(scope="session")
def sample_data(tmp_path_factory):
    """`sample_data(preset)` is a folder of generated data. Tests must not change it."""
    import dalsegno

    folders = {}

    def folder(preset):
        if preset not in folders:
            folders[preset] = dalsegno.sample_data(preset, out=tmp_path_factory.mktemp("data"))
        return folders[preset]

    return folder


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory, sample_data):
    """`tiny_run(preset)` is a finished run at the tiny size. Tests must not change it."""
    import dalsegno

    runs = {}

    def run(preset):
        if preset not in runs:
            out = tmp_path_factory.mktemp("run")
            dalsegno.train(preset, size="tiny", data=sample_data(preset), out=out)
            runs[preset] = out
        return runs[preset]

    return run


@pytest.fixture
def cli(capsys):
    """Runs a command in this process. The result has `status`, `out`, `err` and `json`."""
    from dalsegno.cli import run
    from tests.helpers import Result

    def call(*arguments):
        capsys.readouterr()
        status = run([str(argument) for argument in arguments])
        return Result(status, *capsys.readouterr())

    return call
