"""Each allocation of a request fails in turn: once, and from then on.

The budgets show a leak of their memory, and under --sanitize LeakSanitizer shows any other.
"""

import gzip
import http.client
import itertools
import re
import signal

import numpy as np
import pytest

from client import json_body, npy_body, npz_body, safetensors_body
from daemon import ROOT, wait_until
from faults import FaultyServer
from metrics import scrape
from rig import report, size
from text_routes import ROUTES, write_models

STORED = (ROOT / "tests/http/format_1/model.safetensors").read_bytes()
TEXT_MODEL = (ROOT / "tests/http/format_2_text/model.safetensors").read_bytes()
ONNX_MODEL = (ROOT / "tests/fuzz/seeds/onnx/batch_norm.onnx").read_bytes()
W = np.float32([[1, 2], [3, -4], [5, 0]])
X = np.float32([[1, 2]])
DOCUMENT = {
    "tensors": {"w": W, "x": X},
    "steps": [
        {"op": "maxabsolute", "input": "w", "output": "m"},
        {"op": "prepare_weight", "weight": "w", "maxabs": "m", "output": "w"},
        {"op": "linear", "input": "x", "weight": "w", "bias": [1, 2, 3], "activation": "relu"},
        {"op": "top_k", "k": 2},
    ],
    "labels": ["a", "b", "c"],
}
V2_INPUT = {"name": "input", "shape": [1, 2], "datatype": "FP32", "data": [1, 2]}
V2_CLASSES = {"name": "output", "parameters": {"classification": 2}}


# The method, the path, the body, and any headers.
REQUESTS = {
    "infer-json": ("POST", "/v1/models/m/infer?top_k=2&indices=2,0", {"input": X}),
    "infer-npy": ("POST", "/v1/models/m/infer", X),
    "infer-large": ("POST", "/v1/models/m/infer", np.ones((20_000, 2), np.float32)),
    "tensor": ("POST", "/v1/models/m/tensor?dtype=float32", X.tobytes()),
    "v2": ("POST", "/v2/models/m/infer", {"inputs": [V2_INPUT], "outputs": [V2_CLASSES]}),
    "op-stored": ("POST", "/v1/ops/linear?weight=m/weight", safetensors_body({"input": X})),
    "op-npz": ("POST", "/v1/ops/sum", npz_body({"a": X, "b": X})),
    "op-gzip": (
        "POST",
        "/v1/ops/quantize?dtype=uint8",
        gzip.compress(json_body({"input": W})),
        {"Content-Encoding": "gzip", "X-Request-Id": "one"},
    ),
    "op-wrong": ("POST", "/v1/ops/linear", {"input": W, "weight": W.T}),
    "run": ("POST", "/v1/run", DOCUMENT),
    "put-json": ("PUT", "/v1/models/m", {**DOCUMENT, "tensors": {"w": W}}),
    "put-npy": ("PUT", "/v1/models/m?labels=a,b", npy_body(np.ones((1, 20_000), np.float32))),
    "put-file": ("PUT", "/v1/models/m", STORED),
    "put-text": ("PUT", "/v1/models/m", TEXT_MODEL),
    "put-onnx": ("PUT", "/v1/models/m", ONNX_MODEL),
    "delete": ("DELETE", "/v1/models/m", None),
    "load": ("POST", "/v2/repository/models/m/load", {"parameters": {}}),
    "export": ("GET", "/v1/models/m?format=safetensors", None),
    "list": ("GET", "/v1/models", None),
    "operators": ("GET", "/v1/ops", None),
    "index": ("POST", "/v2/repository/index", {"ready": True}),
    "config": ("GET", "/v2/models/m/config", None),
}


def put_first_model(client):
    """Always as version 1, so that replies can be compared."""
    client.delete("/v1/models/m")
    return client.put("/v1/models/m", W, labels="a,b,c").ok(201).headers["ETag"]


def etag(client):
    return client.get("/v1/models/m").headers["ETag"]


def memory_in_use(client):
    return {k: v for k, v in scrape(client).items() if k.startswith("q8d_memory_used_bytes")}


def settle(client):
    """A request is counted after its reply, and the first of its kind allocates a counter."""
    for _ in range(2):
        client.get("/v2/health/live").ok()


def turns(rng):
    """The numbers of the allocations to fail. A quick run takes a sample of them."""
    numbers = itertools.accumulate(iter(lambda: int(rng.integers(1, size(30, 2))), None))
    return itertools.chain([1], (1 + number for number in numbers))


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    folder = tmp_path_factory.mktemp("state")
    with FaultyServer("--state-dir", folder, "--threads", 1, "--access-log") as server:
        yield server


