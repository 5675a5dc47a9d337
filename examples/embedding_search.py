"""Finds the rows of an embedding table that are nearest to a query, by cosine similarity.

pip install numpy requests
"""

import io
import os
from typing import Any

import numpy as np
import requests

MODEL = os.environ.get("Q8D_URL", "http://localhost:8000") + "/v1/models/example-search"


def search(title: str, **arguments: Any) -> None:
    reply = requests.post(f"{MODEL}/infer", json=arguments)
    assert reply.ok, reply.text
    found = reply.json()
    hits = zip(found["indices"]["data"][0], found["values"]["data"][0])
    print(f"{title}:", ", ".join(f"row {row} ({similarity:.3f})" for row, similarity in hits))


def main() -> None:
    # Random rows stand in for your embeddings. Products of unit rows are cosines.
    rng = np.random.default_rng(0)
    table = rng.standard_normal((20_000, 384), np.float32)
    table /= np.linalg.norm(table, axis=1, keepdims=True)

    file = io.BytesIO()
    np.save(file, table)
    # Rotation takes no more memory than int8, and spreads any outliers that real embeddings have.
    settings = {"layers": "l2_normalize,linear", "precision": "rotated"}
    reply = requests.put(MODEL, file.getvalue(), params=settings)
    assert reply.ok, reply.text

    query = 3 * table[1234] + 2 * table[99] + table[7]
    search("Nearest", input=[query.tolist()], top_k=3)
    # A filter gives its candidates as `indices`, and only those rows are scored.
    search("Nearest of the first 100", input=[query.tolist()], top_k=2, indices=list(range(100)))


if __name__ == "__main__":
    main()
