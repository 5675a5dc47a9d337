"""ONNX files as uploads. tests/peers/frameworks has those of the real exporters."""

import gzip
import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
import safetensors.numpy
from onnx import TensorProto, helper

import open_inference
from checkpoints import metadata_of
from client import assert_same, raw_body, safetensors_body
from daemon import ROOT
from onnx_cases import CASES, CLASSIFIER, CUBE, RANKED_CLASSES, ROUNDED, ROWS, case
from onnx_graphs import evaluate, graph, inputs_for, mlp, save, tower
from samples import floats
from test_batching import infer, runs_for


@pytest.fixture
def put(client, model_name):
    def upload(model, **query):
        return client.put(f"/v1/models/{model_name}", model.SerializeToString(), **query)

    return upload


@pytest.fixture
def ask(client, model_name):
    return lambda body, **query: client.post(f"/v1/models/{model_name}/infer", body, **query)


def steps_of(description) -> str:
    steps = description["steps"]
    return " ".join("+".join(filter(None, [s["op"], s.get("activation")])) for s in steps)


def precisions_of(description) -> list[str]:
    return [tensor["precision"] for tensor in description["tensors"] if "precision" in tensor]


def assert_matches(reply, expected, tolerance=1e-5):
    outputs = reply.tensors()
    assert list(outputs) == list(expected)
    for name, wanted in expected.items():
        assert outputs[name].shape == wanted.shape
        assert abs(outputs[name] - wanted).max() <= tolerance * max(1, abs(wanted).max())


# ---- Translation ----


@pytest.mark.parametrize("name", CASES | ROUNDED)
def test_steps_and_results(put, ask, rng, name):
    model, steps = (CASES | ROUNDED)[name]
    assert steps_of(put(model).ok(201).json()) == steps
    for length in (1, 4, 7):
        feeds = inputs_for(model, rng, length)
        assert_matches(ask(feeds), evaluate(model, feeds), 1e-5 if name in CASES else 0.03)


@pytest.mark.parametrize(("opset", "axes"), [(11, (1, 2)), (13, (2,))])
def test_softmax_follows_its_opset(put, ask, rng, opset, axes):
    put(case("y = Softmax(x)", CUBE, opset=opset)).ok(201)
    x = floats(rng, 2, 3, 4)
    assert_matches(ask({"x": x}), {"y": np.exp(x) / np.exp(x).sum(axes, keepdims=True)})


def test_attributes_that_became_inputs(put, ask, rng):
    nodes = """c = Clip <min = -0.5, max = 0.25> (x)
               s = Slice <starts = [1], ends = [9], axes = [2]> (c)
               r = ReduceSum <axes = [1]> (s)  q = Squeeze <axes = [1]> (r)
               y = Unsqueeze <axes = [2]> (q)"""
    put(case(nodes, CUBE, opset=9)).ok(201)
    x = floats(rng, 5, 3, 4)
    assert_matches(ask({"x": x}), {"y": x.clip(-0.5, 0.25)[:, :, 1:].sum(1)[..., None]})


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("is_raw", [True, False])
def test_weights_of_each_type_and_encoding(put, ask, rng, dtype, is_raw):
    weight, x = floats(rng, 70, 90).astype(dtype), floats(rng, 3, 70).astype(dtype)
    code = helper.np_dtype_to_tensor_dtype(weight.dtype)
    name = TensorProto.DataType.Name(code).lower()
    nodes = "h = MatMul(x, weight)  y = Add(h, h)"
    model = graph(f"{name}[N, 70] x", nodes)
    data = weight.tobytes() if is_raw else weight.ravel()
    model.graph.initializer.append(helper.make_tensor("weight", code, weight.shape, data, is_raw))
    description = put(model).ok(201).json()
    assert description["inputs"][0]["dtype"] == weight.dtype.name
    assert any("float64" in text for text in description["warnings"]) == (dtype == np.float64)
    assert_matches(ask({"x": x}), {"y": 2 * np.float64(x) @ weight})


