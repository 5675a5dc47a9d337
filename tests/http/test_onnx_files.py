"""ONNX files on disk: q8d convert, --models and restarts."""

import re

import numpy as np
import onnx
import pytest

from checkpoints import exported, write
from client import npy_body, npz_body
from daemon import ROOT, run_q8d
from onnx_cases import CASES, case
from onnx_graphs import evaluate, inputs_for, mlp, save, tower
from samples import floats

TREES = case("y = ai.onnx.ml.TreeEnsembleRegressor(x)")
LAYER = {"weight": np.float32([[1, 2]])}


def served(server) -> dict[str, str]:
    """The first input of each model: `x` if it came from ONNX, and otherwise `input`."""
    names = [model["name"] for model in server.client.get("/v1/models").json()["models"]]
    return {n: server.client.get(f"/v1/models/{n}").json()["inputs"][0]["name"] for n in names}


def convert(tmp_path, *arguments, status=0):
    result = run_q8d("convert", *arguments, "-o", tmp_path / "out.safetensors")
    assert (result.returncode != 0) == (status != 0), result.stderr
    return result.stdout + result.stderr


# ---- q8d convert ----


@pytest.mark.parametrize("data", [None, "weights.bin"])
@pytest.mark.parametrize("settings", [{}, {"precision": "int8", "labels": "a,b,c"}])
def test_convert_writes_what_an_upload_stores(client, model_name, rng, tmp_path, data, settings):
    model = mlp(rng)
    flags = [f"--{key}={value}" for key, value in settings.items()]
    stored = exported(client, model_name, model.SerializeToString(), **settings)
    file = save(model, tmp_path / "folder/model.onnx", data)
    for source in (file, file.parent):
        convert(tmp_path, source, *flags)
        assert (tmp_path / "out.safetensors").read_bytes() == stored


def test_check_shows_the_default_beside_each_precision(rng, tmp_path):
    model = mlp(rng, (300, 300, 5))
    feeds = inputs_for(model, rng, 50)
    write(tmp_path / "x.npy", npy_body(feeds["x"]))
    write(tmp_path / "y.npy", npy_body(evaluate(model, feeds)["y"]))
    file = save(model, tmp_path / "m.onnx")
    check = ["--check", tmp_path / "x.npy", "--expect", tmp_path / "y.npy"]
    report = convert(tmp_path, file, *check)
    assert re.search(r"precision +int8 +rotated +float32 +mixed \(this model\)\n", report)
    errors = re.search(r"\n +error(.*)", report)[1].replace("%", "").split()
    _, rotated, exact, mixed = map(float, errors)
    assert exact == 0 < mixed < rotated
    assert "float32 (this model)" in convert(tmp_path, file, *check, "--precision", "float32")
    assert "float32" in convert(tmp_path, file, *check, "--max-error", "0.001", status=1)


def test_check_with_ids(rng, tmp_path):
    model = tower(rng)
    write(tmp_path / "ids.npz", npz_body(inputs_for(model, rng, 6)))
    report = convert(tmp_path, save(model, tmp_path / "m.onnx"), "--check", tmp_path / "ids.npz")
    assert "over 6 rows" in report


def test_convert_refuses_mixtures(rng, tmp_path):
    file = save(mlp(rng), tmp_path / "m.onnx")
    write(tmp_path / "w.safetensors", LAYER)
    assert "alone" in convert(tmp_path, file, tmp_path / "w.safetensors", status=1)
    assert "numpy.save" in convert(tmp_path, file, "--check", file, status=1)
    assert "trees" in convert(tmp_path, save(TREES, tmp_path / "t.onnx"), status=1)


