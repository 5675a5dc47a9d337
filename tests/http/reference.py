"""q8d's arithmetic in NumPy, bit for bit, written from its definition and not from the C.

A tensor is an array, or a Quantized where it has parameters. Arguments are named as the
operators' are, and are taken to be valid. Results are arrays, without their parameters.
"""

import functools
import itertools
import math
import re
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import numpy as np

F32 = np.float32
NAN = np.uint32(0x7FC00000).view(F32)


def _run_page():
    text = (Path(__file__).parents[2] / "docs/arithmetic.md").read_text()
    names = {}
    for code in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(code, names)
    return SimpleNamespace(**names)


PAGE = _run_page()  # what the Python in docs/arithmetic.md defines


@dataclass(frozen=True)
class Quantized:
    """Codes that stand for (data - zero_point) * scale."""

    data: np.ndarray
    scale: object = None
    zero_point: object = None
    axis: int | None = None


def _ieee(function):
    """Overflow and NaN are part of the arithmetic, not something to warn of."""

    @functools.wraps(function)
    def quiet(*arguments, **options):
        with np.errstate(all="ignore"):
            return function(*arguments, **options)

    return quiet


def _computed(x):
    return np.where(np.isnan(x), NAN, x).astype(F32)


def _along(parameter, dtype, ndim, axis):
    """One value, or one for each index of `axis`, shaped to broadcast."""
    values = np.asarray(parameter, dtype)
    if values.size == 1:
        return values.reshape(())
    return values.reshape([-1] + [1] * (ndim - 1 - axis % ndim))


def _codes(tensor):
    return tensor.data if isinstance(tensor, Quantized) else np.asarray(tensor)


def is_float(tensor):
    return _codes(tensor).dtype.kind == "f"


def _has_scale(tensor):
    return isinstance(tensor, Quantized) and tensor.scale is not None


def _parts(tensor, default_axis=None):
    """Codes, scale and zero point of an integer tensor; 1 and 0 stand in for missing ones."""
    q = tensor if isinstance(tensor, Quantized) else Quantized(np.asarray(tensor))
    axis = default_axis if q.axis is None else q.axis
    scale = _along(1 if q.scale is None else q.scale, F32, q.data.ndim, axis)
    zero_point = _along(0 if q.zero_point is None else q.zero_point, np.int64, q.data.ndim, axis)
    return q.data.astype(np.int64), scale, zero_point


def _saturate(steps, zero_point, dtype):
    """sat(rne(steps) + zero_point), with NaN as 0. The sum is exact wherever it is in range."""
    rounded = np.rint(np.where(np.isnan(steps), 0, steps)).astype(np.float64)
    limits = np.iinfo(dtype)
    return np.asarray(np.clip(rounded + zero_point, limits.min, limits.max)).astype(dtype)


def _exact_int32(values):
    if values.size and (values.min() < -(2**31) or values.max() >= 2**31):
        raise OverflowError("the result does not fit int32")
    return values.astype(np.int32)


@_ieee
def fma32(a, b, c):
    """a * b + c of float32 values, rounded once.

    The product is exact in float64. Rounding the sum to odd there makes the second rounding, to
    float32, harmless.
    """
    product, addend = np.float64(a) * np.float64(b), np.float64(c)
    total = np.asarray(product + addend)
    part = total - product
    error = (product - (total - part)) + (addend - part)
    even_and_inexact = np.isfinite(total) & (error != 0) & (total.view(np.int64) & 1 == 0)
    odd = np.nextafter(total, np.copysign(np.inf, error))
    return np.where(even_and_inexact, odd, total).astype(F32)


def fma64(a, b, c):
    """a * b + c of finite float64 values, rounded once."""
    exact = np.frompyfunc(lambda x, y, z: float(Fraction(x) * Fraction(y) + Fraction(z)), 3, 1)
    return np.asarray(exact(*(np.asarray(x, np.float64) for x in (a, b, c))), np.float64)


@_ieee
def quantize(input, dtype, scale, zero_point=0, axis=None):
    x = real(input)
    precision = np.float64 if np.dtype(dtype) == np.int32 else F32
    steps = x.astype(precision) / _along(scale, F32, x.ndim, axis).astype(precision)
    return _saturate(steps, _along(zero_point, np.int64, x.ndim, axis), dtype)


