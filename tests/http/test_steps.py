"""Steps and their names, run once and stored."""

import numpy as np
import pytest

import reference
from client import assert_same, safetensors_body
from samples import codes, floats


@pytest.fixture
def run_both_ways(client, model_name):
    """Runs a document with /v1/run, stored, and exported and stored again: all must agree."""

    def run(document, **inputs):
        path = f"/v1/models/{model_name}"
        once = {k: v for k, v in document.items() if k != "inputs"}
        once["tensors"] = document.get("tensors", {}) | inputs
        results = client.post("/v1/run", once, format="safetensors").tensors()
        tag = client.put(path, document).ok(201).headers["ETag"]
        for _ in range(2):
            stored = client.post(f"{path}/infer", inputs, format="safetensors").tensors()
            assert stored.keys() == results.keys()
            for name in results:
                assert_same(stored[name], results[name])
            file = client.get(path, format="safetensors").ok().body
            assert client.put(path, file).ok().headers["ETag"] == tag
        return results

    return run


def test_a_residual_block(run_both_ways, rng):
    w1, b1, w2, x = floats(rng, 9, 5), floats(rng, 9), floats(rng, 5, 9), floats(rng, 3, 5)
    steps = [
        {"op": "linear", "input": "x", "weight": "w1", "bias": "b1", "activation": "relu"},
        {"op": "linear", "weight": "w2", "output": "h"},
        {"op": "sum", "inputs": ["x", "h"]},
    ]
    document = {"tensors": {"w1": w1, "b1": b1, "w2": w2}, "steps": steps}
    results = run_both_ways(document | {"outputs": ["output", "h"]}, x=x)
    h = reference.linear(reference.linear(x, w1, b1, activation="relu"), w2)
    assert_same(results["h"], h)
    assert_same(results["output"], x + h)


def test_rebinding_changes_later_steps_only(run_both_ways):
    steps = [
        {"op": "sum", "inputs": ["x", "c"], "output": "c"},
        {"op": "sum", "inputs": ["c", "c", [100, 200]], "output": "x"},
    ]
    results = run_both_ways({"tensors": {"c": [1, 2]}, "steps": steps}, x=[10, 20])
    assert results["x"].tolist() == [122, 244]


def test_a_measurement_does_not_become_the_next_input(run_both_ways, rng):
    x = floats(rng, 2, 8)
    steps = [{"op": "relu"}, {"op": "maxabsolute"}, {"op": "prepare_data", "maxabs": "output"}]
    positive = reference.activate(x, "relu")
    expected = reference.prepare_data(positive, reference.maxabsolute(positive))
    assert_same(run_both_ways({"steps": steps}, input=x)["output"], expected)


def test_constant_steps_run_once(run_both_ways, client, model_name, rng):
    w, x = floats(rng, 6, 8), codes(rng, "int8", 2, 8)
    steps = [
        {"op": "maxabsolute", "input": "w", "output": "m"},
        {"op": "prepare_weight", "weight": "w", "maxabs": "m", "output": "w"},
        {"op": "take_weight", "weight": "w", "indices": [4, 1, 1], "output": "w"},
        {"op": "fully_connected", "input": "x", "weight": "w", "out_type": "int32"},
    ]
    result = run_both_ways({"tensors": {"w": w}, "steps": steps}, x=x)["output"]
    rows = reference.prepare_data(w, reference.maxabsolute(w))[[4, 1, 1]]
    assert_same(result, x.astype(np.int32) @ rows.T.astype(np.int32))
    description = client.get(f"/v1/models/{model_name}").json()
    assert [step["op"] for step in description["steps"]] == ["fully_connected"]
    assert description["tensors"] == [
        {"name": "w", "dtype": "int8", "shape": [3, 8], "precision": "int8"}
    ]


def test_a_model_of_constants_alone(run_both_ways, rng):
    w, x = floats(rng, 3, 4), floats(rng, 2, 4)
    steps = [{"op": "linear", "input": "x", "weight": "w"}, {"op": "relu"}]
    document = {"tensors": {"w": w, "x": x}, "steps": steps, "weight_scaling": "tensor"}
    expected = reference.linear(x, w, activation="relu", weight_scaling="tensor")
    assert_same(run_both_ways(document)["output"], expected)


def test_a_constant_output_whose_name_was_taken(run_both_ways):
    steps = [
        {"op": "relu", "input": "c", "output": "d"},
        {"op": "sum", "inputs": ["d", "d"], "output": "c"},
    ]
    assert run_both_ways({"tensors": {"c": [-1, 2]}, "steps": steps})["c"].tolist() == [0, 4]


