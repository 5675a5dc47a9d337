"""Trains a scikit-learn classifier on features in different units, and serves it with its scaler.

    pip install scikit-learn requests

The data is "Breast Cancer Wisconsin (Diagnostic)" by W. Wolberg, O. Mangasarian, N. Street and
W. Street (1993), from the UCI Machine Learning Repository under CC BY 4.0; scikit-learn ships it.
"""

import os

import numpy as np
import requests
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

MODEL = os.environ.get("Q8D_URL", "http://localhost:8000") + "/v1/models/example-sklearn"


def main() -> None:
    data = load_breast_cancer()
    names = data.target_names[data.target]
    train, test, train_names, test_names = train_test_split(data.data, names, random_state=0)
    scaler = StandardScaler().fit(train)
    classifier = LogisticRegression().fit(scaler.transform(train), train_names)

    # The scaler is a step, so that clients send raw features. A model this small belongs in
    # float32, which gives scikit-learn's probabilities whatever the features' units are.
    model = {
        "tensors": {
            "scaler.mean": scaler.mean_.tolist(),
            "scaler.std": scaler.scale_.tolist(),
            "coef_": classifier.coef_.tolist(),  # one row for two classes; q8d adds the other
            "intercept_": classifier.intercept_.tolist(),
        },
        "layers": "standardize:scaler,linear,softmax",
        "labels": classifier.classes_.tolist(),
        "precision": "float32",
    }
    reply = requests.put(MODEL, json=model)
    assert reply.ok, reply.text

    reply = requests.post(f"{MODEL}/infer", json={"input": test.tolist(), "top_k": 1})
    assert reply.ok, reply.text
    answers = np.ravel(reply.json()["labels"])
    expected = classifier.predict(scaler.transform(test))
    print(f"Accuracy: {np.mean(answers == test_names):.1%}")
    print(f"Agreement with scikit-learn: {np.mean(answers == expected):.1%}")


if __name__ == "__main__":
    main()
