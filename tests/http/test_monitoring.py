"""/metrics, the statistics of /v2, the access log and X-Request-Id."""

import json
import re
import signal
import socket
import subprocess
import time

import numpy as np
import pytest

from daemon import PATIENCE, ROOT
from metrics import scrape
from open_inference import infer
from test_batching import send_together
from test_scheduling import ENDLESS_FLAGS, endless_model, wait_for_queue

WEIGHT = np.ones((2, 3), np.float32)
INFER = "/v1/models/{name}/infer"


def requests(model, method, route, status):
    labels = f'model="{model}",method="{method}",route="{route}",status="{status}"'
    return f"q8d_requests_total{{{labels}}}"


def wait_for(client, condition):
    deadline = time.monotonic() + PATIENCE
    while not condition(values := scrape(client)):
        assert time.monotonic() < deadline, values
        time.sleep(0.002)
    return values


@pytest.fixture
def used(start_server):
    """A client of a new server, whose model `m` has run 1 + 5 rows and refused one request."""
    client = start_server("--max-queue", 7, "--max-model-memory", "64M").client
    client.put("/v1/models/m", WEIGHT).ok(201)
    client.post("/v1/models/m/infer", np.float32([1, np.nan, 3])).ok()
    infer(client, "m", {"input": np.ones((5, 3), np.float32)}).ok()
    client.post("/v1/models/m/infer", np.ones(4)).error(400, "shape_mismatch")
    client.op("sum", inputs=[[1], [2]])
    return client


def test_promtool_accepts_the_metrics(used):
    reply = used.get("/metrics").ok()
    assert reply.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    result = subprocess.run(["promtool", "check", "metrics"], input=reply.body, capture_output=True)
    assert (result.returncode, result.stdout + result.stderr) == (0, b"")


def test_the_manual_lists_every_metric(used):
    served = re.findall(r"^# TYPE (\w+)", used.get("/metrics").body.decode(), re.MULTILINE)
    manual = (ROOT / "docs/monitoring.md").read_text()
    assert set(served) == set(re.findall(r"^\| `((?:q8d|process)_\w+)", manual, re.MULTILINE))


def test_what_the_metrics_count(used):
    values = scrape(used)
    root = used.get("/").json()
    size = used.get("/v1/models/m").json()["bytes"]
    expected = {
        requests("m", "PUT", "/v1/models/{name}", 201): 1,
        requests("m", "POST", INFER, 200): 1,
        requests("m", "POST", INFER, 400): 1,
        requests("m", "POST", "/v2/models/{name}/infer", 200): 1,
        requests("", "POST", "/v1/ops/{op}", 200): 1,
        'q8d_queue_duration_seconds_count{model="m"}': 2,
        'q8d_compute_duration_seconds_bucket{model="m",le="10"}': 2,
        'q8d_compute_duration_seconds_count{model=""}': 1,
        'q8d_batch_rows_bucket{model="m",le="1"}': 1,
        'q8d_batch_rows_bucket{model="m",le="4"}': 1,
        'q8d_batch_rows_bucket{model="m",le="8"}': 2,
        'q8d_batch_rows_sum{model="m"}': 6,
        'q8d_model_memory_bytes{model="m"}': size,
        'q8d_memory_used_bytes{budget="model"}': size,
        'q8d_memory_limit_bytes{budget="model"}': 64 << 20,
        "q8d_nonfinite_rows_total": 1,
        "q8d_queue_depth": 0,
        "q8d_queue_limit": 7,
        "q8d_connections": 1,
        "q8d_requests_in_flight": 1,
        f'q8d_build_info{{version="{root["version"]}",isa="{root["isa"]}"}}': 1,
    }
    assert {series: values.get(series) for series in expected} == expected
    assert values["process_resident_memory_bytes"] > 1 << 20
    assert abs(values["process_start_time_seconds"] - time.time()) < 60


def test_statistics_agree_with_the_metrics(used):
    used.put("/v1/models/unused", WEIGHT).ok(201)
    stats, unused = used.get("/v2/models/stats").ok().json()["model_stats"]
    assert used.get("/v2/models/unused/versions/1/stats").json() == {"model_stats": [unused]}
    assert (unused["last_inference"], unused["inference_count"]) == (0, 0)
    assert (stats["version"], stats["inference_count"], stats["execution_count"]) == ("1", 6, 2)
    assert abs(stats["last_inference"] / 1000 - time.time()) < 30
    times, values = stats["inference_stats"], scrape(used)
    families = {"success": "call", "queue": "queue", "compute_infer": "compute"}
    for name, family in families.items():
        assert times[name]["count"] == 2
        seconds = values[f'q8d_{family}_duration_seconds_sum{{model="m"}}']
        assert times[name]["ns"] == round(seconds * 1e9)
    assert times["success"]["ns"] > times["queue"]["ns"] + times["compute_infer"]["ns"] > 0
    assert times["fail"]["count"] == 1


def test_clients_cannot_invent_label_values(used):
    for i in range(20):
        used.post(f"/v1/models/odd{i}%22%0A/infer", WEIGHT).error(404, "not_found")
        used.get(f"/odd{i}").error(404, "not_found")
        used.request(f"ODD{i}", "/").error(405, "method_not_allowed")
    used.post("/v1/ops/m", {}).error(404, "not_found")
    values = scrape(used)
    assert not [series for series in values if "odd" in series.lower()]
    assert values[requests("", "POST", INFER, 404)] == 20
    assert values[requests("", "other", "other", 404)] == 20
    assert values[requests("", "other", "other", 405)] == 20
    assert values[requests("", "POST", "/v1/ops/{op}", 404)] == 1


