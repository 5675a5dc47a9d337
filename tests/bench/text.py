"""Compares q8d with its peers on all-MiniLM-L6-v2, on one core. Start it with tests/bench/text."""

import argparse
import importlib.metadata
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

import wrk
from connection import Connection
from harness import Array, Row, Table, cpu_name, pin_with_runtime
from processes import Server
from text_onnx import Encoder, inputs_for
from text_servers import (
    ROUTE,
    Setup,
    Start,
    body_for,
    embed_once,
    fetch_folder,
    fetch_onnx,
    vectors_of,
)

QUERY_TOKENS = 16
CASES = {
    "1 x 16": [QUERY_TOKENS],
    "1 x 128": [128],
    "1 x 256": [256],
    "32 mixed": [round(length) for length in np.geomspace(8, 256, 32)],
}
TURN_SECONDS = 0.04
LOAD_SECONDS, CONNECTIONS = 2, 32
LEAST_COSINE = 0.9  # with float32; it shows only that a contender does the same job


class Texts:
    """Random words of the vocabulary, each of which is one token."""

    def __init__(self, folder: Path) -> None:
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        pieces = (str(self.tokenizer.id_to_token(i)) for i in range(2000, 12000))
        self.words = np.array([piece for piece in pieces if piece.isascii() and piece.isalpha()])
        self.rng = np.random.default_rng(0)

    def of_lengths(self, lengths: list[int]) -> list[str]:
        """In a random order. A length counts the two special tokens."""
        texts = [" ".join(self.rng.choice(self.words, length - 2)) for length in lengths]
        assert len(self.ids(texts[0])) == lengths[0]
        return [texts[i] for i in self.rng.permutation(len(texts))]

    def ids(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text).ids)


@dataclass(frozen=True)
class Bench:
    starts: Mapping[str, Start]
    encoders: Mapping[str, Encoder]
    texts: Texts
    other_cpu: int
    rounds: int

    @contextmanager
    def servers(self) -> Iterator[dict[str, Server]]:
        with ExitStack() as stack:
            yield {name: stack.enter_context(start()) for name, start in self.starts.items()}

    @property
    def long_rounds(self) -> int:
        return max(1, self.rounds // 4)


def beside_q8d(title: str, figures: Mapping[str, float], more_is_better: bool = False) -> Table:
    sign = 1 if more_is_better else -1
    rows: list[Row] = [
        {"Server": name, "Figure": figure, "q8d's lead": (figures["q8d"] / figure) ** sign}
        for name, figure in figures.items()
    ]
    return Table(title, rows)


def time_turn(call: Callable[[], object]) -> list[float]:
    """The first call refills the caches, and counts only if there is no time for another."""
    times: list[float] = []
    while sum(times) < TURN_SECONDS or (len(times) < 3 and times[0] < 5 * TURN_SECONDS):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return times[1:] or times


def run_each(encoder: Encoder, inputs: list[dict[str, Array]]) -> None:
    for text in inputs:
        encoder.run(text)


def time_case(bench: Bench, servers: Mapping[str, Server], case: str) -> Table:
    texts = bench.texts.of_lengths(CASES[case])
    ids, body = list(map(bench.texts.ids, texts)), body_for(texts)

    def post(server: Server) -> list[float]:
        with closing(Connection(server, ROUTE)) as connection:
            return time_turn(partial(connection.post, body))

    turns = {name: partial(post, server) for name, server in servers.items()}
    vectors = {name: embed_once(server, texts) for name, server in servers.items()}
    for name, encoder in bench.encoders.items():
        turns[name] = partial(time_turn, partial(run_each, encoder, list(map(inputs_for, ids))))
        vectors[name] = np.array(list(map(encoder.embed, ids)))
    cosines = {name: (v * vectors["ORT float32"]).sum(1).min() for name, v in vectors.items()}
    if min(cosines.values()) < LEAST_COSINE:
        raise wrk.LoadError(f"a contender's embeddings are wrong: {cosines}")

    times: dict[str, list[float]] = {name: [] for name in turns}
    for _ in range(bench.rounds if len(texts) == 1 else bench.long_rounds):
        for name, turn in turns.items():
            times[name] += turn()
    rows: list[Row] = [
        {
            "Contender": name,
            "Best, ms": min(seconds) * 1e3,
            "q8d's lead": min(seconds) / min(times["q8d"]),
            "Median, ms": statistics.median(seconds) * 1e3,
            "Its lead": statistics.median(seconds) / statistics.median(times["q8d"]),
            "Least cosine": f"{cosines[name]:.4f}",
        }
        for name, seconds in times.items()
    ]
    return Table(f"Texts x tokens: {case}", rows)


def latency(bench: Bench) -> Iterator[Table]:
    with bench.servers() as servers:
        for case in CASES:
            yield time_case(bench, servers, case)


def load(bench: Bench) -> Iterator[Table]:
    body = body_for(bench.texts.of_lengths([QUERY_TOKENS]))
    rates: dict[str, list[float]] = {name: [] for name in bench.starts}
    with bench.servers() as servers:
        for _ in range(bench.long_rounds):
            for name, server in servers.items():
                request = wrk.Request(server.url + ROUTE, body, wrk.JSON)
                result = wrk.run(request, CONNECTIONS, LOAD_SECONDS, cpu=bench.other_cpu)
                if result.failed:
                    raise wrk.LoadError(f"{name} failed {result.failed} requests")
                rates[name].append(result.rate)
                vectors_of(request.send())  # it waits until the server has worked off its queue
    medians = {name: statistics.median(figures) for name, figures in rates.items()}
    yield beside_q8d(f"Queries per second on {CONNECTIONS} connections", medians, True)


def start(bench: Bench) -> Iterator[Table]:
    query = bench.texts.of_lengths([QUERY_TOKENS])
    times: dict[str, list[float]] = {name: [] for name in bench.starts}
    resident = {}
    own_cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {bench.other_cpu})  # or polling would slow the server down
    for _ in range(bench.long_rounds):
        for name, start_server in bench.starts.items():
            began = time.perf_counter()
            with start_server() as server:
                embed_once(server, query)
                times[name].append((time.perf_counter() - began) * 1e3)
                resident[name] = server.memory() / 1e6
    os.sched_setaffinity(0, own_cpus)
    medians = {name: statistics.median(figures) for name, figures in times.items()}
    yield beside_q8d("Milliseconds from the start to the first answer", medians)
    yield beside_q8d("Resident megabytes after that answer", resident)


