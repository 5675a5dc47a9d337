"""linear and fully_connected against the reference."""

import numpy as np
import pytest

import reference
from client import assert_same
from reference import Quantized
from samples import (
    BYTE_TYPES,
    OUTPUTS,
    assert_close,
    assert_matches_reference,
    codes,
    floats,
    operand,
    quantized,
)

KINDS = ["float32"] + [t + p for t in BYTE_TYPES for p in ("", "/tensor", "/row")]
every_output = pytest.mark.parametrize("output", OUTPUTS.values(), ids=OUTPUTS)


@every_output
@pytest.mark.parametrize("input_kind", KINDS)
def test_every_kind_of_operand(client, rng, input_kind, output):
    for weight_kind in KINDS:
        x, weight = operand(rng, input_kind, 7, 45), operand(rng, weight_kind, 19, 45)
        for op in ("linear", "fully_connected"):
            assert_matches_reference(client, op, input=x, weight=weight, **output)


@pytest.mark.parametrize("output", ["float32", "int8", "uint8"])
@pytest.mark.parametrize("bias_kind", ["float32", "int8", "int32", "int32/tensor", "int8/row"])
@pytest.mark.parametrize("weight_kind", ["float32", "int8/row"])
def test_every_kind_of_bias(client, rng, weight_kind, bias_kind, output):
    arguments = {
        "input": quantized(rng, "uint8", 5, 33),
        "weight": operand(rng, weight_kind, 21, 33),
        "bias": operand(rng, bias_kind, 21),
        "scale": -1.7,
    }
    for activation in (None, "relu"):
        assert_matches_reference(
            client, "linear", **arguments, **OUTPUTS[output], activation=activation
        )


@pytest.mark.parametrize("activation", reference.SMOOTH)
def test_a_fused_activation_equals_a_separate_one(client, rng, activation):
    layer = {"input": floats(rng, 9, 20), "weight": floats(rng, 35, 20), "bias": floats(rng, 35)}
    fused = client.op("linear", **layer, activation=activation)
    assert_close(fused, reference.SMOOTH[activation](reference.linear(**layer)))
    assert_same(fused, client.op(activation, input=reference.linear(**layer)))
    narrow = client.op("linear", **layer, activation=activation, out_type="int8", out_scale=0.01)
    assert_same(narrow, reference.quantize(fused, "int8", 0.01))


@pytest.mark.parametrize("op", ["linear", "fully_connected"])
@pytest.mark.parametrize(
    ("shape", "flatten", "k", "result"),
    [
        ((6,), True, 6, (5,)),
        ((6,), False, 6, (5,)),
        ((2, 3, 4), True, 12, (2, 5)),
        ((2, 3, 4), False, 4, (2, 3, 5)),
        ((2, 1, 3, 2, 4), False, 4, (2, 1, 3, 2, 5)),
    ],
)
def test_flatten_and_input_scaling(client, rng, op, shape, flatten, k, result):
    layer = {"input": floats(rng, *shape), "weight": floats(rng, 5, k), "flatten": flatten}
    for scaling in ("row", "tensor"):
        assert assert_matches_reference(client, op, **layer, input_scaling=scaling).shape == result


def test_the_two_operators_differ_in_their_defaults(client, rng):
    x = floats(rng, 2, 3, 4)
    assert_matches_reference(client, "linear", input=x, weight=floats(rng, 5, 4))
    assert_matches_reference(client, "fully_connected", input=x, weight=floats(rng, 5, 12))


def test_no_depth_leaves_the_bias(client):
    nothing = np.zeros((2, 0), np.float32)
    assert client.op("linear", input=nothing, weight=nothing, bias=[1, 2]).tolist() == [[1, 2]] * 2


@every_output
@pytest.mark.parametrize("count", [1, 16, 75])
def test_indices_pick_outputs(client, rng, output, count):
    assert_matches_reference(
        client,
        "linear",
        input=quantized(rng, "uint8", 3, 29),
        weight=quantized(rng, "int8", 50, 29, axis=0),
        bias=rng.integers(-9000, 9000, 50, np.int32),
        indices=rng.integers(50, size=count, dtype=np.int32),
        **output,
    )


@pytest.mark.parametrize("k", [33025, 33026, 70001, 140003])
def test_a_depth_too_long_for_32_bit_sums(client, rng, k):
    x = Quantized(np.uint8([np.full(k, 255), codes(rng, "uint8", k)]), 0.5, 0)
    weight = Quantized(np.int8([np.full(k, -128), codes(rng, "int8", k)]), 0.25, [127, -3], 0)
    assert_matches_reference(client, "linear", input=x, weight=weight)


