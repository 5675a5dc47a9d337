"""Small requests that ask for huge work or memory are refused, and hold up no others."""

import gzip
import io
import select
import time
import zipfile
import zlib

import numpy as np
import pytest

from client import json_body, safetensors_body
from daemon import Server
from rig import IS_FULL, IS_SANITIZED, MIB, cpu_seconds, peak_resident, report

COLUMN = np.ones((40_000, 1), np.int8)
WIDE = np.ones((1, 100_000), np.int8)
ONE = [[[[1]]]]
HUGE = 2_000_000_000


def empty(*shape):
    return {"dtype": "float32", "shape": shape, "data": []}


def deflated(head, megabytes):
    """Bare deflate data for `head` and that many MiB of zeros, of which one is compressed."""
    packer = zlib.compressobj(9, wbits=-15)
    start = packer.compress(head) + packer.flush(zlib.Z_FULL_FLUSH)
    block = packer.compress(bytes(MIB)) + packer.flush(zlib.Z_FULL_FLUSH)
    return start + block * megabytes + packer.flush()


def npy_header(count):
    stream = io.BytesIO()
    header = {"descr": "|i1", "fortran_order": False, "shape": (count,)}
    np.lib.format.write_array_header_1_0(stream, header)
    return stream.getvalue()


def npz_bomb(megabytes):
    head = npy_header(megabytes * MIB)
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr("input.npy", deflated(head, megabytes))
        entry = archive.getinfo("input.npy")
        entry.compress_type, entry.file_size = zipfile.ZIP_DEFLATED, len(head) + megabytes * MIB
    return stream.getvalue()


def gzip_bomb(declared, head=None, megabytes=300):
    trailer = bytes(4) + declared.to_bytes(4, "little")
    head = head or npy_header(megabytes * MIB)
    return gzip.compress(b"")[:10] + deflated(head, megabytes) + trailer


def steps_body(steps, **tensors):
    return safetensors_body(tensors, steps=steps)


OUTER = {"op": "linear", "input": "column", "weight": "column"}
GZIP, DEFLATE = {"Content-Encoding": "gzip"}, {"Content-Encoding": "deflate"}

