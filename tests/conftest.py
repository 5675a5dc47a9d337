"""Fixtures for tests that talk to a real server over loopback."""

import re
import zlib
from contextlib import ExitStack

import numpy as np
import pytest

pytest.register_assert_rewrite("client", "daemon", "differential")

from daemon import Server  # noqa: E402


@pytest.fixture(scope="session")
def server():
    """The server that tests share. It has default flags; store models under `model_name`."""
    with Server() as shared:
        yield shared


@pytest.fixture
def client(server):
    """A connection to the shared server."""
    if server.process.poll() is not None:
        pytest.exit(f"the shared server has died:\n{server.stderr}", returncode=1)
    yield server.client
    server.client.close()


@pytest.fixture
def start_server():
    """start_server(*flags, env=None) gives a Server, which must stop cleanly after the test."""
    with ExitStack() as stack:
        yield lambda *flags, **options: stack.enter_context(Server(*flags, **options))


@pytest.fixture
def model_name(request, client):
    """A name of this test's own on the shared server, deleted afterwards."""
    name = re.sub(r"[^A-Za-z0-9_]", "-", request.node.name)[:100]
    yield name
    client.delete(f"/v1/models/{name}")


@pytest.fixture
def rng(request):
    """Random numbers that depend only on the test's name."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))
