"""The shapes, types, degenerate values and metadata that other tools really write."""

import json

import numpy as np
import pytest

import reference
from checkpoints import LAYERS, assert_near, exported, mlp, quantize_rows, write
from client import assert_same, npz_body, safetensors_body
from reference import Quantized
from samples import floats


@pytest.fixture
def path(model_name):
    return f"/v1/models/{model_name}"


def as_lists(tensors):
    return {name: np.asarray(tensor).tolist() for name, tensor in tensors.items()}


ENCODINGS = [as_lists, npz_body, safetensors_body]


@pytest.mark.parametrize("encode", ENCODINGS)
@pytest.mark.parametrize("names", [("coef_", "intercept_"), ("weight", "bias"), ("w", "b")])
@pytest.mark.parametrize("query", [{}, {"layers": "linear"}, {"weight_layout": "in_out"}])
def test_a_regression_of_one_output(client, path, rng, encode, names, query):
    coef, x = floats(rng, 7), floats(rng, 3, 7)
    if names[0] == "w":
        query = query | {"layers": "linear"}
    tensors = dict(zip(names, (np.float64(coef), np.float64(2.5)), strict=True))
    assert client.put(path, encode(tensors), **query).ok(201).json()["warnings"] == []
    expected = reference.linear(x, coef[None], np.float32([2.5]))
    assert_same(client.post(f"{path}/infer", x).output(), expected)


def test_a_vector_that_no_layer_takes_is_a_set(client, path):
    assert client.put(path, npz_body({"coef_": np.arange(4)})).ok(201).json()["steps"] == []


def test_a_vector_alone(client, model_name, rng):
    coef = floats(rng, 7)
    row = exported(client, model_name, coef[None])
    assert exported(client, model_name, coef) == row
    assert exported(client, model_name, {"coef_": coef.tolist(), "intercept_": None}) == row


@pytest.mark.parametrize("encode", ENCODINGS)
@pytest.mark.parametrize("intercept", [0.0, 0, 1.5, [0.0]])
def test_one_intercept_for_many_outputs(client, path, rng, encode, intercept):
    coef, x = floats(rng, 4, 7), floats(rng, 3, 7)
    expected = reference.linear(x, coef, np.full(4, intercept, np.float32))
    client.put(path, encode({"coef_": coef, "intercept_": intercept})).ok(201)
    assert_same(client.post(f"{path}/infer", x).output(), expected)
    body = encode({"fc.kernel": coef.T, "fc.bias": intercept})
    client.put(path, body, layers="fc", weight_layout="in_out").ok()
    assert_same(client.post(f"{path}/infer", x).output(), expected)


def test_a_bias_that_is_too_short_is_still_refused(client, path):
    client.put(path, {"weight": [[1], [2]], "bias": [3]}).error(400, "shape_mismatch", "bias")


@pytest.mark.parametrize(
    ("classes", "labels"),
    [
        ([False, True], ["false", "true"]),
        ([-1, 1], ["-1", "1"]),
        ([0.0, 1.0], ["0.0", "1.0"]),
        ([3, 2**60], ["3", str(2**60)]),
        (["no", "yes"], ["no", "yes"]),
    ],
)
@pytest.mark.parametrize("key", ["labels", "classes_"])
def test_classes_as_labels(client, path, key, classes, labels):
    document = {"coef_": [2.0, 0.0], "intercept_": 0.0, key: classes, "layers": "linear,softmax"}
    client.put(path, json.dumps(document, indent=1).encode()).ok(201)
    reply = client.post(f"{path}/infer", {"input": [[-1, 0], [1, 0]], "top_k": 1})
    assert reply.json()["labels"] == [[label] for label in labels]


@pytest.mark.parametrize("dtype", ["i8", "u1", ">i4", "f8", "U3"])
def test_classes_in_a_file(client, path, rng, dtype):
    body = npz_body({"classes_": np.array([3, 10, 200], dtype), "coef_": floats(rng, 3, 4)})
    assert client.put(path, body).ok(201).json()["labels"] == ["3", "10", "200"]
    assert client.put(path, body, drop_unused=True).ok().json()["labels"] == ["3", "10", "200"]
    assert client.put(path, body, labels="c,b,a").ok().json()["labels"] == ["c", "b", "a"]


@pytest.mark.parametrize("classes", [np.array([0, 1]), np.array(["0", "1"])])
@pytest.mark.parametrize("shape", [(4,), (1, 4)])
def test_two_classes_under_drop_unused(client, path, rng, classes, shape):
    body, x = npz_body({"coef_": floats(rng, *shape), "classes_": classes}), floats(rng, 3, 4)
    assert client.put(path, body).ok(201).json()["labels"] == ["0", "1"]
    stored = client.put(path, body, layers="linear,softmax", drop_unused=True).ok().json()
    assert (stored["labels"], stored["dropped"]["count"]) == (["0", "1"], 0)
    both = client.post(f"{path}/infer", x).output()
    # What had one column in 0.1.0 keeps it.
    stored = client.put(path, body, layers="linear,sigmoid", drop_unused=True).ok().json()
    assert (stored["warnings"], stored["dropped"]["names"]) == ([], ["classes_"])
    np.testing.assert_allclose(client.post(f"{path}/infer", x).output(), both[:, 1:], atol=1e-6)


