"""A gateway in the test's own loop, on a clock that the test moves, and a client for it."""

import asyncio
import contextlib
from dataclasses import dataclass
from functools import partial

import grpc
import pytest

from infercache.app import Gateway
from infercache.config.settings import Rule, Settings
from infercache.transport.methods import MODEL_INFER
from infercache_protos import inference
from loadtest.testbed.process import free_address
from tests.support.internals import Internals
from tests.support.over_routes import RouteCalls
from tests.support.rest_client import RestCalls
from tests.support.workers import InLoop, TakingTurns


class FakeClock:
    def __init__(self, now=1_800_000_000.0):
        self.now = now

    def __call__(self):
        return self.now

    def advance(self, seconds):
        self.now += seconds


def request_for(data=b"x", *, model="m", **fields):
    """A ModelInfer request with one raw UINT8 input."""
    request = inference.ModelInferRequest(model_name=model, raw_input_contents=[data], **fields)
    request.inputs.add(name="x", datatype="UINT8", shape=[len(data)])
    return request


@dataclass(frozen=True)
class Result:
    """How a unary call ended. `body` is None after an error."""

    body: bytes | None
    code: grpc.StatusCode
    details: str
    initial: dict
    trailers: dict

    @property
    def reply(self):
        assert self.code == grpc.StatusCode.OK, self.details
        return inference.ModelInferResponse.FromString(self.body)

    @property
    def output(self):
        return self.reply.raw_output_contents[0]

    @property
    def status(self):
        return self.trailers.get("infercache-status")

    @property
    def reason(self):
        return self.trailers.get("infercache-reason")


class AsyncClient:
    """One connection. Calls start at once and return tasks; an error is a result, not raised."""

    def __init__(self, address):
        options = [
            ("grpc.max_receive_message_length", -1),
            ("grpc.use_local_subchannel_pool", 1),
            ("grpc.enable_http_proxy", 0),
        ]
        self.channel = grpc.aio.insecure_channel(address, options)

    def call(self, path, message=b"", **options):
        body = message if isinstance(message, bytes) else message.SerializeToString()
        return asyncio.create_task(_result_of(self.channel.unary_unary(path)(body, **options)))

    def infer(self, request=None, *, control=None, metadata=(), **options):
        """`control` is the call's `cache-control`."""
        metadata = (*metadata, *([("cache-control", control)] if control else []))
        request = request_for() if request is None else request
        return self._infer(request, metadata=metadata, **options)

    def _infer(self, request, **options):
        return self.call(MODEL_INFER, request, **options)

    async def connect(self):
        await self.channel.channel_ready()

    def stream(self, path, **options):
        return self.channel.stream_stream(path)(**options)

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self.channel.close()


class RestClient(AsyncClient):
    """Sends its inferences to the REST port, and any other call to the gRPC port."""

    def __init__(self, address, rest_address, calls=RestCalls):
        super().__init__(address)
        self._rest = calls(rest_address)

    def _infer(self, request, **options):
        async def result():
            return Result(*await self._rest.infer(request, **options))

        return asyncio.create_task(result())

    async def __aexit__(self, *_):
        await self._rest.session.close()
        await super().__aexit__()


async def _result_of(call):
    body = None
    try:
        with contextlib.suppress(grpc.aio.AioRpcError):
            body = await call
        initial, trailers = await call.initial_metadata(), await call.trailing_metadata()
        details = await call.details() or ""
        return Result(body, await call.code(), details, dict(tuple(initial)), dict(tuple(trailers)))
    finally:
        call.cancel()


either_encoding = pytest.mark.parametrize(
    "typed", [False, pytest.param(True, marks=pytest.mark.grpc_only("REST has no typed contents"))]
)


class Harness(Internals):
    """A gateway over `replicas` (servers or addresses), by default caching every model.

    `settings` are those of the configuration file, and `rule` adds to the one default rule. The
    catalog is refreshed only by `poll` and by lookups. `hosts` is all the DNS there is.
    """

    over_rest = False
    """Whether `infer` goes to the REST port. The `front_end` fixture sets it."""
    over_routes = None
    """Its format, if it goes there as a POST to the model's route."""
    urls = None
    """If it goes upstream as it came, each scripted server's url by its address."""
    workers = 1
    takes_turns = True
    """Whether calls go to each worker in turn, or all to one."""

    def __init__(self, *replicas, rule=None, clock=None, hosts=None, **settings):
        self.clock = clock or FakeClock()
        self.hosts = hosts or {}
        addresses = [getattr(replica, "address", replica) for replica in replicas]
        settings = {
            # Not port 0: grpcio has to bind again, and some tests dial after a drain.
            **{key: free_address() for key in ("listen", "http_listen", "admin_listen")},
            "rest_listen": free_address() if self.over_rest else None,
            "workers": self.workers,
            "upstreams": {"default": {"addresses": addresses}},
            "models": [{"match": "*", **(rule or {})}],
            **settings,
        }
        # A scenario that runs over both ports needs them to share one cache, on any kind of server.
        translates = self.over_rest and not self.over_routes and self.urls is None
        settings["upstreams"] = {
            name: {"refresh_every": "1d", "translate_rest": translates and "addresses" in upstream}
            | upstream
            for name, upstream in settings["upstreams"].items()
        }
        for upstream in settings["upstreams"].values() if self.urls else ():
            upstream["urls"] = [self.urls[each] for each in upstream["addresses"]]
        if self.over_routes:
            default = settings["upstreams"]["default"]
            default["urls"] = [f"http://{address}" for address in default.pop("addresses")]
            names = getattr(replicas[0], "models", ["m"]) if replicas else ["m"]
            settings["routes"] = [
                {"path": f"/{name}", "name": name, "api": self.over_routes.api} for name in names
            ]
        self._written, self.settings = settings, Settings.model_validate(settings)
        self.launched = InLoop(self.clock)
        self.gateway = Gateway(self.settings, self.clock, self._resolve, self.launched)

    def infer(self, request=None, **options):
        return self.client.infer(request, **options)

    def change_rule(self, **rule):
        """Replaces all rules with one, as a reload of the configuration would."""
        rules = (Rule.model_validate({"match": "*", **rule}),)
        self.gateway.reload(self.settings.model_copy(update={"models": rules}))

    def begin_reload(self, **settings):
        """Reloads a file in which these keys have been replaced."""
        written = self._written | settings
        upstreams = written["upstreams"].items()
        written["upstreams"] = {name: {"refresh_every": "1d"} | each for name, each in upstreams}
        self.gateway.reload(Settings.model_validate(written))
        self._written = written

    async def reload(self, **settings):
        self.begin_reload(**settings)
        await self.gateway.settle()

    async def _resolve(self, host):
        if host.startswith("127."):
            return [host]
        if not self.hosts.get(host):
            raise OSError(f"{host} does not resolve")
        return list(self.hosts[host])

    async def __aenter__(self):
        await self.gateway.start()
        if not self.gateway.workers:
            self.client = self.new_client()
            return self
        self.client = TakingTurns(self)
        await self.client.connect()
        return self

    def new_client(self):
        address, rest = self.gateway.address, self.gateway.rest_address
        calls = partial(RouteCalls, written=self.over_routes) if self.over_routes else RestCalls
        return RestClient(address, rest, calls) if self.over_rest else AsyncClient(address)

    async def __aexit__(self, *_):
        await self.client.__aexit__()
        await self.gateway.drain()
