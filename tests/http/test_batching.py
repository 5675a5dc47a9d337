"""Requests that wait together run together, and no reply shows it."""

from contextlib import closing

import numpy as np
import pytest

import open_inference
from client import json_body, npy_body, npz_body, raw_body, safetensors_body
from daemon import Server
from metrics import scrape
from reference import Quantized
from samples import EDGES, codes, floats

WIDTH = 37
INT32_MAX = 2**31 - 1


def models(rng):
    def matrix(outputs=WIDTH):
        return floats(rng, outputs, WIDTH)

    layer = {"weight": matrix(21), "bias": floats(rng, 21)}
    return {
        "layer": layer | {"labels": [f"class {i}" for i in range(21)]},
        "twin": {"weight": matrix(21)},
        "mlp": {
            "tensors": {"a": matrix(), "b": matrix(11)},
            "steps": [
                {"op": "linear", "weight": "a", "activation": "gelu"},
                {"op": "layer_norm"},
                {"op": "quantize", "dtype": "uint8", "scale": 0.02, "zero_point": 128},
                {"op": "linear", "weight": "b"},
                {"op": "softmax"},
            ],
        },
        "pair": {
            "tensors": {"w": matrix()},
            "steps": [
                {"op": "linear", "input": "x", "weight": "w", "output": "h"},
                {"op": "sum", "inputs": ["h", "y"]},
            ],
            "outputs": ["h", "output"],
        },
        "scaled": {
            "tensors": {"w": matrix(), "mean": floats(rng, WIDTH)},
            "steps": [{"op": "standardize", "mean": "mean"}, {"op": "linear", "weight": "w"}],
        },
        "one_scale": {
            "tensors": {"w": matrix()},
            "steps": [{"op": "fully_connected", "weight": "w"}],
        },
        "chosen_scale": {"steps": [{"op": "quantize", "dtype": "int8"}]},
        "nearly_full": {"weight": np.ones((3, WIDTH), np.int8), "bias": [0, INT32_MAX - 200, 0]},
    }


@pytest.fixture(scope="module")
def merger():
    """With one thread, requests that arrive together form one batch."""
    with Server("--threads", 1) as server:
        for name, model in models(np.random.default_rng(0)).items():
            server.client.put(f"/v1/models/{name}", model).ok(201)
        yield server


def infer(model, body, **query):
    return f"/v1/models/{model}/infer", body, query


def runs_so_far(server):
    series = scrape(server.client).items()
    return sum(count for name, count in series if name.startswith("q8d_batch_rows_count"))


def send_together(server, requests):
    clients = [server.connect() for _ in requests]
    for client in clients:
        client.get("/v2/health/live").ok()
    with server.paused():
        for client, (path, body, options) in zip(clients, requests):
            client.send("POST", path, body, **options)
    replies = []
    for client in clients:
        with closing(client):
            replies.append(client.receive())
    return replies


def lasting_parts(reply):
    headers = {k: v for k, v in reply.headers.items() if k not in ("Date", "Server-Timing")}
    return reply.status, headers, reply.body


def compare(server, requests):
    """Asserts that each reply is what it is alone. Returns their statuses, and the runs made."""
    alone = [server.client.post(path, body, **options) for path, body, options in requests]
    before = runs_so_far(server)
    together = send_together(server, requests)
    assert [*map(lasting_parts, together)] == [*map(lasting_parts, alone)]
    return [reply.status for reply in together], runs_so_far(server) - before


def runs_for(server, requests):
    statuses, runs = compare(server, requests)
    assert set(statuses) == {200}
    return runs


def batches(rng, *row_counts):
    """Each is on a scale of its own, so that a scale shared between them would show."""
    return [floats(rng, rows, WIDTH) * np.float32(3**i) for i, rows in enumerate(row_counts)]


@pytest.mark.parametrize("model", ["layer", "mlp"])
def test_all_formats_share_one_run(merger, rng, model):
    x = batches(rng, 1, 3, 1, 7, 2, 1, 4, 2)
    v2_text, _ = open_inference.encode({"input": x[6]})
    v2_binary, v2_headers = open_inference.encode({"input": x[7]}, ["input"])
    requests = [
        infer(model, {"input": x[0].tolist()}),
        infer(model, {"input": x[1]}, format="safetensors"),
        infer(model, npy_body(x[2].astype(np.float16))),
        infer(model, npy_body(x[3]), format="json"),
        infer(model, safetensors_body({"input": x[4]})),
        (f"/v1/models/{model}/tensor", raw_body(x[5]), {"dtype": "float32"}),
        (f"/v2/models/{model}/infer", v2_text, {}),
        (f"/v2/models/{model}/infer", v2_binary, {"headers": v2_headers}),
    ]
    assert runs_for(merger, requests) == 1


@pytest.mark.parametrize("model", ["layer", "scaled"])
@pytest.mark.parametrize("dtype", ["uint8", "int64"])
def test_integers_that_become_floats_are_converted_once_stacked(merger, rng, model, dtype):
    inputs = [rng.integers(0, 256, (1, WIDTH)).astype(dtype) for _ in range(8)]
    assert runs_for(merger, [infer(model, x) for x in inputs]) == 1


def test_a_body_that_may_inflate_stays_out_of_batches(merger, rng):
    archive = npz_body({"input": floats(rng, 1, WIDTH)})
    assert runs_for(merger, [infer("layer", archive)] * 3) == 3


