"""Replies that grow with the number of models are written while they are sent."""

import gzip
import http.client
import json
import re
import socket
import subprocess

import numpy as np
import pytest

from daemon import Server, wait_until
from metrics import scrape

ONE = np.int8([[1]])
NAMES = [f"{number:0100}" for number in range(0, 600, 2)]
GZIP = {"Accept-Encoding": "gzip"}


def add_used_models(client, names):
    for name in names:
        client.put(f"/v1/models/{name}", ONE).ok(201)
        client.post(f"/v1/models/{name}/infer", ONE).ok()


def by_model(text):
    return re.findall(rb'(?m)^.*\{model="\d.*$', text)


def start_reading(server, path):
    """A response that has begun, to a client whose small buffer holds the rest back."""
    with socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.connect((server.host, server.port))
        connection.sendall(b"GET %b HTTP/1.1\r\nHost: localhost\r\n\r\n" % path)
        response = http.client.HTTPResponse(connection)
    response.begin()
    assert response.status == 200
    return response


@pytest.fixture(scope="module")
def crowded():
    with Server("--access-log") as server:
        add_used_models(server.client, NAMES)
        yield server


def test_long_listings_are_whole(crowded):
    client = crowded.client
    for entries in [
        client.get("/v1/models").json()["models"],
        client.get("/v2/models/stats").json()["model_stats"],
        client.post("/v2/repository/index").json(),
        client.post("/v2/repository/index", {"ready": True}).json(),
    ]:
        assert [entry["name"] for entry in entries] == NAMES
    assert [entry["id"] for entry in client.get("/v1/models").json()["data"]] == NAMES


def test_a_listing_can_leave_out_labels(start_server):
    client = start_server().client
    whole = client.put("/v1/models/m", ONE, labels="cat").ok(201).json()
    assert whole["labels"] == ["cat"]
    entry = {key: whole[key] for key in ("id", "object", "created", "owned_by")}
    assert entry == {"id": "m", "object": "model", "created": 0, "owned_by": "q8d"}
    listing = {"models": [whole], "object": "list", "data": [entry]}
    for query in ["", "?labels=true"]:
        assert client.get(f"/v1/models{query}").json() == listing
    del whole["labels"]
    assert client.get("/v1/models?labels=false").json() == listing
    client.get("/v1/models?labels=cat").error(400, "invalid_argument", "labels")


def test_a_short_listing_has_a_length(start_server):
    client = start_server().client
    for path in ["/v1/models", "/v2/models/stats", "/metrics"]:
        reply = client.get(path, headers=GZIP).ok()
        assert int(reply.headers["Content-Length"]) == len(reply.body)
        assert "Content-Encoding" not in reply.headers


@pytest.mark.parametrize(
    ("accepted", "is_compressed"),
    [
        ("gzip", True),
        ("br, GZIP;q=0.5", True),
        ("*", True),
        ("identity", False),
        ("gzip;q=0, *", False),
        ("gzip;q=0.1, identity", False),
        ("zstd", False),
    ],
)
def test_a_long_scrape_is_compressed_if_that_is_accepted(crowded, accepted, is_compressed):
    plain = crowded.client.get("/metrics").body
    reply = crowded.client.get("/metrics", headers={"Accept-Encoding": accepted}).ok()
    assert reply.headers["Content-Encoding"] == ("gzip" if is_compressed else None)
    assert reply.headers["Vary"] == "Accept-Encoding"
    assert by_model(gzip.decompress(reply.body) if is_compressed else reply.body) == by_model(plain)
    assert (len(reply.body) < len(plain) / 10) == is_compressed


def test_promtool_accepts_a_long_scrape(crowded):
    text = crowded.client.get("/metrics").body
    result = subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True)
    assert (result.returncode, result.stdout + result.stderr) == (0, b"")


@pytest.mark.parametrize("headers", [{}, GZIP])
def test_large_request_headers_leave_room_for_small_chunks(crowded, headers):
    plain = crowded.client.get("/metrics").body
    padding = {f"X-Padding-{i}": "x" * 1000 for i in range(29)}
    body = crowded.client.get("/metrics", headers=headers | padding).ok().body
    assert by_model(gzip.decompress(body) if headers else body) == by_model(plain)


def exchange(server, method, version):
    request = f"{method} /v1/models HTTP/{version}\r\nHost: localhost\r\n\r\n"
    with server.dial(request.encode()).makefile("rb") as stream:
        head, body = stream.read().split(b"\r\n\r\n", 1)
    assert head.split()[1] == b"200"
    assert not re.search(b"Content-Length|chunked", head)
    return body


def test_head_of_a_long_listing_has_no_body(crowded):
    assert exchange(crowded, "HEAD", "1.1") == b""


def test_http_1_0_gets_a_long_listing_without_chunks(crowded):
    assert exchange(crowded, "GET", "1.0") == crowded.client.get("/v1/models").body


def test_the_access_log_has_the_bytes_sent(crowded):
    for headers in ({}, GZIP):
        body = crowded.client.get("/metrics", headers=headers).body
        crowded.wait_for_log(f"path=/metrics status=200 .*reply_bytes={len(body)} ")


def test_models_come_and_go_during_a_listing(start_server):
    server = start_server()
    client, names = server.client, [f"m{number:03}" for number in range(200)]
    labels = [f"{i:01000}" for i in range(100)]  # 20 MB in all, which no socket's buffers hold
    document = {"weight": [[1]] * len(labels), "labels": labels}
    for name in names:
        client.put(f"/v1/models/{name}", document).ok(201)
    response = start_reading(server, b"/v1/models")
    for name in ["a-before", "z-after"]:
        client.put(f"/v1/models/{name}", document).ok(201)
    for name in reversed(names[:-1]):  # towards the listing, which may still be filling buffers
        client.delete(f"/v1/models/{name}").ok(204)
    models = json.loads(response.read())["models"]
    sent_early = len(models) - 2
    assert 0 < sent_early < len(names) - 1
    assert [model["name"] for model in models] == [*names[:sent_early], names[-1], "z-after"]
    assert all(model["labels"] == labels for model in models)
    left = sum(model["bytes"] for model in client.get("/v1/models").json()["models"])
    assert scrape(client)['q8d_memory_used_bytes{budget="model"}'] == left


def test_scrapes_answer_while_others_are_unread_and_memory_is_full(start_server):
    server = start_server("--max-request-memory", "128K")
    add_used_models(server.client, [f"{number:0128}" for number in range(700)])
    expected = by_model(server.client.get("/metrics").body)
    readers = [start_reading(server, b"/metrics") for _ in range(8)]
    # Half a request holds the memory that a compressor would need.
    head = b"POST /v1/ops/relu HTTP/1.1\r\nHost: localhost\r\nContent-Length: 70000\r\n\r\n"
    server.dial(head + b" " * 60_000)
    wait_until(lambda: scrape(server.client)['q8d_memory_used_bytes{budget="request"}'] > 70_000)
    reply = server.client.get("/metrics", headers=GZIP).ok()
    assert "Content-Encoding" not in reply.headers
    assert by_model(reply.body) == expected
    assert by_model(readers[0].read()) == expected
    for reader in readers:
        reader.close()
    wait_until(lambda: scrape(server.client)["q8d_requests_in_flight"] == 2)
