"""Sends ModelInfer messages over REST as tritonclient would, without the gateway's translator."""

import json

import aiohttp
import numpy as np
from grpc import StatusCode
from tritonclient.utils import deserialize_bytes_tensor, triton_to_np_dtype

from infercache_protos import inference
from loadtest.testbed.calls import set_parameters

_LENGTH = "inference-header-content-length"
_OF_HTTP = (_LENGTH, "content-", "connection", "date", "server", "vary")
CODES = {
    200: StatusCode.OK,
    400: StatusCode.INVALID_ARGUMENT,
    401: StatusCode.UNAUTHENTICATED,
    403: StatusCode.PERMISSION_DENIED,
    404: StatusCode.NOT_FOUND,
    429: StatusCode.RESOURCE_EXHAUSTED,
    500: StatusCode.INTERNAL,
    501: StatusCode.UNIMPLEMENTED,
    503: StatusCode.UNAVAILABLE,
    504: StatusCode.DEADLINE_EXCEEDED,
}


def _parameters(owner):
    return {
        name: getattr(value, value.WhichOneof("parameter_choice"))
        for name, value in owner.parameters.items()
    }


def _elements(datatype, raw):
    """None where JSON cannot hold them."""
    if datatype != "BYTES":
        is_plain = datatype not in ("FP16", "BF16")
        return np.frombuffer(raw, triton_to_np_dtype(datatype)).tolist() if is_plain else None
    try:
        return [element.decode() for element in deserialize_bytes_tensor(raw)]
    except UnicodeDecodeError:
        return None


def _body_of(request):
    """The JSON, and what follows it. Outputs are asked for as binary, to get their exact bytes."""
    inputs, binary = [], b""
    for tensor, raw in zip(request.inputs, request.raw_input_contents, strict=True):
        written = {"name": tensor.name, "datatype": tensor.datatype, "shape": list(tensor.shape)}
        inputs.append(written := written | {"parameters": _parameters(tensor)})
        if (elements := _elements(tensor.datatype, raw)) is not None:
            written["data"] = elements
        else:
            written["parameters"]["binary_data_size"] = len(raw)
            binary += raw
    outputs = [
        {"name": output.name, "parameters": _parameters(output) | {"binary_data": True}}
        for output in request.outputs
    ]
    parameters = _parameters(request) | {"binary_data_output": True}
    document = {"parameters": parameters, "inputs": inputs, "outputs": outputs}
    return json.dumps(_named(request.id) | document).encode(), binary


def _named(request_id):
    return {"id": request_id} if request_id else {}


def request_in(path, headers, body):
    """Reads, as a server, the model, `id` and UINT8 inputs of what `RestCalls` sent."""
    name, _, version = (
        path.removeprefix("/v2/models/").removesuffix("/infer").partition("/versions/")
    )
    document = json.loads(body[: int(headers.get(_LENGTH, len(body)))])
    return inference.ModelInferRequest(
        model_name=name,
        model_version=version,
        id=document.get("id"),
        raw_input_contents=[bytes(each["data"]) for each in document["inputs"]],
    )


def json_of_reply(reply):
    """Writes, as a server, the JSON that a reply's binary outputs follow, and its header."""
    outputs = [
        {"name": each.name, "datatype": each.datatype, "shape": list(each.shape)}
        | {"parameters": {"binary_data_size": len(raw)}}
        for each, raw in zip(reply.outputs, reply.raw_output_contents, strict=True)
    ]
    names = {"model_name": reply.model_name, "model_version": reply.model_version}
    text = json.dumps(_named(reply.id) | names | {"outputs": outputs}).encode()
    return text, (_LENGTH, str(len(text)))


def _reply_of(document, binary):
    names = ("model_name", "model_version", "id")
    reply = inference.ModelInferResponse(**{name: document.get(name) for name in names})
    set_parameters(reply, document.get("parameters", {}))
    for output in document["outputs"]:
        parameters = output.pop("parameters")
        size = parameters.pop("binary_data_size")
        set_parameters(reply.outputs.add(**output), parameters)
        reply.raw_output_contents.append(binary[:size])
        binary = binary[size:]
    return reply.SerializeToString()


class RestCalls:
    """As many connections as there are calls. Cancelling a call closes its connection."""

    def __init__(self, address):
        connector = aiohttp.TCPConnector(limit=0)
        self.session = aiohttp.ClientSession(f"http://{address}", connector=connector)

    async def infer(self, request, metadata, timeout=None):
        """The fields of a `Result`, with every header among the trailers."""
        if isinstance(request, bytes):
            request = inference.ModelInferRequest.FromString(request)
        version = f"/versions/{request.model_version}" if request.model_version else ""
        path = f"/v2/models/{request.model_name}{version}/infer"
        text, binary = _body_of(request)
        options = {
            "data": text + binary,
            "headers": [*metadata, *[(_LENGTH, str(len(text)))] * bool(binary)],
            "timeout": aiohttp.ClientTimeout(timeout),
        }
        try:
            async with self.session.post(path, **options) as response:
                body = await response.read()
        except TimeoutError:
            return None, StatusCode.DEADLINE_EXCEEDED, "", {}, {}
        headers = {name.lower(): value for name, value in response.headers.items()}
        end = int(headers.get(_LENGTH, len(body)))
        is_text = response.content_type == "text/plain"
        document = {"error": body.decode()} if is_text else json.loads(body[:end])
        reply = _reply_of(document, body[end:]) if response.ok else None
        trailers = {name: value for name, value in headers.items() if not name.startswith(_OF_HTTP)}
        error = document.get("error", "")
        # Triton refuses a restricted call with 403 on one port, and UNAVAILABLE on the other.
        is_restricted = response.status == 403 and "is restricted" in error
        code = StatusCode.UNAVAILABLE if is_restricted else CODES[response.status]
        return reply, code, error, {}, trailers
