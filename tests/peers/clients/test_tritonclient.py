"""Triton's Python HTTP client, unmodified."""

import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from client import assert_same
from daemon import ROOT
from example_runner import run_example

MODELS = ROOT / "examples/models"
HELD_OUT = np.load(ROOT / "examples/digits_held_out.npz")
IMAGES = HELD_OUT["images"].astype(np.float32)


@pytest.fixture
def server(start_server):
    return start_server("--models", MODELS)


@pytest.fixture
def stock(server):
    with triton.InferenceServerClient(f"{server.host}:{server.port}", concurrency=4) as connection:
        yield connection


def tensor(name, array, is_binary=True):
    described = triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
    described.set_data_from_numpy(array, binary_data=is_binary)
    return described


def on_v1(server, rows, **options):
    path = "/v1/models/digits/infer"
    return server.client.post(path, rows, format="safetensors", **options).tensors()


def test_health_and_descriptions(stock):
    assert stock.is_server_live()
    assert stock.is_server_ready()
    assert stock.is_model_ready("digits")
    assert stock.is_model_ready("digits", "1")
    assert not stock.is_model_ready("digits", "2")
    assert not stock.is_model_ready("absent")
    assert stock.get_server_metadata()["name"] == "q8d"
    assert stock.get_model_metadata("digits")["inputs"][0]["shape"] == [-1, 64]
    assert stock.get_model_config("digits", "1")["output"][0]["dims"] == [10]


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
@pytest.mark.parametrize("binary_output", [False, True])
@pytest.mark.parametrize("binary_input", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_inference(server, stock, dtype, binary_input, binary_output, compression):
    result = stock.infer(
        "digits",
        [tensor("input", IMAGES.astype(dtype), binary_input)],
        outputs=[triton.InferRequestedOutput("output", binary_data=binary_output)],
        request_id="r1",
        priority=1,
        timeout=10**6,
        request_compression_algorithm=compression,
        response_compression_algorithm=compression,
    )
    assert result.get_response()["id"] == "r1"
    assert_same(result.as_numpy("output"), on_v1(server, IMAGES)["output"])


def test_asynchronous_requests_and_their_statistics(server, stock):
    pending = [stock.async_infer("digits", [tensor("input", row[None])]) for row in IMAGES[:20]]
    scores = np.concatenate([request.get_result().as_numpy("output") for request in pending])
    (stats,) = stock.get_inference_statistics("digits")["model_stats"]
    assert stats["inference_count"] == stats["inference_stats"]["success"]["count"] == 20
    assert stock.get_inference_statistics()["model_stats"][0]["name"] == "digits"
    assert_same(scores, on_v1(server, IMAGES[:20])["output"])


def test_nan_in_json(stock):
    rows = IMAGES[:2].copy()
    rows[0, 0] = np.nan
    outputs = [triton.InferRequestedOutput("output", binary_data=False)]
    scores = stock.infer("digits", [tensor("input", rows, False)], outputs=outputs)
    assert np.isnan(scores.as_numpy("output")).all(axis=1).tolist() == [True, False]


@pytest.mark.parametrize("is_binary", [False, True])
def test_classification(server, stock, is_binary):
    outputs = [triton.InferRequestedOutput("output", binary_data=is_binary, class_count=3)]
    classes = stock.infer("digits", [tensor("input", IMAGES)], outputs=outputs).as_numpy("output")
    assert classes.shape == (len(IMAGES), 3)
    values, indices, _ = np.array([text.split(":") for text in classes.astype(str).flat]).T
    best = on_v1(server, IMAGES, top_k=3)
    assert indices.astype(int).tolist() == best["indices"].ravel().tolist()
    assert values.astype(float) == pytest.approx(best["values"].ravel(), abs=1e-6)


def test_options_and_a_shortlist(server, stock):
    inputs = [tensor("input", IMAGES), tensor("indices", np.int64([7, 1, 4]))]
    result = stock.infer("digits", inputs, parameters={"top_k": 2})
    for name, expected in on_v1(server, IMAGES, top_k=2, indices=[7, 1, 4]).items():
        assert_same(result.as_numpy(name), expected)
    assert result.as_numpy("labels").shape == (len(IMAGES), 2)


def test_the_repository(stock):
    stock.unload_model("digits")
    assert not stock.is_model_ready("digits")
    assert stock.get_model_repository_index()[0]["state"] == "UNAVAILABLE"
    stock.load_model("digits")
    assert stock.is_model_ready("digits")
    with pytest.raises(InferenceServerException, match="PUT /v1/models/digits"):
        stock.load_model("digits", config="{}", files={"file:1/model.onnx": b"onnx"})


def test_errors_keep_their_text(stock):
    with pytest.raises(InferenceServerException, match=r"\[400\].*has 64 columns"):
        stock.infer("digits", [tensor("input", IMAGES[:, :3])])
    with pytest.raises(InferenceServerException, match=r"\[404\] there is no model 'absent'"):
        stock.get_model_metadata("absent")


def test_the_example(server):
    lines = run_example("triton_client.py", server).splitlines()
    assert lines[0] == "input: FP32 [-1, 64]"
    names = server.client.get("/v1/models/digits").json()["labels"]
    assert [line.split()[0] for line in lines[1:]] == [names[d] for d in HELD_OUT["digits"][:3]]
