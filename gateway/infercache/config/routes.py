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
    api: Literal["opaque", "openai-embeddings"] = OPAQUE
    ignore_response_headers: frozenset[Annotated[str, AfterValidator(_header)]] = frozenset()
    """Response headers that neither forbid storing nor are replayed."""

    @model_validator(mode="before")
    @classmethod
    def _named_after_its_path(cls, fields: Any) -> Any:
        return {"name": fields.get("path"), **fields} if isinstance(fields, dict) else fields


def route_for(routes: Iterable[Route], target: str) -> Route | None:
    """Returns the first route that a request's path matches. `target` may have a query."""
    path = target.partition("?")[0]
    return next((each for each in routes if fnmatchcase(path, each.path)), None)