def test_series_outlast_a_replacement_but_not_the_model(used):
    used.put("/v1/models/m", 2 * WEIGHT).ok()
    assert scrape(used)[requests("m", "POST", INFER, 200)] == 1
    used.delete("/v1/models/m").ok(204)
    assert not [series for series in scrape(used) if 'model="m"' in series]


def test_loads_are_counted_by_outcome(start_server, tmp_path):
    np.save(tmp_path / "good.npy", WEIGHT)
    (tmp_path / "config.json").write_text("{}")
    server = start_server("--models", tmp_path)
    (tmp_path / "bad.npy").write_bytes(b"\x93NUMPY")
    server.process.send_signal(signal.SIGHUP)
    server.wait_for_log("rescan finished")
    for body in [WEIGHT, WEIGHT, WEIGHT, b"{", b"{"]:
        server.client.put("/v1/models/m", body)
    values = scrape(server.client)
    assert [
        values[f'q8d_model_loads_total{{source="{source}",outcome="{outcome}"}}']
        for source in ["file", "upload"]
        for outcome in ["success", "failure"]
    ] == [1, 1, 3, 2]


def test_metrics_answer_while_the_queue_is_full(start_server):
    server = start_server("--threads", 1, "--max-queue", 1, *ENDLESS_FLAGS)
    server.client.put("/v1/models/short", WEIGHT).ok(201)
    calls = send_together(server, [("/v1/models/short/infer", WEIGHT, {})] * 2)
    assert [call.status for call in calls] == [200, 200]

    server.client.put("/v1/models/m", endless_model()).ok(201)
    rows = np.ones((100, 32, 1), np.float32)
    for _ in range(2):
        server.connect().send("POST", "/v1/models/m/infer", rows)
    wait_for_queue(server, 1)
    server.client.try_op("relu", input=[1]).error(429, "overloaded")
    assert scrape(server.client)['q8d_memory_used_bytes{budget="request"}'] > 2 * rows.nbytes


def test_a_request_that_is_abandoned_counts_as_499(start_server):
    server = start_server("--access-log")
    with socket.create_connection((server.host, server.port)) as connection:
        connection.sendall(b"POST /v1/run HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n{")
        wait_for(server.client, lambda values: values["q8d_requests_in_flight"] == 2)
    wait_for(server.client, lambda values: requests("", "POST", "/v1/run", 499) in values)
    server.wait_for_log("method=POST path=/v1/run status=499 ")


@pytest.mark.parametrize("path", ["/v2/health/live", "/absent"])
@pytest.mark.parametrize(
    ("sent", "is_echoed"),
    [
        ("f058ebd6-02f7", True),
        ("x" * 128, True),
        ("x" * 129, False),
        ("a\x1bb", False),
        ("é", False),
    ],
    ids=["usual", "longest", "too-long", "control", "not-ascii"],
)
def test_the_request_id_is_echoed_if_it_is_safe(client, path, sent, is_echoed):
    reply = client.get(path, headers={"X-Request-Id": sent})
    assert reply.headers["X-Request-Id"] == (sent if is_echoed else None)
    assert "X-Request-Id" not in client.get(path).headers


def test_there_is_no_access_log_by_default(client, server):
    client.get("/").ok()
    client.get("/").ok()
    assert "method=GET" not in server.stderr


def test_the_access_log_in_text(start_server):
    server = start_server("--access-log")
    server.client.get('/a"b', headers={"X-Request-Id": "1 status=200"})
    server.stop()
    (line,) = re.findall(r"^request .*", server.stderr, re.MULTILINE)
    assert re.sub(r"_ms=[\d.]+", "_ms=T", line) == (
        r'request client=127.0.0.1 method=GET path="/a\"b" status=404 code=not_found '
        'request_bytes=0 duration_ms=T request_id="1 status=200"'
    )


def test_the_access_log_in_json_has_no_key(start_server, tmp_path):
    key = "secret-0123456789abcdef"
    (tmp_path / "key").write_text(key)
    server = start_server(
        "--access-log", "--log-format", "json", "--api-key-file", tmp_path / "key"
    )
    client = server.connect({"Authorization": f"Bearer {key}"})
    client.put("/v1/models/m", WEIGHT).ok(201)
    body = b'{"input": [1, 2, 3]}'
    reply = client.post("/v1/models/m/infer", body, headers={"X-Request-Id": "r1"}).ok()
    server.client.get("/metrics", key=key).error(401, "unauthorized")
    server.stop()
    assert key not in server.stderr
    events = map(json.loads, server.stderr.splitlines())
    _, call, refusal = (event for event in events if event["message"] == "request")
    assert call.pop("duration_ms") >= call.pop("queue_ms") + call.pop("compute_ms") > 0
    assert call == {
        "time": call["time"],
        "level": "info",
        "message": "request",
        "client": "127.0.0.1",
        "method": "POST",
        "path": "/v1/models/m/infer",
        "status": 200,
        "model": "m",
        "request_bytes": len(body),
        "reply_bytes": len(reply.body),
        "request_id": "r1",
    }
    assert (refusal["path"], refusal["status"], refusal["code"]) == (
        "/metrics",
        401,
        "unauthorized",
    )
