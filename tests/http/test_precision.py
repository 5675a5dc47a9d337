"""The precisions of a float weight: their bits, how one is chosen, and how it is stored."""

import json
from contextlib import ExitStack

import numpy as np
import pytest
import safetensors.numpy

import reference
from checkpoints import LAYERS, metadata_of, mlp, write
from client import assert_same, npy_body, safetensors_body
from daemon import Server, run_q8d, usable_isas
from differential.checks import has_merged, send_together
from differential.encodings import Message
from differential.models import PRECISIONS
from metrics import scrape
from samples import (
    EDGES,
    OUTPUTS,
    assert_close,
    assert_matches_reference,
    codes,
    floats,
    operand,
    quantized,
)

every_precision = pytest.mark.parametrize("precision", PRECISIONS)
other_precisions = pytest.mark.parametrize("precision", PRECISIONS[1:])


@pytest.fixture
def path(model_name):
    return f"/v1/models/{model_name}"


@pytest.fixture(scope="module")
def isa_clients():
    """A connection to a server for each instruction set."""
    with ExitStack() as stack:
        yield {
            isa: stack.enter_context(Server("--isa", isa, "--threads", 2)).client
            for isa in usable_isas()
        }


def infer(client, path, x, **options):
    return client.post(f"{path}/infer", x, format="safetensors", **options)


def export(client, path) -> bytes:
    return client.get(path, format="safetensors").ok().body


def precisions(client, path) -> dict[str, str]:
    tensors = client.get(path).ok().json()["tensors"]
    return {tensor["name"]: tensor["precision"] for tensor in tensors if "precision" in tensor}


def layer(tensors, name, x, precision, **options):
    weight, bias = tensors[f"{name}.weight"], tensors[f"{name}.bias"]
    return reference.linear(x, weight, bias, precision=precision, **options)


def network(tensors, x, first, second, **options):
    """What LAYERS gives, with these precisions."""
    hidden = layer(tensors, "fc1", x, first, activation="relu", **options)
    return layer(tensors, "fc2", hidden, second, **options)


def assert_is_network(client, path, tensors, first, second):
    x = floats(np.random.default_rng(0), 3, 9)
    assert precisions(client, path) == {"fc1.weight": first, "fc2.weight": second}
    assert_same(infer(client, path, x).output(), network(tensors, x, first, second))


def step(name, **arguments):
    return {"op": "linear", "weight": f"{name}.weight", "bias": f"{name}.bias", **arguments}


def network_steps(**arguments_of_the_first):
    return [step("fc1", activation="relu", **arguments_of_the_first), step("fc2")]


# ---- Arithmetic ----


@pytest.mark.parametrize("k", [1, 2, 3, 7, 100, 128, 129, 300])
def test_the_reference_rotation_keeps_the_product(rng, k):
    x, w = floats(rng, 3, k), floats(rng, 5, k)
    rotated = np.float64(reference.rotate(x)) @ reference.rotate(w, is_weight=True).T
    np.testing.assert_allclose(rotated, np.float64(x) @ w.T, atol=1e-4)


def assert_same_everywhere(isa_clients, op, tensors, **options):
    expected = getattr(reference, op)(**tensors, **options)
    body = safetensors_body(tensors)
    for isa, client in isa_clients.items():
        try:
            assert_same(client.post(f"/v1/ops/{op}", body, **options).output(), expected)
        except AssertionError as error:
            shapes = {name: tensor.shape for name, tensor in tensors.items()}
            raise AssertionError(f"{isa}: {op} of {shapes} with {options}") from error


def around(*sizes):
    return [size + side for size in sizes for side in (-1, 0, 1)]


@other_precisions
def test_every_size_on_every_instruction_set(isa_clients, rng, precision):
    shapes = [(2, 17, k) for k in around(2, 8, 16, 32, 64, 128, 256, 4096, 4224, 32768)]
    shapes += [(rows, 70, 150) for rows in around(2, 6, 12, 24, 144)]
    shapes += [(rows, n, 37) for rows in (1, 7) for n in around(2, 16, 32, 64)]
    for rows, n, k in [*shapes, (150, 130, 520)]:
        x, weight, bias = floats(rng, rows, k), floats(rng, n, k), floats(rng, n)
        for op in ["linear"] + ["fully_connected"] * (precision == "rotated"):
            tensors = {"input": x, "weight": weight, "bias": bias}
            assert_same_everywhere(isa_clients, op, tensors, precision=precision)


