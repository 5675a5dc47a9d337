"""Arithmetic, functions of one value, and batch_norm."""

import math

import numpy as np
import pytest

import reference
from client import assert_same, safetensors_body
from samples import EDGES, assert_close, assert_matches_reference, floats, quantized

ARITHMETIC = ["add", "subtract", "multiply", "divide"]
EXACT = {
    "exp": np.exp,
    "log": np.log,
    "erf": np.vectorize(math.erf),
    "softplus": lambda x: np.logaddexp(x, 0),
    "elu": lambda x: np.where(x < 0, np.expm1(x), x),
}


def any_floats(rng):
    any_bits = rng.integers(0, 2**32, 50_000, np.uint32).view(np.float32)
    return np.concatenate(
        [EDGES, any_bits, np.float32(rng.normal(0, [[1], [40]], (2, 25_000))).flat]
    )


@pytest.mark.parametrize("op", [*EXACT, "abs", "sqrt", "silu", "leaky_relu", "clip"])
def test_functions_have_the_bits_of_their_definition(client, rng, op):
    x = any_floats(rng)
    assert_same(client.post(f"/v1/ops/{op}", x).output(), reference.FUNCTIONS[op](x))


@pytest.mark.parametrize("op", EXACT)
def test_functions_are_close_to_float64(client, rng, op):
    x = any_floats(rng)
    with np.errstate(all="ignore"):
        exact = EXACT[op](np.float64(x))
        exact = np.where(np.isinf(np.float32(exact)), np.float32(exact), exact)
    np.testing.assert_allclose(client.post(f"/v1/ops/{op}", x).output(), exact, 5e-7, 2.0**-147)


@pytest.mark.parametrize("op", ARITHMETIC)
def test_arithmetic_on_every_pair_of_edges(client, op):
    assert_matches_reference(client, op, input=EDGES[:, None], other=EDGES)


def test_any_two_shapes_broadcast_as_in_numpy(client, rng):
    for _ in range(150):
        lengths = rng.choice([0, 1, 2, 3, 19], rng.integers(0, 5), p=[0.04, 0.16, 0.3, 0.3, 0.2])
        shapes = [np.where(rng.random(len(lengths)) < 0.3, 1, lengths) for _ in range(2)]
        a, b = (floats(rng, *shape[rng.integers(2) * rng.integers(3) :]) for shape in shapes)
        assert_matches_reference(client, "subtract", input=a, other=b)


def test_arithmetic_dequantizes_both_operands(client, rng):
    a, b = quantized(rng, "uint8", 3, 5000, axis=0), quantized(rng, "int8", 5000)
    assert_matches_reference(client, "multiply", input=a, other=b)


@pytest.mark.parametrize("shape", [(19,), (3, 19), (2, 3, 1), (0, 19), (2, 2500)])
def test_parameters_are_one_value_or_one_for_each_column(client, rng, shape):
    x, (a, b) = rng.choice([*EDGES, *floats(rng, 20)], shape), floats(rng, 2, shape[-1])
    for op, arguments in [
        ("leaky_relu", {"slope": 0.2}),
        ("leaky_relu", {"slope": a}),
        ("elu", {"alpha": 1.7}),
        ("clip", {"min": 0}),
        ("clip", {"max": a}),
        ("clip", {"min": a, "max": b}),
        ("clip", {"min": -np.inf, "max": np.nan}),
        ("impute", {"value": a}),
        ("impute", {"value": 7, "missing": 0}),
        ("impute", {"value": a, "missing": np.nan}),
    ]:
        assert_matches_reference(client, op, input=x, **arguments)


@pytest.mark.parametrize("shape", [(1,), (7,), (2, 3, 33), (2, 1000)])
@pytest.mark.parametrize("spread", [1e-30, 1, 30, 1e30])
def test_log_softmax(client, rng, shape, spread):
    x = floats(rng, *shape) * np.float32(spread)
    d = np.float64(x) - x.max(-1, keepdims=True)
    exact = d - np.log(np.exp(d).sum(-1, keepdims=True))
    assert_close(assert_matches_reference(client, "log_softmax", input=x), exact)


