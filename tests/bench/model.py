"""Runs the compiled inner loops of GEMM kernels through llvm-mca. tests/bench/model starts it."""

import argparse
import json
import re
import subprocess
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

# Those of a release build that affect the code; each set's own are in kernels/gemm/meson.build.
FLAGS = "-std=c11 -O3 -fPIC -fvisibility=hidden -D_GNU_SOURCE -I. -Iinclude"
ITERATIONS = 100
INDEPENDENT_SUMS = 24  # more than any CPU's multiply ports times their latency


@dataclass(frozen=True)
class Kernel:
    family: str
    flags: str
    cpus: str
    multiply: str  # as assembly, into register {}
    products: int  # of one multiply
    weights_operand: int
    rows: int = 1  # of one multiply
    parts: int = 1  # multiplies that it takes to use a whole register of weights


KERNELS = {
    "avx_vnni": Kernel(
        "x86_64",
        "-mavx2 -mavxvnni",
        "alderlake sapphirerapids",
        "vpdpbusd %ymm30, %ymm31, %ymm{}",
        products=32,
        weights_operand=1,
    ),
    "avx512_vnni": Kernel(
        "x86_64",
        "-mavx512bw -mavx512vl -mavx512vnni",
        "icelake-server sapphirerapids znver4",
        "vpdpbusd %zmm30, %zmm31, %zmm{}",
        products=64,
        weights_operand=1,
    ),
    "neon": Kernel(
        "aarch64",
        "",
        "cortex-a72 neoverse-n1",
        "smull v{}.8h, v30.8b, v31.8b",
        products=8,
        weights_operand=1,
        parts=2,
    ),
    "neon_dot": Kernel(
        "aarch64",
        "-march=armv8.2-a+dotprod",
        "neoverse-n1 neoverse-n2 neoverse-v1 neoverse-v2",
        "sdot v{}.4s, v30.16b, v31.4b[0]",
        products=16,
        weights_operand=1,
    ),
    "neon_i8mm": Kernel(
        "aarch64",
        "-march=armv8.2-a+dotprod+i8mm",
        "neoverse-n2 neoverse-v1 neoverse-v2",
        "smmla v{}.4s, v30.16b, v31.16b",
        products=32,
        weights_operand=2,
        rows=2,
    ),
}

STACK = re.compile(r"%rsp|\bsp\b")
COPY = re.compile(r"vmov\w+ %[xyz]mm\d+, %[xyz]mm\d+$|mov v\d+\.\d+b, v")
JUMP = re.compile(r"(?:j\w+|b\.?\w\w|b|[ct]bn?z) .*?(\.L\d+)$")
REGISTER = re.compile(r"(?:%[xyz]mm|\b[vqds])(\d+)")