def peak(bench: Bench) -> Iterator[Table]:
    texts = bench.texts.of_lengths([256] * 2048)
    with bench.starts["q8d"]() as server:
        began = time.perf_counter()
        count = len(embed_once(server, texts))
        row: Row = {"Seconds": time.perf_counter() - began, "Peak MB": server.memory("VmHWM") / 1e6}
    yield Table(f"q8d on {count} texts of 256 tokens in one request", [row])


MEASURES = {measure.__name__: measure for measure in (latency, load, start, peak)}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/bench/text", description=__doc__)
    parser.add_argument("measures", nargs="*", help=f"any of {', '.join(MEASURES)}; default all")
    parser.add_argument("--rounds", type=int, default=20, help="turns; long ones get a quarter")
    parser.add_argument("--isa", help="q8d's; any but amx also keeps ONNX Runtime from using AMX")
    arguments = parser.parse_args()
    if unknown := set(arguments.measures) - set(MEASURES):
        parser.error(f"no measure {', '.join(unknown)}; choose from {', '.join(MEASURES)}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        raise SystemExit("This needs two CPUs: one for the contenders, and one for the load.")
    folder = fetch_folder()
    files = {"ORT int8": fetch_onnx("model_quantized"), "ORT float32": fetch_onnx("model")}
    holds_to_vnni = arguments.isa not in (None, "amx")
    pin_with_runtime(cpus[-1], holds_to_vnni)
    versions = (f"{name} {importlib.metadata.version(name)}" for name in ("onnxruntime", "fastapi"))
    print(cpu_name(), f"--isa {arguments.isa or 'not given'}", *versions, sep=", ")

    with tempfile.TemporaryDirectory(prefix="q8d-bench-") as scratch:
        setup = Setup(
            folder, files["ORT int8"], Path(scratch), cpus[-1], arguments.isa, holds_to_vnni
        )
        encoders = {name: Encoder(file) for name, file in files.items()}
        bench = Bench(setup.servers(), encoders, Texts(folder), cpus[0], arguments.rounds)
        for name in arguments.measures or MEASURES:
            for table in MEASURES[name](bench):
                print(table.markdown(), flush=True)


if __name__ == "__main__":
    main()
