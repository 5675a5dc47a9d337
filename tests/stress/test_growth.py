"""Ten times the size takes about ten times the time and memory, not a hundred."""

import numpy as np
import pytest

from client import json_body, npy_body, npz_body, safetensors_body
from daemon import Server
from rig import IS_FULL, IS_SANITIZED, MIB, cpu_seconds, peak_resident, report, resident, size


def values(count):
    return np.resize(np.random.default_rng(0).standard_normal(9973, np.float32), count)


def matrix(count):
    return values(count).reshape(-1, 1000)


def many_tensors(count):
    return {f"layer{i}.weight": np.ones((2, 2), np.float32) for i in range(count)}


def chain(count):
    """Each step has weights of its own."""
    tensors = {f"w{i}": values(10_000).reshape(100, 100) for i in range(count)}
    steps = [{"op": "linear", "weight": name} for name in tensors]
    return safetensors_body(tensors, steps=steps)


def wide_sums(count):
    return {"tensors": {"x": [1]}, "steps": [{"op": "sum", "inputs": ["x"] * 1000}] * count}


def literal_sums(count):
    return {"steps": [{"op": "sum", "inputs": ["x", *[{"data": [1]}] * 200]}] * count}


def labelled(count):
    return {"weight": [[1]] * count, "labels": [f"label {i}" for i in range(count)]}


def chunks(body):
    return [body[at : at + 65536] for at in range(0, len(body), 65536)]


RELU, MODEL = ("POST", "/v1/ops/relu"), ("PUT", "/v1/models/m")

# The request, its smaller size in a full run, and its body for a size.
CASES = {
    "json-body": (RELU, 200_000, lambda n: json_body({"input": values(n)})),
    "npy-body": (RELU, 5_000_000, lambda n: npy_body(values(n))),
    "chunked-body": (RELU, 5_000_000, lambda n: chunks(npy_body(values(n)))),
    "weights": (MODEL, 10_000_000, lambda n: npy_body(matrix(n))),
    "json-weights": (MODEL, 200_000, lambda n: json_body({"weight": matrix(n)})),
    "tensors": (MODEL, 10_000, lambda n: safetensors_body(many_tensors(n))),
    "json-tensors": (MODEL, 10_000, lambda n: json_body(many_tensors(n))),
    "npz-tensors": (MODEL, 5_000, lambda n: npz_body(many_tensors(n), np.savez)),
    "labels": (MODEL, 50_000, lambda n: json_body(labelled(n))),
    "steps": (MODEL, 25, chain),
    "steps-with-many-inputs": (("POST", "/v1/run"), 25, lambda n: json_body(wide_sums(n))),
    "steps-with-many-literals": (MODEL, 25, lambda n: json_body(literal_sums(n))),
}


def cost(request, body, folder):
    """The CPU seconds and the bytes that a fresh server needs; the least of a few tries."""
    costs = []
    for attempt in range(size(1, 3)):
        with Server("--threads", 1, "--state-dir", folder / str(attempt)) as server:
            server.client.post("/v1/ops/relu", {"input": 1}).ok()
            cpu, memory = cpu_seconds(server), resident(server)
            server.client.connection.request(*request, body)
            reply = server.client.receive()
            assert reply.status < 300, reply
            costs.append((cpu_seconds(server) - cpu, peak_resident(server) - memory))
    return np.min(costs, 0)


@pytest.mark.parametrize("name", CASES)
def test_ten_times_the_size(tmp_path, name):
    request, count, make_body = CASES[name]
    count = size(max(count // 20, 5), count)
    (seconds, memory), (more_seconds, more_memory) = (
        cost(request, make_body(n), tmp_path / str(n)) for n in (count, 10 * count)
    )
    report(
        f"{count} -> {10 * count}: {1000 * seconds:.1f} -> {1000 * more_seconds:.1f} ms "
        f"({more_seconds / seconds:.1f}x), {memory / MIB:.1f} -> {more_memory / MIB:.1f} MiB"
    )
    assert more_seconds < (20 * seconds if IS_FULL else 40 * seconds + 0.2)
    assert IS_SANITIZED or more_memory < 12 * memory + 8 * MIB
