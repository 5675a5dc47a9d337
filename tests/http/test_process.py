"""The program under a careless parent: descriptors that are closed, and a log that nobody reads."""

import fcntl
import json
import os
import re
import signal
import socket
import subprocess
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import numpy as np
import pytest

from client import Client
from daemon import BINARY, PATIENCE, environment, is_writing_log, run_q8d, wait_until

CLOSED = pytest.mark.parametrize("closed", [[0], [1], [2], [0, 1, 2]], ids=str)
PADDING = "x" * 8000
FLOOD = 400  # lines with that padding, which is more than the log's queue holds


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def launch(cleanup):
    """launch(*arguments, closed=, stderr=) gives a q8d process that ends with the test."""

    def start(*arguments, closed=(), **options):
        script = 'exec "$@" ' + " ".join(f"{fd}>&-" for fd in closed)
        command = ["sh", "-c", script, "sh", BINARY, *map(str, arguments)]
        process = cleanup.enter_context(subprocess.Popen(command, env=environment(), **options))
        cleanup.callback(process.kill)
        return process

    return start


def descriptors(process) -> dict[int, str]:
    found = {}
    for link in Path(f"/proc/{process.pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            found[int(link.name)] = os.readlink(link)
    return found


def listening_port(process) -> int | None:
    assert process.poll() is None
    own = descriptors(process).values()
    for row in map(str.split, Path(f"/proc/{process.pid}/net/tcp").read_text().splitlines()):
        if row[3] == "0A" and f"socket:[{row[9]}]" in own:
            return int(row[1].partition(":")[2], 16)
    return None


@pytest.fixture
def serve(launch, cleanup):
    """serve(*flags) gives a process and a client of it, without reading its log."""

    def start(*flags, **options):
        process = launch("serve", "--port", 0, "--access-log", *flags, **options)
        wait_until(lambda: listening_port(process))
        return process, cleanup.enter_context(closing(Client("127.0.0.1", listening_port(process))))

    return start


@CLOSED
def test_serving_with_closed_descriptors(serve, tmp_path, closed):
    process, client = serve("--state-dir", tmp_path, closed=closed)
    client.put("/v1/models/m", np.int8([[3]])).ok(201)
    assert client.post("/v1/models/m/infer", np.int8([[2]])).output().tolist() == [[6]]
    assert {descriptors(process)[fd] for fd in closed} == {"/dev/null"}
    process.terminate()
    assert process.wait(PATIENCE) == 0


@CLOSED
def test_other_commands_with_closed_descriptors(launch, server, tmp_path, closed):
    source, expected, written = (tmp_path / x for x in ("m.npy", "a.safetensors", "b.safetensors"))
    np.save(source, np.float32([[1, 2], [3, 4]]))
    assert run_q8d("convert", source, "-o", expected).returncode == 0
    for status, *arguments in [
        (0, "convert", source, "-o", written),
        (0, "info"),
        (0, "health", server.url),
        (1, "health", f"{server.url}/absent"),
        (1, "serve", "--port", server.port),
        (2, "serve", "--prot"),
    ]:
        assert launch(*arguments, closed=closed).wait(PATIENCE) == status, arguments
    assert written.read_bytes() == expected.read_bytes()


def full_pipe(cleanup, is_blocking=True):
    """The two ends of a pipe that takes no more. It holds empty lines."""
    reader, writer = map(cleanup.enter_context, map(open, os.pipe(), ["rb", "wb"]))
    os.write(writer.fileno(), b"\n" * fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ))
    os.set_blocking(writer.fileno(), is_blocking)
    return reader, writer


def unread_log(cleanup, kind):
    """A descriptor for standard error, whose other end is never read."""
    if kind == "pipe":
        return full_pipe(cleanup)[1]
    if kind == "socket":  # as journald gives
        _, writer = map(cleanup.enter_context, socket.socketpair())
        return writer
    ends = os.openpty()
    for end in ends:
        cleanup.callback(os.close, end)
    return ends[1]


def flood(client):
    for number in range(FLOOD):
        assert client.get(f"/{number}/{PADDING}").status == 404


@pytest.mark.parametrize("kind", ["pipe", "socket", "terminal"])
def test_an_unread_log_stops_neither_serving_nor_the_exit(serve, cleanup, kind):
    process, client = serve(stderr=unread_log(cleanup, kind))
    flood(client)
    process.send_signal(signal.SIGHUP)
    client.put("/v1/models/m", np.int8([[3]])).ok(201)
    assert client.post("/v1/models/m/infer", np.int8([[2]])).output().tolist() == [[6]]
    process.terminate()
    assert process.wait(PATIENCE) == 0


@pytest.mark.parametrize(("log_format", "is_blocking"), [("text", True), ("json", False)])
def test_each_line_is_written_whole_or_counted(serve, cleanup, log_format, is_blocking):
    reader, writer = full_pipe(cleanup, is_blocking)
    process, client = serve("--log-format", log_format, "--max-connections", 9, stderr=writer)
    writer.close()
    client.get("/first")
    wait_until(lambda: not is_writing_log(process))  # it is blocked, so the log has only one gap
    flood(client)
    lines = []
    while not lines or "dropped_lines" not in lines[-1]:
        lines.append(reader.readline().decode())
        assert lines[-1]
    client.get("/later")
    process.terminate()
    lines += reader.read().decode().splitlines()
    assert process.wait(PATIENCE) == 0

    events = [line.strip() for line in lines if line.strip()]
    if log_format == "json":
        events = [" ".join(f"{k}={v}" for k, v in json.loads(x).items()) for x in events]
    log = "\n".join(events)
    kept = [int(n) for n in re.findall(rf"path=/(\d+)/{PADDING} status=404 .*_ms=", log)]
    (dropped,) = map(int, re.findall(r"warning.* dropped_lines=(\d+)", log))
    assert kept == sorted(kept)
    assert dropped > 0
    assert len(kept) + dropped == FLOOD
    assert re.search("(?s)listening on.*dropped_lines.*path=/later.*shutting down", log)


def test_the_exit_waits_for_a_reader_that_is_behind(serve, cleanup):
    reader, writer = full_pipe(cleanup)
    process, client = serve(stderr=writer)
    writer.close()
    client.get("/last")
    process.terminate()
    wait_until(lambda: not listening_port(process))
    assert re.search(b"(?s)listening on.*path=/last.*shutting down\n$", reader.read())
    assert process.wait(PATIENCE) == 0


def test_a_failed_start_ends_though_the_log_is_unread(launch, cleanup, tmp_path):
    arguments = ["serve", "--port", 0, "--models", tmp_path / "absent"]
    assert launch(*arguments, stderr=full_pipe(cleanup)[1]).wait(PATIENCE) == 1


def test_a_log_whose_reader_has_gone_harms_nothing(serve, cleanup):
    reader, writer = full_pipe(cleanup)
    reader.close()
    process, client = serve(stderr=writer)
    flood(client)
    process.terminate()
    assert process.wait(PATIENCE) == 0
