"""embedding, attention and pool, alone and as the steps of a model."""

import numpy as np
import pytest

import reference
from client import assert_same, npz_body
from samples import EDGES, assert_matches_reference, floats, quantized

LENGTHS = [5, 0, 1, 33, 16, 0, 0, 70, 17, 8, 0]
OFFSETS = np.cumsum([0, *LENGTHS], dtype=np.int32)
TOKENS = int(OFFSETS[-1])
MODES = ["mean", "cls", "max", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]


def operands(rng, rows, width):
    return {name: floats(rng, rows, width) for name in ("query", "key", "value")}


@pytest.mark.parametrize("precision", ["int8", "float32"])
@pytest.mark.parametrize("width", [1, 7, 64, 389])
def test_embedding_of_a_float_table(client, rng, precision, width):
    table = floats(rng, 83, width)
    for shape in [(), (0,), (200,), (2, 3, 4)]:
        ids = rng.integers(0, 83, shape, np.int32)
        assert_matches_reference(client, "embedding", input=ids, weight=table, precision=precision)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("axis", [None, 0])
def test_embedding_of_a_quantized_table(client, rng, dtype, axis):
    table = quantized(rng, dtype, 37, 21, axis=axis)
    assert_matches_reference(client, "embedding", input=np.int32([36, 0, 0, 17]), weight=table)


@pytest.mark.parametrize("bad", [-1, 3])
@pytest.mark.parametrize("count", [1, 100_000])
def test_an_id_out_of_range_is_named(client, rng, bad, count):
    body = npz_body({"input": np.int32([0] * count + [bad]), "weight": floats(rng, 3, 2)})
    reply = client.post("/v1/ops/embedding", body)
    reply.error(400, "invalid_argument", f"input: {bad} is out of range", "0 to 2")


@pytest.mark.parametrize(("heads", "head_width"), [(1, 1), (3, 5), (2, 32), (2, 26), (1, 67)])
@pytest.mark.parametrize("reach", [None, 0, 9, 100])
def test_attention(client, rng, heads, head_width, reach):
    given = operands(rng, TOKENS, heads * head_width) | {"heads": heads}
    if reach is not None:
        given["bias"] = floats(rng, 2 * reach + 1, heads)
    assert_matches_reference(client, "attention", **given, offsets=OFFSETS, max_length=70)


@pytest.mark.parametrize("spread", [0.1, 1, 3])
def test_attention_is_close_to_its_formula(client, rng, spread):
    given = operands(rng, 300, 64)
    given["query"] *= spread
    bias = floats(rng, 7, 2)
    q, k, v = (np.float64(x).reshape(300, 2, 32) for x in given.values())
    distances = np.clip(np.arange(300) - np.arange(300)[:, None], -3, 3)
    scores = np.exp(np.einsum("ihk,jhk->ijh", q, k) / np.sqrt(32) + bias[distances + 3])
    exact = np.einsum("ijh,jhk->ihk", scores / scores.sum(1, keepdims=True), v).reshape(300, 64)
    output = client.op("attention", **given, heads=2, bias=bias)
    np.testing.assert_allclose(output, exact, rtol=0, atol=1e-5)


def test_a_sequence_does_not_depend_on_its_neighbours(client, rng):
    given = operands(rng, 60, 8)
    alone = client.op("attention", **{name: x[19:41] for name, x in given.items()}, heads=2)
    for x in given.values():
        x[:19] = x[41:] = np.nan
    together = client.op("attention", **given, heads=2, offsets=[0, 19, 41, 60])
    assert_same(together[19:41], alone)


@pytest.mark.parametrize("name", ["query", "key", "value", "bias"])
def test_attention_of_extreme_values(client, rng, name):
    count = len(EDGES)
    given = operands(rng, 3, count) | {"bias": floats(rng, 3, count)}
    given[name][1] = EDGES
    assert_matches_reference(client, "attention", **given, heads=count)


@pytest.mark.parametrize("op", ["attention", "pool"])
@pytest.mark.parametrize(
    ("offsets", "code", "mention"),
    [
        ([1, 4], "invalid_argument", "from 1 to 4"),
        ([0, 3], "invalid_argument", "expected 0 to 4"),
        ([0], "invalid_argument", "expected 0 to 4"),
        ([0, 9, 4], "invalid_argument", "4 follows 9"),
        ([0, -(2**31), 4], "invalid_argument", "must not decrease"),
        ([], "shape_mismatch", "[0]"),
        ([[0, 4]], "shape_mismatch", "[1, 2]"),
    ],
)
def test_bad_offsets(client, rng, op, offsets, code, mention):
    given = operands(rng, 4, 2) if op == "attention" else {"input": floats(rng, 4, 2)}
    client.try_op(op, **given, offsets=np.int32(offsets)).error(400, code, "offsets", mention)


