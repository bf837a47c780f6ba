"""The POSTs that are cached on a server that does not speak KServe v2."""

import re
import unicodedata
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Annotated, Any, Final, Literal

from pydantic import AfterValidator, model_validator

from infercache.config.section import Section

DEFAULT_UPSTREAM: Final = "default"
OPAQUE: Final = "opaque"
EMBEDDINGS: Final = "openai-embeddings"
CHAT: Final = "openai-chat"
_LONGEST_NAME = 512
_OF_THE_BODY = (
    "content-encoding",
    "content-length",
    "content-type",
    "inference-header-content-length",
    "transfer-encoding",
)


def _path(path: str) -> str:
    """Checks a route's path or glob, and raises ValueError if no request could match it."""
    if not path.startswith("/"):  # not quoted: a URL may hold a password
        raise ValueError("must be a path that starts with /, as in /inference, with no host")
    if not re.fullmatch(r"[!-~]+", path):
        raise ValueError(f"{path!a} can match no request; write it as it is sent, percent-encoded")
    if re.search(r"[#,'\"${}]|\?.*=", path):
        raise ValueError(
            "give one path with no query, quotes or placeholders; * stands for any text, "
            "as in /v1/models/*:predict"
        )
    return path


def _name(name: str) -> str:
    """Checks that a route's name is short and printable."""
    is_plain = name.isprintable() and unicodedata.is_normalized("NFKC", name)
    if not (is_plain and 0 < len(name) <= _LONGEST_NAME and name == name.strip()):
        raise ValueError("must be a short, plain name, such as clip")
    return name


def _header(name: str) -> str:
    """Checks the name of a response header to ignore, and returns it in lower case."""
    if not re.fullmatch(r"[0-9A-Za-z_.-]+", name):
        raise ValueError("give one header's exact name, such as set-cookie, with no value or glob")
    if name.lower() in _OF_THE_BODY:
        raise ValueError(f"a response cannot be read without its {name}; remove it")
    return name.lower()


class Route(Section):
    """A path or glob whose POSTs are cached. Rules, stats and purges call it the model `name`."""

    path: Annotated[str, AfterValidator(_path)]
    upstream: str = DEFAULT_UPSTREAM
    name: Annotated[str, AfterValidator(_name)]
    api: Literal["opaque", "openai-embeddings", "openai-chat"] = OPAQUE
    model: Annotated[str, AfterValidator(_name)] | None = None
    """A glob. Only bodies whose `model` matches take this route, so others can share its path."""
    ignore_response_headers: frozenset[Annotated[str, AfterValidator(_header)]] = frozenset()
    """Response headers that neither forbid storing nor are replayed."""

    @model_validator(mode="before")
    @classmethod
    def _named_after_its_model_or_path(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        return {"name": fields.get("model") or fields.get("path"), **fields}

    @property
    def serves_models(self) -> bool:
        """Whether its upstream's models belong in `GET /v1/models`."""
        return self.api == CHAT or self.model is not None


def routes_for(routes: Iterable[Route], target: str) -> list[Route]:
    """Lists the routes that a request's path matches, up to the first that takes any model."""
    path, found = target.partition("?")[0], []
    for route in routes:
        if fnmatchcase(path, route.path):
            found.append(route)
            if route.model is None:
                break
    return found


def route_for_model(routes: Iterable[Route], model: str | None) -> Route | None:
    """Returns the first of these routes that takes a body with this `model`, or with none."""
    for route in routes:
        if route.model is None or (model is not None and fnmatchcase(model, route.model)):
            return route
    return None
