"""Inference over the Open Inference Protocol gives what /v1 gives."""

import gzip
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from client import assert_same, npy_body
from metrics import scrape
from open_inference import DATATYPES, HEADER, encode, head, infer, outputs
from samples import codes, floats

LABELS = ["cat", 'a "dog"', "é:ü", "", "bird"]
BINARY_OUTPUT = {"binary_data_output": True}
either_format = pytest.mark.parametrize("is_binary", [False, True], ids=["json", "binary"])


@pytest.fixture
def model(client, model_name, rng):
    """Eight inputs and five labelled outputs."""
    document = {"weight": floats(rng, 5, 8), "bias": floats(rng, 5), "labels": LABELS}
    client.put(f"/v1/models/{model_name}", document).ok(201)
    return model_name


def on_v1(client, model, tensors, **options):
    return client.post(
        f"/v1/models/{model}/infer", tensors | options, format="safetensors"
    ).tensors()


def assert_all_same(actual, expected):
    assert actual.keys() == expected.keys()
    for name in expected:
        assert_same(actual[name], expected[name])


def classification(count, name="output", **parameters):
    return [{"name": name, "parameters": {"classification": count, **parameters}}]


@either_format
@pytest.mark.parametrize("shape", [(1, 8), (8,), (0, 8), (2, 3, 8), (20000, 8)], ids=str)
def test_results_are_those_of_v1(client, model, rng, shape, is_binary):
    x = {"input": floats(rng, *shape)}
    reply = infer(
        client, model, x, x if is_binary else (), parameters={"binary_data_output": is_binary}
    )
    assert_all_same(outputs(reply), on_v1(client, model, x))
    assert reply.headers["Content-Type"] == f"application/{'octet-stream' if is_binary else 'json'}"
    assert "compute;dur=" in reply.headers["Server-Timing"]


@either_format
@pytest.mark.parametrize("dtype", DATATYPES)
def test_every_datatype(client, model, rng, dtype, is_binary):
    x = {"input": rng.integers(0, 100, (2, 8)).astype(dtype)}
    reply = infer(client, model, x, x if is_binary else ())
    assert_all_same(outputs(reply), on_v1(client, model, x))


@pytest.mark.parametrize("request_id", ["", 'a "quoted"\n id', None])
def test_the_reply_names_the_model_and_the_request(client, model, rng, request_id):
    reply = head(infer(client, model, {"input": floats(rng, 1, 8)}, id=request_id))
    assert (reply["model_name"], reply["model_version"]) == (model, "1")
    assert reply.get("id") == request_id


def test_nested_data_and_unknown_keys_are_accepted(client, model, rng):
    x = floats(rng, 2, 8)
    entry = {"name": "input", "datatype": "FP32", "shape": [2, 8], "data": x.tolist()}
    request = {
        "model_name": model,
        "inputs": [entry | {"parameters": {"content_type": "np"}}],
        "outputs": None,
        "parameters": {"priority": 1, "timeout": 5000, "trace": "yes"},
    }
    reply = client.post(f"/v2/models/{model}/infer", request)
    assert_all_same(outputs(reply), on_v1(client, model, {"input": x}))


@either_format
def test_a_row_that_is_not_finite_spoils_only_itself(client, model, rng, is_binary):
    x = {"input": floats(rng, 3, 8)}
    x["input"][:2, 0] = np.nan, -np.inf
    scores = outputs(infer(client, model, x, x if is_binary else ()))["output"]
    assert np.isfinite(scores).all(axis=1).tolist() == [False, False, True]


@either_format
@pytest.mark.parametrize("wanted", [None, [{"name": "output"}]], ids=["all", "named"])
@pytest.mark.parametrize(
    ("options", "extras"),
    [
        ({"out_type": "int8", "out_scale": 0.1, "out_zero_point": 3}, {"output_zero_point"}),
        ({"out_type": "uint8", "out_scale": 0.25}, {"output_scale"}),
        ({"out_type": "int32"}, {"input_scale", "weight_scale", "bias"}),
    ],
    ids=["int8", "uint8", "int32"],
)
def test_scales_come_with_their_output(client, model, rng, options, extras, wanted, is_binary):
    x = {"input": floats(rng, 3, 8)}
    parameters = options | {"binary_data_output": is_binary}
    result = outputs(infer(client, model, x, parameters=parameters, outputs=wanted))
    assert next(iter(result)) == "output"
    assert extras < result.keys()
    assert_all_same(result, on_v1(client, model, x, **options))


