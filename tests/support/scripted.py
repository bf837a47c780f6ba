"""A model server in the test's own loop, for forcing races and faults. Several make replicas."""

import asyncio
import time
from collections import Counter, deque
from dataclasses import dataclass, field

import grpc

from infercache.transport.methods import MODEL_INFER, inference_method
from infercache_protos import inference
from loadtest.testbed.process import free_port
from tests.support.http_formats import KServeRest
from tests.support.over_routes import HttpFace


async def until(condition, timeout=20.0):
    """Lets the loop run until `condition()` is true, and returns its value."""
    async with asyncio.timeout(timeout):
        while not (value := condition()):
            await asyncio.sleep(0.002)
    return value


class Gate:
    """Holds whoever passes through it until it is opened."""

    def __init__(self):
        self.arrivals = 0
        self._opened = asyncio.Event()

    async def pass_through(self):
        self.arrivals += 1
        await self._opened.wait()

    async def reached(self, arrivals=1):
        await until(lambda: self.arrivals >= arrivals)

    def open(self):
        self._opened.set()


@dataclass
class Step:
    """What one ModelInfer call meets. With no `reply` and no `code`, the model answers."""

    gate: Gate | None = None
    reply: bytes | None = None
    code: grpc.StatusCode = grpc.StatusCode.OK
    details: str = ""
    initial: tuple = ()
    trailers: tuple = ()


@dataclass
class Received:
    """One call, as the server saw it."""

    path: str
    metadata: tuple
    time_left: float | None
    message: bytes | None = None
    """None for a call that went to one of `handlers`."""
    cancelled: bool = False


def weights_then_input(request, weights):
    """The default model: one UINT8 output, which shows who answered what."""
    data = weights + b"".join(request.raw_input_contents)
    reply = inference.ModelInferResponse(raw_output_contents=[data])
    reply.outputs.add(name="y", datatype="UINT8", shape=[len(data)])
    return reply


@dataclass
class ScriptedModel:
    """Replacing one in `models` is a reload: its statistics start again."""

    versions: tuple = ("1",)
    config: dict = field(default_factory=dict)
    """Fields of its ModelConfig."""
    compute: object = weights_then_input
    successes: Counter = field(default_factory=Counter)
    """By version."""
    last_inference: int = 0


