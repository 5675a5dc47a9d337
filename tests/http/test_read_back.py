"""Whatever q8d has written, it can read again."""

import json
import os

import numpy as np

from client import assert_same, npy_body, safetensors_body
from daemon import run_q8d


def assert_survives_a_restart(start_server, folder, body):
    """Returns a client of the second server."""
    flags = ("--state-dir", folder, "--max-request-memory", "2G", "--max-model-memory", "4G")
    first = start_server(*flags)
    checksum = first.client.put("/v1/models/m", body).ok(201).json()["checksum"]
    first.stop()
    client = start_server(*flags).client
    assert client.get("/v1/models/m").ok().json()["checksum"] == checksum
    return client


def test_more_tensors_than_a_json_body_may_have_values(start_server, tmp_path):
    """Each matrix is stored with its scales, so the file has twice the entries of the upload."""
    tensors = {f"w{i}": np.float32([[i, 0], [0, 127]]) for i in range(135_000)}
    client = assert_survives_a_restart(start_server, tmp_path, safetensors_body(tensors))
    output = client.op("linear", input=np.int8([[1, 2]]), weight="m/w127")
    assert_same(output, np.float32([[127, 254]]))


def test_labels_that_make_a_header_of_over_100_megabytes(start_server, tmp_path):
    """A label is escaped in its list, and again in the header."""
    labels = ["\\" * 26_000_000, "b", "c"]
    assert_survives_a_restart(start_server, tmp_path, {"weight": [[1], [2], [3]], "labels": labels})
    with (tmp_path / "m.safetensors").open("rb") as file:
        assert int.from_bytes(file.read(8), "little") > 100_000_000


def test_as_many_labels_as_a_body_may_have(start_server, tmp_path):
    count = 1 << 20
    body = safetensors_body({"weight": np.ones((count, 1), np.int8)}, labels=list(range(count)))
    client = assert_survives_a_restart(start_server, tmp_path, body)
    reply = client.post("/v1/models/m/infer", {"input": [[1]], "indices": [count - 1], "top_k": 1})
    assert reply.ok().json()["labels"] == [[str(count - 1)]]


def test_awkward_names_and_extreme_values(start_server, tmp_path):
    names = ["", "\x01\x7f\n", '"\\', "\u2028\U0001f642", "steps", "a/b", "__metadata___scale"]
    values = [0, 1e-45, 1e-38, 3.4e38, -3.4e38, 1, 2]
    tensors = {name: [[value, 0]] for name, value in zip(names, values, strict=True)}
    assert_survives_a_restart(start_server, tmp_path, json.dumps({"tensors": tensors}).encode())


def test_a_name_that_would_change_in_the_file_is_refused(tmp_path):
    inputs = [tmp_path / "a.npy", tmp_path / os.fsdecode(b"caf\xe9.npy")]
    for path in inputs:
        path.write_bytes(npy_body(np.eye(2)))
    result = run_q8d("convert", *inputs, "-o", tmp_path / "m.safetensors")
    assert result.returncode == 1
    assert "not UTF-8" in result.stderr
    assert not (tmp_path / "m.safetensors").exists()


def test_the_header_of_a_call_is_still_limited(client):
    text = json.dumps({"__metadata__": dict.fromkeys(map(str, range(1_100_000)), "")}).encode()
    client.post("/v1/ops/relu", len(text).to_bytes(8, "little") + text).error(413, "too_large")
