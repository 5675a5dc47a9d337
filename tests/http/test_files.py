"""Files as real tools write them give the result of the clean file, or advice."""

import io
import json
import pickle
import zipfile

import numpy as np
import pytest

import reference
from checkpoints import LAYERS, bfloat16, exported, from_bfloat16, handmade_safetensors, mlp
from client import assert_same, npz_body, safetensors_body
from reference import Quantized
from samples import codes, floats


def each(convert, tensors):
    return {name: convert(tensor) for name, tensor in tensors.items()}


def json_text(tensors, newline="\n"):
    return json.dumps(each(np.ndarray.tolist, tensors), indent=2).replace("\n", newline) + newline


def short(array):
    """Values that every float type holds exactly."""
    return np.float32(np.round(array * 32) / 32)


NAMED_TENSORS = {
    "F16": lambda t: safetensors_body(each(np.float16, t)),
    "BF16": lambda t: handmade_safetensors(each(bfloat16, t)),
    "F64": lambda t: safetensors_body(each(np.float64, t)),
    "unaligned F32": lambda t: handmade_safetensors(t, misalignment=1),
    "unaligned BF16": lambda t: handmade_safetensors(each(bfloat16, t), misalignment=3),
    "unaligned F64": lambda t: handmade_safetensors(each(np.float64, t), misalignment=4),
    "stored npz": lambda t: npz_body(t, np.savez),
    "deflated npz": npz_body,
    "Fortran npz": lambda t: npz_body(each(np.asfortranarray, t)),
    "JSON with a mark": lambda t: json_text(t).encode("utf-8-sig"),
    "JSON with CRLF": lambda t: json_text(t, "\r\n").encode(),
    "JSON from PowerShell": lambda t: ("\ufeff" + json_text(t, "\r\n")).encode("utf-16-le"),
    "JSON in UTF-16BE": lambda t: ("\ufeff" + json_text(t)).encode("utf-16-be"),
    "JSON in bare UTF-16": lambda t: json_text(t).encode("utf-16-le"),
}


@pytest.mark.parametrize("kind", NAMED_TENSORS)
def test_model_and_request(client, model_name, rng, kind):
    tensors, request = each(short, mlp(rng)), {"input": short(floats(rng, 3, 9))}
    clean = exported(client, model_name, safetensors_body(tensors), layers=LAYERS)
    expected = client.post(f"/v1/models/{model_name}/infer", request).output()
    encode = NAMED_TENSORS[kind]
    assert exported(client, model_name, encode(tensors), layers=LAYERS) == clean
    assert_same(client.post(f"/v1/models/{model_name}/infer", encode(request)).output(), expected)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f2", "<f4", "<f8", ">f2", ">f4", ">f8"])
def test_npy(client, model_name, rng, dtype, order):
    weight, batch = short(floats(rng, 70, 90)), short(floats(rng, 2, 30, 90))
    clean = exported(client, model_name, weight)
    assert exported(client, model_name, np.array(weight, dtype, order=order)) == clean
    reply = client.post(f"/v1/models/{model_name}/infer", np.array(batch, dtype, order=order))
    assert_same(reply.output(), reference.linear(input=batch, weight=weight))


def test_float64_is_rounded_to_nearest(client, model_name, rng):
    tensors = each(lambda tensor: rng.standard_normal(tensor.shape), mlp(rng))
    clean = exported(client, model_name, safetensors_body(each(np.float32, tensors)), layers=LAYERS)
    assert exported(client, model_name, safetensors_body(tensors), layers=LAYERS) == clean


@pytest.mark.parametrize("kind", ["BF16", "deflated npz", "Fortran npz", "JSON with CRLF"])
def test_in_out_weights(client, model_name, rng, kind):
    tensors = each(short, mlp(rng, (9, 9, 4)))
    clean = exported(client, model_name, safetensors_body(tensors), layers=LAYERS)
    body = NAMED_TENSORS[kind](each(np.transpose, tensors))
    assert exported(client, model_name, body, layers=LAYERS, weight_layout="in_out") == clean


def test_labels_survive_utf16(client, model_name):
    labels = ["größer", "猫", "🙂"]
    text = json.dumps({"weight": [[1], [2], [3]], "labels": labels}, ensure_ascii=False)
    client.put(f"/v1/models/{model_name}", text.encode("utf-16")).ok(201)
    reply = client.post(f"/v1/models/{model_name}/infer", {"input": [[-1]]}, top_k=3)
    assert reply.json()["labels"] == [labels]


@pytest.mark.parametrize("is_symmetric", [True, False])
@pytest.mark.parametrize("scale_shape", [(6, 1), (1,)])
def test_compressed_tensors(client, model_name, rng, scale_shape, is_symmetric):
    weight = codes(rng, "int8", 6, 40)
    weight[0] = -128
    scale, bias = bfloat16(rng.uniform(0.001, 0.1, scale_shape)), bfloat16(floats(rng, 6))
    zero_point = None if is_symmetric else codes(rng, "int8", *scale_shape)
    tensors = {"head.weight": weight, "head.weight_scale": scale, "head.bias": bias}
    if not is_symmetric:
        tensors["head.weight_zero_point"] = zero_point
    client.put(f"/v1/models/{model_name}", handmade_safetensors(tensors)).ok(201)

    batch = floats(rng, 5, 40)
    output = client.post(f"/v1/models/{model_name}/infer", batch).output()
    scale, bias = from_bfloat16(scale), from_bfloat16(bias)
    zeros = None if is_symmetric else zero_point.ravel()
    clean = Quantized(weight, scale.ravel(), zeros, 0 if scale.size > 1 else None)
    assert_same(output, reference.linear(input=batch, weight=clean, bias=bias))
    restored = (np.float32(weight) - (0 if is_symmetric else zero_point)) * scale
    exact = batch @ restored.T + bias
    assert np.linalg.norm(output - exact) < 0.02 * np.linalg.norm(exact)


def pytorch_archive():
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr("model/data.pkl", pickle.dumps({}, protocol=2))
        archive.writestr("model/data/0", bytes(16))
        archive.writestr("model/version", "3\n")
    return stream.getvalue()


LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0a' * 32}\nsize 267832\n"
PYTORCH_MAGIC = 0x1950A86A20F9469CFC6C
FOREIGN = {
    "pickle 2": (pickle.dumps(np.eye(2), protocol=2), "pickle", "numpy.savez"),
    "pickle 5": (pickle.dumps(np.eye(2), protocol=5), "pickle", "numpy.savez"),
    "pt": (pytorch_archive(), "PyTorch", "save_file"),
    "old pt": (pickle.dumps(PYTORCH_MAGIC, protocol=2) + bytes(9), "PyTorch", "save_file"),
    "comment": (b'// my layer\n{"weight": [[1]]}', "comment", "remove"),
    "Markdown": (b'```json\n{"weight": [[1]]}\n```\n', "Markdown", "remove"),
    "LFS": (LFS_POINTER.encode(), "Git LFS pointer", "git lfs pull"),
}


@pytest.mark.parametrize("kind", FOREIGN)
def test_foreign_file_gets_advice(client, model_name, kind):
    body, what_it_is, what_to_do = FOREIGN[kind]
    reply = client.put(f"/v1/models/{model_name}", body)
    reply.error(400, "unsupported_format", what_it_is, what_to_do)