def test_a_large_weight_takes_its_batch_norm(put, ask, rng):
    vectors = {name: abs(floats(rng, 300)) + 1 for name in "abcd"}
    nodes = "h = MatMul(x, w)  y = BatchNormalization(h, a, b, c, d)"
    model = graph("float[N, 400] x", nodes, vectors | {"w": floats(rng, 400, 300)})
    assert steps_of(put(model, precision="float32").ok(201).json()) == "linear"
    feeds = inputs_for(model, rng, 3)
    assert_matches(ask(feeds), evaluate(model, feeds))


def test_a_file_over_the_limit_for_json_and_a_compressed_one(start_server, rng):
    client = start_server("--max-json", "64K").client
    body = mlp(rng, (300, 300, 2)).SerializeToString()
    plain = client.put("/v1/models/a", body).ok(201).json()
    packed = client.put("/v1/models/b", gzip.compress(body), headers={"Content-Encoding": "gzip"})
    assert packed.ok(201).json()["checksum"] == plain["checksum"]


def test_safetensors_that_starts_as_onnx_does(client, model_name):
    """Its header's length begins with the bytes 08 01."""
    entry = {"weight": {"dtype": "F32", "shape": [1, 1], "data_offsets": [0, 4]}}
    header = json.dumps(entry).ljust(0x120108).encode()
    body = len(header).to_bytes(8, "little") + header + np.float32(2).tobytes()
    assert body.startswith(b"\x08\x01\x12")
    assert steps_of(client.put(f"/v1/models/{model_name}", body).ok(201).json()) == "linear"


# ---- Precision ----


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({}, ["rotated", "float32"]),
        ({"precision": "int8"}, ["int8", "int8"]),
        ({"precision": "rotated"}, ["rotated", "rotated"]),
        ({"precision": "float32"}, ["float32", "float32"]),
    ],
)
def test_precision_by_size(put, ask, rng, query, expected):
    model = mlp(rng, (257, 256, 256))
    assert precisions_of(put(model, **query).ok(201).json()) == expected
    feeds = inputs_for(model, rng, 3)
    assert_matches(ask(feeds), evaluate(model, feeds), 0.003)


def test_a_large_table_is_int8(put, rng):
    model = graph("int64[N] x", "y = Gather(table, x)", {"table": floats(rng, 5000, 16)})
    assert precisions_of(put(model).ok(201).json()) == ["int8"]


@pytest.mark.parametrize("name", ["quantized", "dynamic"])
def test_quantized_weights_keep_their_codes(client, model_name, put, name):
    model = (CASES | ROUNDED)[name][0]
    put(model).ok(201)
    stored = client.get(f"/v1/models/{model_name}", format="safetensors").tensors()
    [codes] = [onnx.numpy_helper.to_array(t) for t in model.graph.initializer if t.name == "codes"]
    assert_same(stored["codes"], codes.T)
    put(model, precision="float32").error(400, "invalid_argument", "already quantized")


def test_dynamic_quantization_is_by_rows(put, ask, rng):
    put(ROUNDED["dynamic"][0]).ok(201)
    x = floats(rng, 2, 4) * np.float32([[1], [1000]])
    assert_same(ask({"x": x}).tensors()["y"][:1], ask({"x": x[:1]}).tensors()["y"])


def test_conv_warns_of_its_rounding(put):
    [warning] = put(ROUNDED["conv"][0]).ok(201).json()["warnings"]
    assert "Conv runs in int8" in warning


# ---- Inputs and outputs ----


def test_declared_ports_are_described(client, model_name, put, rng):
    description = put(tower(rng)).ok(201).json()
    assert description["inputs"] == [
        {"name": "user", "dtype": "int64", "shape": [-1]},
        {"name": "history", "dtype": "int64", "shape": [-1, -1]},
    ]
    assert description["outputs"] == [{"name": "y", "dtype": "float32", "shape": [-1, 5]}]
    ports = client.get(f"/v2/models/{model_name}").json()["inputs"]
    assert ports[0] == {"name": "user", "datatype": "INT64", "shape": [-1]}


