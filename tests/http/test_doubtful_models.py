"""Checkpoints that would load and be wrong: what is refused, what is warned of, what is dropped."""

import json
import re

import numpy as np
import pytest
import safetensors.numpy

from checkpoints import assert_near, exported, metadata_of, mlp, quantize_rows, write
from client import assert_same, npy_body, safetensors_body
from daemon import run_q8d
from samples import codes, floats

N, K = 6, 16
FILE_KEYS = {"q8d_format", "q8d_checksum", "steps", "inputs", "outputs", "labels"}
WEIGHT = np.random.default_rng(0).standard_normal((N, K), np.float32) / 4
BIAS = np.linspace(-1, 1, N, dtype=np.float32)
CODES, LARGEST = quantize_rows(WEIGHT)
SCALES = LARGEST / 127


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def under(prefix, **tensors):
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def fc(**tensors):
    return under("fc", bias=BIAS, **tensors)


def linear(prefix, outputs, inputs):
    return under(prefix, weight=ones(outputs, inputs), bias=ones(outputs))


def layer_norm(prefix, width):
    return under(prefix, weight=ones(width), bias=ones(width))


def batch_norm(prefix, width):
    statistics = {"running_mean": ones(width), "running_var": ones(width)}
    return layer_norm(prefix, width) | under(prefix, **statistics, num_batches_tracked=np.int64(9))


BITSANDBYTES = fc(weight=CODES, SCB=LARGEST, weight_format=np.uint8(0))
ONNX_RUNTIME = fc(weight_quantized=CODES, weight_scale=SCALES, weight_zero_point=np.int8([0] * N))
GPTQ = fc(qweight=ones(2, N, dtype="i4"), qzeros=ones(1, 1, dtype="i4"), scales=ones(1, N))
PRUNED = fc(weight_orig=WEIGHT, weight_mask=ones(N, K))
WEIGHT_NORM = fc(weight_v=WEIGHT, weight_g=ones(N, 1))
ADAPTER = {"fc.lora_A.default.weight": ones(2, K), "fc.lora_B.default.weight": ones(N, 2)}
PEFT = under("fc.base_layer", weight=WEIGHT, bias=BIAS) | ADAPTER
TIED = {"embed.weight": WEIGHT, "lm_head.bias": BIAS} | linear("block", K, K)
SEQUENTIAL = linear("0", N, K) | batch_norm("1", N) | linear("3", 2, N)
W8A8 = fc(weight=CODES, weight_scale=SCALES[:, None], input_scale=np.float32([0.02]))
TWO_LAYERS = linear("fc1", N, K) | linear("fc2", 2, N)

# The tensors, the layers, and what the message must say.
WRONG = {
    "bitsandbytes": (BITSANDBYTES, "fc", "SCB / 127"),
    "bitsandbytes, as the only matrix": (BITSANDBYTES, "linear", "'fc.SCB'"),
    "bitsandbytes, 4 bits": (
        {"fc.weight": ones(48, 1, dtype="u1"), "fc.weight.absmax": ones(2)},
        "fc",
        "packed",
    ),
    "ONNX Runtime": (ONNX_RUNTIME, "fc.weight_quantized", "ONNX Runtime"),
    "ONNX Runtime, with a generated name": (
        {"onnx::MatMul_7_quantized": CODES, "onnx::MatMul_7_scale": SCALES},
        "linear",
        "ONNX Runtime",
    ),
    "a scale by another name": (fc(weight=CODES, scales=SCALES), "fc", "'fc.scales'"),
    "a scale with no prefix": ({"q": CODES, "scale": SCALES}, "q", "followed by _scale"),
    "GPTQ": (GPTQ, "fc.qweight", "GPTQ"),
    "FP8": (fc(weight=WEIGHT, weight_scale_inv=ones(1, 1)), "fc", "FP8"),
    "weight_norm": (WEIGHT_NORM, "fc.weight_v", "remove_weight_norm"),
    "pruning": (PRUNED, "fc.weight_orig", "prune.remove"),
    "spectral_norm": (fc(weight_orig=WEIGHT, weight_u=ones(N)), "linear", "remove_spectral_norm"),
    "parametrizations": (
        under("fc.parametrizations.weight", original0=ones(N, 1), original1=WEIGHT),
        "fc.parametrizations.weight.original1",
        "remove_parametrizations",
    ),
    "BatchNorm": (SEQUENTIAL, "0,relu,3", "'1' is a BatchNorm"),
    "BatchNorm past the ninth module": (
        linear("net.8", N, K) | batch_norm("net.9", N) | linear("net.11", 2, N),
        "net.8,relu,net.11",
        "'net.9' is a BatchNorm",
    ),
    "BatchNorm as a layer_norm": (SEQUENTIAL, "0,layer_norm:1,relu,3", "BatchNorm"),
}

