"""Requests, and runs of wrk that repeat one. It needs only the standard library."""

import json
import os
import subprocess
import tempfile
import urllib.error
import urllib.request
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

TIMEOUT_SECONDS = 30
JSON = {"Content-Type": "application/json"}
BINARY = {"Content-Type": "application/octet-stream"}


class LoadError(Exception):
    """A reason, fit to be printed, why there is no figure."""


@dataclass(frozen=True)
class Request:
    url: str
    body: bytes | None = None
    headers: Mapping[str, str] = field(default_factory=dict)

    def send(self, method: str | None = None) -> bytes:
        """The reply to one request, which must succeed. Like wrk, it uses no proxy."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        request = urllib.request.Request(self.url, self.body, dict(self.headers), method=method)
        try:
            with opener.open(request, timeout=TIMEOUT_SECONDS) as reply:
                return bytes(reply.read())
        except urllib.error.HTTPError as error:
            message = error.read().decode(errors="replace").strip()
            raise LoadError(f"{self.url}: {error.code} {message}") from None
        except OSError as error:
            raise LoadError(f"{self.url}: {getattr(error, 'reason', error)}") from None


@dataclass(frozen=True)
class Result:
    seconds: float
    succeeded: int
    refused: int
    """Replies of 429, if they were expected. Otherwise they have `failed`."""
    failed: int
    """Other error replies, broken connections and timeouts."""
    p50_us: int
    p99_us: int

    @property
    def rate(self) -> float:
        """Successful requests per second."""
        return self.succeeded / self.seconds


def pinned(cpu: int | None, command: Sequence[str | Path]) -> list[str]:
    return [*([] if cpu is None else ["taskset", "-c", str(cpu)]), *map(str, command)]


def run(
    request: Request,
    connections: int,
    seconds: int,
    *,
    threads: int = 1,
    cpu: int | None = None,
    expects_refusals: bool = False,
) -> Result:
    """Each connection sends the request, reads the reply, and sends it again at once."""
    with tempfile.NamedTemporaryFile(prefix="q8d-load-") as body:
        body.write(request.body or b"")
        body.flush()
        settings = {
            "LOAD_BODY_FILE": body.name,
            "LOAD_HEADERS": "".join(f"{k}: {v}\n" for k, v in request.headers.items()),
            "LOAD_EXPECTS_REFUSALS": str(int(expects_refusals)),
        }
        command = [
            *("wrk", f"-t{min(threads, connections)}", f"-c{connections}", f"-d{seconds}"),
            *(f"--timeout={TIMEOUT_SECONDS}", f"--script={Path(__file__).with_name('post.lua')}"),
            request.url,
        ]
        process = subprocess.run(
            pinned(cpu, command), env=os.environ | settings, capture_output=True, text=True
        )
    if process.returncode != 0:
        raise LoadError(f"wrk failed: {process.stderr.strip() or process.stdout.strip()}")
    return Result(**json.loads(process.stdout.splitlines()[-1]))


def json_numbers(values: Sequence[float], shape: Sequence[int]) -> str:
    """A nested array, each number with the nine digits that a float32 needs."""
    if not shape:
        return f"{values[0]:.9g}"
    step = len(values) // shape[0]
    parts = (json_numbers(values[i : i + step], shape[1:]) for i in range(0, len(values), step))
    return f"[{','.join(parts)}]"
