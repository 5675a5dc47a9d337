"""The README's two commands, from the last commit, in a Debian with nothing but apt."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from daemon import ROOT
from engine import Image, Program, children_of, readme_request, run

# Where packages and test data come from is the machine's business, so these settings go along.
PASSED_ON = re.compile(r"(?i)(https?|no)_proxy|PIP_INDEX_URL|HF_(ENDPOINT|HUB_\w+)")
CERTIFICATES = Path("/etc/ssl/certs/ca-certificates.crt")


@pytest.fixture(scope="module")
def inside():
    """The start of a command line that runs in the project's folder of the bare system."""
    with Image("localhost/q8d-base:bookworm") as base:
        run("git", "clone", ROOT.as_uri(), base.root / "q8d")
        (base.root / "host.crt").write_bytes(CERTIFICATES.read_bytes())
        names = ["PIP_CERT", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"]
        settings = [f"{name}=/host.crt" for name in names]
        settings += [f"{k}={v}" for k, v in os.environ.items() if PASSED_ON.fullmatch(k)]
        yield ["buildah", "run", "--workingdir=/q8d", base.name, "env", *settings]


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
