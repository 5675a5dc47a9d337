"""The files of all-MiniLM-L6-v2, and the servers that run them."""

import base64
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download, snapshot_download

import wrk
from connection import Connection
from harness import Array
from processes import Server, free_port, running
from text_gguf import write_gguf

MODEL = "all-MiniLM-L6-v2"
ROUTE = "/v1/embeddings"
Start = Callable[[], AbstractContextManager[Server]]


def fetch_folder() -> Path:
    files = ["*.json", "model.safetensors"]
    return Path(snapshot_download(f"sentence-transformers/{MODEL}", allow_patterns=files))


def fetch_onnx(name: str) -> Path:
    return Path(hf_hub_download(f"Xenova/{MODEL}", f"onnx/{name}.onnx"))


def body_for(texts: list[str]) -> bytes:
    """What OpenAI's client sends."""
    return json.dumps({"model": MODEL, "input": texts, "encoding_format": "base64"}).encode()


def vectors_of(reply: bytes) -> Array:
    encoded = (item["embedding"] for item in json.loads(reply)["data"])
    return np.array([np.frombuffer(base64.b64decode(text), np.float32) for text in encoded])


def embed_once(server: Server, texts: list[str]) -> Array:
    with closing(Connection(server, ROUTE)) as connection:
        return vectors_of(connection.post(body_for(texts)))


@dataclass(frozen=True)
class Setup:
    folder: Path
    int8_file: Path
    scratch: Path
    cpu: int
    isa: str | None
    holds_to_vnni: bool

    def servers(self) -> dict[str, Start]:
        """Converts the model for each server that is installed, and returns what starts them."""
        file = self.scratch / "model.safetensors"
        subprocess.run(
            [self._binary(), "convert", self.folder, "-o", file], check=True, capture_output=True
        )
        starts: dict[str, Start] = {"q8d": self._q8d, "FastAPI": self._fastapi}
        if shutil.which("llama-server"):
            write_gguf(self.folder, self.scratch / "model.gguf")
            starts["llama.cpp"] = self._llama
        else:
            print("There is no llama-server on the PATH, so llama.cpp is left out.")
        return starts

    @staticmethod
    def _binary() -> Path:
        return Path(os.environ["Q8D_BINARY"]).resolve()

    def _q8d(self) -> AbstractContextManager[Server]:
        port = free_port()
        flags = [f"--port={port}", f"--models={MODEL}={self.scratch / 'model.safetensors'}"]
        flags += [f"--isa={self.isa}"] if self.isa else []
        command = wrk.pinned(self.cpu, [self._binary(), "serve", *flags])
        return running(command, port, "/v2/health/ready", {})

    def _fastapi(self) -> AbstractContextManager[Server]:
        """It starts on every CPU and then pins itself; see pin_with_runtime()."""
        port = free_port()
        flags = [f"--port={port}", "--loop=uvloop", "--http=httptools", "--no-access-log"]
        every_cpu = ["taskset", "-c", f"0-{(os.cpu_count() or 1) - 1}"]
        settings = {
            "MODEL_FILE": str(self.int8_file),
            "TOKENIZER_FILE": str(self.folder / "tokenizer.json"),
            "PEER_CPU": str(self.cpu),
            "HOLDS_TO_VNNI": "yes" if self.holds_to_vnni else "",
        }
        command = [*every_cpu, sys.executable, "-m", "uvicorn", "text_fastapi:app", *flags]
        return running(command, port, "/docs", settings)

    def _llama(self) -> AbstractContextManager[Server]:
        port = free_port()
        flags = f"--port {port} --embeddings --threads 1 --cache-ram 0 --log-disable".split()
        command = ["llama-server", "--model", str(self.scratch / "model.gguf"), *flags]
        return running(wrk.pinned(self.cpu, command), port, "/health", {})
