"""quantized_elemwise_add against MXNet 1.9.1."""

import numpy as np
import pytest

from samples import BYTE_TYPES, codes

np.bool = bool  # MXNet uses this alias, which NumPy 1.24 removed
import mxnet as mx  # noqa: E402


def both(client, a, b, limits, **calibration):
    """Output, min and max from q8d, and from MXNet."""
    ours = client.try_op("quantized_elemwise_add", a=a, b=b, **limits, **calibration).tensors()
    tensors = [a, b, *(np.float32([limit]) for limit in limits.values())]
    arrays = [mx.nd.array(tensor, dtype=tensor.dtype) for tensor in tensors]
    theirs = mx.nd.contrib.quantized_elemwise_add(*arrays, **calibration)
    return [ours[name] for name in ("output", "min", "max")], [x.asnumpy() for x in theirs]


def random_pair(client, rng, a_type, b_type, **calibration):
    """The two outputs, whose types and ranges must agree."""
    a, b = codes(rng, a_type, 3, 4, 15, 16), codes(rng, b_type, 3, 4, 15, 16)
    a_min, b_min = (-2.5 if a_type == "int8" else 0), (-6.1 if b_type == "int8" else 0)
    limits = {"a_min": a_min, "a_max": 2.5, "b_min": b_min, "b_max": 6.1}
    ours, theirs = both(client, a, b, limits, **calibration)
    assert [x.dtype for x in ours] == [x.dtype for x in theirs]
    assert [x.item() for x in ours[1:]] == [x.item() for x in theirs[1:]]
    return ours[0].astype(np.int64), theirs[0]


@pytest.mark.parametrize("a_type", BYTE_TYPES)
@pytest.mark.parametrize("b_type", BYTE_TYPES)
def test_calibrated(client, rng, a_type, b_type):
    ours, theirs = random_pair(client, rng, a_type, b_type, min_calib_range=-3, max_calib_range=9)
    assert np.abs(ours - theirs).max() <= 1
    # Of a mixed pair, MXNet rounds the uint8 operand before it adds.
    assert np.mean(ours != theirs) < (0.01 if a_type == b_type else 0.3)


@pytest.mark.parametrize("dtype", BYTE_TYPES)
def test_not_calibrated(client, rng, dtype):
    ours, theirs = random_pair(client, rng, dtype, dtype)
    assert np.abs(ours - theirs).max() <= 2.0**31 * 2.0**-22  # MXNet computes in float32


def test_only_q8d_adds_all_of_a_mixed_pair(client):
    a, b = np.uint8([201]), np.int8([-100])
    limits = {"a_min": 0, "a_max": 255.5, "b_min": -127.5, "b_max": 127.5}

    results = both(client, a, b, limits, min_calib_range=-127.5, max_calib_range=127.5)
    assert [output.item() for output, _, _ in results] == [101, 127 - 100]

    results = both(client, a, b, limits)
    assert [round(output.item() * high.item() / 2**31) for output, _, high in results] == [
        101,
        -100,
    ]