def test_ids_in_every_form(client, model_name, put, ask, rng):
    model = tower(rng)
    put(model).ok(201)
    feeds = inputs_for(model, rng, 3)
    expected = ask(feeds).tensors()["y"]
    assert_same(ask({name: ids.tolist() for name, ids in feeds.items()}).tensors()["y"], expected)
    assert_same(ask(safetensors_body(feeds)).tensors()["y"], expected)
    [output] = open_inference.infer(client, model_name, feeds).ok().json()["outputs"]
    assert_same(np.float32(output["data"]), expected.ravel())


def test_raw_ids_have_their_declared_type(client, model_name, put, rng):
    table = floats(rng, 9, 2)
    put(graph("int64[N] x", "y = Gather(table, x)", {"table": table})).ok(201)
    ids = raw_body(np.int64([3, 8, 0]))
    reply = client.post(f"/v1/models/{model_name}/tensor", ids, dtype="int64")
    assert_same(reply.output(), table[[3, 8, 0]])
    reply = client.post(f"/v2/models/{model_name}/infer", ids, headers={open_inference.HEADER: "0"})
    assert reply.ok().body.endswith(table[[3, 8, 0]].tobytes())


@pytest.mark.parametrize("shape", [(4,), (12,), (2, 12), (2, 4, 3), (2, 3, 1), (1, 2, 3, 4)])
def test_another_shape_is_refused(put, ask, rng, shape):
    """Most of these would broadcast or reshape without complaint."""
    put(case("m = Mul(x, v)  y = Flatten(m)", CUBE)).ok(201)
    ask({"x": floats(rng, *shape)}).error(400, "shape_mismatch", "x: has shape", "[-1, 3, 4]")


@pytest.mark.parametrize(
    ("user", "code"),
    [
        ([1.5], "type_mismatch"),
        (np.float32([1]), "type_mismatch"),
        (np.int64([2**40]), "overflow"),
        ([-1], "invalid_argument"),
        ([9], "invalid_argument"),
        ([1, 2], "shape_mismatch"),
    ],
)
def test_wrong_ids_are_refused(put, ask, rng, user, code):
    put(tower(rng)).ok(201)
    ask({"user": user, "history": [[1, 2]]}).error(400, code)


EXPANDED = "s = Shape(z)  y = Expand(x, s)"
TIED = {
    "two_inputs": (case(EXPANDED, f"{ROWS}, float[N, 4] z"), {"x": (1, 4), "z": (3, 4)}),
    "batches_of_one": (case(EXPANDED, "float[1, 4] x, float[1, 4] z"), {"x": (1, 4), "z": (3, 4)}),
    "one_input": (
        case("t = Transpose(x)  s = Shape(t)  y = Reshape(x, s)", "float[D, D] x"),
        {"x": (2, 3)},
    ),
}


@pytest.mark.parametrize("name", TIED)
def test_axes_of_one_name_have_one_length(client, model_name, put, ask, rng, name):
    model, shapes = TIED[name]
    path = f"/v1/models/{model_name}"
    unequal = {key: floats(rng, *shape) for key, shape in shapes.items()}
    put(model).ok(201)
    ask(unequal).error(400, "shape_mismatch", "axis 0 of 'x'")
    assert open_inference.infer(client, model_name, unequal).status == 400
    client.put(path, client.get(path, format="safetensors").body).ok()
    ask(unequal).error(400, "shape_mismatch", "axis 0 of 'x'")
    feeds = inputs_for(model, rng, 3)
    assert_matches(ask(feeds), evaluate(model, feeds))


def test_axes_of_two_names_can_differ(put, ask, rng):
    put(case("y = Add(x, z)", f"{ROWS}, float[M, 4] z")).ok(201)
    x, z = floats(rng, 1, 4), floats(rng, 3, 4)
    assert_matches(ask({"x": x, "z": z}), {"y": x + z})


def test_an_open_width_is_settled_by_the_weight(put):
    description = put(case("y = MatMul(x, w)", "float[N, K] x")).ok(201).json()
    assert description["inputs"][0]["shape"] == [-1, 4]


