"""The three precisions side by side, for docs/accuracy.md. -s prints the figures."""

import numpy as np
import pytest
import safetensors.numpy
import torch
from sentences import read_sentences
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM, AutoTokenizer

import reference
from daemon import ROOT
from minilm import model_file
from test_real_layer import LAYER, SENTENCES, attention_output

PRECISIONS = ["int8", "rotated", "float32"]


@pytest.fixture
def serve(client, model_name):
    """serve(tensors, precision, **settings) stores a model, and gives a function that runs it."""
    path = f"/v1/models/{model_name}"

    def store(tensors, precision, **settings):
        tensors = {name: np.ascontiguousarray(tensors[name], np.float32) for name in tensors}
        client.delete(path)
        client.put(path, safetensors.numpy.save(tensors), precision=precision, **settings).ok(201)
        return lambda rows: client.post(f"{path}/infer", np.float32(rows)).output()

    return store


def relative_error(output, exact):
    return np.linalg.norm(output - exact) / np.linalg.norm(exact)


def count_changed(output, exact):
    return np.sum(output.argmax(1) != exact.argmax(1))


@torch.no_grad()
def test_head_of_distilgpt2(serve):
    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval()
    tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    texts = [tokenizer(text, return_tensors="pt")["input_ids"] for text in read_sentences()]
    states = torch.cat([model.transformer(tokens).last_hidden_state[0] for tokens in texts])
    assert len(states) >= 500
    print(f"\n{len(states)} tokens of {len(texts)} sentences")

    agreement = {}
    for precision in PRECISIONS:
        run = serve({"weight": model.lm_head.weight.numpy()}, precision)
        changed, squared_error, squared_size = 0, 0.0, 0.0
        for batch in states.split(128):  # a row of logits is 200 kB
            logits, exact = run(batch.numpy()), model.lm_head(batch).numpy()
            changed += count_changed(logits, exact)
            squared_error += np.square(logits - exact).sum(dtype=np.float64)
            squared_size += np.square(exact).sum(dtype=np.float64)
        agreement[precision] = 1 - changed / len(states)
        print(
            f"{precision}: top-1 agreement {agreement[precision]:.2%} ({changed} differ),"
            f" relative error {np.sqrt(squared_error / squared_size):.2e}"
        )
    assert agreement["rotated"] >= 0.85
    assert agreement["float32"] >= 0.995


def train_logistic(rows, classes):
    """The classifier, its tensors, and its layers."""
    model = LogisticRegression(solver="newton-cholesky").fit(rows, classes)
    return model, {"coef_": model.coef_, "intercept_": model.intercept_}, "linear,softmax"


def train_mlp(rows, classes):
    model = MLPClassifier([64], max_iter=3000, n_iter_no_change=100, random_state=0)
    model.fit(rows, classes)
    tensors = {}
    for name, weight, bias in zip(["fc1", "fc2"], model.coefs_, model.intercepts_):
        tensors |= {f"{name}.weight": weight.T, f"{name}.bias": bias}
    return model, tensors, "fc1,relu,fc2,softmax"


def with_9999(rows):
    """A copy of the rows for each column, with 9999 in that column."""
    return np.concatenate([np.where(column, 9999, rows) for column in np.eye(rows.shape[1])])


@pytest.mark.parametrize("train", [train_logistic, train_mlp])
@pytest.mark.parametrize("load", [load_breast_cancer, load_wine])
@pytest.mark.parametrize("features", ["raw", "sentinel", "standardized"])
def test_scikit_learn(serve, features, load, train):
    data = load()
    rows, classes, labels = data.data.copy(), data.target, data.target_names.tolist()
    if features == "sentinel":
        # A 9999 that is new to a model mostly saturates its probabilities, which hides any error.
        # This one stands for a missing value, in training too.
        rows[::10, 0] = 9999
    seen, held, seen_classes, held_classes = train_test_split(
        rows, classes, test_size=0.4, stratify=classes, random_state=0
    )
    is_raw = features != "standardized"
    scaler = StandardScaler(with_mean=not is_raw, with_std=not is_raw).fit(seen)
    model, tensors, layers = train(scaler.transform(seen), seen_classes)
    if not is_raw:
        tensors |= {"scaler.mean": scaler.mean_, "scaler.std": scaler.scale_}
        layers = f"standardize:scaler,{layers}"
    score = model.score(scaler.transform(held), held_classes)
    print(f"\n{features} {load.__name__} {train.__name__}: {score:.1%} correct")
    assert score > 0.85

    cases = {"held out": held}
    if features != "sentinel":
        cases["with 9999"] = with_9999(held)
    for case, inputs in cases.items():
        exact, largest = model.predict_proba(scaler.transform(inputs)), {}
        for precision in PRECISIONS:
            output = serve(tensors, precision, layers=layers, labels=labels)(inputs)
            largest[precision] = abs(output - exact).max()
            print(
                f"{case}, {precision}: largest error {largest[precision]:.2g},"
                f" {count_changed(output, exact)} of {len(exact)} labels differ"
            )
        assert largest["float32"] <= 1e-4


def test_layer_of_minilm(serve, rng):
    checkpoint = safetensors.numpy.load_file(model_file("model.safetensors"))
    tokenizer = Tokenizer.from_file(model_file("tokenizer.json"))
    tokenizer.no_padding()
    real = np.concatenate(
        [attention_output(checkpoint, tokenizer.encode(text).ids) for text in SENTENCES]
    )
    layer = {part: checkpoint[f"{LAYER}.{part}"] for part in ("weight", "bias")}
    inputs = {
        "real": real,
        "Gaussian": rng.standard_normal(real.shape),
        "uniform in [-1, 1]": rng.uniform(-1, 1, real.shape),
        "uniform in [0, 1]": rng.uniform(0, 1, real.shape),
    }
    errors = {}
    for kind, rows in inputs.items():
        exact = np.float64(rows) @ layer["weight"].T + layer["bias"]
        print(f"\n{len(rows)} rows, {kind}: outputs up to {abs(exact).max():.1f}")
        for precision in PRECISIONS:
            output = serve(layer, precision)(rows)
            errors[kind, precision] = relative_error(output, exact)
            cosines = np.sum(reference.l2_normalize(output) * reference.l2_normalize(exact), axis=1)
            print(
                f"{precision}: relative error {errors[kind, precision]:.2e},"
                f" largest {abs(output - exact).max():.3g}, least cosine {cosines.min():.5f}"
            )
        assert errors[kind, "float32"] < 1e-5
    assert errors["real", "rotated"] < errors["real", "int8"]


def test_digits(serve):
    held_out = np.load(ROOT / "examples/digits_held_out.npz")
    images, digits = np.float64(held_out["images"]), held_out["digits"]
    model = safetensors.numpy.load_file(ROOT / "examples/models/digits.safetensors")
    hidden = np.maximum(images @ model["fc1.weight"].T + model["fc1.bias"], 0)
    exact = hidden @ model["fc2.weight"].T + model["fc2.bias"]
    print(f"\n{len(digits)} digits: NumPy has {np.mean(exact.argmax(1) == digits):.2%} correct")
    for precision in PRECISIONS:
        logits = serve(model, precision, layers="fc1,relu,fc2")(images)
        print(
            f"{precision}: relative error {relative_error(logits, exact):.2e},"
            f" {count_changed(logits, exact)} answers differ"
        )
        assert count_changed(logits, exact) <= 0.005 * len(digits)
