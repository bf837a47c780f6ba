"""A thin KServe v2 server before one llama-server. It records what each call made it compute."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

import grpc
import numpy as np
from tritonclient.grpc import model_config_pb2, service_pb2, service_pb2_grpc
from tritonclient.utils import deserialize_bytes_tensor, serialize_byte_tensor

from loadtest.testbed.calls import infer_request
from loadtest.testbed.process import free_address

MODEL = "smollm2"
_WORKERS = 128
"""More than are ever in flight, so that calls queue in the engine and not here."""


class Work(NamedTuple):
    prompt: str
    computed: int
    reused: int


def completion_request(prompt, max_tokens):
    inputs = {"prompt": np.array([prompt], object), "max_tokens": np.array([max_tokens], np.int32)}
    return infer_request(MODEL, inputs)


class _Adapter(service_pb2_grpc.GRPCInferenceServiceServicer):
    def __init__(self, engine, ledger):
        self._engine, self._ledger = engine, ledger

    def ServerMetadata(self, request, context):
        return service_pb2.ServerMetadataResponse(name="llama.cpp")

    def RepositoryIndex(self, request, context):
        model = {"name": MODEL, "version": "1", "state": "READY"}
        return service_pb2.RepositoryIndexResponse(models=[model])

    def ModelConfig(self, request, context):
        inputs = [
            {"name": "prompt", "data_type": model_config_pb2.TYPE_STRING, "dims": [1]},
            {"name": "max_tokens", "data_type": model_config_pb2.TYPE_INT32, "dims": [1]},
        ]
        return service_pb2.ModelConfigResponse(config={"name": MODEL, "input": inputs})

    def ModelInfer(self, request, context):
        names = [tensor.name for tensor in request.inputs]
        raw = dict(zip(names, request.raw_input_contents, strict=True))
        prompt = deserialize_bytes_tensor(raw["prompt"]).item().decode()
        answer = self._engine.complete(prompt, int.from_bytes(raw["max_tokens"], "little"))
        computed = answer["timings"]["prompt_n"]
        self._ledger.append(Work(prompt, computed, answer["tokens_evaluated"] - computed))
        text = serialize_byte_tensor(np.array([answer["content"].encode()], object)).item()
        return service_pb2.ModelInferResponse(
            model_name=MODEL,
            model_version="1",
            id=request.id,
            outputs=[{"name": "text", "datatype": "BYTES", "shape": [1]}],
            raw_output_contents=[text],
        )


@contextmanager
def adapter_for(engine, ledger):
    """Gives its address. Each finished call appends a `Work` to `ledger`."""
    server, address = grpc.server(ThreadPoolExecutor(_WORKERS)), free_address()
    service_pb2_grpc.add_GRPCInferenceServiceServicer_to_server(_Adapter(engine, ledger), server)
    server.add_insecure_port(address)
    server.start()
    try:
        yield address
    finally:
        server.stop(None).wait()