@_ieee
def dequantize(input):
    codes, scale, zero_point = _parts(input)
    return np.asarray((codes - zero_point).astype(F32) * scale)


def real(tensor):
    """What an operator that takes floats sees."""
    return np.asarray(tensor, F32) if is_float(tensor) else dequantize(tensor)


@_ieee
def choose_qparams(input, dtype, axis=None, reduce_range=False, symmetric=False):
    x, dtype = real(input), np.dtype(dtype)
    others = None if axis is None else tuple(i for i in range(x.ndim) if i != axis % x.ndim)
    lo = np.atleast_1d(x.min(others, initial=0))
    hi = np.atleast_1d(x.max(others, initial=0))
    qmin, qmax = (limit >> reduce_range for limit in (np.iinfo(dtype).min, np.iinfo(dtype).max))
    if symmetric or dtype == np.int32:
        middle = (qmin + qmax + 1) // 2
        scale = np.maximum(np.maximum(-lo, hi) / F32(qmax - middle), F32(2.0**-126))
        zero_point = np.full(scale.shape, middle)
        return np.where(lo == hi, F32(1), scale), zero_point.astype(np.int32)
    wide = ((hi.astype(np.float64) - lo) / (qmax - qmin)).astype(F32)
    scale = np.where(np.isfinite(hi - lo), (hi - lo) / F32(qmax - qmin), wide)
    scale = np.maximum(scale, F32(2.0**-23))
    zero_point = np.clip(qmin - np.rint(lo / scale), qmin, qmax)
    return np.where(lo == hi, F32(1), scale), np.where(lo == hi, 0, zero_point).astype(np.int32)


def maxabsolute(input):
    return _computed(np.abs(real(input)).max(initial=0).reshape(1))


@_ieee
def prepare_data(input, maxabs):
    m = np.asarray(maxabs, F32)
    multiplier = np.where(m < 2.0**-119, F32(0), F32(127) / m)
    return np.asarray(np.maximum(_saturate(real(input) * multiplier, 0, np.int8), -127))


@_ieee
def prepare(x, per_row) -> Quantized:
    """A float tensor with one scale, or one for each index of axis 0; NaN where not finite."""
    x = np.asarray(x, F32)
    m = np.abs(x).max(tuple(range(per_row, x.ndim)), initial=0, keepdims=True)
    scale = np.where(m < 2.0**-119, F32(1), np.where(np.isfinite(m), m / F32(127), NAN))
    return Quantized(prepare_data(x, m), scale.ravel(), 0, 0)


@_ieee
def rotate(rows, is_weight=False):
    """The transform of the precision `rotated`, along the last axis."""
    v = np.array(rows, F32, order="C")
    depth = v.shape[-1]
    block = min(128, 1 << (depth.bit_length() - 1))
    whole = depth - depth % block
    if is_weight:
        v *= F32(1 / block)

    def mix(first, end):
        """Each of the blocks from `first` up to `end`."""
        k = np.arange(first, end, dtype=np.uint32)
        part = np.where(k * k * np.uint32(0x9E3779B1) >> 31, -v[..., first:end], v[..., first:end])
        for level in range(block.bit_length() - 1):
            low, high = part.reshape(-1, 2, 1 << level).swapaxes(0, 1)
            part = np.stack([low + high, low - high], 1).reshape(part.shape)
        v[..., first:end] = part

    if whole < depth:
        mix(depth - block, depth)
        v[..., depth - block : whole] *= F32(1 / math.sqrt(block))
    mix(0, whole)
    return v


def activate(x, activation):
    """See SMOOTH for the other activations."""
    if activation in ("silu", "leaky_relu"):
        return FUNCTIONS[activation](x)
    assert activation in (None, "relu")
    return _computed(x if activation is None else np.where(x <= 0, F32(0), x))


def _matmul(a, w):
    """a @ w.T, exactly: float64 holds every sum of 8-bit products that memory could."""
    return (a.astype(np.float64) @ w.astype(np.float64).T).astype(np.int64)


