"""Trains a small PyTorch network, uploads its ONNX export, and asks q8d for labels.

pip install torch onnxscript requests
"""

import os

import requests
import torch

MODEL = os.environ.get("Q8D_URL", "http://localhost:8000") + "/v1/models/example-pytorch"
LABELS = ["inside", "ring", "outside"]


def make_points(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Points of a plane, classed by their distance from its origin."""
    points = torch.randn(count, 2)
    return points, torch.bucketize(points.norm(dim=1), torch.tensor([0.9, 1.5]))


def main() -> None:
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(2, 32), torch.nn.ReLU(), torch.nn.Linear(32, 3))
    optimizer = torch.optim.Adam(network.parameters(), lr=0.03)
    points, classes = make_points(2000)
    for _ in range(300):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(network(points), classes).backward()
        optimizer.step()

    # The file records the whole network, so q8d needs only the names of its classes.
    exported = torch.onnx.export(
        network.eval(), (points[:2],), dynamic_shapes=({0: "batch"},), verbose=False
    )
    assert exported
    file = exported.model_proto.SerializeToString()  # or save it, and use curl -T
    reply = requests.put(MODEL, file, params={"labels": ",".join(LABELS)})
    assert reply.ok, reply.text

    points, classes = make_points(1000)
    reply = requests.post(f"{MODEL}/infer", json={"input": points.tolist(), "top_k": 1})
    assert reply.ok, reply.text
    answers = torch.tensor([LABELS.index(best) for (best,) in reply.json()["labels"]])
    print(f"Accuracy: {(answers == classes).float().mean():.1%}")
    print(f"Agreement with PyTorch: {(answers == network(points).argmax(1)).float().mean():.1%}")


if __name__ == "__main__":
    main()
