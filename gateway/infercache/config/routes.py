"""The POSTs that are cached on a server that does not speak KServe v2."""

import re
import unicodedata
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Annotated, Any, Final, Literal, Self

from pydantic import AfterValidator, model_validator

from infercache.config.section import Section

DEFAULT_UPSTREAM: Final = "default"
OPAQUE: Final = "opaque"
JSON: Final = "json"
EMBEDDINGS: Final = "openai-embeddings"
CHAT: Final = "openai-chat"
WHOLE_BODY: Final = "."
"""In `batch`, stands for a body that is itself the list."""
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


def _field(path: str) -> str:
    """Checks the dotted path of a field in a JSON body."""
    names = path.split(".")
    is_plain = path.isprintable() and not re.search(r"[,*\[\]]|^\$\.", path)
    if not is_plain or len(path) > _LONGEST_NAME or any(not n or n != n.strip() for n in names):
        raise ValueError(
            "give one field's exact name, with dots between levels, as in meta.sent_at; "
            "a path passes through lists with no index or glob"
        )
    return path


def _list_field(path: str) -> str:
    return path if path == WHOLE_BODY else _field(path)


FieldPath = Annotated[str, AfterValidator(_field)]


def is_within(path: str, outer: str) -> bool:
    """Whether a dotted path names the field `outer`, or a field inside it."""
    return path == outer or path.startswith(outer + ".")


class BatchFields(Section):
    """Where a JSON route's request has its list of inputs, and its response an answer for each."""

    request: Annotated[str, AfterValidator(_list_field)]
    response: Annotated[str, AfterValidator(_list_field)]


class Route(Section):
    """A path or glob whose POSTs are cached. Rules, stats and purges call it the model `name`."""

    path: Annotated[str, AfterValidator(_path)]
    upstream: str = DEFAULT_UPSTREAM
    name: Annotated[str, AfterValidator(_name)]
    api: Literal["opaque", "json", "openai-embeddings", "openai-chat"] = OPAQUE
    model: Annotated[str, AfterValidator(_name)] | None = None
    """A glob. Only bodies whose `model` matches take this route, so others can share its path."""
    ignore_response_headers: frozenset[Annotated[str, AfterValidator(_header)]] = frozenset()
    """Response headers that neither forbid storing nor are replayed."""
    ignore_fields: frozenset[FieldPath] = frozenset()
    """Fields of a JSON request that are not keyed."""
    ignore_response_fields: frozenset[FieldPath] = frozenset()
    """Fields of a JSON response that verification does not compare."""
    batch: BatchFields | None = None
    """If set, each element of a JSON request's list is cached by itself."""

    @model_validator(mode="before")
    @classmethod
    def _named_after_its_model_or_path(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        return {"name": fields.get("model") or fields.get("path"), **fields}

    @model_validator(mode="after")
    def _fields_fit_its_api(self) -> Self:
        for name in ("ignore_fields", "batch"):
            if getattr(self, name) and self.api != JSON:
                raise ValueError(f"{name} needs api: json, but this route's api is {self.api}")
        if self.ignore_response_fields and self.api == CHAT:
            raise ValueError(
                "ignore_response_fields means nothing for openai-chat, whose verification compares "
                "only the model and the first tokens; remove it"
            )
        if self.batch is not None:
            for name, ignored, listed in (
                ("ignore_fields", self.ignore_fields, self.batch.request),
                ("ignore_response_fields", self.ignore_response_fields, self.batch.response),
            ):
                if hiding := sorted(each for each in ignored if is_within(listed, each)):
                    raise ValueError(f"{name} has {hiding[0]}, which holds the batch; remove it")
        return self

    @property
    def has_batches(self) -> bool:
        """Whether its requests are lists, whose elements can be cached one by one."""
        return self.api == EMBEDDINGS or self.batch is not None

    @property
    def kind(self) -> str:
        """What kind of route it is, in words for a message."""
        if self.api == JSON:
            return "a json route" if self.batch else "a json route with no batch"
        return f"an {self.api} route"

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
