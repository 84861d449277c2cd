import pytest

from tests.compat.helpers import words


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("WORK_DIR", "PL_GLOBAL_SEED", "PYANNOTE_DATABASE_CONFIG"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def compat(cli):
    """Runs `dalsegno compat LINE`, which must end with the given status."""

    def call(line, status=0):
        result = cli(*words(line))
        assert result.status == status, result.err
        return result

    return call


@pytest.fixture
def native(compat):
    """The native config of a command line."""
    return lambda line: compat(f"{line} --print --json").json
