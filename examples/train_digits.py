"""Trains the example model: a two-layer classifier of 8 x 8 handwritten digits.

    pip install scikit-learn safetensors
    python examples/train_digits.py

The data is "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (1998), from
the UCI Machine Learning Repository under CC BY 4.0: the 1797 images that scikit-learn ships.
digit.json and digits_held_out.npz hold images of that set which the model was not trained on.
"""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

HERE = Path(__file__).parent
DARKEST = 16  # pixels run from 0 to this
LABELS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
STEPS = [
    {"op": "linear", "weight": "fc1.weight", "bias": "fc1.bias", "activation": "relu"},
    {"op": "linear", "weight": "fc2.weight", "bias": "fc2.bias"},
    {"op": "softmax"},
]


def main() -> None:
    images, digits = load_digits(return_X_y=True)
    train_images, held_images, train_digits, held_digits = train_test_split(
        images, digits, test_size=0.3, stratify=digits, random_state=0
    )
    network = MLPClassifier(hidden_layer_sizes=[64], alpha=0.01, max_iter=1000, random_state=0)
    network.fit(train_images / DARKEST, train_digits)

    # q8d takes weights as [out, in]. The first layer absorbs the division, to take raw pixels.
    tensors = {
        "fc1.weight": network.coefs_[0].T / DARKEST,
        "fc1.bias": network.intercepts_[0],
        "fc2.weight": network.coefs_[1].T,
        "fc2.bias": network.intercepts_[1],
    }
    save_file(
        {name: np.ascontiguousarray(tensor, np.float32) for name, tensor in tensors.items()},
        HERE / "models/digits.safetensors",
        metadata={"steps": json.dumps(STEPS), "labels": json.dumps(LABELS)},
    )

    pixels = held_images.astype(np.uint8)
    np.savez_compressed(
        HERE / "digits_held_out.npz", images=pixels, digits=held_digits.astype(np.uint8)
    )
    lines = (", ".join(f"{pixel:2}" for pixel in line) for line in pixels[0].reshape(8, 8))
    (HERE / "digit.json").write_text('{"input": [[\n  ' + ",\n  ".join(lines) + "\n]]}\n")

    accuracy = network.score(held_images / DARKEST, held_digits)
    print(f"Held-out accuracy {accuracy:.2%}; digit.json is a {LABELS[held_digits[0]]}.")


if __name__ == "__main__":
    main()
