"""q8d convert."""

import json
import os
import pickle
import pty
import re
import resource
import subprocess
import termios
from contextlib import suppress

import numpy as np
import pytest
import safetensors.numpy

from checkpoints import INDEX, LAYERS, exported, mlp, write, write_dense, write_shards
from client import npy_body, safetensors_body
from daemon import BINARY, PATIENCE, run_q8d
from samples import codes, floats


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.safetensors"


@pytest.fixture
def tensors(rng):
    return mlp(rng, (37, 20, 5))


@pytest.fixture
def source(tmp_path, tensors):
    return write(tmp_path / "mlp.safetensors", tensors)


def convert(*arguments) -> str:
    result = run_q8d("convert", *arguments)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def refusal(*arguments) -> str:
    result = run_q8d("convert", *arguments)
    assert (result.returncode, result.stdout) == (1, ""), result.stderr
    return result.stderr


def figure(report, name) -> float:
    return float(re.search(rf"^  {name} +([\d.e+-]+)", report, re.MULTILINE)[1])


def percent(values, exact):
    return 100 * np.linalg.norm(values - exact) / np.linalg.norm(exact)


STEPS = [{"op": "linear", "weight": "fc1.weight", "output": "h"}, {"op": "tanh", "input": "h"}]
QUERIES = {
    "set of weights": {},
    "layers": {"layers": f"{LAYERS},softmax", "labels": "a,b,c,d,e"},
    "labels as JSON": {"layers": LAYERS, "labels": json.dumps(["a, b", "c", "d", "é", "5"])},
    "one scale": {"layers": LAYERS, "weight_scaling": "tensor"},
    "in_out": {"weight_layout": "in_out"},
    "rotated": {"layers": LAYERS, "precision": "rotated"},
    "float32": {"layers": LAYERS, "precision": "float32"},
    "steps": {"steps": json.dumps(STEPS), "outputs": "h,output", "drop_unused": "true"},
}


@pytest.mark.parametrize("case", QUERIES)
def test_writes_what_the_server_exports(client, model_name, source, out, case):
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in QUERIES[case].items()]
    report = convert(source, "-o", out, *flags)
    assert out.read_bytes() == exported(client, model_name, source.read_bytes(), **QUERIES[case])
    checksum = client.get(f"/v1/models/{model_name}").headers["ETag"].strip('"')
    assert f"{out.stat().st_size} bytes, checksum {checksum}" in report
    assert ("set of weights" in report) == (case in ("set of weights", "in_out"))


def test_several_inputs_make_one_model(tmp_path, tensors, source, out):
    convert(source, "-o", out, "--layers", LAYERS)
    expected = out.read_bytes()
    shards = write_shards(tmp_path / "shards", tensors)
    arrays = [write(tmp_path / f"{name}.npy", npy_body(t)) for name, t in tensors.items()]
    for inputs in (shards, arrays, [tmp_path / "shards"], [tmp_path / "shards" / INDEX]):
        out.unlink()
        convert(*inputs, "-o", out, "--layers", LAYERS)
        assert out.read_bytes() == expected
    convert(source, write(tmp_path / "layers.json", {"layers": LAYERS}), "-o", out)
    assert out.read_bytes() == expected


def test_weight_and_bias(client, model_name, tmp_path, out, rng):
    layer = {"weight": floats(rng, 3, 8), "bias": floats(rng, 3)}
    convert(*(write(tmp_path / f"{name}.npy", npy_body(t)) for name, t in layer.items()), "-o", out)
    assert out.read_bytes() == exported(client, model_name, layer)


def test_dense_folder(client, model_name, tmp_path, out, rng):
    folder = write_dense(tmp_path / "2_Dense", floats(rng, 3, 8), floats(rng, 3))
    convert(folder, "-o", out)
    body = (folder / "model.safetensors").read_bytes()
    assert out.read_bytes() == exported(client, model_name, body, layers="linear:linear,tanh")


def test_converting_again_changes_nothing(tmp_path, source, out):
    convert(source, "-o", out, "--layers", LAYERS)
    assert convert(out, "-o", tmp_path / "again").count("unchanged") == 2
    assert (tmp_path / "again").read_bytes() == out.read_bytes()


