import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dalsegno.compat.running import as_yaml, translate
from dalsegno.compat.translation import Options
from dalsegno.config.layers import nest
from dalsegno.errors import InputError
from tests.compat.helpers import write
from tests.test_docs import commands

VALUES = st.sampled_from(
    [None, True, 0, -1, 3, 0.5, 1e300, 10**30, "", "x", "\0", "${x}", [], [0], ["a", 1], {"a": 1}]
)


@pytest.mark.parametrize("command", commands("moving.md"), ids=lambda command: command[1])
def test_the_manuals_commands_print_a_config(cli, command):
    result = cli(*command)
    assert result.status == 0, result.err
    assert "\npreset: " in result.out


@pytest.mark.parametrize("launcher", ["amphion", "s3prl", "pyannote", "dalle", "actor"])
def test_each_launcher_has_help(compat, launcher):
    shown = compat(f"{launcher} --help").out
    assert f"Example: dalsegno compat {launcher}" in shown
    assert "Show the native config" in shown


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "file", "config"),
    [
        ("amphion --config a.json --exp_name x", "a.json", {"model_type": "FAcodec"}),
        ("amphion --config a.json --exp_name x", "a.json", {"model_type": "RepCoco"}),
        ("s3prl -u tera -n x -c a.yaml", "a.yaml", {"audio.n_mels": 80}),
        ("s3prl -u npc -n x -c a.yaml", "a.yaml", {"model.paras.vq.codebook_size": [8]}),
        ("pyannote -cd .", "config.yaml", {"protocol": "A", "augmentation.transform": "Gain"}),
        ("dalle", "configs.yml", {}),
        ("actor checkpoint_0001.pth.tar", "opt.yaml", {}),
    ],
)
def test_any_value_of_a_known_key_gives_a_config_or_our_error(tmp_path, line, file, config):
    launcher, *arguments = line.split()

    def translated(changes):
        content = nest(config | changes)
        write(
            tmp_path / file, json.dumps({"unit_test": content} if launcher == "dalle" else content)
        )
        return translate(launcher, arguments, Options())[0]

    @settings(max_examples=25)
    @given(
        st.dictionaries(st.sampled_from(sorted(translated({}).foreign.asked)), VALUES, max_size=2)
    )
    def check(changes):
        try:
            assert "preset: " in as_yaml(translated(changes))
        except InputError as error:
            assert error.remedy

    check()


def test_data_may_be_a_url(native):
    config = native("s3prl -u tera -n x --data memory://corpus/shard-{0..3}.tar")
    assert config["data"]["path"] == "memory://corpus/shard-{0..3}.tar"
