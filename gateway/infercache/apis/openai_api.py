"""What OpenAI's APIs share: they answer in JSON, however a client says that it accepts JSON."""

from typing import Final

from mypy_extensions import mypyc_attr

from infercache.apis.http import HttpApi
from infercache.cache.plan import Query
from infercache.protocol.headers import KeyedHeaders
from infercache.protocol.http_response import HttpResponse

_ANYTHING: Final = (b"accept", b"*/*")
_ONLY_JSON: Final = (b"accept", b"application/json")


@mypyc_attr(allow_interpreted_subclasses=True)
class OpenAiApi(HttpApi):
    """An API whose responses are parsed, and are stored only if they have OpenAI's form."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.reads_responses = True

    def is_reusable(self, query: Query, response: HttpResponse) -> bool:
        """Refuses JSON that the server chose by `Accept`, as it may give `*/*` something else."""
        terms = self.terms(query, response)
        if terms and b"accept" in terms.varies_by and _ONLY_JSON in query.call.keyed.pairs:
            return False
        return super().is_reusable(query, response)


def accepting_anything(headers: KeyedHeaders) -> KeyedHeaders:
    """Returns the headers to key, in which no `Accept`, or one of just JSON, reads as `*/*`.

    So the `openai` client, curl and the gateway's own commands share their entries.
    """
    if headers.twin is None:
        accepts = [header for header in headers.pairs if header[0] == b"accept"]
        if accepts and accepts != [_ONLY_JSON]:
            return headers
        others = [header for header in headers.pairs if header[0] != b"accept"]
        headers.twin = KeyedHeaders((*others, _ANYTHING), frozenset([name for name, _ in others]))
    return headers.twin
