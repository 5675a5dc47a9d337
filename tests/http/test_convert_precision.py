"""q8d convert: precisions, --expect and the bounds."""

import json
import re

import numpy as np
import pytest
import safetensors.numpy

from checkpoints import LAYERS, mlp, write
from client import npy_body
from daemon import run_q8d
from samples import floats

PRECISIONS = ["int8", "rotated", "float32"]


def percent(values, exact):
    return 100 * np.linalg.norm(values - exact) / np.linalg.norm(exact)


def rotated(rows):
    """The transform of docs/arithmetic.md."""
    v = np.array(rows, np.float64)
    k = v.shape[1]
    block = min(128, 1 << k.bit_length() - 1)
    whole = k - k % block
    hadamard = np.array([[(-1) ** (i & j).bit_count() for i in range(block)] for j in range(block)])
    signs = np.array([-1 if i * i * 0x9E3779B1 >> 31 & 1 else 1 for i in range(k)])

    def mix(first):
        span = slice(first, first + block)
        v[:, span] = v[:, span] * signs[span] @ hadamard

    if whole < k:
        mix(k - block)
        v[:, k - block : whole] /= np.sqrt(block)
    for first in range(0, whole, block):
        mix(first)
    return v


def rounded(rows):
    scale = abs(rows).max(-1, keepdims=True) / 127
    return np.rint(rows / scale) * scale


def table(report) -> dict:
    """Each column's error, largest difference and agreement, by its heading."""
    lines = re.findall(r"^  (?:precision|error|largest d\w+|top-1 \w+)  +(.*)", report, re.M)
    columns = zip(*(re.split(r"  +", line) for line in lines), strict=True)
    return {name: [float(cell.split("%")[0]) for cell in cells] for name, *cells in columns}


def losses(report) -> dict:
    found = re.findall(r"^ +([\d.]+)%  \w+ +step .*, (\S+)$", report, re.M)
    return {name: float(error) for error, name in found}


class Case:
    """Two layers, and samples with an outlier, which rotated withstands."""

    def __init__(self, folder, rng):
        self.folder, self.out = folder, folder / "out.safetensors"
        self.tensors = mlp(rng, (200, 20, 5))
        self.tensors["fc1.weight"][:, 3] /= 50
        self.batch = floats(rng, 400, 200)
        self.batch[:, 3] *= 50
        self.source = write(folder / "mlp.safetensors", self.tensors)
        self.hidden = np.maximum(self.layer("fc1", self.batch), 0)
        self.exact = self.layer("fc2", self.hidden)

    def layer(self, name, rows, treat=np.float64):
        return treat(rows) @ treat(self.tensors[f"{name}.weight"]).T + self.tensors[f"{name}.bias"]

    def save(self, name, array):
        return write(self.folder / f"{name}.npy", npy_body(array))

    def run(self, *flags, model=None, expect=None):
        self.out.unlink(missing_ok=True)
        if expect is not None:
            flags += ("--expect", self.save("expected", expect))
        model = model or [self.source, "--layers", LAYERS]
        samples = self.save("samples", self.batch)
        result = run_q8d("convert", *model, "-o", self.out, "--check", samples, *flags)
        assert self.out.exists() == (result.returncode == 0)
        return result

    def report(self, *flags, **options):
        result = self.run(*flags, **options)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    def refusal(self, *flags, **options):
        result = self.run(*flags, **options)
        assert result.returncode == 1
        return result.stderr

    def served(self, client, name):
        client.put(f"/v1/models/{name}", self.out.read_bytes())
        return client.post(f"/v1/models/{name}/infer", npy_body(self.batch)).output()


@pytest.fixture
def case(tmp_path, rng):
    return Case(tmp_path, rng)


def figures(output, exact):
    return [
        pytest.approx(percent(output, exact), abs=1e-3),
        pytest.approx(abs(output - exact).max(), rel=1e-2, abs=1e-4),
        pytest.approx(100 * np.mean(output.argmax(-1) == exact.argmax(-1)), abs=1e-2),
    ]


def test_weight_table(case):
    rows = [re.split(r"  +", line) for line in case.report("--precision=rotated").splitlines()[1:3]]
    stored = safetensors.numpy.load_file(case.out)
    for (name, _, precision, _, _, error), block in zip(rows, (128, 16), strict=True):
        kept = stored[name] * stored[f"{name}_q8d_rotated_scale"]
        exact = rotated(case.tensors[name]) / block
        assert precision == "rotated"
        assert float(error[:-1]) == pytest.approx(percent(kept, exact), abs=1e-3)
    assert re.search(r"float32 +400 B +400 B +unchanged", case.report("--precision=float32"))


