"""The dialects give the numbers of q8d's own route, in their own forms."""

import base64
import struct

import numpy as np
import pytest

import open_inference
from checkpoints import write
from client import assert_same, json_body, npy_body, safetensors_body
from daemon import Server
from text_folders import TextFolder, wordpiece_tokenizer
from text_routes import (
    COHERE,
    EMBED,
    LABELS,
    LONG,
    MAX_TOKENS,
    OPENAI,
    PREDICT,
    PROMPT,
    RERANK,
    ROOT,
    TEXTS,
    WIDTH,
    native,
    tokens,
    write_models,
)

MANY = [f"cat {number} dog" for number in range(2048)]
ESCAPED = 'é"猫\0\x01😀 ' * 20_000  # many increments, which end inside characters


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(*write_models(tmp_path_factory.mktemp("models"))) as started:
        yield started


def unit_rows(rows):
    return rows / np.linalg.norm(rows.astype(float), axis=1, keepdims=True)


def sigmoid(logits):
    return 1 / (1 + np.exp(-logits.astype(float)))


def best_first(logits):
    return np.argsort(-logits, kind="stable").tolist()


def openai_rows(reply):
    data = reply.ok().json()["data"]
    assert [(item["object"], item["index"]) for item in data] == [
        ("embedding", index) for index in range(len(data))
    ]
    rows = [item["embedding"] for item in data]
    if isinstance(rows[0], str):
        rows = [np.frombuffer(base64.b64decode(row, validate=True), "<f4") for row in rows]
    return np.float32(rows)


def tei_rows(reply):
    return np.float32(reply.ok().json())


@pytest.mark.parametrize("texts", ["a cat", TEXTS, MANY], ids=["one", "some", "most"])
def test_a_normalized_model_gives_the_same_bytes_on_every_route(client, texts):
    expected = native(client, "unit", texts)
    assert expected.shape == (1 if isinstance(texts, str) else len(texts), WIDTH)
    for options in [{}, {"encoding_format": "base64"}, {"dimensions": WIDTH}]:
        assert_same(openai_rows(OPENAI.post(client, texts, model="unit", **options)), expected)
    for route, normalize in [(EMBED, True), (EMBED, False), (ROOT, None)]:
        reply = route.post(client, texts, model="unit", normalize=normalize)
        assert_same(tei_rows(reply), expected)


@pytest.mark.parametrize("model", ["embedder", "unit"])
@pytest.mark.parametrize("dimensions", [1, 2, 3, WIDTH - 1])
@pytest.mark.parametrize("texts", [TEXTS, MANY], ids=["some", "most"])
def test_dimensions_are_cut_and_then_normalized(client, model, dimensions, texts):
    kept = native(client, model, texts)[:, :dimensions]
    expected = client.op("l2_normalize", input=kept)
    np.testing.assert_allclose(expected, unit_rows(kept), rtol=1e-6)
    options = {"model": model, "dimensions": dimensions}
    for form in ("float", "base64"):
        reply = OPENAI.post(client, texts, encoding_format=form, **options)
        assert_same(openai_rows(reply), expected)
    assert_same(tei_rows(EMBED.post(client, texts, **options)), expected)
    assert_same(tei_rows(EMBED.post(client, texts, normalize=False, **options)), kept)


def test_other_models_are_normalized_by_the_route(client):
    rows = native(client, "embedder", TEXTS)
    assert not np.allclose(rows, unit_rows(rows))
    expected = client.op("l2_normalize", input=rows)
    assert_same(openai_rows(OPENAI.post(client)), expected)
    assert_same(tei_rows(EMBED.post(client)), expected)
    assert_same(tei_rows(EMBED.post(client, normalize=False)), rows)


def test_openai_usage_counts_tokens_after_cutting(client):
    reply = OPENAI.post(client, [*TEXTS, LONG]).ok().json()
    count = sum(map(len, tokens(client, "embedder", TEXTS))) + MAX_TOKENS
    del reply["data"]
    usage = {"prompt_tokens": count, "total_tokens": count}
    assert reply == {"object": "list", "model": "embedder", "usage": usage}


