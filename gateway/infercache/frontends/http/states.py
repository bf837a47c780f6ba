"""The states of an HTTP/1.1 connection and of its exchanges, and every move between them.

A connection holds a queue of exchanges, each a request and its response, and serves them in order.
Each of the four machines below starts in the state that is listed first.

    from                to          when
    ------------------  ----------  ---------------------------------------------------------------
    RequestState: how much of an exchange's request has come
    OPENED              STREAMING   its head shows a large or chunked POST that is only relayed
    OPENED              BUFFERING   its turn comes before its body has ended
    any of those three  COMPLETE    its body ends
    any of those three  ABANDONED   it is answered or refused, or the client leaves
    COMPLETE            RELEASED    likewise

    ResponseState: how much of an exchange's response has been written
    UNSENT              CHUNKED     `send_head` starts a body of unknown length, in HTTP/1.1
    UNSENT              UNCHUNKED   `send_head` starts any other response

    InputState: what a connection does with the bytes that it reads
    MATCHING            PARSING     a request has a header that is new each time, such as an id
    PARSING             MATCHING    a request has no such header
    either              DISCARDING  a request is refused, or the connection is closed

    ConnectionState: how near a connection is to its end
    OPEN                EXPIRED     it reaches `limits.connection_age`
    OPEN, EXPIRED       DRAINING    the listener drains, or has too many connections
    any of those three  LINGERING   the last response is written while the client may be sending
    any of those three  CLOSING     the last response is written, or the client leaves or stalls
    LINGERING           CLOSING     the client ends, falls silent or runs out of time

The code assigns states directly, because looking a move up would cost every hit a call.

What is left as a flag is independent of these states. An exchange's `is_http_1_0` and
`has_own_metadata` are facts about its head, and its `keep_alive` only ever turns off. A connection
has a flag for flow control in each direction, and a guard against re-entering its serving loop.
"""

from enum import Enum, auto


class RequestState(Enum):
    """How much of a request has come, and whether its bytes are still held."""

    OPENED = auto()
    """The head has been read. The client may be waiting for `100 Continue`."""
    BUFFERING = auto()
    """Any `100 Continue` has been sent. The handler starts once the body has ended."""
    STREAMING = auto()
    """The handler starts before the body has ended, and takes it part by part."""
    COMPLETE = auto()
    """The whole body has come."""
    RELEASED = auto()
    """The whole body came, and has been freed."""
    ABANDONED = auto()
    """The body was freed before its end, so the connection cannot carry another request."""


class ResponseState(Enum):
    """Whether a handler has begun to stream a response, and how the body is framed."""

    UNSENT = auto()
    """Nothing has been streamed, so a whole response can be sent, such as an error."""
    CHUNKED = auto()
    """The head is out. Each part is written as a chunk, and an empty chunk ends the body."""
    UNCHUNKED = auto()
    """The head is out. The body ends at its Content-Length, or with the connection."""


class InputState(Enum):
    """What a connection does with the bytes that it reads."""

    MATCHING = auto()
    """A read between requests is looked up in the head cache, and parsed only if it is new."""
    PARSING = auto()
    """Every read is parsed, because this client's heads do not repeat."""
    DISCARDING = auto()
    """Reads are dropped, because no further request will be served."""


class ConnectionState(Enum):
    """How near a connection is to its end."""

    OPEN = auto()
    """The connection is kept alive between requests."""
    EXPIRED = auto()
    """The next response is the last, and says `connection: close`."""
    DRAINING = auto()
    """The next response is the last, and the client has only a moment to ask for it."""
    LINGERING = auto()
    """Closed to requests. The socket is still read, so that no TCP reset discards a response."""
    CLOSING = auto()
    """Closed to requests. The socket closes as soon as all has been written."""