@pytest.mark.parametrize("classes", [np.arange(5), np.array([0.5, 1, 2])])
def test_classes_that_do_not_fit_may_be_dropped(client, path, rng, classes):
    body = npz_body({"coef_": floats(rng, 3, 4), "classes_": classes})
    stored = client.put(path, body, drop_unused=True).ok(201).json()
    assert "labels" not in stored and stored["dropped"]["names"] == ["classes_"]


@pytest.mark.parametrize(
    "lengths",
    [
        {"coef_": 4, "mean": 4, "std": 4},
        {"scale": 4, "bias": 1},
        {"coef_": 4, "intercept_": 4},
        {"coef_": 4, "labels": 4},
        {"model.coef_": 4},
    ],
)
def test_other_vectors_are_a_set_of_weights(client, path, rng, lengths):
    body = npz_body({name: floats(rng, length) for name, length in lengths.items()})
    stored = client.put(path, body).ok(201).json()
    assert stored["steps"] == [] and {t["name"] for t in stored["tensors"]} == set(lengths)


@pytest.mark.parametrize(
    ("classes", "mention"),
    [
        (np.array(["a", "b"], object), "pickled"),
        (np.array([0.5, 1]), "whole number"),
        (np.array([0, 2**60]), "whole number"),
        (np.int64(2), "expected a vector"),
    ],
)
def test_classes_that_cannot_be_read(client, path, rng, classes, mention):
    reply = client.put(path, npz_body({"coef_": floats(rng, 2, 4), "classes_": classes}))
    assert reply.status == 400 and mention in reply.json()["error"]


@pytest.mark.parametrize("labels", ["[1 2, 3]", "[1, ]", "[1, 2x]", "[1, null]", "[true, 1]"])
def test_malformed_labels(client, path, labels):
    assert client.put(path, f'{{"weight": [[1], [2]], "labels": {labels}}}'.encode()).status == 400


def test_many_labels_take_little_memory(client, path):
    count = 100_000
    weight = np.ones((count, 1), np.int8)
    plain = client.put(path, safetensors_body({"weight": weight})).ok(201).json()["bytes"]
    stored = client.put(path, safetensors_body({"weight": weight}, labels=[*range(count)])).json()
    assert stored["labels"] == [str(i) for i in range(count)]
    # A pointer, five digits and a NUL, and the same quoted in the description: 23 bytes.
    assert stored["bytes"] - plain < 26 * count


@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
@pytest.mark.parametrize("rows", [5, 5000])
def test_rows_with_a_scale_of_zero(client, model_name, path, rng, shape, rows):
    weight, bias, x = floats(rng, rows, 8), floats(rng, rows), floats(rng, 9, 8)
    weight[1] = 0
    weight[3] *= 1e-9  # in float16, its scale underflows
    data, largest = quantize_rows(weight)
    scale = np.float16(largest / 127)
    assert scale[1] == scale[3] == 0
    body = safetensors_body({"weight": data, "weight_scale": scale.reshape(shape), "bias": bias})
    file = exported(client, model_name, body)
    output = client.post(f"{path}/infer", x).output()
    assert_near(output, x @ weight.T + bias)
    assert (output[:, [1, 3]] == bias[[1, 3]]).all()
    assert exported(client, model_name, file) == file
    document = {"weight": Quantized(data, np.float32(scale), axis=0), "bias": bias}
    assert exported(client, model_name, document) == file


@pytest.mark.parametrize("scales", [[0, 0], [0, -1]])
def test_scales_that_are_wrong(client, path, scales):
    reply = client.put(path, np.ones((2, 3), np.int8), weight_scale=scales)
    reply.error(400, "invalid_argument", "positive")


@pytest.mark.parametrize(
    ("mean", "std", "divisor"),
    [
        (None, [2, 4, 8], [2, 4, 8]),
        ([1, 2, 3], None, 1),
        ([[1, 2, 3]], [[2, 4, 8]], [2, 4, 8]),
        ([1, 2, 3], [2, 0, 8], [2, 1, 8]),
    ],
)
def test_values_of_a_scaler(client, path, rng, mean, std, divisor):
    coef, x = floats(rng, 2, 3), floats(rng, 5, 3)
    tensors = {"scaler.mean": mean, "scaler.std": std, "coef_": coef}
    stored = client.put(path, {"tensors": tensors, "layers": "standardize:scaler,linear"}).ok(201)
    assert len(stored.json()["warnings"]) == (std == [2, 0, 8])
    expected = reference.linear((x - np.float32(mean or 0)) / np.float32(divisor), coef)
    assert_same(client.post(f"{path}/infer", x).output(), expected)