@pytest.mark.parametrize(
    ("route", "members", "code", "mention"),
    [
        (OPENAI, {"dimensions": 0}, "invalid_argument", f"1 to {WIDTH}"),
        (EMBED, {"dimensions": WIDTH + 1}, "invalid_argument", f"1 to {WIDTH}"),
        (OPENAI, {"encoding_format": "int8"}, "invalid_argument", "base64"),
        (OPENAI, {"input": ["a", ""]}, "missing_argument", "input[1]: the text is empty"),
        (EMBED, {"inputs": ""}, "missing_argument", "inputs: the text is empty"),
        (EMBED, {"inputs": [["a", "b"]]}, "type_mismatch", "inputs[0]"),
        (EMBED, {"normalize": "perhaps"}, "invalid_argument", "normalize"),
        (RERANK, {"query": None}, "missing_argument", "query"),
        (RERANK, {"query": ["a"]}, "type_mismatch", "query"),
        (PREDICT, {"inputs": ["a", "b", "c"]}, "invalid_argument", '[["a"], ["b"], ["c"]]'),
        (PREDICT, {"inputs": [["a"], []]}, "missing_argument", "inputs[1]"),
        (COHERE[0], {"top_n": 0}, "invalid_argument", "top_n"),
        (COHERE[0], {"documents": [{"title": "a"}]}, "missing_argument", 'documents[0]: "text"'),
        (COHERE[0], {"rank_fields": ["title"]}, "invalid_argument", "rank_fields"),
        (COHERE[1], {"max_tokens_per_doc": 0}, "invalid_argument", "max_tokens_per_doc"),
    ],
)
def test_bad_members(client, route, members, code, mention):
    route.error(route.post(client, **members), 400, code, mention)


@pytest.mark.parametrize("texts", [[*TEXTS, "", TEXTS[0], ESCAPED], MANY], ids=["some", "most"])
def test_reranking(client, texts):
    logits = native(client, "reranker", "a cat", pair=texts)[:, 0]
    scores, order = client.op("sigmoid", input=logits), best_first(logits)
    np.testing.assert_allclose(scores, sigmoid(logits), rtol=1e-5)

    def check(results, key, expected):
        assert [result.pop("index") for result in results] == order[: len(results)]
        assert_same(np.float32([r.pop(key) for r in results]), expected[order[: len(results)]])
        return results

    ranks = RERANK.post(client, texts).ok().json()
    assert client.post("/", RERANK.body(texts), model="reranker").json() == ranks
    assert check(ranks, "score", scores) == [{}] * len(texts)
    ranks = RERANK.post(client, texts, raw_scores=True, return_text=True).ok().json()
    assert check(ranks, "score", logits) == [{"text": texts[index]} for index in order]
    for route in COHERE:
        results = route.post(client, texts, top_n=5000).ok().json()["results"]
        assert check(results, "relevance_score", scores) == [{}] * len(texts)
        documents = [{"text": text, "title": "ignored"} for text in texts]
        options = {"top_n": len(texts) - 1, "return_documents": True, "rank_fields": ["text"]}
        results = route.post(client, documents, **options).ok().json()["results"]
        expected = [{"document": {"text": texts[index]}} for index in order[:-1]]
        assert check(results, "relevance_score", scores) == expected


def test_max_tokens_per_doc_cuts_only_the_documents(client):
    options = {"query": "the cat sat on a dog ran", "return_documents": True}
    documents = [LONG, "a dog", "a cat sat", ""]
    reply = COHERE[1].post(client, documents, max_tokens_per_doc=3, **options).ok().json()
    expected = COHERE[1].post(client, ["the cat sat", *documents[1:]], **options).ok().json()
    for result in expected["results"]:
        result["document"]["text"] = documents[result["index"]]
    assert reply == expected
    assert reply["usage"] == {"total_tokens": 4 * (7 + 3) + 3 + 2 + 3}


