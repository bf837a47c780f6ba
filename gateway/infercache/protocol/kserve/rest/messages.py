"""Translates the REST protocol's other routes: metadata, readiness and the model repository.

Each `*_request` gives a serialised gRPC request, and each `write_*` takes a serialised reply and
gives an HTTP body. Both raise UntranslatableError. Loads and unloads have empty replies.
"""

import base64
from typing import Any, Final

import orjson
from google.protobuf.message import DecodeError

from infercache.protocol.kserve.rest.dialect import Dialect, UntranslatableError
from infercache.protocol.kserve.rest.document import expect, read_object, shown, text_of
from infercache.protocol.kserve.rest.infer_reply import parameters_of
from infercache.protocol.kserve.scan import delimited
from infercache_protos import inference

_NAME_TAG: Final = 1 << 3 | 2


def model_request(model: str, version: str) -> bytes:
    """Builds the request for ModelMetadata or ModelReady, which have the same fields."""
    return inference.ModelMetadataRequest(
        name=text_of(model, "the model's name"), version=text_of(version, "the model's version")
    ).SerializeToString()


def index_request(body: bytes) -> bytes:
    """Builds the request for RepositoryIndex."""
    ready = expect(_members(body).get("ready", False), bool, "ready")
    return inference.RepositoryIndexRequest(ready=ready).SerializeToString()


def control_request(body: bytes, model: str, server: str) -> bytes:
    """Builds the request for RepositoryModelLoad or RepositoryModelUnload.

    `server` is the name in ServerMetadata.
    """
    model = text_of(model, "the model's name")
    parameters = expect(_members(body).get("parameters", {}), dict, "parameters")
    if server == "kserve":
        if parameters:
            raise UntranslatableError("parameters cannot reach this server over gRPC")
        return delimited(_NAME_TAG, model.encode())
    request = inference.RepositoryModelLoadRequest(model_name=model)
    for name, value in parameters.items():
        field = f"parameters[{shown(name)}]"
        parameter = request.parameters[text_of(name, field)]
        if name.startswith("file:"):
            parameter.bytes_param = _from_base64(expect(value, str, field), field)
        elif isinstance(value, bool):
            parameter.bool_param = value
        elif isinstance(value, int) and -(1 << 63) <= value < 1 << 63:
            parameter.int64_param = value
        else:
            parameter.string_param = text_of(value, field)
    return request.SerializeToString()


def _members(body: bytes) -> dict[str, Any]:
    """Parses a body as a JSON object. An empty body is an empty object."""
    return read_object(body) if body else {}


def _from_base64(text: str, field: str) -> bytes:
    try:
        return base64.b64decode(text.replace("\n", ""), validate=True)
    except ValueError:
        raise UntranslatableError(f"{field} is not base64") from None


def is_affirmed(reply: bytes) -> bool:
    """Whether a ServerLive, ServerReady or ModelReady reply says yes."""
    return bool(_parse(inference.ServerReadyResponse, reply).ready)


def write_server_metadata(reply: bytes) -> bytes:
    """Translates a ServerMetadata reply to its JSON body."""
    server = _parse(inference.ServerMetadataResponse, reply)
    return orjson.dumps(
        {"name": server.name, "version": server.version, "extensions": list(server.extensions)}
    )


def write_model_metadata(reply: bytes, dialect: Dialect) -> bytes:
    """Translates a ModelMetadata reply to its JSON body."""
    model = _parse(inference.ModelMetadataResponse, reply)
    return orjson.dumps(
        {
            "name": model.name,
            "versions": list(model.versions),
            "platform": model.platform,
            "inputs": [_describe(tensor, dialect) for tensor in model.inputs],
            "outputs": [_describe(tensor, dialect) for tensor in model.outputs],
        }
    )


def _describe(tensor: Any, dialect: Dialect) -> dict[str, Any]:
    """Returns the JSON object for one input or output in a model's metadata."""
    members = {"name": tensor.name, "datatype": tensor.datatype, "shape": list(tensor.shape)}
    if dialect is Dialect.TRITON:
        return members
    # MLServer adds parameters, such as content_type, in the field where an output has them.
    extended = _parse(inference.ModelInferResponse.InferOutputTensor, tensor.SerializeToString())
    if extended.parameters:
        members["parameters"] = parameters_of(extended)
    return members


def write_index(reply: bytes, dialect: Dialect) -> bytes:
    """Translates a RepositoryIndex reply to its JSON body."""
    models = []
    for model in _parse(inference.RepositoryIndexResponse, reply).models:
        members = {field.name: value for field, value in model.ListFields()}
        if dialect is not Dialect.TRITON:
            members |= {"state": model.state.removeprefix("State."), "reason": model.reason}
        models.append(members)
    return orjson.dumps(models)


def _parse(kind: Any, reply: bytes) -> Any:
    try:
        return kind.FromString(reply)
    except DecodeError:
        raise UntranslatableError(f"the reply is not a {kind.DESCRIPTOR.name}") from None
