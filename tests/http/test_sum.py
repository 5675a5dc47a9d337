"""sum against the reference."""

import numpy as np
import pytest

import reference
from client import assert_same, safetensors_body
from reference import Quantized
from samples import EDGES, OUTPUTS, assert_matches_reference, codes, floats, operand, quantized

SCALED_OUTPUTS = OUTPUTS | {"int32": {"out_type": "int32", "out_scale": 1e-6, "out_zero_point": 9}}
MIXES = [
    "float32",
    "uint8/tensor",
    "float32 float32 float32",
    "uint8/tensor uint8/tensor",
    "int8/tensor uint8/tensor int8/tensor",
    "int8/row uint8/tensor",
    "int32/tensor int8/tensor",
    "int8 uint8/tensor",
    "uint8/tensor float32 int32/row",
]


@pytest.mark.parametrize("output", SCALED_OUTPUTS.values(), ids=SCALED_OUTPUTS)
@pytest.mark.parametrize("mix", MIXES)
def test_every_mix_of_inputs(client, rng, mix, output):
    inputs = [operand(rng, kind, 5, 67) for kind in mix.split()]
    for activation in (None, "relu"):
        assert_matches_reference(client, "sum", inputs=inputs, activation=activation, **output)


def test_every_length(client, rng):
    for length in range(1, 100):
        inputs = [quantized(rng, dtype, length) for dtype in ("uint8", "int8")]
        assert_matches_reference(client, "sum", inputs=inputs, out_type="int8", out_scale=0.04)
        assert_matches_reference(client, "sum", inputs=list(floats(rng, 2, length)))


@pytest.mark.parametrize("scales", [(0.1, 0.3, 0.2), (0.07, 0.05, 0.02), (3000.1, 2999.9, 0.2)])
def test_every_pair_of_codes(client, scales):
    """Round scales put many sums near a tie, where a second rounding would show."""
    a, b = np.meshgrid(np.arange(256, dtype=np.uint8), np.arange(256, dtype=np.uint8))
    inputs = [Quantized(a, scales[0], 128), Quantized(b, scales[1], 127)]
    assert_matches_reference(client, "sum", inputs=inputs, out_type="int8", out_scale=scales[2])


def test_the_most_inputs(client, rng):
    inputs = [quantized(rng, "int8", 9) for _ in range(1024)]
    assert_matches_reference(client, "sum", inputs=inputs, out_type="int8", out_scale=2.0)


def test_floats_are_added_left_to_right(client):
    assert client.op("sum", inputs=[[1e8], [1], [-1e8], [1]]).tolist() == [1]
    assert_matches_reference(client, "sum", inputs=list(np.meshgrid(EDGES, EDGES)))


def test_plain_integers_give_a_plain_integer(client, rng):
    inputs = [codes(rng, "int8", 50), codes(rng, "uint8", 50)]
    for out_type in ("int8", "uint8", "int32"):
        reply = client.try_op("sum", inputs=inputs, out_type=out_type).tensors()
        assert list(reply) == ["output"]
        assert_same(reply["output"], reference.sum(inputs, out_type))


def test_bare_arrays_are_read_exactly_for_an_integer_result(client):
    assert client.op("sum", inputs=[[16777217], [2]], out_type="int32").tolist() == [16777219]
    client.try_op("sum", inputs=[[1.5], [2]], out_type="int32").ok(400)


def test_a_safetensors_body_is_summed_in_name_order_with_numbers_as_numbers(client):
    terms = {"x1": [1e8], "x2": [-1e8], "x10": [1]}
    body = safetensors_body({name: np.float32(term) for name, term in terms.items()})
    assert client.post("/v1/ops/sum", body).output().tolist() == [1]


def test_an_npy_body_is_summed_over_its_first_axis(client, rng):
    stack = floats(rng, 4, 3, 5)
    assert_same(client.post("/v1/ops/sum", stack).output(), reference.sum(list(stack)))


def test_inputs_must_have_one_shape(client):
    for other in ([1, 2, 3], [[1, 2]], [1]):
        client.try_op("sum", inputs=[[1, 2], other]).error(400, "shape_mismatch", "inputs")


def test_scaled_inputs_need_an_output_scale(client):
    reply = client.try_op("sum", inputs=[Quantized(np.int8([1]), 0.5)], out_type="int8")
    reply.error(400, "missing_argument", "out_scale")
