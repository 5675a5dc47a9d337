"""A label names the class of its score, whichever way the score came about."""

import numpy as np
import pytest

import open_inference
import reference
from client import assert_same
from reference import Quantized
from samples import assert_close, codes, floats

ABC = ["a", "b", "c"]
WEIGHT = np.float32([[1], [2], [3]])
ONE = np.float32([[1]])


@pytest.fixture
def put(client, model_name):
    """Stores a document, and returns a function that calls the model."""

    def store(steps, tensors=None, status=201, **settings):
        document = {"steps": steps, "tensors": tensors or {"w": WEIGHT}, **settings}
        reply = client.put(f"/v1/models/{model_name}", document).ok(status)
        if status != 201:
            return reply
        return lambda body, **query: client.post(f"/v1/models/{model_name}/infer", body, **query)

    return store


def classify(client, model_name, tensors, output="output"):
    wishes = [{"name": output, "parameters": {"classification": 3}}]
    reply = open_inference.infer(client, model_name, tensors, outputs=wishes)
    return open_inference.outputs(reply)[output].tolist()


PICKING_STEPS = {
    "layer": [{"op": "linear", "weight": "w", "indices": "indices"}, {"op": "relu"}],
    "take_weight": [
        {"op": "take_weight", "weight": "w", "indices": "indices", "output": "some"},
        {"op": "linear", "input": "input", "weight": "some"},
    ],
}


@pytest.mark.parametrize("picker", PICKING_STEPS)
@pytest.mark.parametrize("dtype", ["int32", "int64", "uint8", "float32"])
def test_rows_that_an_input_picks(client, model_name, put, picker, dtype):
    infer = put(PICKING_STEPS[picker], inputs=["input", "indices"], labels=ABC)
    tensors = {"input": ONE, "indices": np.array([2, 0], dtype)}
    reply = infer(tensors, top_k=2).json()
    assert (reply["indices"]["data"], reply["labels"]) == ([[0, 1]], [["c", "a"]])
    assert classify(client, model_name, tensors) == [["3.000000:0:c", "1.000000:1:a"]]


def test_rows_that_an_earlier_step_picks(put):
    steps = [
        {"op": "top_k", "input": "hint", "k": 2, "output": ["best", "picked"]},
        {"op": "linear", "input": "input", "weight": "w", "indices": "picked"},
        {"op": "top_k", "k": 2},
    ]
    reply = put(steps, labels=ABC)({"hint": [0, 9, 5], "input": ONE})
    assert reply.json()["labels"] == [["c", "b"]]


def test_labels_that_fit_neither_the_rows_nor_those_picked(put):
    infer = put(PICKING_STEPS["layer"], inputs=["input", "indices"], labels=[*ABC, "d"])
    infer({"input": ONE, "indices": [2, 0]}, top_k=1).error(400, "shape_mismatch", "4", "3 rows")


def test_constant_indices_have_a_label_each(put):
    infer = put([{"op": "linear", "weight": "w", "indices": [2, 0, 1]}], labels=ABC)
    assert infer({"input": ONE}, top_k=3).json()["labels"] == [["a", "c", "b"]]


def test_places_in_a_ranking_have_no_labels(client, model_name, put):
    steps = [{"op": "linear", "weight": "w"}, {"op": "top_k", "k": 2}, {"op": "relu"}]
    assert "labels" not in put(steps, labels=ABC)({"input": ONE}, top_k=1).ok().json()
    assert classify(client, model_name, {"input": ONE}) == [["3.000000:0", "2.000000:1"]]


def test_another_output_has_no_labels(client, model_name, put):
    steps = [
        {"op": "linear", "weight": "w", "output": "output"},
        {"op": "linear", "weight": "mix", "output": "scores"},
        {"op": "top_k", "k": 1, "output": ["best", "class"]},
    ]
    tensors = {"w": WEIGHT, "mix": np.float32(np.eye(3)[::-1])}
    infer = put(steps, tensors, outputs=["output", "class"], labels=ABC)
    assert infer({"input": ONE}).json()["labels"] == [["a"]]
    assert "labels" not in infer({"input": ONE}, top_k=1).ok().json()
    assert classify(client, model_name, {"input": ONE})[0][0] == "3.000000:2"


def test_every_ranking_of_a_shortlist_counts_in_the_full_layer(put):
    steps = [{"op": "linear", "weight": "w"}, {"op": "top_k", "k": 1}, {"op": "relu"}]
    infer = put(steps, outputs=["output", "indices"])
    assert infer({"input": ONE}, indices=[2, 1]).tensors()["indices"].tolist() == [[2]]


@pytest.mark.parametrize("outputs", [["values", "indices"], ["indices"]])
def test_a_score_of_nan_has_no_label(client, model_name, put, outputs):
    steps = [{"op": "linear", "weight": "w"}, {"op": "top_k", "k": 1}]
    x = np.float32([[np.nan], [1]])
    assert put(steps, outputs=outputs, labels=ABC)({"input": x}).json()["labels"] == [[None], ["c"]]
    labels = open_inference.outputs(open_inference.infer(client, model_name, {"input": x}))[
        "labels"
    ]
    assert labels.tolist() == [[""], ["c"]]


