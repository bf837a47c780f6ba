"""Reads a request again that was packed, to be saved or sent to another process."""

from collections.abc import Iterable

from infercache.apis.kserve.grpc import KSERVE_GRPC
from infercache.cache.api import Api
from infercache.config.routes import Route
from infercache.protocol.request import Request


def unpacked(api_name: str, packed: bytes, routes: Iterable[Route]) -> tuple[Api, Request]:
    """Reads what the API of this name has packed. Raises KeyError if there is no such API.

    A request to a route is read by that route's settings as they are now.
    """
    if api_name == KSERVE_GRPC.name:
        return KSERVE_GRPC, KSERVE_GRPC.unpack(packed)
    # Only now, so that a gateway with no REST port never loads HTTP's.
    from infercache.apis.kserve.rest import KSERVE_REST
    from infercache.apis.post import as_post
    from infercache.apis.registry import ROUTE_APIS, api_of, read_post

    api = KSERVE_REST if api_name == KSERVE_REST.name else ROUTE_APIS[api_name]
    post = as_post(api.unpack(packed))
    route = next((each for each in routes if each.name == post.model_name), None)
    if route is None or api_of(route) is api:
        return api, post
    return read_post(api_of(route), post.head, post.body)
