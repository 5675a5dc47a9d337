"""The drain after SIGTERM. test_cli.py has a request that finishes during it."""

import os
import signal
import time

import numpy as np
import pytest

from client import npy_body
from daemon import PATIENCE, wait_until

HEADERS = b"Host: localhost\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n"
STALLED = b"POST /v1/ops/sum HTTP/1.1\r\n" + HEADERS % 22


def begin_stopping(server, number=signal.SIGTERM):
    server.process.send_signal(number)
    server.wait_for_log("shutting down")


def is_refusing(server):
    try:
        server.dial().close()
    except ConnectionError:
        return True
    return False


@pytest.mark.parametrize("flags", [("--shutdown-delay", 100), ("--host", "0.0.0.0")])
def test_requests_are_served_during_the_delay(start_server, flags):
    server = start_server(*flags)
    assert server.client.get("/v2/health/ready").ok().headers["Connection"] != "close"
    begin_stopping(server)
    time.sleep(0.05)
    for client in (server.client, server.connect()):
        reply = client.post("/v1/ops/relu", {"input": 1}).ok()
        assert reply.headers["Connection"] == "close"
        client.get("/v2/health/ready").error(503, "not_ready")
        client.get("/v2/health/live").ok()


def test_the_delay_ends_by_itself(start_server):
    server = start_server("--shutdown-delay", "300ms")
    server.client.get("/").ok()  # an idle connection holds nothing up
    start = time.monotonic()
    begin_stopping(server)
    assert server.process.wait(15) == 0
    assert time.monotonic() - start > 0.25


def test_sigint_skips_the_delay(start_server):
    server = start_server("--shutdown-delay", 100)
    begin_stopping(server, signal.SIGINT)
    assert server.process.wait(PATIENCE) == 0


def test_a_second_signal_drops_what_is_under_way(start_server):
    server = start_server()
    assert server.dial(STALLED).recv(12) == b"HTTP/1.1 100"
    begin_stopping(server)
    wait_until(lambda: is_refusing(server))
    assert server.process.poll() is None
    server.process.send_signal(signal.SIGTERM)
    assert server.process.wait(15) == 0


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_late_signal_does_not_change_the_exit_status(start_server, number):
    for _ in range(3):
        server = start_server("--threads", 4)
        server.process.terminate()
        deadline = time.monotonic() + PATIENCE
        while server.process.poll() is None and time.monotonic() < deadline:
            server.process.send_signal(number)
            time.sleep(0.00001)
        assert server.process.returncode == 0


def test_a_disk_that_hangs_does_not_prevent_the_exit(start_server, tmp_path):
    keys = tmp_path / "keys"
    keys.write_text("secret")
    server = start_server("--api-key-file", keys)
    keys.unlink()
    os.mkfifo(keys)
    server.process.send_signal(signal.SIGHUP)
    with keys.open("w"):  # the server has begun to read, and gets nothing
        begin_stopping(server)
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(15) == 0
    assert "file operation unfinished" in server.stderr


def test_an_upload_that_finishes_in_the_drain_is_kept(start_server, tmp_path):
    server = start_server("--state-dir", tmp_path)
    body = npy_body(np.ones((2000, 2000), np.int8))  # its file is open for a while
    connection = server.dial(b"PUT /v1/models/m HTTP/1.1\r\n" + HEADERS % len(body))
    assert connection.recv(100).startswith(b"HTTP/1.1 100")
    begin_stopping(server)
    wait_until(lambda: is_refusing(server))
    connection.sendall(body)
    assert connection.recv(12) == b"HTTP/1.1 201"
    assert server.process.wait(PATIENCE) == 0
    start_server("--state-dir", tmp_path).client.get("/v1/models/m").ok()
