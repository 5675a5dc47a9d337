"""Graphs, each with the steps that it must become. The fuzzer's seeds are made from them too."""

import numpy as np

from onnx_graphs import graph, mlp, tower
from samples import floats

RNG = np.random.default_rng(17)
ROWS = "float[N, 4] x"
CUBE = "float[N, 3, 4] x"
CONSTANTS = {
    "w": floats(RNG, 4, 4),
    "v": floats(RNG, 4),
    "b": floats(RNG, 4),
    "positive": np.float32([0.5, 1, 2, 3]),
    "three": floats(RNG, 3),
    "spread": np.float32([0.5, 1, 2]),
    "half": 0.5,
    "unit": 1.0,
    "two": 2.0,
    "root": 2**0.5,
    "tiny": 1e-5,
    "zero": 0,
    "first": [0],
    "second": [1],
    "last": [-1],
}


def case(nodes, inputs=ROWS, outputs="float[] y", opset=20, **constants):
    words = set(nodes.replace("(", " ").replace(")", " ").replace(",", " ").split())
    used = {name: value for name, value in CONSTANTS.items() if name in words}
    return graph(inputs, nodes, used | constants, outputs, opset)


CODES = RNG.integers(-127, 128, (4, 4)).astype(np.int8)
NORM = "BatchNormalization(h, v, b, v, positive)"

# A "+" joins a layer and its activation.
CASES = {
    "mlp": (mlp(RNG), "linear+relu linear softmax"),
    "tower": (tower(RNG), "embedding embedding reduce concat linear l2_normalize"),
    "gemm": (case("y = Gemm <alpha = 0.5, beta = 2.0> (x, w, b)"), "linear"),
    "batch_norm": (case(f"h = Gemm(x, w, b)  n = {NORM}  y = Tanh(n)"), "linear+tanh"),
    "batch_norm_first": (case(f"h = Identity(x)  n = {NORM}  y = Gemm(n, w)"), "batch_norm linear"),
    "batch_norm_of_another_axis": (
        case("h = MatMul(x, w)  y = BatchNormalization(h, three, three, three, spread)", CUBE),
        "linear batch_norm",
    ),
    "scaled": (
        case("h = MatMul(x, w)  s = Sub(h, b)  d = Div(s, positive)  m = Mul(v, d)  y = Add(b, m)"),
        "linear",
    ),
    "subtracted_from": (case("h = MatMul(x, w)  y = Sub(b, h)"), "linear subtract"),
    "scaled_after_relu": (
        case("h = MatMul(x, w)  r = Relu(h)  y = Mul(r, v)"),
        "linear+relu multiply",
    ),
    "scaled_along_rows": (
        case("h = MatMul(x, w)  y = Mul(h, c)", "float[N, 4, 4] x", c=floats(RNG, 4, 1)),
        "linear multiply",
    ),
    "used_twice": (case("h = MatMul(x, w)  r = Relu(h)  y = Add(h, r)"), "linear relu add"),
    "also_an_output": (
        case("h = MatMul(x, w)  y = Relu(h)", outputs="float[] h, float[] y"),
        "linear relu",
    ),
    "shared_weight": (case("h = MatMul(x, w)  m = Mul(h, v)  y = MatMul(m, w)"), "linear linear"),
    "computed_weight": (case("e = Exp(w)  t = Transpose(e)  y = MatMul(x, t)"), "linear"),
    "slopes": (
        case(
            "h = MatMul(x, w)  l = LeakyRelu(h)  g = MatMul(l, w)  y = LeakyRelu <alpha = 0.2> (g)"
        ),
        "linear+leaky_relu linear leaky_relu",
    ),
    "silu": (case("h = MatMul(x, w)  s = Sigmoid(h)  y = Mul(s, h)"), "linear+silu"),
    "gate": (case("h = MatMul(x, w)  s = Sigmoid(h)  y = Mul(s, x)"), "linear+sigmoid multiply"),
    "gelu": (
        case("d = Div(x, root)  e = Erf(d)  a = Add(e, unit)  m = Mul(x, a)  y = Mul(m, half)"),
        "gelu",
    ),
    "nearly_gelu": (
        case("d = Div(x, two)  e = Erf(d)  a = Add(e, unit)  m = Mul(x, a)  y = Mul(m, half)"),
        "divide erf add multiply multiply",
    ),
    "gelu_tanh": (
        case(
            """c = Pow(x, n)  k = Mul(c, small)  s = Add(x, k)  i = Mul(s, large)  t = Tanh(i)
               a = Add(unit, t)  h = Mul(half, x)  y = Mul(h, a)""",
            n=3.0,
            small=0.044715,
            large=(2 / np.pi) ** 0.5,
        ),
        "gelu_tanh",
    ),
    "layer_norm": (
        case(
            """m = ReduceMean <axes = [-1]> (x)  d = Sub(x, m)  q = Pow(d, two)
               s = ReduceMean <axes = [-1]> (q)  e = Add(s, tiny)  r = Sqrt(e)  n = Div(d, r)
               k = Mul(n, v)  y = Add(k, b)""",
            opset=13,
        ),
        "layer_norm",
    ),
    "shifted_then_scaled_norm": (
        case("n = LayerNormalization(x, v, b)  y = Mul(n, positive)"),
        "layer_norm multiply",
    ),
    "large_least_norm": (
        case("n = ReduceL2(x, second)  c = Clip(n, two)  y = Div(x, c)"),
        "reduce clip divide",
    ),
    "view": (
        case(
            """s = Shape(x)  n = Gather(s, zero)  u = Unsqueeze(n, first)
               t = Concat <axis = 0> (u, last)  y = Reshape(x, t)""",
            CUBE,
        ),
        "reshape",
    ),
    "batch_times_length": (
        case(
            """s = Shape(x)  n = Slice(s, first, second)  t = Gather(s, second)  m = Mul(n, t)
               k = Concat <axis = 0> (m, four)  r = Reshape(x, k)  y = MatMul(r, w)""",
            "float[N, T, 4] x",
            four=[4],
        ),
        "reshape linear",
    ),
    "last_position": (case("y = Gather <axis = 1> (x, i)", "float[N, T, 4] x", i=-1), "take"),
    "halves": (
        case("p, q = Split <axis = -1, num_outputs = 2> (x)  y = Sub(p, q)"),
        "take take subtract",
    ),
    "softmax_of_columns": (
        case("y = Softmax <axis = 1> (x)", CUBE),
        "transpose softmax transpose",
    ),
    "scores_of_pairs": (
        case("t = Transpose(z)  y = MatMul(x, t)", "float[N, 4] x, float[M, 4] z"),
        "linear",
    ),
    "bounds": (case("m = Max(zeros, x)  y = Min(m, half)", zeros=[0.0]), "clip clip"),
    "is_zero": (
        case("r = Relu(x)  t = Cast <to = 9> (r)  n = Not(t)  y = Cast <to = 1> (n)"),
        "relu abs multiply multiply clip impute subtract sum",
    ),
    "sum": (case("s = Sum(x, z, x)  y = Relu(s)", "float[N, 4] x, float[N, 4] z"), "sum+relu"),
    "counts": (case("f = Cast <to = 1> (x)  y = Mul(f, v)", "int64[N, 4] x"), "sum multiply"),
    "one_value_twice": (
        case("h = Relu(x)  y = Identity(h)", outputs="float[] h, float[] y"),
        "relu reshape",
    ),
    "names_of_parameters": (
        case(
            "d = DequantizeLinear(q, q_scale)  a = Add(x, q_zero_point)  y = Mul(a, d)",
            q=CODES[0],
            q_scale=0.1,
            q_zero_point=floats(RNG, 4),
        ),
        "add multiply",
    ),
    "quantized": (
        case(
            """q = QuantizeLinear(x, step, middle)  d = DequantizeLinear(q, step, middle)
               k = DequantizeLinear <axis = 1> (codes, scales)  h = MatMul(d, k)  a = Add(h, b)
               r = QuantizeLinear(a, step, middle)  y = DequantizeLinear(r, step, middle)""",
            step=0.0625,
            middle=np.uint8(120),
            codes=CODES,
            scales=np.float32([1, 2, 1, 4]) / 256,
            opset=21,
        ),
        "quantize linear dequantize",
    ),
    "quantized_table": (
        case(
            "g = Gather(codes, x)  y = DequantizeLinear(g, half, middle)",
            "int64[N, 2] x",
            codes=RNG.integers(0, 256, (9, 4)).astype(np.uint8),
            middle=np.uint8(7),
            opset=21,
        ),
        "embedding",
    ),
    "pipeline": (
        case(
            """i = ai.onnx.ml.Imputer <imputed_value_floats = [1.0, 2.0, 3.0, 4.0]> (x)
               s = ai.onnx.ml.Scaler
                   <offset = [1.0, 0.0, 2.0, 3.0], scale = [2.0, 1.0, 4.0, 3.0]> (i)
               n = ai.onnx.ml.Normalizer <norm = "L2"> (s)
               y = ai.onnx.ml.LinearRegressor
                   <coefficients = [1.0, -2.0, 3.0, 4.0], intercepts = [0.5]> (n)"""
        ),
        "impute standardize l2_normalize linear",
    ),
}

