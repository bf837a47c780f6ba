"""Makes the gateway's own calls to one replica, and classifies their failures."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from google.protobuf.message import DecodeError, Message

from infercache.protocol.status import Code, Metadata, Reply
from infercache.transport.methods import INFERENCE_SERVICE, inference_method
from infercache.upstream.calls import Lost
from infercache.upstream.replica import Replica
from infercache_protos import inference

M = TypeVar("M", bound=Message)

TIMEOUT_SECONDS = 3.0
_TRANSIENT = (Code.UNAVAILABLE, Code.RESOURCE_EXHAUSTED)


class UnreachableError(Exception):
    """The replica did not answer. The message says how it failed."""


class RefusedError(Exception):
    """The replica answered, with an error."""

    def __init__(self, reply: Reply) -> None:
        super().__init__(f"{reply.code.name}: {reply.message}")
        self.code = reply.code
        self.is_denied = reply.refuses_the_caller
        self.is_withheld = self.is_denied or reply.code is Code.UNIMPLEMENTED
        """Whether the RPC is denied or unimplemented, which says nothing about the model."""
        self.is_transient = not self.is_denied and reply.code in _TRANSIENT


@dataclass
class Questions:
    """Calls one replica's metadata RPCs, and remembers which ones it lacks or denies."""

    replica: Replica
    _metadata: Callable[[], Metadata]

    def __post_init__(self) -> None:
        self.withheld: dict[str, RefusedError] = {}
        self.server_metadata = b""

    def lacks(self, method: str) -> bool:
        """Whether the server has answered UNIMPLEMENTED for this RPC."""
        return method in self.withheld and not self.withheld[method].is_denied

    async def ask(self, request: Message, reply_type: type[M], timeout: float = 0.0) -> M:
        """Calls the RPC that the request is named for, and remembers if it is withheld.

        Raises RefusedError for an error reply, and without a call if the RPC is known to be
        lacking.
        """
        method = request.DESCRIPTOR.name.removesuffix("Request")
        if self.lacks(method) and method != "ModelMetadata":  # which a mesh leaves to each model
            raise self.withheld[method].with_traceback(None)
        try:
            answer = await self.call(request, reply_type, timeout)
        except RefusedError as refusal:
            if refusal.is_withheld:
                self.withheld[method] = refusal
            raise
        self.withheld.pop(method, None)
        return answer

    async def call(self, request: Message, reply_type: type[M], timeout: float = 0.0) -> M:
        """Calls the RPC that the request is named for, and returns the parsed reply.

        Raises UnreachableError if the replica seems down, and RefusedError for any other failure.
        """
        method = request.DESCRIPTOR.name.removesuffix("Request")
        path, message = inference_method(method), request.SerializeToString()
        timeout = timeout or TIMEOUT_SECONDS
        reply = await self.replica.call(message, self._metadata(), timeout, path)
        unavailable = reply.code is Code.UNAVAILABLE and not reply.is_restricted
        # A proxy answers UNAVAILABLE for a server that is down; Triton for a model that is.
        is_down = unavailable and not method.startswith("Model")
        if is_down or isinstance(reply, Lost) or reply.code is Code.DEADLINE_EXCEEDED:
            raise UnreachableError(f"{reply.code.name}: {reply.message}")
        if reply.code is not Code.OK:
            raise RefusedError(reply)
        try:
            return reply_type.FromString(reply.body)
        except DecodeError:
            raise RefusedError(Reply(code=Code.INTERNAL, message="unreadable reply")) from None

    async def identify_server(self) -> str:
        """Returns the server's name, or "" if it has no ServerMetadata.

        The RPCs that were withheld are forgotten, as this may be another server than before. Raises
        UnreachableError, with a diagnosis, if the server cannot be used.
        """
        self.withheld.clear()
        request = inference.ServerMetadataRequest()
        try:
            metadata = await self.ask(request, inference.ServerMetadataResponse)
        except RefusedError as refusal:
            if refusal.is_denied:
                problem = f"it refuses ServerMetadata ({refusal}); credentials go in its `metadata`"
            elif "no gRPC status" in str(refusal):
                problem = f"it answers in plain HTTP, not gRPC ({refusal})"
            elif refusal.code is not Code.UNIMPLEMENTED:
                problem = f"ServerMetadata fails ({refusal})"
            elif await self._has_inference_service():
                return ""
            else:
                problem = (
                    f"it speaks gRPC, but has no service {INFERENCE_SERVICE}; "
                    "some servers, such as TorchServe, use another package name"
                )
            raise UnreachableError(problem) from None
        self.server_metadata = metadata.SerializeToString()
        return metadata.name

    async def _has_inference_service(self) -> bool:
        """Whether the server implements the inference service.

        The probes name no model, so any error but UNIMPLEMENTED means that it does.
        """
        for request in (inference.ModelMetadataRequest(), inference.ModelInferRequest()):
            try:
                await self.ask(request, inference.ServerLiveResponse)
            except RefusedError as refusal:
                if refusal.code is Code.UNIMPLEMENTED:
                    continue
            return True
        return False
