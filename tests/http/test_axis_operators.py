"""The operators that move, join or drop axes, and what a model infers through them."""

import itertools

import numpy as np
import pytest

import reference
from client import assert_same
from samples import EDGES, assert_matches_reference, codes, floats, operand, quantized

SHAPES = [(1,), (70,), (3, 1), (5, 33), (19, 3, 40), (2, 1, 3, 4), (0, 3), (2, 0, 3)]
TYPES = ["float32", "int8", "int32"]


def each_axis():
    return [(shape, axis) for shape in SHAPES for axis in range(-1, len(shape))]


@pytest.mark.parametrize("mode", reference.REDUCTIONS)
def test_reduce(client, rng, mode):
    for shape, axis in each_axis():
        spread = np.float32(10) ** rng.integers(0, 20, shape, np.int8)  # so that the order shows
        for x, keeps in ((floats(rng, *shape) * spread, False), (rng.choice(EDGES, shape), True)):
            assert_matches_reference(
                client, "reduce", input=x, mode=mode, axis=axis, keep_axis=keeps
            )


@pytest.mark.parametrize("kinds", [TYPES[:1], ["int32"] * 3, TYPES, ["uint8/tensor"] * 2])
def test_concat(client, rng, kinds):
    for shape, axis in each_axis():
        lengths = np.tile(shape, (len(kinds), 1))
        lengths[1:, axis] = rng.integers(0, 4, len(kinds) - 1)
        inputs = [operand(rng, kind, *each) for kind, each in zip(kinds, lengths, strict=True)]
        assert_matches_reference(client, "concat", inputs=inputs, axis=axis)


@pytest.mark.parametrize("dtype", TYPES)
def test_take(client, rng, dtype):
    for shape, axis in each_axis():
        for picks in [(), (5,), (2, 3), (0,)] if shape[axis] else []:
            indices = np.asarray(rng.integers(-shape[axis], shape[axis], picks), np.int32)
            x = operand(rng, dtype, *shape)
            assert_matches_reference(client, "take", input=x, indices=indices, axis=axis)


@pytest.mark.parametrize("dtype", TYPES)
def test_transpose(client, rng, dtype):
    for shape in [*SHAPES, (33, 2, 35, 3), (2, 2, 1100), (1, 1)]:
        x = operand(rng, dtype, *shape)
        assert_matches_reference(client, "transpose", input=x)
        for axes in itertools.permutations([-1, *range(len(shape) - 1)]):
            assert_matches_reference(client, "transpose", input=x, axes=list(axes))


@pytest.mark.parametrize("shape", [[24], [-1], [0, -1], [0, 0, 2, 2], [-1, 0, 1], [4, 6]])
def test_reshape(client, rng, shape):
    for dtype in TYPES:
        assert_matches_reference(client, "reshape", input=operand(rng, dtype, 2, 3, 4), shape=shape)


def test_a_batch_of_no_rows_can_be_flattened(client, rng):
    assert client.op("reshape", input=floats(rng, 0, 3, 4), shape=[0, -1]).shape == (0, 12)


@pytest.mark.parametrize(
    ("op", "arguments", "axis"),
    [
        ("transpose", {"axes": [2, 0, 1]}, 1),
        ("reshape", {"shape": [-1]}, None),
        ("take", {"indices": [1]}, None),
    ],
)
def test_codes_keep_their_meaning(client, model_name, rng, op, arguments, axis):
    path, q = f"/v1/models/{model_name}", quantized(rng, "uint8", 2, 3, 4, axis=axis)
    client.put(path, {"steps": [{"op": op, **arguments}, {"op": "dequantize"}]}).ok(201)
    expected = getattr(reference, op)(reference.dequantize(q), **arguments)
    assert_same(client.post(f"{path}/infer", {"input": q}).output(), expected)


@pytest.mark.parametrize(
    ("op", "arguments", "code", "mention"),
    [
        ("reduce", {"mode": "sum", "axis": 2}, "shape_mismatch", "has no axis 2"),
        ("reshape", {"shape": [4]}, "shape_mismatch", "[4] has 4 values"),
        ("reshape", {"shape": [-1, 4]}, "shape_mismatch", "a multiple of 4"),
        ("reshape", {"shape": [0, 0, 0]}, "shape_mismatch", "0 copies axis 2"),
        ("reshape", {"shape": [-1, -1]}, "invalid_argument", "-1 twice"),
        ("reshape", {"shape": [-2, 3]}, "invalid_argument", "-2 is no length"),
        ("transpose", {"axes": [0]}, "shape_mismatch", "axes: has 1 values"),
        ("transpose", {"axes": [1, -1]}, "invalid_argument", "axis 1 twice"),
        ("transpose", {"axes": [0, 2]}, "invalid_argument", "2 is not one of 2 axes"),
        ("take", {"indices": [3]}, "shape_mismatch", "3 is outside axis 1"),
        ("take", {"indices": [-4]}, "shape_mismatch", "-4 is outside axis 1"),
        ("take", {"indices": np.zeros([1] * 32, np.int32)}, "shape_mismatch", "33 axes"),
    ],
)
def test_bad_settings_are_refused(client, rng, op, arguments, code, mention):
    client.try_op(op, input=codes(rng, "int8", 2, 3), **arguments).error(400, code, mention)


