"""Kinds of fault that users of other int8 libraries have reported.

Each test gives the right value for a small case, in every operator where the fault could arise.
"""

import numpy as np
import pytest

import reference
from client import assert_same
from reference import Quantized
from samples import BYTE_TYPES, INTEGER_TYPES, OUTPUTS, codes, floats, quantized

INT32_MAX, INT32_MIN = 2**31 - 1, -(2**31)


def as_pointwise(tensor):
    """A matrix as the input or weight of a convolution that computes the same product."""
    if isinstance(tensor, Quantized):
        return Quantized(tensor.data[..., None], tensor.scale, tensor.zero_point, tensor.axis)
    return tensor[..., None]


@pytest.fixture(params=["fully_connected", "linear", "conv", "stored"])
def product(request, client, model_name):
    """product(input, weight, ...) replies with input @ weight.T, by each way to get it."""

    def by_operator(input, weight, **arguments):
        if request.param == "conv":
            input, weight = as_pointwise(input), as_pointwise(weight)
        return client.try_op(request.param, input=input, weight=weight, **arguments)

    def by_model(input, weight, bias=None, **arguments):
        tensors = {"weight": weight} | ({} if bias is None else {"bias": bias})
        assert client.put(f"/v1/models/{model_name}", tensors).status in (200, 201)
        path = f"/v1/models/{model_name}/infer"
        return client.post(path, {"input": input, **arguments}, format="safetensors")

    return by_model if request.param == "stored" else by_operator


@pytest.fixture(params=["quantize", "simulated_quantize", "sum"])
def to_codes(request, client):
    """to_codes(values, dtype, scale, zero_point) by each operator that quantizes any float."""

    def convert(values, dtype, scale, zero_point):
        x = np.float32(values)
        if request.param == "sum":
            result = {"out_type": dtype, "out_scale": scale, "out_zero_point": zero_point}
            return client.op("sum", inputs=[x], **result).tolist()
        given = {"dtype": dtype, "scale": scale, "zero_point": zero_point}
        return client.op(request.param, input=x, **given).tolist()

    return convert


def values(reply):
    return reply.output().ravel().tolist()


@pytest.mark.parametrize("k", [2, 64, 192, 1001])
def test_partial_sums_do_not_saturate_at_16_bits(product, k):
    x, weight = np.full((1, k), 255, np.uint8), np.full((1, k), 127, np.int8)
    assert values(product(x, weight, out_type="int32")) == [k * 32385]
    assert values(product(x, x, out_type="int32")) == [k * 65025]
    assert values(product(weight, weight, out_type="int32")) == [k * 16129]


def test_sums_do_not_saturate_on_the_way(client):
    up, down = np.full(70, 127, np.int8), np.full(70, -127, np.int8)
    output = client.op("sum", inputs=[up] * 300 + [down] * 299, out_type="int8")
    assert_same(output, up)


@pytest.mark.parametrize("repeats", [1, 50])
def test_minus_128_times_a_negative_is_positive(product, repeats):
    x, weight = np.int8([[-1, -128] * repeats]), np.int8([[-128, -128] * repeats])
    assert values(product(x, weight, out_type="int32")) == [16512 * repeats]
    assert values(product(weight, x, out_type="int32")) == [16512 * repeats]


def test_minus_128_has_a_magnitude(client):
    least = Quantized(np.int8([-128, 5]), 1)
    assert client.op("maxabsolute", input=least).tolist() == [128]
    kept = client.op("prepare_weight", weight=np.int8([[-128, 5]]), already_quantized=True)
    assert kept.tolist() == [[-128, 5]]


def test_odd_shapes_are_served(product, rng):
    assert values(product(np.int8([[1, 2, 3]]), np.int8([[4, 5, 6]]), out_type="int32")) == [32]
    for rows, k, n in [(1, 1, 1), (7, 1, 3), (3, 65, 1), (5, 63, 17)]:
        x, weight = codes(rng, "int8", rows, k), codes(rng, "int8", n, k)
        expected = np.int32(x) @ np.int32(weight).T
        assert values(product(x, weight, out_type="int32")) == expected.ravel().tolist()


@pytest.mark.parametrize("nothing", [0, 1e-45, 2.0**-120])
def test_a_row_of_zeros_leaves_the_bias(product, nothing):
    x, weight = np.float32([[nothing, 0]]), np.float32([[1, 2], [0, nothing]])
    assert values(product(x, weight, bias=[0.5, -3])) == [0.5, -3]


def test_zeros_are_no_divisor_elsewhere(client):
    zeros = np.zeros((2, 3), np.float32)
    assert_same(client.op("prepare_data", input=zeros, maxabs=0), np.int8(zeros))
    assert_same(client.op("prepare_weight", weight=zeros, maxabs=0), np.int8(zeros))
    assert_same(client.op("l2_normalize", input=zeros), zeros)
    assert_same(client.op("layer_norm", input=zeros), zeros)
    for dtype in INTEGER_TYPES:
        reply = client.try_op("quantize", input=zeros, dtype=dtype).tensors()
        assert_same(reply["output"], zeros.astype(dtype))
        assert reply["output_scale"].item() == 1