@_ieee
def _fma_matmul(a, w):
    """a @ w.T of float32 values, as one chain of fma for each result."""
    acc = np.zeros((len(a), len(w)), F32)
    for a_k, w_k in zip(a.T.astype(np.float64), w.T.astype(np.float64, order="C")):
        total = a_k[:, None] * w_k + acc
        # fma32 is slow, and rounding twice does harm only where the first rounding gives a tie.
        i, j = np.nonzero(total.view(np.int64) & (2**28 - 1) == 0)
        if len(i):
            total[i, j] = fma32(a_k[i], w_k[j], acc[i, j])
        acc = total.astype(F32)
    return acc


@_ieee
def _finish(acc, t, bias, in_accumulator_units, out_type, out_scale, out_zero_point, activation):
    """From sums whose last axis is the outputs to the result."""
    if bias is not None and in_accumulator_units:
        acc, bias = acc + np.asarray(bias, np.int64).ravel(), None
    if out_type == "int32":
        return _exact_int32(np.where(np.isnan(t), 0, acc))
    y = acc.astype(F32) * t
    y = activate(y if bias is None else y + real(bias).ravel(), activation)
    return y if out_type == "float32" else quantize(y, out_type, out_scale, out_zero_point)


def _in_accumulator_units(bias, input, weight, out_type):
    if bias is None or is_float(input) or is_float(weight):
        return False
    plain_integer = not is_float(bias) and not isinstance(bias, Quantized)
    return plain_integer or (out_type == "int32" and not (_has_scale(input) or _has_scale(weight)))


@_ieee
def fully_connected(
    input,
    weight,
    bias=None,
    scale=1,
    out_type="float32",
    out_scale=None,
    out_zero_point=0,
    activation=None,
    indices=None,
    flatten=True,
    input_scaling="tensor",
    weight_scaling="row",
    precision="int8",
):
    shape, (*outputs, k) = _codes(input).shape, _codes(weight).shape
    batch = shape[:1] if flatten and len(shape) > 1 else shape[:-1]
    if precision != "int8":
        input, weight = real(input).reshape(-1, k), real(weight).reshape(-1, k)
    if precision == "rotated":
        input, weight = rotate(input), rotate(weight, is_weight=True)

    def matrix(tensor, rows, per_row, default_axis=None):
        if is_float(tensor):
            tensor = prepare(np.reshape(tensor, (rows, k)), per_row)
        codes, scales, zero_point = _parts(tensor, default_axis)
        row_scales = np.broadcast_to(scales, codes.shape).reshape(rows, k)[:, 0]
        return (codes - zero_point).reshape(rows, k), row_scales

    if precision == "float32":
        a, w, t, multiply = input, weight, np.full((1, len(weight)), F32(scale)), _fma_matmul
    else:
        a, input_scale = matrix(input, math.prod(batch), input_scaling == "row")
        w, weight_scale = matrix(weight, math.prod(outputs), weight_scaling == "row", 0)
        t, multiply = (F32(scale) * input_scale)[:, None] * weight_scale, _matmul
    units = _in_accumulator_units(bias, input, weight, out_type)
    if indices is not None:
        w, t = w[indices], t[:, indices]
        bias = None if bias is None else (np.ravel(bias) if units else real(bias).ravel())[indices]
    y = _finish(multiply(a, w), t, bias, units, out_type, out_scale, out_zero_point, activation)
    return y.reshape(*batch, len(w))


linear = functools.partial(fully_connected, flatten=False, input_scaling="row")


