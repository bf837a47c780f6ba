"""Reads a line of OpenAI's batch format: `custom_id`, `method`, `url` and `body`."""

import re

from infercache.errors import ConfigError
from infercache.files.json_parts import Part
from infercache_protos import admin

_ORIGIN = re.compile(r"^https?://[^/]*")


def is_batch_line(value: object) -> bool:
    """Whether parsed JSON is a line of a batch file, and not itself a request."""
    return isinstance(value, dict) and "custom_id" in value and bool({"body", "url"} & set(value))


def post_in(origin: str, line: Part, value: object, route: str | None) -> admin.ClientCall.Post:
    """Returns the POST that a line describes. `route`, if given, is used in place of its `url`.

    Raises ConfigError, which starts with `origin`.
    """
    assert isinstance(value, dict)
    url = value.get("url")
    if str(value.get("method", "POST")).upper() != "POST":
        raise ConfigError(f'{origin}: method: must be "POST", as no other call is cached')
    if not isinstance(value.get("body"), dict):
        raise ConfigError(f"{origin}: body: must be the request, written as {{...}}")
    route = route or (_ORIGIN.sub("", url) if isinstance(url, str) else "")
    if not route:
        raise ConfigError(f'{origin}: url: must be a path, as "/v1/embeddings"; or give --route')
    return admin.ClientCall.Post(route=route, body=line.member("body").as_body())
