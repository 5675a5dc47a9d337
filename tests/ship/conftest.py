"""Fixtures for tests/ship/run, which builds the image and makes the namespaces."""

import itertools
import socket
from contextlib import ExitStack

import pytest

from engine import Container, Image, Program, run


@pytest.fixture(scope="session")
def network():
    interfaces = [name for _, name in socket.if_nameindex()]
    assert interfaces == ["lo"], "these tests take fixed ports; start them with tests/ship/run"
    run("ip", "link", "set", "lo", "up")


@pytest.fixture(scope="session")
def image():
    with Image("localhost/q8d") as built:
        yield built


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def container(network, image, tmp_path, cleanup):
    """container(args=, env=, volumes=) gives a Container that has not started."""
    folders = (tmp_path / f"container-{number}" for number in itertools.count())
    return lambda **options: cleanup.enter_context(Container(image, next(folders), **options))


@pytest.fixture
def spawn(network, tmp_path, cleanup):
    """spawn(*command) gives a Program that ends with the test."""
    logs = (tmp_path / f"program-{number}.log" for number in itertools.count())
    return lambda *command, **more: cleanup.enter_context(Program(next(logs), *command, **more))