@other_precisions
@pytest.mark.parametrize("k", [1, 5, 150])
def test_extreme_inputs_on_every_instruction_set(isa_clients, rng, precision, k):
    x = floats(rng, 3 * len(EDGES), k)
    x[np.arange(len(x)), rng.integers(k, size=len(x))] = np.tile(EDGES, 3)
    x[: len(EDGES)] = EDGES[:, None]
    tensors = {"input": x, "weight": floats(rng, 19, k)}
    for options in ({}, {"activation": "relu", "scale": -0.5}, OUTPUTS["int8"], OUTPUTS["uint8"]):
        assert_same_everywhere(isa_clients, "linear", tensors, precision=precision, **options)


def test_float32_rounds_each_multiply_add_once(isa_clients):
    """In float64 the last sum would round to a tie, and from there to the even side."""
    x, weight = np.float32([[1 + 2**-23, 1 + 2**-23]]), np.float32([[1, 2**-24 - 2**-47]])
    assert reference.linear(x, weight, precision="float32") == np.float32(1 + 2**-23)
    tensors = {"input": x, "weight": weight}
    assert_same_everywhere(isa_clients, "linear", tensors, precision="float32")


@other_precisions
@pytest.mark.parametrize("kind", ["float32", "int8", "uint8/tensor", "int8/row"])
@pytest.mark.parametrize("op", ["linear", "fully_connected"])
def test_arguments_of_the_operators(client, rng, op, kind, precision):
    arguments = {"input": operand(rng, kind, 4, 3, 11), "precision": precision}
    arguments["weight"] = floats(rng, 9, 11 if op == "linear" else 33)
    for options in (
        {"bias": np.int32(codes(rng, "int8", 9))},
        {"input_scaling": "tensor", "scale": 0.3},
        {"input_scaling": "row", "activation": "relu"},
        {"indices": [8, 0, 8], "bias": floats(rng, 9)},
        OUTPUTS["int8"],
        OUTPUTS["uint8"],
    ):
        assert_matches_reference(client, op, **arguments, **options)


def test_rotated_int32_sums_come_with_their_scales(client, rng):
    arguments = {"input": floats(rng, 3, 40), "weight": floats(rng, 5, 40), "precision": "rotated"}
    reply = client.try_op("linear", **arguments, out_type="int32").tensors()
    assert_same(reply["output"], reference.linear(**arguments, out_type="int32"))
    real = reply["output"] * reply["input_scale"].reshape(-1, 1) * reply["weight_scale"].ravel()
    assert_close(reference.linear(**arguments), real)


# ---- Choosing a precision ----


@every_precision
@pytest.mark.parametrize("place", ["query", "body"])
def test_the_setting_reaches_every_layer(client, path, rng, precision, place):
    tensors, x = mlp(rng), floats(rng, 3, 9)
    setting = {"precision": precision}
    query, members = (setting, {}) if place == "query" else ({}, setting)
    client.put(path, tensors | members, layers=LAYERS, **query).ok(201)
    assert_is_network(client, path, tensors, precision, precision)
    document = {"tensors": tensors | {"input": x}, "steps": network_steps()} | members
    output = client.post("/v1/run", document, **query).output()
    assert_same(output, network(tensors, x, precision, precision))


@every_precision
@pytest.mark.parametrize("named", PRECISIONS)
def test_a_step_overrides_the_setting(client, path, rng, precision, named):
    tensors = mlp(rng)
    body = safetensors_body(tensors, steps=network_steps(precision=named))
    client.put(path, body, precision=precision).ok(201)
    assert_is_network(client, path, tensors, named, precision)
    client.put(path, export(client, path)).ok()
    assert_is_network(client, path, tensors, named, precision)


def test_one_weight_can_have_every_precision(client, path, rng):
    weight, x = floats(rng, 5, 20), floats(rng, 3, 20)
    common = {"op": "linear", "input": "input", "weight": "w"}
    steps = [common | {"precision": name, "output": name} for name in PRECISIONS]
    client.put(path, {"tensors": {"w": weight}, "steps": steps, "outputs": PRECISIONS}).ok(201)
    client.put(path, export(client, path)).ok()
    assert sorted(precisions(client, path).values()) == sorted(PRECISIONS)
    outputs = infer(client, path, x).tensors()
    for name in PRECISIONS:
        assert_same(outputs[name], reference.linear(x, weight, precision=name))


