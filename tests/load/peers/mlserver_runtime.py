"""MODEL_FILE as a custom runtime of MLServer."""

from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceRequest, InferenceResponse

from onnx_layer import Layer


class Runtime(MLModel):  # type: ignore[misc, unused-ignore]
    async def load(self) -> bool:
        self.layer = Layer()
        return True

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        output = self.layer.run(NumpyCodec.decode_input(payload.inputs[0]))
        return InferenceResponse(
            model_name=self.name, outputs=[NumpyCodec.encode_output("output", output)]
        )
