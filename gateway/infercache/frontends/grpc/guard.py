"""What every listener does with a handler that raises."""

from infercache.protocol.call import Call
from infercache.protocol.status import Code, Reply, RpcError, failure
from infercache.telemetry.logs import log


def reply_to_exception(call: Call, error: Exception) -> Reply:
    if isinstance(error, RpcError):
        return error.reply
    log.error("call failed unexpectedly", method=call.method[:200], exc_info=error)
    return failure(Code.INTERNAL, f"unexpected {type(error).__name__}; see the gateway's log")
