"""An HTTP model server that costs little, so that a call through a proxy shows the proxy's cost.

Arguments: its port, and a file of 8 bytes in which it counts POSTs. Each answer ends by naming the
input, so that the load can tell one that is another call's, or cut short.
"""

import asyncio
import mmap
import sys
from pathlib import Path

import httptools
import uvloop

STREAMED = "/streamed"
"""A POST to a path under this is answered with server-sent events."""
EVENTS = 200
_EVENT_SECONDS = 0.001
"""Events come one by one, as an engine's tokens do. Sent together, they would be relayed as one."""
_KEY_BYTES = 8
_OUTPUT = b",".join([b"0.123456789"] * 125)
_WHOLE = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b"
_STREAM = (
    b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
)


def _event(text):
    choice = b'{"index":0,"delta":{"content":"%b"},"finish_reason":null}' % text
    event = b'data: {"object":"chat.completion.chunk","model":"m","choices":[%b]}\n\n' % choice
    return b"%x\r\n%b\r\n" % (len(event), event)


_TOKEN = _event(b"word ")


class _Connection(asyncio.Protocol):
    def __init__(self, counter):
        self._counter, self._parser = counter, httptools.HttpRequestParser(self)
        self._path = self._key = b""

    def connection_made(self, transport):
        self._transport = transport

    def data_received(self, data):
        self._parser.feed_data(data)

    def on_url(self, piece):
        self._path += piece

    def on_body(self, piece):
        self._key = (self._key + piece[-_KEY_BYTES:])[-_KEY_BYTES:]

    def on_message_complete(self):
        path, key, self._path, self._key = self._path, self._key, b"", b""
        self._counter[0] += self._parser.get_method() == b"POST"
        if path.startswith(STREAMED.encode()):
            self._transport.write(_STREAM)
            self._stream(key, EVENTS)
        else:
            body = b'{"output":[%b],"input":"%b"}' % (_OUTPUT, key)
            self._transport.write(_WHOLE % (len(body), body))

    def _stream(self, key, left):
        if self._transport.is_closing():
            return
        if left == 1:
            self._transport.write(_event(key) + b"0\r\n\r\n")
        else:
            self._transport.write(_TOKEN)
            asyncio.get_running_loop().call_later(_EVENT_SECONDS, self._stream, key, left - 1)


async def _serve(port, counter_path):
    with Path(counter_path).open("r+b") as file:
        counter = memoryview(mmap.mmap(file.fileno(), 0)).cast("Q")
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: _Connection(counter), "127.0.0.1", int(port))
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(_serve(*sys.argv[1:]))
