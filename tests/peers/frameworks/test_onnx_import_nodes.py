"""Each node test of the onnx package, as a whole model: it passes, or is refused clearly."""

from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from client import safetensors_body
from source_tables import onnx_operators

VECTORS = Path(onnx.__file__).parent / "backend/test/data/node"
SUPPORTED = set(onnx_operators())
MODELS = {folder.name: onnx.load(folder / "model.onnx") for folder in sorted(VECTORS.iterdir())}
CASES = {
    case: model
    for case, model in MODELS.items()
    if {node.op_type for node in model.graph.node} <= SUPPORTED
}
# Each of their tests is outside their limits. tests/http/test_onnx.py and the exporters have them.
ALWAYS_REFUSED = {"Not", "MatMulInteger", "DynamicQuantizeLinear", "Max", "Min"}


def tensors(case, kind):
    files = (VECTORS / case / "test_data_set_0").glob(f"{kind}_*.pb")
    return [onnx.load_tensor(file) for file in sorted(files, key=lambda f: (len(f.name), f.name))]


def variant(case, varying):
    """The model with all but `varying` inputs as constants, and the tensors of those inputs.

    With none, a new input of zeros is added to each result, so that the results must be folded.
    """
    model = onnx.ModelProto.FromString(CASES[case].SerializeToString())
    graph = model.graph
    if not all(port.type.HasField("tensor_type") for port in [*graph.input, *graph.output]):
        return model, None
    given = tensors(case, "input")
    for port, tensor in zip(graph.input, given):
        tensor.name = port.name
    graph.initializer.extend(given[varying:])
    del graph.input[varying:]
    if varying:
        return model, {tensor.name: numpy_helper.to_array(tensor) for tensor in given[:varying]}
    graph.input.append(helper.make_tensor_value_info("zero", TensorProto.FLOAT, []))
    for port in graph.output:
        floats, total = f"{port.name} as floats", f"{port.name} plus zero"
        graph.node.append(helper.make_node("Cast", [port.name], [floats], to=TensorProto.FLOAT))
        graph.node.append(helper.make_node("Add", [floats, "zero"], [total]))
        port.name = total
    return model, {"zero": np.float32(0)}


def tolerance(case, expected):
    if any(node.op_type == "Conv" for node in CASES[case].graph.node):
        return {"atol": 0.01 * abs(expected).max()}  # it runs in int8, and warns of that
    halves = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
    if any(port.type.tensor_type.elem_type in halves for port in CASES[case].graph.input):
        return {"rtol": 1e-2, "atol": 1e-3}  # the expected values are the rounded ones
    return {"rtol": 1e-4, "atol": 1e-5}


def passes(client, name, case, varying) -> bool:
    """False if it is refused."""
    model, feeds = variant(case, varying)
    reply = client.put(f"/v1/models/{name}", model.SerializeToString())
    if reply.status == 400:
        code, message = reply.json()["code"], reply.json()["error"]
        assert code == "unsupported_format", reply
        assert message.startswith(("node ", "input ", "output ", "the graph takes")), reply
        return False
    assert reply.status in (200, 201), reply
    body = safetensors_body(feeds)
    reply = client.post(f"/v1/models/{name}/infer", body, format="safetensors")
    if reply.status == 400 and "negative_indices" in case:
        return False
    outputs = reply.tensors()
    for port, tensor in zip(model.graph.output, tensors(case, "output"), strict=True):
        ours, expected = outputs[port.name], numpy_helper.to_array(tensor)
        assert ours.shape == expected.shape
        if case.startswith("test_qlinearmatmul") and expected.dtype == np.int8:
            # These expect results to wrap around, though the operator is defined to saturate.
            expected = np.where(np.isin(ours, (-128, 127)), ours, expected)
        if expected.dtype.kind in "iub":
            np.testing.assert_array_equal(ours, expected)
        else:
            expected = expected.astype(np.float64)
            np.testing.assert_allclose(ours, expected, **tolerance(case, expected))
    return True


def outcomes(client, name, case) -> list[bool]:
    counts = {0, min(1, len(CASES[case].graph.input)), len(CASES[case].graph.input)}
    return [passes(client, name, case, varying) for varying in sorted(counts)]


@pytest.mark.parametrize("case", CASES)
def test_no_wrong_value(client, model_name, case):
    assert outcomes(client, model_name, case)


def test_every_operator_passes_some(client, model_name):
    """So refusing everything is no way to pass."""
    passed, tried = Counter(), Counter()
    for case, model in CASES.items():
        if len(model.graph.node) == 1:
            tried[model.graph.node[0].op_type] += 1
            passed[model.graph.node[0].op_type] += any(outcomes(client, model_name, case))
    assert {op for op in tried if not passed[op]} == ALWAYS_REFUSED
