"""What must hold for every scenario."""

from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache

import numpy as np

import reference
from client import Client, assert_same
from differential.encodings import LONG_HEADERS, plainest
from differential.scenarios import GROUP
from metrics import scrape


def send_alone(client, message):
    message.send(client)
    return client.receive()


def send_together(server, messages):
    """All that fits in the sockets' buffers is waiting when the server next looks."""
    clients = [Client(server.host, server.port) for _ in messages]
    for client in clients:
        client.get("/v2/health/live").ok()
    with ThreadPoolExecutor(len(messages)) as pool:
        with server.paused():
            sent = [pool.submit(m.send, client) for m, client in zip(messages, clients)]
            wait(sent, timeout=0.05)
        for future in sent:
            future.result()
    replies = [client.receive() for client in clients]
    for client in clients:
        client.close()
    return replies


def _assert_matches(actual, exact):
    if exact.dtype != np.float64:
        return assert_same(actual, exact)
    assert (actual.dtype, actual.shape) == (np.float32, exact.shape)
    np.testing.assert_allclose(actual, exact, rtol=reference.TOLERANCE, atol=reference.TOLERANCE)


def _assert_ranks(tensors, expected):
    scores = expected.outputs["output"]
    places = np.argsort(-scores, axis=-1, kind="stable")[..., : expected.top_k]
    _assert_matches(tensors["values"], np.take_along_axis(scores, places, -1))
    names = np.arange(scores.shape[-1]) if expected.indices is None else expected.indices
    if scores.dtype == np.float64:  # scores that are nearly equal may be in either order
        place_of = np.zeros(names.max() + 1, int)
        place_of[names] = np.arange(len(names))
        places = place_of[tensors["indices"]]
        _assert_matches(tensors["values"], np.take_along_axis(scores, places, -1))
    assert_same(tensors["indices"], np.int32(names[places]))
    if "labels" in tensors:
        labels = np.where(
            np.isnan(tensors["values"]), "", np.array(expected.labels, object)[places]
        )
        assert tensors["labels"].tolist() == labels.tolist()


def _assert_is_right(message, tensors, expected):
    if not expected.top_k:
        for name, exact in expected.outputs.items():
            _assert_matches(tensors[name], exact)
        return
    _assert_ranks(tensors, expected)
    if message.path.startswith("/v2") or message.query.get("format") == "json":
        assert ("labels" in tensors) == bool(expected.labels)


def _check_case(servers, case, replies_together):
    client = servers[0].client
    alone = send_alone(client, case.message).ok()
    others_alone = [send_alone(server.client, case.message) for server in servers[1:]]
    for reply in (*replies_together, *others_alone):
        is_same = reply.body == alone.body  # pytest would take long to show how they differ
        assert is_same, (reply, alone)
    tensors = case.message.tensors_of(alone)
    _assert_is_right(case.message, tensors, case.expected)
    plain = send_alone(client, plainest(case.request)).tensors()
    for name in tensors.keys() & plain.keys():
        assert_same(tensors[name].ravel(), plain[name].ravel())


@cache
def _groups_to_fill(server) -> int:
    """Requests are merged only when there are more of them than workers."""
    return int(scrape(server.client)["q8d_threads"]) // GROUP + 1


def check_replies(servers, scenario):
    """Each reply is the same on every server, alone or not, as to a .npy body, and as NumPy's."""
    upload, messages = scenario.upload(), [case.message for case in scenario.cases]
    for server in servers:
        server.client.put(f"/v1/models/{scenario.name}", upload).ok(201)
    together = [
        reply
        for server in servers
        for reply in send_together(server, messages * _groups_to_fill(server))
    ]
    for i, case in enumerate(scenario.cases):
        try:
            _check_case(servers, case, together[i :: len(messages)])
        except AssertionError as error:
            raise AssertionError(case.title) from error


def runs_and_calls(client) -> np.ndarray:
    """How many of each the scenarios' models have had. Merged calls share a run."""
    series = scrape(client).items()
    return np.array(
        [
            sum(count for key, count in series if key.startswith(f'{name}_count{{model="m'))
            for name in ("q8d_batch_rows", "q8d_call_duration_seconds")
        ]
    )


def has_merged(client) -> bool:
    runs, calls = runs_and_calls(client)
    return runs < calls


def read_back(client) -> dict[str, bytes]:
    """The file of each model, once the listing is seen to agree with their descriptions."""
    listing = client.get("/v1/models", headers=LONG_HEADERS).ok().json()["models"]
    files = {}
    for entry in listing:
        path = f"/v1/models/{entry['name']}"
        assert client.get(path).json() == entry
        files[entry["name"]] = (
            client.get(path, format="safetensors", headers=LONG_HEADERS).ok().body
        )
    return files
