"""Limits and timeouts. test_protocol.py has those on bodies, and test_scheduling.py the queue."""

import contextlib
import gzip
import select
import time

import numpy as np
import pytest

from client import npy_body, npz_body, safetensors_body
from daemon import BINARY, PATIENCE, ROOT, run_q8d, wait_until
from metrics import read_metrics, scrape

MIB = 1 << 20
LIVE = b"GET /v2/health/live HTTP/1.1\r\nHost: localhost\r\n\r\n"


def floats(mebibytes):
    return np.ones((int(mebibytes * 256), 1024), np.float32)


def post_head(length, path="/v1/ops/relu"):
    return f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n".encode()


def used(client, budget):
    return scrape(client)[f'q8d_memory_used_bytes{{budget="{budget}"}}']


def is_closed(connection):
    """Reads what has arrived, without waiting."""
    with contextlib.suppress(ConnectionResetError):
        while select.select([connection], [], [], 0)[0]:
            if not connection.recv(MIB):
                return True
        return False
    return True


def stop_reading(server, path, body=None):
    """A client whose reply is too large for the socket's buffers, and stays mostly unsent."""
    client = server.connect()
    client.send("GET" if body is None else "POST", path, body)
    assert select.select([client.connection.sock], [], [], PATIENCE)[0]
    return client


def test_the_manual_has_every_flag():
    words = run_q8d("serve", "--help").stdout.split()
    flags = [word.rstrip(":") for word in words if word.startswith("--")]
    manual = (ROOT / "docs/deployment.md").read_text()
    assert len(flags) > 20
    assert {flag for flag in flags if f"`{flag}`" not in manual} <= {"--help", "--version"}


# ---- One call ----


def test_call_memory_counts_the_reply(start_server):
    client = start_server("--max-call-memory", "4M").client
    client.post("/v1/ops/relu", floats(1)).ok()
    client.post("/v1/ops/relu", floats(1), format="json").error(
        413, "too_large", "--max-call-memory"
    )
    client.post("/v1/ops/relu", floats(2.1)).error(413, "too_large", "--max-call-memory")


def test_call_work_counts_an_empty_axis_as_one(start_server):
    client = start_server("--max-call-work", "1e6").client
    client.put("/v1/models/m", np.ones((100, 1000), np.int8)).ok(201)
    client.post("/v1/models/m/infer", np.ones((9, 1000), np.int8)).ok()
    for path, x in [
        ("/v1/models/m/infer", np.ones((10, 1000), np.int8)),
        ("/v1/ops/relu", np.ones((2_000_000, 0), np.float32)),
    ]:
        client.post(path, x).error(413, "too_large", "--max-call-work")


@pytest.mark.parametrize("limit", [("--max-call-memory", "256K"), ("--max-call-work", "1e5")])
def test_constant_steps_are_a_call_but_packing_is_not(start_server, limit):
    client = start_server(*limit).client
    client.put("/v1/models/m", floats(4)).ok(201)
    outer = {"op": "linear", "input": "x", "weight": "x"}
    body = safetensors_body({"x": np.ones((500, 1), np.int8)}, steps=[outer])
    client.put("/v1/models/m", body).error(413, "too_large", limit[0])


def test_inflated_bytes_count(start_server):
    client = start_server("--max-body", "1M", "--max-json", "1M", "--max-call-memory", "4M").client
    packed = {"Content-Encoding": "gzip"}
    client.post("/v1/ops/relu", gzip.compress(npy_body(floats(0.5))), headers=packed).ok()
    client.post("/v1/ops/relu", gzip.compress(npy_body(floats(2))), headers=packed).error(
        413, "too_large"
    )
    archive = npz_body({"input": floats(10)})
    client.post("/v1/ops/relu", archive).error(413, "too_large", "--max-call-memory")


@pytest.mark.parametrize(
    ("limit", "path", "body"),
    [
        (32, "/v1/ops/relu", lambda n: {"input": {"shape": [1] * n, "data": [1]}}),
        (64, "/v2/repository/index", lambda n: b'{"a":' * n + b"null" + b"}" * n),
        (256, "/v1/run", lambda n: {"steps": [{"op": "relu", "input": 1}] * n}),
        (1024, "/v1/ops/sum", lambda n: {"inputs": [{"data": 1}] * n}),
    ],
    ids=["rank", "depth", "steps", "inputs"],
)
def test_fixed_limits(client, limit, path, body):
    client.post(path, body(limit)).ok()
    reply = client.post(path, body(limit + 1))
    assert reply.status == 400
    assert str(limit) in reply.json()["error"]


