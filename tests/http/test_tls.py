"""Handshakes that take their time, and `q8d health` against servers other than q8d."""

import re
import socket
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from daemon import PATIENCE, run_q8d, tls_settings, wait_until

VERSIONS = pytest.mark.parametrize(
    "version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3], ids=["1.2", "1.3"]
)
LIVE = b"GET /v2/health/live HTTP/1.1\r\nHost: localhost\r\n\r\n"


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    return tls_settings(tmp_path_factory.mktemp("tls"))


class SlowClient:
    """A TLS client that sends only what it is told to."""

    def __init__(self, server, settings, version=ssl.TLSVersion.TLSv1_3):
        context = ssl.create_default_context(cafile=settings["Q8D_TLS_CERT"])
        context.minimum_version = context.maximum_version = version
        self.socket = server.dial()
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=server.host)

    def _receive(self):
        data = self.socket.recv(1 << 16)
        assert data
        self._incoming.write(data)

    def next_flight(self) -> bytes:
        """What the handshake would send next; nothing if it is over."""
        while True:
            try:
                self._tls.do_handshake()
                return self._outgoing.read()
            except ssl.SSLWantReadError:
                if self._outgoing.pending:
                    return self._outgoing.read()
                self._receive()

    def ask(self, request) -> bytes:
        self._tls.write(request)
        self.socket.sendall(self._outgoing.read())
        while True:
            with suppress(ssl.SSLWantReadError):
                return self._tls.read()
            self._receive()


def wait_for_rest(server):
    """A loop that spins is never asleep, however busy the machine is."""
    stat = Path(f"/proc/{server.process.pid}/stat")

    def is_asleep():
        time.sleep(0.002)
        return stat.read_text().rpartition(") ")[2].startswith("S")

    wait_until(lambda: all(is_asleep() for _ in range(10)))


@pytest.fixture
def patient(start_server, settings):
    """A server that would wait for a handshake for longer than any test does."""
    return start_server("--header-timeout", "10m", "--max-connections", 100, env=settings)


@VERSIONS
def test_the_server_sleeps_at_each_pause_of_a_handshake(patient, settings, version):
    client = SlowClient(patient, settings, version)
    while flight := client.next_flight():
        for part in (flight[:3], flight[3:-5], flight[-5:]):
            client.socket.sendall(part)
            wait_for_rest(patient)
    assert client.ask(LIVE).startswith(b"HTTP/1.1 200")


def test_stalled_handshakes_make_room_and_do_not_prevent_the_exit(patient, settings):
    stalled = [patient.dial(b"\x16\x03\x01") for _ in range(150)]
    assert run_q8d("health", "--timeout", PATIENCE, patient.url).returncode == 0
    with suppress(ConnectionResetError):
        assert stalled[0].makefile("rb").read()[:1] in (b"", b"\x15")  # at most an alert
    wait_for_rest(patient)
    patient.process.terminate()
    assert patient.process.wait(PATIENCE) == 0


def test_a_client_that_leaves_mid_handshake_is_forgotten(patient, settings):
    before = patient.descriptors
    client = SlowClient(patient, settings)
    client.socket.sendall(client.next_flight())
    assert client.next_flight()
    assert patient.descriptors == before + 1
    client.socket.close()
    wait_until(lambda: patient.descriptors == before)


@contextmanager
def other_server(settings, version, reply):
    """OpenSSL, as in HAProxy and nginx, for one request. Gives its port, and what it has seen."""
    seen = {}
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(settings["Q8D_TLS_CERT"], settings["Q8D_TLS_KEY"])
    context.minimum_version = context.maximum_version = version
    context.sni_callback = lambda _socket, name, _context: seen.update(name=name)

    def answer():
        with context.wrap_socket(listener.accept()[0], server_side=True) as connection:
            connection.settimeout(PATIENCE)
            seen["host"] = re.search(r"Host: (.*)\r", connection.recv(4096).decode())[1]
            with suppress(OSError):  # the probe leaves once it has the status
                for record in reply:
                    connection.sendall(record)
                connection.recv(1)

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        listener.settimeout(PATIENCE)
        answering = pool.submit(answer)
        yield listener.getsockname()[1], seen
        answering.result()


@VERSIONS
@pytest.mark.parametrize(("host", "name"), [("localhost", "localhost"), ("127.0.0.1", None)])
def test_health_behind_a_proxy(settings, version, host, name):
    """With TLS 1.3, session tickets come before the reply."""
    with other_server(settings, version, [b"HTTP/1.", b"1 200 OK\r\n\r\n"]) as (port, seen):
        result = run_q8d("health", "--timeout", PATIENCE, f"https://{host}:{port}")
    assert (result.returncode, result.stdout) == (0, "ready\n"), result.stderr
    assert seen == {"name": name, "host": f"{host}:{port}"}


def test_health_gives_up_on_a_proxy_that_sends_only_tickets(settings):
    with other_server(settings, ssl.TLSVersion.TLSv1_3, []) as (port, _):
        result = run_q8d("health", "--timeout", 1, f"https://127.0.0.1:{port}")
    assert result.returncode == 1
    assert "timed out" in result.stderr
