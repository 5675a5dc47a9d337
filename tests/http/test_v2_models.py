"""The Open Inference Protocol's descriptions of models, and its repository."""

import numpy as np
import pytest

from open_inference import infer, outputs
from samples import floats

ONES = {"input": np.ones((1, 3), np.float32)}


@pytest.fixture
def repository(start_server, tmp_path):
    """A client of a server whose --models directory is tmp_path, with the model `disk`."""
    np.save(tmp_path / "disk.npy", np.ones((2, 3), np.float32))
    return start_server("--models", tmp_path).client


def states(client, body=None):
    index = client.post("/v2/repository/index", body).ok().json()
    return {entry["name"]: (entry["version"], entry["state"]) for entry in index}


@pytest.mark.parametrize("path", ["/v2", "/v2/"])
def test_server_metadata(client, path):
    metadata = client.get(path).ok().json()
    assert (metadata["name"], metadata["version"]) == ("q8d", client.get("/").json()["version"])
    assert {"binary_tensor_data", "statistics"} < set(metadata["extensions"])


@pytest.mark.parametrize("version", ["", "/versions/1"])
def test_model_metadata_and_configuration(client, model_name, rng, version):
    step = {"op": "linear", "weight": floats(rng, 2, 3), "out_type": "int8", "out_scale": 1}
    client.put(f"/v1/models/{model_name}", {"steps": [step]}).ok(201)
    path = f"/v2/models/{model_name}{version}"
    assert client.get(path).ok().json() == {
        "name": model_name,
        "versions": ["1"],
        "platform": "q8d",
        "inputs": [{"name": "input", "datatype": "FP32", "shape": [-1, 3]}],
        "outputs": [{"name": "output", "datatype": "INT8", "shape": [-1, 2]}],
    }
    config = client.get(f"{path}/config").ok().json()
    assert config["max_batch_size"] > 0
    assert config["input"] == [{"name": "input", "data_type": "TYPE_FP32", "dims": [3]}]
    assert config["output"] == [{"name": "output", "data_type": "TYPE_INT8", "dims": [2]}]
    assert client.get(f"{path}/ready").ok().json() == {"name": model_name, "ready": True}


def test_a_model_that_mixes_its_rows_is_not_batched(client, model_name):
    client.put(f"/v1/models/{model_name}", {"steps": [{"op": "maxabsolute"}]}).ok(201)
    config = client.get(f"/v2/models/{model_name}/config").ok().json()
    assert (config["max_batch_size"], config["input"][0]["dims"]) == (0, [-1, -1])


def test_only_the_current_version_is_served(client, model_name, rng):
    for _ in range(2):
        client.put(f"/v1/models/{model_name}", floats(rng, 2, 3))
    infer(client, f"{model_name}/versions/2", ONES).ok()
    for model, mention in [(f"{model_name}/versions/1", "only version 2"), ("absent", "absent")]:
        infer(client, model, ONES).error(404, "not_found", mention)
        for route in ["", "/config", "/ready", "/stats"]:
            client.get(f"/v2/models/{model}{route}").error(404, "not_found", mention)


def test_a_null_filter_of_the_index_is_none(client, model_name):
    client.put(f"/v1/models/{model_name}", {"weight": [[1]]}).ok(201)
    listed = client.post("/v2/repository/index", {"ready": None}).ok().json()
    assert model_name in [entry["name"] for entry in listed]


def test_a_set_of_weights_is_not_ready(start_server, rng):
    server = start_server()
    client, layers = server.client, {"a.weight": floats(rng, 3, 3), "b.weight": floats(rng, 2, 3)}
    client.put("/v1/models/m", layers).ok(201)
    client.put("/v1/models/m", layers, layers="a,b").ok()
    client.get("/v2/models/m/ready").ok()
    assert "set of weights with no steps; was" not in server.stderr

    client.put("/v1/models/m", layers).ok()
    server.wait_for_log(r"warning: model 'm' could be run, .* set of weights.*\?layers=")
    for path in ["m", "m/versions/3"]:
        client.get(f"/v2/models/{path}/ready").error(400, "invalid_argument", "set of weights")
    (entry,) = client.post("/v2/repository/index").json()
    assert (entry["state"], entry["reason"]) == ("UNAVAILABLE", "a set of weights with no steps")
    assert states(client, {"ready": True}) == {}
    client.get("/v2/health/ready").ok()