@other_precisions
def test_codes_and_convolutions_stay_int8(client, path, rng, precision):
    tensors = {"f": floats(rng, 3, 2, 3), "q": quantized(rng, "int8", 6, 4), "w": floats(rng, 5, 6)}
    steps = [{"op": op, "weight": w} for op, w in zip(("conv", "linear", "linear"), tensors)]
    client.put(path, {"tensors": tensors, "steps": steps}, precision=precision).ok(201)
    assert precisions(client, path) == {"f": "int8", "q": "int8", "w": precision}
    x = floats(rng, 2, 2, 6)
    hidden = reference.linear(reference.conv(x, tensors["f"]), tensors["q"])
    expected = reference.linear(hidden, tensors["w"], precision=precision)
    assert_same(infer(client, path, x).output(), expected)


@every_precision
def test_a_set_of_weights_lends_them_in_their_precision(client, path, model_name, rng, precision):
    tensors, x = mlp(rng) | {"codes": codes(rng, "int8", 4, 9)}, floats(rng, 3, 9)
    client.put(path, safetensors_body(tensors), precision=precision).ok(201)
    client.put(path, export(client, path)).ok()
    wanted = {"fc1.weight": precision, "fc2.weight": precision, "codes": "int8"}
    assert precisions(client, path) == wanted
    stored = {name: f"{model_name}/fc1.{name}" for name in ("weight", "bias")}
    expected = layer(tensors, "fc1", x, precision)
    assert_same(client.op("linear", input=x, **stored), expected)
    assert_same(client.op("linear", input=x, **stored, precision=precision), expected)
    assert_same(client.run([{"op": "linear", **stored}], {"input": x})["output"], expected)


@every_precision
def test_a_stored_float32_weight_is_still_floats(client, path, model_name, rng, precision):
    weight, x, name = floats(rng, 19, 20), floats(rng, 3, 20), f"{model_name}/weight"
    client.put(path, weight, precision="float32").ok(201)
    assert_same(client.op("relu", input=name), reference.activate(weight, "relu"))
    output = client.op("linear", input=x, weight=name, precision=precision)
    assert_same(output, reference.linear(x, weight, precision=precision))


CODE_MAKERS = {
    "prepare_weight": [{"op": "prepare_weight", "weight": "w", "maxabs": 4}],
    "prepare_data": [{"op": "prepare_data", "input": "w", "maxabs": 4}],
    "quantize": [{"op": "quantize", "input": "w", "dtype": "int8", "scale": 0.03}],
    "sum": [{"op": "sum", "inputs": ["w"], "out_type": "int8", "out_scale": 0.03}],
    "take_weight": [{"op": "take_weight", "weight": "w", "indices": [1, 0], "precision": "int8"}],
    "moved": [
        {"op": "prepare_weight", "weight": "w", "maxabs": 4},
        {"op": "nchw_to_nhwc"},
    ],
}


@other_precisions
@pytest.mark.parametrize("maker", CODE_MAKERS)
@pytest.mark.parametrize("is_constant", [True, False])
def test_the_setting_passes_over_computed_codes(client, path, rng, precision, maker, is_constant):
    first, x, w = floats(rng, 6, 9), floats(rng, 3, 9), {"w": floats(rng, 2, 6, 6)}
    *making, last = CODE_MAKERS[maker]
    making.append(last | {"output": "codes"})
    second = {"op": "linear", "input": "h", "weight": "codes"}
    steps = [{"op": "linear", "input": "x", "weight": "first", "output": "h"}, *making]
    held, sent = (w, {"x": x}) if is_constant else ({}, w | {"x": x})
    document = {"tensors": held | {"first": first}, "inputs": list(sent)}
    client.put(path, document | {"steps": [*steps, second]}, precision=precision).ok(201)
    hidden = reference.linear(x, first, precision=precision)
    expected = client.run([*making, second], w | {"h": hidden})["output"]
    assert_same(infer(client, path, safetensors_body(sent)).output(), expected)
    reply = client.put(path, document | {"steps": [*steps, second | {"precision": precision}]})
    reply.error(400, "invalid_argument", "already quantized", "indices")


