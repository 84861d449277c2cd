import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dalsegno import InputError
from dalsegno.config.duration import in_steps
from dalsegno.config.keys import declared_config_class
from dalsegno.config.layers import Layer, build_config, file_layer, override_layer
from dalsegno.config.schema import RunConfig
from dalsegno.config.yaml_files import dump_yaml, read_yaml

BASE = Layer({"recipe": "a:B", "train": {"steps": 10}})


def with_overrides(*overrides):
    return build_config(RunConfig, [BASE, override_layer(overrides, RunConfig)])


def with_file(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return build_config(RunConfig, [BASE, file_layer(path)])


def test_later_layers_win_and_one_length_clears_the_other(tmp_path):
    (tmp_path / "a.yaml").write_text("train: {epochs: 3, seed: 1}\nlog.every: 7")
    layers = [BASE, file_layer(tmp_path / "a.yaml"), override_layer(["train.seed=2"], RunConfig)]
    config = build_config(RunConfig, layers)
    assert (config.train.steps, config.train.epochs, config.train.seed) == (None, 3, 2)
    assert config.log.every == 7


def test_the_length_that_is_typed_last_wins():
    train = with_overrides("train.epochs=20", "train.steps=100").train
    assert (train.steps, train.epochs) == (100, None)
    train = with_overrides("train.steps=100", "train.epochs=20").train
    assert (train.steps, train.epochs) == (None, 20)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_editors_save_them(tmp_path, encoding):
    text = "optim:\r\n  model: {lr: 1e-4}\r\ntrain: {steps: 1e3}\r\nlog: {wandb_project: no}\r\n"
    config = with_file(tmp_path / "a.yaml", text.encode(encoding))
    assert (config.optim["model"].lr, config.train.steps) == (1e-4, 1000)
    assert config.log.wandb_project == "no"


@pytest.mark.parametrize("text", ["007", "a: b", "${oc.env:HOME}", "[x", "1e3", "été #1"])
def test_text_stays_text_and_survives_a_round_trip(tmp_path, text):
    config = with_overrides(f"log.wandb_project={text}", f"data.path={text}")
    assert (config.log.wandb_project, config.data.path) == (text, Path.cwd() / text)
    assert with_file(tmp_path / "a.yaml", dump_yaml(config.model_dump(mode="json"))) == config


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.stpes=5", "unknown key train.stpes\nDid you mean train.steps?"),
        ("trian.steps=5", "Did you mean train.steps?"),
        ("optim.lr=0.1", "Did you mean optim.model.lr?"),
        ("lr=0.1", "Did you mean optim.model.lr?"),
        ("validate.evry=5", "Did you mean validate.every?"),
        ("train.batch_size=0", "train.batch_size is 0, but it should be greater than 0"),
        ("optim.model.lr=.nan", "optim.model.lr is nan"),
        ("train.precision=fp8", "'fp32', 'bf16', 'fp16' or 'auto'"),
        ("checkpoint.every=0", "checkpoint.every is 0, but it should be greater than 0"),
        ("checkpoint.every=0.5", "share of the run as 7%"),
        ("optim.model.betas=[0.9]", "takes 2 betas"),
        ("train.steps", "Write key=value"),
    ],
)
def test_mistakes_are_explained(override, message):
    with pytest.raises(InputError) as error:
        with_overrides(override)
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("content", "line", "message"),
    [
        ("train:\n  seed: 1\n  sede: 2\n", 3, "unknown key train.sede"),
        ("train:\n\n  seed: -1\n", 3, "train.seed is -1"),
        ("train:\n  seed: 1\n  seed: 2\n", 3, "duplicate key"),
        ("train:\n\tseed: 1\n", 2, "not valid YAML"),
        ("train: !!python/object/apply:os.getpid []\n", 1, "not valid YAML"),
    ],
)
def test_mistakes_in_a_file_name_its_line(tmp_path, content, line, message):
    with pytest.raises(InputError, match=message) as error:
        with_file(tmp_path / "a.yaml", content)
    assert (error.value.path, error.value.line) == (str(tmp_path / "a.yaml"), line)


def doubled_aliases(times):
    return "- &a0 [1, 1]\n" + "".join(f"- &a{n + 1} [*a{n}, *a{n}]\n" for n in range(times))


@pytest.mark.parametrize(
    ("make", "within", "beyond", "message"),
    [
        (doubled_aliases, 10, 30, "200,000 values"),
        (lambda depth: "[" * depth + "]" * depth, 40, 42, "deeper than 40"),
        (lambda depth: "[" * depth + "]" * depth, 40, 5000, "deeper than 40"),
        (lambda size: "a: 1\n#".ljust(size), 10_000, 1_000_001, "larger than 1,000,000"),
        (lambda times: f"- &a {'x' * 10_000}\n" + "- *a\n" * times, 100, 2001, "characters"),
    ],
    ids=["aliases", "depth", "great depth", "size", "characters"],
)
def test_limits_are_enforced_quickly(tmp_path, make, within, beyond, message):
    (path := tmp_path / "a.yaml").write_text(make(within))
    assert read_yaml(path)[0]
    path.write_text(make(beyond))
    began = time.process_time()
    with pytest.raises(InputError, match=message):
        read_yaml(path)
    assert time.process_time() - began < 2


def test_an_alias_that_holds_itself_is_refused(tmp_path):
    with pytest.raises(InputError, match="deeper than 40"):
        with_file(tmp_path / "a.yaml", "a: &a [*a]")


PIECES = ["train", "steps", "optim", ".", ":", " ", "\n", "[", "]", "{", "}", "1", "-", "*a", "&a"]


@given(st.lists(st.sampled_from([*PIECES, "?", "!!int", "<<", "=", "2020-13-01"]), max_size=12))
def test_any_text_gives_a_config_or_our_error(tmp_path, pieces):
    text = "".join(pieces)
    for build in (lambda: with_file(tmp_path / "a.yaml", text), lambda: with_overrides(text)):
        try:
            assert build().recipe == "a:B"
        except InputError as error:
            assert error.remedy


@pytest.mark.parametrize(
    ("written", "steps"),
    [("500", 500), ("1e3", 1000), ("2.5 epochs", 25), ("7%", 70), ("0.01%", 1)],
)
def test_durations(written, steps):
    duration = with_overrides(f"log.every={written}").log.every
    assert in_steps(duration, steps_per_epoch=10, horizon=1000) == steps


@pytest.mark.parametrize("annotation", [RunConfig, "RunConfig"])
def test_a_config_class_is_found_beside_types_that_only_type_checkers_import(annotation):
    annotations = {"config": annotation, "network": "NotImported"}
    model = type("Model", (), {"__annotations__": annotations, "__module__": __name__})
    assert declared_config_class(model) is RunConfig
