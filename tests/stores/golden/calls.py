"""Calls that a release was sent, in a form that any gateway can be sent again.

Every kind of call has the same methods, so that one test covers gRPC, REST and routes. Each
scripted server answers with its weights and then the input, so an output shows who computed it.
"""

import json
from dataclasses import dataclass

import aiohttp

from infercache_protos import admin
from tests.support.harness import AsyncClient, request_for


@dataclass(frozen=True)
class Reply:
    """What a gateway answered. `output` is None after an error, and header names are lower case."""

    output: bytes | None
    headers: dict

    @property
    def status(self):
        return self.headers.get("infercache-status")


@dataclass(frozen=True)
class Call:
    """One call to `model`, which is the name that the gateway knows a model or a route by."""

    model: str
    data: bytes
    headers: tuple = ()

    def answers(self, weights):
        """The text in each entry that the call leaves, if a server with `weights` answers it."""
        return [weights + self.data]

    def output(self, weights):
        """The `output` of the reply from a server with these weights."""
        return b"".join(self.answers(weights))

    async def send(self, gateway, control=None):
        """Returns the `Reply` of a `Gateway` or a `GatewayProcess`. `control` is cache-control."""
        headers = (*self.headers, *([("cache-control", control)] if control else []))
        return await self._send(gateway, headers)

    def for_admin(self):
        """The call as the admin service takes it, to pin or to purge."""
        metadata = [{"name": name, "value": value} for name, value in self.headers]
        return admin.ClientCall(metadata=metadata, **self._target())

    def _target(self):
        return {"request": request_for(self.data, model=self.model)}

    async def _send(self, gateway, headers):
        raise NotImplementedError


class Grpc(Call):
    """A ModelInfer call that is cached whole."""

    async def _send(self, gateway, headers):
        async with AsyncClient(gateway.address) as client:
            result = await client.infer(request_for(self.data, model=self.model), metadata=headers)
        return Reply(None if result.body is None else result.output, result.trailers)


class Rows(Grpc):
    """A ModelInfer call that is cached by row. Each byte of `data` is a row."""

    def answers(self, weights):
        return [weights + bytes([row]) for row in self.data]


class _Http(Call):
    """A POST to the REST port, with curl's headers whatever the HTTP client's are."""

    async def _send(self, gateway, headers):
        headers = {"content-type": "application/json", "accept": "*/*", **dict(headers)}
        url = f"http://{gateway.rest_address}{self._path()}"
        async with (
            aiohttp.ClientSession(skip_auto_headers=["accept-encoding"]) as client,
            client.post(url, data=self._body(), headers=headers) as response,
        ):
            body = await response.read()
        received = {name.lower(): value for name, value in response.headers.items()}
        return Reply(self._output_in(body) if response.status == 200 else None, received)


class Rest(_Http):
    """A KServe REST inference in JSON."""

    def _path(self):
        return f"/v2/models/{self.model}/infer"

    def _body(self):
        tensor = {"name": "x", "datatype": "UINT8", "shape": [len(self.data)]}
        return json.dumps({"inputs": [tensor | {"data": list(self.data)}]}).encode()

    def _output_in(self, body):
        return bytes(json.loads(body)["outputs"][0]["data"])


class Post(_Http):
    """A POST to an opaque route. A named route's path is a slash and its name."""

    def _path(self):
        return "/" + self.model.removeprefix("/")

    def _body(self):
        return self.data

    def _output_in(self, body):
        return body

    def _target(self):
        return {"post": {"route": self._path(), "body": self._body()}}


class Embeddings(Post):
    """A POST to an embeddings route. Each word of `data` is an input."""

    def answers(self, weights):
        return [weights + word for word in self.data.split()]

    def _body(self):
        return json.dumps({"model": "embedder", "input": self.data.decode().split()}).encode()

    def _output_in(self, body):
        items = sorted(json.loads(body)["data"], key=lambda item: item["index"])
        return "".join(item["of"] for item in items).encode()
