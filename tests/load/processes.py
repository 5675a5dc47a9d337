"""Runs a server on loopback for as long as it is needed."""

import os
import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from wrk import LoadError, Request

START_SECONDS = 60


@dataclass(frozen=True)
class Server:
    url: str
    pid: int

    def memory(self, field: str = "VmRSS") -> int:
        """Resident bytes: now, or with VmHWM the most since forget_peak()."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.findall(rf"{field}:\s*(\d+) kB", status)[0]) * 1024

    def forget_peak(self) -> None:
        Path(f"/proc/{self.pid}/clear_refs").write_text("5")


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _answers(url: str) -> bool:
    try:
        Request(url).send()
    except LoadError:
        return False
    return True


@contextmanager
def running(
    command: Sequence[str], port: int, ready_path: str, settings: Mapping[str, str]
) -> Iterator[Server]:
    url = f"http://127.0.0.1:{port}"
    environment = {k: v for k, v in os.environ.items() if not k.startswith("Q8D_")} | {**settings}
    with tempfile.TemporaryDirectory(prefix="q8d-load-") as folder:
        log = Path(folder, "log")
        with log.open("w") as out:
            process = subprocess.Popen(command, env=environment, cwd=folder, stdout=out, stderr=out)
        try:
            deadline = time.monotonic() + START_SECONDS
            while not _answers(url + ready_path):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise LoadError(f"{' '.join(command)} did not start:\n{log.read_text()}")
                time.sleep(0.002)
            yield Server(url, process.pid)
        finally:
            process.terminate()
            process.wait()
