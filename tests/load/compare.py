"""Measures q8d against its peers and its targets. Each server has one core, and wrk another."""

import argparse
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import chart
import servers
import wrk
from layers import Encoder, Layer
from measure_url import count
from wrk import LoadError, Request, Result

CONNECTIONS = 32
NGINX = "nginx, fixed reply"
MB = 1e6


@dataclass
class Bench:
    seconds: int
    rounds: int
    overload_seconds: int
    server_cpu: int
    client_cpu: int
    panels: list[chart.Panel] = field(default_factory=list)
    misses: int = 0

    def race(
        self, requests: Mapping[str, Request], connections: int, is_pinned: bool = True
    ) -> dict[str, Result]:
        """Each contender's median round. They take turns, so that noise hits them alike."""
        rounds: dict[str, list[Result]] = {name: [] for name in requests}
        cpu = self.client_cpu if is_pinned else None
        for _ in range(self.rounds):
            for name, request in requests.items():
                result = wrk.run(request, connections, self.seconds, cpu=cpu)
                rounds[name].append(flawless(name, result))
        medians = {k: sorted(v, key=lambda r: r.rate)[len(v) // 2] for k, v in rounds.items()}
        for name, result in medians.items():
            show(name, result)
        return medians

    def judge(self, what: str, figure: float, least: float = 0, most: float | None = None) -> None:
        holds = figure >= least and (most is None or figure <= most)
        self.misses += not holds
        target = f"at least {least:.3g}" if most is None else f"at most {most:.3g}"
        print(f"  {'met' if holds else 'MISSED':6} {what}: {figure:.3g} ({target})", flush=True)


def flawless(name: str, result: Result) -> Result:
    if result.failed or not result.succeeded:
        raise LoadError(f"{name}: {result.failed} requests failed, {result.succeeded} succeeded")
    return result


def show(name: str, result: Result) -> None:
    print(
        f"  {name:28} {result.rate:9,.1f} requests/s   p50 {result.p50_us:9,} µs   "
        f"p99 {result.p99_us:9,} µs"
    )


def peers_of(results: Mapping[str, Result]) -> list[Result]:
    return [result for name, result in results.items() if name not in ("q8d", NGINX)]


@contextmanager
def binary_contenders(cpu: int) -> Iterator[dict[str, Request]]:
    """MLServer is not among them, since it takes no binary tensors over HTTP."""
    layer = Layer(768, 768)
    with (
        servers.q8d(cpu, [layer]) as q8d,
        servers.fastapi(cpu, layer) as fastapi,
        servers.nginx(cpu, layer.reply_bytes) as nginx,
    ):
        yield {
            "q8d": servers.q8d_binary(q8d, layer),
            "FastAPI": servers.binary_request(f"{fastapi.url}/binary", layer),
            NGINX: servers.nginx_binary(nginx, layer),
        }


def binary(bench: Bench) -> None:
    """768x768, raw bytes, 32 connections"""
    with binary_contenders(bench.server_cpu) as requests:
        results = bench.race(requests, CONNECTIONS)
    rate = results["q8d"].rate
    bench.judge("times the best peer", rate / max(r.rate for r in peers_of(results)), 6)
    bench.judge("of nginx", rate / results[NGINX].rate, 0.4)
    bench.panels.append(
        chart.Panel("Binary", {k: r.rate for k, r in results.items() if k != NGINX})
    )


def json(bench: Bench) -> None:
    """768x768, JSON, 32 connections"""
    layer = Layer(768, 768)
    with (
        servers.q8d(bench.server_cpu, [layer]) as q8d,
        servers.fastapi(bench.server_cpu, layer) as fastapi,
        servers.mlserver(bench.server_cpu, layer) as mlserver,
    ):
        requests = {
            "q8d": servers.q8d_json(q8d, layer),
            "FastAPI, orjson": servers.json_request(f"{fastapi.url}/orjson", layer),
            "FastAPI, Pydantic": servers.json_request(f"{fastapi.url}/pydantic", layer),
            "MLServer": servers.mlserver_json(mlserver, layer),
        }
        results = bench.race(requests, CONNECTIONS)
    best = max(r.rate for r in peers_of(results))
    bench.judge("times the best peer", results["q8d"].rate / best, 10)
    bench.panels.append(chart.Panel("JSON", {name: r.rate for name, r in results.items()}))


def latency(bench: Bench) -> None:
    """768x768, raw bytes, one connection"""
    with binary_contenders(bench.server_cpu) as requests:
        results = bench.race(requests, 1)
    best = min(r.p50_us for r in peers_of(results))
    bench.judge("of the best peer's p50", results["q8d"].p50_us / best, most=1 / 3)


def merging(bench: Bench) -> None:
    """4096x4096, raw bytes, 32 connections, with and without merging"""
    layer = Layer(4096, 4096)
    with (
        servers.q8d(bench.server_cpu, [layer]) as merged,
        servers.q8d(bench.server_cpu, [layer], "--max-batch-rows=1") as lone,
    ):
        requests = {
            "q8d": servers.q8d_binary(merged, layer),
            "q8d --max-batch-rows 1": servers.q8d_binary(lone, layer),
        }
        on, off = bench.race(requests, CONNECTIONS).values()
    bench.judge("times as fast with merging", on.rate / off.rate, 1.5)


def race_threads(bench: Bench, layer: Layer, rows: int, least: float) -> None:
    with (
        servers.q8d(None, [layer], "--threads=2") as split,
        servers.q8d(None, [layer], "--threads=1") as whole,
    ):
        requests = {
            "q8d --threads 2": servers.q8d_binary(split, layer, rows),
            "q8d --threads 1": servers.q8d_binary(whole, layer, rows),
        }
        two, one = bench.race(requests, 1, is_pinned=False).values()
    bench.judge("times as fast on two threads, by p50", one.p50_us / two.p50_us, least)


def splitting(bench: Bench) -> None:
    """256 rows on 4096x4096, one connection, nothing pinned"""
    race_threads(bench, Layer(4096, 4096), 256, 1.7)


def layers(bench: Bench) -> None:
    """16 rows through 36 layers of MiniLM's sizes, one connection, nothing pinned"""
    race_threads(bench, Encoder(), 16, 1.5)


def fairness(bench: Bench) -> None:
    """One row on 384x10, beside four clients that send 256 rows to 4096x16384"""
    small_layer, large_layer = Layer(384, 10), Layer(4096, 16384)
    seconds, cpu = bench.seconds * bench.rounds, bench.client_cpu
    with servers.q8d(bench.server_cpu, [small_layer, large_layer]) as q8d:
        small = servers.q8d_binary(q8d, small_layer)
        large = servers.q8d_binary(q8d, large_layer, 256)
        (alone,) = bench.race({"large, alone": large}, 1).values()
        with ThreadPoolExecutor() as pool:
            background = pool.submit(wrk.run, large, 4, seconds + 1, cpu=cpu)
            time.sleep(0.5)
            beside = flawless("small", wrk.run(small, 1, seconds, cpu=cpu))
            show("large, four clients", flawless("large", background.result()))
    show("small, beside them", beside)
    bench.judge("small p99 over a lone large request", beside.p99_us / alone.p50_us, most=0.1)


def overload(bench: Bench) -> None:
    """768x768, five times as many clients as --max-queue 128 admits, which retry at once"""
    layer, queue = Layer(768, 768), 128
    with servers.q8d(bench.server_cpu, [layer], f"--max-queue={queue}") as q8d:
        request = servers.q8d_binary(q8d, layer)
        (peak,) = bench.race({"as many clients as fit": request}, queue).values()
        memory = []
        with ThreadPoolExecutor() as pool:
            running = pool.submit(
                wrk.run,
                *(request, 5 * queue, bench.overload_seconds),
                cpu=bench.client_cpu,
                expects_refusals=True,
            )
            while not running.done():
                memory.append(q8d.memory())
                time.sleep(0.1)
    result = running.result()
    quarter = len(memory) // 4
    early, late = (statistics.median(memory[i * quarter : (i + 1) * quarter]) for i in (1, 3))
    print(
        f"  {result.rate:,.0f} served and {result.refused / result.seconds:,.0f} refused a second"
    )
    print(f"  {early / MB:.1f} MB resident in the second quarter, {late / MB:.1f} MB in the last")
    bench.judge("outcomes other than 200 and 429", result.failed, most=0)
    bench.judge("of peak goodput", result.rate / peak.rate, 0.8)
    bench.judge("late memory over early", late / early, most=1.05)


def memory(bench: Bench) -> None:
    """Resident memory: idle, for a 4096x4096 model, and for 2,048 rows of JSON on 768x768"""
    large, small = Layer(4096, 4096), Layer(768, 768)
    with servers.q8d(bench.server_cpu, []) as q8d:
        idle = q8d.memory()
        bench.judge("MB when idle", idle / MB, most=15)
        servers.upload(q8d, large)
        bench.judge("bytes per weight", (q8d.memory() - idle) / large.weight.size, most=1.1)
        servers.upload(q8d, small)
        before = q8d.memory()
        q8d.forget_peak()
        text = servers.q8d_json(q8d, small, 2048).body or b""
        growth = q8d.memory("VmHWM") - before
        bench.judge(f"times a JSON request's {len(text) / MB:.0f} MB", growth / len(text), most=3)


Measure = Callable[[Bench], None]
MEASURES: dict[str, Measure] = {
    measure.__name__: measure
    for measure in (binary, json, latency, merging, splitting, layers, fairness, overload, memory)
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "tests/load/run compare",
        description=__doc__,
        epilog="measures:\n" + "\n".join(f"  {k:10} {m.__doc__}" for k, m in MEASURES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("measures", nargs="*", metavar="MEASURE", help="[all]")
    add("-d", "--seconds", type=count, default=3, help="of each run [3]")
    add("--rounds", type=count, default=3, help="runs of each server; the median counts [3]")
    add("--overload-seconds", type=count, default=60, metavar="SECONDS", help="[60]")
    add("--chart", type=Path, metavar="FILE", help="draw the measures binary and json as SVG")
    options = parser.parse_args()
    options.measures = options.measures or list(MEASURES)
    if unknown := set(options.measures) - set(MEASURES):
        parser.error(f"there is no measure {', '.join(unknown)}; choose from {', '.join(MEASURES)}")
    if options.chart and not {"binary", "json"} & set(options.measures):
        parser.error("--chart needs the measure binary or json")
    return options


def main() -> None:
    options = parse_options()
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        raise LoadError("the comparison needs two CPUs: one for the server and one for wrk")
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    bench = Bench(options.seconds, options.rounds, options.overload_seconds, cpus[-1], cpus[0])
    for name in options.measures:
        print(f"{name}: {MEASURES[name].__doc__}", flush=True)
        MEASURES[name](bench)
    if options.chart:
        options.chart.write_text(chart.draw(bench.panels))
    if bench.misses:
        sys.exit(f"targets missed: {bench.misses}")


if __name__ == "__main__":
    try:
        main()
    except LoadError as error:
        sys.exit(f"error: {error}")