def test_predicting(client):
    def expected(logits, scores):
        return [(LABELS[column], scores[column]) for column in best_first(logits)]

    def found(predictions):
        return [(item["label"], np.float32(item["score"])) for item in predictions]

    single = native(client, "classifier", TEXTS[0])
    logits = np.vstack([single, native(client, "classifier", TEXTS[0], pair=TEXTS[1])])
    softmax = client.op("softmax", input=logits)
    np.testing.assert_allclose(softmax, np.exp(logits) / np.exp(logits).sum(1)[:, None], rtol=1e-5)
    for raw_scores, scores in [(False, softmax), (True, logits)]:
        one, pair = map(expected, logits, scores)
        for route in (PREDICT, ROOT):
            options = {"model": "classifier", "raw_scores": raw_scores}
            for inputs, wanted in [(TEXTS[0], one), (TEXTS[:1], one), (TEXTS[:2], pair)]:
                assert found(route.post(client, inputs=inputs, **options).ok().json()) == wanted
        batch = PREDICT.post(client, inputs=[TEXTS[:1], TEXTS[:2]] * 1024, raw_scores=raw_scores)
        assert [*map(found, batch.ok().json())] == [one, pair] * 1024


def test_each_label_of_a_multi_label_model_has_its_own_sigmoid(start_server, tmp_path):
    folder = TextFolder(tmp_path / "classifier", labels=LABELS)
    write(
        folder.path / "config.json", folder.config | {"problem_type": "multi_label_classification"}
    )
    client = start_server("--models", folder.path, "--precision", "float32").client
    scores = {item["label"]: item["score"] for item in PREDICT.post(client, "a cat").ok().json()}
    expected = sigmoid(folder.expected(["a cat"])[0])
    np.testing.assert_allclose([scores[label] for label in LABELS], expected, atol=1e-4)


def test_predicting_with_a_reranker_gives_its_sigmoid(client):
    (rank,) = RERANK.post(client, ["a dog"]).ok().json()
    reply = PREDICT.post(client, inputs=["a cat", "a dog"], model="reranker")
    assert reply.ok().json() == [{"score": rank["score"], "label": "LABEL_0"}]


@pytest.mark.parametrize("prompt_name", [None, "query"])
def test_tokens_are_slices_of_their_texts(client, prompt_name):
    texts = [*TEXTS, LONG, " ", "é" * 30_000, ESCAPED[:5000]]
    whole = tokens(client, "embedder", texts, prompt_name=prompt_name)
    bare = tokens(client, "embedder", texts, prompt_name=prompt_name, add_special_tokens=False)
    assert len(whole) == len(texts) and len(whole[len(TEXTS)]) > MAX_TOKENS
    assert [found[1:-1] for found in whole] == bare
    for text, (first, *middle, last) in zip(texts, whole):
        for token, name in [(first, "[CLS]"), (last, "[SEP]")]:
            assert [token[k] for k in ("special", "start", "stop", "text")] == [
                True,
                None,
                None,
                name,
            ]
        sent = ((PROMPT if prompt_name else "") + text).encode()
        for token in middle:
            assert token["special"] is False
            assert token["text"].encode() == sent[token["start"] : token["stop"]] != b""
    words = ["the", "dog"] * bool(prompt_name) + ["a", "cat"]
    assert [token["text"] for token in bare[0]] == words
    for text, found in zip(texts, whole):
        expected = wordpiece_tokenizer().encode((PROMPT if prompt_name else "") + text).ids
        assert [token["id"] for token in found] == expected


def test_info(client):
    labels = {
        "id2label": {str(i): label for i, label in enumerate(LABELS)},
        "label2id": {label: i for i, label in enumerate(LABELS)},
    }
    one_label = {"id2label": {"0": "LABEL_0"}, "label2id": {"LABEL_0": 0}}
    for model, model_type in [
        ("embedder", {"embedding": {"pooling": "mean"}}),
        ("classifier", {"classifier": labels}),
        ("reranker", {"reranker": one_label}),
    ]:
        info = client.get("/info", model=model).ok().json()
        assert (info["model_id"], info["model_type"]) == (model, model_type)
        assert (info["max_input_length"], info["max_client_batch_size"]) == (MAX_TOKENS, 2048)
        assert info["model_sha"] == client.get(f"/v1/models/{model}").json()["checksum"]


