"""conv. test_properties.py compares it with the reference on generated layouts."""

import numpy as np
import pytest

import reference
from client import assert_same
from reference import Quantized
from samples import OUTPUTS, assert_matches_reference, floats, operand, quantized


def test_padding_is_real_zero_not_code_zero(client):
    x = Quantized(np.uint8([[[101, 102, 103]]]), 1, 100)
    output = client.op("conv", input=x, weight=np.int8([[[1, 10, 100]]]), padding=1)
    assert output.tolist() == [[[210, 321, 32]]]


@pytest.mark.parametrize("output", OUTPUTS.values(), ids=OUTPUTS)
@pytest.mark.parametrize("kind", ["float32", "uint8/tensor"])
@pytest.mark.parametrize("groups", [1, 2, 16])
def test_an_image_of_many_patches(client, rng, groups, kind, output):
    assert_matches_reference(
        client,
        "conv",
        input=operand(rng, kind, 2, 16, 29, 31),
        weight=quantized(rng, "int8", 32, 16 // groups, 3, 3, axis=0),
        bias=floats(rng, 32),
        groups=groups,
        padding=1,
        **output,
    )


def test_an_integer_bias_and_an_activation(client, rng):
    assert_matches_reference(
        client,
        "conv",
        input=quantized(rng, "int8", 1, 4, 9),
        weight=quantized(rng, "uint8", 6, 2, 3),
        bias=rng.integers(-9000, 9000, 6, np.int32),
        groups=2,
        stride=2,
        activation="relu",
    )


def test_each_batch_item_has_its_own_scale(client, rng):
    x = floats(rng, 3, 2, 5, 5) * np.float32([1e-6, 1e6, 1]).reshape(3, 1, 1, 1)
    x[2, 1, 4, 4] = np.inf
    weight = floats(rng, 4, 2, 2, 2)
    output = client.op("conv", input=x, weight=weight)
    for item in range(2):
        assert_same(output[item], reference.conv(x[item : item + 1], weight)[0])
    assert_same(output[2], np.full((4, 4, 4), reference.NAN))


@pytest.mark.parametrize(
    ("change", "culprit"),
    [
        ({"groups": 3}, "group"),
        ({"groups": 0}, "groups"),
        ({"stride": 0}, "stride"),
        ({"stride": [1, 1, 1]}, "stride"),
        ({"padding": -1}, "padding"),
        ({"dilation": 0}, "dilation"),
        ({"weight": np.ones((2, 3, 2, 2), np.float32)}, "weight"),
        ({"weight": np.ones((2, 4, 2), np.float32)}, "weight"),
        ({"input": np.ones((1, 4), np.float32)}, "input"),
        ({"bias": [1, 2, 3]}, "bias"),
    ],
)
def test_a_layout_that_does_not_fit_is_refused(client, change, culprit):
    layer = {
        "input": np.ones((1, 4, 3, 3), np.float32),
        "weight": np.ones((2, 4, 2, 2), np.float32),
    }
    assert culprit in client.try_op("conv", **layer | change).ok(400).json()["error"]