@pytest.mark.parametrize("scale", [1e-12, 1e-38])
def test_a_tiny_scale_does_not_overflow_the_bias(product, scale):
    one = np.int8([[1]])
    for x, weight in [(Quantized(one, scale), one), (one, Quantized(one, scale))]:
        assert values(product(x, weight, bias=[5])) == [5]
        assert values(product(x, weight, bias=[5], out_type="int8", out_scale=0.5)) == [10]


def test_a_tiny_output_scale_saturates_a_sum(client):
    terms = [Quantized(np.int8([1, -1, 3]), 2.0**100), Quantized(np.int8([0, 0, -3]), 2.0**100)]
    output = client.op("sum", inputs=terms, out_type="int8", out_scale=2.0**-100)
    assert output.tolist() == [127, -128, 0]


@pytest.mark.parametrize(("sign", "limit"), [(1, INT32_MAX), (-1, INT32_MIN)])
def test_an_int32_product_does_not_wrap(product, sign, limit):
    x, weight = np.int8([[sign]]), np.int8([[1]])
    product(x, weight, bias=np.int32([limit]), out_type="int32").error(400, "overflow")
    assert values(product(x, weight, bias=np.int32([limit - sign]), out_type="int32")) == [limit]
    assert values(product(x, weight, bias=np.int32([limit]))) == [sign * 2.0**31]


def test_a_long_int32_product_does_not_wrap(product):
    full = np.full((1, 33026), 255, np.uint8)
    product(full, full, out_type="int32").error(400, "overflow")
    assert values(product(full, full)) == [np.float32(33026 * 65025)]


def test_an_int32_sum_does_not_wrap(client):
    for terms in ([[INT32_MAX], [1]], [[INT32_MIN], [-1]]):
        client.try_op("sum", inputs=terms, out_type="int32").error(400, "overflow")
    there_and_back = [[INT32_MAX], [INT32_MAX], [-INT32_MAX]]
    assert client.op("sum", inputs=there_and_back, out_type="int32").tolist() == [INT32_MAX]


def test_subtracting_a_zero_point_does_not_wrap(client):
    far_apart = Quantized(np.int32([INT32_MAX]), 1, INT32_MIN)
    assert client.op("dequantize", input=far_apart).tolist() == [2.0**32]
    assert client.op("sum", inputs=[far_apart]).tolist() == [2.0**32]


@pytest.mark.parametrize("output", OUTPUTS.values(), ids=OUTPUTS)
def test_an_empty_batch_gives_an_empty_product(product, output):
    reply = product(np.zeros((0, 2), np.float32), np.float32([[1, 2], [3, 4], [5, 6]]), **output)
    assert reply.output().shape[:2] == (0, 3)


@pytest.mark.parametrize("shape", [(0, 2, 3), (2, 0, 3), (2, 3, 0)])
def test_empty_tensors_pass_through_every_operator(client, shape):
    x, q = np.zeros(shape, np.float32), np.zeros(shape, np.int8)
    unary = ["relu", "gelu", "tanh", "sigmoid", "softmax", "l2_normalize", "layer_norm"]
    calls = {op: {"input": x} for op in [*unary, "standardize"]} | {
        "quantize": {"input": x, "dtype": "uint8"},
        "simulated_quantize": {"input": x, "dtype": "int8"},
        "simulated_dequantize": {"input": x, "dtype": "int8"},
        "dequantize": {"input": q, "scale": 1},
        "prepare_data": {"input": x, "maxabs": 1},
        "sum": {"inputs": [x, q]},
        "quantized_elemwise_add": {"a": q, "b": q, "a_min": 0, "a_max": 1, "b_min": 0, "b_max": 1},
    }
    for op, arguments in calls.items():
        assert client.op(op, **arguments).shape == shape, op
    assert client.op("maxabsolute", input=x).tolist() == [0]
    chosen = client.try_op("choose_qparams", input=x, dtype="int8").tensors()
    assert (chosen["scale"].tolist(), chosen["zero_point"].tolist()) == ([1], [0])
    assert client.try_op("top_k", input=x, k=9).tensors()["indices"].shape == shape


@pytest.mark.parametrize("dtype", INTEGER_TYPES)
@pytest.mark.parametrize("repeats", [1, 35])
def test_nan_quantizes_to_the_zero_point(to_codes, dtype, repeats):
    assert to_codes([np.nan, 1] * repeats, dtype, 1, 7) == [7, 8] * repeats


@pytest.mark.parametrize("dtype", BYTE_TYPES)
def test_a_nan_product_quantizes_to_the_zero_point(product, dtype):
    x, weight = np.float32([[np.nan]]), np.ones((35, 1), np.float32)
    assert values(product(x, weight, out_type=dtype, out_scale=1, out_zero_point=7)) == [7] * 35


