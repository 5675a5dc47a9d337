"""HTTP itself: routes, framing, and the limits on bodies."""

import http.client
import socket
import subprocess

import numpy as np
import pytest

from client import Reply, json_body, npy_body
from daemon import usable_isas

SUM = b'{"inputs": [[1], [2]]}'


def exchange(server, request: bytes) -> Reply:
    with socket.create_connection((server.host, server.port), timeout=30) as connection:
        connection.sendall(request)
        response = http.client.HTTPResponse(connection)
        response.begin()
        return Reply(response.status, response.headers, response.read())


def post_sum(*headers: bytes, body=b"") -> bytes:
    return b"\r\n".join([b"POST /v1/ops/sum HTTP/1.1", b"Host: localhost", *headers, b"", body])


def chunked(body, size):
    chunks = [body[at : at + size] for at in range(0, len(body), size)] + [b""]
    return b"".join(b"%x\r\n%s\r\n" % (len(chunk), chunk) for chunk in chunks)


def test_the_root_names_the_server_and_its_links_work(client):
    root = client.get("/").json()
    assert (root["name"], root["isa"]) == ("q8d", usable_isas()[-1])
    for link in root["links"].values():
        client.get(link).ok()


def test_health(client):
    assert client.get("/v2/health/live").json()["live"] is True
    assert client.get("/v2/health/ready").json()["ready"] is True
    assert client.request("HEAD", "/v2/health/ready").ok().body == b""


def test_unknown_routes_and_methods(client):
    client.get("/v1/model").error(404, "not_found", "/v1/model")
    client.post("/v1/ops/summ", SUM).error(404, "not_found", "summ")
    client.post("/v1/models/absent/infer", SUM).error(404, "not_found", "absent")
    client.get("/v1/models", limit=1).error(400, "unknown_argument", "limit")
    reply = client.post("/v1/models/a", SUM)
    reply.error(405, "method_not_allowed", "PUT")
    assert reply.headers["Allow"] == "GET, HEAD, PUT, DELETE"


def test_errors_keep_the_connection(client):
    client.get("/").ok()
    before = client.connection.sock.getsockname()
    assert client.post("/nowhere", SUM).status == 404
    assert client.post("/v1/ops/sum", SUM[:-1]).status == 400
    client.post("/v1/ops/sum", SUM).ok()
    assert client.connection.sock.getsockname() == before


def test_text_from_clients_stays_text(server):
    for path in (b"/v1/models/a%00b", b"/v1/models/%ff", b"/v1/models/%2", b'/\xff"\\'):
        reply = exchange(server, b"GET %s HTTP/1.1\r\nHost: localhost\r\n\r\n" % path)
        assert reply.status in (400, 404)
        assert reply.json()["error"]


@pytest.mark.parametrize("size", [1, 1000, 100_000])
def test_chunked_bodies(server, size):
    x = np.arange(3 * min(size * 100, 100_000), dtype=np.float32).reshape(3, -1)
    request = post_sum(b"Transfer-Encoding: chunked", body=chunked(npy_body(x), size))
    assert (exchange(server, request).output() == x.sum(0)).all()


@pytest.mark.parametrize(
    ("headers", "status", "code"),
    [
        ([b"Content-Length: 22", b"Content-Length: 23"], 400, "malformed"),
        ([b"Content-Length: 22", b"Transfer-Encoding: chunked"], 400, "malformed"),
        ([b"Content-Length: 22", b"Content-Encoding: br"], 415, "unsupported_encoding"),
        ([b"Content-Length: 99999999999"], 413, "too_large"),
        ([b"Content-Length: 99999999999", b"Expect: 100-continue"], 413, "too_large"),
    ],
)
def test_bad_framing(server, headers, status, code):
    exchange(server, post_sum(*headers, body=SUM)).error(status, code)


def test_an_unknown_transfer_encoding(server):
    reply = exchange(server, post_sum(b"Transfer-Encoding: gzip", body=SUM))
    version = subprocess.check_output(["pkg-config", "--modversion", "libmicrohttpd"], text=True)
    if version.startswith("0."):
        reply.error(415, "unsupported_encoding")
    else:  # the library refuses it before q8d sees it
        assert reply.status == 400
        assert b"Transfer-Encoding" in reply.body


