"""`data.preload` is another name for `data.in_memory`."""

import pytest

from dalsegno.engine.prepare.job import resolve_settings


@pytest.mark.parametrize("preset", ["codec/dac", "diarization/embedding"])
@pytest.mark.parametrize(("in_file", "typed"), [("preload", "in_memory"), ("in_memory", "preload")])
@pytest.mark.parametrize("value", [False, True])
def test_what_is_typed_wins_under_either_name(tmp_path, preset, in_file, typed, value):
    config = tmp_path / "run.yaml"
    config.write_text(f"preset: {preset}\ndata: {{{in_file}: {not value}}}\n")
    alone = resolve_settings(str(config), size="small")
    both = resolve_settings(str(config), size="small", overrides=[f"data.{typed}={value}"])
    assert (alone.config.data.in_memory, both.config.data.in_memory) == (not value, value)
