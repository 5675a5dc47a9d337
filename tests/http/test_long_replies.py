"""No reply depends on how many pieces it was written in."""

import http.client
import ssl

import numpy as np
import pytest
import safetensors.numpy

from client import assert_same, safetensors_body
from daemon import PATIENCE, Server, tls_settings

# Headers share a connection's memory with what the HTTP library keeps about the reply.
LARGE_HEADERS = {f"X-Padding-{i}": "x" * 1000 for i in range(26)}


@pytest.fixture(scope="module", params=["http", "https"])
def own_client(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    with Server(env=tls_settings(folder) if request.param == "https" else None) as server:
        if request.param == "https":
            context = ssl.create_default_context(cafile=folder / "q8d.crt")
            server.client.connection = http.client.HTTPSConnection(
                server.host, server.port, timeout=PATIENCE, context=context
            )
        yield server.client


def test_a_listing_of_many_models(own_client):
    names = [f"listed-{i:04}" for i in range(1500)]
    labels = [f"the label {i}" for i in range(30)]
    for name in names:
        own_client.put(f"/v1/models/{name}", np.ones((30, 1), np.int8), labels=labels).ok(201)
    for headers in ({}, LARGE_HEADERS):
        models = own_client.get("/v1/models", headers=headers).ok().json()["models"]
        listed = [(m["name"], m["labels"]) for m in models if m["name"].startswith("listed-")]
        assert listed == [(name, labels) for name in names]


def test_an_export_of_many_matrices(own_client, rng):
    tensors = {f"w{i}": rng.integers(-127, 128, (32, 32), np.int8) for i in range(2100)}
    own_client.put("/v1/models/matrices", safetensors_body(tensors)).ok(201)
    for headers in ({}, LARGE_HEADERS):
        reply = own_client.get("/v1/models/matrices", format="safetensors", headers=headers).ok()
        exported = safetensors.numpy.load(reply.body)
        for name, tensor in tensors.items():
            assert_same(exported[name], tensor)


def test_json_of_many_numbers(own_client, rng):
    values = rng.integers(0, 10, (150, 30_000)).astype(np.float32)
    reply = own_client.post("/v1/ops/relu", values, format="json", headers=LARGE_HEADERS)
    assert_same(reply.output(), values)


@pytest.mark.parametrize("count", range(1, 7))
def test_a_few_large_tensors(own_client, rng, count):
    tensors = {f"x{i}": rng.random(20_000 + i, np.float32) for i in range(count)}
    steps = [{"op": "relu", "input": name, "output": f"{name}.out"} for name in tensors]
    body = safetensors_body(tensors, steps=steps, outputs=[step["output"] for step in steps])
    results = own_client.post("/v1/run", body, headers=LARGE_HEADERS).tensors()
    for name, tensor in tensors.items():
        assert_same(results[f"{name}.out"], tensor)
