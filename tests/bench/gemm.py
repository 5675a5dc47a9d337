"""The GEMM sections. A multiply-add counts as two operations.

Every contender goes round a case's layers in order, as it would in a network. Repeating one call
would leave its weights in the nearest caches, and let the branch predictor learn its input.
"""

import math
import sys
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

import gemm_data
from gemm_contenders import (
    PRECISIONS,
    Contender,
    Layer,
    cycle,
    float_peers,
    integer_peers,
    onednn_float,
    q8d,
    q8d_linear,
)
from gemm_data import Case, Operands
from gemm_summary import by_batch
from harness import Array, Loop, Options, Row, Table, best_seconds, call, repeated

PEAK_ROUNDS = 1000

Networks = dict[str, list[Contender]]
"""Each contender's layers, by its name."""


def _networks(layers: list[dict[str, Contender]]) -> Networks:
    return {name: [layer[name] for layer in layers] for name in layers[0]}


def _gops(case: Case, networks: Networks, options: Options) -> dict[str, float]:
    seconds = best_seconds({name: cycle(layers) for name, layers in networks.items()}, options)
    return {name: 2e-9 * case.products / time for name, time in seconds.items()}


def _limit(case: Case, options: Options) -> float:
    """The GOP/s that the multipliers allow, or reading the weights once if that is less."""
    zeros = np.full(sum(layer.weight.size for layer in case.layers), 0, np.uint8)
    loops: dict[str, Loop] = {
        "read": lambda calls: call("bench_read", zeros, zeros.size, calls),
        "peak": lambda calls: call("bench_peak", options.isa, calls * PEAK_ROUNDS),
    }
    seconds = best_seconds(loops, options)
    peak = PEAK_ROUNDS * call("bench_peak", options.isa, 1) / seconds["peak"]
    return 2e-9 * min(peak or math.inf, case.products / seconds["read"])


def _product(layer: Operands) -> Array:
    """Exact for codes: float64 holds every sum."""
    return np.asarray(layer.input.astype(np.float64) @ layer.weight.astype(np.float64).T)


def _integer_tables(title: str, cases: Iterable[Case], options: Options) -> Iterator[Table]:
    measured = []
    wrong: Counter[str] = Counter()
    outputs = 0
    for case in cases:
        layers = [{"q8d": q8d(layer, options), **integer_peers(layer)} for layer in case.layers]
        measured.append((case.name, _gops(case, _networks(layers), options), _limit(case, options)))
        for expected, contenders in zip(map(_product, case.layers), layers):
            outputs += expected.size
            for name, contender in contenders.items():
                errors = abs(contender.result() - expected)
                wrong[name] += int((errors > contender.resolution).sum())

    speeds = Table(f"{title}: GOP/s, int8 to int32")
    for name, gops, limit in measured:
        peers = {peer: rate for peer, rate in gops.items() if peer != "q8d"}
        exact = [rate for peer, rate in peers.items() if not wrong[peer]]
        row: Row = {"case": name, **gops}
        row["to fastest"] = gops["q8d"] / max(
            gops[peer] for peer in filter(options.is_rival, peers)
        )
        row["to exact"] = gops["q8d"] / max(exact)
        row["of limit"] = gops["q8d"] / limit
        speeds.rows.append(row)
    yield speeds
    yield by_batch(title, speeds, ["to fastest", "to exact", "of limit"])
    yield Table(f"{title}: wrong outputs", [{"of": outputs, **wrong}] if outputs else [])
    if wrong["q8d"]:
        sys.exit("q8d gave wrong outputs")


def gaussian(options: Options) -> Iterator[Table]:
    cases = (case.quantized() for case in gemm_data.gaussian_floats(options))
    return _integer_tables("Gaussian, scaled per row", cases, options)


def uniform(options: Options) -> Iterator[Table]:
    return _integer_tables("Uniform", gemm_data.uniform_codes(options), options)


def real(options: Options) -> Iterator[Table]:
    cases = (case.quantized() for case in gemm_data.real_floats(options))
    return _integer_tables("Dense layers of all-MiniLM-L6-v2", cases, options)


def _error_percent(layers: list[Contender], expected: Array) -> float:
    results = np.concatenate([layer.result().ravel() for layer in layers])
    return float(100 * np.linalg.norm(results - expected.ravel()) / np.linalg.norm(expected))


def floats(options: Options) -> Iterator[Table]:
    title = "Float in and out"
    speeds = Table(f"{title}: GOP/s, and error against float64 in percent")
    for case in gemm_data.gaussian_floats(options):
        bias = np.linspace(-1, 1, len(case.layers[0].weight), dtype=np.float32)
        peers = _networks([float_peers(layer, bias) for layer in case.layers])
        contenders = {"q8d": [q8d(layer, options, bias) for layer in case.layers], **peers}
        integers = [q8d(layer.quantized(), options) for layer in case.layers]
        gops = _gops(case, {**contenders, "q8d int8": integers}, options)
        expected = np.stack([_product(layer) + bias for layer in case.layers])
        row: Row = {"case": case.name, **gops}
        # Where no peer can be held to q8d's instruction set, they all count.
        rivals = [gops[peer] for peer in filter(options.is_rival, peers)]
        row["to fastest"] = gops["q8d"] / max(rivals or [gops[peer] for peer in peers])
        row["to int8"] = gops["q8d"] / gops["q8d int8"]
        row |= {f"{name} error": _error_percent(c, expected) for name, c in contenders.items()}
        speeds.rows.append(row)
    yield speeds
    yield by_batch(title, speeds, ["to fastest", "to int8"])


def precisions(options: Options) -> Iterator[Table]:
    table = Table("Precisions on all-MiniLM-L6-v2's layers: GOP/s, and error in percent")
    for case in gemm_data.real_floats(options):
        ours = {p: [q8d_linear(layer, options, p) for layer in case.layers] for p in PRECISIONS}
        peers = {
            name: [onednn_float(layer, is_convolution) for layer in case.layers]
            for name, is_convolution in (("oneDNN conv", True), ("oneDNN matmul", False))
        }
        gops = _gops(case, ours | peers, options)
        expected = np.concatenate([_product(layer).ravel() for layer in case.layers])
        row: Row = {"case": case.name, **gops}
        row["rotated's time"] = gops["int8"] / gops["rotated"]
        row["float32 to oneDNN"] = gops["float32"] / max(gops[peer] for peer in peers)
        row |= {f"{name} error": _error_percent(c, expected) for name, c in ours.items()}
        table.rows.append(row)
    yield table


def _preparation_row(layer: Operands, options: Options) -> Row:
    copy = np.empty_like(layer.weight)
    loops = {
        "q8d": Layer(layer, options).pack,
        "memcpy": repeated(lambda: np.copyto(copy, layer.weight)),
    }
    rates = {n: layer.weight.nbytes / 1e9 / s for n, s in best_seconds(loops, options).items()}
    return {"N x K": "{}x{}".format(*copy.shape), **rates, "ratio": rates["q8d"] / rates["memcpy"]}


def prepare(options: Options) -> Iterator[Table]:
    layers = (case.layers[0] for case in gemm_data.gaussian_floats(options))
    distinct = {layer.weight.shape: layer for layer in layers}
    rows = [_preparation_row(layer, options) for layer in distinct.values()]
    yield Table("Preparing float32 weights: GB/s of floats", rows)
