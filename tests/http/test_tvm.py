"""TVM's simulated quantization gives the codes of the real one, as floats."""

import numpy as np
import pytest

from client import assert_same
from samples import EDGES, INTEGER_TYPES, assert_matches_reference, codes, floats

SHAPE = (3, 5, 37)
TYPE_CODES = {"int8": 1, "uint8": 2, "int32": 3}


def parameters(rng, axis, zero_point_reach):
    count = () if axis is None else SHAPE[axis]
    return {
        "scale": np.float32(rng.uniform(0.01, 0.5, count)),
        "zero_point": rng.integers(-zero_point_reach, zero_point_reach, count, np.int32),
        "axis": axis,
    }


@pytest.mark.parametrize("dtype", INTEGER_TYPES)
@pytest.mark.parametrize("axis", [None, 0, 1, 2, -1, -2, -3])
@pytest.mark.parametrize("zero_point_reach", [100, 400, 2**31 - 1])
def test_simulated_equals_real(client, rng, dtype, axis, zero_point_reach):
    given = parameters(rng, axis, zero_point_reach)
    x = floats(rng, *SHAPE) * 40
    x[0, 0, : EDGES.size] = EDGES
    real = assert_matches_reference(client, "quantize", input=x, dtype=dtype, **given)
    simulated = client.op("simulated_quantize", input=x, dtype=dtype, **given)
    assert_same(simulated, np.float32(real))

    # A simulated code is a float32, so only integers which that can hold are comparable.
    q = codes(rng, dtype, *SHAPE)
    q = q & ~0xFF if dtype == "int32" else q
    assert_same(
        client.op("simulated_dequantize", input=np.float32(q), dtype=dtype, **given),
        client.op("dequantize", input=q, **given),
    )


@pytest.mark.parametrize("op", ["simulated_quantize", "simulated_dequantize"])
def test_type_codes_and_the_default_axis(client, rng, op):
    x = np.rint(floats(rng, *SHAPE) * 30)
    given = parameters(rng, -1, 50)
    for name, code in TYPE_CODES.items():
        by_code = client.op(op, input=x, dtype=code, **given | {"axis": None})
        assert_same(by_code, client.op(op, input=x, dtype=name, **given))


@pytest.mark.parametrize("op", ["simulated_quantize", "simulated_dequantize"])
@pytest.mark.parametrize("dtype", ["disable", 0])
def test_disabled_passes_through(client, op, dtype):
    assert_same(client.op(op, input=EDGES, dtype=dtype, scale=0.5, zero_point=3), EDGES)


@pytest.mark.parametrize("op", ["simulated_quantize", "simulated_dequantize"])
def test_parameters_are_not_recycled(client, op):
    reply = client.try_op(op, input=[[1, 2, 3, 4]], dtype="int8", scale=[1, 2])
    reply.error(400, "shape_mismatch", "scale")
