"""Checkpoint folders under --models."""

import json
import os
import pickle
import signal

import pytest

from checkpoints import INDEX, exported, mlp, write, write_dense, write_shards
from client import assert_same, safetensors_body
from daemon import run_q8d
from samples import floats


def names(server):
    return [model["name"] for model in server.client.get("/v1/models").json()["models"]]


def assert_refused(models, *mentions):
    result = run_q8d("serve", "--port", 0, "--models", models)
    assert result.returncode == 1
    for word in mentions:
        assert word in result.stderr


def layer(rng):
    return mlp(rng, (9, 4))


def test_folders_give_the_model_of_the_clean_file(start_server, tmp_path, rng):
    tensors = layer(rng)
    write(tmp_path / "whole/model.safetensors", tensors)
    write(tmp_path / "whole/optimizer.safetensors", mlp(rng))
    write(tmp_path / "whole/pytorch_model.bin", pickle.dumps({}))
    # GPT-2's is no Dense layer's, despite the key.
    write(tmp_path / "whole/config.json", {"activation_function": "gelu_new"})
    write(tmp_path / "any.name/head.safetensors", tensors)
    write_shards(tmp_path / "sharded", tensors, 2)
    server = start_server("--models", tmp_path)
    assert names(server) == ["any.name", "sharded", "whole"]
    clean = exported(server.client, "clean", safetensors_body(tensors))
    for name in ("any.name", "sharded", "whole"):
        assert exported(server.client, name) == clean


def test_shards_of_several_matrices_are_a_set_of_weights(start_server, tmp_path, rng):
    tensors = mlp(rng)
    write_shards(tmp_path / "set", tensors)
    client = start_server("--models", tmp_path).client
    assert exported(client, "set") == exported(client, "clean", safetensors_body(tensors))
    refusal = client.post("/v1/models/set/infer", floats(rng, 1, 9))
    refusal.error(400, "invalid_argument", "q8d convert --layers")


@pytest.mark.parametrize("ending", ["", "/", "/.", f"/{INDEX}"])
def test_path_that_is_itself_sharded(start_server, tmp_path, rng, ending):
    write_shards(tmp_path / "head", layer(rng), 2)
    assert names(start_server("--models", f"{tmp_path}/head{ending}")) == ["head"]


def test_missing_shard(tmp_path, rng):
    shard = write_shards(tmp_path / "head", mlp(rng))[1]
    shard.unlink()
    assert_refused(tmp_path, "'head'", INDEX, shard.name, "No such file")


def test_shard_that_is_a_git_lfs_pointer(tmp_path, rng):
    shard = write_shards(tmp_path / "head", mlp(rng))[2]
    shard.write_text("version https://git-lfs.github.com/spec/v1\n")
    assert_refused(tmp_path, shard.name, "git lfs pull")


def test_shard_without_a_tensor_that_the_index_names(tmp_path, rng):
    shard = write_shards(tmp_path / "head", layer(rng), 2)[1]
    write(shard, {})
    assert_refused(tmp_path, shard.name, "no tensor 'fc1.bias'")


def test_tensor_in_two_shards(tmp_path, rng):
    first, second = write_shards(tmp_path / "head", layer(rng), 2)
    write(second, layer(rng))
    assert_refused(tmp_path, "'fc1.weight' is also in", first.name, second.name)


def test_shards_without_an_index(tmp_path, rng):
    write_shards(tmp_path / "head", layer(rng), 2)[1].unlink()
    (tmp_path / "head" / INDEX).unlink()
    assert_refused(tmp_path, f"{INDEX} is missing")


@pytest.mark.parametrize("shard", ["../w.safetensors", "{models}/w.safetensors", "a/../../w", ".."])
def test_index_that_points_outside(tmp_path, rng, shard):
    write(tmp_path / "w.safetensors", layer(rng))
    write(tmp_path / "head" / INDEX, {"weight_map": {"fc1.weight": shard.format(models=tmp_path)}})
    assert_refused(tmp_path, "'head'", "'fc1.weight'", "outside the folder")


@pytest.mark.parametrize(
    "index", [b"", b"{", b"[]", b'{"weight_map": {}}', b'{"weight_map": {"w": 1}}']
)
def test_broken_index(tmp_path, index):
    write(tmp_path / "head" / INDEX, index)
    assert_refused(tmp_path, "'head'", INDEX)


def test_two_checkpoints_in_one_folder(tmp_path, rng):
    write(tmp_path / "head/a.safetensors", layer(rng))
    write(tmp_path / "head/b.safetensors", layer(rng))
    assert_refused(tmp_path, "one checkpoint", "a.safetensors, b.safetensors")


@pytest.mark.parametrize("path", [".", "head"])
def test_folder_with_only_a_pickle(tmp_path, path):
    write(tmp_path / "head/pytorch_model.bin", pickle.dumps({}))
    write(tmp_path / "head/config.json", {})
    assert_refused(tmp_path / path, "'head'", "pytorch_model.bin", "pickle", "safetensors")


def test_dense_activation_becomes_a_step(start_server, tmp_path, rng):
    weight, bias, batch = floats(rng, 4, 9), floats(rng, 4), floats(rng, 3, 9)
    for activation in ("Tanh", "ReLU", "GELU", "Sigmoid"):
        write_dense(tmp_path / activation.lower(), weight, bias, f"activation.{activation}")
    write_dense(tmp_path / "plain", weight, None, "linear.Identity")
    client = start_server("--models", tmp_path).client
    for name in ("tanh", "relu", "gelu", "sigmoid"):
        expected = client.op("linear", input=batch, weight=weight, bias=bias, activation=name)
        assert_same(client.post(f"/v1/models/{name}/infer", batch).output(), expected)
    expected = client.op("linear", input=batch, weight=weight)
    assert_same(client.post("/v1/models/plain/infer", batch).output(), expected)


