"""The elementwise section: q8d's operators against their peers and memcpy.

All codes are uint8 with a zero point of 0, which spares the peers some work.
"""

import sys
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from onnx import helper

from gemm_contenders import Contender, onednn_contender, onnx_runtime
from harness import (
    Array,
    Loop,
    Options,
    Row,
    Table,
    aligned,
    best_seconds,
    call,
    geometric_mean,
    repeated,
)

SIZES = {"64 Ki": 1 << 16, "16 Mi": 1 << 24}
TINY = 64
"""So few elements that a call takes only its fixed cost."""

SCALE, OTHER_SCALE, OUT_SCALE = 0.021, 0.013, 0.029
LAYER_NORM_WIDTH, EPSILON = 1024, 1e-5
ZERO = np.array(0, np.uint8)


@dataclass
class Race:
    contenders: dict[str, Contender]
    expected: Array
    nbytes: int
    """Read plus written."""
    tolerance: float = 0
    """How far q8d may be from `expected`, where that is a float64 result."""


def _floats(count: int) -> Array:
    return aligned(np.abs(np.random.default_rng(count).standard_normal(count, np.float32)))


def _normal(seed: int, *shape: int) -> Array:
    return aligned(np.random.default_rng(seed).standard_normal(shape, np.float32))


def _codes(count: int, seed: int) -> Array:
    return aligned(np.random.default_rng(seed).integers(0, 256, count, np.uint8))


def _blank(like: Array) -> Array:
    return aligned(np.zeros_like(like))


def _scalar(value: float) -> Array:
    return np.array(value, np.float32)


def _q8d(
    options: Options,
    name: str,
    tensors: list[tuple[str, Array, float]],
    out: Array,
    type_argument: str | None = None,
) -> Contender:
    """Each tensor is an argument's name, its data, and its scale or 0."""
    handle = call("bench_op_new", options.isa, name.encode())
    if not handle:
        raise MemoryError(name)
    for argument, data, scale in tensors:
        rows, width = data.shape if data.ndim == 2 else (0, data.size)
        call("bench_op_tensor", handle, argument.encode(), data, rows, width, scale)
    if type_argument:
        call("bench_op_uint8", handle, type_argument.encode())
    if call("bench_op_plan", handle, out) or call("bench_op_run", handle, 1):
        sys.exit(f"q8d refused {name}")
    contender = Contender(
        lambda calls: call("bench_op_run", handle, calls), lambda: out, borrowed=tensors
    )
    weakref.finalize(contender, call, "bench_op_free", handle)
    return contender


def _onednn(primitive: str, *arguments: Array | int, out: Array) -> Contender:
    handle = call(f"bench_onednn_{primitive}", *arguments, out, lib="onednn")
    return onednn_contender(handle, lambda: out, borrowed=arguments)


def _ort(
    name: str, x: Array, constants: dict[str, Array], out: Array, domain: str = ""
) -> Contender:
    node = helper.make_node(name, ["x", *constants], ["y"], domain=domain)
    return onnx_runtime(node, x, out, constants)


def _torch(run: Callable[[], torch.Tensor]) -> Contender:
    return Contender(
        repeated(run), lambda: np.asarray(y.int_repr() if (y := run()).is_quantized else y)
    )


def _torch_codes(codes: Array, scale: float) -> torch.Tensor:
    return torch._make_per_tensor_quantized_tensor(torch.from_numpy(codes), scale, 0)


def _quantize(count: int, options: Options) -> Race:
    x, scale = _floats(count), _scalar(SCALE)
    y = np.rint(x / scale).clip(0, 255).astype(np.uint8)
    source = torch.from_numpy(x)
    tensors = [("input", x, 0.0), ("scale", scale, 0.0)]
    contenders = {
        "q8d": _q8d(options, "quantize", tensors, _blank(y), "dtype"),
        "oneDNN": _onednn("reorder", True, count, x, scale, out=_blank(y)),
        "ORT": _ort("QuantizeLinear", x, {"scale": scale, "zero": ZERO}, _blank(y)),
        "PyTorch": _torch(lambda: torch.quantize_per_tensor(source, SCALE, 0, torch.quint8)),
    }
    return Race(contenders, y, x.nbytes + y.nbytes)


def _dequantize(count: int, options: Options) -> Race:
    x, scale = _codes(count, 1), _scalar(SCALE)
    y = x * scale
    contenders = {
        "q8d": _q8d(options, "dequantize", [("input", x, SCALE)], _blank(y)),
        "oneDNN": _onednn("reorder", False, count, x, scale, out=_blank(y)),
        "ORT": _ort("DequantizeLinear", x, {"scale": scale, "zero": ZERO}, _blank(y)),
        "PyTorch": _torch(_torch_codes(x, SCALE).dequantize),
    }
    return Race(contenders, y, x.nbytes + y.nbytes)


def _max_abs(count: int, options: Options) -> Race:
    """The peers are let off with a plain maximum, which is less work."""
    x = _floats(count)
    y = x.max(keepdims=True)
    contenders = {
        "q8d": _q8d(options, "maxabsolute", [("input", x, 0.0)], _blank(y)),
        "oneDNN": _onednn("max", count, x, out=_blank(y)),
        "ORT": _ort("ReduceMax", x, {}, _blank(y)),
        "PyTorch": _torch(torch.from_numpy(x).max),
    }
    return Race(contenders, y, x.nbytes)