@pytest.mark.parametrize("count", [10, 20_000])
def test_a_bad_value_in_a_constant_is_found_at_put(client, model_name, count):
    weight = np.ones(count, np.float32)
    weight[-1] = np.nan
    path = f"/v1/models/{model_name}"
    body = safetensors_body({"w": weight}, steps=[{"op": "layer_norm", "weight": "w"}])
    client.put(path, body).error(400, "invalid_argument", "step 1 (layer_norm): weight", "nan")
    tensors = {"w": np.ones((2, 2), np.float32), "i": np.arange(count, dtype=np.int32)}
    body = safetensors_body(tensors, steps=[{"op": "linear", "weight": "w", "indices": "i"}])
    client.put(path, body).error(400, "invalid_argument", "step 1 (linear): indices")


# ---- The budgets ----


def test_what_could_never_fit_is_too_large(start_server):
    server = start_server("--max-request-memory", "4M")
    server.client.post("/v1/ops/relu", floats(1)).ok()
    many_values = b'{"input": [' + b"{}," * 100_000 + b"{}]}"
    for body in (floats(3), floats(5), many_values):
        server.client.post("/v1/ops/relu", body).error(413, "too_large", "--max-request-memory")
    assert server.dial(post_head(5 * MIB)).recv(12) == b"HTTP/1.1 413"


@pytest.mark.parametrize("format", ["npy", "json"])
def test_a_lone_request_is_never_told_to_retry(start_server, format):
    client = start_server("--max-request-memory", "1M").client
    client.put("/v1/models/m", np.ones((1000, 200), np.int8)).ok(201)
    statuses = [
        client.post("/v1/models/m/infer", np.ones((rows, 200), np.int8), format=format).status
        for rows in range(1, 270)
    ]
    assert set(statuses) == {200, 413}


def test_a_call_with_scratch_for_one_worker_runs_on_one(start_server):
    client = start_server("--max-request-memory", "4M", "--threads", 3).client
    client.put("/v1/models/m", np.ones((64, 50_000), np.int8)).ok(201)
    for _ in range(10):
        reply = client.post("/v1/models/m/infer", np.ones((50, 50_000), np.int8))
        assert (reply.output() == 50_000).all()


def test_an_upload_takes_its_scratch_from_model_memory(start_server):
    client = start_server("--max-request-memory", "1M").client
    client.put("/v1/models/m", np.ones((2, 2_000_000), np.float32)).ok(201)


def test_an_unsent_reply_holds_its_memory(start_server):
    server = start_server("--max-request-memory", "64M")
    reader = stop_reading(server, "/v1/ops/relu", floats(24))
    reply = server.client.post("/v1/ops/relu", floats(24))
    reply.error(429, "overloaded", "--max-request-memory")
    assert reply.headers["Retry-After"] == "1"
    reader.receive().ok()
    wait_until(lambda: used(server.client, "request") < MIB)
    server.client.post("/v1/ops/relu", floats(24)).ok()


def test_unsent_listings_cannot_pile_up_and_leave_metrics_alone(start_server):
    server = start_server("--max-request-memory", "1M")
    model = {"weight": [[1]], "labels": ["x" * 45_000]}
    for number in range(200):  # for a listing that no socket's buffers hold
        server.client.put(f"/v1/models/m{number}", model).ok(201)
    readers = [stop_reading(server, "/v1/models") for _ in range(20)]
    server.client.get("/v1/models").error(429, "overloaded", "--max-request-memory")
    server.client.get("/v2/health/ready").ok()
    assert MIB < used(server.client, "request") < 2 * MIB
    for reader in readers:
        reader.close()
    wait_until(lambda: server.client.get("/v1/models").status == 200)


def test_announcing_a_body_reserves_little(start_server):
    server = start_server("--max-request-memory", "64M")
    for _ in range(20):
        server.dial(post_head(60 * MIB) + npy_body(floats(0.05)))
    wait_until(lambda: used(server.client, "request") > 20 * 0.05 * MIB)
    server.client.post("/v1/ops/relu", floats(8)).ok()
    assert used(server.client, "request") < 20 * MIB


