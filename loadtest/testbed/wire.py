"""A way to a server that can be frozen, as a stopped process or a cut network would be."""

import asyncio
import contextlib

from loadtest.testbed.process import free_port


class Wire:
    """Relays TCP to `target`. While frozen it still accepts, and passes nothing either way."""

    def __init__(self, target):
        self._target = target.rsplit(":", 1)
        self._port = free_port()
        self.address = f"127.0.0.1:{self._port}"
        self._flowing = asyncio.Event()
        self._flowing.set()
        self._relays = set()

    def freeze(self):
        self._flowing.clear()

    def thaw(self):
        self._flowing.set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", self._port)
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for relay in self._relays:
            relay.cancel()
        await asyncio.gather(*self._relays, return_exceptions=True)

    def _accept(self, reader, writer):
        self._relays.add(asyncio.create_task(self._relay(reader, writer)))

    async def _relay(self, from_client, to_client):
        with contextlib.closing(to_client):
            from_server, to_server = await asyncio.open_connection(*self._target)
            await asyncio.gather(
                self._pass(from_client, to_server), self._pass(from_server, to_client)
            )

    async def _pass(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            while data := await reader.read(1 << 18):
                await self._flowing.wait()
                writer.write(data)
                await writer.drain()
