"""A sentence encoder in ONNX Runtime, on one thread."""

import importlib
from pathlib import Path
from typing import Any

import numpy as np

from harness import Array


class Encoder:
    """Call pin_with_runtime() first."""

    def __init__(self, file: Path) -> None:
        runtime = importlib.import_module("onnxruntime")
        options = runtime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self.session: Any = runtime.InferenceSession(file, options)

    def run(self, inputs: dict[str, Array]) -> Array:
        """The last hidden state of one text."""
        state: Array = self.session.run(None, inputs)[0][0]
        return state

    def embed(self, ids: list[int]) -> Array:
        mean: Array = self.run(inputs_for(ids)).mean(0)
        mean /= np.linalg.norm(mean)
        return mean


def inputs_for(ids: list[int]) -> dict[str, Array]:
    row = np.array([ids], np.int64)
    return {
        "input_ids": row,
        "attention_mask": np.ones_like(row),
        "token_type_ids": np.zeros_like(row),
    }
