"""tests/load/run against a running server. Its figures are not judged."""

import os
import subprocess

import pytest

from daemon import PATIENCE, ROOT
from metrics import scrape
from samples import floats
from text_folders import TextFolder


def run_load(server, model, *options, key=None):
    return subprocess.run(
        [ROOT / "tests/load/run", server.url, model, "--seconds=1", *map(str, options)],
        env=os.environ | {"Q8D_API_KEY": key or ""},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )


def table(result):
    return [line.split() for line in result.stdout.splitlines()[1:]]


def test_it_loads_any_model_in_both_formats_with_a_key(start_server, tmp_path, rng):
    (tmp_path / "key").write_text("a-secret-of-some-length\n")
    server = start_server("--api-key-file", tmp_path / "key")
    client = server.connect({"Authorization": "Bearer a-secret-of-some-length"})
    steps = [{"op": "linear", "input": "x", "weight": "w", "output": "h"}]
    steps.append({"op": "linear", "input": "y", "weight": "w", "output": "g"})
    model = {"tensors": {"w": floats(rng, 3, 5)}, "steps": steps, "outputs": ["h", "g"]}
    client.put("/v1/models/pair", model).ok(201)

    assert "401" in run_load(server, "pair").stderr
    result = run_load(server, "pair", "-c2", "--rows=3", key="a-secret-of-some-length")
    assert result.returncode == 0, result.stderr
    assert [row[:2] for row in table(result)] == [["json", "2"], ["binary", "2"]]
    for _, _, rate, p50, p99, errors in table(result):
        assert int(rate) > 0 and 0 < float(p50) <= float(p99) and errors == "0"


@pytest.mark.parametrize("labels", [(), ("score",)], ids=["embed", "rerank"])
def test_it_loads_a_text_model(start_server, tmp_path, labels):
    server = start_server("--models", TextFolder(tmp_path / "m", labels=labels).path)
    result = run_load(server, "m", "-c2", "--rows=3", "--words=2")
    assert result.returncode == 0, result.stderr
    assert [(row[0], row[-1]) for row in table(result)] == [("json", "0"), ("binary", "0")]


def test_refusals_are_not_counted_as_throughput(start_server, rng):
    server = start_server("--threads", 1, "--max-queue", 0)
    server.client.put("/v1/models/m", floats(rng, 2048, 512)).ok(201)
    result = run_load(server, "m", "-c16", "--format=binary")
    ((_, _, rate, _, _, errors),) = table(result)
    assert result.returncode == 1 and f"{errors} requests failed" in result.stderr
    assert 0 < int(rate) <= scrape(server.client)['q8d_call_duration_seconds_count{model="m"}']
