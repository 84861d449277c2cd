"""Model cards, and models from the Hub."""

import shutil
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer

import huggingface_hub
import pytest
import torch

import dalsegno
from dalsegno import InputError


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """The real client, offline, over a cache that the test fills."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.chdir(tmp_path)

    def publish(name, folder):
        repository = tmp_path / "hub" / f"models--{name.replace('/', '--')}"
        shutil.copytree(folder, repository / "snapshots" / ("0" * 40))
        (repository / "refs").mkdir()
        (repository / "refs" / "main").write_text("0" * 40)

    return publish


def test_the_card_parses_as_hugging_faces_and_hides_the_data_path(tiny_run, sample_data):
    folder = tiny_run("speech/apc") / "model"
    card = huggingface_hub.ModelCard.load(folder / "README.md")
    assert (card.data.library_name, card.data.tags[1]) == ("dalsegno", "speech")
    loss = dalsegno.status(folder.parent)["metrics"]["loss"]
    assert all(part in card.text for part in ("speech/apc", f"{loss:.4g}", "train.examples"))
    assert str(sample_data("speech/apc")) not in (folder / "config.json").read_text()


def test_load_takes_a_hub_name(tiny_run, hub):
    folder = tiny_run("speech/apc") / "model"
    hub("someone/apc", folder)
    weights = dalsegno.load("someone/apc").state_dict()
    torch.testing.assert_close(weights, dalsegno.load(folder).state_dict())
    with pytest.raises(InputError, match="Hub did not supply it"):
        dalsegno.load("someone/else")


def test_a_mistyped_path_is_not_a_hub_name(tiny_run, hub, tmp_path):
    hub("runs/apc", tiny_run("speech/apc") / "model")
    (tmp_path / "runs").mkdir()
    with pytest.raises(InputError, match="it is missing"):
        dalsegno.load("runs/apc")


@pytest.mark.parametrize(
    ("status", "code", "message"),
    [
        (404, "RepoNotFound", "not found on the Hugging Face Hub"),
        (403, "GatedRepo", "it is gated"),
        (404, "EntryNotFound", "another kind"),
    ],
)
def test_each_refusal_of_the_hub_is_told_apart(tmp_path, monkeypatch, status, code, message):
    class Refusing(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(status)
            self.send_header("X-Error-Code", code)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        here = {"endpoint": f"http://127.0.0.1:{server.server_port}", "cache_dir": tmp_path}
        download = partial(huggingface_hub.hf_hub_download, token=False, **here)
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        with pytest.raises(InputError, match=message):
            dalsegno.load("someone/model")
        server.shutdown()


@pytest.mark.slow
def test_a_run_starts_from_a_hub_name_and_refuses_another(tiny_run, sample_data, hub, cli):
    hub("someone/apc", tiny_run("speech/apc") / "model")
    hub("someone/tera", tiny_run("speech/tera") / "model")
    command = ["train", "speech/apc", "--size", "tiny", "--data", sample_data("speech/apc")]
    command += ["--out", "run", "train.steps=0"]
    assert cli(*command, "start_from=someone/apc").status == 0
    assert dalsegno.load("run").provenance.origin.path == "someone/apc"
    assert "cannot change" in cli("train", "--out", "run", "--from", "someone/tera").err
