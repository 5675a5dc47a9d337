"""The README's two commands, from the last commit, in a Debian with nothing but apt."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from engine import Program, bare_system, children_of, readme_request


@pytest.fixture(scope="module")
def inside():
    with bare_system("bookworm") as command:
        yield command


def server_under(pid):
    """The q8d at the end of buildah's chain of helper processes."""
    while Path(f"/proc/{pid}/comm").read_text() != "q8d\n":
        (pid,) = children_of(pid)
    return pid


def test_scripts_run(inside, tmp_path):
    with Program(tmp_path / "log", *inside, "scripts/run", "--port=0") as script:
        script.wait_for_log("Classify a handwritten digit", patience=1800)
        try:
            port = re.search(r"listening on http://127.0.0.1:(\d+)", script.log)[1]
            assert readme_request("localhost", port) == "one"
        finally:
            os.kill(server_under(script.process.pid), signal.SIGINT)
        assert script.process.wait(30) == 0


def test_scripts_test(inside):
    assert subprocess.run([*inside, "scripts/test", "-q"]).returncode == 0
