"""A stored file that is cut short or has a flipped bit is named, and never served or deleted."""

import numpy as np
import pytest

from client import safetensors_body
from daemon import Server, run_q8d
from rig import report, size


@pytest.fixture
def stored(tmp_path):
    tensors = {
        "weight": np.uint8([[1, 2, 3], [4, 5, 6]]),
        "weight_scale": np.float32([0.5, 0.25]),
        "weight_zero_point": np.int32([3, 4]),
        "bias": np.float32([1, -1]),
    }
    with Server("--state-dir", tmp_path) as server:
        server.client.put("/v1/models/head", safetensors_body(tensors), labels="a,b").ok(201)
    return tmp_path / "head.safetensors"


def damaged_copies(content, count, rng):
    """Up to `count` of the ways to cut `content` short, and as many to flip one of its bits."""
    for length in rng.permutation(len(content))[:count]:
        yield content[:length]
    for bit in rng.permutation(8 * len(content))[:count]:
        copy = bytearray(content)
        copy[bit // 8] ^= 1 << bit % 8
        yield bytes(copy)


@pytest.mark.parametrize("flag", ["--state-dir", "--models"])
def test_damage_stops_start_up(stored, rng, flag):
    copies = [b"", *damaged_copies(stored.read_bytes(), size(3, 50), rng)]
    for content in copies:
        stored.write_bytes(content)
        result = run_q8d("serve", "--port", 0, flag, stored.parent)
        assert result.returncode == 1
        assert str(stored) in result.stderr
        assert "listening" not in result.stderr
        assert stored.read_bytes() == content
    report(f"{len(copies)} damaged files")


def test_damage_is_found_when_the_file_is_loaded_again(stored, start_server, rng):
    client = start_server("--state-dir", stored.parent).client
    whole = stored.read_bytes()
    client.post("/v2/repository/models/head/unload").ok()
    copies = list(damaged_copies(whole, size(150, 8 * len(whole)), rng))
    for content in copies:
        stored.write_bytes(content)
        reply = client.post("/v2/repository/models/head/load")
        assert reply.status in (400, 413), (content, reply)
        assert str(stored) in reply.json()["error"]
        assert client.get("/v1/models/head").status == 404
        assert stored.read_bytes() == content
    stored.write_bytes(whole)
    client.post("/v2/repository/models/head/load").ok()
    report(f"{len(copies)} damaged copies of a file of {len(whole)} bytes")
