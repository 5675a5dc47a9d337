"""Running a stored model: the formats of requests and replies, and infer's options."""

import gzip
import re
import zlib

import numpy as np
import pytest

import reference
from client import assert_same, json_body, npy_body, npz_body, raw_body, safetensors_body
from reference import Quantized
from samples import assert_close, codes, floats

K, N = 13, 70
LABELS = [f"label {i}" for i in range(N)]


class Layer:
    def __init__(self, client, name, rng):
        self.weight, self.bias, self.x = floats(rng, N, K), floats(rng, N), floats(rng, 3, K)
        self.path = f"/v1/models/{name}"
        self.infer, self.tensor = f"{self.path}/infer", f"{self.path}/tensor"
        self.document = {"weight": self.weight, "bias": self.bias, "labels": LABELS}
        client.put(self.path, self.document).ok(201)

    def expected(self, x=None, **arguments):
        return reference.linear(self.x if x is None else x, self.weight, self.bias, **arguments)


@pytest.fixture
def layer(client, model_name, rng):
    return Layer(client, model_name, rng)


def format_of(reply):
    if reply.headers.get_content_type() == "application/json":
        return "json"
    if "X-Tensor-Shape" in reply.headers:
        return "raw"
    return "npy" if reply.body.startswith(b"\x93NUMPY") else "safetensors"


@pytest.mark.parametrize(
    ("encode", "default"),
    [
        (lambda x: json_body({"input": x.tolist()}), "json"),
        (npy_body, "npy"),
        (lambda x: safetensors_body({"input": x}), "safetensors"),
        (lambda x: npz_body({"input": x}), "json"),
    ],
)
@pytest.mark.parametrize("asked", [None, "json", "npy", "safetensors"])
def test_every_format_in_and_out(client, layer, encode, default, asked):
    mislabelled = {"Content-Type": "application/x-www-form-urlencoded"}
    query = {"format": asked} if asked else {}
    reply = client.post(layer.infer, encode(layer.x), headers=mislabelled, **query)
    assert_same(reply.output(), layer.expected())
    assert format_of(reply) == (asked or default)
    timing = reply.headers["Server-Timing"]
    assert re.fullmatch(r"queue;dur=\d+\.\d{3}, compute;dur=\d+\.\d{3}", timing)


def test_accept_asks_for_json(client, layer):
    accept = {"Accept": "application/json"}
    assert format_of(client.post(layer.infer, layer.x, headers=accept)) == "json"
    assert format_of(client.post(layer.infer, layer.x, headers=accept, format="npy")) == "npy"