def test_path_that_is_itself_a_dense_layer(start_server, tmp_path, rng):
    folder = write_dense(tmp_path / "2_Dense", floats(rng, 4, 9))
    config = folder / "config.json"
    config.write_text(config.read_text(), "utf-16")
    steps = start_server("--models", folder).client.get("/v1/models/2_Dense").json()["steps"]
    assert [step["op"] for step in steps] == ["linear", "tanh"]


@pytest.mark.parametrize(
    ("settings", "mention"),
    [
        ({"activation_function": "torch.nn.modules.activation.SiLU"}, "SiLU"),
        ({"activation_function": "torch.nn.modules.activation.LeakyReLU"}, "LeakyReLU"),
        ({"activation_function": "mine.Tanh"}, "mine.Tanh"),
        ({"activation_function": None}, "activation_function"),
        ({"use_residual": True}, "use_residual"),
    ],
)
def test_dense_layer_that_cannot_be_followed(tmp_path, rng, settings, mention):
    write_dense(tmp_path / "head", floats(rng, 4, 9), **settings)
    assert_refused(tmp_path, "'head'", "config.json", mention)


def test_dense_layer_with_a_broken_config(tmp_path, rng):
    write(write_dense(tmp_path / "head", floats(rng, 4, 9)) / "config.json", b'{"activation_fu')
    assert_refused(tmp_path, "'head'", "config.json")


def write_sentence_transformer(folder, rng):
    """Returns its tensors, by the names that they get."""
    encoder, dense = mlp(rng), floats(rng, 3, 4)
    write(folder / "model.safetensors", encoder)
    write(folder / "config.json", {"model_type": "bert"})
    write(folder / "1_Pooling/config.json", {"pooling_mode_mean_tokens": True})
    write_dense(folder / "2_Dense", dense)
    modules = [
        {"path": path, "type": f"sentence_transformers.models.{path[2:] or 'Transformer'}"}
        for path in ("", "1_Pooling", "2_Dense", "3_Normalize")
    ]
    write(folder / "modules.json", modules)
    return encoder | {"2_Dense.linear.weight": dense}


@pytest.mark.parametrize("path", [".", "encoder"])
def test_a_sentence_transformer_that_cannot_run_is_a_set_of_weights(
    start_server, tmp_path, rng, path
):
    tensors = write_sentence_transformer(tmp_path / "encoder", rng)
    server = start_server("--models", tmp_path / path)
    assert names(server) == ["encoder"]
    clean = server.client.put("/v1/models/clean", safetensors_body(tensors)).json()
    model = server.client.get("/v1/models/encoder").json()
    assert model["checksum"] == clean["checksum"] and "is missing" in model["warnings"][0]


def test_sentence_transformer_without_its_dense_weights(tmp_path, rng):
    write_sentence_transformer(tmp_path / "encoder", rng)
    (tmp_path / "encoder/2_Dense/model.safetensors").unlink()
    assert_refused(tmp_path, "'encoder'", "2_Dense")


def test_a_pipe_in_a_checkpoint_is_not_opened(tmp_path):
    (tmp_path / "head").mkdir()
    os.mkfifo(tmp_path / "head/model.safetensors")
    assert_refused(tmp_path, "model.safetensors", "not a regular file")


def test_other_folders_are_skipped_and_links_followed(start_server, tmp_path, rng):
    """The layout of a Kubernetes volume, where every name is a link into a hidden folder."""
    models = tmp_path / "models"
    shard = write_shards(models / "..2025_01_01/head", layer(rng), 2)[0]
    shard.symlink_to(shard.rename(tmp_path / "blob"))
    (models / "..data").symlink_to("..2025_01_01")
    (models / "head").symlink_to("..data/head")
    (models / "head/loop").symlink_to(".")
    (models / "dangling").symlink_to("nowhere")
    (models / "lost+found").mkdir(mode=0)
    write(models / "notes/config.json", {})
    assert names(start_server("--models", models)) == ["head"]
    (models / "lost+found").rmdir()


def test_state_directory_among_the_models_is_no_checkpoint(start_server, tmp_path, rng):
    flags = ("--models", tmp_path, "--state-dir", tmp_path / "state")
    server = start_server(*flags)
    for name in "ab":
        server.client.put(f"/v1/models/{name}", floats(rng, 2, 3)).ok(201)
    server.stop()
    assert names(start_server(*flags)) == ["a", "b"]


def test_rescan_sees_each_file_of_a_folder(start_server, tmp_path, rng):
    shard = write_shards(tmp_path / "sharded", layer(rng), 2)[1]
    config = write_dense(tmp_path / "dense", floats(rng, 4, 9)) / "config.json"
    write_sentence_transformer(tmp_path / "encoder", rng)
    server = start_server("--models", tmp_path)

    # Each is rewritten in place, which leaves the times of its folder alone.
    write(shard, {"fc1.bias": floats(rng, 4)})
    write(config, json.loads(config.read_text().replace("Tanh", "ReLU")))
    write(tmp_path / "encoder/2_Dense/model.safetensors", {"linear.weight": floats(rng, 3, 4)})
    server.process.send_signal(signal.SIGHUP)
    for name in ("dense", "encoder", "sharded"):
        server.wait_for_log(f"loaded model '{name}', version 2")

    before = exported(server.client, "sharded")
    shard.unlink()
    server.process.send_signal(signal.SIGHUP)
    server.wait_for_log("the old version keeps serving")
    assert exported(server.client, "sharded") == before
