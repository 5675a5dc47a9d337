"""Whatever was stored with the last release, or written against it, keeps working."""

import re
import subprocess
from contextlib import closing

import numpy as np
import pytest

from daemon import BINARY, Server, run_q8d
from differential.checks import send_alone
from differential.scenarios import Generator
from metrics import scrape
from released import build_release
from samples import floats

LASTING_HEADERS = ("Content-Type", "ETag", "X-Tensor-Dtype", "X-Tensor-Shape")
HEAD = {"weight": [[1, 2, 3], [4, 5, 6]], "bias": [0.5, 0], "labels": ["cat", "dog"]}


@pytest.fixture(scope="module")
def release():
    return build_release()


@pytest.fixture(scope="module")
def scenarios():
    """Without operators that the release lacks, and two classes with a sigmoid, which it stored
    wrongly."""
    every = Generator(seed=2, precisions=["int8"]).sweep(4096, every_measure=False)
    newer = {"embedding", "batch_norm", "reduce"}
    every = (s for s in every if not newer & {step["op"] for step in s.model.steps})
    return [s for s in every if not (s.model.widened and s.model.steps[-1]["op"] == "sigmoid")]


def other_models():
    """What the scenarios lack: short forms, two classes, and a set of weights."""
    rng = np.random.default_rng(0)
    layers = {"fc1.weight": floats(rng, 4, 3), "fc2.weight": floats(rng, 1, 4)}
    return {
        "head": HEAD,
        "two": layers | {"layers": "fc1,gelu,fc2,softmax", "labels": ["no", "yes"]},
        "logit": {"weight": floats(rng, 1, 3), "labels": ["no", "yes"]},
        "halved": {
            "weight": floats(rng, 1, 3),
            "labels": ["no", "yes"],
            "layers": "linear,sigmoid",
        },
        "weights": layers,
    }


@pytest.fixture(scope="module")
def servers(release, scenarios, tmp_path_factory):
    """The release, and this build on a copy of the state directory that the release wrote."""
    written, copy = tmp_path_factory.mktemp("released"), tmp_path_factory.mktemp("copy")
    with Server("--state-dir", written, program=[release / "server/q8d"]) as old:
        uploads = {scenario.name: scenario.upload() for scenario in scenarios} | other_models()
        for name, body in uploads.items():
            old.client.put(f"/v1/models/{name}", body).ok(201)
        for file in written.iterdir():
            (copy / file.name).write_bytes(file.read_bytes())
        with Server("--state-dir", copy) as new:
            yield old, new


def lasting_parts(reply):
    return reply.status, [reply.headers[name] for name in LASTING_HEADERS], reply.body


def was_answered_wrongly(case):
    """The release read freed memory for some .npz files, and gave some scores wrong labels."""
    model, tensors = case.request.model, case.request.tensors.values()
    has_nan = any(np.isnan(tensor).any() for tensor in tensors)
    has_wrong_labels = "labels" in model.settings and (has_nan or model.index_limit)
    is_stored_npz = re.search(r"(?<!compressed) (npz|operator) to", case.title)
    return is_stored_npz or (has_wrong_labels and case.expected.top_k)


def test_stored_models_give_the_same_replies(servers, scenarios):
    cases = [case for s in scenarios for case in s.cases if not was_answered_wrongly(case)]
    assert len(cases) > 500
    for case in cases:
        old, new = (send_alone(server.client, case.message).ok() for server in servers)
        assert lasting_parts(new) == lasting_parts(old), case.title


def test_the_same_upload_is_stored_in_the_same_file(servers, scenarios, client, model_name):
    """So replicas agree on checksums, and the release can read what this build stores."""
    for scenario in scenarios:
        client.put(f"/v1/models/{model_name}", scenario.upload())
        file = client.get(f"/v1/models/{model_name}", format="safetensors").ok().body
        for server in servers:
            path = f"/v1/models/{scenario.name}"
            assert server.client.get(path, format="safetensors").ok().body == file, scenario.title


@pytest.mark.parametrize("precision", ["rotated", "float32"])
def test_the_release_refuses_format_2_clearly(release, servers, tmp_path, precision):
    old, new = (server.client for server in servers)
    new.put("/v1/models/precise", HEAD, precision=precision).ok(201)
    file = new.get("/v1/models/precise", format="safetensors").ok().body
    new.delete("/v1/models/precise").ok(204)
    old.put("/v1/models/precise", file).error(400, "unsupported_format", "'2'", "newer q8d")
    (tmp_path / "precise.safetensors").write_bytes(file)
    for flag in ("--models", "--state-dir"):
        command = [release / "server/q8d", "serve", "--port", "0", flag, tmp_path]
        result = subprocess.run(command, capture_output=True, text=True, timeout=30)
        assert result.returncode == 1
        assert "precise.safetensors" in result.stderr and "newer q8d" in result.stderr


