"""Trains iris.onnx: a scikit-learn pipeline that names an iris from four measurements in cm.

    pip install scikit-learn skl2onnx
    python examples/train_iris.py

The data is "Iris" by R. A. Fisher (1936), from the UCI Machine Learning Repository under
CC BY 4.0; scikit-learn ships it.
"""

from pathlib import Path

from skl2onnx import to_onnx
from skl2onnx.common.data_types import FloatTensorType
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler


def main() -> None:
    iris = load_iris()
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    pipeline.fit(iris.data, iris.target_names[iris.target])
    model = to_onnx(pipeline, name="iris", initial_types=[("input", FloatTensorType([None, 4]))])
    (Path(__file__).parent / "iris.onnx").write_bytes(model.SerializeToString())


if __name__ == "__main__":
    main()
