"""Requests that are meant for another route or another server are told what to send instead."""

import gzip
import re

import numpy as np
import pytest

CSV = b"1.5,2.5,3.5\n"  # as many bytes as a row of three floats
ROW = np.float32([[1, 2, 3]])


@pytest.fixture
def name(client, model_name):
    step = {"op": "linear", "input": "features", "weight": np.eye(3, dtype=np.int8)}
    client.put(f"/v1/models/{model_name}", {"steps": [step]}).ok(201)
    return model_name


@pytest.mark.parametrize(
    "route",
    [
        "/v1/models/{}:predict",
        "/v1/models/{}:classify",
        "/v1/models/{}:regress",
        "/v1/models/{}:explain",
        "/v1/models/{}/versions/1:predict",
        "/v1/models/{}/labels/stable:predict",
        "/v1/models/{}/predict",
        "/v2/models/{}/predict",
        "/predictions/{}",
    ],
)
def test_the_advice_for_another_servers_route_works(client, name, route):
    reply = client.post(route.format(name), {"instances": ROW.tolist()})
    advice = reply.error(404, "not_found", '"instances"', "protocol v2")
    path, key = re.search(r'use POST (\S+) with the body \{"(\w+)"', advice).groups()
    assert client.post(path, {key: ROW.tolist()}).output().shape == (1, 3)


def test_other_foreign_routes(client, name):
    client.post("/invocations", CSV).error(404, "not_found", "POST /v1/models/NAME/infer")
    client.get(f"/v1/models/{name}/metadata").error(404, "not_found", f"GET /v1/models/{name}")


@pytest.mark.parametrize(
    ("content_type", "body"),
    [
        ("text/csv", CSV),
        ("Text/CSV; charset=utf-16", "1,2,3".encode("utf-16")),
        ("application/csv", CSV),
        ("text/tab-separated-values", b"1.5\t2.5\t3.5\n"),
        ("text/plain;charset=UTF-8", CSV),
        ("text/plain", "\ufeffé,b,c\r\n1.5,2.5,3.25\n".encode()),
        ("application/json", b"[[1, 2, 30]]"),
        ("application/json", b'{"features": [[1,2,30]]}'),
        ("application/x-ndjson", b"[1, 2, 3.5]\n"),
    ],
)
@pytest.mark.parametrize("encoding", ["identity", "gzip"])
def test_text_is_not_taken_for_floats(client, name, content_type, body, encoding):
    assert len(body) % 12 == 0
    headers = {"Content-Type": content_type, "Content-Encoding": encoding}
    sent = gzip.compress(body) if encoding == "gzip" else body
    reply = client.post(f"/v1/models/{name}/tensor?dtype=float32", sent, headers=headers)
    reply.error(400, "unsupported_format", "raw bytes", f"/v1/models/{name}/infer", '"features"')


@pytest.mark.parametrize(
    "content_type",
    [
        "application/octet-stream",
        "application/x-www-form-urlencoded",
        "binary/octet-stream",
        "application/x-binary",
        "",
    ],
)
def test_other_types_leave_any_bytes_raw(client, name, content_type):
    path = f"/v1/models/{name}/tensor?dtype=float32"
    reply = client.post(path, CSV, headers={"Content-Type": content_type})
    assert reply.ok().body == client.post(path, CSV).ok().body


@pytest.mark.parametrize("content_type", ["text/plain", "application/json"])
@pytest.mark.parametrize("encoding", ["identity", "gzip"])
def test_floats_under_a_tools_default_type_are_still_floats(
    client, name, rng, content_type, encoding
):
    path = f"/v1/models/{name}/tensor?dtype=float32"
    headers = {"Content-Type": content_type, "Content-Encoding": encoding}
    for row in rng.standard_normal((200, 3), np.float32):
        sent = gzip.compress(row.tobytes()) if encoding == "gzip" else row.tobytes()
        assert (
            client.post(path, sent, headers=headers).ok().body
            == client.post(path, row.tobytes()).body
        )


@pytest.mark.parametrize(
    ("path", "advice"),
    [
        ("/embeddings", "base URL ends in /v1"),
        ("/v1/v2/rerank", "take /v1 off"),
        ("/api/embed", "Ollama"),
        ("/api/embeddings", "POST /v1/embeddings"),
        ("/v2/embed", "POST /v1/embeddings"),
        ("/embed_sparse", "POST /embed"),
        ("/similarity", "POST /embed"),
        ("/v1/chat/completions", "does not generate"),
    ],
)
def test_text_routes_that_are_not_served(client, path, advice):
    client.post(path, {"input": "a"}).error(404, "not_found", path, advice)
