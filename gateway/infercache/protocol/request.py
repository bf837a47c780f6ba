"""A request as the cache sees it, whatever its wire format. Each API has its own subclasses."""

from collections.abc import Sequence

from mypy_extensions import mypyc_attr

from infercache.protocol.headers import KeyedHeaders
from infercache.protocol.key import Keyspace
from infercache.protocol.outcome import Reason
from infercache.protocol.status import Metadata


@mypyc_attr(allow_interpreted_subclasses=True)
class Request:
    """What the cache knows of a request. Only its API reads the rest."""

    rows: int = 0
    """How many rows it seems to have; zero if it does not look like a batch."""
    host_name: bytes = b""
    """The name by which an HTTP caller called the gateway; empty for an address or localhost."""
    credentials: Metadata = ()
    """Any that it carries outside its headers, as in a URL's query."""

    def __init__(
        self, model_name: str, version: str, request_id: bytes, size: int, bypass: Reason | None
    ) -> None:
        self.model_name = model_name
        self.version = version
        """The version that it asks for; empty for the latest."""
        self.id = request_id
        """The caller's own name for it, which is not keyed, and which a hit must carry."""
        self.size = size
        self.bypass = bypass
        """Why its answer must not be cached, whatever the rules say."""

    def affinity(self, peer: str) -> bytes | None:
        """Returns what ties the request to one replica, such as its sequence, or else None."""
        return None

    def has_input(self, text: bytes) -> bool:
        """Whether this text is in the keyed part of the request, so a reply may quote it."""
        return False

    def unkeyed_texts(self) -> list[bytes]:
        """Lists the values in its body, other than `id`, that its key leaves out."""
        return []


@mypyc_attr(allow_interpreted_subclasses=True)
class Batch:
    """A request cut into rows, each of which is cached by itself."""

    def __init__(self, size: int) -> None:
        self.size = size

    def keys(self, space: Keyspace, headers: KeyedHeaders) -> list[bytes]:
        """Returns a key for each row: the key of a request for that row alone."""
        raise NotImplementedError

    def part(self, rows: Sequence[int]) -> Request:
        """Makes the request for these rows only."""
        raise NotImplementedError

    def check_reply(self, body: bytes) -> None:
        """Raises UnsplittableError if the reply to the whole batch has no answer for each row."""


class UnsplittableError(ValueError):
    """A request or a reply is not a batch of rows, or rows do not fit together."""


class BatchTooLargeError(UnsplittableError):
    """A batch is so large that cutting or joining it would hold the event loop up."""


class MixedAnswersError(UnsplittableError):
    """The answers to a batch's rows are from different models."""


class TooLargeToNormalizeError(ValueError):
    """A request is so large that rewriting it would hold the event loop up."""
