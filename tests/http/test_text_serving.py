"""What all text routes have in common: choosing a model, errors, keys, limits and metrics."""

import gzip
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from client import json_body, npy_body
from daemon import Server, usable_isas, wait_until
from metrics import scrape
from text_routes import (
    COHERE,
    EMBED,
    LONG,
    MAX_TOKENS,
    OPENAI,
    PREDICT,
    PROMPT,
    RERANK,
    ROUTES,
    RUNNING,
    TEXTS,
    tokens,
    write_models,
)

every_route = pytest.mark.parametrize("route", ROUTES, ids=lambda route: route.path)
running_route = pytest.mark.parametrize("route", RUNNING, ids=lambda route: route.path)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return write_models(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="module")
def server(models):
    with Server(*models) as started:
        started.client.put("/v1/models/numbers", {"weight": [[1]]}).ok(201)
        yield started


def file_of(server, model):
    return server.client.get(f"/v1/models/{model}", format="safetensors").ok().body


@every_route
def test_ways_to_name_a_model(client, route):
    expected = route.post(client).ok()
    assert expected.headers["ETag"] == client.get(f"/v1/models/{route.model}").headers["ETag"]
    assert expected.headers["Server-Timing"].startswith("queue;dur=")
    name, prefixed = route.model, f"some-org/{route.model}"
    for in_body, in_query in [(prefixed, ""), (None, name), ("", prefixed), (name, prefixed)]:
        body = route.body(model=in_body, user="ignored")
        reply = client.post(route.path, body, model=in_query, ignored=1).ok()
        assert (reply.body, reply.headers["ETag"]) == (expected.body, expected.headers["ETag"])
    packed, headers = gzip.compress(json_body(route.body(model=name))), {"Content-Encoding": "gzip"}
    assert client.post(route.path, packed, headers=headers).ok().body == expected.body


@every_route
def test_wrong_names(client, route):
    for name, status, code, mention in [
        ("org/absent", 404, "not_found", "'absent'"),
        ("numbers", 400, "wrong_task", "does not take texts"),
    ]:
        route.error(route.post(client, model=name), status, code, mention, route.model)
        reply = client.post(route.path, route.body(), model=name)
        route.error(reply, status, code, mention, route.model)
    reply = client.post(route.path, route.body(model="other"), model=route.model)
    route.error(reply, 400, "invalid_argument", "'other'", "?model=")
    route.error(route.post(client, model=f"{route.model}\0x"), 400, "type_mismatch", "\\u0000")
    route.error(route.post(client, model=7), 400, "type_mismatch", "model")


@pytest.mark.parametrize(
    ("route", "model", "task"),
    [
        (OPENAI, "reranker", "rerank"),
        (EMBED, "classifier", "classify"),
        (RERANK, "classifier", "classify"),
        (PREDICT, "embedder", "embed"),
        (COHERE[1], "embedder", "embed"),
    ],
)
def test_a_model_of_the_wrong_task(client, route, model, task):
    route.error(route.post(client, model=model), 400, "wrong_task", f"is to {task}", route.model)


@every_route
def test_the_only_suitable_model_follows_changes(server, start_server, route):
    client, file = start_server().client, file_of(server, route.model)

    def check(only):
        reply = route.post(client, model=None)
        assert reply.ok().body == route.post(client, model=only).ok().body
        route.error(route.post(client, model="x"), 404, "not_found", f"can use {only}")

    route.error(route.post(client, model=None), 404, "not_found", "no loaded model")
    client.put("/v1/models/first", file).ok(201)
    client.put("/v1/models/first", file).ok(200)
    check("first")
    client.put("/v1/models/second", file).ok(201)
    route.error(route.post(client, model=None), 400, "missing_argument", "first, second")
    client.put("/v1/models/first", {"weight": [[1]]}).ok(200)
    check("second")
    client.delete("/v1/models/second").ok(204)
    route.error(route.post(client, model="first"), 400, "wrong_task", "no loaded model")


def test_an_unloaded_model_is_no_choice(start_server, models):
    client = start_server(*models).client
    client.post("/v2/repository/models/unit/unload").ok()
    assert OPENAI.post(client, model=None).ok().json()["model"] == "embedder"
    OPENAI.error(OPENAI.post(client, model="unit"), 404, "not_found", "'unit' in service")
    client.post("/v2/repository/models/unit/load").ok()
    OPENAI.error(OPENAI.post(client, model=None), 400, "missing_argument", "embedder", "unit")
    EMBED.error(client.get("/info"), 400, "missing_argument", "?model=", "reranker")