def test_the_native_route_has_every_reply_format(client):
    path, expected = "/v1/models/embedder/infer", native(client, "embedder", [*TEXTS, ""])
    for reply_format in ("json", "npy"):
        reply = client.post(path, {"input": [*TEXTS, ""]}, format=reply_format)
        assert_same(reply.output(), expected)
    for text in ("a cat", "12", "true", "1,2"):
        assert_same(client.post(path, input=text).output(), native(client, "embedder", text))


def test_the_native_route_ranks_labels(client):
    logits = native(client, "classifier", TEXTS, pair=TEXTS[::-1])
    assert_same(logits[:1], native(client, "classifier", TEXTS[0], pair=TEXTS[-1]))
    body = {"input": TEXTS, "pair": TEXTS[::-1], "top_k": 2}
    reply = client.post("/v1/models/classifier/infer", body).ok()
    order = [best_first(row)[:2] for row in logits]
    assert reply.json()["labels"] == [[LABELS[column] for column in row] for row in order]
    assert_same(reply.tensors()["values"], np.take_along_axis(logits, np.array(order), 1))


def test_a_request_overrides_the_side_that_the_model_cuts(start_server, tmp_path):
    folder = TextFolder(tmp_path / "m", max_tokens=4)
    write(folder.path / "tokenizer_config.json", {"truncation_side": "left"})
    client = start_server("--models", folder.path).client
    for direction, kept in [(None, "cat sat"), ("left", "cat sat"), ("right", "the cat")]:
        found = native(client, "m", "the cat sat", truncation_direction=direction)
        assert_same(found, native(client, "m", kept))


def test_a_text_may_hold_nul(client):
    """This tokenizer deletes a NUL, so what follows it must still count."""
    assert_same(native(client, "embedder", "a \0cat"), native(client, "embedder", "a cat"))


