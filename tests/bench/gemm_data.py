"""The operands of the GEMM benchmarks."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from harness import Array, Options, aligned

# M x K x N
SHAPES = [
    (1, 768, 768),
    (1, 768, 3072),
    (1, 4096, 4096),
    (2, 768, 3072),
    (3, 768, 3072),
    (4, 768, 3072),
    (7, 300, 1000),
    (8, 512, 2048),
    (8, 256, 32000),
    (16, 1024, 1024),
    (64, 768, 3072),
    (128, 3072, 768),
    (256, 1024, 1024),
    (1024, 1024, 1024),
]

# Each shape gets enough layers to push one another out of a second-level cache.
CYCLE_LAYERS = 4
CYCLE_BYTES = 8 << 20
MOST_CYCLE_BYTES = 32 << 20

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MODEL_CACHE = Path(".cache/bench/minilm.npz")
# The model reads the first M tokens of this model-written text.
TOKEN_COUNTS = (8, 32, 128)
TEXT = """The ferry left the harbour an hour late, because fog had settled over the estuary during
the night. Most passengers stayed below deck with their coffee, reading or answering messages,
while a few engineers argued about whether the new bridge would open before spring. Its budget had
doubled since 2019, and the council still had not published the inspection report. Near the island
the sun came through, gulls followed the wake, and a child asked why salt water does not freeze as
easily as a pond. Her grandfather, who had taught chemistry for thirty years, was delighted to
explain. By noon the market was open, selling bread, smoked fish, wool and second-hand books."""


@dataclass(frozen=True)
class Operands:
    """Those of one layer."""

    input: Array
    weight: Array

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.input), self.weight.shape[1], len(self.weight)

    def quantized(self) -> "Operands":
        return Operands(quantize_rows(self.input)[0], quantize_rows(self.weight)[0])


@dataclass(frozen=True)
class Case:
    """Layers that are timed together, one after another. The name starts with their M."""

    name: str
    layers: list[Operands]

    @property
    def products(self) -> int:
        return sum(math.prod(layer.shape) for layer in self.layers)

    def quantized(self) -> "Case":
        return Case(self.name, [layer.quantized() for layer in self.layers])


def quantize_rows(values: Array) -> tuple[Array, Array]:
    """int8 codes and a scale for each row, as q8d prepares them."""
    largest = np.abs(values).max(axis=1, keepdims=True)
    return aligned(np.rint(values * (127 / largest)).astype(np.int8)), largest.ravel() / 127


Draw = Callable[[np.random.Generator, tuple[int, int]], Array]


def _layer_count(m: int, k: int, n: int) -> int:
    layer_bytes = n * k + m * k + 4 * m * n
    wanted = max(CYCLE_LAYERS, math.ceil(CYCLE_BYTES / layer_bytes))
    return max(2, min(wanted, MOST_CYCLE_BYTES // layer_bytes))


def _synthetic(options: Options, draw: Draw) -> Iterator[Case]:
    for m, k, n in SHAPES:
        if options.wants(name := f"{m}x{k}x{n}"):
            random = np.random.default_rng([m, k, n])
            layers = [
                Operands(aligned(draw(random, (m, k))), aligned(draw(random, (n, k))))
                for _ in range(_layer_count(m, k, n))
            ]
            yield Case(name, layers)


def gaussian_floats(options: Options) -> Iterator[Case]:
    return _synthetic(options, lambda random, shape: random.standard_normal(shape, np.float32))


def uniform_codes(options: Options) -> Iterator[Case]:
    return _synthetic(options, lambda random, shape: random.integers(-128, 128, shape, np.int8))


def _record_model() -> dict[str, Any]:
    """Each dense layer's weight, and what goes into it for each count of tokens."""
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModel.from_pretrained(MODEL).eval()
    layers = {m: n for n, m in model.encoder.layer.named_modules() if type(m) is torch.nn.Linear}
    arrays = {name: layer.weight.detach().numpy() for layer, name in layers.items()}

    def record(layer: torch.nn.Module, inputs: tuple[torch.Tensor]) -> None:
        rows = inputs[0][0].numpy()
        arrays[f"{layers[layer]}/{len(rows)}"] = rows

    for layer in layers:
        layer.register_forward_pre_hook(record)
    with torch.no_grad():
        for count in TOKEN_COUNTS:
            model(**tokenizer(TEXT, truncation=True, max_length=count, return_tensors="pt"))
    return arrays


def real_floats(options: Options) -> Iterator[Case]:
    """For each count of tokens, all the dense layers in the order in which the model runs them."""
    if not MODEL_CACHE.exists():
        MODEL_CACHE.parent.mkdir(parents=True, exist_ok=True)
        np.savez(MODEL_CACHE, **_record_model())
    with np.load(MODEL_CACHE) as arrays:
        weights = {key: arrays[key] for key in arrays.files if "/" not in key}
        for count in TOKEN_COUNTS:
            if options.wants(name := f"{count}xKxN"):
                layers = [Operands(arrays[f"{key}/{count}"], w) for key, w in weights.items()]
                yield Case(name, layers)
