"""The kinds of model, and what NumPy says that they answer."""

from dataclasses import dataclass, field

import numpy as np

import reference
from reference import Quantized
from samples import codes, floats, quantized

PRECISIONS = ("int8", "rotated", "float32")
RANKING = ("top_k", "indices", "indices+top_k")
LAYER_OPTIONS = (*RANKING, "int8", "uint8", "int32")


@dataclass
class Model:
    tensors: dict
    steps: list
    row_shapes: dict  # of each input, without the axis of rows
    options: tuple = ()  # the kinds that it takes
    settings: dict = field(default_factory=dict)  # the document's other members
    element_types: tuple = ()  # if it does not take them all
    index_limit: int = 0  # if its input `indices` picks rows: how many there are
    vocabulary: int = 0  # if it takes `ids` and `offsets` beside its rows: how many ids there are
    takes_nan: bool = False
    widened: dict = field(default_factory=dict)  # tensors that the server makes of others

    def float_layers(self) -> list[dict]:
        """The steps that can have any precision."""
        layers = [step for step in self.steps if step["op"] in ("linear", "fully_connected")]
        return [step for step in layers if reference.is_float(self.tensors[step["weight"]])]

    def set_precision(self, rng, precision):
        """One in four of the layers before the last gets a precision by chance instead."""
        *earlier, last = self.float_layers()
        for step in earlier:
            step["precision"] = str(rng.choice(PRECISIONS)) if rng.random() < 0.25 else precision
        last["precision"] = precision
        if precision == "float32":
            self.options = tuple(kind for kind in self.options if kind != "int32")


def _linear(prefix="", **arguments):
    return {"op": "linear", "weight": f"{prefix}weight", "bias": f"{prefix}bias", **arguments}


def _weights(rng, n, k, prefix=""):
    weight = floats(rng, n, k) / np.float32(k**0.5)
    dtype = rng.choice(["float32", "float16", "float64"])
    return {f"{prefix}weight": weight.astype(dtype), f"{prefix}bias": floats(rng, n)}


def _labels(n):
    return {"labels": [f"class {i}" for i in range(n)]} if 2 < n < 70_000 else {}


def layer(rng, n, k):
    inputs = {"input": (k,)}
    return Model(
        _weights(rng, n, k), [_linear()], inputs, LAYER_OPTIONS, _labels(n), takes_nan=True
    )


def quantized_layer(rng, n, k):
    weight = quantized(rng, rng.choice(["int8", "uint8"]), n, k, axis=0)
    tensors = {"weight": weight, "bias": floats(rng, n)}
    return Model(tensors, [_linear()], {"input": (k,)}, LAYER_OPTIONS)


def integer_layer(rng, n, k):
    tensors = {"weight": codes(rng, "int8", n, k), "bias": np.int32(codes(rng, "int16", n))}
    steps = [_linear(out_type="int32")]
    return Model(tensors, steps, {"input": (k,)}, ("indices",), element_types=("int8", "uint8"))


def one_scale_layer(rng, n, k):
    steps = [_linear(op="fully_connected")]
    return Model(_weights(rng, n, k), steps, {"input": (k,)}, LAYER_OPTIONS, _labels(n))


def standardized_layer(rng, n, k):
    tensors = _weights(rng, n, k) | {"mean": floats(rng, k), "std": 1 + floats(rng, k) ** 2}
    steps = [{"op": "standardize", "mean": "mean", "std": "std"}, _linear()]
    return Model(tensors, steps, {"input": (k,)}, LAYER_OPTIONS, _labels(n), takes_nan=True)


def static_mlp(rng, n, k):
    steps = [
        _linear("first.", activation="relu"),
        {"op": "quantize", "dtype": "uint8", "scale": 0.03125, "zero_point": 3},
        _linear(),
    ]
    tensors = _weights(rng, 19, k, "first.") | _weights(rng, n, 19)
    return Model(tensors, steps, {"input": (k,)}, LAYER_OPTIONS, _labels(n))


def mlp(rng, n, k):
    last = rng.choice(["softmax", "sigmoid", "tanh", "gelu", "l2_normalize", "layer_norm"])
    n = max(n, 2)
    steps = [_linear("first."), {"op": "relu"}, _linear(), {"op": str(last)}]
    tensors = _weights(rng, 21, k, "first.") | _weights(rng, n, 21)
    return Model(tensors, steps, {"input": (k,)}, RANKING, _labels(n))


