"""Passwords, tokens and private paths reach nothing that is stored, printed or shared."""

import base64
import http.server
import logging
import sys
import threading
from functools import partial

import pytest

from dalsegno import InputError, urls
from dalsegno.cli.common import print_result, print_table
from dalsegno.data import manifest_cache
from dalsegno.media.turns.annotations import Turn, format_rttm
from dalsegno.media.turns.subtitles import Cue, format_srt
from dalsegno.messages import printing_messages
from tests.shards import flac, write_tar


@pytest.fixture(autouse=True)
def _no_known_secrets(monkeypatch):
    monkeypatch.setenv("DALSEGNO_URL_SECRETS", "{}")


@pytest.mark.parametrize(
    "url",
    [
        "https://anna:hunter2@host:8000/a.tar",
        "https://hunter2@host/a.tar",
        "https://anna:hunter2@hunter2@host/a@b.tar",
        "http://host/a.tar?X-Amz-Signature=hunter2&x=1",
        "https://anna:hunter2@host/a.tar?sig=hunter2",
        "s3://KEY:hunter2/hunter2@bucket/runs",
        "sftp://anna:hunter2@host/runs",
    ],
)
def test_a_url_loses_its_secrets_and_gets_them_back_for_a_request(url):
    public = urls.keep_secrets(url)
    assert "hunter2" not in public and urls.keep_secrets(public) == public
    assert urls.with_secrets(public) == url
    error = InputError(f"it failed (401, url='{url}')", path=url, remedy=f"Check {url}")
    assert "hunter2" not in f"{error} {error.as_json()} {error!r}"


@pytest.mark.parametrize(
    "url",
    [
        "http://host:80/a@b.tar",
        "http://[::1]:80/a@b.tar",
        "hf://datasets/owner/name@main/a.tar",
        "abfs://container@account/a.tar",
        "s3://bucket/shard-00?.tar",
    ],
)
def test_a_url_without_secrets_stays_as_it_is(url):
    assert urls.keep_secrets(url) == urls.with_secrets(url) == url


def test_secrets_go_only_to_their_own_host_and_file():
    urls.keep_secrets("https://anna:one@host/a/list.csv")
    urls.keep_secrets("https://ben:two@host/b")
    assert urls.with_secrets("https://host/a/1.wav") == "https://anna:one@host/a/1.wav"
    assert urls.with_secrets("https://host/b/1.wav") == "https://ben:two@host/b/1.wav"
    for other in ("https://host.evil/a/list.csv", "http://host/a/list.csv"):
        assert urls.with_secrets(other) == other
    assert len({urls.keep_secrets(f"https://files/get?id={each}") for each in "12"}) == 2


@pytest.fixture
def server(tmp_path):
    """Serves `tmp_path / "served"` to anna, or to whoever has the signature."""
    pytest.importorskip("aiohttp")

    class Handler(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            password = f"Basic {base64.b64encode(b'anna:hunter2').decode()}"
            if self.headers["Authorization"] == password or self.path.endswith("?sig=hunter2"):
                return super().send_head()
            return self.send_error(401)

        def log_message(self, *_):
            pass

    handler = partial(Handler, directory=tmp_path / "served")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{running.server_port}"
        running.shutdown()


@pytest.mark.slow
@pytest.mark.parametrize(
    "form", ["http://anna:hunter2@{}/a.tar", "http://{}/a.tar?sig=hunter2", "list.csv"]
)
def test_a_run_on_a_secret_url_stores_and_prints_none_of_it(
    cli, server, tmp_path, monkeypatch, form
):
    wandb = pytest.importorskip("wandb")
    clips = {f"{number}.flac": flac(number, 0.3) for number in range(12)}
    write_tar(tmp_path / "served/a.tar", clips)
    for name, content in clips.items():
        (tmp_path / "served" / name).write_bytes(content)
    rows = [f"http://{server}/{name}?sig=hunter2" for name in list(clips)[:6]]
    rows += [f"http://anna:hunter2@{server}/{name}" for name in list(clips)[6:]]
    (tmp_path / "list.csv").write_text("\n".join(["path", *rows]))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(manifest_cache, "FEWEST_ROWS", 0)
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("DALSEGNO_CACHE", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "out" / name))
    data = form.format(server)
    command = ["train", "speech/apc", "--size", "tiny", "--data", data, "--out", "out/run"]
    monkeypatch.setattr(sys, "argv", ["dalsegno", *command])
    try:
        results = [cli(*command, "train.steps=2", "log.wandb_project=tests")]
    finally:
        wandb.teardown()
    monkeypatch.setenv("DALSEGNO_URL_SECRETS", "{}")
    results.append(cli(*command, "train.steps=3"))
    results.append(cli("speech", "extract", "out/run", data, "--out", "out/features", "--json"))
    results.append(cli("evaluate", "out/run", "--data", data, "--out", "out/scores"))
    assert [each.status for each in results] == [0] * 4, results
    assert "hunter2" not in str(results)
    files = [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert not [path for path in files if b"hunter2" in bytes(path) + path.read_bytes()]


def test_a_name_never_starts_a_line_on_the_terminal(capsys):
    name = "a\nerror: \x1b[2Jb\r.wav"
    with printing_messages():
        logging.getLogger("dalsegno.x").warning("Left out %s.", name)
    print(InputError(f"{name} is listed twice", path=name))
    print_table([name], [[name]])
    print_result({name: name}, as_json=False)
    out, err = capsys.readouterr()
    assert [each.count("a\\nerror: \\x1b[2Jb\\r.wav") for each in (out, err)] == [6, 1]


def test_no_control_character_reaches_subtitles_or_turns():
    text = "\x1b[31mred\x9b\x00\n\nline"  # a cue may have two lines, but an empty one ends it
    written = format_srt([Cue(0, 1, text)]) + format_rttm({text: [Turn(0, 1, text)]})
    assert written.replace("\n", "").isprintable() and written.count("\n") == 6
