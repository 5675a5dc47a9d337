"""quantize, dequantize and choose_qparams. test_properties.py has the generated cases."""

import numpy as np
import pytest

import reference
from client import assert_same
from reference import Quantized
from samples import FLOAT_MAX, INTEGER_TYPES, assert_matches_reference, floats, quantized


@pytest.mark.parametrize("dtype", INTEGER_TYPES)
def test_every_length(client, rng, dtype):
    for length in range(1, 70):
        x = floats(rng, length)
        assert_matches_reference(client, "quantize", input=x, dtype=dtype, scale=0.02, zero_point=9)
        assert_matches_reference(client, "dequantize", input=quantized(rng, dtype, length))


@pytest.mark.parametrize("scale", [0.1, 0.07, 0.013, 3])
def test_quantize_divides(client, scale):
    """At these midpoints, multiplying by the reciprocal gives other codes."""
    midpoints = np.float32((np.arange(-128, 128) + 0.5) * scale)
    x = np.concatenate([np.nextafter(midpoints, -999), midpoints, np.nextafter(midpoints, 999)])
    assert_matches_reference(client, "quantize", input=x, dtype="int8", scale=scale)


@pytest.mark.parametrize("dtype", INTEGER_TYPES)
@pytest.mark.parametrize("axis", [None, 0, -1])
def test_without_a_scale_quantize_chooses_one(client, rng, dtype, axis):
    x = floats(rng, 4, 3, 21) + 1
    reply = client.try_op("quantize", input=x, dtype=dtype, axis=axis).tensors()
    scale, zero_point = reference.choose_qparams(x, dtype, axis)
    assert_same(reply["output"], reference.quantize(x, dtype, scale, zero_point, axis))
    assert_same(reply["output_scale"].ravel(), scale)
    assert np.all(np.ravel(reply.get("output_zero_point", 0)) == zero_point)


def test_chosen_parameters_feed_a_later_step(client, rng):
    x = floats(rng, 5, 9)
    steps = [
        {"op": "choose_qparams", "input": "x", "dtype": "uint8", "axis": 1},
        {"op": "quantize", "input": "x", "dtype": "uint8", "axis": 1}
        | {"scale": "scale", "zero_point": "zero_point"},
    ]
    expected = reference.quantize(x, "uint8", *reference.choose_qparams(x, "uint8", 1), axis=1)
    assert_same(client.run(steps, {"x": x})["output"], expected)


@pytest.mark.parametrize(
    ("x", "options", "scale", "zero_point"),
    [
        ([0, 0], {"dtype": "int8"}, 1, 0),
        ([255, 255], {"dtype": "uint8"}, 1, 0),
        ([-255], {"dtype": "uint8"}, 1, 255),
        ([-10, 245], {"dtype": "int8"}, 1, -118),
        ([-10, 117], {"dtype": "int8", "reduce_range": True}, 1, -54),
        ([-254, 3], {"dtype": "int8", "symmetric": True}, 2, 0),
        ([-254, 3], {"dtype": "uint8", "symmetric": True}, 2, 128),
        ([-(2.0**32)], {"dtype": "int32"}, 2, 0),
        ([1e-30], {"dtype": "uint8"}, 2.0**-23, 0),
        ([1e-44], {"dtype": "int8", "symmetric": True}, 2.0**-126, 0),
        ([-FLOAT_MAX, FLOAT_MAX], {"dtype": "int8"}, 2 * float(FLOAT_MAX) / 255, 0),
    ],
)
def test_choose_qparams(client, x, options, scale, zero_point):
    reply = client.try_op("choose_qparams", input=x, **options).tensors()
    assert_same(reply["scale"], np.float32([scale]))
    assert_same(reply["zero_point"], np.int32([zero_point]))


@pytest.mark.parametrize("op", ["choose_qparams", "quantize"])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_no_parameters_suit_data_that_is_not_finite(client, op, bad):
    client.try_op(op, input=[1, bad], dtype="int8").error(400, "invalid_argument", "finite")


@pytest.mark.parametrize("dtype", INTEGER_TYPES)
def test_pytorch_s_type_names(client, dtype):
    assert_same(client.op("quantize", input=[3], dtype=f"q{dtype}", scale=1), np.array([3], dtype))


def test_arguments_override_attached_parameters(client):
    q = Quantized(np.int8([10]), 2, 1)
    assert client.op("dequantize", input=q, scale=3).tolist() == [27]
    assert client.op("dequantize", input=q, zero_point=5).tolist() == [10]


def test_quantize_requantizes_an_integer_input(client, rng):
    q = quantized(rng, "uint8", 4, 9, axis=1)
    assert_matches_reference(client, "quantize", input=q, dtype="int8", scale=0.03)


@pytest.mark.parametrize(
    ("parameters", "culprit"),
    [
        *(({"scale": scale}, "scale") for scale in (0, -1, np.inf, np.nan)),
        ({"scale": [1, 2]}, "axis"),
        ({"scale": [1, 2, 3], "axis": 0}, "scale"),
        ({"scale": [1, 2], "axis": 2}, "axis"),
        ({"scale": [1, 2], "axis": -3}, "axis"),
        ({"scale": 1, "zero_point": 0.5}, "zero_point"),
        ({"scale": 1, "zero_point": 2**31}, "zero_point"),
    ],
)
def test_bad_parameters_are_refused(client, parameters, culprit):
    q = np.ones((2, 2), np.int8)
    for reply in (
        client.try_op("quantize", input=np.float32(q), dtype="int8", **parameters),
        client.try_op("dequantize", input=q, **parameters),
    ):
        assert culprit in reply.ok(400).json()["error"]


def test_dequantize_needs_a_scale(client):
    client.try_op("dequantize", input=np.int8([1])).error(400, "missing_argument", "scale")
