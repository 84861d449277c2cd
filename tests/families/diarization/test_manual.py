from dalsegno.config.yaml_files import parse_yaml
from dalsegno.engine.prepare.job import resolve_settings
from tests.test_docs import code_blocks, commands

PAGE = "diarization.md"


def test_the_manual_works_in_order(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for command in commands(PAGE):
        result = cli(*command)
        assert result.status == 0, (command, result.err)
    names = {}
    exec(code_blocks(PAGE, "python")[0], names)
    assert names["speech"] and names["turn"].label.startswith("SPEAKER_")
    assert len(list(tmp_path.glob("turns/*.png"))) == 3


def test_its_augmentation_config_is_valid():
    config, _ = parse_yaml(code_blocks(PAGE, "yaml")[0], PAGE)
    assert len(resolve_settings(config).config.augment.names()) == 5
