"""ONNX nodes as q8d calls: NODES[op_type](client, *inputs, **attributes) lists the outputs."""

import numpy as np

from reference import Quantized


def quantize_linear(client, x, scale, zero_point, axis=1):
    axis = axis if scale.size > 1 else None
    given = {"scale": scale, "zero_point": zero_point, "axis": axis}
    return [client.op("quantize", input=x, dtype=zero_point.dtype.name, **given)]


def dequantize_linear(client, x, scale, zero_point, axis=1):
    axis = axis if scale.size > 1 else None
    return [client.op("dequantize", input=x, scale=scale, zero_point=zero_point, axis=axis)]


def dynamic_quantize_linear(client, x):
    reply = client.try_op("quantize", input=x, dtype="uint8").tensors()
    zero_point = np.uint8(reply.get("output_zero_point", 0))
    return [reply["output"], reply["output_scale"].reshape(()), zero_point.reshape(())]


def _weight(codes, scale, zero_point):
    per_output = max(np.size(scale), np.size(zero_point)) > 1
    return Quantized(codes, scale, zero_point, 0 if per_output else None)


def _result(scale, zero_point):
    return {"out_type": zero_point.dtype.name, "out_scale": scale, "out_zero_point": zero_point}


def matmul_integer(client, a, b, a_zero, b_zero):
    operands = {"input": Quantized(a, None, a_zero), "weight": _weight(b.T, None, b_zero)}
    return [client.op("linear", **operands, out_type="int32")]


def qlinear_matmul(client, a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero):
    def product(left, right):
        x, weight = Quantized(left, a_scale, a_zero), _weight(right.T, b_scale, b_zero)
        return client.op("linear", input=x, weight=weight, **_result(y_scale, y_zero))

    # A weight is one matrix, so a batch of them takes a call each.
    return [product(a, b) if b.ndim == 2 else np.stack([*map(product, a, b)])]


def _layout(group=1, pads=None, strides=None, dilations=None):
    if pads:
        pads, ends = pads[: len(pads) // 2], pads[len(pads) // 2 :]
        assert pads == ends
    return {"groups": group, "padding": pads, "stride": strides, "dilation": dilations}


def conv_integer(client, x, w, x_zero, w_zero=None, **layout):
    operands = {"input": Quantized(x, None, x_zero), "weight": _weight(w, None, w_zero)}
    return [client.op("conv", **operands, out_type="int32", **_layout(**layout))]


def qlinear_conv(client, x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, b=None, **layout):
    layer = {"input": Quantized(x, x_scale, x_zero), "weight": _weight(w, w_scale, w_zero)}
    return [client.op("conv", **layer, bias=b, **_result(y_scale, y_zero), **_layout(**layout))]


def _along_last_axis(op):
    def node(client, x, axis=-1, p=2):
        assert p == 2
        return [np.moveaxis(client.op(op, input=np.moveaxis(x, axis, -1)), -1, axis)]

    return node


def layer_normalization(client, x, weight, bias, axis=-1, epsilon=None):
    rows = x.reshape(*x.shape[:axis], -1)
    given = {"weight": weight.ravel(), "bias": bias.ravel(), "epsilon": epsilon}
    return [client.op("layer_norm", input=rows, **given).reshape(x.shape)]


def top_k(client, x, k, axis=-1):
    assert axis in (-1, x.ndim - 1)
    reply = client.try_op("top_k", input=x, k=k.item()).tensors()
    return [reply["values"].astype(x.dtype), reply["indices"].astype(np.int64)]


NODES = {
    "QuantizeLinear": quantize_linear,
    "DequantizeLinear": dequantize_linear,
    "DynamicQuantizeLinear": dynamic_quantize_linear,
    "MatMulInteger": matmul_integer,
    "QLinearMatMul": qlinear_matmul,
    "ConvInteger": conv_integer,
    "QLinearConv": qlinear_conv,
    "Sum": lambda client, *inputs: [client.op("sum", inputs=inputs)],
    "Relu": _along_last_axis("relu"),
    "Gelu": _along_last_axis("gelu"),
    "Tanh": _along_last_axis("tanh"),
    "Sigmoid": _along_last_axis("sigmoid"),
    "Softmax": _along_last_axis("softmax"),
    "LpNormalization": _along_last_axis("l2_normalize"),
    "LayerNormalization": layer_normalization,
    "TopK": top_k,
}