ONE_ROW = "float[1, 4] x"
ROW_BY_ROW = {
    "layer": case("h = Gemm(x, w, b)  y = Softmax(h)", ONE_ROW),
    "constant_shape": case("r = Reshape(x, s)  y = ReduceMax(r, last)", ONE_ROW, s=[1, 2, -1]),
    "open_first_axis": case("y = Reshape(x, s)", "float[1, 2, 2] x", s=[-1, 4]),
    "one_score": case("m = MatMul(x, v)  y = Sigmoid(m)", ONE_ROW),
    "row_of_constants": case("y = Add(x, row)", ONE_ROW, row=np.float32([[1, 2, 3, 4]])),
    "tower": tower(np.random.default_rng(0), batch=1),
}
ACROSS_ROWS = {
    "mean_of_rows": case("m = ReduceMean(x, first)  y = Sub(x, m)", ONE_ROW),
    "total": case("y = ReduceSum(x)", ONE_ROW),
    "flat": case("y = Reshape(x, last)", ONE_ROW),
    "transposed": case("y = Transpose(x)", ONE_ROW),
    "own_weight": case("y = Gemm <transB = 1> (x, x)", ONE_ROW),
    "joined_to_a_constant": case("y = Concat <axis = 1> (x, c)", ONE_ROW, c=np.float32([[1]])),
    "broadcast_by_rank": case("m = MatMul(x, v)  y = Mul(x, m)", ONE_ROW),
    "first_row": case("y = Gather(x, first)", ONE_ROW),
    "one_feature": case("y = MatMul(x, c)", "float[1] x", c=np.float32([[2]])),
    "two_rows": case("y = Relu(x)", "float[2, 4] x"),
}


@pytest.mark.parametrize("name", ROW_BY_ROW)
def test_a_batch_of_one_is_set_free(put, ask, rng, name):
    model = ROW_BY_ROW[name]
    assert put(model).ok(201).json()["inputs"][0]["shape"][0] == -1
    rows = [inputs_for(model, rng, 3) for _ in range(4)]
    batch = {key: np.concatenate([row[key] for row in rows]) for key in rows[0]}
    assert_matches(ask(batch), {"y": np.concatenate([evaluate(model, row)["y"] for row in rows])})


@pytest.mark.parametrize("name", ACROSS_ROWS)
def test_a_fixed_batch_stays_if_rows_would_meet(put, ask, rng, name):
    model = ACROSS_ROWS[name]
    [warning] = put(model).ok(201).json()["warnings"]
    assert "no other batch size" in warning
    feeds = inputs_for(model, rng, 1)
    assert_matches(ask(feeds), evaluate(model, feeds))
    ask({"x": np.repeat(feeds["x"], 4, 0)}).error(400, "shape_mismatch", "x: has shape")


def test_a_linear_classifier_has_labels(put, ask):
    description = put(CLASSIFIER).ok(201).json()
    assert description["labels"] == ["no", "yes"]
    assert description["outputs"] == [{"name": "output", "dtype": "float32", "shape": [-1, 2]}]
    x = np.float32([[1, 0, 0, 0], [0, 1, 0, 0]])
    assert_matches(ask(x), {"output": 1 / (1 + np.exp([[1.5, -1.5], [-1.5, 1.5]]))})
    assert ask(x, top_k=1).json()["labels"] == [["yes"], ["no"]]


def test_classes_that_are_looked_up_become_labels(put, ask, rng):
    assert put(RANKED_CLASSES).ok(201).json()["labels"] == ["7", "3", "11", "-1"]
    x = floats(rng, 20, 4)
    expected = evaluate(RANKED_CLASSES, {"x": x})
    assert_matches(ask(x), {"output": expected["y"]})
    assert ask(x, top_k=1).json()["labels"] == [[str(label)] for label in expected["label"]]


def labeled(nodes, width=4):
    """The best class of `x`, beside an output `y`."""
    label = "best = ArgMax <axis = 1> (x)  label = ai.onnx.ml.ArrayFeatureExtractor(names, best)"
    outputs = "int64[] label, float[] y"
    return case(f"{label}  {nodes}", f"float[N, {width}] x", outputs, names=np.arange(width))


