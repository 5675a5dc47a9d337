"""The clients of other servers for text, unmodified, with published models."""

import re
import subprocess
import sys

import cohere
import numpy as np
import openai
import pytest
import tritonclient.http as triton
from huggingface_hub import InferenceClient
from huggingface_hub.errors import HfHubHTTPError
from langchain_openai import OpenAIEmbeddings

from client import assert_same
from daemon import ROOT, Server
from minilm import published_folder

EMBEDDER, RERANKER = "all-MiniLM-L6-v2", "ms-marco-MiniLM-L6-v2"
REPOSITORIES = {
    EMBEDDER: f"sentence-transformers/{EMBEDDER}",
    RERANKER: f"cross-encoder/{RERANKER}",
}
KEY = "secret"
QUERY = "What is the capital of France?"
DOCUMENTS = [
    "Cats sleep a lot.",
    "Paris is the capital of France.",
    "Berlin is a city, «naïve» 猫.",
]


def models_flag(name):
    return "--models", f"{name}={published_folder(REPOSITORIES[name])}"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    keys = tmp_path_factory.mktemp("keys") / "api"
    keys.write_text(KEY)
    with Server(*models_flag(EMBEDDER), *models_flag(RERANKER), "--api-key-file", keys) as started:
        yield started


def native(server, model, **body):
    client = server.connect({"Authorization": f"Bearer {KEY}"})
    return client.post(f"/v1/models/{model}/infer", body, format="npy").output()


@pytest.fixture(scope="module")
def embeddings(server):
    return native(server, EMBEDDER, input=DOCUMENTS)


@pytest.fixture(scope="module")
def logits(server):
    found = native(server, RERANKER, input=QUERY, pair=DOCUMENTS)[:, 0]
    assert found[1] > 5 > 0 > found[2] > found[0]
    return found


def test_openai(server, embeddings):
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key=KEY)
    for options in [{}, {"encoding_format": "float"}]:
        reply = client.embeddings.create(model=REPOSITORIES[EMBEDDER], input=DOCUMENTS, **options)
        assert_same(np.float32([item.embedding for item in reply.data]), embeddings)
    reply = client.embeddings.create(model=EMBEDDER, input=DOCUMENTS[1], dimensions=64)
    kept = embeddings[1, :64]
    np.testing.assert_allclose(reply.data[0].embedding, kept / np.linalg.norm(kept), rtol=1e-5)
    assert (reply.model, reply.usage.prompt_tokens, reply.usage.total_tokens) == (EMBEDDER, 9, 9)
    assert [model.id for model in client.models.list()] == [EMBEDDER, RERANKER]
    assert client.models.retrieve(EMBEDDER).id == EMBEDDER


def test_openai_errors(server):
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key=KEY)
    for key, model, kind, code in [
        ("wrong", EMBEDDER, openai.AuthenticationError, "unauthorized"),
        (KEY, "text-embedding-3-small", openai.NotFoundError, "not_found"),
        (KEY, RERANKER, openai.BadRequestError, "wrong_task"),
    ]:
        with pytest.raises(kind) as raised:
            client.with_options(api_key=key).embeddings.create(model=model, input="a")
        assert raised.value.code == code
    with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
        client.embeddings.create(model=EMBEDDER, input=[[9906, 1917]])


def test_langchain(server, embeddings):
    client = OpenAIEmbeddings(
        base_url=f"{server.url}/v1", api_key=KEY, model=EMBEDDER, check_embedding_ctx_length=False
    )
    found = np.float32(client.embed_documents(DOCUMENTS))
    assert_same(found, embeddings)
    assert np.argmax(found @ client.embed_query(QUERY)) == 1


