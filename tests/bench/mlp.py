"""Compares q8d with ONNX Runtime on an MLP from ONNX, on one core. Start it with tests/bench/mlp."""

import argparse
import importlib.metadata
import io
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, closing
from functools import partial
from pathlib import Path

import numpy as np

import wrk
from connection import Connection
from harness import Array, Row, Table, cpu_name, pin_with_runtime
from mlp_onnx import WIDTHS, Session, export, quantize, random_rows
from processes import Server, free_port, running

ROWS = (1, 64)
ERROR_ROWS = 512
CALLS_PER_TURN, WARM_UP_CALLS = 12, 4
REFERENCE = "ORT float32"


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


def relative_errors(runs: Mapping[str, Callable[[Array], Array]], count: int) -> dict[str, float]:
    """In calls of `count` rows, since a dynamic scale in ONNX Runtime covers a whole call."""
    batches = np.split(random_rows(ERROR_ROWS, seed=2), ERROR_ROWS // count)
    outputs = {name: np.concatenate(list(map(run, batches))) for name, run in runs.items()}
    exact = outputs[REFERENCE]
    return {
        name: float(np.linalg.norm(output - exact) / np.linalg.norm(exact))
        for name, output in outputs.items()
    }


def time_turn(call: Callable[[], object]) -> list[float]:
    """The first calls refill the caches, and do not count."""
    times = []
    for _ in range(WARM_UP_CALLS + CALLS_PER_TURN):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return times[WARM_UP_CALLS:]


def compare(
    connection: Connection, sessions: Mapping[str, Session], count: int, rounds: int
) -> Table:
    runs = {name: session.run for name, session in sessions.items()}
    errors = relative_errors({"q8d": partial(infer, connection), **runs}, count)

    rows = random_rows(count, seed=3)
    calls: dict[str, Callable[[], object]] = {"q8d": partial(connection.post, npy(rows))}
    calls |= {name: session.bind(rows) for name, session in sessions.items()}
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            times[name] += time_turn(call)
    table: list[Row] = [
        {
            "Contender": name,
            "Best, µs": min(seconds) * 1e6,
            "q8d's lead": min(seconds) / min(times["q8d"]),
            "Median, µs": statistics.median(seconds) * 1e6,
            "Its lead": statistics.median(seconds) / statistics.median(times["q8d"]),
            "Error, %": errors[name] * 100,
        }
        for name, seconds in times.items()
    ]
    return Table(f"{' -> '.join(map(str, WIDTHS))}, rows: {count}", table)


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
        sessions = {f"ORT {name}": Session(each) for name, each in quantize(file).items()}
        sessions[REFERENCE] = Session(file)
        with (
            serve(file, cpu, arguments.isa) as server,
            closing(Connection(server, "/v1/models/mlp/infer", "application/x-npy")) as connection,
        ):
            for count in ROWS:
                print(compare(connection, sessions, count, arguments.rounds).markdown(), flush=True)


if __name__ == "__main__":
    main()
