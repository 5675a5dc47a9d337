"""KServe's Python REST client, unmodified."""

import asyncio

import httpx
import numpy as np
import pytest
from kserve import InferenceRESTClient, InferInput, InferRequest, RESTConfig
from kserve.protocol.infer_type import RequestedOutput

from client import assert_same

ROWS = np.float32([[1, 0, -1], [0.5, 2, 3]])


@pytest.fixture
def model(client, model_name):
    document = {"weight": [[1, 2, 3], [4, 5, 6]], "labels": ["cat", "dog"]}
    client.put(f"/v1/models/{model_name}", document).ok(201)
    return model_name


@pytest.fixture
def ask(server):
    """ask(METHOD, ...) calls that method of a new client, after the server's URL."""

    async def call(method, *arguments):
        async with InferenceRESTClient(RESTConfig(protocol="v2")) as stock:
            return await getattr(stock, method)(server.url, *arguments)

    return lambda *arguments: asyncio.run(call(*arguments))


def request_for(model, rows, is_binary=False, **members):
    tensor = InferInput("input", list(rows.shape), "FP32")
    tensor.set_data_from_numpy(rows, binary_data=is_binary)
    return InferRequest(model, [tensor], request_id="r1", **members)


def test_health(ask, model):
    assert ask("is_server_live") is True
    assert ask("is_server_ready") is True
    assert ask("is_model_ready", model) is True
    assert ask("is_model_ready", "absent") is False


@pytest.mark.parametrize("binary_output", [False, True])
@pytest.mark.parametrize("binary_input", [False, True])
def test_inference(ask, client, model, binary_input, binary_output):
    wanted = [RequestedOutput("output", {"binary_data": binary_output})]
    reply = ask("infer", request_for(model, ROWS, binary_input, request_outputs=wanted), model)
    assert (reply.id, reply.model_name) == ("r1", model)
    assert_same(
        reply.outputs[0].as_numpy(), client.post(f"/v1/models/{model}/infer", ROWS).output()
    )


def test_top_k_with_labels(ask, model):
    reply = ask("infer", request_for(model, ROWS[1:], parameters={"top_k": 2}), model)
    assert reply.get_output_by_name("indices").as_numpy().tolist() == [[1, 0]]
    assert reply.get_output_by_name("labels").data == ["dog", "cat"]


def test_errors_keep_their_text(ask, model):
    with pytest.raises(httpx.HTTPStatusError, match=r"^step 1 \(linear\).*has 3 columns"):
        ask("infer", request_for(model, ROWS[:, :2]), model)