def two_classes(rng, n, k):
    last, sign = [("sigmoid", -1), ("softmax", 0)][rng.integers(2)]
    tensors = _weights(rng, 1, k)
    widened = {name: np.concatenate([sign * tensor, tensor]) for name, tensor in tensors.items()}
    steps, settings = [_linear(), {"op": last}], {"labels": ["no", "yes"]}
    return Model(tensors, steps, {"input": (k,)}, ("top_k",), settings, widened=widened)


def ranker(rng, n, k):
    steps = [_linear(), {"op": "top_k", "k": int(rng.integers(1, 12))}]
    return Model(_weights(rng, n, k), steps, {"input": (k,)}, ("indices",), _labels(n))


def own_shortlist(rng, n, k):
    settings = {"inputs": ["input", "indices"]} | _labels(n)
    steps = [_linear(indices="indices")]
    return Model(_weights(rng, n, k), steps, {"input": (k,)}, ("top_k",), settings, index_limit=n)


def residual(rng, n, k):
    steps = [_linear(output="hidden"), {"op": "sum", "inputs": ["hidden", "skip"]}]
    settings = {"outputs": ["output", "hidden"]}
    return Model(_weights(rng, n, k), steps, {"input": (k,), "skip": (n,)}, ("int8",), settings)


def branches(rng, n, k):
    """Three layers read the input, and other steps use memory between them."""
    steps = [
        _linear("first.", input="input"),
        {"op": "relu", "output": "left"},
        _linear("second.", input="input", output="right"),
        {"op": "sum", "inputs": ["left", "right"], "output": "hidden"},
        _linear(input="input"),
    ]
    tensors = _weights(rng, 7, k, "first.") | _weights(rng, 7, k, "second.") | _weights(rng, n, k)
    settings = {"outputs": ["output", "hidden"]}
    return Model(tensors, steps, {"input": (k,)}, (*RANKING, "int8"), settings, takes_nan=True)


