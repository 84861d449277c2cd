"""Blobs behind URLs: the cache, retries, and data that changes."""

import functools
import gc
import hashlib
import http.server
import json
import multiprocessing
import os
import re
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qs

import fsspec
import numpy as np
import pytest

from dalsegno import DalsegnoError, InputError, stores
from dalsegno.cache import Entry
from dalsegno.data.kind import Notes
from dalsegno.data.order.shards import Pieces, in_pieces
from dalsegno.data.shards.finding import find_shards, read_shards
from dalsegno.stores import DataUnavailable
from dalsegno.stores.blob import Blob
from tests.shards import write_shard, write_tar


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("DALSEGNO_CACHE", str(folder))
    monkeypatch.setattr(stores, "RETRY_PAUSES", (0.001, 0.002, 0.004))
    return Entry("pieces", "").path.parent


@pytest.fixture
def fetched(monkeypatch):
    sizes, fetch = [], stores.fetch
    monkeypatch.setattr(
        stores, "fetch", lambda *where, **how: sizes.append(where[2]) or fetch(*where, **how)
    )
    return sizes


@pytest.fixture
def web(tmp_path):
    """Serves `tmp_path`, ignoring ranges, after as many errors as `failures` says."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            server.failures -= 1
            if server.secret and not self.path.endswith(server.secret):
                return self.send_error(403)
            return self.send_error(503) if server.failures >= 0 else super().send_head()

        def send_header(self, name, value):
            if name != "Last-Modified" or server.sends_times:
                super().send_header(name, value)

        def log_message(self, *message):
            pass

    pytest.importorskip("aiohttp")
    handler = functools.partial(Handler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.failures, server.url = 0, f"http://127.0.0.1:{server.server_port}"
        server.secret, server.sends_times = "", True
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def hub(monkeypatch):
    """What the Hub's client needs to read `hub.files` as the data set `hub.url`."""

    def described(name):
        content = server.files[name]
        oid = hashlib.sha1(content).hexdigest()
        return {"type": "file", "path": name, "size": len(content), "oid": oid}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if "/resolve/" in self.path:
                first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
                content = server.files[self.path.rpartition("/")[2]][first : last + 1]
                server.sent += len(content)
                self.answer(content, 206)
            else:
                listed = (
                    list(map(described, server.files)) if "/tree/" in self.path else {"id": "a"}
                )
                self.answer(json.dumps(listed).encode())

        def do_POST(self):
            asked = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["paths"]
            self.answer(json.dumps([described(n) for n in asked if n in server.files]).encode())

        def answer(self, content, status=200):
            self.send_response(status)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *message):
            server.requests += 1

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.sent, server.requests, server.url = {}, 0, 0, "hf://datasets/a/b"
        settings = {"endpoint": f"http://127.0.0.1:{server.server_port}", "token": False}
        monkeypatch.setitem(fsspec.config.conf, "hf", settings)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def table_of(place):
    return in_pieces(read_shards(find_shards(str(place)), [".wav"], Notes()))


def blobs_of(place):
    return [Blob.from_row(row) for row in table_of(place).to_pylist()]


def blob_at(place):
    return Blob(place, stores.status(place).etag)


@pytest.mark.slow
def test_an_object_is_fetched_once_however_many_ask(s3, bucket, fetched):
    s3.files.pipe(f"{bucket}/a/é #1.wav", b"content")
    [(name, found)] = stores.list_objects(bucket).items()
    blob = Blob(stores.join(f"{bucket}/lists", f"../{name}"), found.etag)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(Blob.read_bytes, [blob, Blob(blob.file)] * 4)) == {b"content"}
    assert fetched == [7]
    with blob.open() as file:
        assert file.name == f"{bucket}/a/é #1.wav"


