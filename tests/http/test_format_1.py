"""Every release loads the stored model in format_1/ and gives its results. Never regenerate them.

q8d 0.1.0 wrote both files, from random weights. The model has a grouped convolution, signed and
unsigned weights with zero points, an int32 bias, folded steps, literals, two inputs and labels.
"""

import json
import shutil
from pathlib import Path

import pytest

from daemon import usable_isas

FOLDER = Path(__file__).with_name("format_1")
MODEL = FOLDER / "model.safetensors"
EXPECTED = json.loads((FOLDER / "expected.json").read_bytes())


def assert_gives_its_results(client):
    for call in EXPECTED["calls"]:
        reply = client.post("/v1/models/model/infer", call["request"]).ok()
        assert reply.json() == call["reply"]
        assert reply.headers["ETag"] == f'"{EXPECTED["checksum"]}"'


@pytest.mark.parametrize("isa", usable_isas())
def test_from_models(start_server, isa):
    assert_gives_its_results(start_server("--models", MODEL, "--isa", isa).client)


def test_from_a_state_directory(start_server, tmp_path):
    shutil.copy(MODEL, tmp_path)
    assert_gives_its_results(start_server("--state-dir", tmp_path).client)


def test_from_an_upload(start_server):
    client = start_server().client
    client.put("/v1/models/model", MODEL.read_bytes()).ok(201)
    assert_gives_its_results(client)
