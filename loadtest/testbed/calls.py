"""Builds ModelInfer requests with tritonclient's messages, and makes calls with them."""

import itertools
from dataclasses import dataclass

import grpc
import numpy as np
from tritonclient.grpc import InferResult, service_pb2, service_pb2_grpc
from tritonclient.utils import np_to_triton_dtype, serialize_byte_tensor

from loadtest.testbed.process import grpc_channel

TIMEOUT = 30

_TYPED_FIELDS = {
    "BOOL": "bool_contents",
    **dict.fromkeys(["INT8", "INT16", "INT32"], "int_contents"),
    "INT64": "int64_contents",
    **dict.fromkeys(["UINT8", "UINT16", "UINT32"], "uint_contents"),
    "UINT64": "uint64_contents",
    # FP16 has no field of its own, so a server must refuse it in this one.
    **dict.fromkeys(["FP16", "FP32"], "fp32_contents"),
    "FP64": "fp64_contents",
    "BYTES": "bytes_contents",
}
_PARAMETER_FIELDS = {
    bool: "bool_param",
    int: "int64_param",
    str: "string_param",
    float: "double_param",
}
_serial = itertools.count(1)


def unseen(length=4):
    """An INT32 vector that no other test has sent, so tests can share a gateway."""
    return np.arange(length, dtype=np.int32) + 1000 * next(_serial)


def set_parameters(target, parameters):
    for key, value in parameters.items():
        setattr(target.parameters[key], _PARAMETER_FIELDS[type(value)], value)


def infer_request(model, inputs, *, typed=False, outputs=(), parameters=None, version="", id=""):
    """`inputs` maps names to numpy arrays, which are sent raw unless `typed`."""
    request = service_pb2.ModelInferRequest(model_name=model, model_version=version, id=id)
    set_parameters(request, parameters or {})
    for name, array in inputs.items():
        datatype = np_to_triton_dtype(array.dtype)
        tensor = request.inputs.add(name=name, datatype=datatype, shape=array.shape)
        if typed:
            getattr(tensor.contents, _TYPED_FIELDS[datatype]).extend(array.ravel().tolist())
        elif datatype == "BYTES":
            request.raw_input_contents.append(serialize_byte_tensor(array).item())
        else:
            request.raw_input_contents.append(array.tobytes())
    for name in outputs:
        request.outputs.add(name=name)
    return request


@dataclass(frozen=True)
class Outcome:
    """How a unary call ended. `reply` is None after an error."""

    reply: object
    code: grpc.StatusCode
    details: str
    trailers: dict

    @classmethod
    def of(cls, future):
        reply = None if future.exception() else future.result()
        trailers = dict(future.trailing_metadata() or ())
        return cls(reply, future.code(), future.details() or "", trailers)

    @property
    def answer(self):
        """All that must be the same with and without the gateway."""
        return self.reply, self.code, self.details

    @property
    def status(self):
        return self.trailers.get("infercache-status")

    @property
    def reason(self):
        return self.trailers.get("infercache-reason")

    def output(self, name):
        assert self.code == grpc.StatusCode.OK, self.details
        return InferResult(self.reply).as_numpy(name)


class Client:
    """One connection to a KServe v2 server. An error is returned as an outcome, not raised."""

    def __init__(self, address):
        self.channel = grpc_channel(address)
        self.stub = service_pb2_grpc.GRPCInferenceServiceStub(self.channel)

    def call(self, method, request, **options):
        return Outcome.of(getattr(self.stub, method).future(request, timeout=TIMEOUT, **options))

    def infer(self, request, **options):
        return self.call("ModelInfer", request, **options)

    def stream(self, requests):
        return list(self.stub.ModelStreamInfer(iter(requests), timeout=TIMEOUT))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.channel.close()
