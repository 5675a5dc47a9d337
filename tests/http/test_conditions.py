"""Conditional requests, Accept, Allow and Expect, as RFC 9110 has them."""

import http.client

import numpy as np
import pytest

from client import json_body, npy_body

ROW = np.int8([[1]])
V2_ROW = {"inputs": [{"name": "input", "datatype": "FP32", "shape": [1, 1], "data": [1]}]}
FILE = "?format=safetensors"


def model(number):
    return npy_body(np.int8([[number]]))


@pytest.fixture
def stored(client, model_name):
    """The path and the ETag of a model."""
    path = f"/v1/models/{model_name}"
    return path, client.put(path, model(1)).ok(201).headers["ETag"]


def message(method, path, *lines, body=b""):
    head = [f"{method} {path} HTTP/1.1", "Host: localhost", f"Content-Length: {len(body)}", *lines]
    return "\r\n".join([*head, "", ""]).encode() + body


def reply_to(server, request):
    response = http.client.HTTPResponse(server.dial(request))
    response.begin()
    response.read()
    return response


def test_a_put_that_only_creates(client, model_name):
    path, only_new = f"/v1/models/{model_name}", {"If-None-Match": "*"}
    tag = client.put(path, model(1), headers=only_new).ok(201).headers["ETag"]
    for condition in ["*", tag, f'"0", W/{tag}']:
        headers = {"If-None-Match": condition}
        client.put(path, model(2), headers=headers).error(412, "precondition_failed", "exists", tag)
        client.delete(path, headers=headers).error(412, "precondition_failed")
    assert client.get(path).json()["version"] == 1
    client.put(path, model(2), headers={"If-None-Match": '"0", "a,*,b"'}).ok()


def test_of_rival_creators_only_one_wins(start_server, tmp_path):
    server = start_server("--state-dir", tmp_path)
    rivals = [server.connect({"If-None-Match": "*"}) for _ in range(8)]
    with server.paused():
        for number, rival in enumerate(rivals):
            rival.send("PUT", "/v1/models/m", model(number))
    statuses = [rival.receive().status for rival in rivals]
    assert sorted(statuses) == [201] + [412] * 7
    assert server.client.post("/v1/models/m/infer", ROW).output().item() == statuses.index(201)


@pytest.mark.parametrize("route", ["/v1/models/{}", "/v1/models/{}" + FILE, "/v2/models/{}/config"])
@pytest.mark.parametrize("method", ["GET", "HEAD"])
def test_not_modified(server, client, stored, model_name, route, method):
    path = route.format(model_name)
    whole = client.get(path).ok()
    tag = whole.headers["ETag"]
    for condition in [tag, f"W/{tag}", f'"0", {tag}', "*"]:
        reply = client.request(method, path, headers={"If-None-Match": condition}).ok(304)
        assert reply.headers["ETag"] == tag
        assert reply.headers["Content-Length"] in (None, str(len(whole.body)))
    request = message(method, path, f"If-None-Match: {tag}", "Connection: close")
    with server.dial(request).makefile("rb") as stream:
        assert stream.read().split(b"\r\n\r\n", 1)[1] == b""
    client.put(stored[0], model(2)).ok()
    client.request(method, path, headers={"If-None-Match": tag}).ok()


def test_the_file_has_a_tag_of_its_own(client, stored):
    path, tag = stored
    assert tag == f'"{client.get(path).json()["checksum"]}"'
    file_tag = client.get(path + FILE).headers["ETag"]
    assert file_tag == tag[:-1] + '.safetensors"'
    client.get(path + FILE, headers={"If-None-Match": tag}).ok()
    client.get(path, headers={"If-None-Match": file_tag}).ok()
    client.get(path + FILE, headers={"If-Match": tag}).ok()
    client.put(path, model(2), headers={"If-Match": file_tag}).ok()
    client.put(path, model(3), headers={"If-Match": file_tag}).error(412, "precondition_failed")


def test_what_changes_under_one_checksum_is_always_sent(client, stored, model_name):
    path, tag = stored
    client.put(path, model(1)).ok()
    headers = {"If-None-Match": tag}
    assert client.get(f"/v2/models/{model_name}", headers=headers).ok().json()["versions"] == ["2"]
    assert "ETag" not in client.get(f"/v2/models/{model_name}/stats", headers=headers).ok().headers