DOUBTFUL = {
    "tied head": (TIED, "embed", "'lm_head.bias'"),
    "LoRA": (PEFT, "fc.base_layer", "LoRA"),
    "loralib": (fc(weight=WEIGHT, lora_A=ones(2, K), lora_B=ones(N, 2)), "fc", "LoRA"),
    "codes as floats": (fc(weight=np.float32(CODES), weight_scale=SCALES), "fc", "not applied"),
    "an unknown part": (fc(weight=WEIGHT, pre_quant_scale=ones(K)), "fc", "'fc.pre_quant_scale'"),
    "named BatchNorm": (TWO_LAYERS | batch_norm("bn1", N), "fc1,relu,fc2", "'bn1' is a BatchNorm"),
    "last BatchNorm": (SEQUENTIAL, "0", "'1' is a BatchNorm"),
    "LayerNorm": (TWO_LAYERS | layer_norm("ln", N), "fc1,relu,fc2", "'ln'"),
    "LayerNorm of a head": (
        TWO_LAYERS | layer_norm("ln", N) | linear("encoder.dense", K, K),
        "fc1,relu,fc2",
        "'ln'",
    ),
    "PReLU": (TWO_LAYERS | {"act.weight": ones(1)}, "fc1,relu,fc2", "'act'"),
    "scaler": (fc(weight=WEIGHT) | under("scaler", mean_=ones(K)), "fc", "'scaler'"),
    "a scaler's variance": (
        fc(weight=WEIGHT) | under("sc", mean=ones(K), var=ones(K)) | linear("other", 2, 2),
        "standardize:sc,fc",
        "'sc.var'",
    ),
    "skipped layer": (
        linear("fc1", N, K) | linear("fc2", N, N) | linear("fc3", 2, N),
        "fc1,relu,fc3",
        "'fc2.weight'",
    ),
}


@pytest.fixture
def path(model_name):
    return f"/v1/models/{model_name}"


def assert_computes_the_layer(client, path, rng):
    x = floats(rng, 20, K)
    assert_near(client.post(f"{path}/infer", x).output(), x @ WEIGHT.T + BIAS)


@pytest.mark.parametrize("drops", [False, True])
@pytest.mark.parametrize("case", WRONG)
def test_what_cannot_be_right_is_refused(client, path, case, drops):
    tensors, layers, mention = WRONG[case]
    reply = client.put(path, safetensors_body(tensors), layers=layers, drop_unused=drops)
    assert "drop_unused" not in reply.error(400, "unknown_argument", mention)


@pytest.mark.parametrize("case", DOUBTFUL)
def test_what_is_doubtful_is_warned_of(client, path, case):
    tensors, layers, mention = DOUBTFUL[case]
    body = safetensors_body(tensors)
    message = client.put(path, body, layers=layers).error(400, "unknown_argument", mention)
    assert "drop_unused" not in message
    stored = client.put(path, body, layers=layers, drop_unused=True).ok(201).json()
    assert stored["warnings"] and all(mention in warning for warning in stored["warnings"])
    kept = {tensor["name"] for tensor in stored["tensors"]}
    assert set(stored["dropped"]["names"]) == set(tensors) - kept


@pytest.mark.parametrize(
    ("tensors", "mention"),
    [
        (GPTQ, "GPTQ"),
        (ONNX_RUNTIME, "ONNX Runtime"),
        (PRUNED, "prune.remove"),
        (WEIGHT_NORM, "remove_weight_norm"),
        (PEFT, "merge_and_unload"),
    ],
)
def test_a_weight_in_another_form_is_explained(client, path, tensors, mention):
    reply = client.put(path, safetensors_body(tensors), layers="fc", drop_unused=True)
    assert reply.status == 400 and "'fc.weight'" in reply.json()["error"]
    assert mention in reply.json()["error"]


