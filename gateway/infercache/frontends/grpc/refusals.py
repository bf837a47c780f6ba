"""Why a listener ends a call itself, in the same words whichever listener it is."""

from copy import copy
from typing import Final

from infercache.config.settings import Limits
from infercache.frontends.budget import Account
from infercache.protocol.call import Call
from infercache.protocol.status import Code, Reply, RpcError, failure, over_limit
from infercache.telemetry.logs import log

NO_WHOLE_MESSAGE: Final = failure(Code.INTERNAL, "the request ended without a whole message")
SECOND_MESSAGE: Final = failure(Code.UNIMPLEMENTED, "a unary call sent a second message")
GAVE_WAY: Final = over_limit(
    "bytes_in_flight", "other calls needed the room of a half-sent message"
)


def check_new_call(limits: Limits, metadata_size: int, others_open: int, account: Account) -> None:
    """Raises RpcError if a new call is past the limit on metadata, open calls or bytes."""
    if metadata_size > limits.metadata_size:
        what = f"{metadata_size} bytes of metadata are over {limits.metadata_size}"
        raise RpcError(over_limit("metadata_size", what))
    if others_open >= limits.streams_per_connection:
        what = f"this connection has {limits.streams_per_connection} calls open"
        raise RpcError(over_limit("streams_per_connection", what))
    account.check()


def reply_to_exception(call: Call, error: Exception) -> Reply:
    """Returns the reply for an error that a handler raised. An unexpected error is logged."""
    if isinstance(error, RpcError):
        return error.reply
    log.error("call failed unexpectedly", method=call.method[:200], exc_info=error)
    return failure(Code.INTERNAL, f"unexpected {type(error).__name__}; see the gateway's log")


def too_slow(limits: Limits) -> Reply:
    """Returns the refusal for a client that has run past `limits.transfer_time`."""
    what = f"a message was left half sent or unread for {limits.transfer_time:g} s"
    return over_limit("transfer_time", what)


def undelivered(reply: Reply, why: Reply) -> Reply:
    """Returns the refusal that replaces a reply which cannot be sent.

    The refusal keeps the reply's trailers, and its account of what the cache did.
    """
    refusal = copy(reply)
    refusal.body, refusal.initial, refusal.code, refusal.message = b"", (), why.code, why.message
    return refusal
