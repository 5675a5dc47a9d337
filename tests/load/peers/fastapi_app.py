"""MODEL_FILE behind FastAPI. The handlers are async, which spares each request a thread hop."""

import numpy as np
import orjson
from fastapi import FastAPI, Request, Response
from pydantic import BaseModel

from onnx_layer import Layer

app = FastAPI()
layer = Layer()


class Input(BaseModel):  # type: ignore[misc, unused-ignore]
    input: list[list[float]]


class Output(BaseModel):  # type: ignore[misc, unused-ignore]
    output: list[list[float]]


async def binary(request: Request) -> Response:
    rows = np.frombuffer(await request.body(), np.float32).reshape(-1, layer.width)
    return Response(layer.run(rows).tobytes(), media_type="application/octet-stream")


async def json_by_orjson(request: Request) -> Response:
    """The quick way, which gives up FastAPI's validation."""
    rows = np.array(orjson.loads(await request.body())["input"], np.float32)
    reply = orjson.dumps({"output": layer.run(rows)}, option=orjson.OPT_SERIALIZE_NUMPY)
    return Response(reply, media_type="application/json")


async def json_by_pydantic(body: Input) -> Output:
    """The way of FastAPI's manual."""
    return Output(output=layer.run(np.array(body.input, np.float32)).tolist())


app.post("/binary")(binary)
app.post("/orjson")(json_by_orjson)
app.post("/pydantic")(json_by_pydantic)
