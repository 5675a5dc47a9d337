"""Against PyTorch's quantized tensors, observers and operators."""

import numpy as np
import pytest
import torch
from torch.ao.nn.quantized import functional as quantized_functional
from torch.ao.quantization.observer import MinMaxObserver, PerChannelMinMaxObserver

from client import assert_same
from reference import Quantized
from samples import assert_close, assert_rarely_one_apart, codes, floats

pytestmark = pytest.mark.filterwarnings("ignore:(?s).*deprecated")
TYPES = ["quint8", "qint8", "qint32"]


def from_torch(q):
    if q.qscheme() == torch.per_tensor_affine:
        return Quantized(q.int_repr().numpy(), q.q_scale(), q.q_zero_point())
    parameters = q.q_per_channel_scales().numpy(), q.q_per_channel_zero_points().numpy()
    return Quantized(q.int_repr().numpy(), *parameters, q.q_per_channel_axis())


def activations(rng, *shape):
    """Of 7 bits, as PyTorch advises on x86, where its 16-bit partial sums otherwise saturate."""
    x = torch.from_numpy(rng.random(shape, np.float32))
    return torch.quantize_per_tensor(x - 0.5, 1 / 127, 63, torch.quint8)


def weights(rng, *shape):
    w = torch.from_numpy(floats(rng, *shape))
    scales = w.flatten(1).abs().amax(1) / 127
    return torch.quantize_per_channel(w, scales, torch.zeros(len(w), dtype=int), 0, torch.qint8)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("axis", [None, 0, 2])
def test_quantize_and_dequantize(client, rng, dtype, axis):
    x = floats(rng, 7, 50, 31) * 3
    count = () if axis is None else x.shape[axis]
    scale, zero_point = np.float32(rng.uniform(0.01, 0.1, count)), rng.integers(0, 100, count)
    given = [torch.tensor(value) for value in (x, scale, zero_point)]
    if axis is None:
        theirs = torch.quantize_per_tensor(*given, getattr(torch, dtype))
    else:
        theirs = torch.quantize_per_channel(*given, axis, getattr(torch, dtype))
    ours = client.op(
        "quantize", input=x, dtype=dtype, scale=scale, zero_point=zero_point, axis=axis
    )
    assert_rarely_one_apart(ours, from_torch(theirs).data)
    assert_same(client.op("dequantize", input=from_torch(theirs)), theirs.dequantize().numpy())


@pytest.mark.parametrize("dtype", ["quint8", "qint8"])
@pytest.mark.parametrize("reduce_range", [False, True])
@pytest.mark.parametrize("axis", [None, 0])
def test_choose_qparams(client, rng, dtype, reduce_range, axis):
    x = floats(rng, 40, 30) + 2 * floats(rng, 40, 1)
    kind = MinMaxObserver if axis is None else PerChannelMinMaxObserver
    observer = kind(dtype=getattr(torch, dtype), reduce_range=reduce_range)
    observer(torch.from_numpy(x))
    scale, zero_point = observer.calculate_qparams()
    options = {"dtype": dtype, "reduce_range": reduce_range, "axis": axis}
    ours = client.try_op("choose_qparams", input=x, **options).tensors()
    assert_same(ours["scale"], scale.numpy())
    assert ours["zero_point"].tolist() == zero_point.tolist()


def test_add(client, rng):
    a, b = (
        torch._make_per_tensor_quantized_tensor(torch.from_numpy(codes(rng, "uint8", 9999)), *given)
        for given in [(0.0213, 120), (0.0377, 7)]
    )
    result = {"out_type": "quint8", "out_scale": 0.0511, "out_zero_point": 60}
    ours = client.op("sum", inputs=[from_torch(a), from_torch(b)], **result)
    assert_rarely_one_apart(ours, from_torch(torch.ops.quantized.add(a, b, 0.0511, 60)).data)


def test_linear(client, rng):
    x, weight, bias = activations(rng, 50, 77), weights(rng, 45, 77), floats(rng, 45)
    result = {"out_type": "quint8", "out_scale": 0.07, "out_zero_point": 128}
    ours = client.op("linear", input=from_torch(x), weight=from_torch(weight), bias=bias, **result)
    theirs = quantized_functional.linear(x, weight, torch.from_numpy(bias), 0.07, 128)
    assert_rarely_one_apart(ours, from_torch(theirs).data)


@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize("groups", [1, 3])
def test_grouped_convolution(client, rng, axes, groups):
    x = activations(rng, 2, 6, *[(300, 21, 9)[axes - 1]] * axes)
    weight, bias = weights(rng, 9, 6 // groups, *[3] * axes), floats(rng, 9)
    layout = {"groups": groups, "stride": 2, "padding": 1, "dilation": 2}
    result = {"out_type": "quint8", "out_scale": 0.07, "out_zero_point": 128}
    layer = {"input": from_torch(x), "weight": from_torch(weight), "bias": bias}
    convolve = getattr(quantized_functional, f"conv{axes}d")
    theirs = convolve(x, weight, torch.from_numpy(bias), **layout, scale=0.07, zero_point=128)
    assert_rarely_one_apart(client.op("conv", **layer, **layout, **result), from_torch(theirs).data)


@pytest.mark.parametrize(
    ("op", "theirs"),
    [
        ("relu", torch.relu),
        ("gelu", torch.nn.functional.gelu),
        ("tanh", torch.tanh),
        ("sigmoid", torch.sigmoid),
        ("softmax", lambda x: x.softmax(-1)),
        ("l2_normalize", lambda x: torch.nn.functional.normalize(x, dim=-1)),
        ("layer_norm", lambda x: torch.nn.functional.layer_norm(x, x.shape[-1:])),
    ],
)
def test_float_operators(client, rng, op, theirs):
    x = floats(rng, 3, 5, 77) * 4
    assert_close(client.op(op, input=x), theirs(torch.from_numpy(x).double()).numpy())
