"""What users of MXNet's intgemm operators rely on."""

import numpy as np
import pytest

import reference
from client import assert_same
from reference import Quantized
from samples import assert_matches_reference, codes, floats

SHAPES = [(n,) for n in range(1, 67)] + [(1, 1), (3, 11), (2, 5, 7), (1, 9, 1), (2, 3, 4, 5)]
PRODUCTS = [(1, 64, 8), (2, 128, 16), (5, 192, 24), (3, 67, 13)]  # rows, K, N


def test_maxabsolute_finds_the_peak_anywhere(client, rng):
    for shape in SHAPES:
        for position in (0, rng.integers(np.prod(shape)), -1):
            x = floats(rng, *shape)
            x.flat[position] = rng.choice([-9.25, 9.25])
            assert_same(client.op("maxabsolute", input=x), np.float32([9.25]))


def test_maxabsolute_keeps_a_nan_anywhere(client):
    for position in range(66):
        x = np.arange(66, dtype=np.float32)
        x[position] = np.nan
        assert_same(client.op("maxabsolute", input=x), [reference.NAN])


@pytest.mark.parametrize("maxabs", [0.7, 2.0, 127.0])
def test_prepare_data(client, rng, maxabs):
    for shape in SHAPES:
        x = floats(rng, *shape) * np.float32(maxabs)
        reply = client.try_op("prepare_data", input=x, maxabs=maxabs).tensors()
        assert list(reply) == ["output"]
        assert_same(reply["output"], reference.prepare_data(x, maxabs))


def test_prepare_data_never_gives_minus_128(client):
    x = [-np.inf, -1e30, -128, -127.5, -0.5, 0.5, 1.5, 127.5, 1e30, np.inf, np.nan]
    expected = np.int8([-127, -127, -127, -127, 0, 0, 2, 127, 127, 127, 0])
    assert_same(client.op("prepare_data", input=x, maxabs=127), expected)


@pytest.mark.parametrize("shape", [(8, 64), (16, 128), (2, 4, 64), (1, 1), (13, 67)])
def test_preparing_a_float_weight_equals_preparing_its_codes(client, rng, shape):
    weight, x = floats(rng, *shape), codes(rng, "int8", 3, shape[-1])
    product = {"op": "fully_connected", "input": "x", "out_type": "int32"}
    steps = [
        {"op": "prepare_weight", "weight": "w", "maxabs": 2.0, "output": "direct"},
        {"op": "prepare_data", "input": "w", "maxabs": 2.0, "output": "codes"},
        {"op": "prepare_weight", "weight": "codes", "already_quantized": True, "output": "coded"},
        {**product, "weight": "direct", "output": "by_direct"},
        {**product, "weight": "coded", "output": "by_coded"},
    ]
    results = client.run(
        steps, {"w": weight, "x": x}, outputs=["direct", "coded", "by_direct", "by_coded"]
    )
    expected = reference.prepare_data(weight, 2.0)
    assert len(results) == 4, "no scale is attached"
    for name in ("direct", "coded"):
        assert_same(results[name], expected)
        assert_same(results[f"by_{name}"], reference.linear(x, expected, out_type="int32"))


@pytest.mark.parametrize("count", [0, 1, 7, 8, 16, 45])
def test_take_then_prepare_equals_prepare_then_take(client, rng, count):
    weight, x = codes(rng, "int8", 37, 70), codes(rng, "int8", 2, 70)
    indices = rng.integers(37, size=count, dtype=np.int32)
    prepare = {"op": "prepare_weight", "weight": "w", "already_quantized": True, "output": "w"}
    take = {"op": "take_weight", "weight": "w", "indices": "indices", "output": "w"}
    use = {"op": "fully_connected", "input": "x", "weight": "w", "out_type": "int32"}
    for order in ([prepare, take], [take, prepare]):
        tensors = {"w": weight, "x": x, "indices": indices}
        results = client.run([*order, use], tensors, outputs=["w", "output"])
        assert_same(results["w"], weight[indices])
        assert_same(results["output"], reference.linear(x, weight[indices], out_type="int32"))


def test_take_weight_brings_each_row_s_parameters(client, rng):
    weight = Quantized(codes(rng, "int8", 3, 5), [0.5, 0.25, 2], [1, -2, 3], 0)
    taken = client.try_op("take_weight", weight=weight, indices=[2, 2, 0, 1]).tensors()
    assert_same(taken["output"], weight.data[[2, 2, 0, 1]])
    assert taken["output_scale"].ravel().tolist() == [2, 2, 0.5, 0.25]
    assert taken["output_zero_point"].ravel().tolist() == [3, 3, 1, -2]


@pytest.mark.parametrize("index", [-1, 3, 2**31 - 1])
def test_take_weight_checks_its_indices(client, index):
    reply = client.try_op("take_weight", weight=np.ones((3, 2), np.int8), indices=[0, index])
    reply.error(400, "invalid_argument", "indices")


@pytest.mark.parametrize(("rows", "k", "n"), PRODUCTS)
@pytest.mark.parametrize("with_bias", [False, True])
def test_fully_connected(client, rng, rows, k, n, with_bias):
    x, weight = codes(rng, "int8", rows, k), codes(rng, "int8", n, k)
    exact = x.astype(np.int32) @ weight.astype(np.int32).T
    layer = {"input": x, "weight": weight, "num_hidden": n, "no_bias": not with_bias}

    bias = rng.integers(-60000, 60000, n, np.int32) if with_bias else None
    output = client.op("fully_connected", **layer, bias=bias, out_type="int32")
    assert_same(output, exact + bias if with_bias else exact)

    bias = floats(rng, n) if with_bias else None
    for scale in (None, 3.0, -0.013):
        scaled = np.float32(exact) * np.float32(scale or 1)
        output = client.op("fully_connected", **layer, bias=bias, scale=scale)
        assert_same(output, scaled + bias if with_bias else scaled)


def test_a_bias_may_be_a_column(client, rng):
    x, weight, bias = codes(rng, "int8", 2, 64), codes(rng, "int8", 8, 64), floats(rng, 8, 1)
    assert_matches_reference(client, "fully_connected", input=x, weight=weight, bias=bias)


@pytest.mark.parametrize(("rows", "k", "n"), PRODUCTS)
def test_float_input_equals_preparing_it_by_hand(client, rng, rows, k, n):
    x = floats(rng, rows, k)
    layer = {"weight": codes(rng, "int8", n, k), "bias": floats(rng, n)}
    maxabs = client.op("maxabsolute", input=x)
    prepared = client.op("prepare_data", input=x, maxabs=maxabs)
    scale = np.float32(0.3) * (maxabs / np.float32(127))
    assert_same(
        client.op("fully_connected", input=x, scale=0.3, **layer),
        client.op("fully_connected", input=prepared, scale=scale, **layer),
    )


def test_one_step_s_maxabsolute_is_the_next_one_s_argument(client, rng):
    x = floats(rng, 4, 33)
    steps = [
        {"op": "maxabsolute", "input": "x", "output": "m"},
        {"op": "prepare_data", "input": "x", "maxabs": "m"},
    ]
    assert_same(client.run(steps, {"x": x})["output"], reference.prepare_data(x, np.abs(x).max()))