@_ieee
def conv(
    input,
    weight,
    bias=None,
    groups=1,
    stride=1,
    padding=0,
    dilation=1,
    out_type="float32",
    out_scale=None,
    out_zero_point=0,
    activation=None,
):
    x, input_scale, x_zero = _parts(prepare(input, True) if is_float(input) else input)
    w, weight_scale, w_zero = _parts(prepare(weight, True) if is_float(weight) else weight, 0)
    axes = x.ndim - 2
    stride, padding, dilation = (np.broadcast_to(v, axes) for v in (stride, padding, dilation))
    x = np.pad(x - x_zero, [(0, 0), (0, 0), *((p, p) for p in padding)])
    w = w - w_zero
    size = (x.shape[2:] - dilation * (np.array(w.shape[2:]) - 1) - 1) // stride + 1

    acc = np.zeros((len(x), *size, groups, len(w) // groups), np.int64)
    for tap in np.ndindex(w.shape[2:]):
        starts = dilation * tap
        window = map(slice, starts, starts + (size - 1) * stride + 1, stride)
        seen = x[(..., *window)].reshape(len(x), groups, w.shape[1], *size)
        taps = w[(..., *tap)].reshape(groups, -1, w.shape[1])
        acc += np.einsum("bgc...,goc->b...go", seen, taps)

    t = input_scale * weight_scale.ravel()
    units = _in_accumulator_units(bias, input, weight, out_type)
    acc = acc.reshape(len(x), *size, len(w))
    y = _finish(acc, t, bias, units, out_type, out_scale, out_zero_point, activation)
    return np.moveaxis(y, -1, 1)


@_ieee
def _integer_sum(terms, multipliers, out_type, out_zero_point):
    """The fma chain. `multipliers(precision)` gives each term's, computed in that precision."""
    parts = [_parts(term) for term in terms]
    bound = 0.0
    for term, (_, _, zero_point), m in zip(terms, parts, multipliers(F32)):
        limits = np.iinfo(_codes(term).dtype)
        bound += np.max(m * np.maximum(limits.max - zero_point, zero_point - limits.min))
    narrow = out_type != "int32" and (len(terms) + 1) * bound <= 2**22
    precision, fma = (F32, fma32) if narrow else (np.float64, fma64)
    acc = np.zeros(parts[0][0].shape, precision)
    for (codes, _, zero_point), m in zip(parts, multipliers(precision)):
        acc = fma(m, (codes - zero_point).astype(precision), acc)
    return _saturate(acc, out_zero_point, out_type)


@_ieee
def sum(inputs, out_type="float32", out_scale=None, out_zero_point=0, activation=None):
    if out_type == "float32" or activation or any(map(is_float, inputs)):
        y = activate(functools.reduce(np.add, map(real, inputs)), activation)
        return y if out_type == "float32" else quantize(y, out_type, out_scale or 1, out_zero_point)
    if out_type == "int32" and out_scale is None:
        return _exact_int32(np.sum(inputs, axis=0, dtype=np.int64) + out_zero_point)

    def multipliers(precision):
        return [_parts(x)[1].astype(precision) / precision(F32(out_scale or 1)) for x in inputs]

    return _integer_sum(inputs, multipliers, out_type, out_zero_point)


MXNET_RANGE = {"int8": 127.5, "uint8": 255.5, "int32": 2**31 - 1}


@_ieee
def quantized_elemwise_add(
    a, b, a_min, a_max, b_min, b_max, min_calib_range=None, max_calib_range=None
):
    """Returns output, min and max."""
    a_range, b_range = (np.abs(F32(pair)).max() for pair in ((a_min, a_max), (b_min, b_max)))
    if min_calib_range is None:
        out_type, limits = "int32", F32([-1, 1]) * (a_range + b_range)
    else:
        out_type = a.dtype.name if a.dtype == b.dtype else "int8"
        limits = F32([min_calib_range, max_calib_range])
    out_range = np.abs(limits).max()
    if out_range == 0:
        return np.zeros(a.shape, out_type), *limits

    def multipliers(precision):
        def scale(extent, dtype):
            return precision(extent / F32(MXNET_RANGE[dtype]))

        out_scale = scale(out_range, out_type)
        return [scale(a_range, a.dtype.name) / out_scale, scale(b_range, b.dtype.name) / out_scale]

    return _integer_sum([a, b], multipliers, out_type, 0), *limits


@_ieee
def standardize(input, mean=0, std=1):
    return _computed((real(input) - F32(mean)) / F32(std))


def _of_floats(function):
    """Makes an operator of a function whose arguments are all float32."""

    @_ieee
    def operator(input, **others):
        others = {name: real(_as_tensor(value)) for name, value in others.items()}
        return _computed(function(real(_as_tensor(input)), **others))

    return operator


def _as_tensor(value):
    return value if isinstance(value, Quantized | np.ndarray) else np.array(value, F32)


def _clip(x, **limits):
    low, high = limits.get("min", NAN), limits.get("max", NAN)
    x = np.where(x < low, low, x)
    return np.where(x > high, high, x)


def _impute(x, value, missing=NAN):
    return np.where(np.isnan(x) if np.isnan(missing) else x == missing, value, x)


def _batch_norm(x, running_mean, running_var, weight=1, bias=-0.0, epsilon=1e-5):
    factor = F32(weight) / np.sqrt(running_var + F32(epsilon))
    return np.moveaxis((np.moveaxis(x, 1, -1) - running_mean) * factor + F32(bias), -1, 1)


# The operators that take only floats. Some have the names of Python's own functions.
FUNCTIONS = {
    name: _of_floats(function)
    for name, function in {
        "add": lambda x, other: x + other,
        "subtract": lambda x, other: x - other,
        "multiply": lambda x, other: x * other,
        "divide": lambda x, other: x / other,
        "abs": np.abs,
        "sqrt": np.sqrt,
        "exp": PAGE.exp,
        "log": PAGE.log,
        "erf": PAGE.erf,
        "softplus": PAGE.softplus,
        "silu": PAGE.silu,
        "log_softmax": PAGE.log_softmax,
        "elu": lambda x, alpha=1: PAGE.elu(x, F32(alpha)),
        "leaky_relu": lambda x, slope=0.01: np.where(x < 0, x * F32(slope), x),
        "clip": _clip,
        "impute": _impute,
        "batch_norm": _batch_norm,
    }.items()
}

REDUCTIONS = {
    "sum": PAGE.interleaved_sum,
    "mean": lambda x: PAGE.interleaved_sum(x) / x.shape[-1],
    "max": lambda x: x.max(-1, initial=-np.inf) + 0.0,
    "min": lambda x: x.min(-1, initial=np.inf) + 0.0,
    "l1": lambda x: PAGE.interleaved_sum(abs(x)),
    "l2": lambda x: np.sqrt(PAGE.interleaved_sum(x * x)),
}


@_ieee
def reduce(input, mode, axis=-1, keep_axis=False):
    output = _computed(REDUCTIONS[mode](np.moveaxis(real(input), axis, -1).astype(np.float64)))
    return np.expand_dims(output, axis) if keep_axis else output


def concat(inputs, axis=-1):
    types = {"real" if isinstance(x, Quantized) else x.dtype for x in inputs}
    are_alike = len(types) == 1 and not isinstance(inputs[0], Quantized)
    return np.concatenate([x if are_alike else real(x) for x in inputs], axis)


def reshape(input, shape):
    x = _codes(input)
    return x.reshape([length or x.shape[axis] for axis, length in enumerate(shape)])


def transpose(input, axes=None):
    return _codes(input).transpose(axes)


def take(input, indices, axis=-1):
    return np.asarray(_codes(input).take(indices, axis))


def top_k(input, k):
    """Returns values and indices."""
    x = real(input)
    indices = np.argsort(-x, axis=-1, kind="stable")[..., :k]
    return np.take_along_axis(x, indices, -1), indices.astype(np.int32)


def embedding(input, weight, precision="int8"):
    if is_float(weight) and precision == "int8":
        weight = prepare(weight, per_row=True)
    return real(weight)[input]


def _sequences(offsets, rows):
    return [slice(*ends) for ends in itertools.pairwise([0, rows] if offsets is None else offsets)]


LOG2_E = F32(1.442695)


def _fused_power_of_two(y):
    whole = (y + F32(12583039)) - F32(12583039)
    p = F32(0.001333355)
    for coefficient in F32([0.009666252, 0.055505004, 0.24022351, 0.6931471, 1]):
        p = fma32(p, y - whole, coefficient)
    return np.ldexp(p, np.nan_to_num(whole).astype(np.int32))


@_ieee
def fused_gelu(x):
    """What the activation gelu is in a rotated layer."""
    a, p = np.minimum(np.abs(x), F32(6)), F32(2.7751496e-05)
    for c in F32([-0.00071541005, 0.007885385, -0.053090625, -0.45901543, -1.1511251, -1]):
        p = fma32(p, a, c)
    return _computed(fma32(-a, _fused_power_of_two(p), activate(x, "relu")))


def _attend(query, key, value, bias):
    """One sequence, as [tokens, heads, head width]. Scores are [query, key, head]."""
    length, heads, width = query.shape
    scores = np.zeros((length, length, heads), F32)
    if bias is not None:
        reach, places = len(bias) // 2, np.arange(length)
        scores = (bias * LOG2_E)[np.clip(places - places[:, None], -reach, reach) + reach]
    query = query * (LOG2_E / np.sqrt(F32(width)))
    for k in range(width):
        scores = fma32(query[:, None, :, k], key[..., k], scores)
    exponents = scores - scores.max(1, keepdims=True, initial=-np.inf)
    weights = _fused_power_of_two(np.maximum(exponents, F32(-64)))[..., None]
    total, blend = F32(0), np.zeros_like(value)
    for j in range(length):
        total, blend = total + weights[:, j], fma32(weights[:, j], value[j], blend)
    return blend * (F32(1) / total)


@_ieee
def attention(query, key, value, offsets=None, heads=1, max_length=None, bias=None):
    rows, width = _codes(query).shape
    operands = [real(x).reshape(rows, heads, width // heads) for x in (query, key, value)]
    output = np.zeros_like(operands[0])
    for sequence in _sequences(offsets, rows):
        output[sequence] = _attend(*(x[sequence] for x in operands), bias)
    return _computed(output.reshape(rows, width))


def _pool(rows, weights, mode, skip):
    kept = range(len(rows))[skip:]
    kept = {"cls": kept[:1], "lasttoken": kept[-1:]}.get(mode, kept)
    result = np.full(rows.shape[1], -np.inf if mode == "max" and kept else 0, F32)
    shares = 0
    for i in kept:
        share = i + 1 if mode == "weightedmean" else 1
        shares += share
        if mode == "max":
            x = rows[i] * weights[i]
            result = np.where((x > result) | np.isnan(x), x, result)
        else:
            result = fma32(rows[i], weights[i] * F32(share), result)
    if mode == "max" or not kept:
        return result
    return result / (np.sqrt(F32(shares)) if mode == "mean_sqrt_len_tokens" else F32(shares))


@_ieee
def pool(input, offsets=None, mode="mean", skip=None, weights=None):
    x = real(input)
    weights = np.ones(len(x), F32) if weights is None else real(weights).ravel()
    sequences = _sequences(offsets, len(x))
    output = np.zeros((len(sequences), x.shape[1]), F32)
    for i, rows in enumerate(sequences):
        output[i] = _pool(x[rows], weights[rows], mode, 0 if skip is None else skip[i])
    return _computed(output)


def _folded_sum(a, b):
    """Σ a * b along the last axis: 32 chains of fma, which are then added by halves."""
    sums = np.zeros((*a.shape[:-1], 32), F32)
    for first in range(0, a.shape[-1], 32):
        part, count = np.s_[..., first : first + 32], min(32, a.shape[-1] - first)
        sums[..., :count] = fma32(a[part], b[part], sums[..., :count])
    while sums.shape[-1] > 1:
        sums = np.add(*np.split(sums, 2, -1))
    return sums


@_ieee
def _residual_layer_norm(x, weight, bias, epsilon):
    n = F32(x.shape[-1])
    d = x - _folded_sum(x, np.ones_like(x)) / n
    squares = _folded_sum(d, d)
    factor = np.where(np.isfinite(squares), F32(1) / np.sqrt(squares / n + F32(epsilon)), NAN)
    return _computed(fma32(d * factor, F32(weight), F32(bias)))


# The rest are float64 values, which q8d comes within TOLERANCE of, absolutely or relatively.
TOLERANCE = 2e-6
_erfc = np.vectorize(math.erfc, otypes=[np.float64])
SMOOTH = {
    "gelu": lambda x: 0.5 * np.float64(x) * _erfc(-np.float64(x) / math.sqrt(2)),
    "gelu_tanh": lambda x: _gelu_tanh(np.float64(x)),
    "tanh": lambda x: np.tanh(np.float64(x)),
    "sigmoid": lambda x: 0.5 + 0.5 * np.tanh(np.float64(x) / 2),
}


def _gelu_tanh(x):
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def softmax(input):
    x = real(input).astype(np.float64)
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def l2_normalize(input):
    x = real(input).astype(np.float64)
    norm = np.sqrt(np.square(x).sum(-1, keepdims=True))
    return x / np.where(norm == 0, 1, norm)


def layer_norm(input, weight=1, bias=-0.0, epsilon=1e-5, residual=None):
    """With a residual, the result is float32 and exact."""
    if residual is not None:
        return _residual_layer_norm(sum([input, residual]), weight, bias, epsilon)
    x = real(input).astype(np.float64)
    deviation = np.sqrt(x.var(-1, keepdims=True) + np.float64(F32(epsilon)))
    return (x - x.mean(-1, keepdims=True)) / deviation * weight + bias