@either_format
def test_scales_that_the_model_chooses(client, model_name, rng, is_binary):
    step = {"op": "quantize", "dtype": "int8", "axis": 0}
    client.put(f"/v1/models/{model_name}", {"steps": [step]}).ok(201)
    x = {"input": floats(rng, 3, 8)}
    result = outputs(infer(client, model_name, x, parameters={"binary_data_output": is_binary}))
    assert result["output_scale"].shape == (3, 1)
    assert_all_same(result, on_v1(client, model_name, x))


def test_quantized_inputs_mix_json_and_binary(client, model, rng):
    x = {
        "input": codes(rng, "int8", 3, 8),
        "input_scale": np.float32([[0.5], [0.25], [2]]),
        "input_zero_point": np.int8([4]),
        "indices": np.int64([4, 0]),
    }
    reply = infer(client, model, x, binary={"input", "input_zero_point", "indices"})
    assert_all_same(outputs(reply), on_v1(client, model, x))


def test_outputs_come_in_the_order_and_the_format_asked_for(client, model, rng):
    x = {"input": floats(rng, 3000, 8), "indices": np.int32([4, 1, 2])}
    wanted = [
        {"name": "labels"},
        {"name": "values", "parameters": {"binary_data": False}},
        {"name": "indices"},
    ]
    reply = infer(client, model, x, parameters={"top_k": 2} | BINARY_OUTPUT, outputs=wanted)
    assert ["data" in entry for entry in head(reply)["outputs"]] == [False, True, False]
    result = outputs(reply)
    assert list(result) == ["labels", "values", "indices"]
    assert result.pop("labels").tolist() == np.array(LABELS)[result["indices"]].tolist()
    assert_all_same(result, on_v1(client, model, x, top_k=2))


@either_format
@pytest.mark.parametrize("shortlist", [None, [3, 1, 2]], ids=["all", "shortlist"])
@pytest.mark.parametrize(("rows", "count"), [(0, 2), (2, 1), (2000, 99)])
def test_classification(client, model, rng, rows, count, shortlist, is_binary):
    x = {"input": floats(rng, rows, 8)} | ({"indices": np.int32(shortlist)} if shortlist else {})
    best = on_v1(client, model, x, top_k=count)
    reply = infer(client, model, x, outputs=classification(count, binary_data=is_binary))
    classes = outputs(reply)["output"]
    assert classes.shape == best["indices"].shape
    pairs = zip(best["values"].flat, best["indices"].flat)
    assert classes.ravel().tolist() == [f"{v:.6f}:{i}:{LABELS[i]}" for v, i in pairs]


def test_classification_of_a_second_output_has_no_labels(client, model_name):
    steps = [
        {"op": "sum", "inputs": ["a", "b"], "output": "total"},
        {"op": "linear", "weight": [[1, 0, 0], [0, 1, 0]]},
    ]
    document = {"steps": steps, "outputs": ["output", "total"], "labels": ["x", "y"]}
    client.put(f"/v1/models/{model_name}", document).ok(201)
    x = {"b": np.float32([[1, 5, 3]]), "a": np.float32([[0, 0, 0.5]])}
    reply = infer(client, model_name, x, x, outputs=classification(2, "total"))
    assert outputs(reply)["total"].tolist() == [["5.000000:1", "3.500000:2"]]


def test_classification_follows_a_shortlist_only_where_it_narrows(client, model_name):
    steps = [
        {"op": "linear", "weight": [[1], [2]], "output": "hidden"},
        {"op": "linear", "weight": [[1, 1], [2, 2], [3, 3]], "output": "logits"},
        {"op": "softmax", "output": "scores"},
    ]
    names = ["hidden", "logits", "scores"]
    client.put(f"/v1/models/{model_name}", {"steps": steps, "outputs": names}).ok(201)
    x = {"input": np.float32([[1]]), "indices": np.int32([2, 0])}
    wanted = [wish for name in names for wish in classification(2, name)]
    ranked = {
        name: [int(text.split(":")[1]) for text in classes.flat]
        for name, classes in outputs(infer(client, model_name, x, outputs=wanted)).items()
    }
    assert ranked == {"hidden": [1, 0], "logits": [2, 0], "scores": [2, 0]}