@pytest.mark.parametrize("variety", ["plain", "one scale", "named", "quantized", "out_type"])
def test_each_column_is_what_that_precision_writes(client, model_name, case, variety):
    steps = [{"op": "linear", "weight": f"fc{i}.weight", "bias": f"fc{i}.bias"} for i in (1, 2)]
    steps[0]["activation"] = "relu"
    exact = case.exact
    if variety == "named":
        steps[1]["precision"] = "rotated"
    if variety == "out_type":
        steps[0] |= {"out_type": "uint8", "out_scale": case.hidden.max() / 255}
    if variety == "quantized":
        weight = np.int8(np.clip(case.tensors["fc2.weight"] * 100, -127, 127))
        scale = np.full(5, 0.01, np.float32)
        write(case.source, case.tensors | {"fc2.weight": weight, "fc2.weight_scale": scale})
        exact = case.hidden @ (weight.T * scale) + case.tensors["fc2.bias"]
    model = [case.source, "--steps", json.dumps(steps)]
    model += ["--weight-scaling=tensor"] * (variety == "one scale")
    reports, expected = [], []
    for precision in PRECISIONS:
        reports.append(case.report("--precision", precision, model=model))
        expected.append(figures(case.served(client, model_name), exact))
    for chosen, report in zip(PRECISIONS, reports, strict=True):
        assert list(table(report)) == [p + " (this model)" * (p == chosen) for p in PRECISIONS]
        assert list(table(report).values()) == expected
        assert ("1 of 2 layers" in report) == (variety in ("named", "quantized"))


def test_rotated_model_file(client, model_name, case):
    case.report("--precision=rotated")
    stored = safetensors.numpy.load_file(case.out)
    model = write(case.folder / "rotated.safetensors", case.out.read_bytes())

    def layer(name, rows):
        weight = stored[f"{name}.weight"] * stored[f"{name}.weight_q8d_rotated_scale"]
        return rotated(rows) @ weight.T + stored[f"{name}.bias"]

    exact = layer("fc2", np.maximum(layer("fc1", case.batch), 0))
    shown = table(case.report(model=[model]))
    assert shown == {"rotated (this model)": figures(case.served(client, model_name), exact)}


def test_steps_that_all_name_their_precisions(case):
    steps = [
        {"op": "linear", "weight": f"fc{i}.weight", "bias": f"fc{i}.bias", "precision": precision}
        for i, precision in ((1, "float32"), (2, "int8"))
    ]
    report = case.report(model=[case.source, "--steps", json.dumps(steps)])
    assert list(table(report)) == ["mixed (this model)"]
    assert list(losses(report)) == ["fc2.weight"]


def test_the_rounding_of_take_weight_shows(client, model_name, case):
    weight, picked = case.tensors["fc1.weight"], [7, 0, 19]
    steps = [
        {"op": "take_weight", "weight": "w", "indices": picked, "output": "rows"},
        {"op": "linear", "input": "input", "weight": "rows"},
    ]
    model = [write(case.source, {"w": weight}), "--steps", json.dumps(steps)]
    exact = case.batch @ np.float64(weight[picked]).T
    shown = table(case.report(model=model))
    assert list(shown) == ["int8 (this model)", "float32"]
    assert shown["int8 (this model)"] == figures(case.served(client, model_name), exact)
    assert shown["float32"][0] == 0


@pytest.mark.parametrize("op, ids", [("embedding", "input"), ("take_weight", "indices")])
def test_a_table_before_a_layer(client, model_name, case, rng, op, ids):
    rows, weight = floats(rng, 50, 200), case.tensors["fc1.weight"]
    steps = [{"op": op, "weight": "rows", ids: "ids"}, {"op": "linear", "weight": "w"}]
    source = write(case.source, {"rows": rows, "w": weight})
    model = [source, "--steps", json.dumps(steps), "--inputs=ids"]
    case.batch = np.arange(50, dtype=np.int32)
    reports, expected = [], []
    for precision in PRECISIONS:
        reports.append(case.report("--precision", precision, model=model))
        expected.append(figures(case.served(client, model_name), np.float64(rows) @ weight.T))
    for chosen, report in zip(PRECISIONS, reports, strict=True):
        assert list(table(report)) == [p + " (this model)" * (p == chosen) for p in PRECISIONS]
        assert list(table(report).values()) == expected
    assert losses(reports[0])["rows"] == pytest.approx(percent(rounded(rows), rows), abs=2e-3)


def test_layers_that_lose_most(case):
    first = percent(case.layer("fc1", case.batch, rounded), case.layer("fc1", case.batch))
    second = percent(case.layer("fc2", case.hidden, rounded), case.exact)
    shown = losses(case.report())
    assert list(shown) == ["fc1.weight", "fc2.weight"]
    assert list(shown.values()) == pytest.approx([first, second], abs=2e-3)
    assert "lose most" not in case.report("--precision=float32")


def test_many_layers(case, rng):
    weights = {f"w{i}": floats(rng, 200, 200) / 14 for i in range(100)}
    steps = [{"op": "linear", "weight": name} for name in weights]
    shown = losses(case.report(model=[write(case.source, weights), "--steps", json.dumps(steps)]))
    assert len(shown) == 5 and next(iter(shown)) == "w0"


