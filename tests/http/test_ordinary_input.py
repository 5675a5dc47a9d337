"""What NumPy, pandas and quantizers write is read, or refused with its real cause."""

import gzip
import json
import zlib

import numpy as np
import pytest

from client import assert_same, json_body, npy_body, npz_body, safetensors_body
from samples import codes, floats

GZIP = {"Content-Encoding": "gzip"}


@pytest.fixture
def infer(client, model_name):
    """The path of a model with two inputs."""
    client.put(f"/v1/models/{model_name}", np.eye(2, dtype=np.float32)).ok(201)
    return f"/v1/models/{model_name}/infer"


# ---- Compression ----


def test_a_sparse_batch_may_be_compressed(client, model_name, rng):
    batch = np.zeros((256, 20_000), np.float32)
    np.put_along_axis(batch, rng.integers(0, 20_000, (256, 50)), floats(rng, 256, 50), 1)
    client.put(f"/v1/models/{model_name}", floats(rng, 3, 20_000)).ok(201)
    path = f"/v1/models/{model_name}/infer"
    expected = client.post(path, batch).output()
    for body, headers in [
        (gzip.compress(npy_body(batch), 6), GZIP),
        (zlib.compress(npy_body(batch)), {"Content-Encoding": "deflate"}),
        (npz_body({"input": batch}), {}),
    ]:
        assert 64 * len(body) < batch.nbytes
        assert_same(client.post(path, body, headers=headers).output(), expected)


@pytest.mark.parametrize("kind", ["json", "safetensors"])
def test_labels_that_compress_well(client, model_name, kind):
    labels = [f"https://example.org/catalogue/products/category/{i}" for i in range(5000)]
    weight = np.ones((5000, 1), np.float32)
    if kind == "json":
        body = json_body({"weight": weight, "labels": labels})
    else:
        body = safetensors_body({"weight": weight}, labels=labels)
    reply = client.put(f"/v1/models/{model_name}", gzip.compress(body), headers=GZIP)
    assert reply.ok(201).json()["labels"] == labels


@pytest.mark.parametrize("pack", [gzip.compress, zlib.compress])
def test_a_compressed_body_meets_the_limits_of_the_plain_one(start_server, pack):
    limits = {"--max-json": 6 << 20, "--max-body": 1 << 20, "--max-upload": 2 << 20}
    flags = [word for pair in limits.items() for word in pair]
    client = start_server(*flags, "--max-call-memory", "100K").client

    def padded_file(size):
        header = b'{"input": {"dtype": "F32", "shape": [1, 1], "data_offsets": [0, 4]}}'
        return (size - 12).to_bytes(8, "little") + header.ljust(size - 12) + bytes(4)

    for method, path, flag, make in [
        ("POST", "/v1/ops/relu", "--max-json", b'{"input": 1}'.ljust),
        ("POST", "/v1/ops/relu", "--max-body", padded_file),
        ("PUT", "/v1/models/m", "--max-upload", padded_file),
    ]:
        reply = client.request(method, path, pack(make(limits[flag])), headers=GZIP)
        assert reply.status < 300, reply
        reply = client.request(method, path, pack(make(limits[flag] + 1)), headers=GZIP)
        reply.error(413, "too_large", flag)


# ---- Types and values ----


@pytest.mark.parametrize("rows", [5, 5000])
@pytest.mark.parametrize("scale_type", [np.float16, np.float32])
def test_rows_of_zeros_may_have_the_scale_zero(client, model_name, rng, rows, scale_type):
    weight, bias, batch = codes(rng, "int8", rows, 8), floats(rng, rows), floats(rng, 3, 8)
    scale = rng.uniform(0.01, 0.1, (rows, 1)).astype(scale_type)
    weight[2], scale[2] = 0, 1
    tensors = {"weight": weight, "weight_scale": scale, "bias": bias}
    path = f"/v1/models/{model_name}"
    client.put(path, safetensors_body(tensors)).ok(201)
    expected = client.post(f"{path}/infer", batch).output()
    scale[2] = 0
    client.put(path, safetensors_body(tensors)).ok()
    assert_same(client.post(f"{path}/infer", batch).output(), expected)
    client.put(path, client.get(path, format="safetensors").body).ok()
    assert_same(client.post(f"{path}/infer", batch).output(), expected)
    scale[:] = 0
    client.put(path, safetensors_body(tensors)).error(400, "invalid_argument", "0 throughout")
    weight[:] = 0
    client.put(path, safetensors_body(tensors)).ok()
    assert_same(client.post(f"{path}/infer", batch).output(), np.tile(bias, (3, 1)))


