"""What every section of the benchmark uses: C calls, interleaved timing and tables."""

import ctypes
import functools
import importlib
import os
import platform
import re
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Loop = Callable[[int], object]
"""Does its work as many times as it is told."""
Row = dict[str, str | int | float]

TURN_SECONDS = 0.002
WARM_UP_CALLS = 3
LONG_CALL_SECONDS = 0.004
"""A call that takes longer is warmed up only once."""


@dataclass(frozen=True)
class Options:
    isa: int
    """The address of the q8_isa under test."""
    rounds: int
    patterns: list[str]
    unheld_peers: tuple[str, ...] = ()
    """The starts of the names of peers that use a better instruction set than q8d may."""

    def is_rival(self, peer: str) -> bool:
        return not peer.startswith(self.unheld_peers)

    def wants(self, case: str) -> bool:
        return not self.patterns or any(case.startswith(p) for p in self.patterns)


@functools.cache
def library(name: str) -> ctypes.CDLL:
    return ctypes.CDLL(str(Path(os.environ["Q8D_BENCH_LIBRARIES"], f"lib{name}.so").resolve()))


def call(function: str, *arguments: Array | int | float | bytes | None, lib: str = "bench") -> int:
    """Calls C. Arrays and bytes go as pointers, floats as float, and integers as size_t."""

    def convert(argument: Array | int | float | bytes | None) -> object:
        if isinstance(argument, np.ndarray):
            return ctypes.c_void_p(argument.ctypes.data)
        if isinstance(argument, float):
            return ctypes.c_float(argument)
        return ctypes.c_size_t(argument) if isinstance(argument, int) else argument

    target = getattr(library(lib), function)
    target.restype = ctypes.c_size_t
    return int(target(*map(convert, arguments)))


def address(function: str, lib: str = "bench") -> int:
    return ctypes.cast(getattr(library(lib), function), ctypes.c_void_p).value or 0


def cpu_name() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return model[1] if model else platform.machine()


def pin_with_runtime(cpu: int, holds_to_vnni: bool) -> None:
    """Loads ONNX Runtime and pins this thread. Loaded when already pinned, it does not use AMX."""
    if holds_to_vnni:
        os.sched_setaffinity(0, {cpu})
    importlib.import_module("onnxruntime")
    os.sched_setaffinity(0, {cpu})


def aligned(array: Array) -> Array:
    """A copy that starts on a cache line, so that no contender is luckier than another."""
    memory = np.empty(array.nbytes + 64, np.uint8)
    start = -memory.ctypes.data % 64
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def repeated(function: Callable[[], object]) -> Loop:
    def loop(calls: int) -> None:
        for _ in range(calls):
            function()

    return loop


def _seconds_per_call(loop: Loop, calls: int) -> float:
    start = time.perf_counter()
    loop(calls)
    return (time.perf_counter() - start) / calls


def _calls_per_turn(loop: Loop) -> int:
    loop(1)
    calls = 1
    while (seconds := _seconds_per_call(loop, calls)) * calls < TURN_SECONDS / 8:
        calls *= 4
    return max(1, round(TURN_SECONDS / seconds))


def best_seconds(loops: Mapping[str, Loop], options: Options) -> dict[str, float]:
    """Each loop's best time for one call. They take turns, so that noise hits them alike."""
    calls = {name: _calls_per_turn(loop) for name, loop in loops.items()}
    best = dict.fromkeys(loops, float("inf"))
    for _ in range(options.rounds):
        for name, loop in loops.items():
            # The others have evicted its data, and one call does not bring all of it back.
            loop(WARM_UP_CALLS if best[name] < LONG_CALL_SECONDS else 1)
            best[name] = min(best[name], _seconds_per_call(loop, calls[name]))
    return best


def geometric_mean(rows: Iterable[Row], column: str) -> float:
    return statistics.geometric_mean(float(row[column]) for row in rows)


def _cell(value: str | int | float) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if value >= 20 else f"{value:.2f}"
    return str(value)


@dataclass
class Table:
    """Rows that all have the same keys."""

    title: str
    rows: list[Row] = field(default_factory=list)

    def markdown(self) -> str:
        lines = [list(self.rows[0]), *([_cell(v) for v in row.values()] for row in self.rows)]
        widths = [max(map(len, column)) for column in zip(*lines)]
        lines.insert(1, ["-" * width for width in widths])
        text = (" | ".join(map(str.rjust, line, widths)) for line in lines)
        return f"\n{self.title}\n\n" + "\n".join(f"| {line} |" for line in text)


Section = Callable[[Options], Iterable[Table]]
