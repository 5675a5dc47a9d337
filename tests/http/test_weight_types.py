"""A weight of any float type and layout gives the model of its float32, in no more memory."""

import numpy as np
import pytest

from checkpoints import bfloat16, handmade_safetensors
from client import assert_same, npy_body, npz_body, safetensors_body
from daemon import run_q8d

# The body for a float32 matrix, and any query.
FORMS = {
    "float16": (lambda w: npy_body(np.float16(w)), {}),
    "bfloat16": (lambda w: handmade_safetensors({"weight": bfloat16(w)}), {}),
    "float64": (lambda w: npy_body(np.float64(w)), {}),
    "big-endian": (lambda w: npy_body(w.astype(">f4")), {}),
    "unaligned": (lambda w: handmade_safetensors({"weight": w}, misalignment=1), {}),
    "Fortran": (lambda w: npy_body(np.asfortranarray(w)), {}),
    "in_out": (lambda w: npy_body(w.T.copy()), {"weight_layout": "in_out"}),
    "float16 in_out": (lambda w: npy_body(np.float16(w.T.copy())), {"weight_layout": "in_out"}),
    "Fortran in_out": (lambda w: npy_body(w.T), {"weight_layout": "in_out"}),
    "float16 npz": (lambda w: npz_body({"weight": np.float16(w)}, np.savez), {}),
}


def matrix(rng, *shape):
    """Values that every float type holds exactly, with another magnitude in each row."""
    values = rng.integers(-100, 100, shape) * 2.0 ** rng.integers(-6, 0, (shape[0], 1))
    values[0, -1] = 128
    return np.float32(values)


@pytest.mark.parametrize("scaling", ["output", "tensor"])
@pytest.mark.parametrize("shape", [(130, 300), (67, 4200), (2, 9000), (5000, 1), (1, 5000)])
def test_the_model_is_the_same(client, model_name, rng, shape, scaling):
    weight, path = matrix(rng, *shape), f"/v1/models/{model_name}"
    expected = client.put(path, weight, weight_scaling=scaling).ok(201).json()["checksum"]
    for name, (make, query) in FORMS.items():
        reply = client.put(path, make(weight), weight_scaling=scaling, **query)
        assert reply.ok().json()["checksum"] == expected, name


def test_only_the_file_and_the_model_take_memory(start_server, rng):
    weight = matrix(rng, 6000, 1024)
    for make, query in FORMS.values():
        body = make(weight)
        server = start_server("--max-model-memory", len(body) + weight.size + (2 << 20))
        server.client.put("/v1/models/m", body, **query).ok(201)
        server.stop()


@pytest.mark.parametrize("is_weight_first", [True, False])
def test_a_weight_may_also_be_data(client, model_name, rng, is_weight_first):
    weight, path = matrix(rng, 100, 100), f"/v1/models/{model_name}"
    steps = [{"op": "linear", "input": "x", "weight": "w"}, {"op": "sum", "inputs": ["x", "w"]}]
    steps = steps if is_weight_first else steps[::-1]
    steps = [{**step, "output": name} for step, name in zip(steps, "ab", strict=True)]
    replies = []
    for dtype in (np.float32, np.float16):
        body = safetensors_body({"w": dtype(weight)}, steps=steps, outputs=["a", "b"])
        assert client.put(path, body).status < 300
        replies.append(client.post(f"{path}/infer", weight, format="safetensors").tensors())
    for name in "ab":
        assert_same(replies[1][name], replies[0][name])


def test_bad_values_are_named(client, model_name):
    weight, path = np.ones((100, 100)), f"/v1/models/{model_name}"
    weight[70, 3] = 1e300
    client.put(path, weight).error(400, "overflow", "tensor 'weight'", "element [70, 3]")
    client.put(path, weight, weight_layout="in_out").error(400, "overflow", "element [70, 3]")
    weight[70, 3] = np.nan
    client.put(path, weight).error(400, "invalid_argument", "NaN")


def test_convert_reports_the_same(tmp_path, rng):
    weight, reports = matrix(rng, 100, 100), []
    source, samples = tmp_path / "w.npy", tmp_path / "x.npy"
    np.save(samples, weight)
    for dtype in (np.float32, np.float16):
        np.save(source, dtype(weight))
        result = run_q8d("convert", source, "--check", samples, "-o", tmp_path / "m.safetensors")
        assert result.returncode == 0, result.stderr
        reports.append(result.stdout)
    assert reports[0] == reports[1]


def test_converting_a_weight_is_no_part_of_a_call(start_server):
    client = start_server("--max-call-memory", "1M").client
    client.put("/v1/models/m", np.ones((256, 4096), np.float16)).ok(201)