def run(command: str, text: str = "") -> str:
    return subprocess.run(
        command.split(), input=text, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def inner_loops(assembly: str) -> Iterator[list[str]]:
    """Yields each run of instructions that ends by jumping to its own start."""
    label = ""
    body: list[str] = []
    for line in (" ".join(line.split()) for line in assembly.splitlines()):
        if re.fullmatch(r"\.L\d+:", line):
            label, body = line[:-1], []
        elif line and line[0] not in ".#/" and not line.endswith(":"):
            body.append(line)
            if jump := JUMP.match(line):
                if jump[1] == label:
                    yield body
                label, body = "", []


def is_multiply(kernel: Kernel, line: str) -> bool:
    return kernel.multiply.split()[0] in line


def row_count(kernel: Kernel, loop: list[str]) -> int:
    """A loop has as many rows as it has uses for each vector of weights that it loads."""
    loads: Counter[str] = Counter()
    uses: Counter[tuple[str, int]] = Counter()
    for line in loop:
        if is_multiply(kernel, line):
            weights = REGISTER.findall(line.split(", ")[kernel.weights_operand])[0]
            uses[weights, loads[weights]] += 1
        elif line.startswith(("vmov", "vpbroadcast", "ld")):
            loads.update(REGISTER.findall(line))
    return max(uses.values()) * kernel.rows // kernel.parts


def widest_loops(name: str) -> dict[int, list[str]]:
    """For each number of rows, the loop with the most multiplies: the one that full strips take."""
    kernel = KERNELS[name]
    compiler = f"{kernel.family}-linux-gnu-gcc {FLAGS} {kernel.flags}"
    loops = inner_loops(run(f"{compiler} -S -o - kernels/gemm/{name}.c"))
    counted = sorted((multiplies(kernel, loop), loop) for loop in loops)
    widest = {row_count(kernel, loop): loop for count, loop in counted if count}
    heights = [kernel.rows * (i + 1) for i in range(len(widest))]
    if sorted(widest) != heights:
        raise SystemExit(f"{name}: recognized loops only for {sorted(widest)} rows")
    return widest


def multiplies(kernel: Kernel, loop: list[str]) -> int:
    return sum(is_multiply(kernel, line) for line in loop)


def rates(mca: str, kernel: Kernel, cpu: str, loops: list[list[str]]) -> list[float]:
    """Multiply-adds per cycle. The difference of two runs leaves out the pipeline's filling."""
    regions = [["# LLVM-MCA-BEGIN", *loop, "# LLVM-MCA-END\n"] for loop in loops]
    assembly = "".join("\n".join(region) for region in regions)

    def cycles(iterations: int) -> list[int]:
        command = f"{mca} -mtriple={kernel.family} -mcpu={cpu} -iterations={iterations} -json"
        report = json.loads(run(command, assembly))
        return [region["SummaryView"]["TotalCycles"] for region in report["CodeRegions"]]

    return [
        ITERATIONS * multiplies(kernel, loop) * kernel.products / (long - short)
        for loop, short, long in zip(loops, cycles(ITERATIONS), cycles(2 * ITERATIONS))
    ]


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_table(mca: str, name: str, shows_loops: bool) -> None:
    kernel = KERNELS[name]
    cpus = kernel.cpus.split()
    loops = dict(sorted(widest_loops(name).items(), reverse=True))
    bare = [kernel.multiply.format(i) for i in range(INDEPENDENT_SUMS)]
    peaks, *loop_rates = zip(*(rates(mca, kernel, cpu, [bare, *loops.values()]) for cpu in cpus))

    print()
    print_row(f"`{name}`", "Multiplies", "Instructions", "Spills", "Copies", *cpus)
    print("|---" * (5 + len(cpus)) + "|")
    print_row("Multiplies alone", "", "", "", "", *(f"{peak:.1f}" for peak in peaks))
    for (rows, loop), rate_by_cpu in zip(loops.items(), loop_rates):
        print_row(
            f"{rows} row{'s' * (rows > 1)}",
            multiplies(kernel, loop),
            len(loop),
            sum(bool(STACK.search(line)) for line in loop),
            sum(bool(COPY.match(line)) for line in loop),
            *(f"{rate:.1f} ({rate / peak:.0%})" for rate, peak in zip(rate_by_cpu, peaks)),
        )
    if shows_loops:
        for rows, loop in loops.items():
            print(f"\n{name}, {rows}:", *loop, sep="\n    ")


def main() -> None:
    parser = argparse.ArgumentParser(prog="tests/bench/model")
    parser.add_argument("sets", nargs="*", metavar="SET", help=", ".join(KERNELS))
    parser.add_argument("--loops", action="store_true", help="print each loop's assembly too")
    parser.add_argument("--mca", required=True, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.sets) - set(KERNELS):
        parser.error(f"no such set: {', '.join(sorted(unknown))}")
    print("Modelled multiply-adds per cycle, with all data in the first-level cache.")
    for name in options.sets or KERNELS:
        print_table(options.mca, name, options.loops)


if __name__ == "__main__":
    main()