def taking_steps(weight, take=None, **arguments_of_the_layer):
    return [
        {"op": "take_weight", "weight": weight, "indices": "i", "output": "rows"} | (take or {}),
        {"op": "linear", "input": "x", "weight": "rows", **arguments_of_the_layer},
    ]


@pytest.mark.parametrize("named", [None, *PRECISIONS])
@pytest.mark.parametrize("place", ["setting", "step"])
@pytest.mark.parametrize("is_constant", [True, False])
def test_take_weight_keeps_float32(client, path, rng, named, place, is_constant):
    weight, x, i = floats(rng, 19, 20), floats(rng, 3, 20), np.int32([18, 0, 18])
    chosen = {"precision": "float32"}
    take, query = (None, chosen) if place == "setting" else (chosen, {})
    steps = taking_steps("w", take, **({"precision": named} if named else {}))
    held, sent = ({"i": i}, {"x": x}) if is_constant else ({}, {"x": x, "i": i})
    document = {"tensors": held | {"w": weight}, "inputs": list(sent), "steps": steps}
    client.put(path, document, **query).ok(201)
    file = export(client, path)
    expected = reference.linear(x, weight, indices=i, precision=named or "float32")
    assert_same(infer(client, path, safetensors_body(sent)).output(), expected)
    client.put(path, file).ok()
    assert_same(infer(client, path, safetensors_body(sent)).output(), expected)
    assert export(client, path) == file


def test_take_weight_follows_a_stored_float32_weight(client, path, model_name, rng):
    weight, x, i = floats(rng, 19, 20), floats(rng, 3, 20), np.int32([18, 0, 18])
    client.put(path, weight, precision="float32").ok(201)
    assert_same(client.op("take_weight", weight=f"{model_name}/weight", indices=i), weight[i])
    output = client.run(taking_steps(f"{model_name}/weight"), {"x": x, "i": i})["output"]
    assert_same(output, reference.linear(x, weight, indices=i, precision="float32"))


def test_a_tied_float32_table_is_stored_once(client, path, rng):
    weight, i = floats(rng, 19, 20), np.int32([18, 0])
    steps = [{"op": "take_weight", "weight": "w", "indices": "i"}, {"op": "linear", "weight": "w"}]
    document = {"tensors": {"w": weight}, "inputs": ["i"], "steps": steps}
    client.put(path, document, precision="float32").ok(201)
    assert precisions(client, path) == {"w": "float32"}
    expected = reference.linear(weight[i], weight, precision="float32")
    assert_same(infer(client, path, i).output(), expected)


@other_precisions
def test_an_integer_bias_is_real_beside_a_stored_weight(client, path, model_name, rng, precision):
    weight = floats(rng, 5, 20)
    arguments = {"input": codes(rng, "int8", 3, 20), "bias": np.int32([3, -2, 0, 7, 100])}
    client.put(path, weight, precision=precision).ok(201)
    expected = reference.linear(**arguments, weight=weight, precision=precision)
    assert_same(client.op("linear", **arguments, weight=f"{model_name}/weight"), expected)


def test_a_tensor_may_be_named_precision(client):
    document = {"precision": [[-1, 2]], "steps": [{"op": "relu", "input": "precision"}]}
    assert client.post("/v1/run", document).output().tolist() == [[0, 2]]


@other_precisions
def test_the_flag_is_only_for_checkpoints(client, start_server, path, tmp_path, rng, precision):
    tensors, models = mlp(rng), tmp_path / "models"
    checkpoint = safetensors_body(tensors, steps=network_steps())
    document = {name: t.tolist() for name, t in tensors.items()} | {"steps": network_steps()}
    client.put(path, checkpoint).ok(201)
    write(models / "checkpoint.safetensors", checkpoint)
    write(models / "document.json", document)
    write(models / "stated.json", document | {"precision": "int8"})
    write(models / "step.json", document | {"steps": network_steps(precision="int8")})
    write(models / "file.safetensors", export(client, path))
    write(models / "codes.npy", npy_body(codes(rng, "int8", 4, 9)))
    write(models / "folder/model.safetensors", {"weight": floats(rng, 4, 9)})
    write(tmp_path / "state/kept.safetensors", export(client, path))
    flags = ("--models", models, "--state-dir", tmp_path / "state", "--precision", precision)
    served = start_server(*flags).client
    served.put("/v1/models/upload", checkpoint).ok(201)
    for name in ("checkpoint", "document"):
        assert_is_network(served, f"/v1/models/{name}", tensors, precision, precision)
    for name in ("stated", "file", "kept", "upload"):
        assert_is_network(served, f"/v1/models/{name}", tensors, "int8", "int8")
    assert_is_network(served, "/v1/models/step", tensors, "int8", precision)
    assert precisions(served, "/v1/models/codes") == {"weight": "int8"}
    assert precisions(served, "/v1/models/folder") == {"weight": precision}
    arguments = {"input": floats(rng, 3, 9), "weight": tensors["fc1.weight"]}
    assert_matches_reference(served, "linear", **arguments)


