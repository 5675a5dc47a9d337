"""Folders of sentence-transformers modules."""

import json

import numpy as np
import pytest

from checkpoints import assert_near, exported, quantize_rows, write, write_dense, write_modules
from client import assert_same, safetensors_body
from daemon import run_q8d
from samples import floats


def unit(rows):
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def serve(start_server, folder):
    client = start_server("--models", folder).client
    return client, client.get(f"/v1/models/{folder.name}").ok().json()


def operators(description):
    return [step["op"] for step in description["steps"]]


def forget_activation(folder):
    config = json.loads((folder / "config.json").read_text())
    del config["activation_function"]
    write(folder / "config.json", config)


@pytest.mark.parametrize("in_root", [False, True])
def test_dense_then_normalize(start_server, tmp_path, rng, in_root):
    weight, bias, x = floats(rng, 4, 9) / 4, floats(rng, 4), floats(rng, 20, 9)
    dense, _ = write_modules(tmp_path / "m", "Dense", "Normalize", in_root=in_root)
    forget_activation(write_dense(dense, weight, bias))
    client, model = serve(start_server, tmp_path / "m")
    assert model["warnings"] == []
    output = client.post("/v1/models/m/infer", x).output()
    assert_near(output, unit(np.tanh(x @ weight.T + bias)))
    np.testing.assert_allclose(np.linalg.norm(output, axis=1), 1, 1e-6)


def test_a_chain_of_modules(start_server, tmp_path, rng):
    first, second, gain, offset = floats(rng, 8, 9), floats(rng, 5, 8), *floats(rng, 2, 8)
    folders = write_modules(tmp_path / "m", "Dense", "Dropout", "LayerNorm", "Dense", "Normalize")
    write_dense(folders[0], first, None, "activation.ReLU")
    write(folders[1] / "config.json", {"dropout": 0.2})
    write(folders[2] / "model.safetensors", {"norm.weight": gain, "norm.bias": offset})
    write_dense(folders[3], second, None, "linear.Identity")
    client, _ = serve(start_server, tmp_path / "m")
    x = floats(rng, 20, 9)
    hidden = np.maximum(x @ first.T, 0)
    hidden = (hidden - hidden.mean(1, keepdims=True)) / np.sqrt(hidden.var(1, keepdims=True) + 1e-5)
    expected = unit((hidden * gain + offset) @ second.T)
    assert_near(client.post("/v1/models/m/infer", x).output(), expected)
    assert_near(client.op("linear", input=x, weight="m/0_Dense.linear.weight"), x @ first.T)


@pytest.mark.parametrize("path", ["", ".", "0_StaticEmbedding"])
def test_a_static_embedding_without_a_tokenizer_is_no_linear_layer(
    start_server, tmp_path, rng, path
):
    folder, table, x = tmp_path / "m", floats(rng, 30, 8), floats(rng, 2, 8)
    write(folder / "modules.json", [{"path": path, "type": "a.b.StaticEmbedding"}])
    write(folder / path / "model.safetensors", {"embedding.weight": table})
    client, model = serve(start_server, folder)
    assert model["steps"] == [] and "no tokenizer.json" in model["warnings"][0]
    client.post("/v1/models/m/infer", x).error(400, "invalid_argument", "set of weights")
    expected = client.op("linear", input=x, weight=table)
    for name in ("m/embedding.weight", "m/weight"):
        assert_same(client.op("linear", input=x, weight=name), expected)
    assert client.put("/v1/models/n", exported(client, "m")).json()["warnings"] == model["warnings"]

    out = tmp_path / "out.safetensors"
    assert "no tokenizer.json" in run_q8d("convert", folder, "-o", out).stdout
    assert run_q8d("convert", folder, "-o", out, "--layers", "embedding").returncode == 0
    client.put("/v1/models/n", out.read_bytes()).ok()
    assert_same(client.post("/v1/models/n/infer", x).output(), expected)