@pytest.mark.parametrize(
    ("model", "body", "code", "mention"),
    [
        ("embedder", npy_body(np.int32([[1, 2]])), "unsupported_format", "strings in JSON"),
        ("embedder", safetensors_body({"input": [1]}), "unsupported_format", "strings in JSON"),
        ("embedder", {"input": [[1, 2]]}, "type_mismatch", "takes text"),
        ("embedder", {"input": np.int32([1])}, "type_mismatch", "a list of strings"),
        ("embedder", {"inputs": "a"}, "unknown_argument", "input and pair"),
        ("embedder", {}, "missing_argument", "input"),
        ("embedder", ["a"], "invalid_argument", '{"input": ...}'),
        ("embedder", {"input": "a", "pair": "b"}, "invalid_argument", "single texts"),
        ("embedder", {"input": LONG, "truncate": False}, "text_too_long", str(MAX_TOKENS)),
        ("reranker", {"input": ["a", "b"], "pair": "c"}, "shape_mismatch", "2 texts"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_native_errors(client, model, body, code, mention):
    client.post(f"/v1/models/{model}/infer", body).error(400, code, mention)


def test_other_ways_to_send_numbers_get_advice(client):
    reply = client.post("/v1/models/embedder/tensor", bytes(8), dtype="int32")
    reply.error(400, "unsupported_format", "takes texts", "/v1/models/embedder/infer")
    reply = open_inference.infer(client, "embedder", {"input": np.int32([[1]])})
    reply.error(400, "type_mismatch", "BYTES")
    reply = client.post("/v2/models/embedder/infer", bytes(8), headers={open_inference.HEADER: 0})
    reply.error(400, "invalid_argument", "BYTES")
    client.post("/v1/models/embedder:predict").error(404, "not_found", '{"input": ["a text"')


@pytest.mark.parametrize("binary", [(), ("input",), ("input", "pair")])
@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
@pytest.mark.parametrize("texts", [[*TEXTS, "", ESCAPED], MANY], ids=["some", "most"])
def test_open_inference(client, binary, shape, texts):
    logits = native(client, "classifier", texts, pair=texts[::-1])
    inputs = {"input": np.array(texts, object), "pair": np.array(texts[::-1], object)}
    inputs = {name: array.reshape(shape) for name, array in inputs.items()}

    def outputs(**members):
        reply = open_inference.infer(client, "classifier", inputs, binary, **members)
        return open_inference.outputs(reply)

    assert_same(outputs(parameters={"binary_data_output": True})["output"], logits)
    best = logits.argmax(1)
    assert outputs(parameters={"top_k": 1})["labels"].tolist() == [[LABELS[i]] for i in best]
    classes = outputs(outputs=[{"name": "output", "parameters": {"classification": 1}}])["output"]
    assert classes.tolist() == [[f"{row[i]:f}:{i}:{LABELS[i]}"] for row, i in zip(logits, best)]


def test_open_inference_takes_the_settings_as_parameters(client):
    inputs = {"input": np.array([LONG], object)}
    settings = {"prompt_name": "query", "truncation_direction": "left"}
    reply = open_inference.infer(client, "embedder", inputs, parameters=settings)
    expected = native(client, "embedder", LONG, **settings)
    assert_same(open_inference.outputs(reply)["output"], expected)
    assert reply.headers["X-Truncated-Inputs"] == "1"
    reply = open_inference.infer(client, "embedder", inputs, parameters={"truncate": False})
    reply.error(400, "text_too_long")


def test_open_inference_describes_the_texts(client):
    text, pair = ({"name": name, "datatype": "BYTES", "shape": [-1]} for name in ("input", "pair"))
    metadata = client.get("/v2/models/embedder").ok().json()
    assert metadata["inputs"] == [text]
    assert metadata["outputs"] == [{"name": "output", "datatype": "FP32", "shape": [-1, WIDTH]}]
    assert client.get("/v2/models/reranker").json()["inputs"] == [text, pair]
    config = client.get("/v2/models/reranker/config").json()
    assert (config["max_batch_size"], config["output"][0]["dims"]) == (0, [-1, 1])
    assert config["input"] == [
        {"name": "input", "data_type": "TYPE_STRING", "dims": [-1]},
        {"name": "pair", "data_type": "TYPE_STRING", "dims": [-1], "optional": True},
    ]


def element(data, length=None):
    return struct.pack("<I", len(data) if length is None else length) + data


@pytest.mark.parametrize(
    ("shape", "data", "status", "code", "mention"),
    [
        ([2], element(b"a"), 400, "malformed", "input[1]: the binary data ends too early"),
        ([1], element(b"a", 2), 400, "malformed", "ends too early"),
        ([1], element(b"a", 2**32 - 1), 400, "malformed", "ends too early"),
        ([1], element(b"a") + b"xy", 400, "malformed", "2 bytes follow"),
        ([2], element(b"a") + element(b"\xc3"), 400, "malformed", "input[1]: the text is not UTF"),
        ([1], element(b"a" * 300_000 + b"\xed\xa0\x80"), 400, "malformed", "not UTF-8"),
        ([1, 2], element(b"a") * 2, 400, "shape_mismatch", "[texts, 1]"),
        ([0], b"", 400, "missing_argument", "empty"),
        ([2049], element(b"a") * 2049, 413, "too_large", "2048"),
        ([3], ["a", "b"], 400, "shape_mismatch", "the shape says 3"),
        ([2], ["a", 1], 400, "type_mismatch", "input[1]"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_bytes_inputs(client, shape, data, status, code, mention):
    is_binary = isinstance(data, bytes)
    place = {"parameters": {"binary_data_size": len(data)}} if is_binary else {"data": data}
    head = json_body({"inputs": [{"name": "input", "datatype": "BYTES", "shape": shape} | place]})
    body, headers = head + (data if is_binary else b""), {open_inference.HEADER: len(head)}
    client.post("/v2/models/embedder/infer", body, headers=headers).error(status, code, mention)
