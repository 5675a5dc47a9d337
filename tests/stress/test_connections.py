"""More idle and trickling connections than --max-connections allows."""

import contextlib
import threading
import time

import pytest

from daemon import wait_until
from metrics import scrape
from rig import (
    IS_FULL,
    ROW,
    crowd,
    marked_model,
    peak_resident,
    repeating,
    report,
    served_mark,
    size,
)

COUNT = size(300, 5000)
POST = b"POST /v1/models/m/infer HTTP/1.1\r\nHost: localhost\r\n"

# What each connection sends first, and then again and again.
HABITS = {
    "silent": (b"", b""),
    "kept-alive": (b"GET /v2/health/live HTTP/1.1\r\nHost: localhost\r\n\r\n", b""),
    "trickling-headers": (POST + b"X-Padding: ", b"x"),
    "trickling-bodies": (POST + b"Content-Length: 60000000\r\n\r\n" + b" " * 33_000, b" "),
    "trickling-chunks": (POST + b"Transfer-Encoding: chunked\r\n\r\n", b"1\r\n \r\n"),
}


def ask_anew(server, sending, *request):
    """As a probe does, on a new connection. Returns the seconds that it took."""
    start = time.perf_counter()
    with contextlib.closing(server.connect()) as client:
        with sending:
            client.send(*request)
        client.receive().ok()
    return time.perf_counter() - start


@pytest.mark.parametrize("habit", HABITS)
def test_a_crowd_of_slow_clients(start_server, habit):
    first, again = HABITS[habit]
    server = start_server(*size(["--max-connections", 200], []))
    server.client.put("/v1/models/m", marked_model(7)).ok(201)
    descriptors = server.descriptors
    server.client.close()
    health, infer = [], []
    # The crowd waits while a probe sends. One that stalled there would be the longest idle.
    sending = threading.Lock()

    def probe():
        health.append(ask_anew(server, sending, "GET", "/v2/health/ready"))
        infer.append(ask_anew(server, sending, "POST", "/v1/models/m/infer", ROW))
        time.sleep(0.02)

    with repeating(probe):
        sockets = []
        for _ in range(COUNT // 50):
            wait_until(lambda: not sending.locked())
            sockets += crowd(server, 50, first)
        for _ in range(size(2, 8)):
            for connection in sockets:
                with contextlib.suppress(OSError):  # the server has closed some
                    connection.send(again)
            time.sleep(size(0.02, 0.5))
    figures = scrape(server.client)
    assert figures["q8d_connections"] > 0.9 * figures["q8d_connections_limit"]
    assert figures["q8d_connections"] <= figures["q8d_connections_limit"]

    for connection in sockets:
        connection.close()
    wait_until(lambda: scrape(server.client)["q8d_connections"] == 1)
    wait_until(lambda: server.descriptors == descriptors)
    assert scrape(server.client)['q8d_memory_used_bytes{budget="request"}'] < 2 << 20
    assert served_mark(server.client, "m") == 7
    report(
        f"{COUNT} connections: slowest of {len(health)} health checks {1000 * max(health):.0f} ms, "
        f"slowest call {1000 * max(infer):.0f} ms, peak {peak_resident(server) >> 20} MiB"
    )
    assert max(health) < 1 or not IS_FULL


@pytest.mark.skipif(not IS_FULL, reason="it waits for 20 s")
def test_a_stalled_request_holds_up_the_exit_for_20_seconds(start_server):
    server = start_server()
    server.client.put("/v1/models/m", marked_model(1)).ok(201)
    head = POST + b"Expect: 100-continue\r\nContent-Length: 100\r\n\r\n"
    assert server.dial(head).recv(12) == b"HTTP/1.1 100"
    start = time.monotonic()
    server.process.terminate()
    assert server.process.wait(25) == 0
    assert time.monotonic() - start > 19
