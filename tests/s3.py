"""A real S3 server for tests and benchmarks: SeaweedFS, on loopback alone, with made-up keys.

A test asks for `bucket`, the URL of an empty one. Child processes that do not inherit the
environment need `s3.environment`.
"""

import json
import os
import shutil
import socket
import subprocess
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from dalsegno import stores

_HOST = "127.0.0.1"
_KEY, _SECRET = "made-up-key", "made-up-secret"
_SERVICES = ("master", "volume", "filer", "s3")
_START_SECONDS = 120
MISSING = "SeaweedFS (weed) is not on PATH or at DALSEGNO_TEST_WEED"


@dataclass
class Server:
    endpoint: str
    process: subprocess.Popen

    @property
    def environment(self):
        """Sends S3 clients here, and keeps them from the user's own keys and cloud."""
        return {
            "AWS_ACCESS_KEY_ID": _KEY,
            "AWS_SECRET_ACCESS_KEY": _SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ENDPOINT_URL_S3": self.endpoint,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "NO_PROXY": _HOST,
            "no_proxy": _HOST,
        }

    @property
    def files(self):
        """An fsspec file system on this server."""
        return stores.connect("s3://")[0]

    def new_bucket(self):
        # Each real bucket takes volumes of its own, so tests get folders of one.
        return f"s3://tests/{uuid.uuid4().hex[:12]}"

    def upload(self, folder, url):
        for path in sorted(Path(folder).rglob("*")):
            if path.is_file():
                self.files.pipe(f"{url}/{path.relative_to(folder).as_posix()}", path.read_bytes())
        return url


def find_weed():
    return shutil.which(os.environ.get("DALSEGNO_TEST_WEED") or "weed")


@contextmanager
def serving(folder):
    """Run a server that keeps its data in `folder`, with this process's environment set to it."""
    import s3fs

    ports = _free_ports(2 * len(_SERVICES))
    with (folder / "log").open("wb") as log:
        process = subprocess.Popen(
            _command(folder, ports), stdout=log, stderr=log, cwd=folder, env={"HOME": str(folder)}
        )
    server = Server(f"http://{_HOST}:{ports[-2]}", process)
    try:
        with pytest.MonkeyPatch.context() as patch:
            for name in [name for name in os.environ if name.startswith("AWS_")]:
                patch.delenv(name)
            for name, value in server.environment.items():
                patch.setenv(name, value)
            s3fs.S3FileSystem.clear_instance_cache()
            _wait_until_writable(server, ports[-2], folder / "log")
            yield server
    finally:
        s3fs.S3FileSystem.clear_instance_cache()
        process.kill()
        process.wait()
        for port in ports:
            for leftover in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                leftover.unlink(missing_ok=True)


def _command(folder, ports):
    identity = {"name": "tests", "actions": ["Admin", "Read", "Write", "List", "Tagging"]}
    identity["credentials"] = [{"accessKey": _KEY, "secretKey": _SECRET}]
    (folder / "identities.json").write_text(json.dumps({"identities": [identity]}))
    command = [find_weed(), "server", f"-dir={folder}", f"-ip={_HOST}", f"-ip.bind={_HOST}"]
    command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=1024", "-volume.max=32"]
    command += ["-volume.minFreeSpace=0", "-s3", f"-s3.config={folder / 'identities.json'}"]
    command += ["-s3.port.iceberg=0", "-s3.iam=false"]
    for service, http, grpc in zip(_SERVICES, ports[::2], ports[1::2], strict=True):
        command += [f"-{service}.port={http}", f"-{service}.port.grpc={grpc}"]
    return command


def _free_ports(count):
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server((_HOST, 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


def _wait_until_writable(server, port, log):
    deadline = time.monotonic() + _START_SECONDS
    while server.process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError):
            socket.create_connection((_HOST, port)).close()
            with suppress(FileExistsError):
                server.files.mkdir("tests")
            server.files.pipe("tests/ready", b"ready")
            return
        time.sleep(0.1)
    raise RuntimeError(f"SeaweedFS did not start:\n{log.read_text()[-2000:]}")


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    pytest.importorskip("s3fs")
    if not find_weed():
        pytest.skip(MISSING)
    with serving(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def bucket(s3):
    return s3.new_bucket()