@pytest.mark.parametrize("layers", ["embed", "lm_head"])
def test_the_advice_for_a_tied_head_works(client, path, rng, layers):
    body = safetensors_body(TIED)
    message = client.put(path, body, layers=layers).json()["error"]
    steps = re.search(r"steps=(\[.*\])", message)[1]
    assert client.put(path, body, steps=steps, drop_unused=True).ok(201).json()["warnings"] == []
    assert_computes_the_layer(client, path, rng)


def test_the_advice_for_scales_works(client, path, rng):
    body = safetensors_body(fc(weight=CODES, weight_scale=BITSANDBYTES["fc.SCB"] / 127))
    assert client.put(path, body).ok(201).json()["warnings"] == []
    assert_computes_the_layer(client, path, rng)
    renamed = {name.removesuffix("_quantized"): t.T for name, t in ONNX_RUNTIME.items()}
    client.put(path, safetensors_body(renamed), weight_layout="in_out").ok()
    assert_computes_the_layer(client, path, rng)


def test_a_calibrated_input_scale_may_be_dropped_with_a_warning(client, path, rng):
    body = safetensors_body(W8A8)
    client.put(path, body, layers="fc").error(400, "unknown_argument", "drop_unused=true")
    stored = client.put(path, body, layers="fc", drop_unused=True).ok(201).json()
    (warning,) = stored["warnings"]
    assert "'fc.input_scale'" in warning and "calibrated" in warning
    assert_computes_the_layer(client, path, rng)


def test_scales_of_ctranslate2(client, path, rng):
    body = safetensors_body(fc(weight=CODES, weight_scale=127 / LARGEST))
    (warning,) = client.put(path, body).ok(201).json()["warnings"]
    assert "CTranslate2" in warning and "1 / weight_scale" in warning
    # Large scales that q8d chose are not doubted, even when they come back in its file.
    assert (
        client.put(path, exported(client, path.split("/")[-1], WEIGHT * 1e6)).json()["warnings"]
        == []
    )


def test_codes_with_no_scale(client, path, rng):
    (warning,) = client.put(path, {"weight": CODES, "bias": BIAS}).ok(201).json()["warnings"]
    assert "int8 with no scale" in warning
    file = client.get(path, format="safetensors").body
    assert set(metadata_of(file)) == FILE_KEYS
    assert client.put(path, file).ok().json()["warnings"] == [warning]

    x, bias = codes(rng, "int8", 3, K), np.arange(N, dtype=np.int32)
    assert client.put(path, {"weight": CODES, "bias": bias}).ok().json()["warnings"] == []
    sums = client.post(f"{path}/infer", x, out_type="int32").output()
    assert_same(sums, x.astype(np.int32) @ CODES.T + bias)


def test_exact_products_need_no_scale(client, path, rng):
    steps = json.dumps([{"op": "linear", "weight": "fc.weight", "out_type": "int32"}])
    body = safetensors_body({"fc.weight": CODES, "fc.SCB": LARGEST})
    client.put(path, body, steps=steps, drop_unused=True).ok(201)
    x = codes(rng, "int8", 3, K)
    assert_same(client.post(f"{path}/infer", x).output(), x.astype(np.int32) @ CODES.T)


def test_a_norms_bias_is_not_taken_for_the_layers(client, path):
    body = safetensors_body({"fc.weight": WEIGHT} | layer_norm("ln", N))
    stored = client.put(path, body, drop_unused=True).ok(201).json()
    assert "bias" not in stored["steps"][0]
    assert sorted(stored["dropped"]["names"]) == ["ln.bias", "ln.weight"]


def test_a_batch_norm_may_give_way_to_standardize(client, path):
    body = safetensors_body(SEQUENTIAL | under("s", mean=ones(N), std=ones(N)))
    client.put(path, body, layers="0,standardize:s,relu,3", drop_unused=True).ok(201)


def encoder():
    tensors = linear("pre_classifier", K, K) | linear("classifier", 2, K)
    for block in range(12):
        tensors |= linear(f"bert.layer.{block}.up", 2 * K, K)
        tensors |= linear(f"bert.layer.{block}.down", K, 2 * K)
        tensors |= layer_norm(f"bert.layer.{block}.LayerNorm", K)
    return tensors


