"""Storing, showing, exporting and deleting models, and the short forms of PUT."""

import json
import struct

import numpy as np
import pytest
import safetensors.numpy
import xxhash

import reference
from client import assert_same, safetensors_body
from reference import Quantized
from samples import assert_close, codes, floats

HEAD = {"weight": [[1, 2, 3], [4, 5, 6]], "bias": [0.5, 0]}


@pytest.fixture
def path(model_name):
    return f"/v1/models/{model_name}"


@pytest.fixture
def mlp(rng):
    return {
        "fc1.weight": floats(rng, 20, 7),
        "fc1.bias": floats(rng, 20),
        "ln.weight": floats(rng, 20),
        "ln.bias": floats(rng, 20),
        "fc2.weight": floats(rng, 3, 20),
    }


def metadata(file):
    (length,) = struct.unpack_from("<Q", file)
    return json.loads(file[8 : 8 + length])["__metadata__"]


def test_life_of_a_model(client, model_name, path):
    created = client.put(path, HEAD).ok(201)
    description = created.json()
    assert (description["name"], description["version"]) == (model_name, 1)
    assert description["inputs"] == [{"name": "input", "dtype": "float32", "shape": [-1, 3]}]
    assert description["outputs"] == [{"name": "output", "dtype": "float32", "shape": [-1, 2]}]
    assert [step["op"] for step in description["steps"]] == ["linear"]
    weight = {"name": "weight", "dtype": "int8", "shape": [2, 3], "precision": "int8"}
    assert weight in description["tensors"]
    assert client.get(path).json() == description
    assert description in client.get("/v1/models").json()["models"]

    assert client.put(path, HEAD).ok(200).json()["version"] == 2
    assert client.delete(path).ok(204).body == b""
    client.get(path).error(404, "not_found", model_name)
    client.delete(path).error(404, "not_found", model_name)
    assert client.put(path, HEAD).ok(201).json()["version"] == 1


def test_the_checksum_is_the_etag_and_guards_changes(client, path):
    tag = client.put(path, HEAD).headers["ETag"]
    assert tag == f'"{client.get(path).json()["checksum"]}"' == client.get(path).headers["ETag"]
    assert client.post(f"{path}/infer", {"input": [[1, 0, -1]]}).headers["ETag"] == tag

    other = HEAD | {"bias": [0, 0]}
    client.put(path, other, headers={"If-Match": '"0"'}).error(412, "precondition_failed", tag)
    new_tag = client.put(path, other, headers={"If-Match": f'"0", {tag}'}).ok().headers["ETag"]
    assert new_tag != tag
    client.delete(path, headers={"If-Match": tag}).error(412, "precondition_failed")
    client.delete(path, headers={"If-Match": "*"}).ok(204)
    client.put(path, HEAD, headers={"If-Match": "*"}).error(412, "precondition_failed")


def test_a_failed_put_leaves_the_old_model(client, path):
    description = client.put(path, HEAD).json()
    client.put(path, b'{"weight": [[1, NaN]]}').error(400, "invalid_argument", "NaN")
    assert client.get(path).json() == description


@pytest.mark.parametrize("name", ["-a", ".a", "a%2Fb", "a%20b", "%C3%A9", "a" * 129, "%2e%2e"])
def test_bad_names_are_refused(client, name):
    client.put(f"/v1/models/{name}", HEAD).error(400, "invalid_argument", "name")


@pytest.mark.parametrize(
    ("weight_name", "bias_name"),
    [("coef_", "intercept_"), ("W", "b"), ("kernel", "bias"), ("head.weight", "head.bias")],
)
def test_one_matrix_of_any_name(client, path, rng, weight_name, bias_name):
    weight, bias, x = floats(rng, 5, 9), floats(rng, 5), floats(rng, 2, 9)
    stored = client.put(path, safetensors_body({weight_name: weight, bias_name: bias})).ok(201)
    assert {tensor["name"] for tensor in stored.json()["tensors"]} == {"weight", "bias"}
    assert_same(client.post(f"{path}/infer", x).output(), reference.linear(x, weight, bias))


def test_layout_and_scaling_of_weights(client, path, rng):
    weight, x = floats(rng, 5, 9), floats(rng, 2, 9)
    client.put(path, weight.T.copy(), weight_layout="in_out", weight_scaling="tensor").ok(201)
    expected = reference.linear(x, weight, weight_scaling="tensor")
    assert_same(client.post(f"{path}/infer", x).output(), expected)


def test_a_bias_that_fits_the_transpose_points_to_the_layout(client, path, rng):
    body = safetensors_body({"kernel": floats(rng, 9, 5), "bias": floats(rng, 5)})
    client.put(path, body).error(400, "shape_mismatch", "weight_layout=in_out")


