"""quantized_elemwise_add, by MXNet's range rules."""

import itertools

import numpy as np
import pytest

import reference
from client import assert_same
from reference import MXNET_RANGE
from samples import BYTE_TYPES, codes

pairings = pytest.mark.parametrize(("a_type", "b_type"), [*itertools.product(BYTE_TYPES, repeat=2)])


def ranges(a_type, a_extent, b_type, b_extent):
    return {
        "a_min": -a_extent if a_type == "int8" else 0,
        "a_max": a_extent,
        "b_min": -b_extent if b_type == "int8" else 0,
        "b_max": b_extent,
    }


def real(codes, low, high):
    return codes * (
        np.abs(np.float32([low, high]), dtype=float).max() / MXNET_RANGE[codes.dtype.name]
    )


def assert_adds(reply, a, b, limits):
    """The reply is the reference's, and as near to the real sum as its type can be."""
    output, low, high = reference.quantized_elemwise_add(a, b, **limits)
    assert sorted(reply) == ["max", "min", "output"]
    assert (reply["min"].item(), reply["max"].item()) == (low, high)
    assert_same(reply["output"], output)

    total = real(a, limits["a_min"], limits["a_max"]) + real(b, limits["b_min"], limits["b_max"])
    step = real(np.ones(1, output.dtype), low, high)
    nearest = np.clip(total / step, np.iinfo(output.dtype).min, np.iinfo(output.dtype).max)
    float32_error = 2.0**-22 * MXNET_RANGE[output.dtype.name]
    assert np.abs(reply["output"] - nearest).max() <= 0.501 + float32_error


@pairings
@pytest.mark.parametrize("calibration", [None, (-3.0, 9.0), (-1.25, 0.5)])
def test_every_pairing(client, rng, a_type, b_type, calibration):
    limits = ranges(a_type, 2.5, b_type, 6.1)
    if calibration:
        limits["min_calib_range"], limits["max_calib_range"] = calibration
    for shape in [(1,), (4, 33), (3, 4, 5, 6)]:
        a, b = codes(rng, a_type, *shape), codes(rng, b_type, *shape)
        reply = client.try_op("quantized_elemwise_add", a=a, b=b, **limits).tensors()
        assert_adds(reply, a, b, limits)


@pairings
@pytest.mark.parametrize("calibration", [{}, {"min_calib_range": -8, "max_calib_range": 8}])
def test_ranges_change_between_calls(client, rng, model_name, a_type, b_type, calibration):
    names = ["a", "b", "a_min", "a_max", "b_min", "b_max"]
    step = {"op": "quantized_elemwise_add", **{name: name for name in names}, **calibration}
    client.put(f"/v1/models/{model_name}", {"steps": [step], "inputs": names}).ok(201)
    a, b = codes(rng, a_type, 70), codes(rng, b_type, 70)
    for a_extent, b_extent in [(1, 1), (1, 7.5), (7.5, 1), (0.01, 3), (1, 1)]:
        limits = ranges(a_type, a_extent, b_type, b_extent)
        call = {"a": a, "b": b, **limits}
        stored = client.post(f"/v1/models/{model_name}/infer", call)
        direct = client.try_op("quantized_elemwise_add", **call, **calibration)
        for reply in (stored, direct):
            assert_adds(reply.tensors(), a, b, limits | calibration)


@pairings
def test_a_zero_output_range_gives_zeros(client, rng, a_type, b_type):
    operands = {"a": codes(rng, a_type, 40), "b": codes(rng, b_type, 40)}
    calibrated = ranges(a_type, 1, b_type, 1) | {"min_calib_range": 0, "max_calib_range": 0}
    for limits in (ranges(a_type, 0, b_type, 0), calibrated):
        assert client.op("quantized_elemwise_add", **operands, **limits).tolist() == [0] * 40


def test_an_operand_with_a_zero_range_adds_nothing(client, rng):
    a, b = codes(rng, "int8", 40), codes(rng, "int8", 40)
    limits = ranges("int8", 3, "int8", 0) | {"min_calib_range": -3, "max_calib_range": 3}
    assert_same(client.op("quantized_elemwise_add", a=a, b=b, **limits), a)


def test_half_a_calibration_is_refused(client):
    one = np.int8([1])
    limits = ranges("int8", 1, "int8", 1)
    reply = client.try_op("quantized_elemwise_add", a=one, b=one, min_calib_range=-1, **limits)
    reply.error(400, "missing_argument", "max_calib_range")
