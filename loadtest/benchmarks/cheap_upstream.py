"""An upstream that costs next to nothing, so that a benchmark measures what stands before it.

It serves one model, discards each request and sends one fixed reply.
Usage: python -m loadtest.cheap_upstream HOST:PORT MODEL
"""

import asyncio
import sys

import ngh2
import uvloop

from infercache_protos import inference
from loadtest.benchmarks.http2 import Http2Protocol
from loadtest.payloads import REPLY_FLOATS, grpc_frame

_HEADERS = [(b":status", b"200"), (b"content-type", b"application/grpc")]
_OK = [(b"grpc-status", b"0")]
_UNIMPLEMENTED = [*_HEADERS, (b"grpc-status", b"12")]


def replies_for(model):
    """Framed replies by path: the standard RPCs, and the index that lists the model."""
    output = {"name": "output", "datatype": "FP32", "shape": [REPLY_FLOATS]}
    fields = {
        "ServerLive": {"live": True},
        "ServerReady": {"ready": True},
        "ModelReady": {"ready": True},
        "ServerMetadata": {"name": "cheap-upstream"},
        "ModelMetadata": {"name": model, "versions": ["1"], "outputs": [output]},
        "RepositoryIndex": {"models": [{"name": model, "version": "1", "state": "READY"}]},
        "ModelInfer": {
            "model_name": model,
            "model_version": "1",
            "outputs": [output],
            "raw_output_contents": [bytes(4 * REPLY_FLOATS)],
        },
    }
    return {
        f"/inference.GRPCInferenceService/{method}".encode(): grpc_frame(
            getattr(inference, f"{method}Response")(**values).SerializeToString()
        )
        for method, values in fields.items()
    }


class _Responder(Http2Protocol):
    def __init__(self, replies):
        super().__init__(ngh2.Role.SERVER)
        self._replies = replies
        self._paths = {}

    def handle(self, event):
        kind = type(event)
        if kind is ngh2.RequestReceived:
            self._paths[event.stream_id] = dict(event.headers)[b":path"]
        elif kind is ngh2.DataReceived and event.end_stream:
            self._answer(event.stream_id, self._replies.get(self._paths[event.stream_id]))
        elif kind is ngh2.StreamClosed:
            self._paths.pop(event.stream_id, None)

    def _answer(self, stream, reply):
        if reply is None:
            self.http2.send_response(stream, _UNIMPLEMENTED, end_stream=True)
        else:
            self.http2.send_response(stream, _HEADERS)
            self.http2.send_data(stream, reply)
            self.http2.send_trailers(stream, _OK)


async def serve(address, model):
    host, _, port = address.rpartition(":")
    replies = replies_for(model)
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: _Responder(replies), host, int(port))
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(*sys.argv[1:]))
