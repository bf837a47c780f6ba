"""The HTTP/2 plumbing that the load generator and the cheap upstream share."""

import asyncio

import ngh2

WINDOW = 1 << 30
MAX_FRAME = 1 << 20


class Http2Protocol(asyncio.Protocol):
    """One connection whose flow control never holds the peer back. Subclasses `handle` events."""

    def __init__(self, role):
        self.http2 = ngh2.Connection(role)

    def connection_made(self, transport):
        self.transport = transport
        self.http2.initiate_connection(
            {ngh2.Setting.INITIAL_WINDOW_SIZE: WINDOW, ngh2.Setting.MAX_FRAME_SIZE: MAX_FRAME}
        )
        self.http2.set_local_window_size(WINDOW)
        self.flush()

    def data_received(self, data):
        self.http2.receive_data(data)
        for event in self.http2.events():
            self.handle(event)
        self.flush()

    def handle(self, event):
        raise NotImplementedError

    def flush(self):
        # In pieces that stay in the processor's cache.
        while data := self.http2.data_to_send(1 << 18):
            self.transport.write(data)