# ---- Refusals ----


def test_an_unknown_precision_is_refused(client, path, rng):
    weight = floats(rng, 2, 3)
    for reply in (
        client.put(path, weight, precision="float16"),
        client.try_op("linear", input=weight, weight=weight, precision="float16"),
    ):
        reply.error(400, "invalid_argument", "precision", *PRECISIONS)
    result = run_q8d("serve", "--port", 0, "--precision", "float16")
    assert result.returncode == 2 and "rotated" in result.stderr


def test_only_layers_take_a_precision(client, path, rng):
    x = floats(rng, 1, 2, 3)
    reply = client.try_op("conv", input=x, weight=x, precision="float32")
    reply.error(400, "unknown_argument", "precision")
    client.put(path, x[0]).ok(201)
    infer(client, path, x, precision="float32").error(400, "unknown_argument", "precision")


@other_precisions
def test_a_setting_that_applies_to_nothing_is_refused(client, path, rng, precision):
    weight, x = codes(rng, "int8", 4, 9), floats(rng, 3, 9)
    named = [{"op": "linear", "weight": "w", "precision": "int8"}]
    for reply, cause in (
        (client.put(path, weight, precision=precision), "already quantized"),
        (client.put(path, {"a": weight, "b": weight}, precision=precision), "already quantized"),
        (client.put(path, {"a": x[0], "c": x[1]}, precision=precision), "no tensor is a float"),
        (client.put(path, {"w": x, "steps": named}, precision=precision), "names another"),
        (
            client.post("/v1/run", {"w": x, "input": x, "steps": named}, precision=precision),
            "names another",
        ),
    ):
        reply.error(400, "invalid_argument", "precision", "apply to nothing", cause)
    client.put(path, weight, precision="int8").ok(201)


@other_precisions
def test_a_setting_for_a_model_without_layers_is_refused(client, path, rng, precision):
    document = {"tensors": {"w": floats(rng, 3, 2, 3)}, "steps": [{"op": "conv", "weight": "w"}]}
    client.put(path, document, precision=precision).error(400, "invalid_argument", "no step is")


def test_take_weight_cannot_be_rotated(client, path, rng):
    document = {"w": floats(rng, 4, 9), "inputs": ["x", "i"], "steps": taking_steps("w")}
    reply = client.put(path, document, precision="rotated")
    reply.error(400, "invalid_argument", "apply to nothing", "take_weight", "indices")


@pytest.mark.parametrize("precision", ["int8", "rotated"])
def test_a_file_names_its_precisions(client, path, rng, precision):
    client.put(path, mlp(rng), layers=LAYERS, precision="float32").ok(201)
    reply = client.put(path, export(client, path), precision=precision)
    reply.error(400, "invalid_argument", "a model file names", "layers=")


@pytest.mark.parametrize("stored", ["int8", "rotated"])
def test_codes_cannot_change_their_precision(client, path, model_name, rng, stored):
    x = floats(rng, 3, 9)
    client.put(path, floats(rng, 4, 9), precision=stored).ok(201)
    file = export(client, path)
    for precision in set(PRECISIONS) - {stored}:
        steps = json.dumps([{"op": "linear", "weight": "weight", "precision": precision}])
        for reply in (
            client.try_op("linear", input=x, weight=f"{model_name}/weight", precision=precision),
            client.put(path, file, steps=steps),
            client.put(path, file, precision=precision),
        ):
            reply.error(400, "invalid_argument", "precision", "already quantized")
    client.put(path, file, precision=stored).ok()
    assert export(client, path) == file


