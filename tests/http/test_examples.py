"""The examples that need no framework; tests/peers/frameworks runs the others."""

import json
import re

import pytest

from example_runner import percentages, run_example


def test_curl(start_server):
    server = start_server()
    answer, description, total = map(json.loads, run_example("curl.sh", server).splitlines())
    assert answer["labels"] == [["1", "8", "4"]]
    assert description["name"] == "example-curl"
    assert total["output"]["data"] == [111, 222]
    assert server.client.get("/v1/models").json()["models"] == []


def test_numpy_client(start_server):
    printed = run_example("numpy_client.py", start_server())
    assert "(32, 10)" in printed
    assert 0 < percentages(printed)[0] < 1.5


def test_embedding_search(start_server):
    hits = re.findall(r"row (\d+) \((\S+)\)", run_example("embedding_search.py", start_server()))
    assert [int(row) for row, _ in hits] == [1234, 99, 7, 99, 7]
    # The query is 3, 2 and 1 parts of three nearly orthogonal rows.
    cosines = [parts / 14**0.5 for parts in (3, 2, 1, 2, 1)]
    assert [float(cosine) for _, cosine in hits] == pytest.approx(cosines, abs=0.1)