def test_names_that_would_clash_in_a_file(run_both_ways, rng):
    w, x = floats(rng, 4, 4), floats(rng, 4, 4)
    steps = [
        {"op": "linear", "weight": "w", "scale": "w_scale", "bias": floats(rng, 4)},
        {"op": "relu", "input": "w", "output": "output2"},
        {"op": "linear", "input": "output", "weight": floats(rng, 4, 4), "output": "weight"},
        {"op": "sum", "inputs": ["weight", "w", "output2"]},
    ]
    results = run_both_ways(
        {"tensors": {"w": w, "w_scale": np.float32(2)[None]}, "steps": steps}, input=x
    )
    first = reference.linear(x, w, steps[0]["bias"], scale=2)
    second = reference.linear(first, steps[2]["weight"])
    assert_same(results["output"], second + w + reference.activate(w, "relu"))


def test_declared_inputs_may_be_any_argument(run_both_ways, rng):
    w, x = floats(rng, 6, 4), floats(rng, 2, 4)
    steps = [{"op": "linear", "weight": "w", "indices": "rows", "scale": "gain"}]
    document = {"tensors": {"w": w}, "steps": steps, "inputs": ["input", "rows", "gain"]}
    results = run_both_ways(document, input=x, rows=[5, 0], gain=3)
    assert_same(results["output"], reference.linear(x, w, scale=3, indices=[5, 0]))


def test_a_stored_convolution(run_both_ways, client, model_name, rng):
    w, head, x = floats(rng, 4, 3, 2, 2), floats(rng, 5, 4 * 3 * 3), floats(rng, 2, 3, 4, 4)
    steps = [{"op": "conv", "weight": "w"}, {"op": "fully_connected", "weight": "head"}]
    result = run_both_ways({"tensors": {"w": w, "head": head}, "steps": steps}, input=x)["output"]
    assert_same(result, reference.fully_connected(reference.conv(x, w), head))
    assert client.get(f"/v1/models/{model_name}").json()["inputs"][0]["shape"] == [-1, 3, -1, -1]


def test_intermediates_take_turns_in_memory(start_server, rng):
    client = start_server("--max-call-memory", "2M").client
    x = floats(rng, 64, 1024)
    body = safetensors_body({"input": x}, steps=[{"op": "relu"}] * 256)
    assert_same(client.post("/v1/run", body).output(), reference.activate(x, "relu"))


def test_a_file_supplies_a_sums_inputs_in_natural_order(client):
    terms = {"x10": np.float32([-1e8]), "x9": np.float32([1]), "x2": np.float32([1e8])}
    assert client.post("/v1/ops/sum", safetensors_body(terms)).output().tolist() == [0]
    assert client.post("/v1/ops/sum", np.float32([[1, 2], [10, 20]])).output().tolist() == [11, 22]


LINEAR = {"op": "linear", "weight": [[1, 2], [3, 4], [5, 6]]}
CONV = {"op": "conv", "weight": np.ones((4, 3, 1), np.float32)}


@pytest.mark.parametrize(
    ("steps", "code", "mentions"),
    [
        ([LINEAR, {"op": "rleu"}], "invalid_argument", ["step 2", "rleu"]),
        ([{"input": "x"}], "missing_argument", ["step 1", "op"]),
        (["relu"], "invalid_argument", ["step 1"]),
        ([{"op": "linear"}], "missing_argument", ["step 1 (linear)", "weight"]),
        ([LINEAR | {"biass": [1]}], "unknown_argument", ["step 1 (linear)", "biass"]),
        ([LINEAR | {"bias": "b"}], "invalid_argument", ["step 1 (linear)", "bias", "'b'"]),
        ([LINEAR | {"bias": [1]}], "shape_mismatch", ["step 1 (linear)", "bias"]),
        ([LINEAR | {"activation": "rleu"}], "invalid_argument", ["activation", "relu"]),
        ([LINEAR | {"out_type": "int8"}], "missing_argument", ["out_scale"]),
        ([LINEAR | {"weight": "other/w"}], "invalid_argument", ["MODEL/TENSOR"]),
        ([LINEAR | {"output": ["a", "b"]}], "invalid_argument", ["output"]),
        ([LINEAR, {"op": "relu"}, LINEAR], "shape_mismatch", ["step 3 (linear)", "weight"]),
        ([CONV, {"op": "relu"}, CONV], "shape_mismatch", ["step 3 (conv)"]),
        ([LINEAR, {"op": "sum", "inputs": ["input", "output"]}], "shape_mismatch", ["step 2"]),
        ([LINEAR, {"op": "top_k", "k": "output"}], "invalid_argument", ["step 2", "k", "result"]),
        ([{"op": "quantize", "dtype": "int8", "scale": 0}], "invalid_argument", ["scale"]),
        ([{"op": "relu"}] * 257, "invalid_argument", ["steps", "256"]),
    ],
)
def test_steps_are_checked_at_put(client, model_name, steps, code, mentions):
    client.put(f"/v1/models/{model_name}", {"steps": steps}).error(400, code, *mentions)