OPTIONS = [
    {},
    {"top_k": 3},
    {"top_k": 4},
    {"indices": [20, 0, 7]},
    {"indices": [20, 0, 8]},
    {"indices": [20, 0, 7], "top_k": 2},
    {"out_type": "int8", "out_scale": 0.5},
    {"out_type": "int8", "out_scale": 0.25},
    {"out_type": "uint8", "out_scale": 0.5, "out_zero_point": 100},
    {"out_type": "uint8", "out_scale": 0.5, "out_zero_point": 101},
]


def test_only_requests_with_equal_options_share_a_run(merger, rng):
    requests = [infer("layer", {"input": x}, **o) for x in batches(rng, 2, 1, 3) for o in OPTIONS]
    assert runs_for(merger, requests) == len(OPTIONS)


def test_only_requests_for_one_model_share_a_run(merger, rng):
    requests = [infer(model, x) for x in batches(rng, 1, 2, 1) for model in ("layer", "twin")]
    assert runs_for(merger, requests) == 2


def test_only_inputs_of_one_kind_share_a_run(merger, rng):
    def kinds():
        yield floats(rng, 2, WIDTH)
        yield floats(rng, 2, 3, WIDTH)
        yield floats(rng, 3, 2, WIDTH)
        yield Quantized(codes(rng, "int8", 2, WIDTH), 0.5, 1)
        yield Quantized(codes(rng, "int8", 2, WIDTH), 0.5, 2)
        yield Quantized(codes(rng, "int8", 2, WIDTH), 0.25, 1)
        yield Quantized(codes(rng, "uint8", 2, WIDTH), 0.5, 1)

    requests = [infer("layer", {"input": x}) for x in (*kinds(), *kinds())]
    assert runs_for(merger, requests) == len(requests) / 2


def test_several_inputs_and_outputs_are_merged(merger, rng):
    requests = [infer("pair", {"x": x, "y": floats(rng, *x.shape)}) for x in batches(rng, 2, 1, 5)]
    requests.append(infer("pair", requests[0][1], output="h"))
    assert runs_for(merger, requests) == 1


@pytest.mark.parametrize("model", ["layer", "mlp"])
def test_rows_that_are_not_finite_spoil_no_others(merger, rng, model):
    inputs = batches(rng, *[2] * EDGES.size)
    for x, edge in zip(inputs, EDGES):
        x[1, 5] = edge
    assert runs_for(merger, [infer(model, x) for x in inputs]) == 1


@pytest.mark.parametrize("model", ["one_scale", "chosen_scale"])
def test_a_scale_for_the_whole_request_is_never_shared(merger, rng, model):
    inputs = batches(rng, 2, 1, 3, 2)
    inputs[3][0, 0] = np.nan if model == "one_scale" else 0
    assert runs_for(merger, [infer(model, {"input": x}) for x in inputs]) == len(inputs)


def test_requests_that_cannot_be_stacked_run_alone(merger, rng):
    x, y = batches(rng, 2, 3)
    by_row = Quantized(codes(rng, "int8", 2, WIDTH), [0.5, 0.25], axis=0)
    inputs = [x[0], y[0], x[:0], by_row, by_row]
    requests = [infer("layer", {"input": tensor}) for tensor in inputs]
    requests += [infer("layer", {"input": tensor}, out_type="int32") for tensor in (x, y)]
    assert runs_for(merger, requests) == len(requests)


@pytest.mark.parametrize(("limit", "runs"), [(1, 6), (4, 3), (12, 1)])
def test_a_run_has_at_most_max_batch_rows(start_server, rng, limit, runs):
    server = start_server("--threads", 1, "--max-batch-rows", limit)
    server.client.put("/v1/models/layer", floats(rng, 21, WIDTH)).ok(201)
    assert runs_for(server, [infer("layer", x) for x in batches(rng, *[2] * 6)]) == runs


def test_a_merged_run_may_be_sliced_and_split(start_server, rng):
    server = start_server("--threads", 3, "--isa", "scalar")
    server.client.put("/v1/models/wide", floats(rng, 4099, 1031)).ok(201)
    requests = [infer("wide", floats(rng, 1 + i % 2, 1031)) for i in range(24)]
    assert runs_for(server, requests) < len(requests)


def test_bad_requests_fail_alone(merger, rng):
    x = batches(rng, 1, 2, 1, 3, 1)
    bad = [
        infer("layer", json_body({"input": x[0]})[:-9]),
        infer("layer", floats(rng, 1, WIDTH + 1)),
        infer("layer", npy_body(x[0])[:-1]),
        infer("layer", x[0], typo=1),
        infer("layer", x[0], out_type="int8"),
    ]
    requests = [request for pair in zip(bad, x) for request in (pair[0], infer("layer", pair[1]))]
    assert compare(merger, requests)[0] == [400, 200] * len(bad)


def test_a_failure_within_a_merged_run_is_only_its_requests(merger):
    inputs = [np.full((2, WIDTH), value, np.int8) for value in (1, 100, 2, 3)]
    requests = [infer("nearly_full", x, out_type="int32") for x in inputs]
    assert runs_for(merger, [requests[0], *requests[2:]]) == 1
    assert compare(merger, requests)[0] == [200, 400, 200, 200]
    send_together(merger, requests)[1].error(400, "overflow")