def test_booleans_are_data_but_no_indices(client, infer):
    dummies = np.asfortranarray([[True, False], [True, True]])  # as pandas.get_dummies gives
    for body in (dummies, safetensors_body({"input": dummies})):
        assert_same(client.post(infer, body).output(), np.float32(dummies))
        assert_same(client.post("/v1/ops/relu", body).output(), np.float32(dummies))
    masked = npz_body({"input": dummies, "indices": dummies[0]})
    client.post(infer, masked).error(400, "type_mismatch", "indices", "flatnonzero")
    masked = npz_body({"weight": np.eye(2), "indices": dummies[0]})
    client.post("/v1/ops/take_weight", masked).error(400, "type_mismatch", "flatnonzero")


@pytest.mark.parametrize(
    ("classes", "labels"),
    [
        (np.array(["no", "größer"]), ["no", "größer"]),
        (np.array([b"no", b"yes"]), ["no", "yes"]),
        (np.array([False, True]), ["false", "true"]),
        (np.int64([-1, 2**40]), ["-1", str(2**40)]),
    ],
)
def test_classes_in_an_npz_are_the_labels(client, model_name, classes, labels):
    path = f"/v1/models/{model_name}"
    tensors = {"coef_": np.eye(2), "intercept_": np.zeros(2)}
    client.put(path, npz_body(tensors | {"classes_": classes})).ok(201)
    reply = client.post(f"{path}/infer", {"input": [[1, 0], [0, 1]], "top_k": 1})
    assert reply.json()["labels"] == [[label] for label in labels]
    reply = client.put(path, npz_body(tensors | {"classes_": classes.astype(object)}))
    reply.error(400, "type_mismatch", "classes_", "astype(str)")


def test_zero_points_may_be_whole_floats(client, model_name):
    path = f"/v1/models/{model_name}"
    tensors = {"weight": np.uint8([[7], [9]]), "weight_scale": np.float16([2, 4])}
    client.put(path, npz_body(tensors | {"weight_zero_point": np.float16([8, 6])})).ok(201)
    assert client.post(f"{path}/infer", np.int64([[3]])).output().tolist() == [[-6, 36]]
    reply = client.put(path, npz_body(tensors | {"weight_zero_point": np.float16([8, 6.5])}))
    reply.error(400, "type_mismatch", "6.5", "(q - zero_point) * scale")


# ---- Advice ----

