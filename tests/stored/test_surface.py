"""A program that follows the latest release's manual keeps working, or the changelog says how."""

import json
from pathlib import Path

import pytest

from tests.stored import surface

STORED = Path(__file__).parent
SURFACE = json.loads((STORED / "release-23ab811/surface.json").read_text())
UPGRADING = (STORED.parents[1] / "CHANGELOG.md").read_text().partition("# Upgrading")[2]


def _unannounced(broken):
    """Each entry ends in the word that an upgrade step would name."""
    return [each for each in broken if each[-1] not in UPGRADING]


def test_names_and_signatures():
    now = surface.names()
    for former in ("speech/wav2vec2", "speech/whisper-encoder"):  # no program names a model's kind
        now |= {name.replace("speech/pretrained-encoder", former): now[name] for name in now}
    broken = [
        (name, now.get(name, "absent"), name.rpartition(".")[2])
        for name, before in SURFACE["names"].items()
        if name not in now or not surface.accepts_the_calls_of(now[name], before)
    ]
    assert not _unannounced(broken)


@pytest.mark.parametrize(
    ("now", "is_kept"),
    [
        ("a b=1 * c=2", True),
        ("a=0 b=1 d=3 * e=4 c=2", True),
        ("a b=5 c=2", True),
        ("a d=3 b=1 * c=2", False),
        ("a * b=1 c=2", False),
        ("a b * c=2", False),
        ("a b=1 * c=2 d", False),
        ("a b=1", False),
    ],
)
def test_a_signature_may_only_grow(now, is_kept):
    assert surface.accepts_the_calls_of(now.split(), ["a", "b=1", "*", "c=2"]) == is_kept


def test_commands_and_flags():
    now = surface.commands()
    broken = [(command,) for command in SURFACE["commands"] if command not in now]
    for command in SURFACE["commands"].keys() & now.keys():
        before, flags = SURFACE["commands"][command], now[command]["flags"]
        if len(now[command]["positional"]) < len(before["positional"]):
            broken.append((command,))
        broken += [(command, flag) for flag in before["flags"] if flag not in flags]
        required = [flag for flag in flags if flags[flag] == surface.REQUIRED]
        broken += [(command, f) for f in required if before["flags"].get(f) != surface.REQUIRED]
    assert not _unannounced(broken)


def test_presets_and_keys():
    broken = [(name,) for name in set(SURFACE["presets"]) - set(surface.presets())]
    now, stored = surface.config_keys(), SURFACE["keys"]
    for recipe in stored:
        keys = now["every run"] | now[recipe]
        for key, choices in (stored["every run"] | stored[recipe]).items():
            if key not in keys or (keys[key] and not set(choices) <= set(keys[key])):
                broken.append((recipe, key))
    assert not _unannounced(broken)
