"""Starts each server of the comparison on loopback, and says how to call it."""

import json
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import wrk
from layers import Floats, Layer
from processes import Server, free_port, running
from wrk import LoadError, Request

PEERS = Path(__file__).with_name("peers")


@contextmanager
def q8d(cpu: int | None, layers: Sequence[Layer], *flags: str) -> Iterator[Server]:
    port = free_port()
    binary = Path(os.environ["Q8D_BINARY"]).resolve()
    command = wrk.pinned(cpu, [binary, "serve", f"--port={port}", *flags])
    with running(command, port, "/v2/health/ready", {}) as server:
        for layer in layers:
            upload(server, layer)
        yield server


def upload(server: Server, layer: Layer) -> None:
    Request(f"{server.url}/v1/models/{layer.name}{layer.query()}", layer.to_npz()).send("PUT")


@contextmanager
def _python_peer(layer: Layer) -> Iterator[tuple[Path, dict[str, str]]]:
    """A folder with the layer's ONNX model, and the environment that leads a peer to it."""
    with tempfile.TemporaryDirectory(prefix="q8d-load-") as name:
        model = layer.write_onnx(Path(name))
        yield Path(name), {"MODEL_FILE": str(model), "PYTHONPATH": str(PEERS)}


def _program(peer: str, name: str) -> str:
    return str(Path(os.environ["Q8D_LOAD_VENVS"], peer, "bin", name))


def _pin(server: Server, cpu: int) -> Server:
    """Peers are pinned once they run, because ONNX Runtime does not use AMX if loaded pinned."""
    for thread in Path(f"/proc/{server.pid}/task").iterdir():
        os.sched_setaffinity(int(thread.name), {cpu})
    return server


@contextmanager
def fastapi(cpu: int, layer: Layer) -> Iterator[Server]:
    port = free_port()
    flags = [f"--port={port}", "--loop=uvloop", "--http=httptools", "--no-access-log"]
    command = [_program("fastapi", "uvicorn"), "fastapi_app:app", *flags]
    with _python_peer(layer) as (_, settings), running(command, port, "/docs", settings) as server:
        yield _pin(server, cpu)


@contextmanager
def mlserver(cpu: int, layer: Layer) -> Iterator[Server]:
    """Without its worker processes, logs, metrics and compression, which only cost on one core."""
    port = free_port()
    files = {
        "settings.json": {
            "host": "127.0.0.1",
            "http_port": port,
            "grpc_port": free_port(),
            "parallel_workers": 0,
            "debug": False,
            "metrics_endpoint": None,
            "gzip_enabled": False,
        },
        "model-settings.json": {"name": "layer", "implementation": "mlserver_runtime.Runtime"},
    }
    with _python_peer(layer) as (folder, settings):
        for name, content in files.items():
            (folder / name).write_text(json.dumps(content))
        command = [_program("mlserver", "mlserver"), "start", str(folder)]
        with running(command, port, "/v2/models/layer/ready", settings) as server:
            yield _pin(server, cpu)


@contextmanager
def nginx(cpu: int, reply_bytes: int) -> Iterator[Server]:
    """Answers every request with that many bytes from its configuration."""
    port = free_port()
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    configuration = f"""
        daemon off; master_process off; pid nginx.pid; events {{}}
        http {{
            access_log off; keepalive_requests 1000000000;
            {" ".join(f"{kind}_temp_path {kind};" for kind in kinds)}
            server {{ listen 127.0.0.1:{port}; return 200 "{"x" * reply_bytes}"; }}
        }}"""
    with tempfile.TemporaryDirectory(prefix="q8d-load-") as folder:
        Path(folder, "nginx.conf").write_text(configuration)
        command = wrk.pinned(cpu, ["nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"])
        with running(command, port, "/", {}) as server:
            yield server


# Each of these makes a request, and first checks that the server's reply to it is right.


def _checked(
    request: Request, layer: Layer, rows: Floats, decode: Callable[[bytes], object]
) -> Request:
    layer.check(request.url, rows, np.asarray(decode(request.send()), np.float32))
    return request


def binary_request(url: str, layer: Layer, rows: int = 1) -> Request:
    data = layer.sample(rows)
    request = Request(url, data.tobytes(), wrk.BINARY)
    return _checked(request, layer, data, lambda reply: np.frombuffer(reply, np.float32))


def json_request(url: str, layer: Layer, rows: int = 1) -> Request:
    def decode(reply: bytes) -> object:
        output = json.loads(reply)["output"]
        return output["data"] if isinstance(output, dict) else output

    data = layer.sample(rows)
    body = f'{{"input":{wrk.json_numbers(data.ravel().tolist(), data.shape)}}}'
    return _checked(Request(url, body.encode(), wrk.JSON), layer, data, decode)


def q8d_binary(server: Server, layer: Layer, rows: int = 1) -> Request:
    return binary_request(f"{server.url}/v1/models/{layer.name}/tensor?dtype=float32", layer, rows)


def q8d_json(server: Server, layer: Layer, rows: int = 1) -> Request:
    return json_request(f"{server.url}/v1/models/{layer.name}/infer", layer, rows)


def mlserver_json(server: Server, layer: Layer) -> Request:
    data = layer.sample(1)
    numbers = wrk.json_numbers(data.ravel().tolist(), [data.size])
    tensor = f'{{"name":"input","shape":{list(data.shape)},"datatype":"FP32","data":{numbers}}}'
    body = f'{{"inputs":[{tensor}]}}'.encode()
    request = Request(f"{server.url}/v2/models/layer/infer", body, wrk.JSON)
    return _checked(request, layer, data, lambda reply: json.loads(reply)["outputs"][0]["data"])


def nginx_binary(server: Server, layer: Layer) -> Request:
    request = Request(f"{server.url}/", layer.sample(1).tobytes(), wrk.BINARY)
    if len(request.send()) != layer.reply_bytes:
        raise LoadError(f"nginx did not reply with {layer.reply_bytes} bytes")
    return request
