"""Requests and replies of the Open Inference Protocol."""

import json
import struct

import numpy as np

HEADER = "Inference-Header-Content-Length"
DTYPES = {
    **{f"FP{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"{u}INT{bits}": f"{u.lower()}int{bits}" for u in ("", "U") for bits in (8, 16, 32, 64)},
}
DATATYPES = {dtype: datatype for datatype, dtype in DTYPES.items()}


def _raw(array):
    if array.dtype != object:
        return array.tobytes()
    texts = [text.encode() for text in array.flat]
    return b"".join(struct.pack("<I", len(text)) + text for text in texts)


def encode(tensors, binary=(), **members) -> tuple[bytes, dict]:
    """The body and the headers. The tensors that `binary` names follow the JSON."""
    inputs, tail = [], b""
    for name, array in tensors.items():
        datatype = "BYTES" if array.dtype == object else DATATYPES[array.dtype.name]
        entry = {"name": name, "datatype": datatype, "shape": array.shape}
        if name in binary:
            entry["parameters"] = {"binary_data_size": len(_raw(array))}
            tail += _raw(array)
        else:
            entry["data"] = array.ravel().tolist()
        inputs.append(entry)
    text = json.dumps({"inputs": inputs, **members}).encode()
    return text + tail, {HEADER: str(len(text))} if binary else {}


def infer(client, model, tensors, binary=(), **members):
    body, headers = encode(tensors, binary, **members)
    return client.post(f"/v2/models/{model}/infer", body, headers=headers)


def _strings(raw):
    while raw:
        end = 4 + struct.unpack_from("<I", raw)[0]
        yield raw[4:end].decode()
        raw = raw[end:]


def head(reply) -> dict:
    """The JSON of a 200."""
    return json.loads(reply.ok().body[: int(reply.headers.get(HEADER, len(reply.body)))])


def outputs(reply) -> dict[str, np.ndarray]:
    """The tensors of a 200, in order. They must account for every byte."""
    rest = reply.body[int(reply.headers.get(HEADER, len(reply.body))) :]
    tensors = {}
    for entry in head(reply)["outputs"]:
        dtype = object if entry["datatype"] == "BYTES" else DTYPES[entry["datatype"]]
        assert ("parameters" in entry) != ("data" in entry)
        if "data" in entry:
            flat = np.array(entry["data"], dtype)
        else:
            size = entry["parameters"]["binary_data_size"]
            raw, rest = rest[:size], rest[size:]
            is_text = dtype is object
            flat = np.array([*_strings(raw)], object) if is_text else np.frombuffer(raw, dtype)
        assert flat.ndim == 1
        assert entry["name"] not in tensors
        tensors[entry["name"]] = flat.reshape(entry["shape"])
    assert not rest
    return tensors