@pytest.mark.parametrize("version", [cohere.Client, cohere.ClientV2])
def test_cohere(server, logits, version):
    client = version(base_url=server.url, api_key=KEY)
    results = client.rerank(model=RERANKER, query=QUERY, documents=DOCUMENTS, top_n=2).results
    assert [result.index for result in results] == [1, 2]
    scores = [result.relevance_score for result in results]
    np.testing.assert_allclose(scores, 1 / (1 + np.exp(-logits[1:])), rtol=1e-5)
    with pytest.raises(cohere.NotFoundError) as raised:
        client.rerank(model="rerank-v3.5", query=QUERY, documents=DOCUMENTS)
    assert RERANKER in raised.value.body["message"]


def test_cohere_returns_documents(server):
    client = cohere.Client(base_url=server.url, api_key=KEY)
    documents = [{"text": text} for text in DOCUMENTS]
    results = client.rerank(query=QUERY, documents=documents, return_documents=True).results
    assert [result.document.text for result in results] == [DOCUMENTS[i] for i in (1, 2, 0)]


def test_huggingface_hub(server, embeddings):
    client = InferenceClient(f"{server.url}/embed", token=KEY)
    assert_same(client.feature_extraction(DOCUMENTS), embeddings)
    options = {"normalize": False, "dimensions": 8, "truncation_direction": "left"}
    assert_same(client.feature_extraction(DOCUMENTS[0], **options), embeddings[:1, :8])
    with pytest.raises(HfHubHTTPError, match="256"):
        client.feature_extraction("cat " * 300, truncate=False)
    best = InferenceClient(f"{server.url}/predict", token=KEY).text_classification(QUERY)
    logit = native(server, RERANKER, input=QUERY)[0, 0]
    assert (best.label, best.score) == ("LABEL_0", pytest.approx(1 / (1 + np.exp(-logit)), 1e-5))


def test_huggingface_hub_with_the_bare_url_of_one_model(start_server, embeddings):
    url = start_server(*models_flag(EMBEDDER)).url
    client = InferenceClient(url, provider="hf-inference", token=KEY)
    assert client.health_check()
    info = client.get_endpoint_info()
    assert (info["model_id"], info["max_input_length"]) == (EMBEDDER, 256)
    assert_same(client.feature_extraction(DOCUMENTS), embeddings)


@pytest.mark.parametrize("is_binary", [True, False])
def test_tritonclient(server, embeddings, logits, is_binary):
    def texts(name, strings):
        described = triton.InferInput(name, [len(strings)], "BYTES")
        return described.set_data_from_numpy(np.array(strings, object), binary_data=is_binary)

    headers = {"Authorization": f"Bearer {KEY}"}
    with triton.InferenceServerClient(f"{server.host}:{server.port}") as client:
        metadata = client.get_model_metadata(EMBEDDER, headers=headers)
        assert metadata["inputs"] == [{"name": "input", "datatype": "BYTES", "shape": [-1]}]
        result = client.infer(EMBEDDER, [texts("input", DOCUMENTS)], headers=headers)
        assert_same(result.as_numpy("output"), embeddings)
        pairs = [texts("input", [QUERY] * len(DOCUMENTS)), texts("pair", DOCUMENTS)]
        assert_same(client.infer(RERANKER, pairs, headers=headers).as_numpy("output")[:, 0], logits)
        classes = [triton.InferRequestedOutput("output", class_count=1)]
        result = client.infer(RERANKER, pairs, outputs=classes, headers=headers)
        assert result.as_numpy("output")[1, 0].startswith(b"%f:0" % logits[1])


def test_the_python_examples_of_the_manual(start_server):
    server = start_server(*models_flag(EMBEDDER), *models_flag(RERANKER))
    page = (ROOT / "README.md").read_text() + (ROOT / "docs/guides/embeddings.md").read_text()
    page = page.replace("http://localhost:8000", server.url)
    examples = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    printed = [subprocess.check_output([sys.executable, "-c", e], text=True) for e in examples]
    assert printed == ["384\n", "384\n", "384\n", "(1, 384)\n", "A cat sleeps.\n"]