class ScriptedUpstream(grpc.GenericRpcHandler):
    """`kind` is "triton", or "kserve", which has no index, configs, statistics or versions.

    `handlers` maps a path to `async def (context)`, which uses `context.read` and `write`. It
    wins over the built-in methods.
    """

    over_http = None
    """The format of the POSTs that it serves in place of gRPC. The `front_end` fixture sets it."""
    urls = None
    """If it serves KServe REST beside gRPC, each server's url by its address. Likewise."""

    def __init__(self, models=("m",), *, kind="triton", weights=b"w1:", host="127.0.0.1", port=0):
        self.models = {name: ScriptedModel() for name in models}
        self.kind, self.weights = kind, weights
        self.host, self.port = host, port or free_port()
        self.handlers = {}
        self.calls = []
        self._steps = deque()
        self._gate = self._server = self._rest = None

    @property
    def address(self):
        return f"{self.host}:{self.port}"

    @property
    def inferences(self):
        return self.calls_to(MODEL_INFER)

    def calls_to(self, path):
        return [call for call in self.calls if call.path == path]

    def script(self, *steps):
        """One step for each of the next ModelInfer calls."""
        self._steps.extend(steps)

    def forget_script(self):
        self._steps.clear()

    def hold(self):
        """Every ModelInfer call whose step has no gate of its own waits at the gate returned."""
        self._gate = Gate()
        return self._gate

    async def start(self):
        """After `stop`, on the same port."""
        if self.over_http:
            self._server = await self._serve_http(self.port, self.over_http)
            return self
        if self.urls is not None:
            url = self.urls.setdefault(self.address, f"http://{self.host}:{free_port()}")
            self._rest = await self._serve_http(int(url.rpartition(":")[2]), KServeRest())
        options = [("grpc.max_receive_message_length", -1), ("grpc.so_reuseport", 0)]
        self._server = grpc.aio.server(handlers=[self], options=options)
        self._server.add_insecure_port(self.address)
        await self._server.start()
        return self

    async def stop(self):
        await self._server.stop(None)
        if self._rest:
            await self._rest.stop(None)

    async def _serve_http(self, port, written):
        face = HttpFace(self.host, port, self._model_infer, self._note_call, written)
        await face.start()
        return face

    async def __aenter__(self):
        return await self.start()

    async def __aexit__(self, *_):
        await self.stop()

    def service(self, details):
        path = details.method
        handler, built_in = self.handlers.get(path), self._built_in().get(path)
        if not (handler or built_in):
            return None

        async def serve(_requests, context):
            metadata = tuple(context.invocation_metadata())
            call = self._note_call(path, metadata, context.time_remaining())
            try:
                if handler:
                    await handler(context)
                elif (message := await context.read()) is not grpc.aio.EOF:
                    call.message = message
                    await context.write(await self._answer(built_in, message, context))
            except asyncio.CancelledError:
                call.cancelled = True
                raise

        return grpc.stream_stream_rpc_method_handler(serve)

    def _note_call(self, *fields):
        self.calls.append(call := Received(*fields))
        return call

    def _built_in(self):
        methods = {
            "ServerMetadata": self._server_metadata,
            "ModelReady": self._model_ready,
            "ModelMetadata": self._model_metadata,
            "ModelInfer": self._model_infer,
        }
        if self.kind == "triton":
            methods["RepositoryIndex"] = self._repository_index
            methods["ModelConfig"] = self._model_config
            methods["ModelStatistics"] = self._model_statistics
        return {
            inference_method(name): (getattr(inference, f"{name}Request"), method)
            for name, method in methods.items()
        }

    async def _answer(self, built_in, message, context):
        request_type, method = built_in
        reply = await method(request_type.FromString(message), context)
        return reply if isinstance(reply, bytes) else reply.SerializeToString()

    async def _find(self, name, context):
        if name not in self.models:
            await context.abort(grpc.StatusCode.NOT_FOUND, f"no model is named {name!r}")
        return self.models[name]

    async def _server_metadata(self, _request, _context):
        return inference.ServerMetadataResponse(name=self.kind)

    async def _model_ready(self, request, _context):
        return inference.ModelReadyResponse(ready=request.name in self.models)

    async def _model_metadata(self, request, context):
        model = await self._find(request.name, context)
        versions = model.versions if self.kind == "triton" else ()
        return inference.ModelMetadataResponse(name=request.name, versions=versions)

    async def _repository_index(self, _request, _context):
        reply = inference.RepositoryIndexResponse()
        for name, model in self.models.items():
            for version in model.versions:
                reply.models.add(name=name, version=version, state="READY")
        return reply

    async def _model_config(self, request, context):
        model = await self._find(request.name, context)
        return inference.ModelConfigResponse(config={"name": request.name, **model.config})

    async def _model_statistics(self, request, context):
        reply = inference.ModelStatisticsResponse()
        for name in [request.name] if request.name else list(self.models):
            model = await self._find(name, context)
            for version in model.versions:
                count = model.successes[version]
                reply.model_stats.add(
                    name=name,
                    version=version,
                    last_inference=model.last_inference,
                    inference_count=count,
                    execution_count=count,
                    inference_stats={"success": {"count": count}},
                )
        return reply

    async def _model_infer(self, request, context):
        """A call that is held answers with the weights that it arrived to."""
        step = self._steps.popleft() if self._steps else Step()
        model, weights = await self._find(request.model_name, context), self.weights
        version = ""
        if self.kind == "triton":
            version = request.model_version.lstrip("0") or max(model.versions, key=int)
            if version not in model.versions:
                await context.abort(grpc.StatusCode.NOT_FOUND, f"no version {version}")
        if gate := step.gate or self._gate:
            await gate.pass_through()
        if step.initial:
            await context.send_initial_metadata(step.initial)
        if step.code != grpc.StatusCode.OK:
            await context.abort(step.code, step.details, step.trailers)
        context.set_trailing_metadata(step.trailers)
        model.successes[version] += 1
        model.last_inference = int(time.time() * 1000)
        if step.reply is not None:
            return step.reply
        reply = model.compute(request, weights)
        reply.model_name, reply.model_version, reply.id = request.model_name, version, request.id
        return reply