@pytest.mark.parametrize("scaling", ["output", "tensor"])
def test_table(tensors, source, out, scaling):
    report = convert(source, "-o", out, "--layers", LAYERS, "--weight-scaling", scaling)
    header, *rows = (re.split(r"  +", line) for line in report.splitlines()[:3])
    assert header == ["Weight", "Shape", "Precision", "As float32", "As stored", "Error"]
    stored = safetensors.numpy.load_file(out)
    assert [row[:4] for row in rows] == [
        ["fc1.weight", "[20, 37]", "int8", "2.9 KiB"],
        ["fc2.weight", "[5, 20]", "int8", "400 B"],
    ]
    for name, _, _, _, size, error in rows:
        weight, scale = stored[name], stored[f"{name}_scale"]
        assert size == f"{weight.nbytes + scale.nbytes} B"
        assert float(error[:-1]) == pytest.approx(percent(weight * scale, tensors[name]), abs=1e-3)


def assert_check_is_right(report, client, name, model, samples, exact):
    """`exact` is NumPy's result for the float tensors."""
    client.put(f"/v1/models/{name}", model.read_bytes()).ok(201)
    output = client.post(f"/v1/models/{name}/infer", samples.read_bytes()).output()
    assert figure(report, "error") == pytest.approx(percent(output, exact), abs=1e-3)
    assert figure(report, "largest difference") == pytest.approx(abs(output - exact).max(), 1e-2)
    agreeing = output.argmax(-1) == exact.argmax(-1)
    assert f"({agreeing.sum()} of {agreeing.size})" in report


def test_check(client, model_name, tmp_path, tensors, source, out, rng):
    batch = rng.standard_normal((3000, 37))
    samples = write(tmp_path / "samples.npy", npy_body(batch))
    report = convert(source, "-o", out, "--layers", LAYERS, "--check", samples)
    hidden = np.maximum(batch @ tensors["fc1.weight"].T + tensors["fc1.bias"], 0)
    exact = hidden @ tensors["fc2.weight"].T + tensors["fc2.bias"]
    assert_check_is_right(report, client, model_name, out, samples, exact)
    assert 95 < figure(report, "top-1 agreement") < 100

    steps = [
        {"op": "linear", "weight": "fc1.weight", "bias": "fc1.bias", "activation": "relu"},
        {"op": "linear", "weight": "fc2.weight", "bias": "fc2.bias"},
        {"op": "top_k", "k": 2},
    ]
    ranked = convert(source, "-o", out, "--steps", json.dumps(steps), "--check", samples)
    assert ranked.split("\n\n")[1] == report.split("\n\n")[1]


def test_check_follows_every_argument_of_a_layer(client, model_name, tmp_path, out, rng):
    weight, scale, bias = codes(rng, "int8", 6, 12), np.float32(rng.random(6)), floats(rng, 6)
    steps = [
        {"op": "fully_connected", "input": "x", "weight": "w", "bias": "b", "output": "h"}
        | {"scale": 0.01, "indices": [4, 0, 4], "activation": "tanh"},
        {"op": "sum", "inputs": ["h", "y"]},
    ]
    body = safetensors_body({"w": weight, "w_scale": scale, "b": bias}, steps=steps)
    x, y = floats(rng, 50, 3, 4), floats(rng, 50, 3)
    samples = write(tmp_path / "samples.safetensors", {"x": x, "y": y})
    report = convert(write(tmp_path / "in", body), "-o", out, "--check", samples)
    exact = np.tanh(0.01 * x.reshape(50, 12) @ (weight.T * scale) + bias)[:, [4, 0, 4]] + y
    assert_check_is_right(report, client, model_name, out, samples, exact)


def test_check_of_two_classes(client, model_name, tmp_path, out, rng):
    weight, batch = floats(rng, 1, 30), floats(rng, 200, 30)
    source = write(tmp_path / "coef.npy", npy_body(weight.T))
    samples = write(tmp_path / "samples.npy", npy_body(batch))
    flags = ["--layers=linear,softmax", "--labels=no,yes", "--weight-layout=in_out"]
    report = convert(source, "-o", out, *flags, "--check", samples)
    yes = 1 / (1 + np.exp(-batch @ weight.T))
    assert_check_is_right(report, client, model_name, out, samples, np.hstack([1 - yes, yes]))


@pytest.mark.parametrize(
    ("batch", "flags", "mention"),
    [
        (np.ones((2, 36)), ["--layers", LAYERS], "37 columns"),
        (np.ones((0, 37)), ["--layers", LAYERS], "no samples"),
        (np.full((2, 37), [[1], [np.nan]]), ["--layers", LAYERS], "row 1 gives NaN"),
        (np.ones((2, 37)), [], "--layers"),
    ],
)
def test_check_that_fails_writes_nothing(tmp_path, source, out, batch, flags, mention):
    samples = write(tmp_path / "samples.npy", npy_body(batch))
    message = refusal(source, "-o", out, *flags, "--check", samples)
    assert "--check" in message and mention in message
    assert not out.exists()