@pytest.mark.parametrize(
    ("key", "value", "mention"),
    [
        ("location", "../m.data", "plain name"),
        ("location", "{}/m.data", "plain name"),
        ("location", "sub/m.data", "plain name"),
        ("location", "absent", "cannot open"),
        ("offset", "100000", "outside"),
        ("offset", "-4", "outside"),
        ("length", str(2**64 - 1), "outside"),
        ("length", "8", "8 bytes"),
    ],
)
def test_external_data_stays_within_bounds(rng, tmp_path, key, value, mention):
    for folder in (".", "in", "in/sub"):
        save(mlp(rng), tmp_path / folder / "m.onnx", "m.data")
    file = tmp_path / "in/m.onnx"
    model = onnx.load(file, load_external_data=False)
    [entry] = [e for e in model.graph.initializer[0].external_data if e.key == key]
    entry.value = value.format(tmp_path)
    file.write_bytes(model.SerializeToString())
    assert mention in convert(tmp_path, file, status=1)


# ---- --models ----


def test_files_and_folders(start_server, rng, tmp_path):
    model = mlp(rng)
    save(model, tmp_path / "all/plain.onnx")
    save(model, tmp_path / "all/split.onnx", "split.onnx.data")
    save(model, tmp_path / "all/folder/model.onnx", "weights")
    save(model, tmp_path / "all/other/encoder.onnx")
    write(tmp_path / "all/plain.json", b'{"epochs": 3}')
    locations = [
        tmp_path / "all",
        save(model, tmp_path / "one.onnx"),
        f"named={tmp_path}/all/folder",
    ]
    server = start_server(*[word for place in locations for word in ("--models", place)])
    assert served(server) == dict.fromkeys(["folder", "named", "one", "plain", "split"], "x")
    x = floats(rng, 2, 6)
    for name in served(server):
        answer = server.client.post(f"/v1/models/{name}/infer", x).output()
        np.testing.assert_allclose(answer, evaluate(model, {"x": x})["y"], atol=1e-6)


def test_the_flag_for_precision(start_server, rng, tmp_path):
    server = start_server("--models", save(mlp(rng), tmp_path / "m.onnx"), "--precision", "int8")
    tensors = server.client.get("/v1/models/m").json()["tensors"]
    assert {tensor["precision"] for tensor in tensors if "precision" in tensor} == {"int8"}


def test_other_models_keep_their_names(start_server, rng, tmp_path):
    """Each of these loaded while ONNX files were passed over."""
    first, second, state = (tmp_path / name for name in ("first", "second", "state"))
    for name in ("beside", "document", "elsewhere", "upload", "both", "both/model"):
        save(mlp(rng), first / f"{name}.onnx")
    for path in (first / "beside", first / "both/model", second / "elsewhere"):
        write(path.with_suffix(".safetensors"), LAYER)
    write(first / "document.json", b'{"weight": [[1, 2]]}')
    with start_server("--state-dir", state) as earlier:
        earlier.client.put("/v1/models/upload", LAYER).ok(201)
    flags = ["--models", first, "--models", second, "--models", f"named={first}/both"]
    server = start_server(*flags, "--state-dir", state)
    names = ["beside", "both", "document", "elsewhere", "named", "upload"]
    assert served(server) == dict.fromkeys(names, "input")
    server.wait_for_log(r"skipped \S+beside.onnx: another model has its name")
    server.rescan()
    server.client.post("/v2/repository/models/beside/load").ok()
    assert served(server) == dict.fromkeys(names, "input")
    assert "cannot load" not in server.stderr


def test_a_file_that_cannot_be_loaded_is_skipped(start_server, rng, tmp_path):
    write(tmp_path / "good.safetensors", LAYER)
    save(TREES, tmp_path / "trees.onnx")
    save(TREES, tmp_path / "forest/model.onnx")
    save(mlp(rng), tmp_path / "no name.onnx")
    save(mlp(rng, (900, 900, 2)), tmp_path / "a-large.onnx")
    write(tmp_path / "cut.onnx", mlp(rng).SerializeToString()[:99])
    write(tmp_path / "pointer.onnx", b"version https://git-lfs.github.com/spec/v1\n")
    server = start_server("--models", tmp_path, "--max-model-memory", "1M")
    assert served(server) == {"good": "input"}
    for reason in ["TreeEnsemble", "cannot name", "--max-model-memory", "cut off", "git lfs"]:
        server.wait_for_log(f"skipped .*{reason}")
    server.client.post("/v2/repository/models/trees/load").error(400, "unsupported_format", "trees")


