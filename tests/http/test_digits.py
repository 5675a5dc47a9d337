"""The example model that scripts/run serves."""

import numpy as np
import pytest
import safetensors.numpy

from daemon import ROOT

EXAMPLES = ROOT / "examples"
INFER = "/v1/models/digits/infer"


@pytest.fixture
def examples(start_server):
    return start_server("--models", EXAMPLES / "models").client


def test_the_suggested_request_names_the_digit(examples):
    reply = examples.post(INFER, (EXAMPLES / "digit.json").read_bytes(), top_k=3)
    assert reply.ok().json()["labels"][0][0] == "one"
    assert reply.tensors()["values"][0, 0] > 0.5


def test_accuracy_against_float32(examples):
    held_out = np.load(EXAMPLES / "digits_held_out.npz")
    images, digits = np.float32(held_out["images"]), held_out["digits"]
    model = safetensors.numpy.load_file(EXAMPLES / "models/digits.safetensors")
    hidden = np.maximum(images @ model["fc1.weight"].T + model["fc1.bias"], 0)
    exact = np.argmax(hidden @ model["fc2.weight"].T + model["fc2.bias"], axis=1)
    served = np.argmax(examples.post(INFER, images).output(), axis=1)
    print(
        f"\n{len(digits)} digits: float32 {np.mean(exact == digits):.2%},"
        f" q8d {np.mean(served == digits):.2%}, {np.sum(served != exact)} answers differ"
    )
    assert np.mean(exact == digits) > 0.95
    assert np.mean(served == digits) > np.mean(exact == digits) - 0.005