@pytest.mark.parametrize(("name", "pack"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
def test_compressed_requests(client, layer, name, pack):
    headers = {"Content-Encoding": name}
    for body in (npy_body(layer.x), json_body({"input": layer.x})):
        assert_same(
            client.post(layer.infer, pack(body), headers=headers).output(), layer.expected()
        )
    client.put(layer.path, pack(json_body(layer.document)), headers=headers).ok()
    client.post(layer.infer, pack(body)[:-9], headers=headers).error(400, "malformed")


@pytest.mark.parametrize("shape", [(K,), (0, K), (2, 3, K), (2, 0, K), (3000, K)])
def test_any_batch_shape(client, layer, rng, shape):
    x = floats(rng, *shape)
    assert_same(client.post(layer.infer, x).output(), layer.expected(x))
    assert_same(client.post(layer.infer, {"input": x}).output(), layer.expected(x))


def test_a_reply_can_be_sent_back(client, layer):
    reply = client.post(layer.infer, {"input": layer.x}, out_type="uint8", out_scale=0.1).json()
    expected = Quantized(layer.expected(out_type="uint8", out_scale=0.1), 0.1)
    assert_same(client.op("dequantize", input=reply["output"]), reference.dequantize(expected))


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
def test_raw_bytes(client, layer, dtype):
    x = layer.x.astype(dtype)
    reply = client.post(layer.tensor, raw_body(x), dtype=dtype)
    assert reply.headers["X-Tensor-Shape"] == f"3,{N}"
    assert_same(reply.output(), layer.expected(x.astype(np.float32)))
    shaped = client.post(layer.tensor, raw_body(x), dtype=dtype, shape=[3, 1, K]).output()
    assert_same(shaped, reply.output().reshape(3, 1, N))


def test_raw_codes_with_parameters_in_the_query(client, layer, rng):
    x = codes(rng, "uint8", 2, K)
    reply = client.post(
        layer.tensor, raw_body(x), dtype="uint8", input_scale=0.25, input_zero_point=9
    )
    assert_same(reply.output(), layer.expected(Quantized(x, 0.25, 9)))


def test_mistakes_with_raw_bytes(client, layer):
    body = raw_body(layer.x)
    client.post(layer.tensor, body).error(400, "missing_argument", "dtype")
    client.post(layer.tensor, body[:-1], dtype="float32").error(400, "shape_mismatch", "bytes")
    client.post(layer.tensor, b"", dtype="float32").error(400, "shape_mismatch", "0 bytes")
    client.post(layer.tensor, body, dtype="float32", shape=[2, K]).error(400, "shape_mismatch")
    client.post(layer.tensor, layer.x, dtype="float32").error(400, "unsupported_format", "infer")
    client.post(layer.tensor, body, dtype="float32", top_k=1).error(
        400, "invalid_argument", "output="
    )


@pytest.mark.parametrize(
    ("body", "query", "code", "mention"),
    [
        ({}, {}, "missing_argument", "input"),
        ({"inputs": [[0] * K]}, {}, "unknown_argument", "inputs"),
        ({"input": [[0] * K]}, {"topk": 1}, "unknown_argument", "topk"),
        ({"input": [[0] * K], "top_k": 1}, {"top_k": 1}, "malformed", "top_k"),
        ({"input": [[0] * (K + 1)]}, {}, "shape_mismatch", str(K + 1)),
        ({"input": [[None] * K]}, {}, "type_mismatch", "null"),
        ({"input": "other/weight"}, {}, "type_mismatch", "input"),
        ({"input": [[0] * K]}, {"format": "xml"}, "invalid_argument", "format"),
        ({"input": [[0] * K]}, {"output": "scores"}, "invalid_argument", "scores"),
        ({"input": [[0] * K]}, {"out_type": "int8"}, "missing_argument", "out_scale"),
        ({"input": [[0] * K]}, {"indices": [0, N]}, "invalid_argument", str(N)),
        ({"input": [[0] * K]}, {"top_k": -1}, "invalid_argument", "k"),
        ({"input": [[0] * K]}, {"top_k": 1, "out_type": "int32"}, "invalid_argument", "int32"),
    ],
)
def test_mistakes_are_named_and_the_next_request_works(client, layer, body, query, code, mention):
    client.post(layer.infer, body, **query).error(400, code, mention)
    assert_same(client.post(layer.infer, layer.x).output(), layer.expected())


@pytest.mark.parametrize("encode", [json_body, safetensors_body, lambda d: npy_body(d["input"])])
def test_every_cut_of_a_body_is_refused(client, layer, encode):
    body = encode({"input": layer.x[:1]})
    for length in range(len(body)):
        assert client.post(layer.infer, body[:length]).status == 400
    client.post(layer.infer, body).ok()


def test_an_int32_reply_holds_what_gives_it_meaning(client, layer):
    reply = client.post(layer.infer, {"input": layer.x, "out_type": "int32"}).tensors()
    assert_same(reply["output"], layer.expected(out_type="int32"))
    scale = reply["input_scale"] * reply["weight_scale"]
    assert_same(reply["output"].astype(np.float32) * scale + reply["bias"], layer.expected())
    assert_same(client.post(layer.infer, layer.x, out_type="int32").output(), reply["output"])
    picked = client.post(layer.infer, layer.x, out_type="int32", output="input_scale").output()
    assert_same(picked, reply["input_scale"])


def test_a_chosen_scale_is_not_lost_in_npy(client, rng):
    x = floats(rng, 2, 3)
    assert "scale" in client.post("/v1/ops/quantize", x, dtype="int8").json()["output"]
    client.post("/v1/ops/quantize", x, dtype="int8", format="npy").error(400, "invalid_argument")
    assert format_of(client.post("/v1/ops/quantize", x, dtype="int8", output="output")) == "npy"
    assert format_of(client.post("/v1/ops/quantize", x, dtype="int8", scale=0.1)) == "npy"


@pytest.mark.parametrize("shape", [(K,), (3, K), (2, 2, K), (0, K), (2, 0, K)])
@pytest.mark.parametrize("k", [1, 4, N + 5])
def test_top_k_with_labels(client, layer, rng, shape, k):
    x = floats(rng, *shape)
    reply = client.post(layer.infer, x, top_k=k)
    values, indices = reference.top_k(layer.expected(x), k)
    assert list(reply.json()) == ["values", "indices", "labels"]
    assert_same(reply.tensors()["values"], values)
    assert_same(reply.tensors()["indices"], indices)
    assert reply.json()["labels"] == np.array(LABELS)[indices].tolist()
    assert_same(client.post(layer.infer, x, top_k=k, output="indices").output(), indices)


def test_a_shortlist_counts_in_the_full_layer(client, layer):
    shortlist = np.int32([69, 3, 3, 40, 17])
    scores = client.post(layer.infer, layer.x, indices=shortlist).output()
    assert_same(scores, layer.expected()[:, shortlist])
    reply = client.post(layer.infer, layer.x, indices=shortlist, top_k=2)
    indices = shortlist[reference.top_k(scores, 2)[1]]
    assert_same(reply.tensors()["indices"], indices)
    assert reply.json()["labels"] == np.array(LABELS)[indices].tolist()


def test_a_softmax_renormalizes_over_the_shortlist(client, layer):
    client.put(layer.path, layer.document, layers="linear,softmax").ok()
    result = client.post(layer.infer, layer.x, indices=[5, 1]).output()
    assert_close(result, reference.softmax(layer.expected()[:, [5, 1]]))
    client.post(layer.infer, layer.x, out_type="int32").error(400, "invalid_argument", "softmax")


def test_top_k_never_holds_all_scores(start_server, rng):
    client = start_server("--max-call-memory", "2M").client
    table, queries = floats(rng, 20_000, 4), floats(rng, 100, 4)
    client.put("/v1/models/table", table).ok(201)
    client.post("/v1/models/table/infer", queries).error(413, "too_large", "--max-call-memory")
    found = client.post("/v1/models/table/infer", queries, top_k=3).tensors()["indices"]
    assert_same(found, reference.top_k(reference.linear(queries, table), 3)[1])
