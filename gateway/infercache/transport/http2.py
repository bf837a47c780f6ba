"""The HTTP/2 engine: all that the gateway uses of ngh2, a sans-IO binding of libnghttp2.

ngh2 is alpha, so no other module imports it. Its objects are exported unwrapped, because a wrapper
would add a call to every frame. The event types are constants, because compiled code looks any
other name up at each use.
"""

from typing import Final

import ngh2
from ngh2 import Connection as Http2Connection
from ngh2 import ErrorCode, Event, Role, Setting, StreamClosed
from ngh2 import NGH2Error as Http2Error

__all__ = [
    "CONNECTION_CLOSED",
    "DATA_RECEIVED",
    "PING_ACKNOWLEDGED",
    "REQUEST_RECEIVED",
    "RESPONSE_RECEIVED",
    "SETTINGS_RECEIVED",
    "STREAM_CLOSED",
    "TRAILERS_RECEIVED",
    "ErrorCode",
    "Event",
    "Http2Connection",
    "Http2Error",
    "Role",
    "Setting",
    "StreamClosed",
    "new_connection",
]

REQUEST_RECEIVED: Final = ngh2.RequestReceived
RESPONSE_RECEIVED: Final = ngh2.ResponseReceived
DATA_RECEIVED: Final = ngh2.DataReceived
TRAILERS_RECEIVED: Final = ngh2.TrailersReceived
STREAM_CLOSED: Final = ngh2.StreamClosed
SETTINGS_RECEIVED: Final = ngh2.SettingsReceived
PING_ACKNOWLEDGED: Final = ngh2.PingAcknowledged
CONNECTION_CLOSED: Final = ngh2.ConnectionClosed

_RESETS: Final = (1_000_000, 100_000)
"""Burst and rate. Every deadline that expires is a reset, and must not close the connection."""


def new_connection(role: Role, metadata_size: int) -> Http2Connection:
    """Makes the protocol state of one connection, whose user acknowledges DATA by hand.

    The engine's limits close the connection, so they are looser than the gateway's own
    `metadata_size`, which fails only a call.
    """
    configuration = ngh2.Configuration(
        auto_window_update=False,
        stream_reset_rate_limit=_RESETS,
        glitch_rate_limit=_RESETS,
        max_inbound_header_list_size=16 * metadata_size,
        max_inbound_header_count=metadata_size,
        max_send_header_block_length=32 * metadata_size,
        max_continuations=8 + metadata_size // 1024,
    )
    return Http2Connection(role, configuration)