@pytest.mark.parametrize(
    ("changes", "mention"),
    [
        ({"heads": 4}, "heads: is 4"),
        ({"max_length": 3}, "sequence 0 has 4 rows"),
        ({"max_length": 2, "offsets": [0, 1, 4]}, "sequence 1 has 3 rows"),
        ({"key": np.ones((5, 6), np.float32)}, "key: has shape [5, 6]"),
        ({"query": np.ones(6, np.float32)}, "expected [tokens, width]"),
        ({"bias": np.ones((2, 1), np.float32)}, "bias: has shape [2, 1]"),
        ({"bias": np.ones((3, 2), np.float32)}, "bias: has shape [3, 2]"),
    ],
)
def test_attention_names_what_does_not_fit(client, rng, changes, mention):
    reply = client.try_op("attention", **operands(rng, 4, 6) | changes)
    reply.error(400, "shape_mismatch", mention)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("width", [1, 19, 600])
def test_pool(client, rng, mode, width):
    given = {"input": floats(rng, TOKENS, width), "mode": mode}
    given["input"][rng.integers(TOKENS, size=len(EDGES)), 0] = EDGES
    assert_matches_reference(client, "pool", **given)
    given["offsets"] = OFFSETS
    assert_matches_reference(client, "pool", **given)
    given["skip"] = rng.integers(0, 7, len(LENGTHS), np.int32)
    assert_matches_reference(client, "pool", **given, weights=floats(rng, TOKENS, 1))


@pytest.mark.parametrize(
    ("mode", "value"),
    list(zip(MODES, [-3, -2, -2, -6 / np.sqrt(2), (-2 * 2 - 4 * 3) / 5, -4])),
)
def test_pool_skips_rows_as_sentence_transformers_masks_them(client, mode, value):
    given = {"input": [[100], [-2], [-4], [7]], "offsets": [0, 3, 4], "skip": [1, 5]}
    assert client.op("pool", **given, mode=mode).ravel().tolist() == pytest.approx([value, 0])


def test_pool_names_what_does_not_fit(client, rng):
    given = {"input": floats(rng, 4, 2), "offsets": [0, 1, 4]}
    client.try_op("pool", **given, skip=[0]).error(400, "shape_mismatch", "skip", "[2]")
    client.try_op("pool", **given, skip=[0, -1]).error(400, "invalid_argument", "skip")
    client.try_op("pool", **given, weights=[1, 2]).error(400, "shape_mismatch", "weights", "[4]")


@pytest.mark.parametrize("precision", ["int8", "rotated", "float32"])
@pytest.mark.parametrize("activation", ["gelu", "gelu_tanh"])
def test_gelu_after_a_layer(client, rng, precision, activation):
    given = {"input": floats(rng, 40, 9), "weight": floats(rng, 150, 9), "precision": precision}
    given["input"][7, 0] = np.nan
    product = reference.linear(**given)
    is_fused = (precision, activation) == ("rotated", "gelu")
    expected = reference.fused_gelu(product) if is_fused else client.op(activation, input=product)
    assert_same(client.op("linear", **given, activation=activation), expected)


def test_no_tokens(client, rng):
    assert client.op("attention", **operands(rng, 0, 4), offsets=[0]).shape == (0, 4)
    assert client.op("pool", input=floats(rng, 0, 4), offsets=[0]).shape == (0, 4)
    assert client.op("pool", input=floats(rng, 0, 4)).tolist() == [[0] * 4]


@pytest.mark.parametrize("precision", ["int8", "rotated", "float32"])
def test_an_encoder_written_by_hand(client, rng, precision):
    """The table is also the layer's weight, and the bias is looked up once, at PUT."""
    tensors = {"table": floats(rng, 12, 12), "buckets": floats(rng, 4, 3)}
    steps = [
        {"op": "embedding", "input": [3, 0, 1], "weight": "buckets", "output": "bias"},
        {"op": "embedding", "input": "ids", "weight": "table", "output": "x"},
        {"op": "linear", "weight": "table", "output": "q"},
        {"op": "attention", "query": "q", "key": "x", "value": "x"}
        | {"offsets": "offsets", "heads": 3, "bias": "bias"},
        {"op": "layer_norm", "residual": "x"},
        {"op": "pool", "offsets": "offsets"},
    ]
    path = f"/v1/models/by-hand-{precision}"
    model = client.put(path, {"tensors": tensors, "steps": steps}, precision=precision).ok(201)
    description = model.json()
    assert [step["op"] for step in description["steps"]] == [step["op"] for step in steps[1:]]
    specs = [(spec["name"], spec["dtype"], spec["shape"]) for spec in description["inputs"]]
    assert specs == [("ids", "int32", [-1]), ("offsets", "int32", [-1])]
    assert description["outputs"][0]["shape"] == [-1, 12]

    ids = rng.integers(0, 12, TOKENS, np.int32)
    tables = "float32" if precision == "float32" else "int8"
    x = reference.embedding(ids, tensors["table"], tables)
    q = reference.linear(x, tensors["table"], precision=precision)
    bias = reference.embedding([3, 0, 1], tensors["buckets"], tables)
    y = reference.layer_norm(reference.attention(q, x, x, OFFSETS, 3, bias=bias), residual=x)
    client.put(f"{path}-copy", client.get(path, format="safetensors").ok().body).ok(201)
    for name in (path, f"{path}-copy"):
        reply = client.post(f"{name}/infer", npz_body({"ids": ids, "offsets": OFFSETS}))
        assert_same(reply.output(), reference.pool(y, OFFSETS))
