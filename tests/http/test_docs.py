"""The manual says what the server does."""

import re
import subprocess
import sys

import pytest

from checkpoints import mlp, write
from client import npy_body
from daemon import ROOT
from samples import floats
from source_tables import error_codes
from text_folders import TextFolder


def shell_examples(page):
    """Each command of the page, with the output that the page shows."""
    for block in re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        # tests/ship/test_bare.py runs those that build and test.
        if not block.startswith("scripts/run"):
            yield from re.findall(r"(?m)^([^#\s].*(?:\n +.*)*)\n(?:# (.*)\n)?", block)


def check_shell_examples(server, page, folder):
    examples = list(shell_examples(page))
    assert examples
    for command, shown in examples:
        line = command.replace("localhost:8000", f"localhost:{server.port}")
        result = subprocess.run(line, shell=True, cwd=folder, capture_output=True, text=True)
        assert result.returncode == 0, (command, result.stderr)
        if shown:
            pattern = ".*".join(map(re.escape, shown.split("...")))
            assert re.fullmatch(pattern, result.stdout.strip()), (command, result.stdout)


@pytest.mark.parametrize("page", ["README.md", "docs/api.md", "docs/open-inference.md"])
def test_shell_examples(start_server, tmp_path, rng, page):
    server = start_server("--models", ROOT / "examples/models")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    write(tmp_path / "mlp.safetensors", mlp(rng, (9, 7, 2)))
    write(tmp_path / "batch.npy", npy_body(floats(rng, 4, 9)))
    check_shell_examples(server, page, tmp_path)


def test_shell_examples_of_the_text_routes(start_server, tmp_path):
    """Small random models have the names of the published ones."""
    TextFolder(tmp_path / "all-MiniLM-L6-v2")
    TextFolder(tmp_path / "ms-marco-MiniLM-L6-v2", labels=["LABEL_0"])
    check_shell_examples(start_server("--models", tmp_path), "docs/text-routes.md", tmp_path)


def test_the_operator_reference_is_current(client):
    script = [sys.executable, ROOT / "scripts/operator_reference.py"]
    made = subprocess.run(script, input=client.get("/v1/ops").body, capture_output=True, check=True)
    assert made.stdout.decode() == (ROOT / "docs/operators.md").read_text()


def test_every_error_code_is_listed():
    listed = re.findall(r"(?m)^\| \d{3} \| `(\w+)` \|", (ROOT / "docs/api.md").read_text())
    assert sorted(listed) == error_codes()
