"""Which API reads which request."""

from functools import lru_cache
from typing import Any, Final

import msgspec

from infercache.apis.http import HttpApi
from infercache.apis.json.api import JsonApi
from infercache.apis.opaque import OPAQUE_API, read_opaque
from infercache.apis.openai_chat.api import OPENAI_CHAT
from infercache.apis.openai_embeddings.api import OPENAI_EMBEDDINGS
from infercache.apis.post import Post, PostHead
from infercache.config.routes import JSON, Route

ROUTE_APIS: Final[dict[str, HttpApi]] = {
    api.name: api for api in (OPAQUE_API, JsonApi(None), OPENAI_CHAT, OPENAI_EMBEDDINGS)
}
"""By the name that a route's `api` gives."""
MODEL_PATH: Final = r"/v2/models/(?P<model>[^/]+)(?:/versions/(?P<version>[^/]+))?"
_MODEL_FIELD: Final = msgspec.json.Decoder(msgspec.defstruct("Body", [("model", str)]))
"""It skips the other fields without building them."""


@lru_cache(maxsize=1024)
def api_of(route: Route) -> HttpApi:
    """Returns the API that reads a route's requests. A JSON route has one of its own."""
    return JsonApi(route) if route.api == JSON else ROUTE_APIS[route.api]


def read_post(api: HttpApi, head: PostHead, body: bytes) -> tuple[HttpApi, Post]:
    """Reads a POST to a route. A body that the route's API cannot read is taken as opaque."""
    post = api.read(head, body)
    return (OPAQUE_API, read_opaque(head, body)) if post is None else (api, post)


def model_in(body: bytes) -> str | None:
    """Returns the `model` that a JSON body names, by which routes that share a path are chosen."""
    try:
        fields: Any = _MODEL_FIELD.decode(body)
    except (ValueError, RecursionError):
        return None
    return str(fields.model)


def no_route_for(model: str | None) -> str:
    """Says why no route takes a body with this `model`, or with none."""
    if model is None:
        return "the body must be a JSON object that names its `model`"
    return f"no route serves the model {model[:200]!r}; see GET /v1/models"
