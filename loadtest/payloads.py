"""The requests that the benchmarks send, and the Triton models that answer them."""

import struct
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from infercache_protos import inference
from loadtest.testbed.triton import Model

MODEL_INFER = "/inference.GRPCInferenceService/ModelInfer"
CONNECTIONS = 4
REPLY_FLOATS = 4
ID = "00000000"
"""The benchmarks' load writes each call's own id over it."""
KEY_BYTES = 8
"""How many bytes of a tensor that load overwrites, to make one input differ from the next."""

_MODEL_SOURCE = f"""
import numpy as np
import triton_python_backend_utils as triton


class TritonPythonModel:
    def execute(self, requests):
        return [self.answer(request) for request in requests]

    def answer(self, request):
        values = triton.get_input_tensor_by_name(request, "input").as_numpy().ravel()
        if values.dtype == object:
            values = np.frombuffer(values[0], np.uint8)
        means = [part.mean() for part in np.array_split(values, {REPLY_FLOATS})]
        return triton.InferenceResponse([triton.Tensor("output", np.array(means, np.float32))])
"""


def grpc_frame(message):
    return struct.pack(">BI", 0, len(message)) + message


@dataclass(frozen=True)
class Payload:
    name: str
    """Also the name of its model."""
    datatype: str
    shape: tuple[int, ...]
    size: str
    """Of its tensor, for tables."""
    inputs: int = 1000
    """How many different tensors a benchmark of hits goes round."""
    streams: int = 4
    """Calls in flight on each connection."""

    def floats(self):
        return np.random.default_rng(0).random(self.shape, np.float32)

    @cached_property
    def frame(self):
        """The request as gRPC frames it. It ends with the tensor's bytes."""
        if self.datatype == "BYTES":
            text = b"how long does a transfer from my other bank take to show up?"
            contents = struct.pack("<I", len(text)) + text
        else:
            contents = self.floats().tobytes()
        request = inference.ModelInferRequest(
            model_name=self.name, id=ID, raw_input_contents=[contents]
        )
        request.inputs.add(name="input", datatype=self.datatype, shape=self.shape)
        return grpc_frame(request.SerializeToString())

    @property
    def label(self):
        return f"{self.name}, {self.size}"

    @property
    def key_offsets(self):
        return [len(self.frame) - KEY_BYTES]

    def triton_model(self):
        data_type = "TYPE_STRING" if self.datatype == "BYTES" else f"TYPE_{self.datatype}"
        config = f"""
            input {{ name: "input" data_type: {data_type} dims: {list(self.shape)} }}
            output {{ name: "output" data_type: TYPE_FP32 dims: [{REPLY_FLOATS}] }}
            response_cache {{ enable: true }}
        """
        return Model(self.name, config, _MODEL_SOURCE)


PAYLOADS = {
    payload.name: payload
    for payload in (
        Payload("string", "BYTES", (1,), "64 B"),
        Payload("embedding", "FP32", (768,), "3 KB"),
        Payload("image", "FP32", (3, 224, 224), "602 KB", inputs=100),
        Payload("large-image", "FP32", (3, 1000, 1000), "12 MB", inputs=10, streams=1),
    )
}
FEATURES = Payload("features", "FP32", (16,), "64 B")
"""The smallest request of the HTTP benchmark, where parsing numbers is the point."""
