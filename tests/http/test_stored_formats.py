"""Every later release loads the models in format_N/ and gives their results. Never regenerate them.

q8d 0.1.0 wrote format_1/, from random weights. The model has a grouped convolution, signed and
unsigned weights with zero points, an int32 bias, folded steps, literals, two inputs and labels.

The model in format_2/ has random weights too. Two rotated layers read its input of 150 values,
which is more than one block. A float32 layer, an int8 layer and a rotated one of 5 columns follow.

format_2_text/ holds a tiny random MPNet with a prompt, weighted pooling and a Dense module.
format_2_onnx/ holds an embedding tower from ONNX, which declares its inputs.
"""

import json
import shutil
from pathlib import Path

import pytest

from checkpoints import metadata_of
from daemon import usable_isas


@pytest.fixture(params=["1", "2", "2_text", "2_onnx"])
def model(request):
    path = Path(__file__).with_name(f"format_{request.param}") / "model.safetensors"
    assert metadata_of(path.read_bytes())["q8d_format"] == request.param[0]
    return path


def assert_gives_its_results(client, model):
    expected = json.loads(model.with_name("expected.json").read_bytes())
    for call in expected["calls"]:
        reply = client.post("/v1/models/model/infer", call["request"]).ok()
        assert reply.json() == call["reply"]
        assert reply.headers["ETag"] == f'"{expected["checksum"]}"'


@pytest.mark.parametrize("isa", usable_isas())
def test_from_models(start_server, model, isa):
    assert_gives_its_results(start_server("--models", model, "--isa", isa).client, model)


def test_from_a_state_directory(start_server, model, tmp_path):
    shutil.copy(model, tmp_path)
    assert_gives_its_results(start_server("--state-dir", tmp_path).client, model)


def test_from_an_upload(start_server, model):
    client = start_server().client
    client.put("/v1/models/model", model.read_bytes()).ok(201)
    assert_gives_its_results(client, model)
