"""A keep-alive client for q8d, and the bodies that it sends and receives."""

import http.client
import io
import json
from dataclasses import dataclass
from urllib.parse import urlencode

import numpy as np
import safetensors.numpy

from reference import Quantized


def json_body(document) -> bytes:
    """JSON in which each array or Quantized is a tensor object. Lists stay bare arrays."""

    def convert(value):
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, np.ndarray):
            return {"dtype": value.dtype.name, "shape": value.shape, "data": value.ravel().tolist()}
        if isinstance(value, Quantized):
            tensor = convert(value.data)
            for name in ("scale", "zero_point", "axis"):
                if getattr(value, name) is not None:
                    tensor[name] = np.asarray(getattr(value, name)).tolist()
            return tensor
        raise TypeError(f"{type(value)} has no JSON form")

    return json.dumps(document, default=convert).encode()


def npy_body(array) -> bytes:
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


def npz_body(arrays, save=np.savez_compressed) -> bytes:
    stream = io.BytesIO()
    save(stream, **arrays)
    return stream.getvalue()


def safetensors_body(tensors, **metadata) -> bytes:
    """Metadata that is not a string, such as `steps`, is written as a JSON string."""
    arrays = {name: np.array(array, order="C") for name, array in tensors.items()}
    text = {k: v if isinstance(v, str) else json.dumps(v) for k, v in metadata.items()}
    return safetensors.numpy.save(arrays, text or None)


def raw_body(array) -> bytes:
    return np.asarray(array).tobytes()


def assert_same(actual, expected):
    """Equal in type, shape and every bit, so -0 is not 0 and one NaN is not another."""
    expected = np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if actual.tobytes() != expected.tobytes():
        bits = f"u{actual.itemsize}"
        got, wanted = actual.ravel(), expected.ravel()
        wrong = np.flatnonzero(got.view(bits) != wanted.view(bits))
        examples = "; ".join(
            f"[{i}] is {got[i]} ({got.view(bits)[i]:#x}), not {wanted[i]}" for i in wrong[:5]
        )
        raise AssertionError(f"{wrong.size} of {got.size} elements differ: {examples}")


@dataclass(repr=False)
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def __repr__(self):
        return f"<{self.status} {self.body[:600]!r}>"

    def ok(self, status=200) -> "Reply":
        assert self.status == status, self
        return self

    def error(self, status, code, *mentions) -> str:
        """Asserts the status, the code, and words that the message holds. Returns the message."""
        assert self.status == status, self
        assert self.headers.get_content_type() == "application/json"
        error = self.json()
        assert error["code"] == code, self
        for word in mentions:
            assert word in error["error"], self
        return error["error"]

    def json(self):
        return json.loads(self.body)

    def tensors(self) -> dict[str, np.ndarray]:
        """A 200's tensors, from any format.

        Parameters of X are X_scale and X_zero_point; a .npy or raw reply's tensor is `output`.
        JSON's null reads as NaN.
        """
        self.ok()
        if "X-Tensor-Dtype" in self.headers:
            shape = [int(n) for n in self.headers["X-Tensor-Shape"].split(",") if n]
            flat = np.frombuffer(self.body, self.headers["X-Tensor-Dtype"])
            return {"output": flat.reshape(shape)}
        if self.body.startswith(b"\x93NUMPY"):
            return {"output": np.load(io.BytesIO(self.body))}
        if self.headers.get_content_type() != "application/json":
            return safetensors.numpy.load(self.body)
        return self._json_tensors()

    def output(self) -> np.ndarray:
        return self.tensors()["output"]

    def _json_tensors(self):
        tensors = {}
        document = json.loads(self.body, parse_int=float)  # as an integer, -0 would lose its sign
        for name, tensor in document.items():
            if not isinstance(tensor, dict):
                continue
            shape = [int(n) for n in tensor["shape"]]
            tensors[name] = np.array(tensor["data"], tensor["dtype"]).reshape(shape)
            for parameter, dtype in (("scale", np.float32), ("zero_point", np.int32)):
                if parameter in tensor:
                    tensors[f"{name}_{parameter}"] = np.array(tensor[parameter], dtype)
        return tensors


def _query_value(value):
    if isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, list | tuple | np.ndarray):
        return ",".join(map(str, value))
    return value


class Client:
    """One connection. A body of bytes is sent as it is, an array as .npy, anything else as JSON.

    Further keyword arguments form the query; lists there are joined with commas.
    """

    def __init__(self, host, port, headers=None):
        self.connection = http.client.HTTPConnection(host, port, timeout=60)
        self.headers = headers or {}

    def close(self):
        self.connection.close()

    def send(self, method, path, body=None, /, *, headers=None, **query):
        """Sends a request, whose reply receive() reads."""
        if isinstance(body, np.ndarray):
            body = npy_body(body)
        elif body is not None and not isinstance(body, bytes):
            body = json_body(body)
        if query:
            path += "&" if "?" in path else "?"
            path += urlencode({k: _query_value(v) for k, v in query.items()}, safe=",:/")
        self.connection.request(method, path, body, self.headers | (headers or {}))

    def receive(self) -> Reply:
        response = self.connection.getresponse()
        return Reply(response.status, response.headers, response.read())

    def request(self, method, path, body=None, /, **options) -> Reply:
        try:
            self.send(method, path, body, **options)
            return self.receive()
        except BaseException:
            self.close()  # so that the next request starts on a new connection
            raise

    def get(self, path, /, **options) -> Reply:
        return self.request("GET", path, **options)

    def delete(self, path, /, **options) -> Reply:
        return self.request("DELETE", path, **options)

    def put(self, path, body=None, /, **options) -> Reply:
        return self.request("PUT", path, body, **options)

    def post(self, path, body=None, /, **options) -> Reply:
        return self.request("POST", path, body, **options)

    def try_op(self, op, /, **arguments) -> Reply:
        """Arguments of None are left out. The reply is safetensors, which keeps every bit."""
        given = {name: value for name, value in arguments.items() if value is not None}
        return self.post(f"/v1/ops/{op}", given, format="safetensors")

    def op(self, op, /, **arguments) -> np.ndarray:
        """The `output` of an operator that must succeed."""
        return self.try_op(op, **arguments).output()

    def run(self, steps, tensors, **document) -> dict[str, np.ndarray]:
        """The outputs of a /v1/run that must succeed."""
        body = {"steps": steps, "tensors": tensors, **document}
        return self.post("/v1/run", body, format="safetensors").tensors()