@pytest.mark.parametrize("name", REQUESTS)
def test_each_allocation_of_a_request(faulty, rng, name):
    client, fault = faulty.client, faulty.faults.allocation
    method, path, body, *headers = REQUESTS[name]

    def send():
        return client.request(method, path, body, headers=dict(*headers))

    first_etag = put_first_model(client)
    expected, next_etag = send(), etag(client)
    assert (expected.status < 300) == (name != "op-wrong"), expected
    put_first_model(client)
    in_use = memory_in_use(client)
    refusals = 0
    for persistent in (False, True):
        for number in turns(rng):
            with fault.at(number, persistent):
                reply = send()
                has_struck = fault.has_struck
            if reply.status == 503:
                refusals += 1
                reply.error(503, "out_of_memory")
                assert etag(client) == first_etag
            else:
                # A change that was made must not be reported as a failure.
                bodies = (
                    (expected.body, b"{}") if name.startswith(("put", "load")) else (expected.body,)
                )
                assert reply.status == expected.status, (number, reply)
                assert reply.body in bodies, (number, reply)
                assert etag(client) == next_etag
                if next_etag != first_etag:
                    put_first_model(client)
            if not has_struck:
                break
    assert refusals
    assert memory_in_use(client) == in_use
    report(f"{refusals} refusals")


@pytest.mark.parametrize("route", ROUTES, ids=lambda route: route.path)
def test_each_allocation_of_a_text_route(tmp_path, rng, route):
    options = {"dimensions": 3, "return_text": True, "max_tokens_per_doc": 2}
    with FaultyServer(*write_models(tmp_path), "--threads", 1) as server:
        client, fault = server.client, server.faults.allocation
        expected, in_use = route.post(client, **options).ok(), memory_in_use(client)
        refusals = 0
        for number in turns(rng):
            settle(client)
            with fault.at(number, False):
                reply = route.post(client, **options)
                has_struck = fault.has_struck
            if number == 1:  # the copy of the path, without which there is no dialect
                reply.error(503, "out_of_memory")
            elif reply.status == 503:
                refusals += 1
                route.error(reply, 503, "out_of_memory")
            else:
                assert reply.body == expected.body, (number, reply)
            if not has_struck:
                break
        assert refusals
        assert memory_in_use(client) == in_use


def test_each_allocation_of_a_merged_run(faulty, rng):
    put_first_model(faulty.client)
    clients, fault = [faulty.connect() for _ in range(3)], faulty.faults.allocation
    requests = [("POST", "/v1/models/m/infer?top_k=2", X * [1, i]) for i in range(3)]
    expected = [client.request(*request).ok().body for client, request in zip(clients, requests)]
    in_use = memory_in_use(faulty.client)
    refusals = 0
    for persistent in (False, True):
        for number in turns(rng):
            with fault.at(number, persistent):
                with faulty.paused():
                    for client, request in zip(clients, requests):
                        client.send(*request)
                replies = [client.receive() for client in clients]
                has_struck = fault.has_struck
            refused = [reply for reply, body in zip(replies, expected) if reply.body != body]
            for reply in refused:
                reply.error(503, "out_of_memory")
            assert persistent or len(refused) <= 1, number
            refusals += len(refused)
            if not has_struck:
                break
    series = scrape(faulty.client)
    assert series['q8d_batch_rows_sum{model="m"}'] > series['q8d_batch_rows_count{model="m"}']
    assert memory_in_use(faulty.client) == in_use
    report(f"{refusals} refusals")


def test_no_memory_for_a_connection(faulty):
    closed = pytest.raises((OSError, http.client.HTTPException))
    with faulty.faults.allocation.at(1, persistent=True), closed:
        faulty.connect().get("/v2/health/live")
    faulty.connect().get("/v2/health/live").ok()


def rescan_whatever_is_logged(server):
    start = len(server.stderr)
    server.process.send_signal(signal.SIGHUP)
    wait_until(lambda: re.search("rescan finished|while logging", server.stderr[start:]))


def test_each_allocation_of_a_rescan(tmp_path, rng):
    (tmp_path / "keys").write_text("secret\n")
    file = tmp_path / "m.npy"
    file.write_bytes(npy_body(W))
    with FaultyServer("--models", tmp_path, "--api-key-file", tmp_path / "keys") as server:
        client, fault = server.connect({"Authorization": "Bearer secret"}), server.faults.allocation
        for number in turns(rng):
            before = etag(client)
            file.write_bytes(npy_body(W + number))
            with fault.at(number):
                rescan_whatever_is_logged(server)
                has_struck = fault.has_struck
            client.post("/v1/models/m/infer", X).ok()
            server.rescan()
            assert etag(client) != before
            if not has_struck:
                break
        report(f"{number} allocations")