FREE_FORM = [
    {"steps": "1000"},
    {"steps": "10k"},
    {"steps": "[100, 200]"},
    {"steps": "[('scaler', StandardScaler())]"},
    {"steps": "", "inputs": "", "outputs": "", "labels": ""},
    {"inputs": "images", "outputs": "10", "labels": "imagenet"},
    {"inputs": '["pixel_values"]', "outputs": '["logits"]'},
    {"labels": "10"},
    {"labels": '{"0": "cat", "1": "dog"}'},
]


@pytest.mark.parametrize("metadata", FREE_FORM, ids=json.dumps)
def test_other_programs_metadata_is_ignored(client, model_name, rng, metadata):
    for tensors, query in [(mlp(rng, (9, 4)), {}), (mlp(rng), {}), (mlp(rng), {"layers": LAYERS})]:
        clean = exported(client, model_name, safetensors_body(tensors), **query)
        assert exported(client, model_name, safetensors_body(tensors, **metadata), **query) == clean


def test_such_metadata_does_not_stop_the_start(start_server, tmp_path, rng):
    write(tmp_path / "run.safetensors", safetensors_body(mlp(rng), steps="1000", labels=["a", "b"]))
    assert start_server("--models", tmp_path).client.get("/v1/models/run").json()["steps"] == []


@pytest.mark.parametrize(
    "metadata", [{"labels": ["a", "b", "c"]}, {"labels": "['a', 'b']"}, {"steps": [{"loss": 1}]}]
)
def test_metadata_that_may_be_meant_for_q8d_is_warned_of(client, path, rng, metadata):
    stored = client.put(path, safetensors_body(mlp(rng, (9, 2)), **metadata)).ok(201).json()
    (warning,) = stored["warnings"]
    assert f"The {next(iter(metadata))} in the file's metadata" in warning
    assert "labels" not in stored


@pytest.mark.parametrize("outputs", [1, 2])
def test_labels_that_fit_need_no_steps(client, path, rng, outputs):
    body = safetensors_body(mlp(rng, (9, outputs)), labels=["a", "b"])
    assert client.put(path, body).ok(201).json()["labels"] == ["a", "b"]


@pytest.mark.parametrize(("labels", "kept"), [("abc", ["a", "b", "c"]), ("abcde", None)])
def test_labels_must_fit_the_output_that_they_name(client, path, rng, labels, kept):
    body = safetensors_body({"p": floats(rng, 3, 4), "q": floats(rng, 5, 4)}, labels=[*labels])
    steps = [{"op": "linear", "input": "x", "weight": w, "output": f"{w}_out"} for w in "pq"]
    stored = client.put(path, body, steps=json.dumps(steps), outputs="p_out,q_out").ok(201).json()
    assert stored.get("labels") == kept


@pytest.mark.parametrize(
    ("word", "mention"),
    [
        ("ReLU", "did you mean 'relu'"),
        (" relu", "did you mean 'relu'"),
        ("mish", "gelu"),
        ("Dropout", "leave it out"),
        ("pooler", "these? pooler.dense.weight"),
        ("standardize:sc", "takes sc.mean, sc.std"),
    ],
)
def test_a_near_miss_in_layers_gets_a_hint(client, path, rng, word, mention):
    tensors = mlp(rng) | {"pooler.dense.weight": floats(rng, 2, 4), "sc.mean_": floats(rng, 9)}
    reply = client.put(path, safetensors_body(tensors), layers=f"fc1,{word}")
    reply.error(400, "invalid_argument", mention)


@pytest.mark.parametrize(
    ("metadata", "mention"),
    [
        ({"steps": '[{"op": "linear", "weight": "w"'}, "__metadata__: steps"),
        ({"steps": "[{'op': 'linear', 'weight': 'w'}]"}, "__metadata__: steps"),
        ({"steps": {"op": "linear", "weight": "w"}}, "expected a list"),
        ({"steps": [{"op": "liner", "weight": "w"}]}, "liner"),
        ({"steps": [{"operator": "linear", "weight": "w"}]}, '"op" is missing'),
        ({"steps": [{"op": "linear", "weight": "w"}], "outputs": ["logits"]}, "logits"),
        ({"steps": [{"op": "linear", "weight": "w"}], "labels": ["a"]}, "labels"),
    ],
)
def test_mistakes_in_real_steps_are_reported(client, path, rng, metadata, mention):
    reply = client.put(path, safetensors_body({"w": floats(rng, 2, 3)}, **metadata))
    assert reply.status == 400 and mention in reply.json()["error"]