def test_check_refuses_a_convolution(tmp_path, out, rng):
    source = write(tmp_path / "in", {"c.weight": floats(rng, 2, 1, 3)})
    samples = write(tmp_path / "samples.npy", npy_body(floats(rng, 4, 1, 8)))
    assert "[2, 1, 3]" in convert(source, "-o", out, "--layers=conv:c")
    assert "step 1 (conv)" in refusal(source, "-o", out, "--layers=conv:c", "--check", samples)


def test_bad_input(tmp_path, source, out):
    pickled = write(tmp_path / "head.pkl", pickle.dumps({}))
    assert "-o OUT.safetensors" in refusal(source)
    assert "IN..." in refusal("-o", out)
    assert "absent.npy" in refusal(tmp_path / "absent.npy", "-o", out)
    assert "head.pkl: this is a Python pickle" in refusal(source, pickled, "-o", out)
    assert "is also in" in refusal(source, source, "-o", out)
    assert "--drop-unused" in refusal(source, "-o", out, "--layers", "fc1")
    assert "in_out" in refusal(source, "-o", out, "--weight-layout", "sideways")
    (tmp_path / "empty").mkdir()
    assert "no checkpoint" in refusal(tmp_path / "empty", "-o", out)
    assert not out.exists()


def test_never_replaces_an_input(tmp_path, tensors, source, rng):
    folder = tmp_path / "shards"
    shard = write_shards(folder, tensors)[1]
    samples = write(tmp_path / "samples.npy", npy_body(floats(rng, 2, 37)))
    (tmp_path / "link").symlink_to(source)
    for given, output in [
        (source, source),
        (source, f"{folder}/../{source.name}"),
        (tmp_path / "link", source),
        (source, samples),
        (folder, shard),
        (folder, folder / INDEX),
    ]:
        before = os.stat(output)
        assert "would replace" in refusal(
            given, "-o", output, "--layers", LAYERS, "--check", samples
        )
        assert os.stat(output).st_ctime_ns == before.st_ctime_ns


def test_output_that_is_no_file(tmp_path, source):
    os.mkfifo(tmp_path / "pipe")
    assert "not a regular file" in refusal(source, "-o", tmp_path / "pipe")
    assert "not a regular file" in refusal(source, "-o", tmp_path)
    assert "No such file" in refusal(source, "-o", tmp_path / "absent/out.safetensors")


def test_failed_write_leaves_the_old_file(tmp_path, source, out):
    out.write_bytes(b"old")
    result = subprocess.run(
        [BINARY, "convert", source, "-o", out],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500)),
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert result.returncode == 1 and "File too large" in result.stderr
    assert out.read_bytes() == b"old"
    assert sorted(tmp_path.iterdir()) == [source, out]


def run_on_terminal(*arguments, terminal="xterm", columns=40) -> str:
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, columns))
    command = [BINARY, "convert", *arguments]
    shown = b""
    with subprocess.Popen(
        command, stdout=theirs, stderr=theirs, env=os.environ | {"TERM": terminal}
    ):
        os.close(theirs)
        with suppress(OSError):  # Linux reports the end of a terminal as an error.
            while data := os.read(ours, 4096):
                shown += data
    os.close(ours)
    return shown.decode().replace("\r\n", "\n")


def test_progress_on_a_terminal(tmp_path, out, rng):
    source = write(tmp_path / "table.npy", npy_body(floats(rng, 4000, 256)))
    samples = write(tmp_path / "samples.npy", npy_body(floats(rng, 2000, 256)))
    arguments = (source, "-o", out, "--check", samples)
    *drawn, left = run_on_terminal(*arguments).split("\033[K")
    assert left == convert(*arguments) == run_on_terminal(*arguments, terminal="dumb")
    assert drawn[-1] == "\r"
    assert all(re.fullmatch(r"\r[ -~]{0,39}", line) for line in drawn)
    for pattern in ("Reading", r"Quantizing +0% step 1", r"in float32 +[1-9]\d%", "Writing"):
        assert re.search(pattern, "".join(drawn))


def test_error_on_a_terminal_has_the_line_to_itself(source, out):
    arguments = (source, "-o", out, "--layers", "fc3")
    assert run_on_terminal(*arguments).split("\r\033[K")[-1] == refusal(*arguments)


def test_shards_that_were_left_out_are_noted(tmp_path, tensors, out):
    shards = write_shards(tmp_path / "shards", tensors)
    assert "Only 1 of 3 shards" in convert(shards[0], "-o", out, "--layers=fc1", "--drop-unused")
    assert "shards were read" not in convert(*shards, "-o", out, "--layers", LAYERS)
