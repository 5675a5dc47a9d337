"""A body lives for as long as a tensor points into it."""

import itertools

import numpy as np
import pytest

import reference
from client import assert_same, npz_body
from reference import Quantized
from samples import codes, floats


@pytest.fixture
def weight(client, model_name, rng):
    matrix = floats(rng, 10, 768)
    client.put(f"/v1/models/{model_name}", matrix).ok(201)
    return matrix


@pytest.mark.parametrize("rows", [12, 171, 512])
def test_a_stored_npz_entry(client, model_name, weight, rng, rows):
    x = codes(rng, "uint8", rows, 768)
    body, expected = npz_body({"input": x}, np.savez), reference.linear(x, weight)
    assert_same(client.post(f"/v1/models/{model_name}/infer", body).output(), expected)
    reply = client.post("/v1/ops/linear", body, weight=f"{model_name}/weight")
    assert_same(reply.output(), expected)


@pytest.mark.parametrize("name", ["indices", "input_scale", "input_zero_point"])
def test_when_only_one_small_tensor_is_used_where_it_lies(client, model_name, weight, rng, name):
    """The others need converting. Entries in each order give it different alignments."""
    x, indices = rng.integers(-99, 99, (30, 768)), np.int64([9, 0, 4])
    tensors = {"input": x, "indices": indices, "input_scale": 0.5, "input_zero_point": 3}
    tensors[name] = np.asarray(tensors[name], "float32" if "scale" in name else "int32")
    real = reference.real(Quantized(x, 0.5, 3))
    for order in itertools.permutations(tensors):
        body = npz_body({key: tensors[key] for key in order}, np.savez)
        reply = client.post(f"/v1/models/{model_name}/infer", body)
        assert_same(reply.output(), reference.linear(real, weight, indices=indices))
