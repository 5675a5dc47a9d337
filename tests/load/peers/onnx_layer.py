"""The ONNX model that MODEL_FILE names, on one thread, as suits a server with one core."""

import os

import numpy as np
import onnxruntime
from numpy.typing import NDArray


class Layer:
    def __init__(self) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(os.environ["MODEL_FILE"], options)
        self.width: int = self.session.get_inputs()[0].shape[1]

    def run(self, rows: NDArray[np.float32]) -> NDArray[np.float32]:
        output: NDArray[np.float32] = self.session.run(["output"], {"input": rows})[0]
        return output
