"""The commands, their flags and variables, and starting and stopping."""

import json
import os
import signal
import socket

import numpy as np
import pytest

from client import npy_body, safetensors_body
from daemon import run_q8d, tls_settings, usable_isas

COMMANDS = ["serve", "info", "health", "convert"]


@pytest.mark.parametrize("command", [[], *([name] for name in COMMANDS)])
def test_help_and_version(command):
    for flag, expected in (("--help", "Usage: q8d"), ("--version", "q8d 0.")):
        result = run_q8d(*command, flag)
        assert result.returncode == 0
        assert result.stdout.startswith(expected)


def test_a_mistyped_variable_and_an_empty_directory_get_warnings(start_server, tmp_path):
    variables = {"Q8D_STATEDIR": "x", "Q8D_SERVICE_HOST": "x", "Q8D_MODELS": str(tmp_path)}
    server = start_server(env=variables)
    server.wait_for_log("warning: Q8D_STATEDIR is ignored.*--state-dir")
    server.wait_for_log("warning: --models holds no model")
    assert "SERVICE_HOST" not in server.stderr


@pytest.mark.parametrize(
    ("arguments", "mentions"),
    [
        (["srve"], ["srve"]),
        (["serve", "--prot", "1"], ["--prot", "--port"]),
        (["info", "--xml"], ["--xml"]),
        (["serve", "--port"], ["--port", "value"]),
        (["serve", "--port", "65536"], ["--port", "65535"]),
        (["serve", "--threads", "0"], ["--threads"]),
        (["serve", "--threads=1.5"], ["--threads", "whole"]),
        (["serve", "--max-body", "12 parsecs"], ["--max-body", "64M"]),
        (["serve", "--idle-timeout", "-1"], ["--idle-timeout"]),
        (["serve", "models"], ["models"]),
    ],
)
def test_a_mistake_on_the_command_line_is_named(arguments, mentions):
    result = run_q8d(*arguments)
    assert result.returncode == 2
    assert all(word in result.stderr for word in mentions), result.stderr


def test_info():
    info = json.loads(run_q8d("info", "--json").stdout)
    assert info["isas"][0] == "scalar"
    text = run_q8d("info").stdout
    assert all(word in text for word in (info["version"], info["cpu"], *info["isas"]))


def test_flags_win_over_variables(start_server):
    assert start_server(env={"Q8D_ISA": "scalar"}).client.get("/").json()["isa"] == "scalar"
    best = usable_isas()[-1]
    server = start_server("--isa", best, env={"Q8D_ISA": "nonsense", "Q8D_PORT": "nonsense"})
    assert server.client.get("/").json()["isa"] == best
    assert "Q8D_THREADS" in run_q8d("serve", env={"Q8D_THREADS": "many"}).stderr


def test_the_port_that_kubernetes_injects_is_ignored():
    result = run_q8d("serve", "--isa", "nonsense", env={"Q8D_PORT": "tcp://127.0.0.1:1"})
    assert result.returncode == 1
    assert "--isa" in result.stderr
    assert "scalar" in result.stderr


def test_a_port_in_use_is_named(server):
    result = run_q8d("serve", "--port", server.port)
    assert result.returncode == 1
    assert f"port {server.port}" in result.stderr


def test_health(server):
    assert run_q8d("health", server.url).returncode == 0
    assert run_q8d("health", env={"Q8D_PORT": str(server.port)}).returncode == 0
    assert run_q8d("health", f"{server.url}/absent").returncode == 1
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        assert run_q8d("health", "--timeout", "50ms", url).returncode == 1


def test_health_over_tls(start_server, server, tmp_path):
    settings = tls_settings(tmp_path)
    secure = start_server(env=settings)
    assert run_q8d("health", secure.url).returncode == 0
    assert run_q8d("health", env=settings | {"Q8D_PORT": str(secure.port)}).returncode == 0
    assert "the status is 404" in run_q8d("health", f"{secure.url}/absent").stderr
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for port in (server.port, silent.getsockname()[1]):
            result = run_q8d("health", "--timeout", "50ms", f"https://127.0.0.1:{port}")
            assert result.returncode == 1
            assert "no answer over TLS" in result.stderr


def test_models_from_files(start_server, tmp_path):
    weight = np.float32([[127, 0], [0, -127]])
    folder = tmp_path / "models"
    folder.mkdir()
    (folder / "a.npy").write_bytes(npy_body(weight))
    (folder / "b.v1.safetensors").write_bytes(safetensors_body({"w": weight}))
    (folder / "c.json").write_text(json.dumps({"weight": weight.tolist()}))
    np.savez(folder / "d.npz", coef_=weight)
    (tmp_path / "e.npy").write_bytes(npy_body(weight))
    (folder / "link.npy").symlink_to(tmp_path / "e.npy")
    skipped = {
        ".hidden.npy": "junk",
        "notes.txt": "junk",
        "config.json": '{"steps": 1000, "layers": 12}',
        "request.json": '{"input": [[1, 2]]}',
        "lines.json": '{"a": 1}\n{"a": 2}\n',
    }
    for name, text in skipped.items():
        (folder / name).write_text(text)
    os.mkfifo(folder / "pipe.npy")

    client = start_server(env={"Q8D_MODELS": f"{folder}:{tmp_path / 'e.npy'}"}).client
    names = [model["name"] for model in client.get("/v1/models").json()["models"]]
    assert names == ["a", "b.v1", "c", "d", "e", "link"]
    for name in names:
        reply = client.post(f"/v1/models/{name}/infer", {"input": [[127, 1]]})
        assert reply.output().tolist() == [[127 * 127, -127]]
    client.put("/v1/models/a", weight).error(409, "conflict", "--models")
    client.delete("/v1/models/a").error(409, "conflict", "--models")


@pytest.mark.parametrize(
    "files",
    [
        {"bad.safetensors": b"junk"},
        {"bad.json": b'{"weight": [[1, 2]'},
        {"bad name.json": b'{"weight": [[1]]}'},
        {"bad.json": b'{"weight": [[1]]}', "bad.npy": npy_body(np.ones((1, 1)))},
    ],
)
def test_a_model_that_cannot_be_loaded_stops_start_up(tmp_path, files):
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    result = run_q8d("serve", "--port", 0, "--models", tmp_path)
    assert result.returncode == 1
    assert all(name in result.stderr for name in files)
    assert "listening" not in result.stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_request_under_way_finishes_before_the_exit(start_server, number):
    server = start_server()
    body = b'{"inputs": [[1], [2]]}'
    head = b"POST /v1/ops/sum HTTP/1.1\r\nHost: localhost\r\n"
    head += b"Expect: 100-continue\r\nContent-Length: 22\r\n\r\n"
    with socket.create_connection((server.host, server.port), timeout=30) as connection:
        connection.sendall(head)
        assert connection.recv(100).startswith(b"HTTP/1.1 100")
        server.process.send_signal(number)
        server.wait_for_log("shutting down")
        connection.sendall(body)
        reply = connection.makefile("rb").read()
    assert reply.startswith(b"HTTP/1.1 200")
    assert b"Connection: close" in reply
    assert server.process.wait(30) == 0