def test_expect_shows_a_forgotten_activation(case):
    right = case.report(expect=case.exact)
    assert table(right)["float32"][0] == 0 and "Even float32" not in right
    model = [case.source, "--layers=fc1,fc2"]
    wrong = case.report(model=model, expect=case.exact)
    linear = case.layer("fc2", case.layer("fc1", case.batch))
    assert table(wrong)["float32"] == figures(linear, case.exact)
    assert "Even float32 is" in wrong
    assert "no --precision would" in case.refusal("--max-error=5", model=model, expect=case.exact)


def test_expect_with_weights_that_came_quantized(case):
    case.batch[:, 3] *= 100
    exact = case.layer("fc2", np.maximum(case.layer("fc1", case.batch), 0))
    case.report()
    model = [write(case.folder / "int8.safetensors", case.out.read_bytes())]
    result = case.run("--max-error=1", model=model, expect=exact)
    assert "Convert again from the float weights" in result.stdout
    assert "missing layer" not in result.stdout
    assert "convert again from the float weights" in result.stderr


def test_files_of_samples(case):
    def check(samples, *flags):
        model = [case.source, "--layers", LAYERS, "-o", case.out]
        return run_q8d("convert", *model, "--check", samples, *flags)

    archive = case.folder / "samples.npz"
    np.savez(archive, case.batch)
    assert table(check(archive).stdout) == table(case.report())
    np.savez(archive, X=case.batch, y=case.exact)
    assert "input 'input'; the file holds X, y" in check(archive).stderr
    text = write(case.folder / "x.csv", b"1,2,3\n4,5,6\n")
    pickle = write(case.folder / "x.pt", b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46 and so on")
    for path in (text, pickle, case.folder):
        for result in (check(path), check(archive, "--expect", path)):
            assert result.returncode == 1 and "with numpy.save," in result.stderr
    cut = write(case.folder / "cut.npy", npy_body(case.batch)[:-9])
    assert "cut.npy" in (message := check(cut).stderr) and "is not .npy" not in message


def test_expect_that_does_not_fit(case):
    assert "[5, 400], but the model gives [400, 5]" in case.refusal(expect=case.exact.T)
    assert "[399, 5]" in case.refusal(expect=case.exact[1:])
    assert "predicted classes" in case.refusal(expect=case.exact.argmax(-1))
    case.exact[7, 1] = np.nan
    assert "row 7 holds NaN" in case.refusal("--max-error=1", expect=case.exact)
    expected = case.save("expected", case.exact)
    flags = ["--check", case.save("samples", case.batch), "--expect", expected]
    assert "would replace" in run_q8d("convert", case.source, "-o", expected, *flags).stderr


def test_expect_of_one_column(case, rng):
    weight = floats(rng, 1, 200) / 50
    source = case.save("weight", weight)
    score = case.batch @ np.float64(weight[0])
    yes = 1 / (1 + np.exp(-score))
    for flags, expect in [
        (["--layers=linear"], score),
        (["--layers=linear", "--labels=no,yes"], score),
        (["--layers=linear,sigmoid", "--labels=no,yes"], yes[:, None]),
        (["--layers=linear,softmax", "--labels=no,yes"], yes),
    ]:
        assert table(case.report(model=[source, *flags], expect=expect))["float32"][0] == 0
    assert "probabilities" in case.refusal(model=[source, *flags], expect=score)
    assert "predicted" in case.refusal(model=[source, *flags], expect=np.int64(score > 0))
    assert "one output column" in case.refusal("--min-agreement=90", model=[source])
    assert "either" in case.refusal(model=[case.save("weight", floats(rng, 2, 200))], expect=yes)


def test_bounds(case):
    shown = table(case.report())
    error, _, agreement = shown["int8 (this model)"]
    case.report(f"--max-error={error}%", f"--min-agreement={agreement}")
    result = case.run(f"--max-error={error - 0.001:.3f}")
    assert result.returncode == 1 and table(result.stdout) == shown
    assert "Wrote" not in result.stdout
    assert f"error {error:.3f}%" in result.stderr and "--precision rotated would" in result.stderr
    assert "--precision float32 would" in case.refusal("--max-error=0")
    assert f"agreement {agreement:.2f}%" in case.refusal("--min-agreement=100")
    case.report("--precision=float32", "--max-error=0", "--min-agreement=100")
    assert "only zeros" in case.refusal("--max-error=1000", expect=0 * case.exact)


def test_bad_bounds(case):
    for text in ("nan", "inf", "-1", "1x", "%"):
        assert "not a percentage" in case.refusal(f"--max-error={text}")
        assert "not a percentage" in case.refusal(f"--min-agreement={text}")
    assert "write 99," in case.refusal("--min-agreement=0.99")
    assert "over 100" in case.refusal("--min-agreement=101")
    case.report("--min-agreement=0.99%", "--precision=int8", "--precision=rotated")
    for flag in ("--expect", "--max-error", "--min-agreement"):
        result = case.run(f"{flag}=50", f"{flag}=60")
        assert result.returncode == 2 and f"{flag} is given more than once" in result.stderr
    for flag in ("--expect", "--max-error", "--min-agreement"):
        result = run_q8d("convert", case.source, "-o", case.out, flag, "50")
        assert result.returncode == 1 and f"{flag} needs --check" in result.stderr
