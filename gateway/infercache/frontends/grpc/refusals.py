"""Why a listener ends a call itself, in the same words whichever listener it is."""

from dataclasses import replace

from infercache.config.settings import Limits
from infercache.protocol.status import Code, Reply, failure, over_limit

NO_WHOLE_MESSAGE = failure(Code.INTERNAL, "the request ended without a whole message")
SECOND_MESSAGE = failure(Code.UNIMPLEMENTED, "a unary call sent a second message")


def refusal_of_new_call(limits: Limits, metadata_size: int, others_open: int) -> Reply | None:
    if metadata_size > limits.metadata_size:
        what = f"{metadata_size} bytes of metadata are over {limits.metadata_size}"
        return over_limit("metadata_size", what)
    if others_open >= limits.streams_per_connection:
        what = f"this connection has {limits.streams_per_connection} calls open"
        return over_limit("streams_per_connection", what)
    return None


def too_slow(limits: Limits) -> Reply:
    what = f"a message was left half sent or unread for {limits.transfer_time:g} s"
    return over_limit("transfer_time", what)


def undelivered(reply: Reply, why: Reply) -> Reply:
    """Keeps the trailers, and what the cache did."""
    return replace(reply, body=b"", initial=(), code=why.code, message=why.message)
