"""What users of Caffe2's int8 sums and layout switches rely on."""

import numpy as np
import pytest

import reference
from client import assert_same
from reference import Quantized
from samples import INTEGER_TYPES, floats, operand, quantized

COUNTS = range(2, 8)


def named(tensors):
    return {f"x{i}": tensor for i, tensor in enumerate(tensors)}


@pytest.mark.parametrize("count", COUNTS)
def test_sum_in_place(client, rng, count):
    inputs = named(floats(rng, count, 2, 3, 5, 7))
    step = {"op": "sum", "inputs": list(inputs), "output": "x0"}
    first, *others = inputs.values()
    once = reference.sum([first, *others])
    assert_same(client.run([step], inputs)["x0"], once)
    assert_same(client.run([step, step], inputs)["x0"], reference.sum([once, *others]))


@pytest.mark.parametrize("count", COUNTS)
def test_quantized_sum_in_place(client, rng, count):
    inputs = named(quantized(rng, "uint8", 3, 37) for _ in range(count))
    result = {"out_type": "uint8", "out_scale": 0.05, "out_zero_point": 128}
    step = {"op": "sum", "inputs": list(inputs), "output": "x0", **result}
    first, *others = inputs.values()
    once = Quantized(reference.sum([first, *others], **result), 0.05, 128)
    assert_same(client.run([step, step], inputs)["x0"], reference.sum([once, *others], **result))


@pytest.mark.parametrize("count", COUNTS)
@pytest.mark.parametrize("kind", ["float32", "uint8/tensor"])
def test_stored_and_sent_inputs_mix(client, rng, model_name, count, kind):
    inputs = named(operand(rng, kind, 4, 9) for _ in range(count))
    stored = {name: inputs[name] for name in list(inputs)[::2]}
    sent = {name: tensor for name, tensor in inputs.items() if name not in stored}
    expected = reference.sum(list(inputs.values()))

    # The sum overwrites the name of a stored tensor, which must not change the next call.
    steps = [{"op": "sum", "inputs": list(inputs), "output": "x0"}]
    client.put(f"/v1/models/{model_name}", {"tensors": stored, "steps": steps}).ok(201)
    for _ in range(2):
        assert_same(client.post(f"/v1/models/{model_name}/infer", sent).tensors()["x0"], expected)

    mixed = [f"{model_name}/{name}" if name in stored else inputs[name] for name in inputs]
    assert_same(client.op("sum", inputs=mixed), expected)


@pytest.mark.parametrize("count", COUNTS)
def test_float_to_uint8_sum_and_back_in_one_call(client, rng, count):
    inputs = named(rng.random((count, 2, 5, 9, 9), np.float32))
    steps = []
    for name in inputs:
        steps.append({"op": "nchw_to_nhwc", "input": name})
        steps.append({"op": "quantize", "dtype": "uint8", "scale": 1 / 255, "output": name})
    steps += [
        {"op": "sum", "inputs": list(inputs), "out_type": "uint8", "out_scale": count / 255},
        {"op": "dequantize"},
        {"op": "nhwc_to_nchw"},
    ]
    output = client.run(steps, inputs)["output"]
    assert np.mean(np.square(output - sum(inputs.values()))) < 0.005

    terms = [Quantized(reference.quantize(x, "uint8", 1 / 255), 1 / 255) for x in inputs.values()]
    total = Quantized(reference.sum(terms, "uint8", count / 255), count / 255)
    assert_same(output, reference.dequantize(total))


@pytest.mark.parametrize("kind", ["float32", *INTEGER_TYPES])
@pytest.mark.parametrize("shape", [(2, 3, 4), (1, 1, 1), (2, 35, 7, 9), (2, 3, 2, 4, 5), (2, 0, 3)])
def test_layout_switches(client, rng, kind, shape):
    x = operand(rng, kind, *shape)
    assert_same(client.op("nchw_to_nhwc", input=x), np.moveaxis(x, 1, -1))
    assert_same(client.op("nhwc_to_nchw", input=x), np.moveaxis(x, -1, 1))


@pytest.mark.parametrize("op", ["nchw_to_nhwc", "nhwc_to_nchw"])
def test_layout_switches_need_three_axes(client, op):
    client.try_op(op, input=[[1, 2]]).error(400, "shape_mismatch", "input")
