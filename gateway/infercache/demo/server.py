"""A KServe v2 gRPC server for the demonstration's one model."""

import asyncio
from collections.abc import Awaitable, Callable
from importlib.metadata import version
from itertools import pairwise
from typing import Any

import grpc

from infercache.demo.encoder import DIMENSIONS, Encoder
from infercache.frontends.http.delivery import DEMO_SERVER
from infercache.protocol.kserve.tensors import element_count, element_offsets
from infercache_protos import inference

SERVICE = "inference.GRPCInferenceService"
MODEL = "embed"
VERSION = "1"
INPUT = "text"
OUTPUT = "embedding"
_LARGEST_BATCH = 64

Answer = Callable[[Any], Awaitable[Any]]


class _Refused(Exception):
    """Ends a call with its arguments: a status code and a message."""


class ModelServer:
    """Listens on a free loopback port, and counts how often the model runs."""

    def __init__(self) -> None:
        self.executions = 0
        self._encoder = Encoder()
        self._server = grpc.aio.server()
        about = inference.ServerMetadataResponse(name=DEMO_SERVER, version=version("infercache"))
        listed = {"name": MODEL, "version": VERSION, "state": "READY"}
        answers: dict[str, Answer] = {
            "ServerLive": _always(inference.ServerLiveResponse(live=True)),
            "ServerReady": _always(inference.ServerReadyResponse(ready=True)),
            "ServerMetadata": _always(about),
            "RepositoryIndex": _always(inference.RepositoryIndexResponse(models=[listed])),
            "ModelReady": _model_ready,
            "ModelMetadata": _model_metadata,
            "ModelInfer": self._infer,
        }
        handlers = {name: _handler(name, answer) for name, answer in answers.items()}
        self._server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(SERVICE, handlers)]
        )
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"

    async def start(self) -> None:
        await self._server.start()

    async def stop(self) -> None:
        await self._server.stop(grace=None)

    async def _infer(self, request: inference.ModelInferRequest) -> inference.ModelInferResponse:
        _require_model(request.model_name, request.model_version)
        texts = _texts(request)
        self.executions += 1
        vectors = await asyncio.to_thread(lambda: [self._encoder.encode(text) for text in texts])
        reply = inference.ModelInferResponse(model_name=MODEL, model_version=VERSION, id=request.id)
        output = reply.outputs.add(name=OUTPUT, datatype="FP32", shape=[len(texts), DIMENSIONS])
        if request.raw_input_contents:
            reply.raw_output_contents.append(b"".join(vector.tobytes() for vector in vectors))
        else:
            output.contents.fp32_contents.extend(float(x) for vector in vectors for x in vector)
        return reply


def _handler(name: str, answer: Answer) -> "grpc.RpcMethodHandler[Any, Any]":
    """Wraps an answering function as grpcio's handler for the RPC of this name."""

    async def handle(request: Any, context: "grpc.aio.ServicerContext[Any, Any]") -> Any:
        try:
            return await answer(request)
        except _Refused as refused:
            await context.abort(*refused.args)

    return grpc.unary_unary_rpc_method_handler(
        handle,
        request_deserializer=getattr(inference, f"{name}Request").FromString,
        response_serializer=getattr(inference, f"{name}Response").SerializeToString,
    )


def _always(reply: object) -> Answer:
    """Makes an answering function that gives the same reply to every request."""

    async def answer(_request: object) -> object:
        return reply

    return answer


async def _model_ready(request: inference.ModelReadyRequest) -> inference.ModelReadyResponse:
    return inference.ModelReadyResponse(ready=_is_ours(request.name, request.version))


async def _model_metadata(asked: inference.ModelMetadataRequest) -> inference.ModelMetadataResponse:
    _require_model(asked.name, asked.version)
    reply = inference.ModelMetadataResponse(name=MODEL, versions=[VERSION], platform="numpy")
    reply.inputs.add(name=INPUT, datatype="BYTES", shape=[-1])
    reply.outputs.add(name=OUTPUT, datatype="FP32", shape=[-1, DIMENSIONS])
    return reply


def _is_ours(name: str, model_version: str) -> bool:
    return name == MODEL and model_version in ("", VERSION)


def _require_model(name: str, model_version: str) -> None:
    if not _is_ours(name, model_version):
        raise _Refused(grpc.StatusCode.NOT_FOUND, f"the only model is {MODEL}, version {VERSION}")


def _texts(request: inference.ModelInferRequest) -> list[bytes]:
    """Returns the strings in a request's one input, or refuses a malformed request."""
    if [(tensor.name, tensor.datatype) for tensor in request.inputs] != [(INPUT, "BYTES")]:
        raise _invalid(f"{MODEL} takes one input, {INPUT}, of datatype BYTES")
    if any(output.name != OUTPUT for output in request.outputs):
        raise _invalid(f"{MODEL} has one output, {OUTPUT}")
    tensor = request.inputs[0]
    texts = list(tensor.contents.bytes_contents)
    if request.raw_input_contents:
        if texts or len(request.raw_input_contents) > 1:
            raise _invalid(f"give {INPUT} once: in contents or in raw_input_contents")
        texts = _split_raw(request.raw_input_contents[0], element_count(tensor.shape) or 0)
    if list(tensor.shape) != [len(texts)] or not 0 < len(texts) <= _LARGEST_BATCH:
        raise _invalid(f"{INPUT} must hold n strings and have shape [n], n up to {_LARGEST_BATCH}")
    return texts


def _split_raw(raw: bytes, count: int) -> list[bytes]:
    """Splits a raw BYTES tensor into its `count` strings."""
    if (offsets := element_offsets(raw, count)) is None:
        raise _invalid(f"{INPUT}'s raw contents must be n whole strings, for shape [n]")
    return [raw[start + 4 : end] for start, end in pairwise(offsets)]  # each after its length


def _invalid(message: str) -> _Refused:
    return _Refused(grpc.StatusCode.INVALID_ARGUMENT, message)
