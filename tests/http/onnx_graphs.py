"""Small ONNX models, written in ONNX's own text syntax, and their results."""

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

from samples import floats


def graph(inputs, nodes, constants=None, outputs="float[] y", opset=20) -> onnx.ModelProto:
    """Constants that are no arrays are float32, or int64 if they are whole numbers."""
    domains = f'"": {opset}, "ai.onnx.ml": 1, "com.microsoft": 1'
    header = f"<ir_version: 9, opset_import: [{domains}]>"
    model = onnx.parser.parse_model(f"{header} g ({inputs}) => ({outputs}) {{ {nodes} }}")
    for name, value in (constants or {}).items():
        array = np.asarray(value)
        if array.dtype == np.float64 and not isinstance(value, np.ndarray):
            array = np.float32(array)
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return model


def mlp(rng, widths=(6, 9, 3), batch="N") -> onnx.ModelProto:
    """Two layers and a softmax, from `x` to `y`."""
    first, hidden, last = widths
    constants = {
        "w1": floats(rng, hidden, first) / np.float32(first**0.5),
        "b1": floats(rng, hidden),
        "w2": floats(rng, hidden, last) / np.float32(hidden**0.5),
        "b2": floats(rng, last),
    }
    nodes = """h = Gemm <transB = 1> (x, w1, b1)  r = Relu(h)
               p = MatMul(r, w2)  s = Add(p, b2)  y = Softmax(s)"""
    return graph(f"float[{batch}, {first}] x", nodes, constants)


def tower(rng, batch="N") -> onnx.ModelProto:
    """Two inputs of ids, normalized as PyTorch writes it."""
    constants = {"users": floats(rng, 9, 4), "items": floats(rng, 9, 3), "w": floats(rng, 7, 5)}
    nodes = """u = Gather(users, user)  all = Gather(items, history)
               i = ReduceMean <keepdims = 0> (all, one)  c = Concat <axis = 1> (u, i)
               h = MatMul(c, w)  norm = ReduceL2(h, one)  safe = Clip(norm, least)
               shape = Shape(h)  wide = Expand(safe, shape)  y = Div(h, wide)"""
    inputs = f"int64[{batch}] user, int64[{batch}, T] history"
    return graph(inputs, nodes, constants | {"one": [1], "least": 1e-12})


def inputs_for(model, rng, length) -> dict[str, np.ndarray]:
    """Each axis that the model leaves open gets `length`."""
    feeds = {}
    for port in model.graph.input:
        tensor = port.type.tensor_type
        shape = [axis.dim_value or length for axis in tensor.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        values = rng.integers(0, 9, shape) if dtype.kind in "iu" else rng.standard_normal(shape)
        feeds[port.name] = values.astype(dtype)
    return feeds


def evaluate(model, feeds) -> dict[str, np.ndarray]:
    reference = ReferenceEvaluator(model)
    return dict(zip(reference.output_names, reference.run(None, feeds)))


def save(model, path, data=None):
    """`data` names a file beside it for all of its weights."""
    path.parent.mkdir(parents=True, exist_ok=True)
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    onnx.save(copy, path, save_as_external_data=bool(data), location=data, size_threshold=0)
    return path
