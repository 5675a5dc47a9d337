"""q8d and its peers, each with prepacked weights, one thread, and its preferred types."""

import platform
import warnings
import weakref
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnxruntime
import torch
from onnx import NodeProto, helper, numpy_helper

from gemm_data import Operands, quantize_rows
from harness import Array, Loop, Options, address, aligned, call, repeated

# PyTorch calls its quantized tensors deprecated, but reaches FBGEMM through nothing else.
warnings.filterwarnings("ignore", category=UserWarning)
warnings.filterwarnings("ignore", category=DeprecationWarning)
torch.set_num_threads(1)

IS_ARM = platform.machine() == "aarch64"
PRECISIONS = ("int8", "rotated", "float32")  # in the order of q8_precision


@dataclass(eq=False)
class Contender:
    loop: Loop
    result: Callable[[], Array]
    """The product, in the reference's units, once the loop has run."""
    resolution: float = 0
    """How far rounding alone may take a result from the reference."""
    borrowed: object = None
    """Arrays that native code points into."""
    native: tuple[int, int] | None = None
    """The address of a C function that does what `loop` does, and the handle that it takes."""


def cycle(layers: list[Contender]) -> Loop:
    """Each of its calls runs every layer once, in order: from C, if they can be."""
    if all(layer.native for layer in layers):
        table = np.array([layer.native for layer in layers], np.uintp)
        return lambda passes: call("bench_cycle", table, len(layers), passes)

    def run() -> None:
        for layer in layers:
            layer.loop(1)

    return repeated(run)


def _empty_output(operands: Operands, dtype: type) -> Array:
    m, _, n = operands.shape
    return aligned(np.zeros((m, n), dtype))


def _unsigned(codes: Array) -> Array:
    """The same values with a zero point of 128."""
    return aligned(codes.view(np.uint8) ^ np.uint8(128))


class Layer:
    """A weight packed by q8d, with its input and output."""

    def __init__(self, operands: Operands, options: Options, bias: Array | None = None) -> None:
        self.input, self.weight, self.bias = operands.input, operands.weight, bias
        self.out = _empty_output(operands, np.int32 if bias is None else np.float32)
        arguments = (options.isa, *operands.shape, self.input, bias, self.out)
        self.handle = call("bench_layer_new", *arguments)
        if not self.handle:
            raise MemoryError(operands.shape)
        weakref.finalize(self, call, "bench_layer_free", self.handle)
        self.pack(1)

    def pack(self, calls: int) -> None:
        call("bench_layer_pack", self.handle, self.weight, self.weight.dtype == np.float32, calls)


def q8d(operands: Operands, options: Options, bias: Array | None = None) -> Contender:
    layer = Layer(operands, options, bias)
    return Contender(
        lambda calls: call("bench_layer_run", layer.handle, calls),
        lambda: layer.out,
        native=(address("bench_layer_run"), layer.handle),
    )


def q8d_linear(operands: Operands, options: Options, precision: str) -> Contender:
    source, out = aligned(operands.input), _empty_output(operands, np.float32)
    arguments = (PRECISIONS.index(precision), *operands.shape, source, operands.weight, out)
    handle = call("bench_linear_new", options.isa, *arguments)
    if not handle:
        raise MemoryError(operands.shape)
    contender = Contender(
        lambda calls: call("bench_linear_run", handle, calls),
        lambda: out,
        borrowed=source,
        native=(address("bench_linear_run"), handle),
    )
    weakref.finalize(contender, call, "bench_linear_free", handle)
    return contender


def onednn_contender(handle: int, result: Callable[[], Array], borrowed: object) -> Contender:
    contender = Contender(
        lambda calls: call("bench_onednn_run", handle, calls, lib="onednn"),
        result,
        borrowed=borrowed,
        native=(address("bench_onednn_run", lib="onednn"), handle),
    )
    weakref.finalize(contender, call, "bench_onednn_free", handle, lib="onednn")
    return contender


def onednn(operands: Operands, is_convolution: bool) -> Contender:
    """It is spared the zero point, which is taken out of its result afterwards."""
    source, out = _unsigned(operands.input), _empty_output(operands, np.int32)
    arguments = (is_convolution, False, *operands.shape, source, operands.weight, out)
    handle = call("bench_onednn_new", *arguments, lib="onednn")
    return onednn_contender(
        handle, lambda: out - 128 * operands.weight.sum(axis=1, dtype=np.int32), borrowed=source
    )


def onednn_float(operands: Operands, is_convolution: bool) -> Contender:
    source, out = aligned(operands.input), _empty_output(operands, np.float32)
    arguments = (is_convolution, True, *operands.shape, source, operands.weight, out)
    handle = call("bench_onednn_new", *arguments, lib="onednn")
    return onednn_contender(handle, lambda: out, borrowed=source)


