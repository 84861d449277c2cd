"""Passwords, tokens and private paths reach nothing that is stored, printed or shared."""

import logging

import pytest

from dalsegno import InputError, urls
from dalsegno.cli.common import print_result, print_table
from dalsegno.media.turns.annotations import Turn, format_rttm
from dalsegno.media.turns.subtitles import Cue, format_srt
from dalsegno.messages import printing_messages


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
    text = "\x1b[31mred\x9b\x00\nline"
    written = format_srt([Cue(0, 1, text)]) + format_rttm({text: [Turn(0, 1, text)]})
    assert written.replace("\n", "").isprintable() and written.count("\n") == 5