def test_float32_has_no_int32_result(client, path, rng):
    x, steps = floats(rng, 3, 9), [{"op": "linear", "weight": "w", "out_type": "int32"}]
    client.put(path, x, precision="float32").ok(201)
    for reply in (
        infer(client, path, x, out_type="int32"),
        client.try_op("linear", input=x, weight=x, precision="float32", out_type="int32"),
        client.put(path, {"tensors": {"w": x}, "steps": steps}, precision="float32"),
    ):
        reply.error(400, "invalid_argument", "int32", "float32")


@every_precision
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_weight_that_is_not_finite_is_refused(client, path, rng, precision, value):
    weight = floats(rng, 20, 150)
    weight[-1, -1] = value
    client.put(path, weight, precision=precision).error(400, "invalid_argument", "weight")


@every_precision
def test_rows_without_values_count_against_the_limits(client, path, precision):
    weight = {"dtype": "float32", "shape": [30_000_000_000, 0], "data": []}
    for reply in (
        client.put(path, {"weight": weight}, precision=precision),
        client.try_op("linear", input=np.float32([[]]), weight=weight, precision=precision),
    ):
        reply.error(413, "too_large")


def test_a_forgotten_layout_is_suggested(client, path, rng):
    client.put(path, floats(rng, 13, 33)).ok(201)
    infer(client, path, floats(rng, 1, 13)).error(400, "shape_mismatch", "weight_layout")
    reply = infer(client, path, floats(rng, 1, 12))
    assert reply.status == 400 and b"weight_layout" not in reply.body


def test_rotated_codes_are_only_a_weight(client, path, model_name, rng):
    x, name = floats(rng, 4, 4), f"{model_name}/weight"
    client.put(path, x, precision="rotated").ok(201)
    file = export(client, path)
    bare = safetensors.numpy.load(file)
    as_input = {key.replace("weight", "input"): tensor for key, tensor in bare.items()}
    for reply in (
        client.try_op("dequantize", input=name),
        client.try_op("relu", input=name),
        client.try_op("sum", inputs=[x, name]),
        client.try_op("linear", input=name, weight=x),
        client.try_op("prepare_weight", weight=name),
        client.try_op("take_weight", weight=name, indices=[0]),
        client.post(f"{path}/infer", safetensors_body(as_input)),
        client.put(path, file, steps=json.dumps([{"op": "sum", "inputs": ["input", "weight"]}])),
        client.put(path, safetensors_body(bare), layers="linear", outputs="output,weight"),
    ):
        reply.error(400, "type_mismatch", "rotated codes")
    reply = client.put(path, safetensors_body(bare), weight_layout="in_out")
    reply.error(400, "invalid_argument", "rotated", "out_in")
    both = safetensors_body(bare | {"weight_scale": np.float32(1)})
    client.put(path, both).error(400, "invalid_argument", "two scales")


# ---- With the other features ----


@every_precision
def test_options_of_infer(client, path, rng, precision):
    tensors, x = mlp(rng, (150, 70)), floats(rng, 5, 150)
    client.put(path, safetensors_body(tensors), precision=precision).ok(201)
    picked = np.int32([69, 0, 33, 16, 0])
    for options in ({"indices": picked}, OUTPUTS["int8"], OUTPUTS["uint8"] | {"indices": picked}):
        expected = layer(tensors, "fc1", x, precision, **options)
        assert_same(infer(client, path, x, **options).output(), expected)
    values, indices = reference.top_k(layer(tensors, "fc1", x, precision), 3)
    reply = infer(client, path, x, top_k=3).tensors()
    assert_same(reply["values"], values)
    assert_same(reply["indices"], indices)


@every_precision
@pytest.mark.parametrize("last", ["softmax", "sigmoid"])
def test_two_classes(client, path, rng, precision, last):
    tensors, x = mlp(rng, (20, 1)), floats(rng, 5, 20)
    settings = {"layers": f"fc1,{last}", "labels": "no,yes", "precision": precision}
    assert client.put(path, tensors, **settings).ok(201).json()["warnings"] == []
    assert client.put(path, export(client, path)).ok().json()["warnings"] == []
    p = reference.SMOOTH["sigmoid"](layer(tensors, "fc1", x, precision))
    assert_close(infer(client, path, x).output(), np.hstack([1 - p, p]))