def test_tensors_that_do_not_fit_are_refused(client, rng):
    for other in (floats(rng, 3, 3), floats(rng, 2)):
        reply = client.try_op("concat", inputs=[floats(rng, 2, 3), other])
        reply.error(400, "shape_mismatch", "inputs[1]", "only on axis 1")
    reply = client.try_op("reshape", input=quantized(rng, "int8", 2, 3, axis=0), shape=[6])
    reply.error(400, "type_mismatch", "dequantize it first")


def layer(outputs, inputs, **more):
    return {"op": "linear", "weight": np.full((outputs, inputs), 0.5).tolist(), **more}


TWO_LAYERS = [layer(2, 4, output="a"), layer(3, 4, input="input", output="b")]
NORM = {"op": "batch_norm", "running_mean": [0, 0], "running_var": [1, 1]}
CONV = {"op": "conv", "weight": np.ones((3, 2, 1)).tolist()}

# The steps, a request's shape, and the shapes that the description gives the input and the output.
INFERRED = [
    ([{"op": "subtract", "other": [1, 2, 3]}], (5, 3), [-1, 3], [-1, 3]),
    ([{"op": "multiply", "other": 2}, layer(2, 4)], (5, 4), [-1, 4], [-1, 2]),
    ([layer(1, 4), {"op": "multiply", "other": [1, 2, 3]}], (5, 4), [-1, 4], [-1, 3]),
    ([layer(4, 4), {"op": "add", "other": "input"}], (5, 4), [-1, 4], [-1, 4]),
    ([{"op": "add", "other": [[1, 2]] * 3}], (3, 2), [-1, -1], [3, 2]),
    ([*TWO_LAYERS, {"op": "concat", "inputs": ["a", "b"]}], (5, 4), [-1, 4], [-1, 5]),
    ([{"op": "take", "indices": [7, 0]}], (5, 8), [-1, -1], [-1, 2]),
    ([layer(3, 4), {"op": "reduce", "mode": "max", "keep_axis": True}], (5, 4), [-1, 4], [-1, 1]),
    ([NORM, layer(3, 2)], (5, 2), [-1, 2], [-1, 3]),
    ([NORM, CONV], (5, 2, 7), [-1, 2, -1], [-1, 3, -1]),
    ([CONV, {"op": "reshape", "shape": [0, -1]}, layer(2, 21)], (5, 2, 7), [-1, 2, -1], [-1, 2]),
    # These requests have more axes than the steps show.
    ([layer(3, 4), {"op": "reshape", "shape": [0, -1]}, layer(2, 6)], (5, 2, 4), [-1, 4], [-1, 2]),
    ([{"op": "take", "indices": [0], "axis": 1}, layer(2, 4)], (5, 2, 4), [-1, -1], [-1, 2]),
    ([{"op": "transpose", "axes": [0, 2, 1]}, layer(2, 4)], (5, 4, 3), [-1, -1], [-1, 2]),
]


@pytest.mark.parametrize(("steps", "sent", "input", "output"), INFERRED)
def test_shapes_are_inferred(client, model_name, rng, steps, sent, input, output):
    path = f"/v1/models/{model_name}"
    client.put(path, {"steps": steps}).ok(201)
    described = client.get(f"/v2/models/{model_name}").json()
    assert [described[side][0]["shape"] for side in ("inputs", "outputs")] == [input, output]
    width = client.post(f"{path}/infer", floats(rng, *sent)).output().shape[-1]
    assert output[-1] in (-1, width)


@pytest.mark.parametrize(
    ("steps", "mention"),
    [
        ([*TWO_LAYERS, {"op": "add", "other": "a"}], "other: has shape"),
        ([layer(3, 4), {"op": "divide", "other": [1, 2]}], "other: has shape [2]"),
        ([*TWO_LAYERS, {"op": "concat", "inputs": ["a", "b"]}, layer(2, 4)], "5"),
        ([layer(3, 4), NORM], "running_mean"),
    ],
)
def test_widths_that_cannot_fit_are_refused_at_upload(client, model_name, steps, mention):
    client.put(f"/v1/models/{model_name}", {"steps": steps}).error(400, "shape_mismatch", mention)