@pytest.mark.parametrize(
    ("nodes", "width"),
    [
        ("d = Neg(two)  y = Div(x, d)", 4),
        ("d = Constant <value_float = -1.0> ()  y = Div(x, d)", 4),
        ("d = ReduceSum(x, last)  y = Div(x, d)", 4),
        ("y = Gather <axis = 1> (x, second)", 4),
        ("y = Gather <axis = 1> (x, first)", 2),
        ("y = Gather <axis = 0> (x, second)", 2),
        ("p = Softmax(x)  y = Gather <axis = 1> (p, second)", 2),
    ],
)
def test_a_label_beside_other_values_than_its_scores(put, nodes, width):
    put(labeled(nodes, width)).error(400, "unsupported_format", "'y' is neither")


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("y = Div(x, two)", [-1.5, 0.5]),
        ("a = Abs(x)  d = ReduceSum(a, last)  y = Div(x, d)", [-0.75, 0.25]),
        ('y = ai.onnx.ml.Normalizer <norm = "L1"> (x)', [-0.75, 0.25]),
        ("y = ai.onnx.ml.ArrayFeatureExtractor(x, second)", [-3, 1]),
    ],
)
def test_a_label_beside_its_scores(put, ask, nodes, expected):
    put(labeled(nodes, 2)).ok(201)
    assert_matches(ask({"x": [[-3, 1]]}), {"output": np.float32([expected])})


def test_saturated_probabilities_tie(put, ask):
    nodes = """label, y = ai.onnx.ml.LinearClassifier <classlabels_ints = [7, 8, 9],
                   coefficients = [20.0, 30.0, -5.0], post_transform = "LOGISTIC"> (x)"""
    put(case(nodes, "float[N, 1] x", "int64[N] label, float[] y")).ok(201)
    assert ask({"x": [[0.1], [2]]}, top_k=1).json()["labels"] == [["8"], ["7"]]


def test_labels_can_be_given(put, ask, rng):
    assert put(CLASSIFIER, labels="a,b").ok(201).json()["labels"] == ["a", "b"]
    put(mlp(rng), labels="a,b").error(400, "shape_mismatch", "labels")
    model = case("z = Gemm(x, column, half)  y = Sigmoid(z)", column=floats(rng, 4, 1))
    put(model, labels="a,b").ok()
    x = floats(rng, 3, 4)
    p = evaluate(model, {"x": x})["y"]
    assert_matches(ask({"x": x}), {"y": np.hstack([1 - p, p])})


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Sigmoid(s)  z = Gather <axis = 1> (y, first)",
        "y = Sigmoid(s)  z = ReduceSum(y, last)",
        "y = Sigmoid(s)  z = Concat <axis = 1> (s, x)",
        "y = HardSigmoid(s)  z = Relu(x)",
        "y = Relu(s)  z = Relu(x)",
    ],
)
def test_two_labels_are_refused_if_later_steps_count_on_one_column(put, rng, nodes):
    model = case(
        f"s = Gemm(x, column, half)  {nodes}",
        outputs="float[] y, float[] z",
        column=floats(rng, 4, 1),
        first=np.int64(0),
    )
    put(model).ok(201)
    put(model, labels="no,yes").error(400, "invalid_argument", "two labels", "Sigmoid")


def test_two_labels_leave_other_outputs_alone(put, ask, rng):
    nodes = "s = Gemm(x, column, half)  y = Sigmoid(s)  z = ReduceSum(x, last)"
    model = case(nodes, outputs="float[] y, float[] z", column=floats(rng, 4, 1))
    put(model, labels="no,yes").ok(201)
    x = floats(rng, 3, 4)
    p, z = evaluate(model, {"x": x}).values()
    assert_matches(ask({"x": x}), {"y": np.hstack([1 - p, p]), "z": z})


@pytest.mark.parametrize("last", ["Mul(r, v)", "Add(r, x)", "Concat <axis = 1> (r, x)"])
@pytest.mark.parametrize("indices", [[2], [3, 2, 1, 0]])
def test_a_shortlist_is_refused_if_later_steps_count_on_the_columns(put, ask, rng, last, indices):
    put(case(f"h = MatMul(x, w)  r = Relu(h)  y = {last}")).ok(201)
    ask({"x": floats(rng, 2, 4)}, indices=indices).error(400, "invalid_argument", "indices")