CSV, FRAME = "looks like CSV", "df.to_numpy('float32')"
# The layouts of pandas' to_json().
FRAMES = {
    "columns": {"a": {"0": 1.5, "1": 3}, "b": {"0": 2, "1": None}},
    "index": {"0": {"a": 1.5, "b": 2}, "1": {"a": 3, "b": 4}},
    "records": [{"a": 1.5, "b": 2}, {"a": 3, "b": 4}],
    "split": {"columns": ["a", "b"], "index": [0, 1], "data": [[1.5, 2], [3, 4]]},
    "table": {"schema": {"fields": [{"name": "a"}]}, "data": [{"index": 0, "a": 1.5}]},
}
MISTAKES = {
    "CSV": (b"1.5,2\n3,4\n", CSV, FRAME),
    "CSV with names": (b",a,b\n0,1.5,2\n", CSV),
    "CSV named like JSON words": (b"Name,true\r\n1,2\r\n", CSV),
    "quoted CSV": (b'"a","b"\n"1","2"\n', CSV),
    "CSV from Excel": ("a;b\r\n1,5;2\r\n".encode("utf-8-sig"), CSV),
    "TSV": (b"-1\t2\n", CSV),
    "TSV in UTF-16": ("a\tb\r\n1\t2\r\n".encode("utf-16"), CSV),
    "savetxt": (b"# a b\n1.0e+00 2.0e+00\n", CSV),
    "one column": (b"1\n2\n", CSV),
    "prose": (b"error: 404 not found", "body is not JSON"),
    "Parquet": (b"PAR1\x15\x04\x15 ", "Parquet", FRAME),
    "JSON Lines": (b'{"a":1,"b":2}\n{"a":3,"b":4}\n', "line 2", "JSON Lines"),
    **{f"{name} as input": ({"input": frame}, "pandas", FRAME) for name, frame in FRAMES.items()},
    **{f"{name} as body": (frame, "pandas", FRAME) for name, frame in FRAMES.items()},
    "values as body": ([[1.5, 2], [3, 4]], '{"input": ...}'),
    "TensorFlow Serving": ({"instances": [[1, 2]]}, "TensorFlow Serving", '{"input": [['),
    "sparse matrix": (npz_body({"indptr": np.int32([0]), "data": np.ones(0)}), "toarray"),
    "MLflow": ({"dataframe_split": FRAMES["split"]}, "pandas", FRAME),
    "Open Inference": (
        {"inputs": [{"name": "input", "datatype": "FP32", "shape": [1, 2], "data": [1, 2]}]},
        "/v2/models/NAME/infer",
    ),
    "body encoded twice": (json.dumps({"input": [[1, 2]]}), "twice"),
    "missing value": ({"input": [[1, None]]}, "[0, 1]", "fillna"),
    "quoted numbers": ({"input": [["1.5", "2"]]}, "[0, 0]", "without quotes"),
    "quoted NaN": ({"input": [[1, "NaN"]]}, "[0, 1]", "without quotes"),
    "JSON booleans": ({"input": [[1, True]]}, "[0, 1]", "0 and 1"),
    "encoded twice": ({"input": json.dumps([[1, 2]])}, "twice"),
    "str of a dict": (b"{'input': [[1, 2]]}", "json.dumps"),
    "nan": (b'{"input": [[1, nan]]}', "write NaN"),
    "-inf": (b'{"input": [[1, -inf]]}', "-Infinity"),
    "None": (b'{"input": [[1, None]]}', "Python"),
    "NumPy scalars": (b'{"input": [[np.float32(1.0), np.float32(2.0)]]}', "tolist"),
    "repr of an array": (b'{"input": array([[1., 2.]])}', "tolist"),
    "repr of a tensor": (b'{"input": tensor([[1., 2.]])}', "tolist"),
    "str of integers": (b'{"input": [[1 2]\n [3 4]]}', "without commas"),
    "str of one row": (b'{"input": [[1.5 2.5]]}', "without commas"),
    "str of whole floats": (b'{"input": [[1. 2.]]}', "tolist"),
    "quotes lost in a shell": (b"{input: [[1, 2]]}", "shell"),
    "last comma": (b'{"input": [[1, 2],]}', "no comma"),
    "typographic quotes": ("{\u201cinput\u201d: [[1, 2]]}".encode(), "straight"),
    "Latin-1": ('{"gr\xf6\xdfe": 1}'.encode("latin-1"), "not UTF-8"),
    "objects": (np.array([[1.5, True]], object), "mixed types", FRAME),
    "records": (np.zeros(2, [("a", "f4"), ("b", "i8")]), "named fields", FRAME),
    "strings": (np.array([["1", "2"]]), "strings", "astype"),
    "timestamps": (np.int64([[1, 1_700_000_000_000]]), "[0, 1]", "as floats"),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_an_error_names_the_cause(client, infer, name):
    body, *words = MISTAKES[name]
    reply = client.post(infer, body)
    reply.error(400, reply.json()["code"], *words)
