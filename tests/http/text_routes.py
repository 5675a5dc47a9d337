"""What the tests of the text routes share: small models, and a request for each route."""

from dataclasses import dataclass

import numpy as np

from text_folders import TextFolder

MAX_TOKENS = 24
WIDTH = 24
LABELS = ["bad", 'so "so"', "good"]
PROMPT = "the dog "
TEXTS = ["a cat", "the dog ran on a cat", "Été, 猫!", "cat\0dog\n\\", "a"]
LONG = "the cat sat on a dog ran " * 10


def write_models(folder) -> tuple:
    """Writes a model of each task, and `unit`, which normalizes. Returns the server's flags."""
    options = {"max_tokens": MAX_TOKENS, "width": WIDTH}
    TextFolder(folder / "embedder", normalize=False, prompts={"query": PROMPT}, **options)
    TextFolder(folder / "unit", seed=1, **options)
    TextFolder(folder / "reranker", labels=["LABEL_0"], **options)
    TextFolder(folder / "classifier", labels=LABELS, **options)
    return "--models", folder


@dataclass(frozen=True)
class Route:
    path: str
    dialect: str
    model: str
    key: str  # of the texts

    def body(self, texts=TEXTS, **members):
        if self.path == "/predict" and isinstance(texts, list):
            texts = [[text] for text in texts]
        return {self.key: texts} | ({"query": "a cat"} if "rerank" in self.path else {}) | members

    def post(self, client, texts=TEXTS, **members):
        return client.post(self.path, self.body(texts, **{"model": self.model} | members))

    def error(self, reply, status, code, *mentions):
        """Asserts the dialect's form of an error. The status and the code are q8d's own."""
        body = reply.json()
        assert reply.headers.get_content_type() == "application/json"
        if self.dialect == "openai":
            message = body["error"]["message"]
            kind = {429: "rate_limit_error", 503: "server_error"}.get(status)
            fields = {"type": kind or "invalid_request_error", "param": None, "code": code}
            assert body == {"error": {"message": message} | fields}, reply
        elif self.dialect == "tei":
            message = body["error"]
            status, kind = TEI_ERRORS.get(code, (422 if status == 400 else status, "Validation"))
            assert body == {"error": message, "error_type": kind}, reply
        else:
            message = body["message"]
            assert body == {"message": message, "detail": message}, reply
        assert reply.status == status, reply
        for word in mentions:
            assert word in message, reply


TEI_ERRORS = {
    "missing_argument": (400, "Empty"),
    "malformed": (400, "Validation"),
    "wrong_task": (424, "Backend"),
    "overloaded": (429, "Overloaded"),
    "not_ready": (503, "Unhealthy"),
    "out_of_memory": (503, "Unhealthy"),
}
OPENAI = Route("/v1/embeddings", "openai", "embedder", "input")
EMBED = Route("/embed", "tei", "embedder", "inputs")
RERANK = Route("/rerank", "tei", "reranker", "texts")
PREDICT = Route("/predict", "tei", "classifier", "inputs")
ROOT = Route("/", "tei", "embedder", "inputs")
TOKENIZE = Route("/tokenize", "tei", "embedder", "inputs")
COHERE = [Route(f"/{v}/rerank", "cohere", "reranker", "documents") for v in ("v1", "v2")]
RUNNING = [OPENAI, EMBED, RERANK, PREDICT, ROOT, *COHERE]
ROUTES = [*RUNNING, TOKENIZE]


def native(client, model, texts, **members) -> np.ndarray:
    body = {"input": texts} | members
    return client.post(f"/v1/models/{model}/infer", body, format="safetensors").output()


def tokens(client, model, texts, **members) -> list[list[dict]]:
    return TOKENIZE.post(client, texts, model=model, **members).ok().json()