def test_a_shortlist_of_classes(put, ask, rng):
    put(RANKED_CLASSES).ok(201)
    x = floats(rng, 3, 4)
    picked = evaluate(RANKED_CLASSES, {"x": x})["y"][:, [3, 0]]
    assert_matches(ask(x, indices=[3, 0]), {"output": picked / picked.sum(1, keepdims=True)})


BEST = "h = MatMul(x, w)  best = ArgMax <axis = 1> (h)"
CLASS_NUMBERS = {
    "column": "h = MatMul(x, w)  y = ArgMax <axis = 1> (h)",
    "list": "h = MatMul(x, w)  y = ArgMax <axis = 1, keepdims = 0> (h)",
    "floats": f"{BEST}  y = Cast <to = 1> (best)",
}


@pytest.mark.parametrize("name", CLASS_NUMBERS)
def test_class_numbers_are_not_ranked(put, ask, rng, name):
    put(case(CLASS_NUMBERS[name])).ok(201)
    ask({"x": floats(rng, 3, 4)}, top_k=1).error(400, "invalid_argument", "top_k", "ArgMax")


@pytest.mark.parametrize("name", ["list", "floats"])
def test_class_numbers_take_no_labels(put, name):
    reply = put(case(CLASS_NUMBERS[name]), labels="a,b,c,d")
    reply.error(400, "invalid_argument", "labels", "ArgMax")


def test_a_final_argmax_has_labels_and_a_shortlist(put, ask):
    put(case(CLASS_NUMBERS["column"], w=np.eye(4, dtype=np.float32)), labels="a,b,c,d").ok(201)
    for query in ({}, {"indices": [3, 1]}):
        reply = ask({"x": [[0, 0, 0, 9]]}, **query).ok().json()
        assert (reply["y"]["data"], reply["labels"]) == ([[3]], [["d"]])


@pytest.mark.parametrize(
    "nodes",
    [
        f"{BEST}  y = Cast <to = 1> (best)  z = Relu(h)",
        "h = MatMul(x, w)  d = Div(two, h)  y = ArgMax <axis = 1> (d)  z = Relu(h)",
    ],
)
def test_places_in_a_shortlist_never_pass_for_classes(put, ask, rng, nodes):
    put(case(nodes, outputs="float[] y, float[] z")).ok(201)
    ask({"x": floats(rng, 2, 4)}, indices=[3, 1]).error(400, "invalid_argument", "indices")


def test_a_softmax_of_one_value_gets_advice_for_an_export(put):
    put(case("y = Softmax(x)", "float[N, 1] x")).error(400, "shape_mismatch", "another axis")


def test_calls_are_merged_without_a_trace(start_server, rng):
    server = start_server("--threads", 1)
    models = {name: CASES[name][0] for name in ("mlp", "view", "layer_norm", "quantized")}
    for name, model in (models | {"freed": ROW_BY_ROW["constant_shape"]}).items():
        shape = server.client.put(f"/v1/models/{name}", model.SerializeToString()).json()
        row = shape["inputs"][0]["shape"][1:]
        requests = [infer(name, {"x": floats(rng, rows, *row)}) for rows in (1, 3, 2, 1)]
        assert runs_for(server, requests) == 1


@pytest.mark.parametrize("name", ["tower", "scores_of_pairs", "batch_times_length"])
def test_calls_of_other_shapes_do_not_disturb_each_other(start_server, rng, name):
    server, model = start_server("--threads", 1), CASES[name][0]
    server.client.put("/v1/models/m", model.SerializeToString()).ok(201)
    assert runs_for(server, [infer("m", inputs_for(model, rng, n)) for n in (2, 3, 2, 1, 3)])


# ---- The model file ----


def test_the_file_keeps_the_declarations(client, model_name, put, rng):
    path = f"/v1/models/{model_name}"
    before = put(case("y = Relu(x)", CUBE)).ok(201).json()
    file = client.get(path, format="safetensors").body
    metadata = metadata_of(file)
    assert metadata["q8d_format"] == "2"
    assert json.loads(metadata["q8d_input_types"]) == before["inputs"]
    after = client.put(path, file).ok().json()
    assert (after["checksum"], after["inputs"]) == (before["checksum"], before["inputs"])

    edited = metadata | {"q8d_input_types": metadata["q8d_input_types"].replace("3,", "5,")}
    client.put(path, safetensors.numpy.save({}, edited)).error(400, "corrupt_model")
    del metadata["q8d_input_types"]
    client.put(path, safetensors.numpy.save({}, metadata)).error(400, "corrupt_model")