def test_log_softmax_of_edges(client, rng):
    assert_matches_reference(client, "log_softmax", input=rng.choice(EDGES, (300, 3)))


@pytest.mark.parametrize("shape", [(5, 19), (1, 1), (2, 3, 33), (2, 3, 4, 5), (0, 3), (2, 3, 0)])
def test_batch_norm(client, rng, shape):
    x, (mean, root, weight, bias) = floats(rng, *shape), floats(rng, 4, shape[1])
    given = {"input": x, "running_mean": mean, "running_var": root**2}
    for more in ({}, {"weight": weight}, {"weight": weight, "bias": bias, "epsilon": 0.1}):
        assert_matches_reference(client, "batch_norm", **given, **more)


@pytest.mark.parametrize("activation", ["silu", "leaky_relu"])
def test_a_fused_activation_equals_the_operator(client, rng, activation):
    layer = {"input": floats(rng, 5, 70), "weight": floats(rng, 33, 70)}
    for op, arguments in [
        *(("linear", layer | {"precision": name}) for name in ("int8", "rotated", "float32")),
        ("conv", {"input": floats(rng, 2, 3, 9), "weight": floats(rng, 4, 3, 2)}),
        ("sum", {"inputs": list(floats(rng, 2, 70))}),
    ]:
        apart = client.op(activation, input=client.op(op, **arguments))
        assert_same(client.op(op, **arguments, activation=activation), apart)


@pytest.mark.parametrize(
    ("op", "arguments", "mention"),
    [
        ("add", {"other": [1, 2]}, "other: has shape [2], but input has shape [2, 3]"),
        ("leaky_relu", {"slope": [1, 2]}, "slope: has shape [2]"),
        ("clip", {"max": [[1], [2], [3]]}, "max: has shape [3, 1]"),
        ("batch_norm", {"running_mean": [0], "running_var": [1]}, "each of the 3 channels"),
        ("batch_norm", {"input": [1], "running_mean": [0], "running_var": [1]}, "[rows, channels"),
    ],
)
def test_shapes_that_do_not_fit_are_refused(client, op, arguments, mention):
    reply = client.try_op(op, **{"input": np.ones((2, 3), np.float32)} | arguments)
    reply.error(400, "shape_mismatch", mention)


def test_layers_read_the_names_of_pytorch(client, model_name, rng):
    weight, x = floats(rng, 5, 4), floats(rng, 3, 4)
    mean, root, scale, slope = floats(rng, 4, 5)
    norm = {"running_mean": mean, "running_var": root**2, "weight": scale, "epsilon": np.float32(1)}
    tensors = {f"bn.{name}": tensor for name, tensor in norm.items()}
    tensors |= {"bn.num_batches_tracked": np.int64(2**40), "act.weight": slope}
    tensors |= {"exp.weight": weight, "heat.other": np.float32(3)}  # this exp is a layer
    layers = "exp,batch_norm:bn,leaky_relu:act,silu,divide:heat,log_softmax"
    path = f"/v1/models/{model_name}"
    assert (
        client.put(path, safetensors_body(tensors), layers=layers).ok(201).json()["warnings"] == []
    )

    run = reference.FUNCTIONS
    y = run["leaky_relu"](run["batch_norm"](reference.linear(x, weight), **norm), slope=slope)
    y = run["log_softmax"](run["divide"](run["silu"](y), other=3))
    assert_same(client.post(f"{path}/infer", x).output(), y)


def test_a_shortlist_is_not_spread_over_the_columns_of_a_constant(client, model_name):
    path = f"/v1/models/{model_name}"
    steps = [{"op": "linear", "weight": [[1.5], [2.5]]}, {"op": "add", "other": [1, 2]}]
    client.put(path, {"steps": steps}).ok(201)
    reply = client.post(f"{path}/infer", {"input": [[1]]}, indices="1")
    reply.error(400, "invalid_argument", "needs them all")
