"""Files and folders as other tools write them, and a small network to put in them."""

import json
import struct
from itertools import pairwise

import numpy as np

from client import safetensors_body
from samples import floats

LAYERS = "fc1,relu,fc2"
INDEX = "model.safetensors.index.json"
SAFETENSORS_TYPES = {"<f2": "F16", "<u2": "BF16", "<f4": "F32", "<f8": "F64", "|i1": "I8"}


def mlp(rng, widths=(9, 7, 4)):
    """The tensors of fc1, fc2 and so on."""
    tensors = {}
    for number, (inputs, outputs) in enumerate(pairwise(widths), 1):
        tensors[f"fc{number}.weight"] = floats(rng, outputs, inputs)
        tensors[f"fc{number}.bias"] = floats(rng, outputs)
    return tensors


def bfloat16(array):
    """The upper halves of float32 values, as uint16, since NumPy has no such type."""
    return (np.float32(array).view(np.uint32) >> 16).astype(np.uint16)


def from_bfloat16(halves):
    return (halves.astype(np.uint32) << 16).view(np.float32)


def handmade_safetensors(tensors, misalignment=0) -> bytes:
    """uint16 stands for BF16. The data starts `misalignment` bytes past a multiple of eight."""
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, array in tensors.items():
        header[name] = {
            "dtype": SAFETENSORS_TYPES[array.dtype.str],
            "shape": array.shape,
            "data_offsets": [len(data), len(data) + array.nbytes],
        }
        data += array.tobytes()
    text = json.dumps(header).encode()
    text += b" " * ((misalignment - len(text)) % 8)
    return struct.pack("<Q", len(text)) + text + data


def write(path, content):
    """Bytes as they are, a .json file as JSON, and otherwise safetensors. Returns the path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if not isinstance(content, bytes):
        is_json = path.suffix == ".json"
        content = json.dumps(content).encode() if is_json else safetensors_body(content)
    path.write_bytes(content)
    return path


def write_shards(folder, tensors, count=3):
    """Deals the tensors out in turn, which parts each weight from its bias. Returns the shards."""
    files = [f"model-{i + 1:05}-of-{count:05}.safetensors" for i in range(count)]
    weight_map = {name: files[i % count] for i, name in enumerate(tensors)}
    size = sum(tensor.nbytes for tensor in tensors.values())
    write(folder / INDEX, {"metadata": {"total_size": size}, "weight_map": weight_map})
    return [
        write(folder / file, {name: t for name, t in tensors.items() if weight_map[name] == file})
        for file in files
    ]


def write_dense(folder, weight, bias=None, activation="activation.Tanh", **settings):
    """A Dense layer of sentence-transformers. Returns the folder."""
    biases = {} if bias is None else {"linear.bias": bias}
    write(folder / "model.safetensors", {"linear.weight": weight, **biases})
    config = {
        "in_features": weight.shape[1],
        "out_features": weight.shape[0],
        "bias": bias is not None,
        "activation_function": f"torch.nn.modules.{activation}",
    }
    write(folder / "config.json", config | settings)
    return folder


def exported(client, name, body=None, **query) -> bytes:
    """The model file of a stored model, after a PUT of `body` if there is one."""
    if body is not None:
        assert (reply := client.put(f"/v1/models/{name}", body, **query)).status < 300, reply
    return client.get(f"/v1/models/{name}", format="safetensors").ok().body


def write_modules(folder, *types, in_root=False):
    """The modules.json of sentence-transformers. Returns the folder of each module."""
    paths = ["" if in_root and i == 0 else f"{i}_{kind}" for i, kind in enumerate(types)]
    entries = [
        {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for i, (path, kind) in enumerate(zip(paths, types, strict=True))
    ]
    write(folder / "modules.json", entries)
    return [folder / path for path in paths]


def metadata_of(file: bytes) -> dict[str, str]:
    (length,) = struct.unpack_from("<Q", file)
    return json.loads(file[8 : 8 + length])["__metadata__"]


def quantize_rows(weight):
    """int8 codes, and the largest magnitude of each row."""
    largest = np.abs(weight).max(axis=1)
    return np.rint(weight * 127 / np.where(largest, largest, 1)[:, None]).astype(np.int8), largest


def assert_near(actual, exact):
    """Within the rounding of a few int8 layers."""
    assert actual.shape == exact.shape
    assert np.linalg.norm(actual - exact) < 0.03 * np.linalg.norm(exact)
