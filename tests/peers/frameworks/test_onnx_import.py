"""Models from the real exporters and quantizers, against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnxruntime import quantization
from skl2onnx import to_onnx
from sklearn import linear_model, preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.datasets import load_digits, make_classification
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from torch import nn

from client import safetensors_body
from daemon import run_q8d

pytestmark = pytest.mark.filterwarnings("ignore")

BATCHES = (1, 2, 7, 64)
DIGITS = load_digits()
PIXELS = np.float32(DIGITS.data / 16)
# The new exporter, the old one, and the old one at an opset that spells out GELU and LayerNorm.
EXPORTERS = {"new": {}, "old": {"dynamo": False}, "13": {"dynamo": False, "opset_version": 13}}


def run_reference(path, feeds) -> list:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    # Without this, its 8-bit products saturate on CPUs that lack VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(path, options).run(None, feeds)


@pytest.fixture
def put(client, model_name):
    return lambda path, **query: client.put(f"/v1/models/{model_name}", path.read_bytes(), **query)


@pytest.fixture
def ask(client, model_name):
    def only_output(feeds):
        path = f"/v1/models/{model_name}/infer"
        [output] = client.post(path, safetensors_body(feeds)).tensors().values()
        return output

    return only_output


def export(module, inputs, path, exporter, axes=None, **options):
    """`axes` names the dynamic ones of each input; by default that is the first."""
    axes = dict.fromkeys(inputs, {0: "batch"}) if axes is None else axes  # noqa: RUF024
    dynamic = {"dynamic_axes": axes}
    if exporter == "new":
        dynamic = {"dynamic_shapes": tuple(axes.values()) or None, "external_data": False}
    examples = tuple(map(torch.from_numpy, inputs.values()))
    settings = EXPORTERS[exporter] | dynamic | options
    torch.onnx.export(module.eval(), examples, path, input_names=[*inputs], **settings)
    return path


def assert_matches_at_each_batch(ask, path, feeds):
    for rows in BATCHES:
        part = {name: values[:rows] for name, values in feeds.items()}
        [expected] = run_reference(path, part)
        assert ask(part).shape == expected.shape
        np.testing.assert_allclose(ask(part), expected, rtol=0, atol=1e-4)


def agreement(ask, path, feeds) -> float:
    return np.mean(ask(feeds).argmax(1) == run_reference(path, feeds)[0].argmax(1))


def ops_of(description) -> list[str]:
    return [step["op"] for step in description["steps"]]


# ---- PyTorch ----


class Mlp(nn.Module):
    """Its two middle layers are large enough to be quantized by default."""

    def __init__(self, width=288):
        super().__init__()
        self.first = nn.Sequential(
            nn.Linear(64, width), nn.BatchNorm1d(width), nn.LeakyReLU(0.1), nn.Dropout(0.1)
        )
        self.block = nn.Sequential(
            nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width), nn.GELU()
        )
        self.last = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 10))

    def forward(self, x):
        hidden = self.first(x.view(x.size(0), -1))
        return self.last(hidden + self.block(hidden))


@pytest.fixture(scope="module")
def mlp():
    torch.manual_seed(0)
    network = Mlp()
    optimizer = torch.optim.Adam(network.parameters(), 0.002)
    x, y = torch.from_numpy(PIXELS[:900]), torch.from_numpy(DIGITS.target[:900])
    for _ in range(30):
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(x), y).backward()
        optimizer.step()
    return network


IMAGES = {"x": PIXELS.reshape(-1, 8, 8)}
TWO_IMAGES = {"x": IMAGES["x"][:2]}


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_mlp(put, ask, mlp, tmp_path, exporter):
    path = export(mlp, TWO_IMAGES, tmp_path / "m.onnx", exporter)
    description = put(path).ok(201).json()
    fused = "reshape linear leaky_relu linear linear add layer_norm linear"
    assert ops_of(description) == fused.split()
    assert [t.get("precision") for t in description["tensors"]].count("rotated") == 2
    assert description["warnings"] == []
    assert agreement(ask, path, IMAGES) >= 0.99
    put(path, precision="float32").ok()
    assert_matches_at_each_batch(ask, path, IMAGES)


@pytest.mark.parametrize("exporter", ["new", "old"])
def test_an_export_of_one_row_serves_any_batch(put, ask, mlp, tmp_path, exporter):
    path = export(mlp, {"x": IMAGES["x"][:1]}, tmp_path / "m.onnx", exporter, axes={})
    put(path, precision="float32").ok(201)
    rows = [run_reference(path, {"x": image[None]})[0] for image in IMAGES["x"][:5]]
    np.testing.assert_allclose(ask({"x": IMAGES["x"][:5]}), np.vstack(rows), rtol=0, atol=1e-4)


def test_the_default_export_has_external_data(put, ask, mlp, tmp_path):
    path = export(mlp, TWO_IMAGES, tmp_path / "m.onnx", "new", external_data=True)
    put(path).error(400, "unsupported_format", "m.onnx.data", "q8d convert")
    converted = tmp_path / "m.safetensors"
    assert run_q8d("convert", path, "-o", converted, "--precision", "float32").returncode == 0
    put(converted).ok(201)
    assert_matches_at_each_batch(ask, path, IMAGES)


class Relatives(nn.Module):
    """Layers that other MLPs have."""

    def __init__(self):
        super().__init__()
        activations = [nn.PReLU(8), nn.ELU(), nn.SELU(), nn.Mish(), nn.Hardswish(), nn.ReLU6()]
        activations += [nn.GELU("tanh"), nn.Softsign(), nn.Hardtanh(), nn.Tanh()]
        self.body = nn.Sequential(
            nn.Flatten(),
            nn.BatchNorm1d(64),
            nn.utils.parametrizations.weight_norm(nn.Linear(64, 8)),
            *[layer for function in activations for layer in (function, nn.Linear(8, 8))],
            nn.GLU(),
        )

    def forward(self, x):
        hidden = self.body(x)
        scores = torch.stack([hidden[:, 0], hidden[:, 1:].amax(1), x[:, -1].sum(-1)], 1)
        return scores.log_softmax(1)


@pytest.mark.parametrize("exporter", ["new", "old"])
def test_other_layers(put, ask, tmp_path, exporter):
    torch.manual_seed(0)
    path = export(Relatives(), TWO_IMAGES, tmp_path / "m.onnx", exporter)
    put(path).ok(201)
    assert_matches_at_each_batch(ask, path, IMAGES)


class Tower(nn.Module):
    def __init__(self):
        super().__init__()
        self.users, self.items = nn.Embedding(5000, 16), nn.Embedding(300, 16)
        self.head = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 8))

    def forward(self, user, history):
        features = torch.cat([self.users(user), self.items(history).mean(1)], 1)
        return nn.functional.normalize(self.head(features))


def export_tower(rng, path, exporter):
    torch.manual_seed(0)
    ids = {"user": rng.integers(0, 5000, 2000), "history": rng.integers(0, 300, (2000, 6))}
    axes = {"user": {0: "batch"}, "history": {0: "batch", 1: "length"}}
    examples = {"user": ids["user"][:2], "history": ids["history"][:2, :3].copy()}
    return export(Tower(), examples, path, exporter, axes), ids


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_tower(put, ask, rng, tmp_path, exporter):
    path, ids = export_tower(rng, tmp_path / "m.onnx", exporter)
    description = put(path).ok(201).json()
    assert ops_of(description)[-3:] == ["linear", "linear", "l2_normalize"]
    assert [port["dtype"] for port in description["inputs"]] == ["int64", "int64"]
    assert agreement(ask, path, ids) >= 0.99
    put(path, precision="float32").ok()
    assert_matches_at_each_batch(ask, path, ids)


@pytest.mark.parametrize("exporter", ["new", "old"])
def test_a_transformer_is_pointed_to_its_folder(put, tmp_path, exporter):
    layer = nn.Sequential(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True))
    path = export(layer, TWO_IMAGES, tmp_path / "m.onnx", exporter)
    put(path).error(400, "unsupported_format", "transformer", "Hugging Face folder")


# ---- ONNX Runtime's quantizers ----


class Samples(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self.batches = iter([feeds])

    def get_next(self):
        return next(self.batches, None)


UINT8 = quantization.QuantType.QUInt8
STATIC = {
    "usual": {},
    "per_channel": {"per_channel": True, "activation_type": UINT8},
    "operators": {"quant_format": quantization.QuantFormat.QOperator, "activation_type": UINT8},
}


def assert_has_codes(description, count):
    matrices = [tensor for tensor in description["tensors"] if "precision" in tensor]
    assert [tensor["precision"] for tensor in matrices] == ["int8"] * count


@pytest.mark.parametrize("options", [{}, {"per_channel": True}, {"weight_type": UINT8}], ids=str)
def test_quantize_dynamic(put, ask, mlp, tmp_path, options):
    path = tmp_path / "q.onnx"
    source = export(mlp, TWO_IMAGES, tmp_path / "m.onnx", "old")
    quantization.quantize_dynamic(source, path, **options)
    assert_has_codes(put(path).ok(201).json(), 4)
    assert agreement(ask, path, IMAGES) >= 0.99


@pytest.mark.parametrize("kind", STATIC)
@pytest.mark.parametrize("exporter", ["new", "old"])
def test_quantize_static(put, ask, mlp, tmp_path, exporter, kind):
    path = tmp_path / "q.onnx"
    source = export(mlp, TWO_IMAGES, tmp_path / "m.onnx", exporter)
    quantization.quantize_static(source, path, Samples(IMAGES), **STATIC[kind])
    assert_has_codes(put(path).ok(201).json(), 4)
    assert agreement(ask, path, IMAGES) >= 0.99


def test_a_quantized_tower(put, ask, rng, tmp_path):
    source, ids = export_tower(rng, tmp_path / "m.onnx", "old")
    path = tmp_path / "q.onnx"
    quantization.quantize_dynamic(source, path)
    assert_has_codes(put(path).ok(201).json(), 4)
    np.testing.assert_allclose(ask(ids), run_reference(path, ids)[0], rtol=0, atol=0.05)


# ---- scikit-learn ----

PREPARATIONS = {
    "standard": lambda: [SimpleImputer(), preprocessing.StandardScaler(), PCA(6)],
    "min_max": lambda: [SimpleImputer(strategy="median"), preprocessing.MinMaxScaler()],
    "robust": lambda: [SimpleImputer(), preprocessing.RobustScaler(), PCA(6, whiten=True)],
    "normal": lambda: [
        SimpleImputer(),
        preprocessing.MaxAbsScaler(),
        TruncatedSVD(6),
        preprocessing.Normalizer(),
    ],
    "columns": lambda: [
        ColumnTransformer(
            [
                ("a", make_pipeline(SimpleImputer(), preprocessing.StandardScaler()), [0, 5, 2]),
                ("b", make_pipeline(SimpleImputer(), preprocessing.MinMaxScaler()), [1, 3, 4, 9]),
            ]
        ),
    ],
}
CLASSIFIERS = {
    "logistic": linear_model.LogisticRegression,
    "ridge": linear_model.RidgeClassifier,
    "mlp": lambda: MLPClassifier((16, 8), max_iter=40, random_state=0),
    "sgd": lambda: linear_model.SGDClassifier("log_loss", alpha=0.01, random_state=0),
}


def table(classes):
    """Features in different units, some of them missing."""
    x, y = make_classification(600, 10, n_informative=6, n_classes=classes, random_state=0)
    x = np.float32((x + 3) * 4.0 ** np.arange(-3, 7))
    x[np.random.default_rng(0).random(x.shape) < 0.05] = np.nan
    return x, y


def saved(pipeline, x, path, **options):
    onnx.save(to_onnx(pipeline, x[:1], **options), path)
    return path


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("classifier", CLASSIFIERS)
@pytest.mark.parametrize("preparation", PREPARATIONS)
def test_classifier(client, model_name, put, ask, tmp_path, preparation, classifier, classes):
    x, y = table(classes)
    names = np.array(["north", "east", "süd", "west"])[y] if preparation == "standard" else y * 5
    pipeline = make_pipeline(*PREPARATIONS[preparation](), CLASSIFIERS[classifier]()).fit(x, names)
    path = saved(pipeline, x, tmp_path / "m.onnx")
    description = put(path).ok(201).json()
    assert description["labels"] == [str(name) for name in pipeline.classes_]
    assert [port["name"] for port in description["outputs"]] == ["output"]
    reply = client.post(f"/v1/models/{model_name}/infer", x, top_k=1).json()
    expected = run_reference(path, {"X": x})[0].ravel().astype(str)
    assert np.mean(np.ravel(reply["labels"]) == expected) >= 0.99

    put(path, precision="float32").ok()
    for rows in BATCHES:
        scores = run_reference(path, {"X": x[:rows]})[1]
        if isinstance(scores, list):
            scores = np.array([[row[name] for name in pipeline.classes_] for row in scores])
        if scores.shape[1] == 1:
            scores = np.hstack([-scores, scores])
        np.testing.assert_allclose(ask({"X": x[:rows]}), scores, rtol=0, atol=1e-4)


@pytest.mark.parametrize("targets", [1, 3])
@pytest.mark.parametrize("regressor", [linear_model.Ridge, MLPRegressor])
def test_regressor(put, ask, tmp_path, regressor, targets):
    x, y = table(4)
    wanted = np.stack([y, -y, y % 2], 1)[:, :targets].squeeze()
    pipeline = make_pipeline(*PREPARATIONS["standard"](), regressor()).fit(x, wanted)
    path = saved(pipeline, x, tmp_path / "m.onnx")
    put(path).ok(201)
    assert_matches_at_each_batch(ask, path, {"X": x})


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("classifier", ["logistic", "mlp"])
def test_without_zipmap(put, ask, tmp_path, classifier, dtype):
    x, y = PIXELS[:300].astype(dtype), DIGITS.target[:300]
    pipeline = make_pipeline(preprocessing.StandardScaler(), CLASSIFIERS[classifier]()).fit(x, y)
    put(saved(pipeline, x, tmp_path / "m.onnx", options={"zipmap": False})).ok(201)
    np.testing.assert_allclose(ask({"X": x}), pipeline.predict_proba(x), rtol=0, atol=1e-4)


def test_a_forest_is_refused(put, tmp_path):
    forest = RandomForestClassifier(3).fit(PIXELS, DIGITS.target)
    reply = put(saved(forest, PIXELS, tmp_path / "m.onnx"))
    reply.error(400, "unsupported_format", "trees", "TreeEnsembleClassifier")
