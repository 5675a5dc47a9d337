"""The models of the comparison: layers with normally distributed weights."""

import io
import logging
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnxruntime.quantization import QuantType, quantize_dynamic

from wrk import LoadError

Floats = NDArray[np.float32]

# Rounding to int8 costs about 1%, and ONNX Runtime's saturating sums on AVX2 a few more.
TOLERANCE = 0.1


class Layer:
    def __init__(self, inputs: int, outputs: int) -> None:
        random = np.random.default_rng([inputs, outputs])
        self.name = f"{inputs}x{outputs}"
        self.weight = random.standard_normal((outputs, inputs), np.float32) / inputs**0.5
        self.bias = random.standard_normal(outputs, np.float32) / 10
        self.reply_bytes = self.bias.nbytes

    def sample(self, rows: int) -> Floats:
        return np.random.default_rng(0).standard_normal((rows, self.weight.shape[1]), np.float32)

    def forward(self, rows: Floats) -> Floats:
        output: Floats = rows @ self.weight.T + self.bias
        return output

    def query(self) -> str:
        """What an upload needs besides the file."""
        return ""

    def check(self, source: str, rows: Floats, output: Floats) -> None:
        """Fails unless `output` is close to the float32 result."""
        expected = self.forward(rows).ravel()
        if output.size != expected.size:
            raise LoadError(f"{source} gave {output.size} values, not {expected.size}")
        error = np.linalg.norm(output.ravel() - expected) / np.linalg.norm(expected)
        if not error < TOLERANCE:
            raise LoadError(f"{source} gave a result that is off by {error:.0%}")

    def to_npz(self) -> bytes:
        stream = io.BytesIO()
        np.savez(stream, weight=self.weight, bias=self.bias)
        return stream.getvalue()

    def write_onnx(self, folder: Path) -> Path:
        """Writes the layer as ONNX Runtime's dynamic quantization leaves it."""
        make = onnx.helper
        outputs, inputs = self.weight.shape
        graph = make.make_graph(
            [
                make.make_node("MatMul", ["input", "weight"], ["product"]),
                make.make_node("Add", ["product", "bias"], ["output"]),
            ],
            self.name,
            [make.make_tensor_value_info("input", onnx.TensorProto.FLOAT, ["rows", inputs])],
            [make.make_tensor_value_info("output", onnx.TensorProto.FLOAT, ["rows", outputs])],
            [
                onnx.numpy_helper.from_array(self.weight.T, "weight"),
                onnx.numpy_helper.from_array(self.bias, "bias"),
            ],
        )
        model = make.make_model(graph, opset_imports=[make.make_opsetid("", 17)], ir_version=8)
        logging.disable(logging.WARNING)  # advice on preparing larger graphs
        quantize_dynamic(model, folder / "int8.onnx", per_channel=True, weight_type=QuantType.QInt8)
        return folder / "int8.onnx"


class Encoder(Layer):
    """The 36 layers of MiniLM, one after another: six times four square ones and a wide pair."""

    def __init__(self) -> None:
        super().__init__(384, 384)
        self.name = "encoder"
        self.layers = 6 * (4 * [Layer(384, 384)] + [Layer(384, 1536), Layer(1536, 384)])
        for layer in self.layers:  # orthogonal weights do not magnify the errors before them
            left, _, right = np.linalg.svd(layer.weight, full_matrices=False)
            layer.weight = left @ right

    def forward(self, rows: Floats) -> Floats:
        for layer in self.layers:
            rows = layer.forward(rows)
        return rows

    def to_npz(self) -> bytes:
        tensors: dict[str, Any] = {}
        for i, layer in enumerate(self.layers):
            tensors |= {f"l{i}.weight": layer.weight, f"l{i}.bias": layer.bias}
        stream = io.BytesIO()
        np.savez(stream, **tensors)
        return stream.getvalue()

    def query(self) -> str:
        return "?layers=" + ",".join(f"l{i}" for i in range(len(self.layers)))