@every_precision
@pytest.mark.parametrize("layout", ["out_in", "in_out"])
@pytest.mark.parametrize("scaling", ["output", "tensor"])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_layout_and_scaling_of_weights(client, path, rng, precision, layout, scaling, dtype):
    tensors = {name: t.astype(dtype) for name, t in mlp(rng, (4300, 19, 4)).items()}
    sent = {name: t.T if layout == "in_out" else t for name, t in tensors.items()}
    settings = {"precision": precision, "weight_layout": layout, "weight_scaling": scaling}
    client.put(path, safetensors_body(sent), layers=LAYERS, **settings).ok(201)
    x, per = floats(rng, 2, 4300), "row" if scaling == "output" else "tensor"
    expected = network(tensors, x, precision, precision, weight_scaling=per)
    assert_same(infer(client, path, x).output(), expected)


@every_precision
def test_merged_requests_get_their_own_results(start_server, rng, precision):
    server, tensors = start_server("--threads", 1), mlp(rng)
    server.client.put("/v1/models/m", tensors, layers=LAYERS, precision=precision).ok(201)
    inputs = [floats(rng, rows, 9) * rows for rows in (1, 2, 3, 1, 7, 1, 4, 2)]
    messages = [Message("/v1/models/m/infer", npy_body(x)) for x in inputs]
    for _ in range(5):
        for x, reply in zip(inputs, send_together(server, messages)):
            assert_same(reply.output(), network(tensors, x, precision, precision))
    assert has_merged(server.client)


@pytest.mark.parametrize("shape", [(0, 150), (1, 150), (30, 150), (2, 3, 150)])
def test_layers_that_read_one_input(client, path, rng, shape):
    """Some can share the input's codes, and between them are others that cannot."""
    variants = [{}, {"input_scaling": "tensor"}, {"precision": "int8"}, {"activation": "relu"}]
    variants += [{"precision": "float32"}, {"indices": [2, 0]}, {}]
    variants = {f"y{i}": {"precision": "rotated"} | v for i, v in enumerate(variants)}
    weights = {f"{name}.w": floats(rng, 3 + 11 * i, 150) for i, name in enumerate(variants)}
    steps = [
        {"op": "linear", "input": "input", "weight": f"{name}.w", "output": name, **variant}
        for name, variant in variants.items()
    ]
    client.put(path, safetensors_body(weights, steps=steps, outputs=list(variants))).ok(201)
    x = floats(rng, *shape)
    outputs = infer(client, path, x).tensors()
    for name, variant in variants.items():
        assert_same(outputs[name], reference.linear(x, weights[f"{name}.w"], **variant))


def test_a_float32_multiply_add_is_four_times_the_work(start_server, rng):
    client = start_server("--max-call-work", 1_000_000).client
    for precision, rows in zip(PRECISIONS, (25, 25, 6)):
        path = f"/v1/models/{precision}"
        client.put(path, floats(rng, 200, 200), precision=precision).ok(201)
        infer(client, path, floats(rng, rows - 1, 200)).ok()
        reply = infer(client, path, floats(rng, rows + 1, 200))
        reply.error(413, "too_large", "--max-call-work")


@every_precision
@pytest.mark.parametrize("layers", [1, 3])
def test_rows_that_are_not_finite_count_where_they_are_quantized(client, rng, precision, layers):
    """Rotated layers share the codes of their input, so they count its rows only once."""
    x = floats(rng, 5, 20)
    x[1, 3], x[4, 19] = np.nan, np.inf
    names = [f"y{i}" for i in range(layers)]
    steps = [{"op": "linear", "input": "x", "weight": "w", "output": name} for name in names]
    before = scrape(client)["q8d_nonfinite_rows_total"]
    client.run(steps, {"x": x, "w": floats(rng, 4, 20)}, outputs=names, precision=precision)
    counted = scrape(client)["q8d_nonfinite_rows_total"] - before
    assert counted == {"int8": 2 * layers, "rotated": 2, "float32": 0}[precision]


# ---- Files ----


def test_naming_int8_changes_no_file(client, path, rng):
    tensors = mlp(rng)
    client.put(path, safetensors_body(tensors, steps=network_steps())).ok(201)
    file = export(client, path)
    assert metadata_of(file)["q8d_format"] == "1" and b"precision" not in file
    body = safetensors_body(tensors, steps=network_steps(precision="int8"))
    for query in ({}, {"precision": "int8"}):
        client.put(path, body, **query).ok()
        assert export(client, path) == file


