"""Long calls are sliced, split and dropped, and a full server says so. Nothing here is timed."""

import select
import signal
import socket
import subprocess
from pathlib import Path

import numpy as np
import pytest

from client import npy_body, safetensors_body
from daemon import BINARY, PATIENCE, wait_until
from metrics import scrape
from samples import codes, floats

SMALL = np.ones((1, 8), np.float32)
ENDLESS_FLAGS = ("--isa", "scalar", "--max-call-work", "1e15")
# Up to --max-batch-rows a call runs as part of a batch, and past it as a job of its own.
ENDLESS_ROWS = pytest.mark.parametrize("rows", [64, 65])


def busy_ticks(process):
    """The CPU time of each thread."""
    files = Path(f"/proc/{process.pid}/task").glob("*/stat")
    return {file: int(file.read_text().rpartition(")")[2].split()[11]) for file in files}


def wait_for_work(server, threads=1):
    start = busy_ticks(server.process)

    def working():
        return sum(ticks - start[t] > 2 for t, ticks in busy_ticks(server.process).items())

    wait_until(lambda: working() >= threads)


def endless_model(**constants):
    """A billion multiply-adds for each value of `x`: more than any test waits for."""
    rng = np.random.default_rng(0)
    tensors = {"widen": floats(rng, 2048, 1), "square": codes(rng, "int8", 2048, 2048)}
    steps = [{"op": "linear", "input": "x", "weight": "widen"}]
    steps += [{"op": "linear", "weight": "square"}] * 250
    return safetensors_body(tensors | constants, steps=steps)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    (folder / "endless.safetensors").write_bytes(endless_model())
    np.save(folder / "small.npy", np.ones((2, 8), np.float32))
    return folder


@pytest.fixture
def start(start_server, models):
    return lambda *flags: start_server("--models", models, *ENDLESS_FLAGS, *flags)


def begin_endless_call(server, rows=65):
    client = server.connect()
    client.send("POST", "/v1/models/endless/infer", np.ones((rows, 32, 1), np.int8))
    wait_for_work(server)
    return client


def wait_for_queue(server, depth):
    wait_until(lambda: scrape(server.client)["q8d_queue_depth"] == depth)


def has_reply(client):
    return bool(select.select([client.connection.sock], [], [], 0)[0])


def call_small(server):
    return server.client.post("/v1/models/small/infer", SMALL)


def assert_full(reply, flag):
    reply.error(429, "overloaded", flag)
    assert int(reply.headers["Retry-After"]) > 0


def assert_healthy(server):
    for path in ("/v2/health/live", "/v2/health/ready", "/metrics"):
        server.client.get(path).ok()


@pytest.mark.parametrize("format", ["json", "safetensors"])
def test_a_large_call_gives_the_same_bytes_on_any_number_of_threads(start_server, rng, format):
    tensors = {"a.weight": floats(rng, 1031, 517), "b.weight": floats(rng, 263, 1031)}
    body = {"input": floats(rng, 301, 517)}
    body = safetensors_body(body) if format == "safetensors" else body
    replies = set()
    for threads in (1, 2, 5):
        client = start_server("--threads", threads).client
        client.put("/v1/models/m", safetensors_body(tensors), layers="a,gelu,b,softmax").ok(201)
        replies.add(client.post("/v1/models/m/infer", body).ok().body)
    assert len(replies) == 1


def test_a_large_call_uses_several_threads(start):
    server = start("--threads", 3)
    begin_endless_call(server)
    wait_for_work(server, threads=3)


@ENDLESS_ROWS
@pytest.mark.parametrize("threads", [1, 2])
def test_other_work_passes_long_calls(start, rng, threads, rows):
    server = start("--threads", threads)
    long_clients = [begin_endless_call(server, rows) for _ in range(3)]
    for _ in range(5):
        assert call_small(server).output().tolist() == [[8, 8]]
    assert server.client.op("relu", input=[-1, 2]).tolist() == [0, 2]
    server.client.put("/v1/models/new", floats(rng, 512, 512)).ok(201)
    assert not any(map(has_reply, long_clients))


@ENDLESS_ROWS
def test_work_is_dropped_when_its_client_has_gone(start, rows):
    server = start("--threads", 1, "--max-queue", 0)
    client = begin_endless_call(server, rows)
    assert_full(call_small(server), "--max-queue")
    client.close()
    wait_until(lambda: call_small(server).status == 200)