def test_classification_of_quantized_scores_gives_real_values(client, model_name):
    client.put(f"/v1/models/{model_name}", {"steps": [{"op": "sum", "inputs": ["x"]}]}).ok(201)
    parameters = {"out_type": "uint8", "out_scale": 0.5, "out_zero_point": 100}
    x = {"x": np.float32([[-1.1, 2.4]])}
    reply = infer(client, model_name, x, parameters=parameters, outputs=classification(2))
    result = {name: tensor.tolist() for name, tensor in outputs(reply).items()}
    assert result == {"output": [["2.500000:1", "-1.000000:0"]]}


def test_a_json_length_of_zero_sends_a_bare_tensor(client, model, rng):
    x = floats(rng, 2, 8)
    reply = client.post(f"/v2/models/{model}/infer", x.tobytes(), headers={HEADER: "0"})
    assert HEADER in reply.headers
    assert_all_same(outputs(reply), on_v1(client, model, {"input": x}))


def test_the_json_length_may_be_the_whole_body(client, model, rng):
    body, _ = encode({"input": floats(rng, 1, 8)})
    client.post(f"/v2/models/{model}/infer", body, headers={HEADER: str(len(body))}).ok()


def test_bfloat16(client, model, rng):
    x = rng.integers(-100, 100, (2, 8)).astype(np.float32)
    upper_halves = x.view(np.float16)[:, 1::2]
    body, headers = encode({"input": upper_halves}, ["input"])
    reply = client.post(
        f"/v2/models/{model}/infer", body.replace(b"FP16", b"BF16"), headers=headers
    )
    assert_all_same(outputs(reply), on_v1(client, model, {"input": x}))


@either_format
@pytest.mark.parametrize(
    ("encoding", "pack"), [("gzip", gzip.compress), ("deflate", zlib.compress)]
)
def test_compressed_requests(client, model, encoding, pack, is_binary):
    x = {"input": np.ones((500, 8), np.float32)}
    body, headers = encode(x, x if is_binary else (), id="x" * 1000)
    headers["Content-Encoding"] = encoding
    assert len(pack(body)) < 1000  # so the JSON is longer than Content-Length
    reply = client.post(f"/v2/models/{model}/infer", pack(body), headers=headers)
    assert_all_same(outputs(reply), on_v1(client, model, x))
    client.post(f"/v2/models/{model}/infer", pack(body)[:-9], headers=headers).error(
        400, "malformed"
    )


def test_concurrent_requests_of_both_protocols_are_merged(start_server, rng):
    server = start_server("--threads", 1)
    server.client.put("/v1/models/m", floats(rng, 4096, 1024)).ok(201)
    rows = floats(rng, 8, 1, 1024)
    best = [on_v1(server.client, "m", {"input": x}, top_k=1) for x in rows]

    def ask(index):
        client, x = server.connect(), {"input": rows[index]}
        value, column = best[index]["values"].item(), best[index]["indices"].item()
        for _ in range(15):
            reply = infer(client, "m", x, x, outputs=classification(1))
            assert outputs(reply)["output"].item() == f"{value:.6f}:{column}"
            assert client.post("/v1/models/m/infer", rows[index]).output().max() == value

    with ThreadPoolExecutor(len(rows)) as pool:
        list(pool.map(ask, range(len(rows))))
    (stats,) = server.client.get("/v2/models/m/stats").json()["model_stats"]
    assert stats["inference_count"] == len(rows) * (1 + 2 * 15)
    assert stats["execution_count"] < stats["inference_count"]
    assert scrape(server.client)['q8d_batch_rows_sum{model="m"}'] == stats["inference_count"]


GOOD = {"name": "input", "datatype": "FP32", "shape": [1, 8], "data": [0] * 8}
TWICE = [{"name": "output"}] * 2