def test_integer_weights_are_taken_as_they_are(client, path, rng):
    weight, x = codes(rng, "int8", 4, 6), floats(rng, 2, 6)
    client.put(path, weight, weight_scale=[1, 2, 3, 0.5], bias=[1, 2, 3, 4]).ok(201)
    expected = reference.linear(
        x, Quantized(weight, [1, 2, 3, 0.5], axis=0), np.float32([1, 2, 3, 4])
    )
    assert_same(client.post(f"{path}/infer", x).output(), expected)
    assert_same(client.get(path, format="safetensors").tensors()["weight"], weight)


def test_an_integer_bias_beside_float_weights_stays_a_real_value(client, path, rng):
    weight, x = floats(rng, 2, 6), floats(rng, 2, 6)
    client.put(path, {"weight": weight, "bias": np.int32([7, -9])}).ok(201)
    expected = reference.linear(x, weight, np.float32([7, -9]))
    assert_same(client.post(f"{path}/infer", x).output(), expected)


def test_layers(client, path, rng, mlp):
    x = floats(rng, 4, 7)
    client.put(path, safetensors_body(mlp), layers="fc1,layer_norm:ln,relu,fc2,softmax").ok(201)
    hidden = reference.linear(x, mlp["fc1.weight"], mlp["fc1.bias"])
    hidden = client.op("layer_norm", input=hidden, weight=mlp["ln.weight"], bias=mlp["ln.bias"])
    scores = reference.linear(reference.activate(hidden, "relu"), mlp["fc2.weight"])
    assert_close(client.post(f"{path}/infer", x).output(), reference.softmax(scores))


def test_a_layer_named_by_its_weight_keeps_its_bias(client, path, mlp):
    body = safetensors_body(mlp)
    by_prefix = client.put(path, body, layers="fc1", drop_unused=True).ok(201).json()
    by_weight = client.put(path, body, layers="fc1.weight", drop_unused=True).ok().json()
    assert by_weight["steps"][0]["bias"] == "fc1.bias"
    assert by_weight["checksum"] == by_prefix["checksum"]


@pytest.mark.parametrize("layers", ["a,relu,b", "a.kernel,relu,b.kernel"])
def test_layers_as_keras_names_them(client, path, rng, layers):
    first, bias, second = floats(rng, 5, 7), floats(rng, 5), floats(rng, 3, 5)
    tensors = {"a.kernel": first.T.copy(), "a.bias": bias, "b.kernel": second.T.copy()}
    client.put(path, safetensors_body(tensors), layers=layers, weight_layout="in_out").ok(201)
    x = floats(rng, 4, 7)
    hidden = reference.activate(reference.linear(x, first, bias), "relu")
    assert_same(client.post(f"{path}/infer", x).output(), reference.linear(hidden, second))


def test_a_forgotten_layer_is_named(client, path, mlp):
    body = safetensors_body(mlp)
    client.put(path, body, layers="fc1,fc2").error(400, "unknown_argument", "ln.weight", "ln.bias")
    stored = client.put(path, body, layers="fc1,fc2", drop_unused=True).ok(201).json()
    assert len(stored["tensors"]) == 3


@pytest.mark.parametrize(
    ("query", "code", "mentions"),
    [
        ({"layers": "fc1,rleu,fc2"}, "invalid_argument", ["rleu", "fc1.weight"]),
        ({"layers": "linear"}, "invalid_argument", ["only matrix", "fc2.weight"]),
        ({"layers": "norm:ln"}, "invalid_argument", ["norm"]),
        ({"layers": "fc2,fc1", "drop_unused": True}, "shape_mismatch", ["step 2", "weight"]),
        ({"layers": "fc1", "steps": "[]"}, "invalid_argument", ["not both"]),
        ({"layer": "fc1"}, "unknown_argument", ["'layer'"]),
        ({"weight_layout": "rows"}, "invalid_argument", ["weight_layout", "in_out"]),
        ({"labels": "a,b"}, "invalid_argument", ["layers"]),
    ],
)
def test_mistakes_in_short_forms(client, path, mlp, query, code, mentions):
    client.put(path, safetensors_body(mlp), **query).error(400, code, *mentions)


@pytest.mark.parametrize(
    ("document", "code", "mention"),
    [
        ({}, "missing_argument", "no tensors"),
        ([[1, 2]], "invalid_argument", "weight"),
        ({"bias": [1]}, "missing_argument", "weight"),
        ({"weight": [1, 2]}, "shape_mismatch", "matrix"),
        ({"weight": [[1, 2], [3]]}, "shape_mismatch", "weight"),
        ({"weight": "w"}, "type_mismatch", "weight"),
        (HEAD | {"bias": [1, 2, 3]}, "shape_mismatch", "bias"),
        (HEAD | {"biass": [1, 2]}, "unknown_argument", "biass"),
        (HEAD | {"activation": "relu"}, "unknown_argument", "activation"),
        (HEAD | {"labels": ["a", "b", "c"]}, "shape_mismatch", "labels"),
        ({"weight": [[1, 2]], "layers": "linear,softmax"}, "shape_mismatch", "one column"),
    ],
)
def test_mistakes_in_documents(client, path, document, code, mention):
    client.put(path, document).error(400, code, mention)