def test_a_router_is_named(start_server, tmp_path, rng):
    folder = tmp_path / "m"
    write_modules(folder, "Router", in_root=True)
    route = write_dense(folder / "query_0_Dense", floats(rng, 4, 9))
    refusal = run_q8d("serve", "--port", 0, "--models", folder)
    assert refusal.returncode == 1 and "(Router)" in refusal.stderr
    assert operators(serve(start_server, route)[1]) == ["linear", "tanh"]

    write_dense(write_modules(folder, "Router", "Dense", in_root=True)[1], floats(rng, 3, 4))
    _, model = serve(start_server, folder)
    assert model["steps"] == [] and "Router" in model["warnings"][0]


@pytest.mark.parametrize(
    ("settings", "mention"),
    [
        ({"activation_function": "torch.nn.modules.activation.SiLU"}, "SiLU"),
        ({"use_residual": True}, "use_residual"),
        ({"module_input_name": "token_embeddings"}, "token_embeddings"),
        ({"bias": True}, "1_Dense.linear.bias"),
    ],
)
def test_a_chain_that_cannot_be_followed_is_a_set(start_server, tmp_path, rng, settings, mention):
    first, second = write_modules(tmp_path / "m", "Dense", "Dense")
    write_dense(first, floats(rng, 4, 9))
    config = write_dense(second, floats(rng, 3, 4)) / "config.json"
    write(config, json.loads(config.read_text()) | settings)
    _, model = serve(start_server, tmp_path / "m")
    assert model["steps"] == [] and mention in model["warnings"][0]


def test_pooling_is_left_to_the_client_only_at_the_start(start_server, tmp_path, rng):
    write_dense(write_modules(tmp_path / "a", "Pooling", "Dense")[1], floats(rng, 4, 9))
    _, model = serve(start_server, tmp_path / "a")
    assert operators(model) == ["linear", "tanh"] and "Pooling" in model["warnings"][0]
    write_dense(write_modules(tmp_path / "b", "Dense", "Pooling")[0], floats(rng, 4, 9))
    _, model = serve(start_server, tmp_path / "b")
    assert model["steps"] == [] and "Pooling" in model["warnings"][0]


def test_a_lone_dense_layer_defaults_to_tanh(start_server, tmp_path, rng):
    folder = write_dense(tmp_path / "m", floats(rng, 4, 9))
    forget_activation(folder)
    _, model = serve(start_server, folder)
    assert operators(model) == ["linear", "tanh"] and "Tanh" in model["warnings"][0]
    write(folder / "config.json", {"hidden_size": 9})
    assert operators(serve(start_server, folder)[1]) == ["linear"]


def test_training_metadata_does_not_hide_the_activation(start_server, tmp_path, rng):
    weight = floats(rng, 4, 9)
    folder = write_dense(tmp_path / "m", weight)
    body = safetensors_body({"linear.weight": weight}, steps="1000", outputs="4", labels="none")
    write(folder / "model.safetensors", body)
    assert operators(serve(start_server, folder)[1]) == ["linear", "tanh"]


@pytest.mark.parametrize("settings", [{}, {"bias": None}, {"bias": False}])
def test_another_librarys_layer_stays_linear(start_server, tmp_path, rng, settings):
    weight, bias, x = floats(rng, 4, 9), floats(rng, 4), floats(rng, 20, 9)
    folder = write_dense(tmp_path / "m", weight, bias)
    write(folder / "config.json", {"in_features": 9, "out_features": 4} | settings)
    client, model = serve(start_server, folder)
    assert "none is run" in model["warnings"][0]
    assert_near(client.post("/v1/models/m/infer", x).output(), x @ weight.T + bias)
    plain = client.put("/v1/models/n", (folder / "model.safetensors").read_bytes()).json()
    assert model["checksum"] == plain["checksum"]


def test_a_dense_module_without_settings_is_warned_of(start_server, tmp_path, rng):
    (dense,) = write_modules(tmp_path / "m", "Dense")
    write(dense / "model.safetensors", {"linear.weight": floats(rng, 4, 9)})
    _, model = serve(start_server, tmp_path / "m")
    assert operators(model) == ["linear", "tanh"] and "no config.json" in model["warnings"][0]


