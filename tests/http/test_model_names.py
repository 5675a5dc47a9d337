"""--models NAME=PATH."""

import json
import re

import numpy as np
import pytest

from client import npy_body, safetensors_body
from daemon import ROOT, run_q8d

NPY = npy_body(np.int8([[3]]))
SAFETENSORS = safetensors_body({"weight": np.int8([[3]])})
JSON = json.dumps({"weight": {"dtype": "int8", "data": [[3]]}}).encode()


def fill(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)


def served(client):
    """The one weight of each model."""
    names = [model["name"] for model in client.get("/v1/models").json()["models"]]
    return {n: client.post(f"/v1/models/{n}/infer", np.int8([[1]])).output().item() for n in names}


@pytest.mark.parametrize(
    ("files", "path"),
    [
        ({"a b=c.npy": NPY, "other.npy": NPY}, "a b=c.npy"),
        ({"w.npy": NPY, "request.json": b'{"input": [[1]]}', "README.md": b""}, ""),
        ({"w.json": JSON, "settings.json": b"{}"}, ""),
        ({"model.safetensors": SAFETENSORS, "config.json": b"{}"}, ""),
        ({"1/model.safetensors": SAFETENSORS}, ""),
    ],
    ids=["file", "folder", "json", "checkpoint", "subfolder"],
)
def test_the_one_model_of_a_path_gets_the_name(start_server, tmp_path, files, path):
    fill(tmp_path, files)
    assert served(start_server("--models", f"mine={tmp_path / path}").client) == {"mine": 3}


def test_a_named_model_follows_its_folder(start_server, tmp_path):
    fill(tmp_path, {"v1.npy": NPY})
    server = start_server(env={"Q8D_MODELS": f"a={tmp_path}:b={tmp_path}"})
    (tmp_path / "v1.npy").unlink()
    fill(tmp_path, {"v2.npy": npy_body(np.int8([[4]]))})
    server.client.post("/v2/repository/models/a/load").ok()
    assert served(server.client) == {"a": 4, "b": 3}
    server.rescan()
    assert served(server.client) == {"a": 4, "b": 4}


def test_an_argument_that_exists_is_a_path(start_server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fill(tmp_path, {"lr=1/inner.npy": NPY, "1/rival.npy": NPY})
    assert served(start_server("--models", "lr=1").client) == {"inner": 3}


@pytest.mark.parametrize(
    ("files", "argument", "mention"),
    [
        ({"a.npy": NPY, "b.npy": NPY}, "m={}", "holds 2; give the path of one"),
        ({"a.npy": NPY, "b.json": JSON}, "m={}", "a.npy' is a model of the same name"),
        ({}, "m={}", "holds no model to name 'm'"),
        ({}, "m={}/absent", "cannot open '{}/absent'"),
        ({}, "{}/lr=1", "cannot open '{}/lr=1'"),
        ({"a.npy": NPY}, "my model={}", "'my model' cannot name a model"),
    ],
)
def test_what_cannot_be_named(tmp_path, files, argument, mention):
    fill(tmp_path, files)
    result = run_q8d("serve", "--port", 0, "--models", argument.format(tmp_path))
    assert result.returncode == 1
    assert mention.format(tmp_path) in result.stderr


def test_a_named_path_is_no_state_directory(tmp_path):
    result = run_q8d("serve", "--port", 0, "--models", f"m={tmp_path}", "--state-dir", tmp_path)
    assert "is given to --models too" in result.stderr


def test_the_kserve_runtime_names_the_model_after_the_service(start_server):
    flag = re.search(r'--models=[^",]+', (ROOT / "docker/kserve/runtime.yaml").read_text())[0]
    flag = flag.replace("{{.Name}}", "reader").replace("/mnt", str(ROOT / "examples"))
    start_server(flag).client.get("/v2/models/reader/ready").ok()


@pytest.mark.parametrize("files", [[], ["v2.npy", "v3.npy"]])
def test_a_folder_of_no_one_model_fails_only_its_name(start_server, tmp_path, files):
    fill(tmp_path, {"a/v1.npy": NPY, "b/b.npy": NPY})
    server = start_server("--models", f"a={tmp_path / 'a'}", "--models", tmp_path / "b")
    four = npy_body(np.int8([[4]]))
    (tmp_path / "a/v1.npy").unlink()
    fill(tmp_path, {"b/b.npy": four} | {f"a/{file}": four for file in files})
    server.rescan()
    assert served(server.client) == {"a": 3, "b": 4}
    assert re.search("cannot load model 'a'.* holds .*keeps serving", server.stderr)
    (tmp_path / "a/v3.npy").unlink(missing_ok=True)
    fill(tmp_path, {"a/v2.npy": four})
    server.rescan()
    assert served(server.client) == {"a": 4, "b": 4}