def onnx_runtime(node: NodeProto, x: Array, y: Array, constants: dict[str, Array]) -> Contender:
    x_info, y_info = (
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
        for name, a in (("x", x), ("y", y))
    )
    initializers = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    graph = helper.make_graph([node], "product", [x_info], [y_info], initializers)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=8)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), settings)
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_output("y", "cpu", 0, y.dtype, y.shape, y.ctypes.data)
    return Contender(repeated(lambda: session.run_with_iobinding(binding)), lambda: y, borrowed=x)


def onnx_integer(operands: Operands, unsigned_weights: bool) -> Contender:
    weight = _unsigned(operands.weight) if unsigned_weights else operands.weight
    constants = {
        "w": weight.T,
        "x_zero": np.array(128, np.uint8),
        "w_zero": np.array(128 * unsigned_weights, weight.dtype),
    }
    node = helper.make_node("MatMulInteger", ["x", *constants], ["y"])
    out = _empty_output(operands, np.int32)
    return onnx_runtime(node, _unsigned(operands.input), out, constants)


def onnx_dynamic(operands: Operands, bias: Array) -> Contender:
    """The fused operator that a model from onnxruntime.quantization.quantize_dynamic runs."""
    codes, scales = quantize_rows(operands.weight)
    constants = {"w": codes.T, "scale": scales, "zero": np.zeros(len(codes), np.int8), "bias": bias}
    node = helper.make_node(
        "DynamicQuantizeMatMul", ["x", *constants], ["y"], domain="com.microsoft"
    )
    return onnx_runtime(node, operands.input, _empty_output(operands, np.float32), constants)


def _torch_codes(codes: Array, zero_point: int) -> torch.Tensor:
    return torch._make_per_tensor_quantized_tensor(torch.from_numpy(codes), 1.0, zero_point)


def fbgemm(operands: Operands) -> Contender:
    """Timed with its uint8 output; its sums are read through the variant that gives floats."""
    torch.backends.quantized.engine = "fbgemm"
    operators = torch.ops.quantized
    packed = operators.linear_prepack(_torch_codes(operands.weight, 0), None)
    source = _torch_codes(_unsigned(operands.input), 128)
    floats = torch.from_numpy(operands.input.astype(np.float32))
    to_floats = operators.linear_with_input_q_dq_qweight_dq_output_fp32
    return Contender(
        repeated(lambda: operators.linear(source, packed, 4096.0, 128)),
        lambda: np.asarray(to_floats(floats, 1.0, 128, packed)),
    )


def qnnpack(operands: Operands) -> Contender:
    """PyTorch's engine on Arm, which has only 8-bit output."""
    torch.backends.quantized.engine = "qnnpack"
    packed = torch.ops.quantized.linear_prepack(_torch_codes(operands.weight, 0), None)
    source = _torch_codes(_unsigned(operands.input), 128)
    scale = float(np.abs(operands.input.astype(np.float32) @ operands.weight.T).max()) / 126

    def run() -> torch.Tensor:
        return torch.ops.quantized.linear(source, packed, scale, 128)

    return Contender(repeated(run), lambda: np.asarray(run().dequantize()), resolution=scale)


def torch_dynamic(operands: Operands, bias: Array) -> Contender:
    """The operator that torch.ao.quantization.quantize_dynamic runs, with its 7-bit input."""
    torch.backends.quantized.engine = "qnnpack" if IS_ARM else "fbgemm"
    codes, scales = quantize_rows(operands.weight)
    weight = torch._make_per_channel_quantized_tensor(
        torch.from_numpy(codes),
        torch.from_numpy(scales).double(),
        torch.zeros(len(codes), dtype=torch.int64),
        0,
    )
    packed = torch.ops.quantized.linear_prepack(weight, torch.from_numpy(bias))
    source = torch.from_numpy(operands.input)

    def run() -> torch.Tensor:
        return torch.ops.quantized.linear_dynamic(source, packed, not IS_ARM)

    return Contender(repeated(run), lambda: np.asarray(run()))


def integer_peers(operands: Operands) -> dict[str, Contender]:
    return {
        "oneDNN conv": onednn(operands, is_convolution=True),
        "oneDNN matmul": onednn(operands, is_convolution=False),
        "ORT u8s8": onnx_integer(operands, unsigned_weights=False),
        "ORT u8u8": onnx_integer(operands, unsigned_weights=True),
        **({"QNNPACK": qnnpack(operands)} if IS_ARM else {"FBGEMM": fbgemm(operands)}),
    }


def float_peers(operands: Operands, bias: Array) -> dict[str, Contender]:
    return {"ORT": onnx_dynamic(operands, bias), "PyTorch": torch_dynamic(operands, bias)}