@pytest.mark.parametrize("types", ["7", "[]", '[{"name": "z", "dtype": "int8", "shape": [1]}]'])
def test_wrong_declarations_are_refused(client, model_name, types):
    body = safetensors_body({}, steps=[{"op": "relu", "input": "x"}], q8d_input_types=types)
    reply = client.put(f"/v1/models/{model_name}", body)
    assert reply.status == 400
    assert "q8d_input_types" in reply.json()["error"]


# ---- Refusals ----

ATTENTION = """k = Transpose <perm = [0, 2, 1]> (x)  s = MatMul(x, k)  p = Softmax(s)
               y = MatMul(p, x)"""
IDS = "int64[N, 4] x"
REFUSED = {
    "missing": (
        case("a = Sin(x)  c = Cos(a)  s = Sin(c)  y = my.own.Relu(s)"),
        "Sin, Cos, my.own.Relu",
    ),
    "trees": (case("y = ai.onnx.ml.TreeEnsembleRegressor(x)"), "trees", "TreeEnsembleRegressor"),
    "control_flow": (case("y = Loop(x)"), "control flow", "Loop"),
    "categories": (case("y = ai.onnx.ml.OneHotEncoder(x)"), "string features", "OneHotEncoder"),
    "strings": (case("y = Identity(x)", "string[N] x"), "input 'x'", "string features"),
    "attention": (case(ATTENTION, CUBE), "transformer", "Hugging Face folder"),
    "fused_attention": (case("y = Attention(x, x, x)", CUBE), "Hugging Face folder", "Attention"),
    "integer_division": (case("y = Div(x, second)", IDS), "(Div)", "int64"),
    "integer_relu": (case("y = Relu(x)", IDS), "(Relu)", "int64"),
    "truncation": (case("y = Cast <to = 7> (x)"), "from float32 to int64"),
    "wrapping": (case("y = Cast <to = 3> (x)", IDS), "from int64 to int8"),
    "rounding": (case("y = Cast <to = 10> (x)"), "float16"),
    "batch_as_a_number": (
        case("s = Shape(x)  n = Gather(s, zero)  f = Cast <to = 1> (n)  y = Div(x, f)"),
        "a length that requests decide",
    ),
    "varying_shape": (case("y = Reshape(x, s)", f"{ROWS}, int64[2] s"), "must be a constant"),
    "training": (case("y = Dropout(x, half, on)", on=True), "training mode"),
    "mask": (case("d, y = Dropout(x)"), "output 'y'", "further output"),
    "flattened_dynamic_axes": (
        case("f = Flatten(x)  y = MatMul(f, w)", "float[N, H, W] x"),
        "(MatMul)",
        "fixed lengths",
    ),
    "conv_of_a_dynamic_length": (
        case(
            "c = Conv(x, k)  f = Flatten(c)  y = MatMul(f, w)",
            "float[N, 1, T] x",
            k=np.ones((2, 1, 3), np.float32),
        ),
        "fixed lengths",
    ),
    "joined_dynamic_axes": (
        case("c = Concat <axis = 1> (x, z)  y = MatMul(c, w)", "float[N, A] x, float[N, B] z"),
        "fixed lengths",
    ),
    "broadcast_dynamic_axes": (
        case("m = Mul(x, z)  y = MatMul(m, w)", "float[N, A] x, float[N, B] z"),
        "fixed lengths",
    ),
    "named_like_a_scale": (
        case("y = Mul(x, x_scale)", f"{ROWS}, float[N, 1] x_scale"),
        "'x_scale'",
        "rename",
    ),
    "named_like_a_zero_point": (
        case("y = Sub(x, x_zero_point)", f"float[N, 1] x_zero_point, {ROWS}"),
        "'x_zero_point'",
    ),
    "old_opset": (case("y = Relu(x)", opset=6), "opset 6"),
    "future_opset": (case("y = Relu(x)", opset=99), "opset 99"),
    "unknown_attribute": (case("y = Add <broadcast = 1> (x, b)"), "'broadcast'"),
    "loose_codes": (case("y, s, z = DynamicQuantizeLinear(x)"), "quantize_dynamic"),
    "no_shape": (case("y = Relu(x)", "float[] x"), "input 'x'", "no shape"),
    "huge_constant": (case("c = ConstantOfShape(s)  y = Add(x, c)", s=[10**9, 4]), "65536"),
    "too_many_steps": (
        case(" ".join(f"x{i + 1} = Exp(x{i})" for i in range(300)), "float[N] x0", "float[] x300"),
        "300 steps",
    ),
}
DAMAGED = {
    "undefined": (case("y = Add(x, nothing)"), "'nothing'"),
    "cycle": (case("h = Relu(y)  y = Relu(h)"), "'y'"),
    "defined_twice": (case("y = Relu(x)  y = Exp(x)"), "twice"),
    "axis": (case("y = Softmax <axis = 2> (x)"), "no axis 2"),
    "widths": (case("y = MatMul(x, w)", "float[N, 5] x"), "4 and 5"),
    "attribute_type": (case("y = Softmax <axis = 1.0> (x)"), "wrong type"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_is_not_supported(put, name):
    model, *mentions = REFUSED[name]
    put(model).error(400, "unsupported_format", *mentions)


@pytest.mark.parametrize("name", DAMAGED)
def test_what_is_no_valid_graph(put, name):
    model, *mentions = DAMAGED[name]
    put(model).error(400, "malformed", *mentions)


def test_damaged_files(client, model_name, put, rng):
    model = mlp(rng)
    body = model.SerializeToString()
    client.put(f"/v1/models/{model_name}", body[:200]).error(400, "malformed", "cut off")
    model.graph.initializer[0].dims[0] += 1
    put(model).error(400, "malformed", "tensor 'w1'", "216 bytes")


def test_deep_subgraphs_are_not_entered(client, model_name):
    def field(number, content):
        size, prefix = len(content), bytearray([number << 3 | 2])
        while size >= 128:
            prefix.append(size & 127 | 128)
            size >>= 7
        return bytes([*prefix, size]) + content

    nested = b""
    for _ in range(20000):
        nested = field(1, field(4, b"If") + field(5, field(6, nested)))
    reply = client.put(f"/v1/models/{model_name}", b"\x08\x09" + field(7, nested))
    reply.error(400, "unsupported_format", "control flow")


def test_folding_answers_to_the_limits_of_a_call(put):
    nodes = """c = ConstantOfShape(tall)  r = Transpose(c)  all = Add(c, r)  total = ReduceSum(all)
               y = Add(x, total)"""
    put(case(nodes, tall=[65536, 1])).error(413, "too_large", "--max-call")


def test_external_data_is_never_read_for_an_upload(client, model_name, rng, tmp_path):
    file = save(mlp(rng), tmp_path / "m.onnx", "m.onnx.data")
    reply = client.put(f"/v1/models/{model_name}", file.read_bytes())
    reply.error(400, "unsupported_format", "m.onnx.data", "q8d convert")


@pytest.mark.parametrize("query", [{"layers": "w1"}, {"outputs": "h"}, {"weight_layout": "in_out"}])
def test_settings_that_describe_a_network(put, rng, query):
    put(mlp(rng), **query).error(400, "invalid_argument", "ONNX", *query)


@pytest.mark.parametrize("route", ["/v1/models/{}/infer", "/v1/run", "/v1/ops/relu"])
def test_a_model_in_place_of_a_request(client, model_name, put, rng, route):
    put(mlp(rng)).ok(201)
    reply = client.post(route.format(model_name), mlp(rng).SerializeToString())
    reply.error(400, "unsupported_format", "ONNX", "PUT /v1/models/NAME")


def test_the_list_of_operators_is_current():
    script = [sys.executable, ROOT / "scripts/onnx_reference.py"]
    made = subprocess.run(script, capture_output=True, text=True, check=True)
    assert made.stdout == (ROOT / "docs/onnx.md").read_text()
