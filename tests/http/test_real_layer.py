"""A layer of a real model, uploaded with curl and fed the activations that it sees in use."""

import subprocess

import numpy as np
import pytest
import safetensors.numpy
from tokenizers import Tokenizer

import reference
from client import assert_same, raw_body
from minilm import model_file

LAYER = "encoder.layer.0.intermediate.dense"
HEADS = 12
SENTENCES = [  # model-written
    "The ferry leaves at half past six, unless the harbour is frozen.",
    "How do I reset my password without access to my old email address?",
    "Quarterly revenue rose 4.2% to $1.8 billion, slightly ahead of forecasts.",
    "Whisk the eggs with sugar until pale, then fold in the flour.",
    "Mitochondria turn nutrients into ATP, which powers most of the cell's work.",
    "this phone's battery is terrible, i'm sending it back tomorrow!!",
    "The court held that the contract was void because neither party had signed it.",
    "A segmentation fault means that the program touched memory it does not own.",
    "She scored twice in the second half, and Lisbon went wild.",
    "Take the second left after the bridge; the museum is opposite the park.",
]


@pytest.fixture(scope="module")
def checkpoint():
    return safetensors.numpy.load_file(model_file("model.safetensors"))


def attention_output(checkpoint, tokens):
    """BERT up to the input of LAYER, for one sentence."""

    def dense(name, x):
        name = f"encoder.layer.0.attention.{name}"
        return x @ checkpoint[f"{name}.weight"].T + checkpoint[f"{name}.bias"]

    def norm(name, x):
        weight, bias = (checkpoint[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        return reference.layer_norm(x, weight, bias, epsilon=1e-12)

    rows = {"word": tokens, "position": np.arange(len(tokens)), "token_type": 0}
    embedded = sum(checkpoint[f"embeddings.{kind}_embeddings.weight"][rows[kind]] for kind in rows)
    x = norm("embeddings", embedded)
    query, key, value = (
        dense(f"self.{name}", x).reshape(len(x), HEADS, -1).swapaxes(0, 1)
        for name in ("query", "key", "value")
    )
    attention = reference.softmax(query @ key.swapaxes(1, 2) / np.sqrt(key.shape[-1]))
    context = (attention @ value).swapaxes(0, 1).reshape(x.shape)
    return norm("encoder.layer.0.attention.output", x + dense("output.dense", context))


@pytest.fixture(scope="module")
def activations(checkpoint):
    tokenizer = Tokenizer.from_file(model_file("tokenizer.json"))
    tokenizer.no_padding()
    sentences = [attention_output(checkpoint, tokenizer.encode(text).ids) for text in SENTENCES]
    return np.concatenate(sentences).astype(np.float32)


@pytest.fixture(scope="module")
def layer(checkpoint):
    return {part: checkpoint[f"{LAYER}.{part}"] for part in ("weight", "bias")}


@pytest.fixture
def model(server, model_name, layer, tmp_path):
    """The uploaded layer's path on the server."""
    file, path = tmp_path / "layer.safetensors", f"/v1/models/{model_name}"
    safetensors.numpy.save_file({f"{LAYER}.{part}": layer[part] for part in layer}, file)
    curl = ["curl", "-sSf", "--noproxy", "*", "-T", file, server.url + path]
    subprocess.run(curl, check=True, stdout=subprocess.DEVNULL, timeout=60)
    return path


def test_every_format_gives_the_reference_s_bits(client, model, layer, activations):
    expected = reference.linear(activations, **layer)
    assert expected.shape == (len(activations), 1536)
    for reply in (
        client.post(f"{model}/infer", {"input": activations.tolist()}),
        client.post(f"{model}/infer", activations),
        client.post(f"{model}/tensor", raw_body(activations), dtype="float32"),
    ):
        assert_same(reply.output(), expected)


def test_accuracy_against_float32(client, model, layer, activations):
    exact = activations @ layer["weight"].T + layer["bias"]
    output = client.post(f"{model}/infer", activations).output()
    relative_error = np.linalg.norm(output - exact) / np.linalg.norm(exact)
    cosines = np.sum(reference.l2_normalize(output) * reference.l2_normalize(exact), axis=1)
    print(
        f"\n{len(exact)} tokens: relative error {relative_error:.2%},"
        f" largest error {np.abs(output - exact).max():.3f} in outputs up to"
        f" {np.abs(exact).max():.1f}, least cosine {cosines.min():.5f}"
    )
    assert relative_error < 0.03
    assert cosines.min() > 0.998
