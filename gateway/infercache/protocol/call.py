"""A call as every layer above the socket sees it."""

import re
import time
from dataclasses import dataclass

from infercache.protocol.head import Head
from infercache.protocol.status import Metadata

_TIMEOUT = re.compile(rb"(\d{1,8})([HMSmun])")
_UNIT_SECONDS = {b"H": 3600.0, b"M": 60.0, b"S": 1.0, b"m": 1e-3, b"u": 1e-6, b"n": 1e-9}


@dataclass(slots=True)
class Call:
    head: Head
    headers: Metadata
    started: float
    """On the monotonic clock."""
    peer: str
    """Names the client's connection."""

    def time_left(self) -> float | None:
        """Seconds to the caller's deadline, if it set one."""
        for name, value in self.headers:
            if name == b"grpc-timeout" and (match := _TIMEOUT.fullmatch(value)):
                allowed = int(match[1]) * _UNIT_SECONDS[match[2]]
                return max(0.0, self.started + allowed - time.monotonic())
        return None
