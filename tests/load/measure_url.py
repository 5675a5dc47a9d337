"""Loads one model of a running q8d, and prints requests per second and latency."""

import argparse
import json
import math
import os
import random
import struct
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import wrk
from wrk import LoadError, Request


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: list[int]
    is_float: bool
    values: list[float]

    def to_bytes(self) -> bytes:
        return struct.pack(f"<{len(self.values)}{'f' if self.is_float else 'i'}", *self.values)


def sample_input(port: Mapping[str, Any], rows: int, row_shape: list[int] | None) -> Tensor:
    """Random floats for an input of the model's description, or zeros if it takes integers."""
    shape = [rows, *(row_shape or port["shape"][1:])]
    if len(shape) < 2 or min(shape) < 1:
        raise LoadError(f"the input '{port['name']}' has no fixed size, so give --row-shape")
    is_float = port["dtype"] == "float32"
    normal = random.Random(port["name"]).gauss
    values = [normal(0, 1) if is_float else 0 for _ in range(math.prod(shape))]
    return Tensor(port["name"], shape, is_float, values)


def json_request(url: str, inputs: list[Tensor]) -> Request:
    members = (f"{json.dumps(t.name)}:{wrk.json_numbers(t.values, t.shape)}" for t in inputs)
    return Request(f"{url}/infer?", f"{{{','.join(members)}}}".encode(), wrk.JSON)


def safetensors_request(url: str, inputs: list[Tensor]) -> Request:
    entries, data = {}, b""
    for tensor in inputs:
        start = len(data)
        data += tensor.to_bytes()
        entries[tensor.name] = {
            "dtype": "F32" if tensor.is_float else "I32",
            "shape": tensor.shape,
            "data_offsets": [start, len(data)],
        }
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)
    return Request(f"{url}/infer?", struct.pack("<Q", len(header)) + header + data, wrk.BINARY)


def raw_request(url: str, inputs: list[Tensor]) -> Request:
    (tensor,) = inputs
    dtype = "float32" if tensor.is_float else "int32"
    shape = ",".join(map(str, tensor.shape))
    return Request(f"{url}/tensor?dtype={dtype}&shape={shape}&", tensor.to_bytes(), wrk.BINARY)


def text_request(url: str, task: str, options: argparse.Namespace) -> Request:
    """Each of these words is one token in an English vocabulary."""
    words = ["the", "old", "train", "left", "our", "town", "before", "rain", "and", "came", "back"]
    texts = [
        " ".join(random.Random(i).choices(words, k=options.words)) for i in range(options.rows)
    ]
    body = {"input": ["when did it leave"], "pair": texts} if task == "rerank" else {"input": texts}
    return Request(f"{url}/infer?", json.dumps(body).encode(), wrk.JSON)


def plain_requests(
    url: str, model: Mapping[str, Any], options: argparse.Namespace
) -> dict[str, Request]:
    """Texts are always sent as JSON, so there it is the reply that has the format."""
    if "task" in model:
        as_json = text_request(url, model["task"], options)
        as_binary = Request(f"{as_json.url}format=safetensors&", as_json.body, as_json.headers)
        return {name: {"json": as_json, "binary": as_binary}[name] for name in options.format}
    inputs = [sample_input(port, options.rows, options.row_shape) for port in model["inputs"]]
    is_one_tensor = len(inputs) == len(model["outputs"]) == 1 and "top_k" not in options.query
    makers = {"json": json_request, "binary": raw_request if is_one_tensor else safetensors_request}
    return {name: makers[name](url, inputs) for name in options.format}


def requests_by_format(options: argparse.Namespace) -> dict[str, Request]:
    key = options.api_key_file.read_text().strip() if options.api_key_file else options.api_key
    access = {"Authorization": f"Bearer {key}"} if key else {}
    url = f"{options.url.rstrip('/')}/v1/models/{options.model}"
    model = json.loads(Request(url, headers=access).send())
    plain = plain_requests(url, model, options)
    return {
        name: Request((r.url + options.query).rstrip("?&"), r.body, {**r.headers, **access})
        for name, r in plain.items()
    }


def count(text: str) -> int:
    if not text.isdigit() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"'{text}' is not a positive whole number")
    return int(text)


def counts(text: str) -> list[int]:
    return [count(part) for part in text.split(",")]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "tests/load/run",
        description=__doc__,
        epilog="`tests/load/run compare --help` describes the comparison with other servers.",
    )
    add = parser.add_argument
    add("url", help="such as http://localhost:8000")
    add("model")
    add("-c", "--connections", type=counts, default=[1, 32], metavar="N,...", help="[1,32]")
    add("-d", "--seconds", type=count, default=5, help="of each run [5]")
    add("-t", "--threads", type=count, default=1, help="of wrk [1]")
    add("--format", action="append", choices=["json", "binary"], help="[both]")
    add("--rows", type=count, default=1, help="or texts, in each request [1]")
    add("--words", type=count, default=14, help="in each text, for a text model [14]")
    add("--row-shape", type=counts, metavar="N,...", help="where the model leaves it open")
    add("--query", default="", help="options of each request, such as top_k=5")
    add("--api-key-file", type=Path, metavar="FILE", help="holds one key; or set Q8D_API_KEY")
    parser.set_defaults(api_key=os.environ.get("Q8D_API_KEY"))
    options = parser.parse_args()
    options.format = options.format or ["json", "binary"]
    return options


def main() -> None:
    options = parse_options()
    requests = requests_by_format(options)
    for request in requests.values():
        request.send()  # shows the server's own words if it refuses
    print("format  connections  requests/s    p50 ms    p99 ms    errors")
    errors = 0
    for name, request in requests.items():
        for connections in options.connections:
            result = wrk.run(request, connections, options.seconds, threads=options.threads)
            errors += result.failed
            print(
                f"{name:6}  {connections:11}  {result.rate:10.0f}  {result.p50_us / 1000:8.3f}  "
                f"{result.p99_us / 1000:8.3f}  {result.failed:8}",
                flush=True,
            )
    if errors:
        raise LoadError(f"{errors} requests failed; requests/s counts only the others")


if __name__ == "__main__":
    try:
        main()
    except (LoadError, OSError) as error:
        sys.exit(f"error: {error}")