# The method, the path, the body, and any headers.
BOMBS = {
    "outer-product": ("POST", "/v1/run", steps_body([OUTER], column=COLUMN)),
    "outer-product-at-put": ("PUT", "/v1/models/m", steps_body([OUTER], column=COLUMN)),
    "outer-product-at-json-put": (
        "PUT",
        "/v1/models/m",
        json_body({"tensors": {"column": COLUMN}, "steps": [OUTER]}),
    ),
    "outer-product-of-a-model": ("POST", "/v1/models/column/infer", COLUMN),
    "product-of-products": (
        "POST",
        "/v1/run",
        steps_body(
            [{**OUTER, "output": "h"}] + [{"op": "linear", "weight": "h"}] * 200,
            column=COLUMN[:4000],
        ),
    ),
    "long-json-reply": ("POST", "/v1/models/column/infer?format=json", COLUMN[:4000]),
    "empty-depth": (
        "POST",
        "/v1/ops/linear",
        json_body({"input": empty(HUGE, 0), "weight": empty(1000, 0)}),
    ),
    "empty-rows": ("POST", "/v1/ops/softmax", json_body({"input": empty(HUGE, HUGE, 0)})),
    "empty-rows-in-json": ("POST", "/v1/ops/relu", json_body({"input": empty(HUGE, 0)})),
    "empty-rows-with-scales": (
        "POST",
        "/v1/ops/choose_qparams?dtype=int8&axis=0",
        json_body({"input": empty(HUGE, 0)}),
    ),
    "empty-weight-at-put": ("PUT", "/v1/models/m", json_body({"weight": empty(HUGE, 0)})),
    "padding": ("POST", "/v1/ops/conv?padding=100000", json_body({"input": ONE, "weight": ONE})),
    "padding-past-64-bits": (
        "POST",
        f"/v1/ops/conv?padding={HUGE}",
        json_body({"input": [ONE], "weight": [ONE]}),
    ),
    "repeated-indices": (
        "POST",
        "/v1/ops/take_weight",
        safetensors_body({"weight": WIDE, "indices": np.zeros(50_000, np.int8)}),
    ),
    "repeated-indices-at-put": (
        "PUT",
        "/v1/models/m",
        steps_body(
            [{"op": "take_weight", "weight": "w", "indices": "i"}],
            w=WIDE,
            i=np.zeros(50_000, np.int32),
        ),
    ),
    "repeated-shortlist": (
        "POST",
        "/v1/models/wide/infer",
        safetensors_body({"input": WIDE, "indices": np.zeros(50_000, np.int32)}),
    ),
    "repeated-labels": ("POST", "/v1/models/labelled/infer?top_k=1", COLUMN),
    "gzip": ("POST", "/v1/ops/relu", gzip_bomb(300 * MIB), GZIP),
    "gzip-of-json": ("POST", "/v1/ops/relu", gzip_bomb(200 * MIB, b'{"input": ', 200), GZIP),
    "gzip-that-lies": ("POST", "/v1/ops/relu", gzip_bomb(100), GZIP),
    "gzip-at-put": ("PUT", "/v1/models/m", gzip_bomb(3000 * MIB, megabytes=3000), GZIP),
    "gzip-that-lies-at-put": ("PUT", "/v1/models/m", gzip_bomb(100, b'{"weight": '), GZIP),
    "gzip-of-objects": (
        "POST",
        "/v1/ops/relu",
        gzip.compress(json_body({"input": [{}] * 1_100_000})),
        GZIP,
    ),
    "gzip-of-steps": (
        "POST",
        "/v1/run",
        gzip.compress(safetensors_body({}, steps=[{"op": "relu"}] + [{}] * 1_100_000)),
        GZIP,
    ),
    "deflate": ("POST", "/v1/ops/relu", b"\x78\xda" + deflated(npy_header(1), 300), DEFLATE),
    "npz": ("POST", "/v1/ops/relu", npz_bomb(2000)),
    "npz-within-call-memory": ("POST", "/v1/ops/relu", npz_bomb(300)),
    "gzip-of-npz-at-put": ("PUT", "/v1/models/m", gzip.compress(npz_bomb(4000)), GZIP),
    "npz-at-put": ("PUT", "/v1/models/m", npz_bomb(4000)),
}
# Their size shows only as they are inflated or parsed, up to the limit that a plain body has.
COUNTED = {"gzip-that-lies", "gzip-that-lies-at-put", "deflate", "gzip-of-objects", "gzip-of-steps"}
BUDGETS = ("--max-request-memory", "8G", "--max-model-memory", "16G")


@pytest.fixture(scope="module")
def target():
    """The limits of a call are the defaults, and the budgets those of a machine with 32 GiB."""
    with Server(*BUDGETS) as server:
        server.client.put("/v1/models/column", COLUMN).ok(201)
        server.client.put("/v1/models/wide", WIDE).ok(201)
        labelled = {"weight": [[1], [2], [3]], "labels": ["x" * 100_000, "y", "z"]}
        server.client.put("/v1/models/labelled", labelled).ok(201)
        yield server


@pytest.mark.parametrize("name", BOMBS)
def test_a_bomb_is_refused(target, start_server, name):
    if name in COUNTED:
        target = start_server(*BUDGETS)  # what one frees is kept for reuse, and would count twice
    method, path, body, *headers = BOMBS[name]
    cpu_before, before = cpu_seconds(target), time.perf_counter()
    reply = target.client.request(method, path, body, headers=dict(*headers))
    seconds, cpu = time.perf_counter() - before, cpu_seconds(target) - cpu_before
    reply.error(413, "too_large")
    report(f"{len(body)} bytes, {1000 * seconds:.1f} ms")
    assert seconds < 0.1 if IS_FULL and name not in COUNTED else cpu < 2
    assert IS_SANITIZED or peak_resident(target) < 100 * MIB


@pytest.mark.parametrize("name", ["gzip-that-lies", "deflate", "gzip-of-objects"])
def test_other_requests_pass_a_bomb_that_is_being_counted(name):
    method, path, body, headers = BOMBS[name]

    def count_passing():
        bomber, passed = server.connect(), 0
        bomber.send(method, path, body, headers=headers)
        while not select.select([bomber.connection.sock], [], [], 0)[0]:
            server.client.post("/v1/ops/relu", {"input": 1}).ok()
            passed += 1
        bomber.receive().error(413, "too_large")
        return passed

    # A client that stalls gets fewer past, and nothing gets more past a server that does not slice.
    with Server("--threads", 1) as server:
        assert any(count_passing() > 5 for _ in range(5))