def encoder(rng, n, k):
    """Rows and ids are packed sequences, each of which gives one row of the output."""
    mode = rng.choice(["mean", "cls", "max", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"])
    steps = [
        _linear("first.", input="input", output="projected"),
        {"op": "embedding", "input": "ids", "weight": "table"},
        {"op": "layer_norm", "residual": "projected", "output": "x"},
        _linear("query.", output="q"),
        {"op": "attention", "query": "q", "key": "x", "value": "projected"}
        | {"offsets": "offsets", "heads": 2, "bias": "distances"},
        {"op": "pool", "offsets": "offsets", "mode": str(mode)},
        _linear(),
    ]
    tensors = _weights(rng, 6, k, "first.") | _weights(rng, 6, 6, "query.") | _weights(rng, n, 6)
    tensors |= {"table": floats(rng, 21, 6), "distances": floats(rng, 9, 2)}
    return Model(tensors, steps, {"input": (k,)}, RANKING, vocabulary=21)


def normalized_mlp(rng, n, k):
    """What PyTorch's modules and scikit-learn's pipelines put around their layers."""
    function = str(rng.choice(["silu", "elu", "softplus", "erf", "abs"]))
    steps = [
        {"op": "impute", "value": "fill"},
        {"op": "clip", "min": -3, "max": "limits"},
        _linear("first.", activation=str(rng.choice(["silu", "leaky_relu"]))),
        {"op": "batch_norm", "running_mean": "mean", "running_var": "var", "bias": "shift"},
        {"op": "leaky_relu", "slope": "slopes"},
        {"op": function},
        _linear(),
        {"op": "log_softmax"},
    ]
    n = max(n, 2)
    tensors = _weights(rng, 21, k, "first.") | _weights(rng, n, 21)
    tensors |= {"fill": floats(rng, k), "limits": 2 + floats(rng, k), "var": floats(rng, 21) ** 2}
    tensors |= {name: floats(rng, 21) for name in ("mean", "shift", "slopes")}
    return Model(tensors, steps, {"input": (k,)}, RANKING, _labels(n), takes_nan=True)


def arithmetic(rng, n, k):
    mode = str(rng.choice(list(reference.REDUCTIONS)))
    steps = [
        {"op": "subtract", "input": "center", "other": "input"},
        {"op": "multiply", "other": "gate", "output": "gated"},
        {"op": "reduce", "mode": mode, "keep_axis": True},
        {"op": "abs"},
        {"op": "add", "other": 1.5},
        {"op": str(rng.choice(["sqrt", "log", "exp"])), "output": "norm"},
        {"op": "divide", "input": "gated", "other": "norm"},
    ]
    return Model({"center": floats(rng, 1, k)}, steps, {"input": (k,), "gate": (1,)}, ("top_k",))


def rearranger(rng, n, k):
    """Half of these mix the rows of a request, so their requests must not be merged."""
    mixing = [{"op": "take", "indices": [-1, 0, 0], "axis": 0}] * int(rng.integers(2))
    steps = [
        {"op": "abs", "output": "magnitudes"},
        {"op": "concat", "inputs": ["input", "magnitudes"]},
        {"op": "reshape", "shape": [0, 2, -1]},
        {"op": "transpose", "axes": [0, 2, 1]},
        {"op": "take", "indices": rng.integers(-k, k, min(n, 50)).tolist(), "axis": 1},
        *mixing,
        {"op": "reduce", "mode": "sum"},
    ]
    return Model({}, steps, {"input": (k,)}, ("top_k",))


def adder(rng, n, k):
    steps = [{"op": "sum", "inputs": ["input", "other"]}]
    return Model({}, steps, {"input": (k,), "other": (k,)}, ("top_k", "uint8"))


def quantizer(rng, n, k):
    steps = [{"op": "quantize", "dtype": "int8", "scale": 0.0625}, {"op": "dequantize"}]
    return Model({}, steps, {"input": (k,)}, ("top_k",))


def convolution(rng, n, k):
    tensors = {"weight": floats(rng, min(n, 5), 2, 3), "bias": floats(rng, min(n, 5))}
    steps = [_linear(op="conv", padding=1)]
    return Model(tensors, steps, {"input": (2, -(-k // 2))})


KINDS = (
    layer,
    quantized_layer,
    integer_layer,
    one_scale_layer,
    standardized_layer,
    static_mlp,
    mlp,
    two_classes,
    ranker,
    own_shortlist,
    residual,
    branches,
    encoder,
    normalized_mlp,
    arithmetic,
    rearranger,
    adder,
    quantizer,
    convolution,
)


def _product(function):
    def multiply(input, **arguments):
        data = input.data if isinstance(input, Quantized) else input
        return function(reference.real(input) if data.dtype == np.int32 else input, **arguments)

    return multiply


def _quantize(input, dtype, scale, zero_point=0):
    return Quantized(reference.quantize(input, dtype, scale, zero_point), scale, zero_point)


def _smooth(name):
    return lambda input: reference.SMOOTH[name](reference.real(input))


# Those that give float64 are exact only within reference.TOLERANCE, so they must come last.
OPERATORS = {
    "linear": _product(reference.linear),
    "fully_connected": _product(reference.fully_connected),
    "conv": _product(reference.conv),
    "embedding": reference.embedding,
    "attention": reference.attention,
    "pool": reference.pool,
    "sum": reference.sum,
    "relu": lambda input: reference.activate(reference.real(input), "relu"),
    "standardize": reference.standardize,
    "quantize": _quantize,
    "dequantize": reference.dequantize,
    **reference.FUNCTIONS,
    "reduce": reference.reduce,
    "concat": reference.concat,
    "reshape": reference.reshape,
    "transpose": reference.transpose,
    "take": reference.take,
    "softmax": reference.softmax,
    "l2_normalize": reference.l2_normalize,
    "layer_norm": reference.layer_norm,
    **{name: _smooth(name) for name in reference.SMOOTH},
}


@dataclass
class Expected:
    outputs: dict  # the scores of a ranking are `output`
    top_k: int | None
    indices: np.ndarray | None  # what the reply calls each column, if not by its place
    labels: list | None  # of each column


def expected(model, inputs, options) -> Expected:
    steps = [dict(step) for step in model.steps]
    top_k = steps.pop()["k"] if steps[-1]["op"] == "top_k" else options.get("top_k")
    steps[-1] |= {key: value for key, value in options.items() if key.startswith("out_")}
    if "indices" in options:
        [step for step in steps if "weight" in step][-1]["indices"] = options["indices"]

    values = model.tensors | model.widened | inputs
    result = values["input"]
    for step in steps:
        op, name = step.pop("op"), step.pop("output", "output")
        for key, argument in step.items():
            if key == "inputs":
                step[key] = [values[item] for item in argument]
            elif isinstance(argument, str):
                step[key] = values.get(argument, argument)
        if not step.keys() & {"inputs", "query"}:
            step.setdefault("input", result)
        result = values[name] = OPERATORS[op](**step)

    outputs = {name: values[name] for name in model.settings.get("outputs", ["output"])}
    picked, labels = options.get("indices", inputs.get("indices")), model.settings.get("labels")
    if labels and picked is not None:
        labels = [labels[i] for i in picked]
    return Expected(outputs, top_k, options.get("indices"), labels)
