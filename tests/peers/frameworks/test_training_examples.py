"""The examples that train a model, and what those frameworks save."""

import io
import pickle

import pytest
import safetensors.torch
import torch
from sklearn.linear_model import LogisticRegression

from checkpoints import exported
from example_runner import percentages, run_example


@pytest.mark.parametrize("name", ["pytorch_mlp.py", "sklearn_classifier.py"])
def test_example(start_server, name):
    accuracy, agreement = percentages(run_example(name, start_server()))
    assert accuracy >= 95
    assert agreement == 100


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_state_dict_gives_the_model_of_its_float32_copy(client, model_name, dtype):
    layer = torch.nn.Linear(50, 7, dtype=dtype)
    saved = exported(client, model_name, safetensors.torch.save(layer.state_dict()))
    assert saved == exported(client, model_name, safetensors.torch.save(layer.float().state_dict()))


@pytest.mark.parametrize("is_zip", [True, False])
def test_torch_save_gets_advice(client, model_name, is_zip):
    file = io.BytesIO()
    torch.save(torch.nn.Linear(3, 2).state_dict(), file, _use_new_zipfile_serialization=is_zip)
    reply = client.put(f"/v1/models/{model_name}", file.getvalue())
    reply.error(400, "unsupported_format", "PyTorch", "save_file")


def test_pickled_classifier_gets_advice(client, model_name):
    reply = client.put(f"/v1/models/{model_name}", pickle.dumps(LogisticRegression()))
    reply.error(400, "unsupported_format", "pickle", "numpy.savez")
