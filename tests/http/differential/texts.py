"""The same for text models: every route and size, alone and merged, against NumPy."""

import base64
import struct
from dataclasses import dataclass
from itertools import cycle

import numpy as np

from client import assert_same, json_body
from differential.checks import send_alone, send_together
from text_folders import ARCHITECTURES, POOLINGS, TextFolder, random_texts

# How many texts a request has, and the most words in one: on both sides of a batch and a piece.
SIZES = [(1, 1), (1, 60), (3, 8), (2, 300), (65, 2), (7, 12), (20, 60), (1, 5)]


@dataclass
class TextMessage:
    path: str
    body: bytes
    values_of: object  # from a reply to the rows that the native route gives
    headers: dict | None = None

    def send(self, client):
        client.send("POST", self.path, self.body, headers=self.headers)


def _json(path, body, values_of):
    return TextMessage(path, json_body(body), lambda reply: np.float32(values_of(reply.json())))


def _native(name, texts, pairs, format="npy"):
    body = json_body({"input": texts} | ({"pair": pairs} if pairs else {}))
    return TextMessage(f"/v1/models/{name}/infer?format={format}", body, lambda r: r.output())


def _open_inference(name, texts, pairs):
    inputs, data = [], b""
    for key, items in [("input", texts), ("pair", pairs)][: 2 if pairs else 1]:
        packed = b"".join(struct.pack("<I", len(t.encode())) + t.encode() for t in items)
        entry = {"name": key, "datatype": "BYTES", "shape": [len(items)]}
        inputs.append(entry | {"parameters": {"binary_data_size": len(packed)}})
        data += packed
    header = json_body({"inputs": inputs})
    return TextMessage(
        f"/v2/models/{name}/infer",
        header + data,
        lambda reply: np.float32(reply.json()["outputs"][0]["data"]).reshape(len(texts), -1),
        {"Inference-Header-Content-Length": str(len(header))},
    )


def _openai(name, texts, pairs):
    return _json(
        "/v1/embeddings",
        {"model": name, "input": texts, "encoding_format": "base64"},
        lambda reply: [
            np.frombuffer(base64.b64decode(i["embedding"]), "<f4") for i in reply["data"]
        ],
    )


def _embed(name, texts, pairs):
    return _json(f"/embed?model={name}", {"inputs": texts}, lambda reply: reply)


def _rerank(name, texts, pairs):
    return _json(
        "/rerank",
        {"model": name, "query": texts[0], "texts": pairs, "raw_scores": True},
        lambda reply: [[item["score"]] for item in sorted(reply, key=lambda item: item["index"])],
    )


def _predict(name, texts, pairs):
    return _json(
        f"/predict?model={name}",
        {"inputs": list(zip(texts, pairs)), "raw_scores": True},
        lambda reply: [
            [i["score"] for i in sorted(row, key=lambda i: i["label"])] for row in reply
        ],
    )


NATIVE = [_native, lambda *request: _native(*request, format="json"), _open_inference]
ROUTES = {(): [_openai, _embed], ("score",): [_rerank], ("a", "b", "c"): [_predict]}


def write_folders(parent, rng, count) -> list[TextFolder]:
    kinds = zip(range(count), cycle(ARCHITECTURES), cycle(ROUTES))
    return [
        TextFolder(
            parent / f"m{i}",
            model_type,
            labels,
            str(rng.choice(list(POOLINGS))),
            max_tokens=int(rng.choice([17, 65, 130])),
            width=int(rng.choice([24, 51, 144])),
            seed=i,
        )
        for i, model_type, labels in kinds
    ]


def check_text_replies(servers, folder, rng, tolerance, sizes=SIZES):
    """Each reply is the same on every server, alone or not, and has each text's own bytes."""
    name, routes = folder.path.name, NATIVE + ROUTES[folder.labels]
    requests = []
    for count, most_words in sizes:
        texts = random_texts(rng, count, most_words)
        requests.append(([texts[0]] * count, texts) if folder.labels else (texts, None))
    first = int(rng.integers(len(routes)))
    messages = [routes[(first + i) % len(routes)](name, *r) for i, r in enumerate(requests)]
    together = [send_together(server, messages) for server in servers]

    client = servers[0].client
    for i, (message, (texts, pairs)) in enumerate(zip(messages, requests)):
        alone = send_alone(client, message).ok()
        assert all(replies[i].body == alone.body for replies in together), message.path
        singly = [_native(name, [t], pairs and [pairs[j]]) for j, t in enumerate(texts)]
        rows = np.concatenate([send_alone(client, one).output() for one in singly])
        assert_same(message.values_of(alone), rows)
        np.testing.assert_allclose(rows, folder.expected(texts, pairs), atol=tolerance)
