"""Trains a scikit-learn classifier on features in different units, and serves its ONNX export.

    pip install scikit-learn skl2onnx requests

The data is "Breast Cancer Wisconsin (Diagnostic)" by W. Wolberg, O. Mangasarian, N. Street and
W. Street (1993), from the UCI Machine Learning Repository under CC BY 4.0; scikit-learn ships it.
"""

import os

import numpy as np
import requests
from skl2onnx import to_onnx
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

MODEL = os.environ.get("Q8D_URL", "http://localhost:8000") + "/v1/models/example-sklearn"


def main() -> None:
    data = load_breast_cancer()
    names = data.target_names[data.target]
    train, test, train_names, test_names = train_test_split(data.data, names, random_state=0)
    pipeline = make_pipeline(StandardScaler(), LogisticRegression()).fit(train, train_names)

    # The file has the scaler and the names of the classes, so clients send raw features and get
    # labels. The one row tells the exporter the input's type and width; it names that input "X".
    exported = to_onnx(pipeline, train[:1].astype(np.float32))
    reply = requests.put(MODEL, exported.SerializeToString())
    assert reply.ok, reply.text

    reply = requests.post(f"{MODEL}/infer", json={"X": test.tolist(), "top_k": 1})
    assert reply.ok, reply.text
    answers = np.ravel(reply.json()["labels"])
    expected = pipeline.predict(test)
    print(f"Accuracy: {np.mean(answers == test_names):.1%}")
    print(f"Agreement with scikit-learn: {np.mean(answers == expected):.1%}")


if __name__ == "__main__":
    main()