def test_a_file_that_is_named_must_load(tmp_path):
    result = run_q8d("serve", "--port", 0, "--models", save(TREES, tmp_path / "trees.onnx"))
    assert result.returncode != 0
    assert "TreeEnsembleRegressor" in result.stderr


def test_rescans(start_server, rng, tmp_path):
    file = save(mlp(rng), tmp_path / "m.onnx", "m.onnx.data")
    server = start_server("--models", tmp_path)

    def checksum_after_rescan():
        server.rescan()
        return server.client.get("/v1/models/m").json()["checksum"]

    first = checksum_after_rescan()
    data = tmp_path / "m.onnx.data"
    data.write_bytes(floats(rng, data.stat().st_size // 4).tobytes())
    second = checksum_after_rescan()
    assert second != first

    good = file.read_bytes()
    save(TREES, file)
    assert checksum_after_rescan() == second
    server.wait_for_log("the old version keeps serving")
    file.write_bytes(good)

    write(tmp_path / "m.safetensors", LAYER)
    server.rescan()
    assert served(server) == {"m": "input"}
    (tmp_path / "m.safetensors").unlink()
    assert checksum_after_rescan() == second
    file.unlink()
    server.rescan()
    assert served(server) == {}


def test_an_upload_outlasts_a_restart(start_server, rng, tmp_path):
    model = tower(rng)
    feeds = inputs_for(model, rng, 3)
    with start_server("--state-dir", tmp_path) as server:
        before = server.client.put("/v1/models/m", model.SerializeToString()).ok(201).json()
        answer = server.client.post("/v1/models/m/infer", feeds).ok().body
    client = start_server("--state-dir", tmp_path).client
    after = client.get("/v1/models/m").json()
    assert (after["checksum"], after["inputs"]) == (before["checksum"], before["inputs"])
    assert client.post("/v1/models/m/infer", feeds).body == answer
    reply = client.post("/v1/models/m/infer", feeds | {"user": feeds["history"]})
    reply.error(400, "shape_mismatch", "user: has shape")


def test_an_output_without_columns(client, model_name, tmp_path, rng):
    model = case("h = MatMul(x, c)  y = Squeeze(h, second)", c=floats(rng, 4, 1))
    path, samples = tmp_path / "m.onnx", write(tmp_path / "x.npy", npy_body(floats(rng, 7, 4)))
    onnx.save(model, path)
    reply = client.put(f"/v1/models/{model_name}", path.read_bytes(), labels="no,yes")
    reply.error(400, "shape_mismatch", "not one of classes")
    assert "over 7 rows" in convert(tmp_path, path, "--check", samples)
    assert "column" in convert(tmp_path, path, "--check", samples, "--min-agreement=99", status=1)


def test_a_statically_quantized_file_cannot_be_checked(tmp_path, rng):
    onnx.save(CASES["quantized"][0], tmp_path / "m.onnx")
    samples = write(tmp_path / "x.npy", npy_body(floats(rng, 7, 4)))
    assert "float file" in convert(tmp_path, tmp_path / "m.onnx", "--check", samples, status=1)


@pytest.mark.parametrize(
    ("labels", "warns"), [("versicolor,setosa,virginica", True), ("setosa,b,c", False)]
)
def test_labels_in_another_order_than_the_files(client, model_name, labels, warns):
    file = (ROOT / "examples/iris.onnx").read_bytes()
    model = client.put(f"/v1/models/{model_name}", file, labels=labels).ok(201).json()
    assert any("own order" in warning for warning in model["warnings"]) == warns