def test_a_long_int32_product_may_leave_the_range_and_return(client):
    x = np.full((1, 140001), 255, np.uint8)
    weight = np.int8([[127] * 70001 + [-127] * 70000])
    assert client.op("linear", input=x, weight=weight, out_type="int32").tolist() == [[255 * 127]]


@every_output
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_row_that_is_not_finite_spoils_only_what_shares_its_scale(client, rng, output, bad):
    x = floats(rng, 5, 40)
    layer = {"weight": floats(rng, 18, 40), "bias": floats(rng, 18), **output}
    clean = client.op("linear", input=x, **layer)
    x[2, 37] = bad
    spoilt = np.full_like(clean, output.get("out_zero_point", 0) if output else reference.NAN)
    assert_same(client.op("fully_connected", input=x, **layer), spoilt)
    clean[2] = spoilt[2]
    assert_same(client.op("linear", input=x, **layer), clean)


def test_rows_of_any_magnitude_keep_their_precision(client, rng):
    x = floats(rng, 6, 50) * np.float32([[1e-35], [1e-9], [1], [1e9], [1e30], [1e-37]])
    assert_matches_reference(client, "linear", input=x, weight=floats(rng, 7, 50))


def test_an_int32_product_comes_with_what_makes_it_real(client, rng):
    x, weight, bias = floats(rng, 2, 3, 30), floats(rng, 4, 30), floats(rng, 4)
    reply = client.try_op("linear", input=x, weight=weight, bias=bias, out_type="int32").tensors()
    assert_same(reply["input_scale"], np.abs(x).max(-1, keepdims=True) / np.float32(127))
    assert_same(reply["weight_scale"], np.abs(weight).max(-1) / np.float32(127))
    assert_same(reply["bias"], bias)
    real = np.float32(reply["output"]) * (reply["input_scale"] * reply["weight_scale"]) + bias
    assert_same(real, reference.linear(x, weight, bias))


def test_an_unscaled_int32_product_adds_a_whole_bias(client):
    layer = {"input": np.int8([[2]]), "weight": np.int8([[3]]), "out_type": "int32"}
    reply = client.try_op("linear", **layer, bias=[10.0]).tensors()
    assert {name: tensor.tolist() for name, tensor in reply.items()} == {"output": [[16]]}
    client.try_op("linear", **layer, bias=[0.5]).error(400, "invalid_argument", "bias")


def test_an_8_bit_result_carries_its_parameters(client):
    reply = client.try_op("linear", input=[[1]], weight=[[1]], **OUTPUTS["uint8"]).tensors()
    assert reply["output_scale"].item() == np.float32(0.61)
    assert reply["output_zero_point"].item() == 131


@pytest.mark.parametrize(
    ("change", "culprit"),
    [
        ({"weight": np.int8([[1, 2, 3]])}, "weight"),
        ({"weight": [[1, np.inf]]}, "weight"),
        ({"weight": Quantized(np.int8([[1, 2]]), 1, 128)}, "zero"),
        ({"weight": Quantized(np.int8([[1, 2]]), [1, 2], 0, 1)}, "weight"),
        ({"input": Quantized(np.uint8([[1, 2]]), 1, -1)}, "zero"),
        ({"input": Quantized(np.int8([[1, 2]]), 0)}, "scale"),
        ({"bias": [1, 2]}, "bias"),
        ({"input": [[0.5, 2]], "bias": np.int32([1])}, "bias"),
        ({"num_hidden": 2}, "num_hidden"),
        ({"indices": [1]}, "indices"),
        ({"scale": np.inf}, "scale"),
        ({"out_type": "int8"}, "out_scale"),
        ({"out_type": "int8", "out_scale": -1}, "out_scale"),
        ({"out_type": "int32", "scale": 2}, "scale"),
        ({"out_type": "int32", "activation": "relu"}, "activation"),
        ({"out_type": "int32", "input": [[1, 2]]}, "input"),
        ({"out_type": "int32", "weight": [[1, 2]]}, "weight"),
    ],
)
def test_what_has_no_meaning_is_refused(client, change, culprit):
    layer = {"input": np.int8([[1, 2]]), "weight": np.int8([[3, 4]])}
    assert culprit in client.try_op("linear", **layer | change).ok(400).json()["error"]
