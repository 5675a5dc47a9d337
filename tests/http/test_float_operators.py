"""Activations, normalizations and top_k."""

import numpy as np
import pytest

import reference
from client import assert_same
from samples import (
    EDGES,
    FINITE_EDGES,
    assert_close,
    assert_matches_reference,
    floats,
    quantized,
)

ROW_SHAPES = [(1,), (7,), (3, 1), (4, 8), (2, 3, 33), (2, 1000)]
ROW_OPS = ["softmax", "l2_normalize", "layer_norm"]


def test_relu_keeps_nan_and_loses_negative_zero(client):
    x = np.tile(EDGES, 5)
    assert_same(client.op("relu", input=x), reference.activate(x, "relu"))


@pytest.mark.parametrize("op", reference.SMOOTH)
def test_activations_are_within_their_tolerance(client, op):
    magnitudes = np.geomspace(1e-40, 3e38, 2000)
    x = np.float32([*np.linspace(-20, 20, 40001), *magnitudes, *-magnitudes, *FINITE_EDGES])
    assert_close(client.post(f"/v1/ops/{op}", x).output(), reference.SMOOTH[op](x))


@pytest.mark.parametrize(
    ("op", "limits"),
    [("gelu", [0, np.inf]), ("gelu_tanh", [0, np.inf]), ("tanh", [-1, 1]), ("sigmoid", [0, 1])],
)
def test_activations_reach_their_limits(client, op, limits):
    assert client.op(op, input=[-np.inf, np.inf]).tolist() == pytest.approx(limits, abs=2e-6)


@pytest.mark.parametrize("op", ["relu", *reference.SMOOTH, *ROW_OPS, "standardize", "maxabsolute"])
def test_every_computed_nan_is_the_same(client, op):
    odd_nans = np.uint32([0xFFC00000, 0x7F800001, 0xFFFFFFFF] * 7).view(np.float32)
    output = client.post(f"/v1/ops/{op}", odd_nans).output()
    assert set(output.view(np.uint32).tolist()) == {0x7FC00000}


@pytest.mark.parametrize("op", ROW_OPS)
@pytest.mark.parametrize("spread", [1e-30, 1, 30, 1e30])
def test_rows_are_normalized_at_any_magnitude(client, rng, op, spread):
    for shape in ROW_SHAPES:
        x = floats(rng, *shape) * np.float32(spread)
        assert_close(client.op(op, input=x), getattr(reference, op)(x))


def test_softmax_gives_a_masked_score_nothing(client):
    assert client.op("softmax", input=[5, -np.inf, 5]).tolist() == [0.5, 0, 0.5]


def test_layer_norm_with_parameters_far_from_zero(client, rng):
    given = {"input": floats(rng, 5, 70) + 1e4, "weight": floats(rng, 70), "bias": floats(rng, 70)}
    for epsilon in (1e-12, 0.1):
        output = client.op("layer_norm", **given, epsilon=epsilon)
        assert_close(output, reference.layer_norm(**given, epsilon=epsilon))


@pytest.mark.parametrize("shape", [*ROW_SHAPES, (9, 384), (0, 5), (5, 0), (1, 70_001)])
def test_layer_norm_with_a_residual(client, rng, shape):
    rows = {"input": floats(rng, *shape) + 2, "residual": floats(rng, *shape)}
    weight, bias = floats(rng, 2, shape[-1])
    for given in ({}, {"weight": weight}, {"weight": weight, "bias": bias, "epsilon": 1e-12}):
        output = assert_matches_reference(client, "layer_norm", **rows, **given)
        if output.size:
            assert_close(output, reference.layer_norm(rows["input"] + rows["residual"], **given))


def test_a_residual_row_that_is_not_finite_or_overflows_is_nan(client, rng):
    x = floats(rng, 5, 37)
    x[:4, 36] = [np.nan, np.inf, -np.inf, 1e30]
    output = assert_matches_reference(client, "layer_norm", input=x, residual=floats(rng, 5, 37))
    assert np.isnan(output).all(1).tolist() == [True] * 4 + [False]


def test_a_residual_has_the_shape_of_the_input(client, rng):
    reply = client.try_op("layer_norm", input=floats(rng, 2, 3), residual=floats(rng, 3))
    reply.error(400, "shape_mismatch", "residual", "[3]", "[2, 3]")


def test_standardize(client, rng):
    x, mean, std = floats(rng, 2, 3, 19), floats(rng, 19), np.exp(floats(rng, 19))
    for given in ({}, {"mean": mean}, {"std": std}, {"mean": 0.3, "std": 7}):
        assert_matches_reference(client, "standardize", input=x, **given)
    assert_matches_reference(client, "standardize", input=x, mean=mean, std=std)


@pytest.mark.parametrize("op", ["relu", *reference.SMOOTH, *ROW_OPS, "standardize", "maxabsolute"])
def test_an_integer_input_is_dequantized(client, rng, op):
    q = quantized(rng, "uint8", 3, 21, axis=1)
    assert_same(client.op(op, input=q), client.op(op, input=reference.dequantize(q)))


@pytest.mark.parametrize("k", [1, 2, 7, 100, 5000])
def test_top_k(client, rng, k):
    for shape in ROW_SHAPES:
        for x in (floats(rng, *shape), rng.choice(EDGES, shape)):
            reply = client.try_op("top_k", input=x, k=k).tensors()
            values, indices = reference.top_k(x, k)
            assert_same(reply["indices"], indices)
            assert_same(reply["values"], values)


def test_top_k_puts_ties_in_order_and_nan_last(client):
    reply = client.try_op("top_k", input=[np.nan, -0.0, -np.inf, 0.0, 1, -0.0], k=6).tensors()
    assert reply["indices"].tolist() == [4, 1, 3, 5, 2, 0]
