"""The model that MLServer serves to the tests. It runs in MLServer's environment."""

import json
from pathlib import Path

from mlserver import MLModel
from mlserver.codecs import NumpyCodec, StringCodec
from mlserver.types import InferenceResponse


class Scale(MLModel):
    """`y` is the first input times the weight. `seen` is all else that the caller sent."""

    async def load(self):
        self.weight = int(Path(self.settings.parameters.uri, "weight").read_text())
        return True

    async def predict(self, payload):
        parameters = payload.parameters.model_dump()
        headers = parameters.pop("headers")
        seen = [headers.get("authorization"), headers.get("x-tenant"), parameters]
        seen += [repr(tensor) for tensor in payload.inputs]
        x = NumpyCodec.decode_input(payload.inputs[0])
        outputs = {
            "y": NumpyCodec.encode_output("y", x * self.weight),
            "seen": StringCodec.encode_output("seen", [json.dumps(seen, sort_keys=True)]),
        }
        names = [output.name for output in payload.outputs or ()] or outputs
        return InferenceResponse(
            model_name=self.name,
            model_version=self.version,
            outputs=[outputs[name] for name in names],
        )

    async def predict_stream(self, payloads):
        async for payload in payloads:
            yield await self.predict(payload)