@every_route
def test_if_match(client, route):
    body, tag = route.body(model=route.model), route.post(client).headers["ETag"]
    client.post(route.path, body, headers={"If-Match": tag}).ok()
    reply = client.post(route.path, body, headers={"If-Match": '"other"'})
    route.error(reply, 412, "precondition_failed", route.model)


@every_route
def test_bad_texts(client, route):
    for ids in ([101, 102], [[101], [102, 103]], ["a", [101]]):
        reply = route.post(client, ids)
        route.error(reply, 400, "type_mismatch", "check_embedding_ctx_length=False")
    route.error(route.post(client, None), 400, "missing_argument", route.key)
    route.error(route.post(client, []), 400, "missing_argument", "empty")
    route.error(route.post(client, ["a", True]), 400, "type_mismatch", f"{route.key}[1]")
    route.error(route.post(client, ["a\ud83d"]), 400, "malformed", "surrogate")
    route.error(route.post(client, ["\udc00a"]), 400, "malformed", "surrogate")
    route.error(route.post(client, prompt_name="absent"), 400, "invalid_argument", "absent")
    for texts in (["a"] * 2049, [""] * 20_000):
        route.error(route.post(client, texts), 413, "too_large", "2048")
    route.error(route.post(client, ["a"] * 500_000), 413, "too_large", "fewer texts")


@every_route
@pytest.mark.parametrize("is_named", [False, True])
def test_bad_bodies(client, route, is_named):
    for body, code, mention in [
        (b"", "malformed", "empty"),
        (b'{"input": "a"', "malformed", "ends too early"),
        (b'{"input": "\xff"}', "malformed", "UTF-8"),
        (b'{"\\u0000": 1}', "malformed", "\\u0000"),
        (b'["a"]', "type_mismatch", "expected an object"),
        (b"null", "type_mismatch", "expected an object"),
        (npy_body(np.int32([1])), "unsupported_format", "strings in JSON"),
    ]:
        reply = client.post(route.path, body, model=route.model if is_named else "")
        route.error(reply, 400, code, mention)


@running_route
def test_long_texts_are_cut_unless_that_is_refused(client, route):
    assert "X-Truncated-Inputs" not in route.post(client, truncate=False).ok().headers
    texts = [LONG, "a cat", LONG + "cat"]
    reply = route.post(client, texts).ok()
    assert reply.headers["X-Truncated-Inputs"] == "2"
    assert route.post(client, [LONG, "a cat", LONG + "dog"]).body == reply.body
    left = route.post(client, texts, truncation_direction="Left").ok()
    padded = ["dog " + LONG, *texts[1:]]
    assert route.post(client, padded, truncation_direction="left").body == left.body != reply.body
    route.error(route.post(client, texts, truncate=False), 400, "text_too_long", str(MAX_TOKENS))


@pytest.mark.parametrize("route", [OPENAI, EMBED], ids=lambda route: route.path)
def test_a_prompt_goes_before_each_text(client, route):
    expected = route.post(client, [PROMPT + text for text in TEXTS]).ok().body
    assert route.post(client, prompt_name="query").ok().body == expected != route.post(client).body


def test_errors_before_the_handler_are_in_the_dialect(start_server, models, tmp_path):
    (tmp_path / "key").write_text("secret")
    server = start_server(*models, "--api-key-file", tmp_path / "key", "--max-json", "2K")
    stranger, user = server.client, server.connect({"Authorization": "Bearer secret"})
    assert stranger.get("/health").ok().body == b""
    EMBED.error(stranger.get("/info"), 401, "unauthorized")
    for route in ROUTES:
        route.post(user).ok()
        reply = route.post(stranger)
        route.error(reply, 401, "unauthorized", "Bearer")
        assert reply.headers["WWW-Authenticate"] == "Bearer"
        route.error(route.post(user, [LONG * 10]), 413, "too_large", "--max-json")
        reply = user.post(route.path, b"", headers={"Content-Encoding": "br"})
        route.error(reply, 415, "unsupported_encoding", "'br'")
        route.error(user.post(f"http://me@localhost{route.path}"), 400, "malformed", "user name")
        if route.path != "/":
            route.error(user.get(route.path), 405, "method_not_allowed", "POST")


@every_route
def test_the_limit_on_memory(start_server, models, route):
    client = start_server(*models, "--max-call-memory", "200K").client
    route.post(client).ok()
    reply = route.post(client, [LONG * 3] * 2048, return_text=True, return_documents=True)
    route.error(reply, 413, "too_large", "--max-call-memory")


