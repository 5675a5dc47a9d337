"""Health answers promptly during whatever walks over all models."""

import gzip
import json
import multiprocessing
import time
from contextlib import contextmanager

import numpy as np
import pytest

from client import Client, json_body
from daemon import Server
from rig import IS_FULL, IS_SANITIZED, MIB, peak_resident, report, size

COUNT = size(500, 20_000)
LABELS = [f"the label {i}" for i in range(30)]
NAMES = [f"model-{i:05}" for i in range(COUNT)]
# A quick run shares its machine, so it only shows that health is answered at all.
LONGEST_WAIT = 0.1 if IS_FULL else 5


def probe(address, pipe):
    client, waits = Client(*address), []
    client.get("/v2/health/ready").ok()
    pipe.send("started")
    while not waits or not pipe.poll(0.001):
        start = time.perf_counter()
        client.get("/v2/health/ready").ok()
        waits.append(time.perf_counter() - start)
    pipe.send(waits)


@contextmanager
def health_is_prompt(server, what):
    """The probes have a process of their own, so that they never wait for this one's Python."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    prober = context.Process(target=probe, args=((server.host, server.port), theirs))
    prober.start()
    theirs.close()
    try:
        ours.recv()
        start = time.perf_counter()
        yield
        seconds = time.perf_counter() - start
        ours.send("stop")
        longest = max(ours.recv())
    finally:
        prober.kill()
        prober.join()
    report(f"{COUNT} models, {what}: {seconds:.2f} s; health took up to {1000 * longest:.1f} ms")
    assert longest < LONGEST_WAIT


def use_all(client):
    for name in NAMES:
        client.post(f"/v1/models/{name}/tensor?dtype=int8", b"\x01").ok()


def listed(client):
    return [entry["name"] for entry in client.post("/v2/repository/index").ok().json()]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    body = json_body({"weight": np.ones((len(LABELS), 1), np.int8), "labels": LABELS})
    for name in NAMES:
        (folder / f"{name}.json").write_bytes(body)
    return folder


def test_rescans(folder, tmp_path):
    link, empty = tmp_path / "models", tmp_path / "empty"
    empty.mkdir()
    link.symlink_to(empty)
    with Server("--models", link) as server:
        for what, target in [("all added", folder), ("unchanged", folder), ("all removed", empty)]:
            link.unlink()
            link.symlink_to(target)
            with health_is_prompt(server, f"rescan, {what}"):
                server.rescan()
            assert listed(server.client) == (NAMES if target == folder else [])
            if what == "all added":
                use_all(server.client)
        assert server.stderr.count("loaded model") == COUNT


@pytest.fixture(scope="module")
def used(folder):
    with Server("--models", folder) as server:
        use_all(server.client)
        yield server


def fetch(server, method, path, encoding="identity"):
    before = peak_resident(server)
    with health_is_prompt(server, f"{path} ({encoding})"):
        reply = server.client.request(method, path, headers={"Accept-Encoding": encoding}).ok()
    growth = peak_resident(server) - before
    report(f"{len(reply.body) / MIB:.1f} MiB sent, {growth / MIB:.1f} MiB more resident")
    assert IS_SANITIZED or growth < 2 * MIB
    return reply.body


@pytest.mark.parametrize(
    ("method", "path", "key"),
    [
        ("GET", "/v1/models", "models"),
        ("POST", "/v2/repository/index", None),
        ("GET", "/v2/models/stats", "model_stats"),
    ],
)
def test_listings(used, method, path, key):
    document = json.loads(fetch(used, method, path))
    entries = document[key] if key else document
    assert [entry["name"] for entry in entries] == NAMES
    assert key != "models" or all(entry["labels"] == LABELS for entry in entries)


@pytest.mark.parametrize("encoding", ["identity", "gzip"])
def test_a_scrape(used, encoding):
    body = fetch(used, "GET", "/metrics", encoding)
    text = gzip.decompress(body) if encoding == "gzip" else body
    assert text.count(b"\nq8d_batch_rows_count{") == COUNT
    assert text.count(b"_bucket{") == COUNT * 4 * 21