@other_precisions
@pytest.mark.parametrize("query", [{"layers": LAYERS}, {}], ids=["model", "set of weights"])
def test_what_a_file_holds(client, path, rng, precision, query):
    tensors = mlp(rng)
    client.put(path, tensors, precision=precision, **query).ok(201)
    file = export(client, path)
    assert metadata_of(file)["q8d_format"] == "2"
    expected = dict(tensors)
    for name in ("fc1.weight", "fc2.weight") if precision == "rotated" else ():
        weight = reference.prepare(reference.rotate(tensors[name], is_weight=True), per_row=True)
        expected |= {name: weight.data, f"{name}_q8d_rotated_scale": weight.scale[:, None]}
    stored = safetensors.numpy.load(file)
    assert stored.keys() == expected.keys()
    for name, tensor in expected.items():
        assert_same(stored[name], tensor)
    client.put(path, file).ok()
    assert export(client, path) == file


@other_precisions
@pytest.mark.parametrize("query", [{"layers": LAYERS}, {}], ids=["model", "set of weights"])
def test_a_file_that_claims_format_1_is_refused(client, path, rng, precision, query):
    client.put(path, mlp(rng), precision=precision, **query).ok(201)
    edited = export(client, path).replace(b'"q8d_format":"2"', b'"q8d_format":"1"')
    assert metadata_of(edited)["q8d_format"] == "1"
    client.put(path, edited).error(400, "corrupt_model", "q8d_format 1", "needs 2")


def test_a_set_in_format_1_may_hold_other_floats(client, path, rng):
    shapes = {"w": (4, 9), "w_scale": (4, 1), "bias": (1, 4), "filter": (2, 3, 4), "none": (0, 3)}
    client.put(path, {name: floats(rng, *shape) for name, shape in shapes.items()}).ok(201)
    file = export(client, path)
    assert metadata_of(file)["q8d_format"] == "1"
    client.put(path, file).ok()
    assert export(client, path) == file


@every_precision
def test_a_file_with_other_layers_keeps_its_precision(client, path, rng, precision):
    tensors, x = mlp(rng), floats(rng, 3, 9)
    client.put(path, tensors, layers=LAYERS, precision=precision).ok(201)
    client.put(path, export(client, path), layers="fc1,fc2").ok()
    expected = layer(tensors, "fc2", layer(tensors, "fc1", x, precision), precision)
    assert_same(infer(client, path, x).output(), expected)


@every_precision
def test_the_floats_of_a_file_can_be_given_another_precision(client, path, rng, precision):
    tensors = mlp(rng)
    client.put(path, tensors, layers=LAYERS, precision="float32").ok(201)
    client.put(path, export(client, path), layers=LAYERS, precision=precision).ok()
    assert_is_network(client, path, tensors, precision, precision)


@every_precision
def test_a_file_without_its_metadata(client, path, rng, precision):
    """Rotated codes are known by their scale's name. Floats are then those of any checkpoint."""
    tensors = mlp(rng)
    client.put(path, tensors, layers=LAYERS, precision=precision).ok(201)
    file = export(client, path)
    stored = safetensors.numpy.load(file)
    client.put(path, safetensors_body(stored, steps=metadata_of(file)["steps"])).ok()
    assert_is_network(client, path, tensors, precision, precision)
    client.put(path, safetensors_body(stored), layers=LAYERS).ok()
    remaining = "int8" if precision == "float32" else precision
    assert_is_network(client, path, tensors, remaining, remaining)


def test_precisions_outlast_a_restart(tmp_path, rng):
    tensors = mlp(rng)
    with Server("--state-dir", tmp_path) as server:
        for name in PRECISIONS:
            server.client.put(f"/v1/models/{name}", tensors, layers=LAYERS, precision=name).ok(201)
            server.client.put(f"/v1/models/{name}-set", tensors, precision=name).ok(201)
        listing = server.client.get("/v1/models").json()
    for flags in (("--state-dir", tmp_path), ("--models", tmp_path, "--precision", "rotated")):
        with Server(*flags) as server:
            assert server.client.get("/v1/models").json() == listing
            for name in PRECISIONS:
                assert_is_network(server.client, f"/v1/models/{name}", tensors, name, name)
