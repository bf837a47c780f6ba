"""Serves KServe's own gRPC servicer and REST application: `ModelServer` would bind every address.

It runs in KServe's environment, as `kserve_server.py GRPC_ADDRESS REST_ADDRESS REPOSITORY`.
"""

import asyncio
import json
import sys
from pathlib import Path

import grpc
import numpy as np
import uvicorn
from fastapi import FastAPI
from kserve import InferOutput, InferResponse, Model, ModelRepository
from kserve.protocol.dataplane import DataPlane
from kserve.protocol.grpc.grpc_predict_v2_pb2_grpc import add_GRPCInferenceServiceServicer_to_server
from kserve.protocol.grpc.interceptors import ExceptionToStatusInterceptor
from kserve.protocol.grpc.servicer import InferenceServicer
from kserve.protocol.model_repository_extension import ModelRepositoryExtension
from kserve.protocol.rest.server import RESTServer
from kserve.utils.numpy_codec import from_np_dtype
from kserve.utils.utils import generate_uuid


class Scale(Model):
    """`y` is the first input times the weight. `seen` is all else that the caller sent."""

    def __init__(self, name, weight):
        super().__init__(name)
        self.weight, self.ready = weight, True

    async def predict(self, payload, headers=None):
        seen = [headers.get("authorization"), headers.get("x-tenant"), plain(payload.parameters)]
        seen += [[i.name, i.as_numpy().tolist(), plain(i.parameters)] for i in payload.inputs]
        arrays = {
            "y": payload.inputs[0].as_numpy() * self.weight,
            "seen": np.array([json.dumps(seen, sort_keys=True).encode()], dtype=object),
        }
        outputs = []
        for name in [output.name for output in payload.request_outputs or ()] or arrays:
            output = InferOutput(name, list(arrays[name].shape), from_np_dtype(arrays[name].dtype))
            output.set_data_from_numpy(arrays[name], binary_data=payload.use_binary_outputs)
            outputs.append(output)
        return InferResponse(payload.id or generate_uuid(), self.name, outputs)


class Total(Model):
    """Reads its request as KServe's own examples do, which works only over REST."""

    def __init__(self, name):
        super().__init__(name)
        self.ready = True

    async def predict(self, payload, headers=None):
        values = list(payload.inputs[0].data or ())
        total = sum(values)
        if (payload.parameters or {}).get("normalize"):
            values = [value / total for value in values]
        outputs = [
            InferOutput("total", [1], "FP64", [total]),
            InferOutput("values", [len(values)], "FP64", values),
        ]
        return InferResponse(payload.id or generate_uuid(), self.name, outputs)


def plain(parameters):
    return {name: str(value) for name, value in (parameters or {}).items()}


class Repository(ModelRepository):
    def load(self, name):
        self.update(Scale(name, int(Path(self.models_dir, name, "weight").read_text())))
        return True

    load_model = load


async def serve(address, rest_address, folder):
    repository = Repository(folder)
    repository.load_models()
    repository.update(Total("kserve-total"))
    planes = DataPlane(repository), ModelRepositoryExtension(repository)
    server = grpc.aio.server(interceptors=[ExceptionToStatusInterceptor()])
    add_GRPCInferenceServiceServicer_to_server(InferenceServicer(*planes), server)
    server.add_insecure_port(address)
    await server.start()
    app, rest = FastAPI(), RESTServer("unused:app", *planes, http_port=0)
    rest._register_endpoints(app)
    rest._add_exception_handlers(app)
    host, port = rest_address.split(":")
    await uvicorn.Server(uvicorn.Config(app, host, int(port), log_level="warning")).serve()


if __name__ == "__main__":
    asyncio.run(serve(*sys.argv[1:]))
