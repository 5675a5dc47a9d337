"""A request gives the same bytes on every instruction set and thread count, and in any batch."""

from contextlib import ExitStack

import numpy as np
import pytest

import reference
from client import assert_same, safetensors_body
from daemon import Server, usable_isas
from samples import EDGES, OUTPUTS, codes, floats


def wild(rng, *shape):
    """Floats of which the first row also holds the extremes, infinities and NaN."""
    x = floats(rng, *shape) * 3
    x.flat[: 3 * EDGES.size : 3] = EDGES
    return x


def scaled(rng, name, dtype, *shape, per_row=False):
    """The tensors by which a safetensors body holds one quantized tensor."""
    each = (shape[0], *[1] * (len(shape) - 1)) if per_row else ()
    return {
        name: codes(rng, dtype, *shape),
        f"{name}_scale": np.float32(rng.uniform(0.001, 0.02, each)),
        f"{name}_zero_point": codes(rng, dtype, *each),
    }


def float_layer(rng, rows=131, k=517, n=263):
    return {"input": wild(rng, rows, k), "weight": floats(rng, n, k), "bias": floats(rng, n)}


def integer_layer(rng):
    weight = scaled(rng, "weight", "int8", 263, 517, per_row=True)
    return scaled(rng, "input", "uint8", 131, 517) | weight


def image_layer(rng):
    return {"input": floats(rng, 3, 12, 41, 43), "weight": floats(rng, 34, 6, 3, 3)}


def terms(rng):
    return scaled(rng, "x1", "uint8", 601, 1003) | scaled(rng, "x2", "int8", 601, 1003)


def matrix(rng):
    return {"input": wild(rng, 601, 1003)}


# Operator, tensors and query. All are large enough to be split between threads, and odd in size.
CALLS = [
    *(("linear", layer, out) for layer in (float_layer, integer_layer) for out in OUTPUTS.values()),
    *(("linear", float_layer, {"activation": name}) for name in ["relu", *reference.SMOOTH]),
    ("linear", lambda rng: float_layer(rng, 2, 1031, 2053), {}),
    ("fully_connected", lambda rng: float_layer(rng) | {"input": floats(rng, 131, 517)}, {}),
    ("conv", image_layer, {"groups": 2, "padding": 1}),
    ("sum", terms, {}),
    ("sum", terms, {"out_type": "uint8", "out_scale": 0.02, "out_zero_point": 128}),
    ("sum", lambda rng: {"x1": wild(rng, 601, 1003), "x2": -wild(rng, 601, 1003)}, {}),
    *(("quantize", matrix, {"dtype": t, "scale": 0.03}) for t in ("int8", "uint8", "int32")),
    ("quantize", lambda rng: {"input": floats(rng, 601, 1003)}, {"dtype": "uint8", "axis": -1}),
    ("dequantize", lambda rng: scaled(rng, "input", "int8", 601, 1003, per_row=True), {}),
    ("maxabsolute", lambda rng: {"input": floats(rng, 601, 1003)}, {}),
    ("prepare_data", matrix, {"maxabs": 5}),
    ("top_k", matrix, {"k": 9}),
    *((op, matrix, {}) for op in ["relu", *reference.SMOOTH]),
    *((op, matrix, {}) for op in ["softmax", "l2_normalize", "layer_norm"]),
    *((op, matrix, {}) for op in ["exp", "log", "erf", "softplus", "elu", "silu", "log_softmax"]),
    ("divide", lambda rng: matrix(rng) | {"other": wild(rng, 1003)}, {}),
    *(("reduce", matrix, {"mode": m, "axis": axis}) for m in ("l2", "min") for axis in (0, 1)),
]


@pytest.fixture(scope="module")
def servers():
    """By instruction set and thread count."""
    with ExitStack() as stack:
        yield {
            (isa, threads): stack.enter_context(Server("--isa", isa, "--threads", threads))
            for isa in usable_isas()
            for threads in (1, 3)
        }


def test_each_server_runs_the_instruction_set_it_was_given(servers):
    for (isa, _), server in servers.items():
        assert server.client.get("/").json()["isa"] == isa


@pytest.mark.parametrize(("op", "tensors", "query"), CALLS, ids=[call[0] for call in CALLS])
def test_every_server_gives_the_same_bytes(servers, rng, op, tensors, query):
    body = safetensors_body(tensors(rng))
    replies = {
        setting: server.client.post(f"/v1/ops/{op}", body, **query).tensors()
        for setting, server in servers.items()
    }
    for setting, reply in replies.items():
        print(setting)  # shown on failure
        for name, expected in replies["scalar", 1].items():
            assert_same(reply[name], expected)


@pytest.mark.parametrize("rows", [1, 2, 5, 131])
def test_a_large_layer_equals_the_reference_in_any_batch(servers, rng, rows):
    layer = float_layer(rng)
    expected = reference.linear(**layer)[-rows:]
    body = safetensors_body(layer | {"input": layer["input"][-rows:]})
    for server in servers.values():
        assert_same(server.client.post("/v1/ops/linear", body).output(), expected)
