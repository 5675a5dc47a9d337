"""Searching an embedding table, timed as whole requests to a server that shares our one core."""

import ctypes
import http.client
import io
import os
import re
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager

import numpy as np
import safetensors.numpy

from harness import Array, Loop, Options, Row, Table, best_seconds, call, repeated

WIDTH = 384
TABLE_ROWS = (10_000, 100_000, 400_000)
SHORTLISTS = (10, 100, 1_000, 10_000)
TOP_K = 10


@contextmanager
def _server(options: Options) -> Iterator[int]:
    """Gives its port."""
    isa = ctypes.string_at(call("bench_isa_name", options.isa)).decode()
    command = [os.environ["Q8D_BINARY"], "serve", "--port=0", "--threads=1", f"--isa={isa}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            ports = (re.search(r"listening on \S+:(\d+)", line) for line in process.stderr or ())
            yield int(next(filter(None, ports))[1])
        finally:
            process.terminate()


def _send(port: int, method: str, path: str, body: bytes) -> bytes:
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request(method, path, body)
        response = connection.getresponse()
        if response.status >= 300:
            sys.exit(f"{method} {path}: {response.read().decode()}")
        return response.read()


def _request_loop(connection: socket.socket, path: str, body: bytes) -> Loop:
    """On a bare socket, since http.client would take longer than the short requests do."""
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
    request = head.encode() + body
    replies = connection.makefile("rb")

    def exchange() -> None:
        connection.sendall(request)
        if b" 200 " not in (status := replies.readline()):
            sys.exit(f"POST {path}: {status.decode()}")
        while (line := replies.readline().lower()) != b"\r\n":
            if line.startswith(b"content-length:"):
                length = int(line.split(b":")[1])
        replies.read(length)

    return repeated(exchange)


def _put_table(port: int, table: Array) -> None:
    stream = io.BytesIO()
    np.save(stream, table)
    _send(port, "PUT", "/v1/models/table", stream.getvalue())


def _measure(port: int, rows: int, options: Options) -> tuple[Row, Row]:
    rng = np.random.default_rng(rows)
    table = rng.standard_normal((rows, WIDTH), np.float32)
    _put_table(port, table)
    wanted = rows * 2 // 3
    query = {"input": table[wanted] + rng.standard_normal((1, WIDTH), np.float32)}
    path = f"/v1/models/table/infer?top_k={TOP_K}"
    bodies = {"whole": safetensors.numpy.save(query)}
    if (
        safetensors.numpy.load(_send(port, "POST", path, bodies["whole"]))["indices"][0, 0]
        != wanted
    ):
        sys.exit("q8d did not find the nearest row")
    for length in SHORTLISTS:
        indices = rng.choice(rows, length, replace=False).astype(np.int32)
        bodies[str(length)] = safetensors.numpy.save(query | {"indices": indices})

    zeros = np.full(table.size, 0, np.uint8)
    with socket.create_connection(("127.0.0.1", port)) as connection:
        loops = {name: _request_loop(connection, path, body) for name, body in bodies.items()}
        loops["read"] = lambda calls: call("bench_read", zeros, zeros.size, calls)
        seconds = best_seconds(loops, options)
    whole: Row = {
        "table": f"{rows}x{WIDTH}",
        "ms": 1e3 * seconds["whole"],
        "GB/s": zeros.size / 1e9 / seconds["whole"],
        "read GB/s": zeros.size / 1e9 / seconds["read"],
        "of read": seconds["read"] / seconds["whole"],
    }
    return whole, {"table": whole["table"], **{str(n): 1e6 * seconds[str(n)] for n in SHORTLISTS}}


def search(options: Options) -> Iterator[Table]:
    with _server(options) as port:
        rows = [_measure(port, n, options) for n in TABLE_ROWS if options.wants(f"{n}x{WIDTH}")]
    yield Table(f"top_k={TOP_K} of one query over a whole table", [whole for whole, _ in rows])
    yield Table("The same over a shortlist: microseconds by its length", [some for _, some in rows])