@pytest.mark.parametrize("name", ["a.wav", "a.tar", "a.tgz", "a.parquet"])
@pytest.mark.parametrize("is_remote", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_change_is_never_a_bad_item(tmp_path, request, name, is_remote):
    def write(content):
        path = tmp_path / name
        path.write_bytes(content) if name == "a.wav" else write_shard(path, {"a.wav": content})
        return f"{s3.upload(tmp_path, bucket)}/{name}" if is_remote else str(path)

    if is_remote:
        s3, bucket = request.getfixturevalue("s3"), request.getfixturevalue("bucket")
    place = write(b"before")
    blob = blob_at(place) if name == "a.wav" else blobs_of(place)[0]
    write(b"after!")
    with pytest.raises(DataUnavailable, match=f"{name}: it has changed"):
        blob.open()
    s3.files.rm_file(place) if is_remote else (tmp_path / name).unlink()
    with pytest.raises(DataUnavailable, match=f"{name}: it has vanished"):
        blob.open()
    with pytest.raises(InputError, match="no such file"):
        Blob(place).open()


def test_a_checksum_guards_what_no_etag_shows(tmp_path):
    [blob] = blobs_of(write_tar(tmp_path / "a.tar", {"a.wav": b"before"}))
    write_tar(tmp_path / "a.tar", {"a.wav": b"after!"})
    with pytest.raises(DataUnavailable, match="changed"):
        Blob(blob.file, None, blob.member).open()


def test_a_damaged_cache_is_filled_again(tmp_path, cache):
    [blob] = blobs_of(write_shard(tmp_path / "a.parquet", {"a.wav": b"content"}))
    blob.read_bytes()
    [entry] = cache.iterdir()
    entry.write_bytes(b"c0ntent")
    assert blob.read_bytes() == b"content"


def test_failures_are_retried_with_longer_and_longer_pauses(tmp_path, web, caplog, monkeypatch):
    monkeypatch.setenv("DALSEGNO_CACHE_GB", "0")
    write_tar(tmp_path / "a.tar", {"a.wav": b"first", "b.wav": b"second"})
    first, second = blobs_of(f"{web.url}/a.tar")
    web.failures = 2
    assert first.read_bytes() == b"first"
    assert [each.args[2] for each in caplog.records if "again" in each.msg] == [0.001, 0.002]
    web.failures = 100
    for blob in (second, Blob(second.file)):
        with pytest.raises(DataUnavailable, match=r"a\.tar: it could not be read in 4 tries"):
            blob.open()
    web.failures = 0
    assert second.read_bytes() == b"second"
    with pytest.raises(InputError, match="no such file"):
        Blob(f"{web.url}/missing.wav").open()


@pytest.mark.parametrize("sends_times", [True, False])
def test_an_edit_of_equal_size_is_seen_on_the_web(tmp_path, web, sends_times):
    web.sends_times = sends_times
    os.utime(write_tar(tmp_path / "a.tar", {"a.wav": b"before"}), (0, 1e9))
    assert blobs_of(f"{web.url}/a.tar")[0].read_bytes() == b"before"
    write_tar(tmp_path / "a.tar", {"a.wav": b"after!"})
    stores._read_whole.cache_clear()  # as in the next process
    assert blobs_of(f"{web.url}/a.tar")[0].read_bytes() == b"after!"


@pytest.mark.parametrize("ending", ["", "/a.tar", "/*.tar"])
def test_an_edit_of_equal_size_is_seen_on_the_hub(tmp_path, hub, ending):
    for content in (b"before", b"after!"):
        hub.files["a.tar"] = write_tar(tmp_path / "a.tar", {"a.wav": content}).read_bytes()
        assert blobs_of(hub.url + ending)[0].read_bytes() == content


def test_a_read_from_the_hub_is_one_request_for_its_bytes_alone(hub):
    hub.files["a.tar"] = content = np.random.default_rng(0).bytes(1 << 20)
    stores.fetch(f"{hub.url}/a.tar", 0, 1)
    hub.sent = hub.requests = 0
    assert stores.fetch(f"{hub.url}/a.tar", 5000, 300) == content[5000:5300]
    assert (hub.sent, hub.requests) == (300, 1)


@pytest.mark.parametrize("name", ["0.tar", "0.tgz", "0.parquet", "{0..1}.tar"])
def test_a_url_may_have_a_query_and_a_refusal_is_named(tmp_path, web, name):
    for each in ("0.tar", "1.tar", "0.tgz", "0.parquet"):
        write_shard(tmp_path / each, {"a.wav": b"content"})
    web.secret = "?key=a/b*c&download=1"
    url = f"{web.url}/{name}{web.secret}"
    assert all(re.fullmatch(r"\d\.\w+", each) for each in find_shards(url))
    assert blobs_of(url)[0].read_bytes() == b"content"
    (tmp_path / "a.wav").write_bytes(b"content")
    blob = blob_at(f"{web.url}/a.wav{web.secret}")

    web.secret = "?key=another"
    with pytest.raises(InputError, match="HTTP 403"):
        find_shards(url)
    with pytest.raises(DataUnavailable, match="HTTP 403"):
        blob.open()
    with pytest.raises(PermissionError, match="HTTP 403"):
        stores.fetch(blob.file, 0, 1)


@pytest.mark.slow
def test_an_answer_that_is_cut_short_is_asked_for_again(s3, bucket, monkeypatch):
    s3.files.pipe(f"{bucket}/a.wav", b"content")
    store = stores.ask(bucket, lambda store, path: store)
    answers = [b"content", b"cont"]
    monkeypatch.setattr(store, "cat_file", lambda *arguments, **options: answers.pop())
    assert Blob(f"{bucket}/a.wav").read_bytes() == b"content"


@pytest.mark.slow
def test_keys_that_are_refused_never_make_an_item_bad(s3, bucket, monkeypatch):
    s3.files.pipe(f"{bucket}/a.wav", b"content")
    with monkeypatch.context() as patch:
        patch.setenv("AWS_SECRET_ACCESS_KEY", "expired")
        type(s3.files).clear_instance_cache()
        try:
            with pytest.raises(DataUnavailable, match="keys"):
                Blob(f"{bucket}/a.wav").open()
        finally:
            type(s3.files).clear_instance_cache()


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".tar", ".parquet"])
def test_a_cache_of_a_tenth_fetches_an_epoch_about_once(
    tmp_path, monkeypatch, cache, fetched, suffix
):
    monkeypatch.setattr("dalsegno.data.order.shards._PIECES_IN_A_SMALL_CORPUS", 512)
    rng = np.random.default_rng(0)
    contents = [rng.bytes(8000) for _ in range(2048)]
    for shard in range(8):
        members = {f"{n}.wav": contents[n] for n in range(256 * shard, 256 * shard + 256)}
        write_shard(tmp_path / f"{shard}{suffix}", members)
    corpus = sum(path.stat().st_size for path in tmp_path.iterdir())
    monkeypatch.setenv("DALSEGNO_CACHE_GB", str(corpus / 10 / 1e9))
    table = table_of(f"file://{tmp_path}")
    rows = table.to_pylist()
    fetched.clear()
    for position, row in enumerate(Pieces(table).shuffled(0, 16)(np.arange(2048))):
        assert Blob.from_row(rows[row]).read_bytes() == contents[row]
        if position % 64 == 0:
            assert sum(entry.stat().st_size for entry in cache.iterdir()) <= corpus / 10
    assert 0.9 * corpus < sum(fetched) < 1.2 * corpus


