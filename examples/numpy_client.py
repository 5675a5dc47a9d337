"""Stores one layer and runs a batch through it, with NumPy's own file formats as the bodies.

pip install numpy requests
"""

import io
import os

import numpy as np
import requests

MODEL = os.environ.get("Q8D_URL", "http://localhost:8000") + "/v1/models/example-numpy"


def main() -> None:
    rng = np.random.default_rng(0)
    weight, bias = rng.normal(size=(10, 768)), rng.normal(size=10)  # [outputs, inputs]
    batch = rng.normal(size=(32, 768))

    layer = io.BytesIO()
    np.savez(layer, weight=weight, bias=bias)
    # The default precision, int8, suits inputs that have no outliers, as these have none.
    reply = requests.put(MODEL, layer.getvalue())
    assert reply.ok, reply.text

    # A .npy request gets a .npy reply. float32 is half the bytes of NumPy's default.
    rows = io.BytesIO()
    np.save(rows, batch.astype(np.float32))
    reply = requests.post(f"{MODEL}/infer", rows.getvalue())
    assert reply.ok, reply.text
    output = np.load(io.BytesIO(reply.content))

    exact = batch @ weight.T + bias
    error = np.linalg.norm(output - exact) / np.linalg.norm(exact)
    print(f"Output of shape {output.shape}, {error:.2%} from NumPy's")


if __name__ == "__main__":
    main()
