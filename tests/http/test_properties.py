"""Generated requests against the reference. conftest.py makes them the same on every run."""

import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import reference
from client import assert_same
from reference import Quantized
from samples import (
    BYTE_TYPES,
    FLOAT_MAX,
    INTEGER_TYPES,
    OUTPUTS,
    assert_matches_reference,
    codes,
    floats,
    operand,
)

integer_types = st.sampled_from(INTEGER_TYPES)
generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)
scales = st.one_of(
    st.floats(2.0**-23, float(FLOAT_MAX), width=32),
    st.floats(2.0**-23, 4, width=32),
    st.integers(-23, 127).map(lambda exponent: 2.0**exponent),
)
zero_points = st.integers(-300, 300) | st.integers(-(2**31), 2**31 - 1)
outputs = st.sampled_from(list(OUTPUTS.values()))


def operand_kinds(*parameters):
    return st.sampled_from(["float32"] + [t + p for t in BYTE_TYPES for p in parameters])


@st.composite
def shapes(draw):
    """Ranks from 1 to 31; all axes but three at most have length 1."""
    shape = [1] * draw(st.integers(1, 4) | st.integers(5, 31) | st.just(31))
    for longest in (40, 5, 3):
        shape[draw(st.integers(0, len(shape) - 1))] = draw(st.integers(1, longest))
    return tuple(shape)


def axes(shape):
    long_axes = [i for i in range(-len(shape), len(shape)) if shape[i] > 1] or [0]
    return st.none() | st.sampled_from(long_axes) | st.integers(-len(shape), len(shape) - 1)


@st.composite
def parameters(draw, shape):
    axis = draw(axes(shape))
    count = () if axis is None else shape[axis]
    return {
        "scale": draw(arrays(np.float32, count, elements=scales)),
        "zero_point": draw(arrays(np.int32, count, elements=zero_points)),
        "axis": axis,
    }


@given(st.data(), shapes(), integer_types, generators)
def test_quantize(server, data, shape, dtype, rng):
    chosen = data.draw(parameters(shape))
    anything = data.draw(arrays(np.float32, shape, elements=st.floats(width=32)))
    # Arbitrary floats nearly all saturate, so half are put on or between codes instead.
    ends = [reference.dequantize(Quantized(codes(rng, dtype, *shape), **chosen)) for _ in range(2)]
    between = reference.sum([end / 2 for end in ends])
    x = np.where(rng.random(shape) < 0.5, between, anything)
    assert_matches_reference(server.client, "quantize", input=x, dtype=dtype, **chosen)


@given(st.data(), shapes(), integer_types, generators)
def test_dequantize(server, data, shape, dtype, rng):
    chosen, q = data.draw(parameters(shape)), codes(rng, dtype, *shape)
    expected = assert_matches_reference(server.client, "dequantize", input=Quantized(q, **chosen))
    assert_same(server.client.op("dequantize", input=q, **chosen), expected)


@given(st.data(), shapes(), integer_types, st.booleans(), st.booleans())
def test_choose_qparams(server, data, shape, dtype, reduce_range, symmetric):
    finite = st.floats(width=32, allow_nan=False, allow_infinity=False)
    arguments = {
        "input": data.draw(arrays(np.float32, shape, elements=finite | st.floats(-9, 9, width=32))),
        "dtype": dtype,
        "axis": data.draw(axes(shape)),
        "reduce_range": reduce_range,
        "symmetric": symmetric,
    }
    reply = server.client.try_op("choose_qparams", **arguments).tensors()
    scale, zero_point = reference.choose_qparams(**arguments)
    assert_same(reply["scale"], scale)
    assert_same(reply["zero_point"], zero_point)


@given(st.data(), shapes(), st.lists(integer_types, min_size=1, max_size=5), generators)
def test_sum(server, data, shape, dtypes, rng):
    inputs = []
    for dtype in dtypes:
        zero_point = codes(rng, dtype)
        inputs.append(Quantized(codes(rng, dtype, *shape), data.draw(scales), zero_point))
    result = {}
    if out_type := data.draw(st.none() | integer_types):
        # Near the largest input scale, the result is neither all zeros nor all saturated.
        out_scale = data.draw(scales | st.just(max(term.scale for term in inputs)))
        result = {"out_type": out_type, "out_scale": out_scale}
        result["out_zero_point"] = codes(rng, out_type).item()
    assert_matches_reference(server.client, "sum", inputs=inputs, **result)


@given(
    st.tuples(st.integers(1, 20), st.integers(1, 150), st.integers(1, 70)),
    operand_kinds("", "/tensor", "/row"),
    operand_kinds("", "/tensor", "/row"),
    outputs,
    generators,
)
def test_linear(server, size, input_kind, weight_kind, output, rng):
    rows, k, n = size
    x, weight = operand(rng, input_kind, rows, k), operand(rng, weight_kind, n, k)
    bias = np.rint(floats(rng, n) * 9)
    assert_matches_reference(server.client, "linear", input=x, weight=weight, bias=bias, **output)


@st.composite
def convolutions(draw):
    def per_axis(low, high):
        return draw(st.lists(st.integers(low, high), min_size=rank, max_size=rank))

    rank, groups, batch = (draw(st.integers(1, 3)) for _ in range(3))
    inputs, outputs = draw(st.integers(1, 6)), draw(st.integers(1, 19))
    kernel, dilation, padding = per_axis(1, 3), per_axis(1, 2), per_axis(0, 2)
    spare = per_axis(0, math.floor(40 ** (1 / rank)))
    size = [
        max(1, d * (k - 1) + 1 - 2 * p) + s for k, d, p, s in zip(kernel, dilation, padding, spare)
    ]
    layout = {"groups": groups, "stride": per_axis(1, 3), "padding": padding, "dilation": dilation}
    return (batch, groups * inputs, *size), (groups * outputs, inputs, *kernel), layout


@given(
    convolutions(),
    operand_kinds("/tensor"),
    operand_kinds("/tensor", "/row"),
    outputs,
    generators,
)
def test_grouped_convolution(server, convolution, input_kind, weight_kind, output, rng):
    input_shape, weight_shape, layout = convolution
    assert_matches_reference(
        server.client,
        "conv",
        input=operand(rng, input_kind, *input_shape),
        weight=operand(rng, weight_kind, *weight_shape),
        bias=operand(rng, rng.choice(["float32", "int32/tensor"]), weight_shape[0]),
        **layout,
        **output,
    )
