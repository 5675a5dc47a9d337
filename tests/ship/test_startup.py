"""Measures the image's start-up. The time is reported, and not asserted."""

import signal
import statistics
import time

from client import Client
from daemon import ROOT
from engine import wait_until

STARTS = 20


def test_time_to_the_first_answer(container, capsys):
    digit = (ROOT / "examples/digit.json").read_bytes()
    timed, times = container(), []
    for _ in range(STARTS):
        client = Client("127.0.0.1", 8000)
        start = time.perf_counter()
        timed.launch()
        reply = wait_until(lambda c=client: c.post("/v1/models/digits/infer", digit), pause=0.0005)
        times.append(1000 * (time.perf_counter() - start))
        assert reply.output().argmax() == 1
        timed.send(signal.SIGINT)
        assert timed.program.process.wait(30) == 0
    median, worst = statistics.median(times), max(times)
    with capsys.disabled():
        print(f"\n{STARTS} starts: median {median:.1f} ms, worst {worst:.1f} ms")
