"""Reads the calls that operators describe: in admin RPCs, in the settings' pins, and saved pins."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from infercache.apis.by_name import unpacked
from infercache.apis.kserve.grpc import KSERVE_GRPC
from infercache.cache.api import Api
from infercache.capacity.pinned_request import Pin
from infercache.config.routes import Route
from infercache.config.settings import Settings
from infercache.errors import ConfigError
from infercache.files import request_file
from infercache.files.body_file import read_body
from infercache.protocol.kserve.request import read_request
from infercache.protocol.request import Request
from infercache.protocol.status import Code, Metadata, RpcError, failure
from infercache.transport.metadata import header_as_sent
from infercache_protos import admin


class Described(NamedTuple):
    """A client's call, as an operator has described it."""

    api: Api
    request: Request
    metadata: Metadata


def read_call(call: admin.ClientCall, routes: Sequence[Route]) -> Described:
    """Reads the call in an admin RPC. Raises RpcError if it is not of the kind its model takes."""
    headers = _headers_of(call)
    if call.HasField("post"):
        return _post(routes, call.post.route, headers, call.post.body)
    if any(route.name == call.request.model_name for route in routes):
        problem = f"{call.request.model_name!r} is a route; give a body, and name it with --route"
        raise RpcError(failure(Code.INVALID_ARGUMENT, problem))
    return Described(KSERVE_GRPC, read_request(call.request.SerializeToString()), headers)


def other_spellings(
    call: admin.ClientCall, routes: Sequence[Route], *, only_likely: bool
) -> Iterator[tuple[Described, str]]:
    """Yields a POST as other clients send it, with words for how each differs.

    `only_likely` keeps to the few that are worth computing an answer for.
    """
    if call.HasField("post"):
        yield from _others(routes, call.post.route, _headers_of(call), call.post.body, only_likely)


def configured_pins(settings: Settings) -> list[Pin]:
    """Reads the pins that the settings name. Raises ConfigError if one of their files is unfit."""
    pins = []
    for index, wanted in enumerate(settings.pins):
        secrets = wanted.metadata.items()
        headers = tuple(header_as_sent(name, value.get_secret_value()) for name, value in secrets)
        try:
            if wanted.route is None:
                message = request_file.read_request(str(wanted.request)).SerializeToString()
                calls = [Described(KSERVE_GRPC, read_request(message), headers)]
            else:
                post = settings.routes, wanted.route, headers, read_body(str(wanted.request))
                calls = [_post(*post), *(call for call, _ in _others(*post, only_likely=True))]
            pins += [Pin.of(*call, wanted.metadata_files) for call in calls]
            pins[-1].headers()
        except (ConfigError, RpcError) as error:
            raise ConfigError(f"pins[{index}]: {str(error).removeprefix('infercache: ')}") from None
    return pins


def read_packed(routes: Sequence[Route], api_name: str, packed: bytes) -> tuple[Api, Request]:
    """Reads a saved pin's request. Releases named no API, and kept a POST as an inference."""
    if api_name:
        return unpacked(api_name, packed, routes)
    request = read_request(packed)
    if all(route.name != request.model_name for route in routes):
        return KSERVE_GRPC, request
    from infercache.apis.old_formats import pinned_post  # loaded only for HTTP

    return pinned_post(request) or (KSERVE_GRPC, request)


def _post(routes: Sequence[Route], target: str, headers: Metadata, body: bytes) -> Described:
    """Makes the POST that an operator describes by a route or path. Raises RpcError."""
    from infercache.apis.on_behalf import post_on_behalf  # loaded only for HTTP

    api, post = post_on_behalf(routes, target, headers, body)
    return Described(api, post, post.head.metadata)


def _others(
    routes: Sequence[Route], target: str, headers: Metadata, body: bytes, only_likely: bool
) -> Iterator[tuple[Described, str]]:
    from infercache.apis.on_behalf import as_other_clients_post  # loaded only for HTTP

    found = as_other_clients_post(routes, target, headers, body, only_likely=only_likely)
    return ((Described(api, post, post.head.metadata), how) for api, post, how in found)


def _headers_of(call: admin.ClientCall) -> Metadata:
    return tuple(header_as_sent(header.name, header.value) for header in call.metadata)