def test_a_split_that_fits_in_the_cache_is_fetched_in_blocks(tmp_path, monkeypatch, cache, fetched):
    monkeypatch.setattr("dalsegno.stores.blob._BLOCK_BYTES", 50_000)
    rng = np.random.default_rng(0)
    contents = [rng.bytes(1400) for _ in range(100)]
    size = (
        write_tar(tmp_path / "a.tar", {f"{n}.wav": contents[n] for n in range(100)}).stat().st_size
    )
    blobs = blobs_of(f"file://{tmp_path}")
    fetched.clear()
    for row in rng.permutation(100):
        assert blobs[row].read_bytes() == contents[row]
    assert len(fetched) <= 2 * -(-size // 50_000)
    for entry in cache.iterdir():
        entry.write_bytes(b"damaged")
    assert [blob.read_bytes() for blob in blobs] == contents


def test_one_item_does_not_cost_a_large_piece(tmp_path, monkeypatch, fetched):
    monkeypatch.setenv("DALSEGNO_CACHE_GB", "0.001")
    monkeypatch.setattr("dalsegno.data.order.shards._PIECES_IN_A_SMALL_CORPUS", 1)
    write_tar(tmp_path / "a.tar", {f"{n}.wav": b"%04d" % n * 1024 for n in range(64)})
    blobs = blobs_of(f"file://{tmp_path}")
    fetched.clear()
    assert [blobs[n].read_bytes()[:4] for n in (9, 3, 20, 0)] == [
        b"0009",
        b"0003",
        b"0020",
        b"0000",
    ]
    assert fetched == [4096, blobs[3].member.piece_size]


@pytest.mark.parametrize("scheme", ["memory", "file"])
def test_a_listing_and_a_single_look_agree(tmp_path, scheme):
    url = f"{scheme}://{tmp_path}"
    stores.ask(f"{url}/a.wav", lambda store, path: store.pipe(path, b"content"))
    assert stores.list_objects(url) == {"a.wav": stores.status(f"{url}/a.wav")}


@pytest.mark.slow
def test_a_forked_worker_leaves_its_parents_client_alone(s3, bucket):
    s3.files.pipe(f"{bucket}/a.wav", b"content")
    client = weakref.ref(stores.connect(bucket)[0])

    def read():
        assert Blob(f"{bucket}/a.wav").read_bytes() == b"content"
        gc.collect()
        assert client() is not None

    worker = multiprocessing.get_context("fork").Process(target=read)
    worker.start()
    worker.join(60)
    assert worker.exitcode == 0


def test_mistakes_in_urls_and_settings(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="not a URL that fsspec knows"):
        stores.status("s4://bucket/a.tar")
    (tmp_path / "a.wav").write_bytes(b"1")
    monkeypatch.setenv("DALSEGNO_CACHE_GB", "10GB")
    with pytest.raises(DalsegnoError, match="DALSEGNO_CACHE_GB is '10GB'"):
        Blob(f"file://{tmp_path}/a.wav").open()


def test_a_fifo_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "a.wav")
    assert stores.status(str(tmp_path / "a.wav")) is None
    with pytest.raises(InputError, match="not a regular file"):
        Blob(str(tmp_path / "a.wav")).open()