def test_a_class_of_nan_has_no_label(client, model_name, put):
    put([{"op": "relu"}], drop_unused=True, labels=ABC)
    classes = classify(client, model_name, {"input": np.float32([[np.nan, 1, 2]])})
    assert classes == [["2.000000:2:c", "1.000000:1:b", "nan:0:"]]


def one_output_layers(rng):
    full_range = np.int8([[-128, 127, 5, -7, 0, 99]])
    return {
        "floats": (floats(rng, 1, 6), floats(rng, 1), floats(rng, 9, 6)),
        "int8": (Quantized(full_range, 0.01), floats(rng, 1), floats(rng, 9, 6)),
        "uint8": (
            Quantized(codes(rng, "uint8", 1, 6), 0.01, 100),
            Quantized(np.int32([-70]), 0.01, 2),
            floats(rng, 9, 6),
        ),
        "accumulator units": (
            Quantized(full_range, 0.01),
            np.int8([-128]),
            Quantized(codes(rng, "int8", 9, 6), 0.01),
        ),
    }


@pytest.mark.parametrize("kind", one_output_layers(np.random.default_rng(0)))
@pytest.mark.parametrize("is_fused", [False, True])
def test_a_sigmoid_of_one_logit_gives_both_probabilities(client, put, rng, kind, is_fused):
    weight, bias, x = one_output_layers(rng)[kind]
    layer = {"op": "linear", "weight": "w", "bias": "b"}
    steps = [layer | {"activation": "sigmoid"}] if is_fused else [layer, {"op": "sigmoid"}]
    infer = put(steps, {"w": weight, "b": bias}, labels=["no", "yes"])
    scores = infer({"input": x}).output()
    logit = reference.linear(x, weight, bias)
    assert_same(scores[:, 1:].copy(), client.op("sigmoid", input=logit))
    assert_close(scores[:, :1], 1 - reference.SMOOTH["sigmoid"](logit))
    labels = infer({"input": x}, top_k=1).json()["labels"]
    assert labels == [["yes" if z > 0 else "no"] for z in logit.ravel()]


LAYER, SIGMOID, SOFTMAX = {"op": "linear", "weight": "w"}, {"op": "sigmoid"}, {"op": "softmax"}
UNSIGNED = {"out_type": "uint8", "out_scale": 0.05, "out_zero_point": 20}
WRONG_FOR_TWO_CLASSES = {
    "a mean": [LAYER, {"op": "standardize", "mean": 1}, SOFTMAX],
    "relu": [LAYER, {"op": "relu"}, SIGMOID],
    "unsigned codes": [LAYER | UNSIGNED, SIGMOID],
    "both": [LAYER | {"output": "z"}, SIGMOID | {"output": "p"}, SOFTMAX | {"input": "z"}],
    "one after the other": [LAYER, SIGMOID, SOFTMAX],
}


@pytest.mark.parametrize("name", WRONG_FOR_TWO_CLASSES)
def test_steps_that_no_first_class_would_suit_are_refused(put, name):
    refusal = put(WRONG_FOR_TWO_CLASSES[name], {"w": ONE}, 400, labels=["no", "yes"])
    refusal.error(400, "invalid_argument", "labels", "step 1")


@pytest.mark.parametrize("last", [SIGMOID, SOFTMAX])
@pytest.mark.parametrize(
    "halving",
    [
        [{"op": "standardize", "mean": 0, "std": 2}],
        [{"op": "quantize", "dtype": "int8", "scale": 0.5}, {"op": "dequantize", "scale": 0.25}],
    ],
)
def test_a_logit_may_be_scaled(put, halving, last):
    infer = put([LAYER, *halving, last], {"w": ONE}, labels=["no", "yes"])
    assert_close(infer({"input": [[6]]}).output(), reference.SMOOTH["sigmoid"]([[-3, 3]]))


def test_a_sigmoid_beside_the_main_output(put):
    steps = [LAYER, SIGMOID | {"output": "p"}]
    infer = put(steps, {"w": ONE}, outputs=["output", "p"], labels=["no", "yes"])
    assert_close(infer({"input": [[3]]}).tensors()["p"], reference.SMOOTH["sigmoid"]([[-3, 3]]))


@pytest.mark.parametrize("main_rows", [1, 2])
def test_only_the_layer_of_the_labelled_output_is_widened(put, main_rows):
    steps = [
        {"op": "linear", "input": "input", "weight": "w"},
        {"op": "linear", "input": "input", "weight": "other", "output": "extra"},
    ]
    tensors = {"w": WEIGHT[:main_rows], "other": ONE}
    infer = put(steps, tensors, outputs=["output", "extra"], labels=["no", "yes"])
    outputs = infer({"input": ONE}).tensors()
    assert (outputs["output"].shape, outputs["extra"].shape) == ((1, 2), (1, 1))
