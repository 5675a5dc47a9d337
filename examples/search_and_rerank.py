"""Embeds documents, searches them with top_k, and reranks the hits, all in q8d.

scripts/run sentence-transformers/all-MiniLM-L6-v2 cross-encoder/ms-marco-MiniLM-L6-v2
pip install requests
"""

import os
from typing import Any

import requests

URL = os.environ.get("Q8D_URL", "http://localhost:8000")
EMBEDDER = f"{URL}/v1/models/all-MiniLM-L6-v2/infer"
INDEX = f"{URL}/v1/models/example-documents"
DOCUMENTS = [
    "Bread rises because yeast turns sugar into carbon dioxide.",
    "The night train to Vienna leaves from platform nine.",
    "Keep bread in a paper bag, since it goes stale faster in the fridge.",
    "A heat pump moves warmth from the outside air into the house.",
    "Many bakers sell their bread cheaply at the end of the day.",
    "Tomatoes ripen best on a windowsill.",
    "Octopuses have three hearts.",
    "Knead the dough for ten minutes, until it is smooth.",
]
QUESTION = "How should I store a loaf of bread?"


def call(method: str, url: str, **options: Any) -> requests.Response:
    reply = requests.request(method, url, **options)
    assert reply.ok, reply.text
    return reply


def embed(texts: list[str]) -> bytes:
    """As a .npy file, which q8d takes back as it is."""
    return call("POST", EMBEDDER, params={"format": "npy"}, json={"input": texts}).content


def main() -> None:
    # The embeddings become a weight. They have a length of 1, so its outputs are cosines.
    call("PUT", INDEX, params={"precision": "rotated"}, data=embed(DOCUMENTS))

    options = {"top_k": "4", "format": "json"}
    found = call("POST", f"{INDEX}/infer", params=options, data=embed([QUESTION])).json()
    hits = [DOCUMENTS[row] for row in found["indices"]["data"][0]]
    print(f"{QUESTION}\n\nNearest:")
    for hit, cosine in zip(hits, found["values"]["data"][0]):
        print(f"  {cosine:.3f}  {hit}")

    # A reranker reads the question with each hit, which is slower and more exact.
    request = {"model": "ms-marco-MiniLM-L6-v2", "query": QUESTION, "documents": hits}
    print("\nReranked:")
    for result in call("POST", f"{URL}/v1/rerank", json=request).json()["results"]:
        print(f"  {result['relevance_score']:.3f}  {hits[result['index']]}")
    call("DELETE", INDEX)


if __name__ == "__main__":
    main()
