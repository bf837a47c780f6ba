"""An offline gateway's answers about the server and its models, from the stored catalog."""

from dataclasses import dataclass

from infercache.models.table import ModelTable
from infercache.protocol.call import Call
from infercache.protocol.status import Code, Reply, RpcError, failure
from infercache.services.handlers import RpcHandlers, parse
from infercache.transport.methods import inference_method
from infercache.upstream.facts import ModelFacts
from infercache_protos import inference


@dataclass
class Recorded:
    """Serves, in place of the relay, the RPCs with which a client prepares its inferences."""

    _models: ModelTable

    def add_to(self, methods: RpcHandlers) -> None:
        live = inference.ServerLiveResponse(live=True).SerializeToString()
        ready = inference.ServerReadyResponse(ready=True).SerializeToString()
        methods.unary[inference_method("ServerLive")] = lambda _call, _message: Reply(live)
        methods.unary[inference_method("ServerReady")] = lambda _call, _message: Reply(ready)
        for name, handler in (
            ("ServerMetadata", self._server_metadata),
            ("RepositoryIndex", self._index),
            ("ModelReady", self._model_ready),
            ("ModelMetadata", self._model_metadata),
            ("ModelConfig", self._model_config),
        ):
            methods.unary[inference_method(name)] = handler

    def _server_metadata(self, _call: Call, _message: bytes) -> Reply:
        return Reply(self._models.default_catalog.server_metadata)

    def _index(self, _call: Call, _message: bytes) -> Reply:
        index = inference.RepositoryIndexResponse()
        for name, model in sorted(self._models.known.items()):
            if (facts := model.policy.facts) and name not in self._models.declared:
                for version in sorted(facts.versions) or [""]:
                    index.models.add(name=name, version=version, state="READY")
        return Reply(index.SerializeToString())

    def _model_ready(self, _call: Call, message: bytes) -> Reply:
        is_ready = self._find(parse(inference.ModelReadyRequest, message)) is not None
        return Reply(inference.ModelReadyResponse(ready=is_ready).SerializeToString())

    def _model_metadata(self, _call: Call, message: bytes) -> Reply:
        asked = parse(inference.ModelReadyRequest, message)  # all three have the same fields
        if (facts := self._find(asked)) is None or not facts.metadata:
            raise _not_recorded("metadata", asked)
        return Reply(facts.metadata)

    def _model_config(self, _call: Call, message: bytes) -> Reply:
        asked = parse(inference.ModelReadyRequest, message)
        if (facts := self._find(asked)) is None or facts.config is None:
            raise _not_recorded("config", asked)
        return Reply(inference.ModelConfigResponse(config=facts.config).SerializeToString())

    def _find(self, asked: inference.ModelReadyRequest) -> ModelFacts | None:
        """Returns the recorded facts of the model and version asked for, or None."""
        if (model := self._models.served(asked.name)) is None or not (facts := model.policy.facts):
            return None
        return None if facts.versions and model.policy.resolve(asked.version) is None else facts


def _not_recorded(what: str, asked: inference.ModelReadyRequest) -> RpcError:
    model = repr(asked.name[:200]) + (f", version {asked.version[:20]!r}" if asked.version else "")
    problem = f"the gateway is offline, and no {what} of model {model} was recorded"
    return RpcError(failure(Code.NOT_FOUND, problem))
