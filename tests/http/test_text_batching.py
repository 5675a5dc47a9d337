"""Texts that wait together run together, and large requests run in pieces."""

import numpy as np
import pytest

from client import assert_same
from daemon import wait_until
from metrics import scrape
from test_batching import compare, infer, runs_for
from test_scheduling import has_reply
from text_folders import TextFolder, random_texts


@pytest.fixture
def folder(tmp_path):
    prompts = {"query": "what is the query: "}
    return TextFolder(tmp_path / "m", prompts=prompts, include_prompt=False, max_tokens=256)


def test_requests_of_all_kinds_share_one_run(start_server, folder, rng):
    server = start_server("--threads", 1, "--models", folder.path)
    texts = random_texts(rng, 9, most_words=5)
    requests = [
        infer("m", {"input": texts[0]}),
        infer("m", {"input": texts[1:4], "prompt_name": "query"}, format="npy"),
        infer("m", {"input": texts[4:6], "top_k": 3}),
        ("/v1/embeddings?model=m", {"input": texts[6:8], "dimensions": 5}, {}),
        ("/embed?model=m", {"inputs": texts[8]}, {}),
    ]
    assert runs_for(server, requests) == 1


def test_a_run_is_bounded_by_tokens(start_server, folder):
    server = start_server("--threads", 1, "--models", folder.path)
    short, long = (infer("m", {"input": "cat " * words}) for words in (8, 250))
    assert runs_for(server, [short] * 12) == 1
    assert runs_for(server, [long] * 4) == 3


def test_a_bad_request_fails_no_other(start_server, tmp_path):
    folder = TextFolder(tmp_path / "m")
    folder.tokenizer.add_tokens(["unheard"])
    (folder.path / "tokenizer.json").write_text(folder.tokenizer.to_str())
    server = start_server("--threads", 1, "--models", folder.path)
    assert "may not belong together" in server.client.get("/v1/models/m").json()["warnings"][0]
    statuses, _ = compare(server, [infer("m", {"input": t}) for t in ("cat", "unheard", "dog")])
    assert statuses == [200, 400, 200]


def test_a_large_request_needs_the_memory_of_one_piece(start_server, folder):
    """All of its tokens at once would take 50 MB for each intermediate."""
    limits = ("--max-request-memory", "24M", "--max-call-work", 10**9)
    client = start_server("--models", folder.path, *limits).client
    path, text = "/v1/models/m/infer?format=npy", "a " * 254
    alone = client.post(path, {"input": text}).output()
    assert_same(client.post(path, {"input": [text] * 2048}).output(), np.repeat(alone, 2048, 0))
    client.post(path, {"input": [text] * 2049}).error(413, "too_large", "2048")


def test_a_short_query_passes_a_large_request(start_server, tmp_path):
    folder = TextFolder(tmp_path / "m", max_tokens=256, width=192, layers=6)
    server = start_server("--threads", 1, "--models", folder.path)
    large = server.connect()
    large.send("POST", "/v1/models/m/infer", {"input": ["a " * 254] * 2048})
    for _ in range(20):
        server.client.post("/v1/models/m/infer", {"input": "cat"}).ok()
    assert not has_reply(large)

    # Its piece is released with it when its client leaves.
    large.close()
    wait_until(lambda: scrape(server.client)['q8d_memory_used_bytes{budget="request"}'] < 100_000)


def test_a_short_query_passes_one_long_text(start_server, tmp_path):
    folder = TextFolder(tmp_path / "m", max_tokens=500, width=384, layers=6)
    server = start_server("--threads", 1, "--isa", "scalar", "--models", folder.path)

    def is_passed():
        long = server.connect()
        long.send("POST", "/v1/models/m/infer", {"input": "a " * 498})
        for _ in range(3):
            server.client.post("/v1/models/m/infer", {"input": "cat"}).ok()
        is_unanswered = not has_reply(long)
        long.close()
        return is_unanswered

    assert any(is_passed() for _ in range(3))  # the long text may end while this client stalls
