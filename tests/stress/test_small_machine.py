"""A machine with one CPU and 512 MiB takes a 200 MiB float upload under load, and survives.

A full run makes a cgroup if it may. Otherwise flags give the budgets that such a machine would
have, and the peak of resident memory is checked. A quick run scales all sizes down by four.
"""

import contextlib
import os
import re
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from client import json_body, npy_body
from daemon import BINARY, Server
from metrics import scrape
from rig import (
    IS_FULL,
    IS_SANITIZED,
    MIB,
    ROW,
    crowd,
    marked_model,
    peak_resident,
    repeating,
    report,
    size,
)

MEMORY = size(128, 512) * MIB
# Under AddressSanitizer a body grows by being copied, and so needs its room twice.
MODEL_MEMORY = MEMORY if IS_SANITIZED else MEMORY // 2
ONE_CPU = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]


def make_cgroup():
    """Beneath this process's own, with the memory limit; None if the system refuses."""
    own = Path("/proc/self/cgroup").read_text()
    for pattern, mount, limit in [
        (r":memory:/(.*)", "/sys/fs/cgroup/memory", "memory.limit_in_bytes"),
        (r"0::/(.*)", "/sys/fs/cgroup", "memory.max"),
    ]:
        if not (found := re.search(pattern, own)):
            continue
        group = Path(mount, found[1], f"q8d-stress-{os.getpid()}")
        try:
            group.mkdir()
            with open(group / limit, "r+") as file:
                file.write(str(MEMORY))
            return group
        except OSError:
            with contextlib.suppress(OSError):
                group.rmdir()
        return None
    return None


@pytest.fixture
def small_server(tmp_path):
    group = make_cgroup() if IS_FULL else None
    program, flags = [*ONE_CPU, BINARY], ["--state-dir", tmp_path]
    if group:
        program[:0] = ["sh", "-c", 'echo $$ >"$0" && exec "$@"', group / "cgroup.procs"]
    else:
        flags += ["--max-request-memory", MEMORY // 4, "--max-model-memory", MODEL_MEMORY]
        flags += ["--max-connections", MEMORY >> 19]
    report("in a cgroup" if group else "without a cgroup")
    try:
        with Server(*flags, program=program) as server:
            yield server
    finally:
        if group:
            group.rmdir()


def upload(server, body, is_chunked):
    pieces = (body[at : at + MIB] for at in range(0, len(body), MIB))
    server.client.connection.request("PUT", "/v1/models/large", pieces if is_chunked else body)
    return server.client.receive()


@pytest.mark.parametrize("is_chunked", [False, True], ids=["announced", "chunked"])
def test_a_large_upload_under_load(small_server, rng, is_chunked):
    server = small_server
    figures = scrape(server.client)
    assert figures["q8d_threads"] == 1
    assert figures['q8d_memory_limit_bytes{budget="request"}'] == MEMORY // 4
    server.client.put("/v1/models/small", marked_model(1)).ok(201)
    weight = np.tile(rng.standard_normal((100, 4096), np.float32), (MEMORY // (4 * MIB), 1))
    body = npy_body(weight)
    statuses = Counter()

    def load(method, path, request):
        client = server.connect()

        def send():
            statuses[client.request(method, path, request).status] += 1
            time.sleep(0.005)

        return send

    # Together these ask for more than all of the request memory.
    large = npy_body(np.ones(MEMORY // 80, np.float32))
    text = json_body({"input": np.ones(MEMORY // 1000, np.float32)})
    loads = [load("POST", "/v1/ops/relu", request) for request in [large] * 4 + [text] * 2]
    loads += [load("POST", "/v1/models/small/infer", ROW) for _ in range(4)]
    loads.append(load("PUT", "/v1/models/small", marked_model(2)))
    server.client.close()  # the crowd would push it out
    crowd(server, size(20, 4500), b"GET /v2/health/live HTTP/1.1\r\nHost: localhost\r\n\r\n")

    with repeating(*loads):
        for _ in range(size(1, 3)):
            server.client.delete("/v1/models/large")
            # Until its format is known, an upload needs a little of the request memory too.
            replies = (upload(server, body, is_chunked) for _ in range(3))
            next(reply for reply in replies if reply.status != 429).ok(201)
            upload(server, body.ljust(MODEL_MEMORY), is_chunked).error(507, "storage_full")
    scores = server.client.post("/v1/models/large/infer", weight[:1]).output()
    assert scores.argmax() == 0
    assert set(statuses) <= {200, 429}
    assert statuses[200]
    report(f"{len(body) >> 20} MiB; peak {peak_resident(server) >> 20} MiB; {dict(statuses)}")
    assert IS_SANITIZED or peak_resident(server) < MEMORY