def test_unload_and_load(repository, tmp_path):
    for _ in range(2):
        body = {"parameters": {"unload_dependents": False}}
        repository.post("/v2/repository/models/disk/unload", body).ok()
    assert states(repository) == {"disk": ("1", "UNAVAILABLE")}
    assert states(repository, {"ready": True}) == {}
    repository.get("/v2/models/disk/ready").error(404, "not_found", "unloaded")
    infer(repository, "disk", ONES).error(404, "not_found", "/load")
    assert (tmp_path / "disk.npy").exists()

    for body in [None, {}, {"parameters": {}}]:
        repository.post("/v2/repository/models/disk/load", body).ok()
    assert states(repository, {"ready": True}) == {"disk": ("1", "READY")}
    infer(repository, "disk", ONES).ok()


def test_load_reads_new_and_changed_files(repository, tmp_path):
    for name in ["disk", "new"]:
        np.save(tmp_path / f"{name}.npy", np.ones((4, 3), np.float32))
        repository.post(f"/v2/repository/models/{name}/load").ok()
    assert states(repository) == {"disk": ("2", "READY"), "new": ("1", "READY")}
    (tmp_path / "disk.npy").write_bytes(b"\x93NUMPY")
    repository.post("/v2/repository/models/disk/load").error(400, "malformed", "disk.npy")
    assert outputs(infer(repository, "disk", ONES))["output"].shape == (1, 4)


def test_refused_changes(repository):
    for action in ["load", "unload"]:
        for name in ["absent", "..%2Fdisk"]:
            repository.post(f"/v2/repository/models/{name}/{action}").error(404, "not_found")
    for key in ["config", "file:1/model.onnx"]:
        reply = repository.post("/v2/repository/models/disk/load", {"parameters": {key: "e30="}})
        reply.error(400, "invalid_argument", key, "PUT /v1/models/disk")
    for path in ["models/disk/load", "index"]:
        repository.post(f"/v2/repository/{path}", b"{").error(400, "malformed")
        repository.post(f"/v2/repository/{path}", b"[]").error(400, "type_mismatch")
    repository.put("/v1/models/upload", ONES["input"]).ok(201)
    repository.post("/v2/repository/models/upload/unload").error(409, "conflict", "DELETE")
    repository.post("/v2/repository/models/upload/load").ok()


def test_keys(start_server, tmp_path):
    for key in ["api", "admin"]:
        (tmp_path / key).write_text(f"the-{key}-key-0123456789\n")
    np.save(tmp_path / "m.npy", ONES["input"])
    keys = "--api-key-file", tmp_path / "api", "--admin-key-file", tmp_path / "admin"
    server = start_server("--models", tmp_path, *keys)
    user, admin = (
        server.connect({"Authorization": f"Bearer the-{key}-key-0123456789"})
        for key in ["api", "admin"]
    )
    server.client.get("/v2/health/ready").ok()
    for path in ["/v2", "/v2/models/m", "/v2/models/m/ready", "/v2/models/stats", "/metrics"]:
        server.client.get(path).error(401, "unauthorized")
        user.get(path).ok()
    infer(server.client, "m", ONES).error(401, "unauthorized")
    server.client.post("/v2/repository/index").error(401, "unauthorized")
    assert states(user) == {"m": ("1", "READY")}
    for action in ["unload", "load"]:
        user.post(f"/v2/repository/models/m/{action}").error(403, "forbidden")
        admin.post(f"/v2/repository/models/m/{action}").ok()
