"""An MLP as PyTorch exports it, and the ways in which ONNX Runtime can quantize and run it."""

import importlib
import warnings
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from harness import Array, aligned

WIDTHS = (768, 3072, 768, 100)


def export(file: Path) -> None:
    torch = importlib.import_module("torch")
    torch.manual_seed(0)
    modules = []
    for inputs, outputs in pairwise(WIDTHS):
        modules += [torch.nn.Linear(inputs, outputs), torch.nn.ReLU()]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the other exporter, which it advises, needs more packages
        torch.onnx.export(
            torch.nn.Sequential(*modules[:-1]).eval(),
            (torch.zeros(1, WIDTHS[0]),),
            file,
            input_names=["input"],
            output_names=["output"],
            dynamic_axes={"input": {0: "rows"}, "output": {0: "rows"}},
            dynamo=False,
        )


def random_rows(count: int, seed: int, outlier_factor: int = 1) -> Array:
    """Gaussian values, of which one feature in 128 is multiplied by `outlier_factor`."""
    rows = np.random.default_rng(seed).standard_normal((count, WIDTHS[0]), np.float32)
    rows[:, ::128] *= outlier_factor
    return rows


class Calibration:
    """A CalibrationDataReader of one batch."""

    def __init__(self, rows: Array) -> None:
        self.batches = iter([{"input": rows}])

    def get_next(self) -> dict[str, Array] | None:
        return next(self.batches, None)


def quantize(file: Path, samples: Array) -> dict[str, Path]:
    """With unsigned activations and signed weights, which have the fastest kernels."""
    tools = importlib.import_module("onnxruntime.quantization")
    prepared = file.with_stem("prepared")
    tools.quant_pre_process(file, prepared, skip_symbolic_shape=True)
    files = {}
    for unit in ("tensor", "channel"):
        settings = {"per_channel": unit == "channel", "weight_type": tools.QuantType.QInt8}
        dynamic = files[f"dynamic, per {unit}"] = file.with_stem(f"dynamic_{unit}")
        tools.quantize_dynamic(prepared, dynamic, **settings)
        static = files[f"static, per {unit}"] = file.with_stem(f"static_{unit}")
        tools.quantize_static(
            prepared,
            static,
            Calibration(samples),
            activation_type=tools.QuantType.QUInt8,
            **settings,
        )
    return files


class Session:
    """On one thread, with every optimization. Call pin_with_runtime() first."""

    def __init__(self, file: Path) -> None:
        self.runtime = importlib.import_module("onnxruntime")
        options = self.runtime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self.session: Any = self.runtime.InferenceSession(file, options)

    def run(self, rows: Array) -> Array:
        output: Array = self.session.run(None, {"input": rows})[0]
        return output

    def bind(self, rows: Array) -> Callable[[], object]:
        """A call whose input and output are bound beforehand, so that it copies neither."""
        wrap = self.runtime.OrtValue.ortvalue_from_numpy
        values = [wrap(aligned(array)) for array in (rows, self.run(rows))]
        binding = self.session.io_binding()
        binding.bind_ortvalue_input("input", values[0])
        binding.bind_ortvalue_output("output", values[1])
        binding.values = values  # it does not keep them alive by itself
        return partial(self.session.run_with_iobinding, binding)