@pytest.mark.parametrize(
    "layers",
    [
        "pre_classifier,relu,classifier",
        "bert.layer.1.down",
        "bert.layer.1.up,gelu,bert.layer.1.down",
    ],
)
def test_part_of_a_checkpoint_is_not_doubtful(client, path, layers):
    tensors = encoder()
    body = safetensors_body(tensors)
    client.put(path, body, layers=layers).error(400, "unknown_argument", "drop_unused=true")
    stored = client.put(path, body, layers=layers, drop_unused=True).ok(201).json()
    assert stored["warnings"] == []
    kept = {tensor["name"]: tensors[tensor["name"]] for tensor in stored["tensors"]}
    assert stored["dropped"]["count"] == len(tensors) - len(kept)
    assert len(set(stored["dropped"]["names"]) & (set(tensors) - set(kept))) == 32

    alone = client.put(path, safetensors_body(kept), layers=layers).ok().json()
    assert alone["checksum"] == stored["checksum"] and "dropped" not in alone


def test_a_sound_model_stores_no_notes(client, path, rng):
    stored = client.put(path, safetensors_body(mlp(rng)), layers="fc1,fc2", drop_unused=True).json()
    assert (stored["warnings"], stored["dropped"]) == ([], {"count": 0, "names": []})
    assert set(metadata_of(client.get(path, format="safetensors").body)) == FILE_KEYS


def test_a_set_of_weights_says_how_to_run_it(client, path, rng):
    (warning,) = client.put(path, safetensors_body(mlp(rng))).ok(201).json()["warnings"]
    assert "cannot be run" in warning and "layers=" in warning
    file = client.get(path, format="safetensors").body
    assert set(metadata_of(file)) == FILE_KEYS
    assert client.put(path, file).ok().json()["warnings"] == [warning]
    assert client.put(path, file, layers="fc1,relu,fc2").ok().json()["warnings"] == []


def test_a_file_that_q8d_wrote_is_never_refused(client, path):
    stored = client.put(path, safetensors_body(BITSANDBYTES | linear("other", 2, 2))).ok(201).json()
    assert "SCB / 127" in stored["warnings"][0]
    file = client.get(path, format="safetensors").body
    assert client.put(path, file).ok().json()["warnings"] == stored["warnings"]
    picked = client.put(path, file, layers="fc", drop_unused=True).ok().json()
    assert "SCB / 127" in picked["warnings"][0]


def notes(description):
    return description["warnings"], description["dropped"], description["checksum"]


def test_notes_survive_a_restart_an_export_and_convert(start_server, tmp_path):
    server = start_server("--state-dir", tmp_path / "state")
    reply = server.client.put("/v1/models/m", safetensors_body(W8A8), drop_unused=True)
    expected = notes(reply.ok(201).json())
    assert expected[0] and expected[1] == {"count": 1, "names": ["fc.input_scale"]}
    server.stop()

    client = start_server("--state-dir", tmp_path / "state").client
    assert notes(client.get("/v1/models/m").json()) == expected
    file = write(tmp_path / "m.safetensors", exported(client, "m"))
    report = run_q8d("convert", file, "-o", tmp_path / "again").stdout
    assert f"Dropped 1 tensor:\n  fc.input_scale\n\nWarning: {expected[0][0]}\n" in report
    assert (tmp_path / "again").read_bytes() == file.read_bytes()
    assert notes(client.put("/v1/models/n", file.read_bytes()).json()) == expected
    relayered = client.put("/v1/models/n", file.read_bytes(), layers="linear,relu").json()
    assert notes(relayered)[:2] == expected[:2]


@pytest.mark.parametrize("text", ["", "[", "7", '{"count": "x", "names": 3}', "[1, null]"])
def test_unreadable_notes_do_not_keep_a_file_from_loading(client, model_name, path, text):
    file = exported(client, model_name, WEIGHT)
    metadata = metadata_of(file) | {"q8d_warnings": text, "q8d_dropped": text}
    assert (
        exported(client, model_name, safetensors_body(safetensors.numpy.load(file), **metadata))
        == file
    )