@pytest.mark.parametrize(
    ("members", "code", "mention"),
    [
        ({"inputs": None}, "missing_argument", '"inputs" is missing'),
        ({"inputs": []}, "missing_argument", "the input 'input'"),
        ({"inputs": GOOD}, "type_mismatch", "inputs: expected a list"),
        ({"inputs": [1]}, "type_mismatch", "inputs[0]: expected an object"),
        ({"inputs": [GOOD, GOOD]}, "malformed", "more than once"),
        ({"inputs": [GOOD | {"name": "x"}]}, "unknown_argument", "'x'"),
        ({"inputs": [GOOD | {"name": 1}]}, "type_mismatch", "name: expected a string"),
        ({"inputs": [GOOD | {"datatype": "BYTES"}]}, "type_mismatch", "FP32"),
        ({"inputs": [GOOD | {"shape": None}]}, "missing_argument", '"shape"'),
        ({"inputs": [GOOD | {"shape": [-1, 8]}]}, "invalid_argument", "shape"),
        ({"inputs": [GOOD | {"shape": [2, 8]}]}, "shape_mismatch", "[2, 8]"),
        ({"inputs": [GOOD | {"shape": [2, 4]}]}, "shape_mismatch", "8"),
        ({"inputs": [GOOD | {"data": None}]}, "missing_argument", "binary_data_size"),
        ({"inputs": [GOOD | {"datatype": "INT8", "data": [200] * 8}]}, "overflow", "200"),
        ({"id": 7}, "type_mismatch", "id: expected a string"),
        ({"parameters": [1]}, "type_mismatch", "parameters"),
        ({"parameters": {"top_k": -1}}, "invalid_argument", "k: holds -1"),
        ({"parameters": {"binary_data_output": "maybe"}}, "invalid_argument", "binary_data_output"),
        ({"outputs": [{"name": "scores"}]}, "invalid_argument", "the outputs are output"),
        ({"outputs": TWICE}, "invalid_argument", "outputs[1]: 'output' is listed twice"),
        ({"outputs": classification(-1)}, "invalid_argument", "classification"),
        (
            {"outputs": classification(1), "parameters": {"out_type": "int32"}},
            "invalid_argument",
            "int32 sums",
        ),
        (
            {"outputs": classification(1, "values"), "parameters": {"top_k": 2}},
            "invalid_argument",
            "already ranked",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_requests(client, model, members, code, mention):
    reply = client.post(f"/v2/models/{model}/infer", {"inputs": [GOOD]} | members)
    reply.error(400, code, mention)
    assert reply.headers["Content-Type"] == "application/json"  # KServe's client allows no charset


def test_bad_framing(client, model, rng):
    x = {"input": floats(rng, 1, 8)}
    body, headers = encode(x, x)

    def post(body, length=headers[HEADER]):
        return client.post(f"/v2/models/{model}/infer", body, headers={HEADER: length})

    post(body[:-1]).error(400, "malformed", "binary_data_size is 32, but 31 bytes")
    post(body + b"!").error(400, "malformed", "33 bytes follow", "accounts for 32")
    post(body.replace(b"[1, 8]", b"[2, 8]")).error(400, "shape_mismatch", "64 bytes")
    post(body, "9" * 30).error(400, "malformed", HEADER)
    post(body, "-1").error(400, "malformed", "not a number")
    post(body, "10").error(400, "malformed")
    post(b"123", "0").error(400, "shape_mismatch", "rows of 8")
    for wrong, code in [(body, "malformed"), (b"", "malformed"), (b"[]", "type_mismatch")]:
        client.post(f"/v2/models/{model}/infer", wrong).error(400, code)
    reply = client.post(f"/v2/models/{model}/infer", npy_body(x["input"]))
    reply.error(400, "unsupported_format", f"/v1/models/{model}/infer")


def test_each_part_of_a_body_has_its_limit(start_server, rng):
    client = start_server("--max-json", "1K", "--max-body", "64K").client
    client.put("/v1/models/m", floats(rng, 2, 8)).ok(201)
    x = {"input": floats(rng, 1000, 8)}
    infer(client, "m", x, x).ok()
    infer(client, "m", x, x, id="x" * 1024).error(413, "too_large", "--max-json")
    x = {"input": floats(rng, 3000, 8)}
    infer(client, "m", x, x).error(413, "too_large", "--max-body")
