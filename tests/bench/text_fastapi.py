"""OpenAI's embeddings route in FastAPI, the quick way: an async handler, and no validation."""

import base64
import os
from pathlib import Path

import orjson
from fastapi import FastAPI, Request, Response
from tokenizers import Tokenizer

from harness import pin_with_runtime
from text_onnx import Encoder

pin_with_runtime(int(os.environ["PEER_CPU"]), bool(os.environ["HOLDS_TO_VNNI"]))
encoder = Encoder(Path(os.environ["MODEL_FILE"]))
tokenizer = Tokenizer.from_file(os.environ["TOKENIZER_FILE"])
tokenizer.no_padding()
tokenizer.enable_truncation(256)
app = FastAPI()


async def embeddings(request: Request) -> Response:
    texts = orjson.loads(await request.body())["input"]
    vectors = (encoder.embed(tokenizer.encode(text).ids) for text in texts)
    data = [
        {"object": "embedding", "index": i, "embedding": base64.b64encode(vector.data).decode()}
        for i, vector in enumerate(vectors)
    ]
    return Response(orjson.dumps({"object": "list", "data": data}), media_type="application/json")


app.post("/v1/embeddings")(embeddings)
