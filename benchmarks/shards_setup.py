"""The shards that `benchmarks.shards` reads, and a meter for what a store sends."""

import io
import json
import socket
import socketserver
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pyarrow as pa
import pyarrow.parquet as parquet
import soundfile

RATE = 16_000


def write_shards(folder: Path, shards: int, items: int, seconds: float, row_group: int) -> None:
    """The same clips under `tar` and `parquet`. Each shard holds one speaker."""
    import webdataset

    rng = np.random.default_rng(0)
    for kind in ("tar", "parquet"):
        (folder / kind).mkdir(parents=True)
    for shard in range(shards):
        rows = []
        with webdataset.TarWriter(str(folder / "tar" / f"{shard:05d}.tar")) as writer:
            for item in range(items):
                content = io.BytesIO()
                noise = rng.integers(-200, 200, round(RATE * seconds), np.int16)
                soundfile.write(content, noise, RATE, format="FLAC")
                key, labels = f"{shard}-{item}", {"speaker": str(shard), "duration": seconds}
                clip = content.getvalue()
                writer.write({"__key__": key, "flac": clip, "json": json.dumps(labels).encode()})
                rows.append({"audio": {"bytes": clip, "path": f"{key}.flac"}, **labels})
        path = folder / "parquet" / f"{shard:05d}.parquet"
        parquet.write_table(pa.Table.from_pylist(rows), path, row_group)


@contextmanager
def metered(endpoint: str) -> Iterator[tuple[str, list[int]]]:
    """Another endpoint for the same local server, and the sizes of all that it sends there."""
    address, sizes = urlsplit(endpoint), []

    def relay(source: socket.socket, target: socket.socket, counted: list[int]) -> None:
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError):
            while content := source.recv(1 << 20):
                counted.append(len(content))
                target.sendall(content)
            target.shutdown(socket.SHUT_WR)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with socket.create_connection((address.hostname, address.port)) as store:
                threading.Thread(target=relay, args=(self.request, store, []), daemon=True).start()
                relay(store, self.request, sizes)

    with socketserver.ThreadingTCPServer((address.hostname, 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://{address.hostname}:{server.server_address[1]}", sizes
        server.shutdown()
