"""Triton's perf_analyzer, with its default input: random bytes, NaN and infinities among them."""

import os
import re
import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import pytest

from metrics import scrape

PROGRAM = Path(sysconfig.get_path("scripts"), "perf_analyzer")
CUDA_RUNTIME = Path(sysconfig.get_path("purelib"), "nvidia/cuda_runtime/lib")
BRIEFLY = ["--measurement-interval", "200", "--stability-percentage", "999"]


@pytest.mark.parametrize("tensor_format", ["binary", "json"])
@pytest.mark.parametrize(
    ("batch", "flags"),
    [
        (1, []),
        (4, ["-x", "1", "--concurrency-range", "4"]),
        (1, ["--async", "--concurrency-range", "4"]),
    ],
    ids=["defaults", "batched", "async"],
)
def test_it_measures_a_model(start_server, rng, tensor_format, batch, flags):
    server = start_server()
    server.client.put("/v1/models/m", rng.standard_normal((10, 2048), np.float32)).ok(201)
    formats = ["--input-tensor-format", tensor_format, "--output-tensor-format", tensor_format]
    target = ["-u", f"{server.host}:{server.port}", "-m", "m", "-b", str(batch)]
    result = subprocess.run(
        [PROGRAM, *target, *formats, *BRIEFLY, *flags],
        env=os.environ | {"LD_LIBRARY_PATH": str(CUDA_RUNTIME)},
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    rows, runs, requests = (
        int(re.search(rf"{figure} count: (\d+)", result.stdout)[1])
        for figure in ["Inference", "Execution", "Successful request"]
    )
    assert rows == batch * requests
    assert runs > 0
    values = scrape(server.client)
    assert values["q8d_nonfinite_rows_total"] > 0
    assert not [series for series in values if re.search(r'status="(?!20|499)', series)]