def test_a_failure_while_running_names_its_step(client):
    steps = [
        {"op": "maxabsolute", "input": "x", "output": "m"},
        {"op": "quantize", "dtype": "int8", "scale": "m"},
    ]
    reply = client.post("/v1/run", {"tensors": {"x": [0, 0]}, "steps": steps})
    reply.error(400, "invalid_argument", "step 2 (quantize)", "scale")


def test_run_has_no_inputs(client):
    client.post("/v1/run", {"steps": [{"op": "relu"}]}).error(400, "invalid_argument", "'input'")
    document = {"tensors": {"input": [1]}, "steps": [{"op": "relu"}], "outputs": ["y"]}
    client.post("/v1/run", document).error(400, "invalid_argument", "outputs", "'y'")


def test_two_labels_on_a_stored_weight_with_one_output(client, model_name, rng):
    w, x = floats(rng, 1, 5), floats(rng, 3, 5)
    client.put(f"/v1/models/{model_name}", w).ok(201)
    steps = [{"op": "linear", "weight": f"{model_name}/weight"}]
    result = client.run(steps, {"input": x}, labels=["no", "yes"])["output"]
    assert_same(result[:, 1:], reference.linear(x, w))
    assert not result[:, 0].any()


def test_bare_codes_reach_dequantize_exactly(run_both_ways, client):
    parameters = {"scale": 1, "zero_point": 2**24}
    assert client.op("dequantize", input=[2**24 + 1], **parameters).tolist() == [1]
    results = run_both_ways({"steps": [{"op": "dequantize", **parameters}]}, input=[[2**24 + 3]])
    assert results["output"].tolist() == [[3]]
    client.try_op("dequantize", input=[1.5], scale=1).error(400, "type_mismatch", "whole")


def test_an_input_may_be_flattened_by_one_step_and_not_by_the_next(run_both_ways, rng):
    whole, last, x = floats(rng, 4, 6), floats(rng, 5, 3), floats(rng, 7, 2, 3)
    steps = [
        {"op": "fully_connected", "input": "x", "weight": whole, "output": "a"},
        {"op": "linear", "input": "x", "weight": last, "output": "b"},
    ]
    results = run_both_ways({"steps": steps, "outputs": ["a", "b"]}, x=x)
    assert_same(results["a"], reference.fully_connected(x, whole))
    assert_same(results["b"], reference.linear(x, last))


def test_flattening_layers_must_agree_on_their_input(client, model_name, rng):
    path = f"/v1/models/{model_name}"
    steps = [{"op": "fully_connected", "input": "x", "weight": floats(rng, 2, k)} for k in (6, 4)]
    client.put(path, {"steps": steps}).error(400, "shape_mismatch", "step 2")
    assert client.put(path, {"steps": steps[:1]}).ok(201).json()["inputs"][0]["shape"] == [-1, 6]


def test_a_shortlist_does_not_renumber_another_head(client, model_name):
    path = f"/v1/models/{model_name}"
    steps = [LINEAR | {"input": "x", "output": name} for name in ("first", "second")]
    client.put(path, {"steps": steps, "outputs": ["first", "second"]}).ok(201)
    reply = client.post(f"{path}/infer", {"x": [[1, 1]]}, indices=[2, 1, 0], top_k=1)
    reply.error(400, "invalid_argument", "indices", "step 2", "'first'")


@pytest.mark.parametrize("k", [-1, [1, 2]])
def test_a_bad_k_is_not_blamed_on_the_layer_before(client, k):
    document = {"tensors": {"input": [[1, 1]]}, "steps": [LINEAR, {"op": "top_k", "k": k}]}
    client.post("/v1/run", document).error(400, "invalid_argument", "step 2 (top_k): k")


@pytest.mark.parametrize("typo", [{"step": [{"op": "relu"}]}, {"label": ["cat"]}])
def test_a_misspelt_setting_is_not_dropped_as_an_unused_tensor(client, model_name, typo):
    reply = client.put(f"/v1/models/{model_name}", {"w": [[1, 2]]} | typo, drop_unused=True)
    reply.error(400, "unknown_argument", *typo, "steps", "labels")


def test_a_npy_body_is_the_input_of_a_run(client, rng):
    x = floats(rng, 2, 3)
    assert_same(client.post("/v1/run", x, layers="relu").output(), reference.activate(x, "relu"))


def test_the_slices_of_a_sum_share_one_scale(client):
    stacked = np.ones((2, 2), np.int8)
    assert client.post("/v1/ops/sum", stacked, inputs_scale=3).output().tolist() == [6, 6]
    reply = client.post("/v1/ops/sum", stacked, inputs_scale=[1, 2])
    reply.error(400, "shape_mismatch", "inputs", "separate tensors")


def test_an_operator_that_finds_no_tensors_is_not_called_unknown(client, model_name):
    reply = client.put(f"/v1/models/{model_name}", {"w": [[1]]}, layers="standardize:scaler,w")
    reply.error(400, "invalid_argument", "scaler.mean, scaler.std", "of standardize")