@ENDLESS_ROWS
def test_work_is_dropped_when_its_time_is_up(start, rows):
    server = start("--threads", 1, "--max-queue", 0, "--request-timeout", "1s")
    client = server.connect()
    with pytest.raises(ConnectionError):
        client.post("/v1/models/endless/infer", np.ones((rows, 32, 1), np.int8))
    wait_until(lambda: call_small(server).status == 200)


def test_preparing_an_upload_is_a_long_call_like_any_other(start):
    server = start("--threads", 1, "--max-queue", 1)
    uploader = server.connect()
    uploader.send("PUT", "/v1/models/folded", endless_model(x=np.ones((2048, 1), np.float32)))
    wait_for_work(server)
    call_small(server).ok()
    assert not has_reply(uploader)
    begin_endless_call(server)
    wait_for_queue(server, 1)
    assert_full(call_small(server), "--max-queue")
    uploader.close()
    wait_until(lambda: call_small(server).status == 200)
    server.client.get("/v1/models/folded").error(404, "not_found")


def write_endless_file(folder):
    (folder / "folded.safetensors").write_bytes(endless_model(x=np.ones((2048, 1), np.float32)))


def test_a_load_is_dropped_when_its_client_has_gone(start, tmp_path):
    server = start("--models", tmp_path)
    write_endless_file(tmp_path)
    loader = server.connect()
    loader.send("POST", "/v2/repository/models/folded/load", None)
    wait_for_work(server)
    loader.close()
    server.client.put("/v1/models/new", SMALL).ok(201)


def test_a_rescan_does_not_hold_up_the_exit(start, tmp_path):
    server = start("--models", tmp_path)
    write_endless_file(tmp_path)
    server.process.send_signal(signal.SIGHUP)
    wait_for_work(server)
    server.stop()
    assert "error" not in server.stderr


def test_start_up_can_be_interrupted(tmp_path):
    write_endless_file(tmp_path)
    command = [BINARY, "serve", "--port", "0", "--models", tmp_path, *ENDLESS_FLAGS]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_until(lambda: sum(busy_ticks(process).values()) > 20)
            process.send_signal(signal.SIGINT)
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()
        assert "listening" not in process.stderr.read()


def test_a_call_that_waits_for_a_batch_is_dropped_too(start):
    server = start("--threads", 1, "--max-queue", 1)
    running, waiting = (begin_endless_call(server, 64) for _ in range(2))
    assert_full(call_small(server), "--max-queue")
    waiting.close()
    wait_until(lambda: call_small(server).status == 200)
    assert not has_reply(running)


def test_a_full_queue_refuses_work_but_not_health(start):
    server = start("--threads", 1, "--max-queue", 2)
    for _ in range(2):
        begin_endless_call(server)
    call_small(server).ok()
    begin_endless_call(server)
    wait_for_queue(server, 2)
    assert_full(call_small(server), "--max-queue")
    assert_full(server.client.try_op("relu", input=[1]), "--max-queue")
    assert_full(server.client.put("/v1/models/new", SMALL), "--max-queue")
    assert_healthy(server)


def test_every_request_of_a_storm_gets_its_refusal(start):
    server = start("--threads", 1, "--max-queue", 0)
    begin_endless_call(server)
    clients = [server.connect() for _ in range(300)]
    for client in clients:
        client.send("POST", "/v1/models/small/infer", SMALL)
    for client in clients[-20:]:
        client.close()
    assert_healthy(server)
    for client in clients[:-20]:
        assert_full(client.receive(), "--max-queue")
    assert_full(clients[-21].post("/v1/models/small/infer", SMALL), "--max-queue")


def test_full_request_memory_refuses_work_but_not_health(start_server):
    server = start_server("--max-request-memory", "8M")
    body = npy_body(np.zeros(5 << 18, np.float32))

    def call():
        return server.client.post("/v1/ops/maxabsolute", body)

    call().ok()
    with socket.create_connection((server.host, server.port)) as slow:
        head = f"POST /v1/run HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
        slow.sendall(head.encode() + body[:-1])
        wait_until(lambda: call().status != 200)
        assert_full(call(), "--max-request-memory")
        assert_healthy(server)
    wait_until(lambda: call().status == 200)
