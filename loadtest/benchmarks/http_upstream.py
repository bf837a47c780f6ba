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
    return b'data: {"object":"chat.completion.chunk","model":"m","choices":[%b]}\n\n' % choice


def _chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


class Connection(asyncio.Protocol):
    def __init__(self, counter):
        self._counter, self._parser = counter, httptools.HttpRequestParser(self)
        self._path, self._pieces = b"", []

    def connection_made(self, transport):
        self._transport = transport

    def data_received(self, data):
        self._parser.feed_data(data)

    def on_url(self, piece):
        self._path += piece

    def on_body(self, piece):
        self._pieces.append(piece)

    def on_message_complete(self):
        path, pieces, self._path, self._pieces = self._path, self._pieces, b"", []
        self._counter[0] += self._parser.get_method() == b"POST"
        self.answer(path, pieces)

    def answer(self, path, pieces):
        key = b"".join(piece[-_KEY_BYTES:] for piece in pieces)[-_KEY_BYTES:]
        if path.startswith(STREAMED.encode()):
            self.stream(_event(b"word "), _event(key))
        else:
            self.reply(b'{"output":[%b],"input":"%b"}' % (_OUTPUT, key))

    def reply(self, body):
        self._transport.write(_WHOLE % (len(body), body))

    def stream(self, event, last_event):
        self._transport.write(_STREAM)
        self._stream(_chunk(event), _chunk(last_event) + _chunk(b""), EVENTS)

    def _stream(self, chunk, end, left):
        if self._transport.is_closing():
            return
        if left == 1:
            self._transport.write(end)
        else:
            self._transport.write(chunk)
            loop = asyncio.get_running_loop()
            loop.call_later(_EVENT_SECONDS, self._stream, chunk, end, left - 1)


async def serve(connection, port, counter_path):
    with Path(counter_path).open("r+b") as file:
        counter = memoryview(mmap.mmap(file.fileno(), 0)).cast("Q")
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: connection(counter), "127.0.0.1", int(port))
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(Connection, *sys.argv[1:]))
