"""RepositoryIndex over several upstreams, as one list."""

import asyncio
from dataclasses import dataclass

from google.protobuf.message import DecodeError

from infercache.models.table import ModelTable
from infercache.protocol.call import Call
from infercache.protocol.status import Code, Reply, RpcError, failure
from infercache.services.handlers import RpcHandlers
from infercache.transport.methods import inference_method
from infercache.upstream.catalog import Catalog
from infercache_protos import inference

_Index = inference.RepositoryIndexResponse


@dataclass
class MergedIndex:
    """Serves RepositoryIndex by asking every upstream, with the caller's metadata.

    With only one upstream, the relay serves it instead.
    """

    _models: ModelTable

    def add_to(self, methods: RpcHandlers) -> None:
        relayed = methods.unary[method := inference_method("RepositoryIndex")]
        # Chosen for each call, as a reload can add an upstream.
        methods.unary[method] = lambda call, message: (
            self._index(call, message) if len(self._models.catalogs) > 1 else relayed(call, message)
        )

    async def _index(self, call: Call, message: bytes) -> Reply:
        """Merges the upstreams' lists. A model on several is listed from where its calls go."""
        default = self._models.default_catalog
        catalogs = sorted(self._models.catalogs.values(), key=lambda each: each is not default)
        # One that is down would hold up the list of the rest.
        catalogs = [each for each in catalogs if each.has_addresses and not each.problem]
        catalogs = catalogs or [default]
        replies = await asyncio.gather(*(_ask(each, call, message) for each in catalogs))
        if not any(reply.code is Code.OK for reply in replies):
            return replies[0]
        first = replies[0]
        if first.code not in (Code.OK, Code.UNIMPLEMENTED) and not first.is_outage:
            return first  # it is about the caller, or the request
        try:
            lists = dict(zip(catalogs, map(_listed, catalogs, replies), strict=True))
        except DecodeError:
            return failure(Code.INTERNAL, "an upstream's RepositoryIndex cannot be read")
        names = {catalog: {model.name for model in each.models} for catalog, each in lists.items()}
        merged = _Index()
        for catalog, each in lists.items():
            for model in each.models:
                routed = self._models.catalog_for(model.name)
                if routed is catalog or model.name not in names.get(routed, ()):
                    merged.models.append(model)
        return Reply(merged.SerializeToString())


async def _ask(catalog: Catalog, call: Call, message: bytes) -> Reply:
    try:
        _, reply = await catalog.replicas.call(
            message, call.metadata, call.time_left(), method=call.method, repeatable=True
        )
    except RpcError as error:
        return error.reply
    return reply


def _listed(catalog: Catalog, reply: Reply) -> _Index:
    """Reads an upstream's index. A server with none lists the models that the gateway has met."""
    index = _Index.FromString(b"" if reply.code else reply.body)
    if reply.code is Code.UNIMPLEMENTED:
        for name, facts in sorted(catalog.models.items()):
            for version in sorted(facts.versions) or [""]:
                index.models.add(name=name, version=version, state="READY")
    return index
