"""Release 0.2's runs continue, its models load, and programs written against it keep working.

`write_release.py` made the folder `release-0.2` with that release. Never regenerate it.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import dalsegno
from tests.stored import release, surface

STORED = Path(__file__).parent / "release-0.2"
EXPECTED = json.loads((STORED / "expected.json").read_text())
SURFACE = json.loads((STORED / "surface.json").read_text())

# Another processor rounds differently.
_LOSS_TOLERANCE = 5e-3


@pytest.fixture
def _in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))


def _assert_same_batches(batches, expected):
    """A batch may gain tensors. Each one that it had keeps its shape and its mean size."""
    assert list(batches) == [str(step + 1) for step in range(release.STOPPED_AT, release.STEPS)]
    for step, tensors in batches.items():
        for shape, size in expected[step]:
            same_size = pytest.approx(size, rel=1e-4, abs=1e-6, nan_ok=True)  # NaN if it is empty
            assert [shape, same_size] in tensors, f"step {step}"


@pytest.mark.usefixtures("_in_a_copy")
@pytest.mark.parametrize("name", release.COMMANDS)
def test_the_same_command_continues_the_run(name):
    run = Path("runs", name)
    before = release.losses(run)
    assert dalsegno.status(run)["step"] == release.STOPPED_AT
    with release.recording_batches() as batches:
        assert release.command(release.COMMANDS[name]) == 0

    status = dalsegno.status(run)
    assert (status["step"], status["finished"], status["amendments"]) == (release.STEPS, True, [])
    _assert_same_batches(batches, EXPECTED[name]["batches"])
    assert release.losses(run)[: release.STOPPED_AT] == before
    np.testing.assert_allclose(release.losses(run), EXPECTED[name]["losses"], rtol=_LOSS_TOLERANCE)


@pytest.mark.usefixtures("_in_a_copy")
@pytest.mark.parametrize("name", release.TRAININGS)
def test_the_model_gives_what_it_gave(name):
    expected = np.array(EXPECTED[name]["output"])
    assert expected.std() > 1e-3
    np.testing.assert_allclose(release.model_output(name), expected, rtol=1e-3, atol=5e-3)


@pytest.mark.usefixtures("_in_a_copy")
def test_the_same_command_continues_the_sweep():
    pytest.importorskip("optuna")
    with release.recording_batches() as batches:
        assert release.command(release.SWEEP) == 0
    assert len(batches) == release.STEPS - release.STOPPED_AT
    losses = release.losses(Path("sweep/trial-0001"))
    np.testing.assert_allclose(losses, EXPECTED["sweep"]["losses"], rtol=_LOSS_TOLERANCE)


def test_surface_keeps_its_names_and_signatures():
    now = surface.names()
    broken = {
        name: (before, now.get(name, "absent"))
        for name, before in SURFACE["names"].items()
        if name not in now or not surface.accepts_the_calls_of(now[name], before)
    }
    assert not broken


@pytest.mark.parametrize(
    ("now", "is_kept"),
    [
        ("a b=1 * c=2", True),
        ("a=0 b=1 d=3 * e=4 c=2", True),
        ("a b=1 c=2", True),
        ("a d=3 b=1 * c=2", False),
        ("a * b=1 c=2", False),
        ("a b=5 * c=2", False),
        ("a b=1 * c=2 d", False),
        ("a b=1", False),
    ],
)
def test_surface_allows_only_additions(now, is_kept):
    assert surface.accepts_the_calls_of(now.split(), ["a", "b=1", "*", "c=2"]) == is_kept


def test_surface_keeps_its_commands_and_flags():
    now = surface.commands()
    for command, before in SURFACE["commands"].items():
        positional, flags = now[command]["positional"], now[command]["flags"]
        assert positional[: len(before["positional"])] == before["positional"], command
        for flag, default in before["flags"].items():
            assert flag in flags, f"{command} {flag}"
            assert default in (flags[flag], surface.REQUIRED), f"{command} {flag}"
        required = {flag for flag, default in flags.items() if default == surface.REQUIRED}
        assert required <= set(before["flags"]), command


def test_surface_keeps_its_presets_and_keys():
    assert set(SURFACE["presets"]) <= set(surface.presets())
    now, stored = surface.config_keys(), SURFACE["keys"]
    for recipe in stored:
        keys = now["every run"] | now[recipe]
        for key, (default, *choices) in (stored["every run"] | stored[recipe]).items():
            assert key in keys, f"{recipe}: {key}"
            assert default in (keys[key][0], surface.REQUIRED), f"{recipe}: {key}"
            assert not keys[key][1:] or set(choices) <= set(keys[key][1:]), f"{recipe}: {key}"
