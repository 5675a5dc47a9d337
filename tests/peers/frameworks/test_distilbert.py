"""A published classifier's head, served from its unedited checkpoint. -s prints the figures."""

from pathlib import Path

import numpy as np
import pytest
import torch
from huggingface_hub import hf_hub_download
from sentences import read_sentences
from torch.ao.quantization import (
    default_dynamic_qconfig,
    per_channel_dynamic_qconfig,
    quantize_dynamic,
)
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from client import safetensors_body

pytestmark = pytest.mark.filterwarnings("ignore:(?s).*deprecated", "ignore:.*reduce_range")
REPOSITORY = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
LABELS = ["NEGATIVE", "POSITIVE"]


@torch.no_grad()
def run_in_float32(model, sentences):
    """The hidden state of each sentence's first token, and the whole model's logits."""
    tokens = AutoTokenizer.from_pretrained(REPOSITORY)(sentences, padding=True, return_tensors="pt")
    result = model(tokens["input_ids"], tokens["attention_mask"], output_hidden_states=True)
    return result.hidden_states[-1][:, 0], result.logits.numpy()


@torch.no_grad()
def run_in_dynamic_int8(model, states, config):
    """As one batch, whose rows then share a scale, and a row at a time."""
    head = torch.nn.Sequential(model.pre_classifier, torch.nn.ReLU(), model.classifier)
    quantized = quantize_dynamic(head, {torch.nn.Linear: config})
    return quantized(states).numpy(), torch.cat([quantized(row[None]) for row in states]).numpy()


def report(name, logits, exact):
    """Prints and returns the relative error."""
    error = np.linalg.norm(logits - exact) / np.linalg.norm(exact)
    same = np.sum(logits.argmax(1) == exact.argmax(1))
    print(f"{name}: error {error:.3%}, largest {abs(logits - exact).max():.4f}, same label {same}")
    return error


def test_head_of_distilbert(client, model_name):
    sentences = read_sentences()
    assert len(set(sentences)) == len(sentences) >= 200
    model = AutoModelForSequenceClassification.from_pretrained(REPOSITORY).eval()
    states, exact = run_in_float32(model, sentences)
    positive, doubtful = np.sum(exact.argmax(1)), np.sum(np.ptp(exact, axis=1) < np.log(9))
    print(f"\n{len(sentences)} sentences: {positive} positive, {doubtful} under 90% certain")
    assert 0.3 < positive / len(sentences) < 0.7

    checkpoint = Path(hf_hub_download(REPOSITORY, "model.safetensors")).read_bytes()
    path, layers = f"/v1/models/{model_name}", "pre_classifier,relu,classifier"
    client.put(path, checkpoint, layers=layers, labels=LABELS, drop_unused=True).ok(201)
    request = safetensors_body({"input": states.numpy()})

    labels = client.post(f"{path}/infer", request, top_k=1, format="json").json()["labels"]
    assert np.mean(np.ravel(labels) == np.take(LABELS, exact.argmax(1))) >= 0.99
    ours = report("q8d, int8", client.post(f"{path}/infer", request).output(), exact)
    for name, config in [
        ("PyTorch, a scale per tensor", default_dynamic_qconfig),
        ("PyTorch, a scale per output", per_channel_dynamic_qconfig),
    ]:
        together, singly = run_in_dynamic_int8(model, states, config)
        assert ours <= report(f"{name}, one batch", together, exact)
        # With a scale for each row, as q8d has, PyTorch comes out on either side of it.
        assert ours <= 1.1 * report(f"{name}, a row at a time", singly, exact)

    for precision, bound in [("rotated", 0.005), ("float32", 1e-5)]:
        client.put(path, checkpoint, layers=layers, drop_unused=True, precision=precision).ok(200)
        logits = client.post(f"{path}/infer", request).output()
        assert report(f"q8d, {precision}", logits, exact) < bound
