"""The manual says what the server does."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest

import onnx_graphs
from checkpoints import mlp, write
from client import npy_body
from daemon import BINARY, PATIENCE, ROOT, environment
from samples import floats
from source_tables import error_codes
from text_folders import TextFolder


def pages(*patterns) -> list[str]:
    return sorted(str(page.relative_to(ROOT)) for glob in patterns for page in ROOT.glob(glob))


REFERENCE_WITH_EXAMPLES = ["docs/api.md", "docs/open-inference.md", "docs/text-routes.md"]
# The published models that the manual names, with the labels of their heads.
TEXT_MODELS = {
    "sentence-transformers/all-MiniLM-L6-v2": [],
    "cross-encoder/ms-marco-MiniLM-L6-v2": ["LABEL_0"],
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": ["NEGATIVE", "POSITIVE"],
}


def shell_examples(page):
    """Each command of the page, with the output that a comment on the next line shows."""
    for block in re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        yield from re.findall(r"(?m)^([^#\s].*(?:\n +.*)*)\n(?:# (.*)\n)?", block)


@pytest.fixture
def clone(tmp_path, rng):
    """A reader's folder, where small random models stand in for downloaded and trained ones."""
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/q8d").symlink_to(BINARY)
    for name, labels in TEXT_MODELS.items():
        TextFolder(tmp_path / ".cache/models" / name, labels=labels)
    write(tmp_path / "mlp.safetensors", mlp(rng, (9, 7, 2)))
    network, samples = onnx_graphs.mlp(rng, (9, 7, 2)), floats(rng, 50, 9)
    onnx_graphs.save(network, tmp_path / "mlp.onnx")
    write(tmp_path / "samples.npy", npy_body(samples))
    write(tmp_path / "outputs.npy", npy_body(onnx_graphs.evaluate(network, {"x": samples})["y"]))
    write(tmp_path / "batch.npy", npy_body(floats(rng, 4, 9)))
    return tmp_path


@pytest.mark.parametrize("page", pages("README.md", "docs/guides/*.md", *REFERENCE_WITH_EXAMPLES))
def test_shell_examples(start_server, clone, page):
    """Runs them in order. Each command that serves gets a free port, and ends the one before."""
    settings = {"PATH": f"{clone}/bin:{os.environ['PATH']}", "no_proxy": "localhost"}
    server, compared = None, 0
    for command, shown in shell_examples(page):
        if command.startswith("scripts/test"):
            continue  # tests/ship/test_bare.py runs it
        if command.startswith(("scripts/run", "q8d serve")):
            if server:
                server.stop()
            program = ("bash", "-c", f"cd {shlex.quote(str(clone))} && exec {command}")
            built = {"Q8D_BINARY": str(BINARY)} if command.startswith("scripts/run") else {}
            # Without an endpoint that works, a model that has no stand-in fails to download.
            own = {"Q8D_PORT": "0", "HF_ENDPOINT": (clone / "no-hub").as_uri()}
            server = start_server(program=program, port=None, env=settings | built | own)
            continue
        if "localhost:8000" in command:
            command = command.replace("localhost:8000", f"localhost:{server.port}")
        result = subprocess.run(
            ["bash", "-o", "pipefail", "-c", command],
            cwd=clone,
            env=environment(settings),
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert result.returncode == 0, (command, result.stderr)
        if shown:
            pattern = ".*".join(map(re.escape, shown.split("...")))
            assert re.fullmatch(pattern, result.stdout.strip(), re.DOTALL), (command, result.stdout)
            compared += 1
    assert compared


def prose(path) -> str:
    return re.sub(r"(?s)```.*?```", "", path.read_text())


def anchors(path) -> set[str]:
    """The headings, as GitHub names them."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(path))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def relative_links(page) -> list[str]:
    text = re.sub(r"`[^`\n]*`", "", prose(ROOT / page))
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", text) if "://" not in link]


def test_every_link_resolves():
    def resolves(page, link):
        name, _, anchor = link.partition("#")
        target = (ROOT / page).parent / name if name else ROOT / page
        return target.exists() and (not anchor or anchor in anchors(target))

    manual = pages("*.md", "docs/**/*.md", "examples/*.md")
    links = [(page, link) for page in manual for link in relative_links(page)]
    assert links
    assert [link for link in links if not resolves(*link)] == []


def test_the_readme_leads_to_every_page():
    linked = {link.partition("#")[0] for link in relative_links("README.md")}
    assert set(pages("docs/**/*.md")) - linked == set()


def test_the_operator_reference_is_current(client):
    script = [sys.executable, ROOT / "scripts/operator_reference.py"]
    made = subprocess.run(script, input=client.get("/v1/ops").body, capture_output=True, check=True)
    assert made.stdout.decode() == (ROOT / "docs/operators.md").read_text()


def test_every_error_code_is_listed():
    listed = re.findall(r"(?m)^\| \d{3} \| `(\w+)` \|", (ROOT / "docs/api.md").read_text())
    assert sorted(listed) == error_codes()
