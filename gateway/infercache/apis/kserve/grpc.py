"""KServe v2's ModelInfer, as gRPC sends it. A stored answer is the reply less its `id`."""

from typing import Final

from infercache.cache.api import Answers, Api
from infercache.cache.comparison import Comparison
from infercache.cache.plan import Mode, Query
from infercache.config.prefixes import Prefixes, Prompt
from infercache.config.reuse import Normalize
from infercache.models.state import Model
from infercache.protocol.digest import length_prefixed
from infercache.protocol.headers import KeyedHeaders
from infercache.protocol.key import Keyspace
from infercache.protocol.kserve.compare import QUICK_BYTES, same_answer
from infercache.protocol.kserve.key import derive_key, describe_parts
from infercache.protocol.kserve.normalize import normalized
from infercache.protocol.kserve.request import read_request, tensors_in
from infercache.protocol.kserve.response import inspect_reply, with_id
from infercache.protocol.kserve.rows import TensorBatch, join_replies, split_reply
from infercache.protocol.outcome import Outcome, Reason
from infercache.protocol.request import Batch, Request
from infercache.protocol.status import Reply
from infercache.upstream.calls import refuses_headers
from infercache.upstream.prefixes.messages import with_retention
from infercache.upstream.prefixes.prompt import prompt_of
from infercache_protos import inference


class KServeGrpc(Api):
    """The API of gRPC inferences, and of REST inferences that are translated to them."""

    def __init__(self) -> None:
        self.name = "kserve-grpc"
        self.has_tensors = True

    def key(self, space: Keyspace, headers: KeyedHeaders, request: Request) -> bytes:
        return derive_key(space, headers, tensors_in(request))

    def rows_in(self, request: Request) -> int:
        return tensors_in(request).declared.first_dimension

    def batch(self, request: Request) -> Batch:
        return TensorBatch(tensors_in(request))

    def kind_of(self, request: Request) -> bytes:
        """Labels a request by the outputs that it asks for, as only some may have rows."""
        return length_prefixed(
            *[output.name for output in tensors_in(request).declared.parsed.outputs]
        )

    def normalized(self, request: Request, how: Normalize) -> Request | None:
        message = normalized(tensors_in(request), how)
        return None if message is None else read_request(message)

    def describe(self, space: Keyspace, request: Request) -> list[tuple[str, str]]:
        return describe_parts(space, tensors_in(request))

    def message(self, request: Request, model: Model) -> bytes:
        return tensors_in(request).message

    def prompt(self, request: Request, prefixes: Prefixes) -> Prompt | None:
        return prompt_of(tensors_in(request), prefixes.input) if prefixes.input else None

    def retaining(self, request: Request, model: Model, tokens: int) -> bytes:
        facts = model.policy.facts
        if facts is None or facts.config is None:
            return tensors_in(request).message
        return with_retention(tensors_in(request), facts.config, tokens)

    def answers(self, query: Query, reply: Reply) -> Answers:
        body, fault = inspect_reply(reply.body, query.version.name)
        if body is None or (fault is not None and query.mode is Mode.ROWS):
            return Answers([], fault)
        if not query.may_share(body):
            return Answers([], Reason.UNCACHEABLE)
        if query.mode is Mode.ROWS:
            return Answers(split_reply(body, len(query.keys)))
        return Answers([body], fault)

    def reply(self, query: Query, bodies: list[bytes]) -> Outcome:
        if query.batch is None:
            return Outcome(with_id(bodies[0], query.request.id))
        return Outcome(join_replies(bodies, query.request.id))

    def error_for(self, other: Query, sender: Query, error: Reply) -> Reply | None:
        sender_id = sender.request.id
        if refuses_headers(error):
            return None
        # Error texts can quote the id; the empty id is "in" every text, and so is never shared.
        if other.request.id != sender_id and (error.details or sender_id.decode() in error.message):
            return None
        if other.call.metadata != sender.call.metadata and (
            error.details or not sender.may_share(error.message.encode())
        ):
            return None
        return Reply(trailers=error.details, code=error.code, message=error.message)

    def agree(self, first: bytes, second: bytes, comparison: Comparison) -> bool:
        return same_answer(first, second, comparison.tolerance)

    def is_quick_to_compare(self, body: bytes) -> bool:
        return len(body) <= QUICK_BYTES

    def pack(self, request: Request) -> bytes:
        parsed = inference.ModelInferRequest.FromString(tensors_in(request).message)
        parsed.ClearField("id")
        packed: bytes = parsed.SerializeToString(deterministic=True)
        return packed

    def unpack(self, packed: bytes) -> Request:
        return read_request(packed)


KSERVE_GRPC: Final = KServeGrpc()