# These round to int8 where their graphs do not, or by another rule.
ROUNDED = {
    "dynamic": (
        case(
            """q, s, z = DynamicQuantizeLinear(x)  both = Mul(s, scale)
               p = MatMulInteger(q, codes, z)  f = Cast <to = 1> (p)  m = Mul(f, both)
               y = Add(m, b)""",
            codes=CODES,
            scale=0.01,
        ),
        "linear",
    ),
    "conv": (
        case(
            f"""h = Conv <pads = [1, 1], strides = [2]> (x, kernel, b)  n = {NORM}  r = Relu(n)
                y = GlobalAveragePool(r)""",
            "float[N, 3, 9] x",
            kernel=floats(RNG, 4, 3, 3),
        ),
        "conv+relu reduce",
    ),
}

CLASSIFIER = case(
    """label, p = ai.onnx.ml.LinearClassifier <classlabels_strings = ["no", "yes"],
           coefficients = [-1.0, 2.0, 0.0, -3.0, 1.0, -2.0, 0.0, 3.0], intercepts = [-0.5, 0.5],
           post_transform = "LOGISTIC"> (x)
       y = ai.onnx.ml.ZipMap <classlabels_strings = ["no", "yes"]> (p)""",
    outputs="string[N] label, seq(map(string, float)) y",
)
RANKED_CLASSES = case(
    """h = MatMul(x, w)  y = Softmax(h)  best = ArgMax <axis = 1> (y)
       found = ai.onnx.ml.ArrayFeatureExtractor(classes, best)  flat = Reshape(found, last)
       label = Cast <to = 7> (flat)""",
    outputs="int64[N] label, float[N, 4] y",
    classes=np.int32([7, 3, 11, -1]),
)
