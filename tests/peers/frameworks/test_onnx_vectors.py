"""The node test vectors that the onnx package ships."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_nodes import NODES

from client import assert_same

VECTORS = Path(onnx.__file__).parent / "backend/test/data/node"
FAMILIES = re.compile(
    r"test_((de|dynamic)?quantizelinear|matmulinteger|convinteger|qlinear|sum_|relu|gelu|tanh"
    r"|sigmoid|softmax_|l2normalization|layer_normalization|top_k)"
)
# Other types, blocked scales, other variants, and the same nodes spelt out as graphs.
NOT_IN_Q8D = re.compile(r"e4m3|e5m2|float4|int(2|4|16)|blocked|gelu_tanh|smallest|expanded")
# These expect an int8 result to wrap around, though the operator is defined to saturate.
WRAPPING = re.compile(r"qlinearmatmul_.D_int8")
CASES = sorted(
    folder.name
    for folder in VECTORS.iterdir()
    if FAMILIES.match(folder.name) and not NOT_IN_Q8D.search(folder.name)
)


def node_of(case):
    return onnx.load(VECTORS / case / "model.onnx").graph.node[0]


def tensors(case, kind):
    files = sorted((VECTORS / case / "test_data_set_0").glob(f"{kind}_*.pb"))
    return [onnx.numpy_helper.to_array(onnx.load_tensor(file)) for file in files]


def unbounded_qlinear_matmul(a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero):
    product = (np.int64(a) - a_zero) @ (np.int64(b) - b_zero)
    return np.rint(product * (a_scale * b_scale / y_scale)).astype(np.int64) + y_zero


def test_every_node_has_vectors():
    assert {node_of(case).op_type for case in CASES} == set(NODES)


@pytest.mark.parametrize("case", CASES)
def test_vector(client, case):
    node = node_of(case)
    attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
    outputs = NODES[node.op_type](client, *tensors(case, "input"), **attributes)
    for ours, expected in zip(outputs, tensors(case, "output")):
        if WRAPPING.search(case):
            unbounded = unbounded_qlinear_matmul(*tensors(case, "input"))
            assert_same(unbounded.astype(np.int8), expected)
            assert_same(ours, np.int8(np.clip(unbounded, -128, 127)))
        elif ours.dtype.kind == "f" and "quantize" not in case:
            np.testing.assert_allclose(ours, expected, rtol=4e-6, atol=4e-6)
        else:
            assert_same(ours, expected)