def test_check_does_not_vouch_for_a_doubtful_model(tmp_path, rng):
    samples = write(tmp_path / "samples.npy", npy_body(floats(rng, 9, K)))
    out = tmp_path / "out.safetensors"

    def check(tensors, layers):
        source = write(tmp_path / "in.safetensors", tensors)
        flags = ["--layers", layers, "--drop-unused", "--check", samples]
        return run_q8d("convert", source, "-o", out, *flags)

    refused = check(BITSANDBYTES, "fc")
    assert (refused.returncode, refused.stdout, out.exists()) == (1, "", False)
    assert "SCB / 127" in refused.stderr
    report = check(TIED, "embed").stdout
    assert re.search(
        r"do not show that the model is right.*Warning: 'lm_head.bias'", report, re.DOTALL
    )
    report = check(encoder(), "classifier").stdout
    assert "both runs lack the dropped tensors" in report and "and 42 more" in report
    assert "These figures" not in check(fc(weight=WEIGHT), "fc").stdout


def test_a_batch_norm_on_another_path_is_no_fault(client, path):
    tensors = linear("heads.0", N, K) | linear("heads.2", N, K)
    tensors |= batch_norm("heads.1.bn", K) | linear("heads.1.fc", N, K)
    steps = [
        {"op": "linear", "input": "x", "output": f"y{i}"}
        | {part: f"heads.{i}.{part}" for part in ("weight", "bias")}
        for i in (0, 2)
    ]
    query = {"steps": json.dumps(steps), "outputs": "y0,y2", "drop_unused": True}
    assert client.put(path, safetensors_body(tensors), **query).ok(201).json()["warnings"] == []


def test_the_advice_for_a_batch_norm_works_after_an_activation(client, path, rng):
    mean, bias, last, x = floats(rng, N), floats(rng, N), floats(rng, 3, N), floats(rng, 20, K)
    var, weight = np.abs(floats(rng, 2, N)) + 0.3
    layers = under("0", weight=WEIGHT, bias=BIAS) | under("3", weight=last)
    norm = under("2", running_mean=mean, running_var=var, weight=weight, bias=bias)
    message = client.put(path, safetensors_body(layers | norm), layers="0,relu,3").json()["error"]
    assert "batch_norm:P" in message

    body = safetensors_body(layers | norm | {"2.num_batches_tracked": np.int64(9)})
    stored = client.put(path, body, layers="0,relu,batch_norm:2,3").ok(201).json()
    assert stored["warnings"] == [] and "dropped" not in stored
    hidden = (np.maximum(x @ WEIGHT.T + BIAS, 0) - mean) / np.sqrt(var + 1e-5) * weight + bias
    assert_near(client.post(f"{path}/infer", x).output(), hidden @ last.T)


@pytest.mark.parametrize("shape", [(N,), (1, N)])
@pytest.mark.parametrize(
    "names",
    ["W1 b1", "fc1_weight fc1_bias", "coefs_0 intercepts_0", "l1.w l1.b", "arr_0 arr_1"],
)
def test_a_bias_of_any_name_is_missed(client, path, names, shape):
    weight, bias = names.split()
    body = safetensors_body({weight: WEIGHT, bias: BIAS.reshape(shape)})
    refusal = client.put(path, body, layers=weight)
    assert "drop_unused" not in refusal.error(400, "unknown_argument", "P.weight and P.bias")
    (warning,) = client.put(path, body, layers=weight, drop_unused=True).ok(201).json()["warnings"]
    assert f"'{bias}'" in warning and f"'{weight}'" in warning


def test_other_modules_vectors_are_no_missing_bias(client, path):
    body = safetensors_body({"a.k.weight": WEIGHT} | linear("a.q", N, K) | layer_norm("b.ln", N))
    assert client.put(path, body, layers="a.k", drop_unused=True).ok(201).json()["warnings"] == []


def test_a_bare_standardize_is_warned_of(client, path):
    (warning,) = client.put(path, WEIGHT, layers="standardize,linear").ok(201).json()["warnings"]
    assert "standardize:P" in warning


def test_a_sets_warnings_outlast_giving_it_layers(client, model_name, path):
    body = safetensors_body(fc(weight=CODES, weight_scale=127 / LARGEST) | linear("out", 2, N))
    stored = client.put(path, exported(client, model_name, body), layers="fc,out").ok().json()
    (warning,) = stored["warnings"]
    assert "CTranslate2" in warning


@pytest.mark.parametrize("start", ["", "x"])
def test_long_dropped_names_are_cut(client, path, start):
    body = safetensors_body({"weight": WEIGHT, start + "é" * 5000: ones(1)})
    stored = client.put(path, body, drop_unused=True).ok(201).json()
    assert stored["dropped"]["names"] == [start + "é" * 98 + "..."]