def test_a_set_of_weights(client, model_name, path, rng, mlp):
    x = floats(rng, 2, 7)
    assert client.put(path, safetensors_body(mlp)).ok(201).json()["steps"] == []
    client.post(f"{path}/infer", x).error(400, "invalid_argument", "layers=")
    result = client.op(
        "linear", input=x, weight=f"{model_name}/fc1.weight", bias=f"{model_name}/fc1.bias"
    )
    assert_same(result, reference.linear(x, mlp["fc1.weight"], mlp["fc1.bias"]))
    client.try_op("relu", input=f"{model_name}/fc3").error(404, "not_found", "fc3", "fc1.weight")
    client.try_op("relu", input="absent/fc1").error(404, "not_found", "absent")


def test_two_labels_make_two_classes_of_one_score(client, path, rng):
    weight, bias, x = floats(rng, 1, 6), floats(rng, 1), floats(rng, 5, 6)
    body = safetensors_body({"coef_": weight, "intercept_": bias})
    client.put(path, body, layers="linear,softmax", labels="no,yes").ok(201)
    positive = 1 / (1 + np.exp(-reference.linear(x, weight, bias).astype(np.float64)))
    assert_close(client.post(f"{path}/infer", x).output(), np.hstack([1 - positive, positive]))
    labels = client.post(f"{path}/infer", x, top_k=1).json()["labels"]
    assert labels == [["yes" if p > 0.5 else "no"] for p in positive.ravel()]


def test_a_two_class_layer_with_zero_points(client, path, rng):
    weight, x = Quantized(codes(rng, "uint8", 1, 6), 0.5, 100), floats(rng, 3, 6)
    client.put(path, {"weight": weight, "labels": ["no", "yes"]}).ok(201)
    scores = client.post(f"{path}/infer", x).output()
    assert not scores[:, 0].any()
    assert_same(scores[:, 1:].copy(), reference.linear(x, weight))


def test_the_query_overrides_a_files_steps(client, path, mlp):
    steps = [{"op": "linear", "weight": "fc1.weight", "output": "hidden"}]
    body = safetensors_body(mlp, steps=steps, outputs=["hidden"])
    assert client.put(path, body, drop_unused=True).json()["outputs"][0]["name"] == "hidden"
    replaced = client.put(path, body, layers="fc1,fc2", drop_unused=True).ok().json()
    assert replaced["outputs"] == [{"name": "output", "dtype": "float32", "shape": [-1, 3]}]


def test_an_exported_model_is_the_same_model(client, start_server, path, rng, mlp):
    x = floats(rng, 4, 7)
    layers = "fc1,layer_norm:ln,gelu,fc2"
    stored = client.put(path, safetensors_body(mlp), layers=layers, labels='["a","b\\"","é"]')
    file = client.get(path, format="safetensors").ok().body
    tensors = safetensors.numpy.load(file)
    prepared = reference.prepare(mlp["fc1.weight"], per_row=True)
    assert_same(tensors["fc1.weight"], prepared.data)
    assert_same(tensors["fc1.weight_scale"].ravel(), prepared.scale)

    other = start_server("--isa", "scalar").client
    assert other.put(path, file).ok(201).headers["ETag"] == stored.headers["ETag"]
    assert other.get(path, format="safetensors").body == file
    for query in ({}, {"top_k": 2}):
        replies = [c.post(f"{path}/infer", x, **query).ok().body for c in (client, other)]
        assert replies[0] == replies[1]


def test_an_exported_set_of_weights_stays_one(client, path, mlp):
    tag = client.put(path, safetensors_body(mlp)).headers["ETag"]
    assert client.put(path, client.get(path, format="safetensors").body).ok().headers["ETag"] == tag


def test_the_checksum_is_as_documented(client, path, mlp):
    client.put(path, safetensors_body(mlp), layers="fc1,layer_norm:ln,fc2").ok(201)
    file = client.get(path, format="safetensors").body
    texts = metadata(file)

    def text(string):
        return struct.pack("<Q", len(string.encode())) + string.encode()

    stream = b"".join(text(texts[key]) for key in ("steps", "inputs", "outputs", "labels"))
    for name, tensor in sorted(safetensors.numpy.load(file).items()):
        sizes = struct.pack(f"<{1 + tensor.ndim}Q", tensor.ndim, *tensor.shape)
        stream += text(name) + text(tensor.dtype.name) + sizes + tensor.tobytes()
    assert (texts["q8d_format"], texts["q8d_checksum"]) == ("1", xxhash.xxh3_128_hexdigest(stream))


def test_damaged_and_newer_files_are_refused(client, path):
    client.put(path, HEAD).ok(201)
    file = client.get(path, format="safetensors").body
    client.put(path, file[:-1] + bytes([file[-1] ^ 1])).error(400, "corrupt_model", "checksum")
    newer = metadata(file) | {"q8d_format": "3"}
    body = safetensors_body(safetensors.numpy.load(file), **newer)
    client.put(path, body).error(400, "unsupported_format", "newer q8d")
