"""The GEMM sections. A multiply-add counts as two operations."""

import math
import sys
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

import gemm_data
from gemm_contenders import Contender, Layer, float_peers, integer_peers, q8d
from gemm_data import Case
from harness import Array, Loop, Options, Row, Table, best_seconds, call, geometric_mean, repeated

BATCHES = {"M = 1": range(1, 2), "M = 2, 3": range(2, 4), "M >= 4": range(4, sys.maxsize)}
PEAK_ROUNDS = 1000


def _gops(case: Case, loops: dict[str, Loop], options: Options) -> dict[str, float]:
    operations = 2e-9 * math.prod(case.shape)
    return {name: operations / time for name, time in best_seconds(loops, options).items()}


def _limit(case: Case, options: Options) -> float:
    """The GOP/s that the multipliers allow, or reading the weights once if that is less."""
    zeros = np.full(case.weight.size, 0, np.uint8)
    loops: dict[str, Loop] = {
        "read": lambda calls: call("bench_read", zeros, zeros.size, calls),
        "peak": lambda calls: call("bench_peak", options.isa, calls * PEAK_ROUNDS),
    }
    seconds = best_seconds(loops, options)
    peak = PEAK_ROUNDS * call("bench_peak", options.isa, 1) / seconds["peak"]
    return 2e-9 * min(peak or math.inf, math.prod(case.shape) / seconds["read"])


def _product(case: Case) -> Array:
    """Exact for codes: float64 holds every sum."""
    return np.asarray(case.input.astype(np.float64) @ case.weight.astype(np.float64).T)


def _summary(title: str, speeds: Table, columns: list[str]) -> Table:
    table = Table(f"{title}: geometric means of q8d's ratios")
    for name, heights in BATCHES.items():
        if rows := [r for r in speeds.rows if int(str(r["case"]).split("x")[0]) in heights]:
            means = {column: geometric_mean(rows, column) for column in columns}
            lowest = min(float(row[columns[0]]) for row in rows)
            table.rows.append({"cases": name, **means, f"lowest {columns[0]}": lowest})
    return table


def _integer_tables(title: str, cases: Iterable[Case], options: Options) -> Iterator[Table]:
    measured = []
    wrong: Counter[str] = Counter()
    outputs = 0
    for case in cases:
        contenders = {"q8d": q8d(case, options), **integer_peers(case)}
        gops = _gops(case, {name: c.loop for name, c in contenders.items()}, options)
        measured.append((case.name, gops, _limit(case, options)))
        expected = _product(case)
        outputs += expected.size
        for name, contender in contenders.items():
            wrong[name] += int((abs(contender.result() - expected) > contender.resolution).sum())

    speeds = Table(f"{title}: GOP/s, int8 to int32")
    for name, gops, limit in measured:
        peers = {peer: rate for peer, rate in gops.items() if peer != "q8d"}
        exact = [rate for peer, rate in peers.items() if not wrong[peer]]
        row: Row = {"case": name, **gops}
        row["to fastest"] = gops["q8d"] / max(peers.values())
        row["to exact"] = gops["q8d"] / max(exact)
        row["of limit"] = gops["q8d"] / limit
        speeds.rows.append(row)
    yield speeds
    yield _summary(title, speeds, ["to fastest", "to exact", "of limit"])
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


def _error_percent(contender: Contender, expected: Array) -> float:
    return float(100 * np.linalg.norm(contender.result() - expected) / np.linalg.norm(expected))


def floats(options: Options) -> Iterator[Table]:
    title = "Float in and out"
    speeds = Table(f"{title}: GOP/s, and error against float64 in percent")
    for case in gemm_data.gaussian_floats(options):
        bias = np.linspace(-1, 1, len(case.weight), dtype=np.float32)
        peers = float_peers(case, bias)
        contenders = {"q8d": q8d(case, options, bias), **peers}
        loops = {name: contender.loop for name, contender in contenders.items()}
        gops = _gops(case, {**loops, "q8d int8": q8d(case.quantized(), options).loop}, options)
        expected = _product(case) + bias
        row: Row = {"case": case.name, **gops}
        row["to fastest"] = gops["q8d"] / max(gops[peer] for peer in peers)
        row["to int8"] = gops["q8d"] / gops["q8d int8"]
        row |= {f"{name} error": _error_percent(c, expected) for name, c in contenders.items()}
        speeds.rows.append(row)
    yield speeds
    yield _summary(title, speeds, ["to fastest", "to int8"])


def _preparation_row(case: Case, options: Options) -> Row:
    copy = np.empty_like(case.weight)
    loops = {
        "q8d": Layer(case, options).pack,
        "memcpy": repeated(lambda: np.copyto(copy, case.weight)),
    }
    rates = {n: case.weight.nbytes / 1e9 / s for n, s in best_seconds(loops, options).items()}
    return {"N x K": "{}x{}".format(*copy.shape), **rates, "ratio": rates["q8d"] / rates["memcpy"]}


def prepare(options: Options) -> Iterator[Table]:
    distinct = {case.weight.shape: case for case in gemm_data.gaussian_floats(options)}
    rows = [_preparation_row(case, options) for case in distinct.values()]
    yield Table("Preparing float32 weights: GB/s of floats", rows)