def send_together(server, requests):
    clients = [server.connect() for _ in requests]
    for client in clients:
        client.get("/health").ok()
    with server.paused():
        for client, (route, body) in zip(clients, requests):
            client.send("POST", route.path, body)
    return [client.receive() for client in clients]


@every_route
def test_a_full_queue(start_server, models, route):
    server = start_server(*models, "--threads", 1, "--max-queue", 1)
    replies = send_together(server, [(route, route.body(model=route.model))] * 6)
    assert sorted(reply.status for reply in replies) == [200] * 2 + [429] * 4
    for reply in replies:
        if reply.status == 429:
            route.error(reply, 429, "overloaded", "--max-queue")
            assert reply.headers["Retry-After"] == "1"


def test_health_fails_during_shutdown(start_server):
    server = start_server("--shutdown-delay", 100)
    server.client.get("/health").ok()
    server.process.send_signal(signal.SIGTERM)
    wait_until(lambda: server.client.get("/health").status != 200)
    EMBED.error(server.client.get("/health"), 503, "not_ready", "shutting down")


def test_metrics_go_to_the_chosen_model(start_server, models):
    client = start_server(*models).client
    count = sum(map(len, tokens(client, "embedder", TEXTS))) + 2 * MAX_TOKENS
    texts = [LONG, *TEXTS, LONG]
    OPENAI.post(client, texts).ok()
    client.post("/embed", {"inputs": texts}, model="embedder").ok()
    client.post("/v1/models/embedder/infer", {"input": texts}).ok()
    assert OPENAI.post(client, texts, truncate=False).status == 400
    RERANK.post(client, ["a dog"], model=None).ok()
    assert RERANK.post(client, model="absent").status == 404
    series = scrape(client)
    assert {k: v for k, v in series.items() if k.startswith(("q8d_tokens", "q8d_truncated"))} == {
        'q8d_tokens_total{model="embedder"}': 3 * count,
        'q8d_tokens_total{model="reranker"}': 7,
        'q8d_truncated_inputs_total{model="embedder"}': 6,
        'q8d_truncated_inputs_total{model="reranker"}': 0,
    }
    for model, route, status in [
        ("embedder", "/v1/embeddings", 200),
        ("embedder", "/v1/embeddings", 400),
        ("embedder", "/tokenize", 200),
        ("reranker", "/rerank", 200),
        ("", "/rerank", 404),
    ]:
        labels = f'model="{model}",method="POST",route="{route}",status="{status}"'
        assert series[f"q8d_requests_total{{{labels}}}"] == 1
    (statistics,) = client.get("/v2/models/embedder/stats").json()["model_stats"]
    assert statistics["inference_count"] == 3 * len(texts)
    assert statistics["inference_stats"]["success"]["count"] == 3


def varied_requests():
    options = [{}, {"dimensions": 5, "top_n": 1, "raw_scores": True}, {"truncate": False}]
    return [
        (route, route.body(texts, model=route.model, **members))
        for route in ROUTES
        for texts in (TEXTS, [LONG, "a"])
        for members in options
    ]


def lasting_parts(reply):
    return reply.status, reply.headers["X-Truncated-Inputs"], reply.body


@pytest.fixture(scope="module")
def alone(server):
    requests = varied_requests()
    return [lasting_parts(server.client.post(route.path, body)) for route, body in requests]


def test_calls_of_all_dialects_are_merged_and_no_reply_shows_it(start_server, models, alone):
    server = start_server(*models, "--threads", 1)
    assert [*map(lasting_parts, send_together(server, varied_requests()))] == alone
    series = scrape(server.client)
    for model in ("embedder", "reranker"):
        runs = series[f'q8d_batch_rows_count{{model="{model}"}}']
        assert runs < series[f'q8d_call_duration_seconds_count{{model="{model}"}}'] / 2


@pytest.mark.parametrize("isa", usable_isas())
def test_many_clients_get_the_same_bytes_on_every_instruction_set(start_server, models, alone, isa):
    server, requests = start_server(*models, "--threads", 3, "--isa", isa), varied_requests()

    def work(seed):
        with closing(server.connect()) as client:
            for index in np.random.default_rng(seed).permutation(len(requests)):
                route, body = requests[index]
                assert lasting_parts(client.post(route.path, body)) == alone[index]

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(work, range(16)))
    wait_until(lambda: scrape(server.client)['q8d_memory_used_bytes{budget="request"}'] == 0)
