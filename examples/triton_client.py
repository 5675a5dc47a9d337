"""Classifies three digits with Triton's own client, which needs only q8d's address.

pip install 'tritonclient[http]'
q8d serve --models examples/models
"""

import os
from pathlib import Path

import numpy as np
import tritonclient.http as triton

ADDRESS = os.environ.get("Q8D_URL", "http://localhost:8000").removeprefix("http://")


def main() -> None:
    images = np.load(Path(__file__).with_name("digits_held_out.npz"))["images"][:3]

    with triton.InferenceServerClient(ADDRESS) as client:
        for port in client.get_model_metadata("digits")["inputs"]:
            print(f"{port['name']}: {port['datatype']} {port['shape']}")

        rows = triton.InferInput("input", list(images.shape), "FP32")
        rows.set_data_from_numpy(images.astype(np.float32))
        # Without class_count, the output is the matrix of scores.
        best = triton.InferRequestedOutput("output", class_count=1)
        result = client.infer("digits", [rows], outputs=[best])

    for (text,) in result.as_numpy("output"):
        score, _, label = text.decode().split(":", 2)
        print(label, score)


if __name__ == "__main__":
    main()