@pytest.mark.parametrize(
    "step",
    [
        {"op": "embedding", "weight": [[1.5]]},
        {"op": "attention", "query": "input", "key": "input", "value": "input"},
        {"op": "pool"},
        {"op": "gelu_tanh"},
        {"op": "linear", "weight": [[1.5]], "activation": "gelu_tanh"},
        {"op": "linear", "weight": [[1.5]], "activation": "silu"},
        {"op": "sum", "inputs": ["input"], "activation": "leaky_relu"},
        {"op": "add", "other": 1},
        {"op": "layer_norm", "residual": "input"},
    ],
    ids=lambda step: step["op"],
)
def test_steps_that_the_release_lacks_make_format_2(servers, step):
    old, new = (server.client for server in servers)
    new.put("/v1/models/newer", {"steps": [step]}).ok(201)
    file = new.get("/v1/models/newer", format="safetensors").ok().body
    new.delete("/v1/models/newer").ok(204)
    old.put("/v1/models/newer", file).error(400, "unsupported_format", "'2'", "newer q8d")


def assert_includes(new, old, place):
    """Objects may gain members, and arguments choices. Sizes, times, prose and the set may vary."""
    if isinstance(old, dict):
        for key in old.keys() - {"bytes", "error", "help", "isa", "version"}:
            assert_includes(new[key], old[key], f"{place}: {key}")
        assert old.keys() <= new.keys(), place
    elif isinstance(old, list) and old and isinstance(old[0], dict) and "name" in old[0]:
        by_name = {item["name"]: item for item in new}
        for item in old:
            assert_includes(by_name[item["name"]], item, f"{place}: {item['name']}")
    elif place.endswith(": choices"):
        assert new[: len(old)] == old, place
    else:
        assert new == old, place


ROW = {"input": [[1, 0, -1]]}
V2_ROW = {"inputs": [{"name": "input", "datatype": "FP32", "shape": [1, 3], "data": [1, 0, -1]}]}
CLASSES = {"outputs": [{"name": "output", "parameters": {"classification": 2}}]}
REQUESTS = [
    *(("GET", path, None) for path in ("/", "/v2", "/v2/health/live", "/v2/health/ready")),
    *(("GET", f"/v1/{path}", None) for path in ("ops", "models", "models/two", "models/weights")),
    *(("GET", f"/v2/models/head{path}", None) for path in ("", "/config", "/ready")),
    *(("POST", f"/v1/models/{name}/infer?top_k=2", ROW) for name in ("head", "two", "logit")),
    ("POST", "/v2/models/head/infer", V2_ROW | CLASSES | {"id": "7"}),
    ("POST", "/v1/ops/linear?weight=weights/fc1.weight", ROW),
    ("POST", "/v1/ops/sum", {"inputs": [[1, 2], [10, 20]]}),
    ("PUT", "/v1/models/new", HEAD),
    ("POST", "/v2/repository/models/new/unload", None),
    ("POST", "/v2/repository/models/new/load", None),
    ("DELETE", "/v1/models/new", None),
    ("POST", "/v1/models/head/infer", {"input": [[1, 2]]}),
    ("POST", "/v1/models/head/infer", {"typo": 1}),
    ("POST", "/v1/models/head/infer", b"{"),
    ("POST", "/v1/models/weights/infer", ROW),
    ("POST", "/v1/models/absent/infer", ROW),
    ("GET", "/v1/models/head/infer", None),
    ("PUT", "/v1/models/bad", {"weight": [[1, 2]], "bias": [1, 2, 3]}),
]


def test_routes_keep_their_statuses_and_fields(servers):
    for method, path, body in REQUESTS:
        old, new = (server.client.request(method, path, body) for server in servers)
        assert new.status == old.status, path
        assert set(old.headers) - {"Content-Length"} <= set(new.headers), path
        if old.body:
            assert_includes(new.json(), old.json(), path)


def test_a_model_that_the_release_stored_wrongly_is_unchanged_but_warned_of(servers):
    old, new = (server.client.post("/v1/models/halved/infer", ROW) for server in servers)
    assert new.body == old.body and new.output()[0, 0] == 0.5
    client = servers[1].client
    assert "not 1 - p" in client.get("/v1/models/halved").json()["warnings"][0]
    assert client.get("/v1/models/two").json()["warnings"] == []
    stored_again = client.put("/v1/models/again", other_models()["halved"]).ok(201)
    assert stored_again.json()["warnings"] == []


def test_no_metric_is_gone(servers):
    series = []
    for server in servers:
        with closing(server.connect()) as client:
            client.post("/v1/models/head/infer", ROW).ok()
            series.append({name.partition("{version=")[0] for name in scrape(client)})
    uploads = {name for name in series[0] if 'method="PUT"' in name}  # only the release had them
    assert series[0] - uploads <= series[1]


@pytest.mark.parametrize("command", ["serve", "convert", "info", "health"])
def test_no_flag_is_gone(release, command):
    old = subprocess.run(
        [release / "server/q8d", command, "--help"], capture_output=True, text=True
    )
    flags = set(re.findall(r"--[a-z-]+", old.stdout))
    assert flags and flags <= set(re.findall(r"--[a-z-]+", run_q8d(command, "--help").stdout))


def test_no_function_of_the_library_is_gone(release):
    def functions(build):
        command = ["nm", "--dynamic", "--defined-only", build / "kernels/libq8.so"]
        return set(re.findall(r" T (q8_\w+)", subprocess.check_output(command, text=True)))

    assert set() < functions(release) <= functions(BINARY.parents[1])
