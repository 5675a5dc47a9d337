"""Compares q8d with ONNX Runtime on an MLP, on one core. Start it with tests/bench/mlp."""

import argparse
import importlib.metadata
import io
import os
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, closing
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

import wrk
from connection import Connection
from harness import Array, Row, Table, cpu_name, pin_with_runtime
from mlp_onnx import WIDTHS, Session, export, quantize, random_rows
from processes import Server, free_port, running

ROWS = (1, 64)
OUTLIER_FACTORS = {"Gaussian": 1, "Outliers": 20}
SAMPLE_ROWS = 512  # to calibrate on, and as many others to measure errors on
CALLS_PER_TURN, WARM_UP_CALLS = 16, 4
COMPUTE = "q8d, compute"

Sessions = Mapping[str, Session]


def serve(file: Path, cpu: int, isa: str | None) -> AbstractContextManager[Server]:
    port = free_port()
    flags = [f"--port={port}", f"--models=mlp={file}", *([f"--isa={isa}"] if isa else [])]
    command = wrk.pinned(cpu, [Path(os.environ["Q8D_BINARY"]).resolve(), "serve", *flags])
    return running(command, port, "/v2/health/ready", {})


def npy(rows: Array) -> bytes:
    file = io.BytesIO()
    np.save(file, rows)
    return file.getvalue()


def infer(connection: Connection, rows: Array) -> Array:
    output: Array = np.load(io.BytesIO(connection.post(npy(rows))))
    return output


def open_sessions(file: Path, outlier_factor: int) -> dict[str, Session]:
    files = quantize(file, random_rows(SAMPLE_ROWS, 1, outlier_factor)) | {"float32": file}
    return {f"ORT {name}": Session(each) for name, each in files.items()}


def time_turn(call: Callable[[], object]) -> list[float]:
    times = []
    for _ in range(CALLS_PER_TURN):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return times


def compute_turn(connection: Connection, body: bytes) -> list[float]:
    """The server's own times, which have decoding and encoding in them, but not HTTP."""
    times = []
    for _ in range(CALLS_PER_TURN):
        connection.post(body)
        times.append(float(re.findall(rb"compute;dur=([\d.]+)", connection.headers)[0]) / 1e3)
    return times


def speed(connection: Connection, sessions: Sessions, count: int, rounds: int) -> Table:
    rows = random_rows(count, seed=2)
    turns = {
        COMPUTE: partial(compute_turn, connection, npy(rows)),
        "q8d, over HTTP": partial(time_turn, partial(connection.post, npy(rows))),
        **{name: partial(time_turn, session.bind(rows)) for name, session in sessions.items()},
    }
    times: dict[str, list[float]] = {name: [] for name in turns}
    for _ in range(rounds):
        for name, turn in turns.items():
            times[name] += turn()[WARM_UP_CALLS:]  # those refill the caches
    table: list[Row] = [
        {
            "Contender": name,
            "Best, µs": min(seconds) * 1e6,
            "q8d's lead": min(seconds) / min(times[COMPUTE]),
            "Median, µs": statistics.median(seconds) * 1e6,
            "Its lead": statistics.median(seconds) / statistics.median(times[COMPUTE]),
        }
        for name, seconds in times.items()
    ]
    return Table(f"{' -> '.join(map(str, WIDTHS))}, rows: {count}", table)


def accuracy(connection: Connection, sessions: Mapping[str, Sessions]) -> Table:
    """For each size of call, since a dynamic scale in ONNX Runtime covers a whole call."""
    table: dict[str, Row] = {}
    for (kind, factor), count in product(OUTLIER_FACTORS.items(), ROWS):
        batches = np.split(random_rows(SAMPLE_ROWS, 3, factor), SAMPLE_ROWS // count)
        runs: dict[str, Callable[[Array], Array]] = {"q8d": partial(infer, connection)}
        runs |= {name: session.run for name, session in sessions[kind].items()}
        outputs = {name: np.concatenate(list(map(run, batches))) for name, run in runs.items()}
        exact = outputs.pop("ORT float32")
        for name, output in outputs.items():
            error = float(np.linalg.norm(output - exact) / np.linalg.norm(exact))
            table.setdefault(name, {"Contender": name})[f"{kind}, rows: {count}"] = error * 100
    return Table("Relative error against float32, in percent", list(table.values()))


def main() -> None:
    parser = argparse.ArgumentParser(prog="tests/bench/mlp", description=__doc__)
    parser.add_argument("--rounds", type=int, default=100, help="turns of each contender")
    parser.add_argument("--isa", help="q8d's; any but amx also keeps ONNX Runtime from using AMX")
    arguments = parser.parse_args()
    cpu = max(os.sched_getaffinity(0))
    pin_with_runtime(cpu, holds_to_vnni=arguments.isa not in (None, "amx"))
    version = importlib.metadata.version("onnxruntime")
    print(cpu_name(), f"--isa {arguments.isa or 'not given'}", f"onnxruntime {version}", sep=", ")

    with tempfile.TemporaryDirectory(prefix="q8d-bench-") as scratch:
        file = Path(scratch, "mlp.onnx")
        export(file)
        sessions = {kind: open_sessions(file, factor) for kind, factor in OUTLIER_FACTORS.items()}
        with (
            serve(file, cpu, arguments.isa) as server,
            closing(Connection(server, "/v1/models/mlp/infer", "application/x-npy")) as connection,
        ):
            for count in ROWS:
                table = speed(connection, sessions["Gaussian"], count, arguments.rounds)
                print(table.markdown(), flush=True)
            print(accuracy(connection, sessions).markdown())


if __name__ == "__main__":
    main()
