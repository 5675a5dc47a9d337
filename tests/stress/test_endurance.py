"""Memory stays flat through replacements and long load, and replacements delay nobody much."""

import itertools
import multiprocessing
import time

import numpy as np
import pytest

from client import Client, json_body, npy_body
from metrics import scrape
from rig import IS_FULL, IS_SANITIZED, MIB, ROW, marked_model, repeating, report, resident, size

SLICE_SECONDS = 0.001
REPLACEMENTS = size(60, 1000)


def weights(rows):
    return npy_body(np.random.default_rng(rows).standard_normal((rows, 768), np.float32))


def test_memory_is_flat_through_replacements(start_server, tmp_path):
    server = start_server("--state-dir", tmp_path)
    bodies = [weights(rows) for rows in size((10, 100, 300), (10, 100, 1000, 3000))]
    samples = []
    for i, body in zip(range(REPLACEMENTS), itertools.cycle(bodies)):
        server.client.put("/v1/models/m", body).ok(200 if i else 201)
        server.client.post("/v1/models/m/infer", np.ones((1, 768), np.float32)).ok()
        samples.append((resident(server), server.descriptors))
    fifth = REPLACEMENTS // 5
    (early, early_files), (late, late_files) = (
        np.max(part, 0) for part in (samples[fifth : 2 * fifth], samples[-fifth:])
    )
    report(f"{REPLACEMENTS} replacements: {early / MIB:.1f} MiB early, {late / MIB:.1f} MiB late")
    assert late_files == early_files
    assert IS_SANITIZED or late < early + 2 * MIB
    server.client.delete("/v1/models/m").ok(204)
    assert scrape(server.client)['q8d_memory_used_bytes{budget="model"}'] == 0


def replace_often(host, port, body, count):
    client = Client(host, port)
    for _ in range(count):
        client.put("/v1/models/replaced", body).ok()


def latencies(client, goes_on):
    body, seconds = npy_body(ROW), []
    while goes_on(len(seconds)):
        start = time.perf_counter()
        client.post("/v1/models/steady/infer", body).ok()
        seconds.append(time.perf_counter() - start)
        time.sleep(0.0005)
    return seconds


def latencies_beside_uploads(client, receiver, body, count):
    # A thread would share the interpreter's lock with the measurement.
    replacer = multiprocessing.get_context("fork").Process(
        target=replace_often, args=(receiver.host, receiver.port, body, count)
    )
    replacer.start()
    seconds = latencies(client, lambda done: done == 0 or replacer.is_alive())
    assert replacer.exitcode == 0
    return seconds


# Large uploads and their client can fill a small machine, and then the kernel delays every process
# on it. So they are judged against the same uploads to another process.
@pytest.mark.parametrize(
    ("rows", "baseline"), size([(100, "alone")], [(256, "alone"), (3072, "elsewhere")])
)
def test_latency_beside_replacements(start_server, tmp_path, rows, baseline):
    server, other = (start_server("--state-dir", tmp_path / name) for name in "ab")
    body, rounds = weights(rows), size(2, 10)
    server.client.put("/v1/models/steady", marked_model(1)).ok(201)
    receivers = {"here": server, "elsewhere": other}
    for receiver in receivers.values():
        receiver.client.put("/v1/models/replaced", body).ok(201)
    seconds = {"alone": [], "here": [], "elsewhere": []}
    for _ in range(rounds):
        seconds["alone"] += latencies(server.client, lambda done: done < size(25, 300))
        for place, receiver in receivers.items():
            seconds[place] += latencies_beside_uploads(
                server.client, receiver, body, REPLACEMENTS // rounds
            )
    p99 = {case: np.percentile(times, 99) for case, times in seconds.items()}
    report(
        f"{REPLACEMENTS} uploads of {len(body) / MIB:.1f} MiB, p99 in ms: "
        + ", ".join(f"{1000 * value:.2f} {case}" for case, value in p99.items())
    )
    assert p99["here"] - p99[baseline] <= 3 * SLICE_SECONDS or not IS_FULL


def test_memory_is_flat_under_long_load(start_server, tmp_path):
    server = start_server("--state-dir", tmp_path)
    server.client.put("/v1/models/m", weights(300)).ok(201)
    rows = np.ones((200, 768), np.float32)
    requests = [
        (200, "POST", "/v1/models/m/infer", npy_body(rows[:1])),
        (200, "POST", "/v1/models/m/infer?top_k=3", json_body({"input": rows[:2]})),
        (200, "POST", "/v1/models/m/tensor?dtype=float32", rows.tobytes()),
        (200, "POST", "/v1/ops/linear?weight=m/weight", npy_body(rows[:8])),
        (400, "POST", "/v1/models/m/infer", npy_body(rows.T[:5])),
        (404, "POST", "/v1/models/absent/infer", b"{}"),
        (200, "GET", "/metrics", None),
    ] * 10 + [(200, "PUT", "/v1/models/m", weights(300))]
    counter = itertools.count()

    def worker():
        client = server.connect()

        def send():
            number = next(counter)
            status, *request = requests[number % len(requests)]
            client.request(*request).ok(status)
            if number % 100 == 0:
                client.close()
            time.sleep(size(0, 0.02))

        return send

    samples = []
    with repeating(*(worker() for _ in range(8))):
        for _ in range(50):
            time.sleep(size(0.02, 12))
            samples.append(resident(server))
    early, late = np.median(samples[10:20]), np.median(samples[-10:])
    report(f"{next(counter)} requests: {early / MIB:.1f} MiB early, {late / MIB:.1f} MiB late")
    # A quick run is still filling its pool of spare blocks.
    assert IS_SANITIZED or late < early + size(16, 2) * MIB