@pytest.mark.parametrize("dtype", INTEGER_TYPES)
@pytest.mark.parametrize("huge", [3e9, 2.0**31, 1e38, np.inf])
def test_huge_values_saturate_with_their_sign(to_codes, dtype, huge):
    limits = np.iinfo(dtype)
    output = to_codes([huge, -huge] * 20, dtype, 1, 0)
    # Simulated codes are float32, whose nearest value to the int32 maximum is 2^31.
    greatest = np.float32(limits.max) if isinstance(output[0], float) else limits.max
    assert output == [greatest, limits.min] * 20


def test_huge_results_saturate_with_their_sign(client, product):
    x, weight = Quantized(np.int8([[1]]), 3e9), np.int8([[1], [-1]])
    assert values(product(x, weight, out_type="int8", out_scale=1)) == [127, -128]
    terms = [Quantized(np.int8([1, -1]), 3e9)]
    output = client.op("sum", inputs=terms, out_type="int32", out_scale=1)
    assert output.tolist() == [INT32_MAX, INT32_MIN]


@pytest.mark.parametrize("dtype", INTEGER_TYPES)
def test_the_zero_point_is_added_after_rounding(to_codes, client, dtype):
    assert to_codes([0.5, 1.5] * 35, dtype, 1, 1) == [1, 3] * 35
    halves = Quantized(np.int8([1, 3] * 35), 0.5)
    output = client.op("sum", inputs=[halves], out_type=dtype, out_scale=1, out_zero_point=1)
    assert output.tolist() == [1, 3] * 35


@pytest.mark.parametrize("dtype", BYTE_TYPES)
def test_a_product_rounds_ties_to_even_and_then_adds_the_zero_point(product, dtype):
    x, weight = np.int8([[1]]), np.int8([[1], [3], [5]] * 12)
    assert (
        values(product(x, weight, out_type=dtype, out_scale=2, out_zero_point=1)) == [1, 3, 3] * 12
    )


def test_parameters_stay_on_their_axis(client):
    tens = np.full((2, 2), 10, np.int8)
    for axis, expected in [(0, [[9, 9], [8, 8]]), (1, [[9, 8], [9, 8]]), (-2, [[9, 9], [8, 8]])]:
        given = {"scale": [1, 1], "zero_point": [1, 2], "axis": axis}
        assert client.op("dequantize", input=tens, **given).tolist() == expected
        simulated = client.op("simulated_dequantize", input=np.float32(tens), dtype="int8", **given)
        assert simulated.tolist() == expected
        assert_same(client.op("quantize", input=expected, dtype="int8", **given), tens)
        assert client.op("relu", input=Quantized(tens, **given)).tolist() == expected
        assert client.op("sum", inputs=[Quantized(tens, **given)]).tolist() == expected


def test_a_square_weight_s_parameters_belong_to_its_outputs(product):
    weight = Quantized(np.full((2, 2), 10, np.int8), [1, 100], [1, 2], 0)
    assert values(product(np.int8([[1, 0]]), weight)) == [9, 800]


@pytest.mark.parametrize("axis", range(4))
def test_parameters_follow_their_axis_through_a_layout_switch(client, rng, axis):
    q = quantized(rng, "int8", 3, 3, 3, 3, axis=axis)
    for op, source, target in [("nchw_to_nhwc", 1, -1), ("nhwc_to_nchw", -1, 1)]:
        output = client.run([{"op": op, "input": "q"}, {"op": "dequantize"}], {"q": q})["output"]
        assert_same(output, np.moveaxis(reference.dequantize(q), source, target))


def test_each_channel_gets_parameters_from_its_own_extremes(client, rng):
    x = floats(rng, 3, 3) * np.float32([[1], [100], [0.01]])
    chosen = client.try_op("choose_qparams", input=x, dtype="int8", axis=0).tensors()
    alone = [reference.choose_qparams(row, "int8")[0].item() for row in x]
    assert chosen["scale"].tolist() == alone


@pytest.mark.parametrize("dtype", INTEGER_TYPES)
@pytest.mark.parametrize("length", [1, 33, 130])
def test_a_tie_goes_to_even_in_vector_bodies_and_tails(client, to_codes, dtype, length):
    for first, expected in [(2, 2), (4, 4)]:  # 5 / 2 and 7 / 2
        terms = [Quantized(np.full(length, code, np.uint8), 1) for code in (first, 3)]
        output = client.op("sum", inputs=terms, out_type=dtype, out_scale=2)
        assert output.tolist() == [expected] * length
        assert to_codes([first + 3] * length, dtype, 2, 0) == [expected] * length
    assert client.op("prepare_data", input=[2.5] * length, maxabs=127).tolist() == [2] * length


def test_a_mixed_type_add_loses_no_bit(client):
    operands = [(np.uint8([201] * 40), 0, 255.5), (np.int8([-100] * 40), -127.5, 127.5)]
    calibration = {"min_calib_range": -127.5, "max_calib_range": 127.5}
    for order in (operands, operands[::-1]):
        names = ["a", "a_min", "a_max", "b", "b_min", "b_max"]
        arguments = dict(zip(names, order[0] + order[1]))
        expected = np.int8([101] * 40)
        assert_same(client.op("quantized_elemwise_add", **arguments, **calibration), expected)
        assert_same(client.op("sum", inputs=[q for q, *_ in order], out_type="int8"), expected)