@pytest.mark.parametrize(
    ("text", "labels"), [("[7, 9]", ["7", "9"]), (' ["a", "b"]\n', ["a", "b"]), ('["a"]', None)]
)
def test_a_dense_folder_keeps_labels_that_fit(start_server, tmp_path, rng, text, labels):
    weight = floats(rng, 2, 9)
    folder = write_dense(tmp_path / "m", weight)
    write(folder / "model.safetensors", safetensors_body({"linear.weight": weight}, labels=text))
    _, model = serve(start_server, folder)
    assert (model.get("labels"), len(model["warnings"])) == (labels, labels is None)


@pytest.mark.parametrize("modules", [["Normalize"], ["Dense"], ["LayerNorm", "Normalize"]])
def test_weights_of_no_module_are_a_plain_checkpoint(start_server, tmp_path, rng, modules):
    weight, x = floats(rng, 4, 9), floats(rng, 20, 9)
    write_modules(tmp_path / "m", *modules, in_root=modules != ["Normalize"])
    write(tmp_path / "m/model.safetensors", {"head.weight": weight})
    client, model = serve(start_server, tmp_path / "m")
    assert "modules.json is not followed" in model["warnings"][0]
    assert_near(client.post("/v1/models/m/infer", x).output(), x @ weight.T)


def test_a_lone_norm_that_cannot_be_run_is_a_set(start_server, tmp_path, rng):
    (norm,) = write_modules(tmp_path / "m", "LayerNorm")
    write(norm / "model.safetensors", {"norm.weight": floats(rng, 4)})
    _, model = serve(start_server, tmp_path / "m")
    assert model["steps"] == [] and "norm.bias" in model["warnings"][0]


def test_a_quantized_module_is_run(start_server, tmp_path, rng):
    codes, largest = quantize_rows(floats(rng, 4, 9))
    dense = write_dense(write_modules(tmp_path / "m", "Dense", "Normalize")[0], codes)
    write(
        dense / "model.safetensors", {"linear.weight": codes, "linear.weight_scale": largest / 127}
    )
    _, model = serve(start_server, tmp_path / "m")
    assert (operators(model), model["warnings"]) == (["linear", "tanh", "l2_normalize"], [])


@pytest.mark.parametrize("has_encoder", [False, True])
def test_layers_that_leave_out_an_activation_are_warned_of(tmp_path, rng, has_encoder):
    folder = tmp_path / "m"
    _, first, second = write_modules(folder, "Transformer", "Dense", "Dense", in_root=True)
    write_dense(first, floats(rng, 4, 9))
    write_dense(second, floats(rng, 3, 4), None, "linear.Identity")
    if has_encoder:
        write(folder / "model.safetensors", {"encoder.weight": floats(rng, 9, 9)})

    def warns(source, *flags):
        result = run_q8d("convert", source, "-o", tmp_path / "out", "--drop-unused", *flags)
        assert result.returncode == 0, result.stderr
        return "the activation tanh, which is not run" in result.stdout

    assert warns(first, "--layers", "linear,l2_normalize")
    assert warns(folder, "--layers", "1_Dense.linear")
    assert not warns(first, "--layers", "linear,tanh,l2_normalize")
    assert not warns(folder, "--layers", "2_Dense.linear")
    for activation in ("tanh", "relu"):
        step = {"op": "linear", "weight": "linear.weight", "activation": activation}
        assert warns(first, "--steps", json.dumps([step])) == (activation != "tanh")


def test_a_rescan_renews_the_warnings_of_the_same_version(start_server, tmp_path, rng):
    weight = floats(rng, 4, 9)
    forget_activation(write_dense(tmp_path / "m", weight))
    server = start_server("--models", tmp_path / "m")
    before = server.client.get("/v1/models/m").json()
    write_dense(tmp_path / "m", weight)
    server.rescan()
    after = server.client.get("/v1/models/m").json()
    assert before["warnings"] and after["warnings"] == []
    assert (after["version"], after["checksum"]) == (before["version"], before["checksum"])
