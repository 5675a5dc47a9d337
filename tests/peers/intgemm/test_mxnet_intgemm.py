"""The intgemm operators against MXNet's."""

import numpy as np
import pytest

from client import assert_same
from samples import floats

np.bool = bool  # MXNet uses this alias, which NumPy 1.24 removed
import mxnet as mx  # noqa: E402


def intgemm(op, *tensors, **options):
    arrays = [mx.nd.array(tensor, dtype=tensor.dtype) for tensor in tensors]
    return getattr(mx.nd.contrib, f"intgemm_{op}")(*arrays, **options).asnumpy()


def small_codes(rng, *shape):
    """Small enough that intgemm's 16-bit partial sums do not saturate."""
    return rng.integers(-31, 32, shape, np.int8)


def prepared(weight):
    return intgemm("prepare_weight", weight, already_quantized=True)


@pytest.mark.parametrize("shape", [(n,) for n in range(1, 67)] + [(3, 5), (2, 3, 4, 50)])
def test_maxabsolute_and_prepare_data(client, rng, shape):
    x = floats(rng, *shape)
    maxabs = intgemm("maxabsolute", x)
    assert_same(client.op("maxabsolute", input=x), maxabs)
    for m in (maxabs, np.float32([0.7])):
        assert_same(client.op("prepare_data", input=x, maxabs=m), intgemm("prepare_data", x, m))


def test_prepare_weight_and_take_weight(client, rng):
    """MXNet's results are reordered for the CPU, so it is made to reorder q8d's too."""
    weight, maxabs = floats(rng, 24, 128), np.float32([2])
    indices = rng.integers(24, size=16, dtype=np.int32)
    ours = client.op("prepare_weight", weight=weight, maxabs=maxabs)
    theirs = intgemm("prepare_weight", weight, maxabs)
    assert_same(prepared(ours), theirs)
    taken = client.op("take_weight", weight=ours, indices=indices)
    assert_same(prepared(taken), intgemm("take_weight", theirs, indices))


@pytest.mark.parametrize(("rows", "k", "n"), [(1, 64, 8), (5, 192, 24)])
def test_fully_connected(client, rng, rows, k, n):
    x, weight = small_codes(rng, rows, k), small_codes(rng, n, k)
    bias = rng.integers(-60000, 60000, n, np.int32)
    layer = {"weight": weight, "num_hidden": n}
    assert_same(
        client.op("fully_connected", input=x, **layer, bias=bias, out_type="int32"),
        intgemm("fully_connected", x, prepared(weight), bias, num_hidden=n, out_type="int32"),
    )

    scale, bias = np.float32([0.013]), floats(rng, n)
    for data in (x, floats(rng, rows, k)):
        ours = client.op("fully_connected", input=data, **layer, scale=scale, bias=bias)
        theirs = intgemm("fully_connected", data, prepared(weight), scale, bias, num_hidden=n)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=3e-7 * np.abs(theirs).max())


def test_q8d_is_exact_where_intgemm_may_saturate(client):
    x, weight = np.full((1, 192), 64, np.int8), np.full((8, 192), 64, np.int8)
    options = {"num_hidden": 8, "no_bias": True, "out_type": "int32"}
    ours = client.op("fully_connected", input=x, weight=weight, **options)
    assert ours.tolist() == [[786432] * 8]
    theirs = intgemm("fully_connected", x, prepared(weight), **options)
    assert np.all(theirs <= ours)  # less on AVX2, equal with VNNI
