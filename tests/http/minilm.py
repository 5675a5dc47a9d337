"""A real model. It comes from Hugging Face on the first run, and from a cache afterwards."""

from huggingface_hub import hf_hub_download, try_to_load_from_cache

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def model_file(name):
    cached = try_to_load_from_cache(MODEL, name)
    return cached if isinstance(cached, str) else hf_hub_download(MODEL, name)