def test_a_binary_upload_counts_as_model_memory(start_server):
    client = start_server("--max-request-memory", "1M", "--max-model-memory", "12M").client
    client.put("/v1/models/a", floats(8)).ok(201)
    assert 2 * MIB < used(client, "model") < 2.5 * MIB
    for name in "ab":
        client.put(f"/v1/models/{name}", floats(9)).error(507, "storage_full", "--max-model-memory")
    assert client.get("/v1/models/a").json()["version"] == 1
    client.delete("/v1/models/a").ok(204)
    client.put("/v1/models/b", floats(9)).ok(201)


def test_a_deleted_model_counts_while_it_is_in_use(start_server):
    server = start_server()
    server.client.put("/v1/models/m", np.ones((1024, 1024), np.int8)).ok(201)
    reader = stop_reading(server, "/v1/models/m/infer", np.ones((6000, 1024), np.int8))
    server.client.delete("/v1/models/m").ok(204)
    assert used(server.client, "model") > MIB
    assert (reader.receive().output() == 1024).all()
    wait_until(lambda: used(server.client, "model") == 0)


def test_models_that_do_not_fit_stop_start_up(tmp_path):
    np.save(tmp_path / "large.npy", floats(2))
    result = run_q8d("serve", "--port", 0, "--models", tmp_path, "--max-model-memory", "1M")
    assert result.returncode == 1
    assert "large.npy" in result.stderr
    assert "--max-model-memory" in result.stderr


# ---- Connections ----


def test_the_longest_idle_connection_makes_room(start_server):
    server = start_server("--max-connections", 3)
    clients = [server.connect() for _ in range(4)]
    for index in (0, 1, 2, 0, 3):
        clients[index].get("/").ok()
    sockets = [client.connection.sock for client in clients]
    wait_until(lambda: is_closed(sockets[1]))
    assert [is_closed(connection) for connection in sockets] == [False, True, False, False]


@pytest.mark.parametrize("burst", [3, 9, 25, 100])
def test_connections_that_made_room_do_not_count_as_open(start_server, burst):
    server = start_server("--max-connections", 3)
    scrape(server.client)
    before = server.descriptors
    scraper = server.connect()
    with server.paused():
        for _ in range(burst):
            server.dial()
        scraper.send("GET", "/metrics")
    assert read_metrics(scraper.receive())["q8d_connections"] == 3
    wait_until(lambda: server.descriptors == before + 2)


def test_a_client_that_does_not_read_makes_room_too(start_server):
    server = start_server("--max-connections", 1)
    stop_reading(server, "/v1/ops/relu", floats(24))

    def is_served():
        with contextlib.suppress(ConnectionError), contextlib.closing(server.dial(LIVE)) as probe:
            return probe.recv(12) == b"HTTP/1.1 200"

    wait_until(is_served)


def test_few_descriptors_lower_the_connection_limit(start_server):
    server = start_server(program=["prlimit", "--nofile=100", BINARY])
    assert "--max-connections is lowered" in server.stderr
    for _ in range(200):
        server.dial()
    server.client.put("/v1/models/m", {"weight": [[1]]}).ok(201)


@pytest.mark.parametrize(
    ("flag", "first", "again"),
    [
        ("--header-timeout", b"", b""),
        ("--header-timeout", b"GET /", b"x"),
        ("--header-timeout", LIVE + b"GET / HTTP/1.1\r\nX-Padding: ", b"x"),
        ("--idle-timeout", LIVE, b""),
        ("--idle-timeout", post_head(MIB), b""),
        ("--request-timeout", post_head(MIB), b" "),
    ],
    ids=["silence", "line", "headers", "kept-alive", "stalled-body", "trickling-body"],
)
def test_timeouts(start_server, flag, first, again):
    others = ["--header-timeout", 100, "--idle-timeout", 100, "--request-timeout", 100]
    server = start_server(*others, flag, "150ms")
    start = time.monotonic()
    connection = server.dial(first)

    def trickle():
        with contextlib.suppress(ConnectionError):
            connection.send(again)
        return is_closed(connection)

    wait_until(trickle)
    assert time.monotonic() - start > 0.1


def test_the_request_timeout_frees_an_unsent_reply(start_server):
    server = start_server("--request-timeout", "1s")
    server.dial(post_head(len(body := npy_body(floats(12)))) + body)
    wait_until(lambda: used(server.client, "request") < MIB)
