"""A bare HTTP/2 client, for sending what grpcio will not and seeing what it hides."""

import asyncio
import struct
from dataclasses import dataclass, field

import ngh2

from tests.support.scripted import until


def frame(message, flag=0):
    return struct.pack(">BI", flag, len(message)) + message


@dataclass
class RawStream:
    id: int
    headers: dict = field(default_factory=dict)
    """The reply's headers and trailers together."""
    data: bytearray = field(default_factory=bytearray)
    closed: bool = False
    error_code: int = 0

    @property
    def code(self):
        return int(self.headers[b"grpc-status"])

    @property
    def details(self):
        """Still percent-encoded."""
        return self.headers.get(b"grpc-message", b"").decode()

    async def ended(self):
        await until(lambda: self.closed)
        return self


class RawClient(asyncio.Protocol):
    """Without `auto_window_update` it reads one window's worth, then only what is acknowledged."""

    def __init__(self, address, *, auto_window_update=True):
        self.address = address
        configuration = ngh2.Configuration(auto_window_update=auto_window_update)
        self.h2 = ngh2.Connection(ngh2.Role.CLIENT, configuration)
        self.streams = {}
        self.events = []
        """Those that are not part of a reply."""
        self.lost = False

    def open(self, path, headers=()):
        """`headers` are pairs of bytes, and replace the usual ones of the same name."""
        usual = {
            b":method": b"POST",
            b":scheme": b"http",
            b":authority": self.address.encode(),
            b":path": path.encode(),
            b"content-type": b"application/grpc",
            b"te": b"trailers",
        }
        replaced = {name: value for name, value in headers if name in usual}
        extra = [header for header in headers if header[0] not in usual]
        stream = RawStream(self.h2.send_request([*(usual | replaced).items(), *extra]))
        self.streams[stream.id] = stream
        self.flush()
        return stream

    def send(self, stream, data, *, end=False):
        self.h2.send_data(stream.id, data, end_stream=end)
        self.flush()

    def call(self, path, data, headers=()):
        """`data` is the whole body, framing included."""
        stream = self.open(path, headers)
        self.send(stream, data, end=True)
        return stream

    def reset(self, stream):
        self.h2.reset_stream(stream.id)
        self.flush()

    async def ping(self):
        """Returns once the server has read all that was written before."""
        answered = len(self.seen(ngh2.PingAcknowledged))
        self.h2.ping(b"anybody?")
        self.flush()
        await until(lambda: len(self.seen(ngh2.PingAcknowledged)) > answered)

    def seen(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    def flush(self):
        while not self.lost and (data := self.h2.data_to_send()):
            self.transport.write(data)
        for event in self.h2.events():
            self._note(event)

    def connection_made(self, transport):
        self.transport = transport
        self.h2.initiate_connection()
        self.flush()

    def connection_lost(self, _error):
        self.lost = True

    def data_received(self, data):
        self.h2.receive_data(data)
        self.flush()

    def _note(self, event):
        match event:
            case ngh2.ResponseReceived() | ngh2.TrailersReceived():
                self.streams[event.stream_id].headers.update(event.headers)
            case ngh2.DataReceived():
                self.streams[event.stream_id].data += event.data
            case ngh2.StreamClosed():
                stream = self.streams[event.stream_id]
                stream.closed, stream.error_code = True, event.error_code
            case _:
                self.events.append(event)

    async def __aenter__(self):
        host, _, port = self.address.rpartition(":")
        await asyncio.get_running_loop().create_connection(lambda: self, host, int(port))
        await until(lambda: self.seen(ngh2.SettingsReceived) or self.lost)
        return self

    async def __aexit__(self, *_):
        self.transport.abort()
