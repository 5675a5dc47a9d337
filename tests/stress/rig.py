"""What the stress tests share. They are quick, unless tests/stress/run makes them full."""

import os
import re
import resource
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from client import npy_body
from daemon import BINARY

MIB = 1 << 20
ROW = np.int8([[1, 127] + [0] * 62])
IS_FULL = os.environ.get("Q8D_STRESS") == "full"
# A sanitizer's allocator keeps what is freed, so resident memory then says nothing.
IS_SANITIZED = bool(re.search(rb"__[at]san_init", BINARY.read_bytes()))


def size(quick, full):
    return full if IS_FULL else quick


def report(text):
    """A figure for docs/reliability.md."""
    print(f"\n    {text}", end=" ", flush=True)


def _status_bytes(server, field):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+) kB", status)[1]) << 10


def resident(server):
    return _status_bytes(server, "VmRSS")


def peak_resident(server):
    return _status_bytes(server, "VmHWM")


def cpu_seconds(server):
    """Unlike the time on the clock, this hardly depends on what else the machine does."""
    process_clock = ~server.process.pid << 3 | 2  # as clock_getcpuclockid() makes it on Linux
    return time.clock_gettime(process_clock)


def marked_model(number, outputs=4):
    """A model whose outputs for ROW are all `number`, so that a reply shows who made it."""
    weight = np.zeros((outputs, ROW.size), np.int8)
    weight[:, :2] = number % 127, number // 127
    return npy_body(weight)


def mark_of(reply):
    marks = np.unique(reply.output())
    assert marks.size == 1, f"the reply mixes the models {marks}"
    return int(marks[0])


def served_mark(client, name):
    """The number of the marked model of that name, or None."""
    reply = client.post(f"/v1/models/{name}/infer", ROW)
    return None if reply.status == 404 else mark_of(reply)


def crowd(server, count, first_bytes):
    """That many bare connections."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = len(os.listdir("/proc/self/fd")) + count + 500
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, needed), hard))
    return [server.dial(first_bytes) for _ in range(count)]


@contextmanager
def repeating(*actions):
    """Calls each action again and again, on a thread of its own, until the block ends."""
    has_ended = threading.Event()

    def repeat(action):
        action()
        while not has_ended.is_set():
            action()

    with ThreadPoolExecutor(len(actions)) as pool:
        futures = [pool.submit(repeat, action) for action in actions]
        try:
            yield
        finally:
            has_ended.set()
        for future in futures:
            future.result()
