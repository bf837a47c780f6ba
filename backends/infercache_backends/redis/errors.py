"""Turns what redis-py raises into one short line, with no command's arguments in it."""

import os
import re
import socket
import ssl

from redis.exceptions import InvalidResponse, RedisClusterException, RedisError

_QUOTES_DATA = re.compile(r",? with args|(?<=found to execute)|Command(?=:| #)")
"""Matches where Redis or redis-py begins to quote a command, which may hold tensors."""
_LONGEST = 300


def describe(error: BaseException) -> str:
    """Returns the root cause of a Redis error as one short line that is safe to log."""
    while isinstance(error, RedisClusterException) and error.__cause__:
        error = error.__cause__
    if isinstance(error, RedisError) and isinstance(error.__context__, OSError | UnicodeError):
        error = error.__context__
    return " ".join(_QUOTES_DATA.split(_text_of(error))[0].split())[:_LONGEST]


def _text_of(error: BaseException) -> str:
    """Puts one error in words, according to its type."""
    match error:
        case TimeoutError():
            return "timed out"
        case socket.gaierror():
            return f"the name does not resolve ({error.strerror})"
        case UnicodeError():
            return "not a valid host name"
        case ssl.SSLError():
            return f"TLS failed: {error}"
        case OSError(errno=int(number)):
            return os.strerror(number)  # asyncio's own text leaves out "Connection refused"
        case InvalidResponse():
            return "the reply is not in Redis's protocol"
        case RedisError() | RedisClusterException() | OSError():
            # Redis's own word for it, such as WRONGPASS, which redis-py takes off those it knows.
            code = getattr(error, "status_code", None) or ""
            return f"{code} {str(error).removeprefix(code)}".strip() or type(error).__name__
    return f"{type(error).__name__} in the Redis client"
