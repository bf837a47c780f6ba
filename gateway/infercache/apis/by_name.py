"""Finds an API again by its name, for a request that was saved or sent to another process."""

from infercache.apis.kserve.grpc import KSERVE_GRPC
from infercache.cache.api import Api


def api_named(name: str) -> Api:
    """Returns the API of this name. Raises KeyError if there is none."""
    if name == KSERVE_GRPC.name:
        return KSERVE_GRPC
    # Only now, so that a gateway with no REST port never loads HTTP's.
    from infercache.apis.kserve.rest import KSERVE_REST
    from infercache.apis.registry import ROUTE_APIS

    return KSERVE_REST if name == KSERVE_REST.name else ROUTE_APIS[name]
