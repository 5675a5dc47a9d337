"""The ways to send one request: every route, body format and reply format."""

import gzip
import json
import struct
import zlib
from dataclasses import dataclass, field

import numpy as np

import open_inference
from client import json_body, npy_body, npz_body
from reference import Quantized

FLOAT_TYPES = ("float32", "float16", "bfloat16", "float64")
INTEGER_TYPES = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")


@dataclass
class Request:
    """What a client wants, however it is sent."""

    name: str  # of the model
    model: object
    tensors: dict  # arrays; parameters are X_scale and X_zero_point
    options: dict
    is_bfloat16: bool = False  # its float32 inputs hold such values, and are sent so if possible
    allows_text: bool = True  # it is small enough for Python to write and parse as JSON

    def arguments(self):
        """Every tensor that a body can carry, and the options that are left for the query."""
        rest = dict(self.options)
        shortlist = {"indices": rest.pop("indices")} if "indices" in rest else {}
        return self.tensors | shortlist, rest

    def split(self):
        """The tensor for a .npy or raw body and a query, or None if that would be too long."""
        rest = {name: t for name, t in self.tensors.items() if name != "input"} | self.options
        if any(np.ndim(value) > 1 or np.size(value) > 500 for value in rest.values()):
            return None
        query = {name: np.ravel(value).tolist() for name, value in rest.items()}
        if "ids" in query:  # without its brackets, one id would be a scalar
            query["ids"] = json.dumps(query["ids"])
        return self.tensors["input"], query

    def bytes_of(self, name, array):
        """The name of the type, and the data."""
        if self.is_bfloat16 and name in self.model.row_shapes:
            return "bfloat16", (array.view(np.uint32) >> 16).astype(np.uint16).tobytes()
        return array.dtype.name, array.tobytes()


@dataclass
class Message:
    path: str
    body: bytes
    query: dict = field(default_factory=dict)
    headers: dict = field(default_factory=dict)

    def send(self, client):
        body, headers = self.body, dict(self.headers)
        if headers.get("Transfer-Encoding"):
            parts = [body[at : at + 50_001] for at in range(0, len(body), 50_001)]
            body = b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in [*parts, b""])
        client.send("POST", self.path, body, headers=headers, **self.query)

    def tensors_of(self, reply) -> dict[str, np.ndarray]:
        """With any `labels`, in which an empty text stands for null."""
        if self.path.startswith("/v2"):
            return open_inference.outputs(reply)
        tensors = reply.tensors()
        if reply.headers.get_content_type() == "application/json" and b'"labels"' in reply.body:
            labels = np.array(reply.json()["labels"], object)
            tensors["labels"] = np.where(np.equal(labels, None), "", labels)
        return tensors


def _infer(request):
    return f"/v1/models/{request.name}/infer"


def _single(change):
    def encode(request):
        parts = request.split()
        return parts and Message(_infer(request), npy_body(change(parts[0])), parts[1])

    return encode


def _named(write):
    def encode(request):
        tensors, query = request.arguments()
        return Message(_infer(request), write(request, tensors), query)

    return encode


def _safetensors(request, tensors, padding=8, **metadata):
    """Without padding, the data is seldom aligned."""
    header = {"__metadata__": {key: json.dumps(value) for key, value in metadata.items()}}
    data = []
    for name, array in tensors.items():
        dtype, raw = request.bytes_of(name, array)
        code = "BF16" if dtype == "bfloat16" else f"{array.dtype.kind.upper()}{array.itemsize * 8}"
        start = sum(map(len, data))
        header[name] = {
            "dtype": code,
            "shape": array.shape,
            "data_offsets": [start, start + len(raw)],
        }
        data.append(raw)
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % padding)
    return b"".join([struct.pack("<Q", len(text)), text, *data])


def typed_json(request):
    if not request.allows_text:
        return None
    return Message(_infer(request), json_body(request.tensors | request.options))


def bare_json(request):
    if not request.allows_text or request.tensors["input"].dtype.kind != "f":
        return None
    members = {
        name: np.asarray(v).tolist() for name, v in (request.tensors | request.options).items()
    }
    return Message(_infer(request), json_body(members))