@pytest.mark.parametrize(
    ("method", "route", "body"),
    [
        ("GET", "/v1/models/{}", None),
        ("GET", "/v1/models/{}" + FILE, None),
        ("GET", "/v2/models/{}", None),
        ("GET", "/v2/models/{}/ready", None),
        ("POST", "/v1/models/{}/infer", ROW),
        ("POST", "/v1/models/{}/tensor?dtype=int8", b"\x01"),
        ("POST", "/v2/models/{}/versions/1/infer", V2_ROW),
    ],
)
def test_if_match_pins_a_model(client, stored, model_name, method, route, body):
    _, tag = stored

    def send(condition, name=model_name):
        return client.request(method, route.format(name), body, headers={"If-Match": condition})

    for condition in [tag, tag.strip('"'), "*", f'"0" , {tag}']:
        send(condition).ok()
    for condition in ['"0"', f"W/{tag}", tag[:-1] + '0"', '"a,*,b"', ""]:
        send(condition).error(412, "precondition_failed", tag)
    send(tag, "absent").error(404, "not_found")


def test_conditions_on_several_lines(server, stored):
    path, tag = stored
    for name, method, status in [
        ("If-None-Match", "GET", 304),
        ("If-None-Match", "PUT", 412),
        ("If-Match", "PUT", 200),
    ]:
        for first, second in [('"0"', tag), (tag, '"0"')]:
            lines = f"{name}: {first}", f"{name.lower()}: {second}"
            assert reply_to(server, message(method, path, *lines, body=model(1))).status == status


@pytest.mark.parametrize(
    ("lines", "is_json"),
    [
        (["application/json"], True),
        (["application/json, text/plain, */*"], True),
        (["Application/JSON; charset=utf-8; q=0.5"], True),
        (["application/octet-stream;q=0.2, application/json;q=0.9"], True),
        (["application/octet-stream;q=0, */*"], True),
        (["text/html", "application/json"], True),
        (["*/*"], False),
        (["application/*"], False),
        (["application/json;q=0"], False),
        (["application/json ; Q=0.000, */*"], False),
        (["application/json;q=0.1, application/octet-stream"], False),
        (["application/json;q=0.5", "*/*;q=0.8"], False),
        (["application/json-seq"], False),
    ],
)
def test_accept(server, stored, lines, is_json):
    accepts = [f"Accept: {line}" for line in lines]
    reply = reply_to(server, message("POST", f"{stored[0]}/infer", *accepts, body=npy_body(ROW)))
    expected = "application/json" if is_json else "application/octet-stream"
    assert (reply.status, reply.headers["Content-Type"]) == (200, expected)


@pytest.mark.parametrize(
    ("path", "allowed"),
    [
        ("/v1/models/a", "GET, HEAD, PUT, DELETE"),
        ("/v2/models/stats", "GET, HEAD"),
        ("/v1/run", "POST"),
    ],
)
def test_allow(client, path, allowed):
    assert client.request("PATCH", path).ok(405).headers["Allow"] == allowed


@pytest.mark.parametrize(
    ("method", "route", "line", "status"),
    [
        ("POST", "/v1/models/absent/infer", "A: b", 404),
        ("POST", "/v1/models/absent/tensor", "A: b", 404),
        ("POST", "/v2/models/absent/infer", "A: b", 404),
        ("POST", "/v2/models/{}/versions/7/infer", "A: b", 404),
        ("POST", "/v1/ops/absent", "A: b", 404),
        ("POST", "/v1/models/{}/infer", 'If-Match: "0"', 412),
        ("PUT", "/v1/models/{}", "If-None-Match: *", 412),
        ("POST", "/v1/ops/relu", "A: b", 100),
    ],
)
def test_no_body_is_asked_for_in_vain(server, stored, model_name, method, route, line, status):
    request = message(method, route.format(model_name), "Expect: 100-continue", line, body=b"{}")
    with server.dial(request[:-2]).makefile("rb") as stream:
        assert int(stream.readline().split()[1]) == status


def test_a_call_runs_the_model_that_is_there_when_its_body_is(server, client, stored):
    path, body = stored[0], json_body({"input": ROW})
    request = message("POST", f"{path}/infer", "Expect: 100-continue", body=body)
    connection = server.dial(request[: -len(body)])
    assert connection.recv(100).startswith(b"HTTP/1.1 100")
    tag = client.put(path, model(2)).ok().headers["ETag"]
    connection.sendall(body)
    response = http.client.HTTPResponse(connection)
    response.begin()
    assert (response.status, response.headers["ETag"]) == (200, tag)
    response.close()
