"""Against ONNX Runtime. Products are uint8 by uint8, its one path that never saturates."""

import numpy as np
import onnxruntime
import pytest
from onnx import helper
from onnx_nodes import NODES

from client import assert_same
from samples import BYTE_TYPES, assert_rarely_one_apart, codes, floats


def both(client, op_type, *inputs, **attributes):
    """Pairs of q8d's output and ONNX Runtime's."""
    feed = {f"x{i}": np.asarray(tensor) for i, tensor in enumerate(inputs)}
    ours = NODES[op_type](client, *feed.values(), **attributes)
    results = [f"y{i}" for i in range(len(ours))]
    graph = helper.make_graph(
        [helper.make_node(op_type, feed, results, **attributes)],
        op_type,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feed.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in results],
    )
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return list(zip(ours, session.run(None, feed)))


def assert_agree(client, op_type, *inputs, **attributes):
    for ours, theirs in both(client, op_type, *inputs, **attributes):
        assert_same(ours, theirs)


def scales(rng, *shape):
    return np.float32(rng.uniform(0.01, 0.03, shape))


@pytest.mark.parametrize("dtype", BYTE_TYPES)
@pytest.mark.parametrize("axis", [None, 0, 1, -1])
def test_quantize_and_dequantize(client, rng, dtype, axis):
    shape = (5, 40, 67)
    count, attributes = ((), {}) if axis is None else ((shape[axis],), {"axis": axis})
    # Two decimals on both sides make many ties, where only a true division agrees.
    given = [np.round(scales(rng, *count), 2), codes(rng, dtype, *count)]
    assert_agree(client, "QuantizeLinear", np.round(floats(rng, *shape), 2), *given, **attributes)
    assert_agree(client, "DequantizeLinear", codes(rng, dtype, *shape), *given, **attributes)


@pytest.mark.parametrize("centre", [-9, 0, 1, 9])
@pytest.mark.parametrize("spread", [0, 1])
def test_dynamic_quantize(client, rng, centre, spread):
    assert_agree(client, "DynamicQuantizeLinear", centre + spread * floats(rng, 30, 70))


@pytest.mark.parametrize(("rows", "k", "n"), [(1, 1, 1), (3, 1001, 17), (40, 129, 70)])
def test_matmul(client, rng, rows, k, n):
    a, b = codes(rng, "uint8", 2, rows, k), codes(rng, "uint8", k, n)
    a_zero, b_zero = np.uint8(121), rng.integers(120, 136, n, np.uint8)
    assert_agree(client, "MatMulInteger", a, b, a_zero, b_zero)
    operands = [a, scales(rng), a_zero, b, scales(rng, n), b_zero]
    assert_rarely_one_apart(
        *both(client, "QLinearMatMul", *operands, np.float32(0.7), np.uint8(130))[0]
    )


@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize("group", [1, 2, 4])
def test_convolution(client, rng, axes, group):
    x, w = codes(rng, "uint8", 2, 4, *[13] * axes), codes(rng, "uint8", 8, 4 // group, *[3] * axes)
    layout = {
        "group": group,
        "pads": [1, 0, 2][:axes] * 2,
        "strides": [2, 1, 3][:axes],
        "dilations": [1, 2, 1][:axes],
    }
    x_zero, w_zero = np.uint8(121), np.uint8(133)
    assert_agree(client, "ConvInteger", x, w, x_zero, w_zero, **layout)
    operands = [x, scales(rng), x_zero, w, scales(rng, 8), w_zero]
    rest = [np.float32(0.3), np.uint8(130), rng.integers(-9000, 9000, 8, np.int32)]
    assert_rarely_one_apart(*both(client, "QLinearConv", *operands, *rest, **layout)[0])