def raw(request):
    parts = request.split()
    if not parts:
        return None
    dtype, data = request.bytes_of("input", parts[0])
    query = parts[1] | {"dtype": dtype, "shape": parts[0].shape}
    return Message(f"/v1/models/{request.name}/tensor", data, query)


def _open_inference(is_binary):
    def encode(request):
        if not (is_binary or request.allows_text):
            return None
        tensors, parameters = request.arguments()
        parameters["binary_data_output"] = is_binary
        binary = tensors if is_binary else ()
        body, headers = open_inference.encode(tensors, binary, parameters=parameters)
        return Message(f"/v2/models/{request.name}/infer", body, headers=headers)

    return encode


def operator(request):
    """A model of one step is that operator, on the model's stored tensors."""
    steps = request.model.steps
    if len(steps) > 1 or "weight" not in steps[0] or "top_k" in request.options:
        return None
    tensors, query = request.arguments()
    for key, value in steps[0].items():
        if key in request.model.tensors:
            query[key] = f"{request.name}/{value}"
        elif key not in tensors:
            query[key] = value
    return Message(f"/v1/ops/{query.pop('op')}", npz_body(tensors, np.savez), query)


def flat_tensors(tensors):
    """As files hold them, with parameters beside their tensors."""
    flat = {}
    for name, tensor in tensors.items():
        if not isinstance(tensor, Quantized):
            flat[name] = tensor
            continue
        shape = () if tensor.axis is None else (-1,) + (1,) * (tensor.data.ndim - 1)
        flat[name] = tensor.data
        flat[f"{name}_scale"] = np.reshape(tensor.scale, shape)
        flat[f"{name}_zero_point"] = np.reshape(tensor.zero_point, shape)
    return flat


def document(request):
    """The model and its inputs in one body."""
    model = request.model
    if request.options:
        return None
    settings = {key: value for key, value in model.settings.items() if key != "inputs"}
    if model.index_limit:
        settings.pop("labels", None)  # with constant indices, there is one for each of those
    tensors = flat_tensors(model.tensors) | request.tensors
    return Message("/v1/run", _safetensors(request, tensors, steps=model.steps, **settings))


ENCODINGS = {
    "npy": _single(lambda x: x),
    "Fortran npy": _single(np.asfortranarray),
    "big-endian npy": _single(lambda x: x.astype(x.dtype.newbyteorder(">"))),
    "npz": _named(lambda _, tensors: npz_body(tensors, np.savez)),
    "compressed npz": _named(lambda _, tensors: npz_body(tensors)),
    "safetensors": _named(_safetensors),
    "unaligned safetensors": _named(lambda request, tensors: _safetensors(request, tensors, 1)),
    "typed JSON": typed_json,
    "bare JSON": bare_json,
    "raw": raw,
    "Open Inference JSON": _open_inference(is_binary=False),
    "Open Inference binary": _open_inference(is_binary=True),
    "operator": operator,
    "document": document,
}

# libmicrohttpd keeps headers in the same memory as a reply's bookkeeping.
LONG_HEADERS = {f"X-Padding-{i}": "x" * 7000 for i in range(4)}


def _with_headers(headers, change=lambda body: body):
    def wrap(message):
        message.body = change(message.body)
        message.headers |= headers

    return wrap


TRANSPORTS = {
    "plain": _with_headers({}),
    "chunked": _with_headers({"Transfer-Encoding": "chunked"}),
    "gzip": _with_headers(
        {"Content-Encoding": "gzip"}, lambda body: gzip.compress(body, 1, mtime=0)
    ),
    "deflate": _with_headers({"Content-Encoding": "deflate"}, lambda body: zlib.compress(body, 1)),
    "long headers": _with_headers(LONG_HEADERS),
}


def plainest(request) -> Message:
    """As .npy, unless there are several large tensors, with a reply that keeps every bit."""
    message = ENCODINGS["npy"](request) or ENCODINGS["safetensors"](request)
    message.query["format"] = "safetensors"
    return message
