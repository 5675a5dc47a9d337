"""Runs the q8d program that Q8D_BINARY names."""

import json
import os
import re
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from client import Client

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("Q8D_BINARY", ROOT / "build/test/server/q8d")).resolve()
PATIENCE = int(os.environ.get("Q8D_PATIENCE", 30))  # seconds, after which a wait counts as a hang


def environment(extra=None):
    """The caller's own Q8D_ settings must not reach the program under test."""
    return {k: v for k, v in os.environ.items() if not k.startswith("Q8D_")} | (extra or {})


def _assert_no_sanitizer_report(stderr):
    assert not re.search(r"(ERROR|WARNING): \w+Sanitizer|runtime error:", stderr), stderr


def run_q8d(*arguments, env=None) -> subprocess.CompletedProcess:
    """Runs a command that ends by itself. The caller checks the exit status."""
    result = subprocess.run(
        [BINARY, *map(str, arguments)],
        env=environment(env),
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    _assert_no_sanitizer_report(result.stderr)
    return result


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def is_writing_log(process) -> bool:
    """A line may be written after the reply to its request, but its thread is awake by then."""
    with suppress(FileNotFoundError, ProcessLookupError):
        threads = Path(f"/proc/{process.pid}/task").glob("*/stat")
        return any(re.search(r"\(q8d-log\) [RD]", stat.read_text()) for stat in threads)
    return False


def usable_isas() -> list[str]:
    return json.loads(run_q8d("info", "--json").stdout)["isas"]


def tls_settings(folder, name="q8d") -> dict[str, str]:
    """Writes a self-signed NAME.crt and NAME.key, and returns the variables that name them."""
    cert, key = folder / f"{name}.crt", folder / f"{name}.key"
    request = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 "
        "-subj /CN=q8d -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run([*request.split(), "-out", cert, "-keyout", key], check=True)
    return {"Q8D_TLS_CERT": str(cert), "Q8D_TLS_KEY": str(key)}


class Server:
    """`q8d serve --port 0 FLAGS`, ready once constructed. With port=None there is no --port."""

    def __init__(self, *flags, env=None, port=0, program=(BINARY,)):
        self._log = tempfile.NamedTemporaryFile(prefix="q8d-", suffix=".log")  # noqa: SIM115
        self._clients = []
        self._final_stderr = None
        port_flag = () if port is None else ("--port", port)
        self.process = subprocess.Popen(
            [*program, "serve", *map(str, port_flag + flags)],
            env=environment(env),
            stderr=self._log,
        )
        try:
            listening = self.wait_for_log(r"listening on (https?://\[?(\S+?)\]?:(\d+))[\n\"]")
        except BaseException:
            self.kill()
            raise
        self.url, self.host, self.port = listening[1], listening[2], int(listening[3])
        self.client = self.connect()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop()

    @property
    def stderr(self) -> str:
        if self._final_stderr is not None:
            return self._final_stderr
        wait_until(lambda: not is_writing_log(self.process))
        return Path(self._log.name).read_text(errors="replace")

    @property
    def descriptors(self) -> int:
        """How many files and sockets the process has open."""
        return len(list(Path(f"/proc/{self.process.pid}/fd").iterdir()))

    def wait_for_log(self, pattern) -> re.Match:
        deadline = time.monotonic() + PATIENCE
        while True:
            running = self.process.poll() is None
            if match := re.search(pattern, self.stderr):
                return match
            assert running and time.monotonic() < deadline, f"no {pattern!r} in:\n{self.stderr}"
            time.sleep(0.002)

    def connect(self, headers=None) -> Client:
        """A further connection, which sends `headers` with each request."""
        client = Client(self.host, self.port, headers)
        self._clients.append(client)
        return client

    def dial(self, first_bytes=b"") -> socket.socket:
        """A bare connection, which is closed with the server."""
        connection = socket.create_connection((self.host, self.port), PATIENCE)
        self._clients.append(connection)
        connection.sendall(first_bytes)
        return connection

    @contextmanager
    def paused(self):
        """Requests that are sent within the block are all waiting when the server next looks."""
        self.process.send_signal(signal.SIGSTOP)
        try:
            os.waitid(os.P_PID, self.process.pid, os.WSTOPPED)
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def rescan(self):
        """Sends SIGHUP, and waits until it has been dealt with."""
        before = self.stderr.count("rescan finished")
        self.process.send_signal(signal.SIGHUP)
        wait_until(lambda: self.stderr.count("rescan finished") > before)

    def stop(self):
        """Sends SIGTERM and asserts a clean exit. Does nothing after stop() or kill()."""
        if self._final_stderr is not None:
            return
        for client in self._clients:
            client.close()
        self.process.send_signal(signal.SIGTERM)
        try:
            status = self.process.wait(PATIENCE)
        finally:
            self.kill()
        assert status == 0, f"exit status {status}:\n{self.stderr}"

    def kill(self):
        """Ends the process at once, as a crash would."""
        self.process.kill()
        self.process.wait()
        for client in self._clients:
            client.close()
        self._final_stderr = self.stderr
        self._log.close()
        _assert_no_sanitizer_report(self.stderr)
