"""The code and formulas of docs/arithmetic.md give the server's bits."""

import numpy as np
import pytest

from reference import PAGE

WIDTHS = [1, 7, 8, 33, 1000, 150_000]


def assert_same_bits(actual, expected):
    expected = np.where(np.isnan(expected), np.nan, expected).astype(np.float32)
    np.testing.assert_array_equal(actual.view(np.uint32), expected.view(np.uint32))


@pytest.mark.parametrize("name", ["gelu", "gelu_tanh", "tanh", "sigmoid"])
def test_activations(client, rng, name):
    any_bits = rng.integers(0, 2**32, 50_000, np.uint32).view(np.float32)
    ordinary = np.float32([0, -0.0, np.inf, -np.inf, *rng.normal(0, 5, 50_000)])
    x = np.concatenate([any_bits, ordinary])
    with np.errstate(all="ignore"):
        assert_same_bits(client.op(name, input=x), getattr(PAGE, name)(x))


@pytest.mark.parametrize("width", WIDTHS)
def test_softmax(client, rng, width):
    x = np.float32(rng.normal(0, 10, width))
    assert_same_bits(client.op("softmax", input=x), PAGE.softmax(x))


@pytest.mark.parametrize("width", WIDTHS)
def test_normalizations(client, rng, width):
    def total(row):
        pieces = np.split(row, range(65536, width, 65536))
        return np.cumsum([PAGE.interleaved_sum(piece) for piece in pieces])[-1]

    x, weight, bias = np.float32(rng.normal(3, 10, (3, width)))
    wide = x.astype(np.float64)
    assert_same_bits(client.op("l2_normalize", input=x), wide * (1 / np.sqrt(total(wide * wide))))

    d = wide - total(wide) / width
    expected = d * (1 / np.sqrt(total(d * d) / width + np.float32(1e-5))) * weight + bias
    assert_same_bits(client.op("layer_norm", input=x, weight=weight, bias=bias), expected)
