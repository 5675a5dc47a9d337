"""scripts/run with the names of published models, and the example that needs two of them."""

import json
import os
import re
import shutil
import subprocess
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from daemon import BINARY, PATIENCE, ROOT
from example_runner import run_example
from minilm import MODEL, published_folder
from text_folders import TextFolder

RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"


class Hub(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.paths.append(self.path)
        if self.path.endswith("broken/resolve/main/modules.json"):
            self.send_error(403)
        else:
            super().do_GET()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path):
    """Serves the folder `hub` on loopback, and lists the paths that it is asked for."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Hub, directory=tmp_path / "hub")) as server:
        server.paths = []
        Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


@pytest.fixture
def start_script(tmp_path, hub):
    """Runs a copy, so that its downloads stay out of the project's cache."""
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    settings = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "no_proxy": "127.0.0.1"}
    return lambda *arguments: subprocess.Popen(
        [tmp_path / "scripts/run", *arguments, "--port=0"],
        env={"PATH": os.environ["PATH"], "Q8D_BINARY": BINARY, **settings},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_it_downloads_once_serves_and_suggests_requests(start_script, hub, tmp_path):
    models = {"embedder": {"dense": 5}, "ranker": {"labels": ["s"]}, "judge": {"labels": "ab"}}
    for name, options in models.items():
        folder = TextFolder(tmp_path / f"hub/org/{name}/resolve/main", **options)
        (folder.path / "vocab.txt").write_text("unneeded")
    for downloads in (True, False):
        hub.paths.clear()
        with start_script(*(f"org/{name}" for name in models)) as script:
            try:
                lines = (line for line in script.stdout if "curl" in line)
                commands = [line for _, line in zip(models, lines)]
                run = partial(subprocess.check_output, shell=True, timeout=PATIENCE)
                replies = [json.loads(run(f"no_proxy=127.0.0.1 {line}")) for line in commands]
            finally:
                script.terminate()
        assert len(replies[0]["data"][0]["embedding"]) == 5
        assert {item["index"] for item in replies[1]} == {0, 1}
        assert {item["label"] for item in replies[2]} == {"a", "b"}
        assert bool(hub.paths) == downloads and not any("main/vocab" in p for p in hub.paths)


@pytest.mark.parametrize(("name", "cause"), [("broken", "403"), ("absent", "no model.safetensors")])
def test_a_failed_download_serves_nothing(start_script, tmp_path, name, cause):
    TextFolder(tmp_path / "hub/org/broken/resolve/main")
    with start_script(f"org/{name}") as script:
        assert cause in script.communicate(timeout=PATIENCE)[1]
    assert script.returncode == 1 and not (tmp_path / f".cache/models/org/{name}").exists()


def test_the_search_example(start_server):
    models = [
        f"--models={name.split('/')[1]}={published_folder(name)}" for name in (MODEL, RERANKER)
    ]
    printed = run_example("search_and_rerank.py", start_server(*models))
    nearest, reranked = (re.findall(r"\d  (.*)", part) for part in printed.split("Reranked"))
    assert len(nearest) == 4 and set(nearest) == set(reranked)
    assert reranked[0].startswith("Keep bread in a paper bag")