@pytest.mark.parametrize("start", ["http://localhost:8000", "HTTPS://q8d.example", "http://[::1]"])
def test_the_target_may_be_a_whole_url(client, start):
    for path in ("", "/", "?"):
        assert client.get(start + path).json()["name"] == "q8d"
    reply = client.post(f"{start}/v1/ops/sum?format=npy", SUM)
    assert reply.body.startswith(b"\x93NUMPY")
    assert reply.output().tolist() == [3]
    assert start not in client.get(f"{start}/absent").error(404, "not_found", "route /absent")


@pytest.mark.parametrize("host", [b"", b":80", b"localhost:secret@q8d.example"])
def test_a_url_needs_a_host_and_no_user(server, host):
    reply = exchange(server, b"GET http://%s/ HTTP/1.1\r\nHost: localhost\r\n\r\n" % host)
    assert "secret" not in reply.error(400, "malformed", "host")


@pytest.mark.parametrize(
    "headers",
    [
        [b"Cookie: a=" + b"x" * 17_000],
        [b"Cookie: a=" + b"x" * 31_000],
        [b"cookie: " + b"; ".join(b"c%04d=v" % i for i in range(3400))],
        [b"Authorization: Bearer " + b"x" * 31_000],
        [b"X-%03d: %s" % (i, b"x" * 240) for i in range(100)],
    ],
    ids=["cookie", "longest-cookie", "many-cookies", "token", "many-headers"],
)
def test_headers_within_the_limit(server, headers):
    request = post_sum(*headers, b"Content-Length: 22", body=SUM)
    assert len(request) - len(SUM) + 64 * (len(headers) + 2) <= 31 << 10
    assert exchange(server, request).output().tolist() == [3]


def test_headers_past_the_limit(server):
    assert exchange(server, post_sum(b"Cookie: a=" + b"x" * (32 << 10))).status == 431
    assert exchange(server, b"GET /%s HTTP/1.1\r\n" % (b"x" * (32 << 10))).status == 414


@pytest.mark.parametrize("query", [b"", b"?", b"?a", b"?a=1&b"])
def test_a_long_target_without_headers(server, query):
    """libmicrohttpd 1.0 then moves what follows to where it takes the last header to end."""
    for length in range(28_000, 31_700, 100):
        request = b"GET /%s%s HTTP/1.0\r\n\r\nmore" % (b"x" * length, query)
        assert exchange(server, request).status == 404


def test_a_client_that_leaves_mid_body_harms_nobody(server, client):
    with socket.create_connection((server.host, server.port)) as connection:
        connection.sendall(post_sum(b"Content-Length: 1000000", body=b"[" * 50_000))
    client.post("/v1/ops/sum", SUM).ok()


def test_each_kind_of_body_has_its_limit(start_server):
    server = start_server("--max-json", "1K", "--max-body", "100KiB", "--max-upload", "1M")
    client = server.client

    def matrix(kibibytes):
        return np.ones((kibibytes, 256), np.float32)

    client.post("/v1/ops/sum", SUM.ljust(1024)).ok()
    client.post("/v1/ops/sum", SUM.ljust(1025)).error(413, "too_large", "--max-json")
    client.put("/v1/models/m", json_body({"weight": matrix(50)})).error(
        413, "too_large", "--max-json"
    )
    client.post("/v1/ops/sum", matrix(99)).ok()
    client.put("/v1/models/m", matrix(1000)).ok(201)
    # This client sends all of a body before it reads, and must still get the status.
    client.post("/v1/ops/sum", matrix(30_000)).error(413, "too_large", "--max-body")
    client.put("/v1/models/m", matrix(1024)).error(413, "too_large", "--max-upload")
    too_long = post_sum(b"Transfer-Encoding: chunked", body=chunked(npy_body(matrix(300)), 5000))
    exchange(server, too_long).error(413, "too_large", "--max-body")
    client.post("/v1/ops/sum", SUM).ok()
