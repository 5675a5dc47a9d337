"""Real models. They come from Hugging Face on the first run, and from a cache afterwards."""

from contextlib import suppress
from pathlib import Path

from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
FILES = [
    *("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json", "vocab.txt"),
    *("modules.json", "1_Pooling/config.json", "sentence_bert_config.json"),
    "config_sentence_transformers.json",
]


def model_file(name, repository=MODEL):
    cached = try_to_load_from_cache(repository, name)
    return cached if isinstance(cached, str) else hf_hub_download(repository, name)


def published_folder(repository=MODEL) -> Path:
    """The folder in Hugging Face's cache, with all the files that q8d reads."""
    for name in FILES:
        if try_to_load_from_cache(repository, name) is None:
            with suppress(EntryNotFoundError):
                hf_hub_download(repository, name)
    return Path(try_to_load_from_cache(repository, "model.safetensors")).parent
