"""Sends the demonstration's calls through the gateway, and checks them against direct answers."""

import json
import random
import shlex
import time
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import product

import grpc
from google.protobuf.json_format import MessageToDict

from infercache.demo.server import INPUT, MODEL, SERVICE
from infercache.protocol.kserve.tensors import pack_elements
from infercache_protos import inference

DIRECT = "direct"
_CALLS = 1000
_TIMEOUT = 30.0
_QUERIES = [
    f"{intent} {thing}"
    for intent, thing in product(
        ["buy", "repair", "rent", "clean", "compare", "recycle", "insure", "sell"],
        ["bicycle", "laptop", "piano", "kayak", "camera", "tent", "sofa", "drone", "oven", "van"],
    )
]


@dataclass
class Measured:
    """What the calls took, and how many replies differed from the direct ones."""

    seconds: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    """Each call's latency, under DIRECT or the gateway's infercache-status."""
    calls: int = 0
    wrong: int = 0


async def send_traffic(server_address: str, gateway_address: str) -> Measured:
    """Sends a skewed mix of queries through the gateway, and each new query directly too."""
    measured = Measured()
    expected: dict[str, inference.ModelInferResponse] = {}
    # As in a search log, the query of rank n comes 1/n as often as the most popular.
    popularity = [1 / rank for rank in range(1, len(_QUERIES) + 1)]
    async with _channel(server_address) as server, _channel(gateway_address) as gateway:
        for query in random.Random(0).choices(_QUERIES, popularity, k=_CALLS):
            # Each direct call is timed beside its miss, so a busy machine slows both alike.
            if query not in expected:
                expected[query], _, seconds = await _infer(server, query, "")
                measured.seconds[DIRECT].append(seconds)
            measured.calls += 1
            expected[query].id = f"call-{measured.calls}"
            reply, status, seconds = await _infer(gateway, query, expected[query].id)
            measured.seconds[status].append(seconds)
            measured.wrong += reply != expected[query]
    return measured


def grpcurl_line(gateway_address: str) -> str:
    """Returns a grpcurl command that calls the model through the gateway."""
    request = _request("")
    request.inputs[0].contents.bytes_contents.append(b"hello")
    data = json.dumps(MessageToDict(request, preserving_proto_field_name=True))
    return shlex.join(
        ["grpcurl", "-plaintext", "-v", "-d", data, gateway_address, f"{SERVICE}/ModelInfer"]
    )


def curl_line(rest_address: str) -> str:
    """Returns a curl command that calls the model through the gateway."""
    tensor = {"name": INPUT, "datatype": "BYTES", "shape": [1], "data": ["hello"]}
    url = f"http://{rest_address}/v2/models/{MODEL}/infer"
    return shlex.join(["curl", "-i", url, "-d", json.dumps({"inputs": [tensor]})])


def _channel(address: str) -> grpc.aio.Channel:
    return grpc.aio.insecure_channel(address, options=[("grpc.enable_http_proxy", 0)])


def _request(request_id: str) -> inference.ModelInferRequest:
    request = inference.ModelInferRequest(model_name=MODEL, id=request_id)
    request.inputs.add(name=INPUT, datatype="BYTES", shape=[1])
    return request


async def _infer(
    channel: grpc.aio.Channel, query: str, request_id: str
) -> tuple[inference.ModelInferResponse, str, float]:
    """Makes one call. Returns the reply, its infercache-status, and the seconds it took."""
    request = _request(request_id)
    request.raw_input_contents.append(pack_elements([query.encode()]))
    method = channel.unary_unary(
        f"/{SERVICE}/ModelInfer",
        request_serializer=inference.ModelInferRequest.SerializeToString,
        response_deserializer=inference.ModelInferResponse.FromString,
    )
    started = time.perf_counter()
    call = method(request, timeout=_TIMEOUT)
    reply = await call
    seconds = time.perf_counter() - started
    return reply, str((await call.trailing_metadata()).get("infercache-status")), seconds