def _sum(count: int, options: Options) -> Race:
    a, b, out_scale = _codes(count, 1), _codes(count, 2), _scalar(OUT_SCALE)
    multipliers = np.array([SCALE, OTHER_SCALE], np.float32) / out_scale
    first = (a * multipliers[0]).astype(np.float64)
    y = np.rint((b * np.float64(multipliers[1]) + first).astype(np.float32)).clip(0, 255)
    y = y.astype(np.uint8)
    tensors = [("inputs", a, SCALE), ("inputs", b, OTHER_SCALE), ("out_scale", out_scale, 0.0)]
    constants = {
        "a_scale": _scalar(SCALE),
        "a_zero": ZERO,
        "b": b,
        "b_scale": _scalar(OTHER_SCALE),
        "b_zero": ZERO,
        "y_scale": out_scale,
        "y_zero": ZERO,
    }
    sources = _torch_codes(a, SCALE), _torch_codes(b, OTHER_SCALE)
    contenders = {
        "q8d": _q8d(options, "sum", tensors, _blank(y), "out_type"),
        "oneDNN": _onednn("add", count, a, b, multipliers, out=_blank(y)),
        "ORT": _ort("QLinearAdd", a, constants, _blank(y), "com.microsoft"),
        "PyTorch": _torch(lambda: torch.ops.quantized.add(*sources, OUT_SCALE, 0)),
    }
    return Race(contenders, y, 3 * count)


def _gelu(count: int, options: Options) -> Race:
    x = _normal(1, count)
    source = torch.from_numpy(x)
    contenders = {
        "q8d": _q8d(options, "gelu", [("input", x, 0.0)], _blank(x)),
        "oneDNN": _onednn("gelu", count, x, out=_blank(x)),
        "ORT": _ort("Gelu", x, {}, _blank(x), "com.microsoft"),
        "PyTorch": _torch(lambda: torch.nn.functional.gelu(source)),
    }
    y = torch.nn.functional.gelu(source.double()).numpy()
    return Race(contenders, y, 2 * x.nbytes, tolerance=2e-6)


def _layer_norm(count: int, options: Options) -> Race:
    """q8d computes in float64, and the peers in float32."""
    width = min(count, LAYER_NORM_WIDTH)
    x, weight, bias = _normal(1, count // width, width), _normal(2, width), _normal(3, width)
    epsilon = _scalar(EPSILON)
    arguments = {"input": x, "weight": weight, "bias": bias, "epsilon": epsilon}
    tensors = [(name, data, 0.0) for name, data in arguments.items()]
    source, *columns = map(torch.from_numpy, (x, weight, bias))
    contenders = {
        "q8d": _q8d(options, "layer_norm", tensors, _blank(x)),
        "oneDNN": _onednn("layer_norm", *x.shape, x, weight, bias, epsilon, out=_blank(x)),
        "ORT": _ort("LayerNormalization", x, {"weight": weight, "bias": bias}, _blank(x)),
        "PyTorch": _torch(lambda: torch.layer_norm(source, [width], columns[0], columns[1])),
    }
    deviations = x - x.mean(axis=1, keepdims=True, dtype=np.float64)
    y = deviations / np.sqrt(deviations.var(axis=1, keepdims=True) + epsilon) * weight + bias
    return Race(contenders, y, 2 * x.nbytes, tolerance=1e-6)


OPERATORS = {
    "quantize": _quantize,
    "dequantize": _dequantize,
    "max-abs": _max_abs,
    "sum": _sum,
    "gelu": _gelu,
    "layer-norm": _layer_norm,
}
SUMMARIZED = ("quantize", "sum", "gelu", "layer-norm")


def _memcpy(nbytes: int) -> Loop:
    """Reads and writes `nbytes` in all."""
    source = aligned(np.ones(nbytes // 2, np.uint8))
    copy = _blank(source)
    return lambda calls: call("bench_memcpy", copy, source, source.size, calls)


def _check(race: Race) -> None:
    """A peer may round a code the other way, or lose a few digits of a float."""
    peer_tolerance = 1 if race.expected.dtype == np.uint8 else 10 * race.tolerance
    for name, contender in race.contenders.items():
        error = np.abs(contender.result().astype(np.float64) - race.expected).max()
        if not error <= (race.tolerance if name == "q8d" else peer_tolerance):
            sys.exit(f"{name} gave wrong outputs")


def _measure(race: Race, tiny: Race, options: Options) -> Row:
    peers = [name for name in race.contenders if name != "q8d"]
    loops = {name: contender.loop for name, contender in race.contenders.items()}
    seconds = best_seconds({**loops, "memcpy": _memcpy(race.nbytes)}, options)
    fixed = best_seconds({peer: tiny.contenders[peer].loop for peer in peers}, options)
    _check(race)
    return {
        **{name: race.nbytes / 1e9 / time for name, time in seconds.items()},
        "to fastest": min(seconds[peer] for peer in peers) / seconds["q8d"],
        "net of calls": min(seconds[peer] - fixed[peer] for peer in peers) / seconds["q8d"],
        "to memcpy": seconds["memcpy"] / seconds["q8d"],
    }


def elementwise(options: Options) -> Iterator[Table]:
    for size, count in SIZES.items():
        table = Table(f"Elementwise, {size} elements: GB/s read plus written")
        for name, prepare in OPERATORS.items():
            if options.wants(name) or options.wants(f"{size} {name}"):  # as in --cases "64 Ki"
                row = _measure(prepare(count, options), prepare(TINY, options), options)
                table.rows.append({"case": name, **row})
        yield table
        rows = [row for row in table.rows if row["case"] in SUMMARIZED]
        if len(rows) == len(SUMMARIZED):
            means: Row = {key: geometric_mean(rows, key) for key in ("to fastest", "net of calls")}
            yield Table(f"Geometric mean of {', '.join(SUMMARIZED)}, {size} elements", [means])
