"""The questions that the cache asks about a wire format. `apis/` has the classes that answer."""

import asyncio
from enum import Enum, auto
from math import inf
from typing import TYPE_CHECKING

from mypy_extensions import mypyc_attr

from infercache.cache.comparison import Comparison
from infercache.config.prefixes import Prefixes, Prompt
from infercache.config.reuse import Normalize
from infercache.config.settings import Rule
from infercache.models.state import Model
from infercache.protocol.headers import KeyedHeaders
from infercache.protocol.key import Keyspace
from infercache.protocol.outcome import Outcome, Reason
from infercache.protocol.request import Batch, Request
from infercache.protocol.status import Reply
from infercache.telemetry.counters import Usage
from infercache.upstream.replica import Message
from infercache.upstream.replicas import Replicas

if TYPE_CHECKING:
    from infercache.cache.plan import Query


class Sharing(Enum):
    """Whether a reply may be given to callers other than its own, as far as its headers show."""

    AS_IT_GROWS = auto()  # others get the same bytes, so they can read them as they arrive
    WHEN_COMPLETE = auto()  # it must be checked or rewritten for each, so others wait for its end
    NEVER = auto()


class Answers:
    """The answers that an API has cut from a complete reply, and what may be done with them."""

    def __init__(
        self, bodies: list[bytes], fault: Reason | None = None, is_private: bool = False
    ) -> None:
        self.bodies = bodies
        """The bytes to store for each key of the query; empty if the reply cannot be reused."""
        self.fault = fault
        """Why the bodies must not be stored. Calls that joined may still be given them."""
        self.is_private = is_private
        """Whether the bodies are only for the caller whose request was sent."""
        self.why = ""
        """What in the body makes it uncacheable, in words that quote nothing of it."""


@mypyc_attr(allow_interpreted_subclasses=True)
class Api:
    """One wire format: how its requests are keyed and sent, and its replies stored and served.

    An API keeps no state, and is only given requests that it has read itself. A new API needs
    `name`, `key`, `message`, `answers` and `reply`. Pins, and verification with workers, also need
    `pack` and `unpack`. The rest have defaults.
    """

    name: str = ""
    has_tensors: bool = False
    """Whether `steps`, `similar` and `status_in_parameters` apply to its requests."""

    drifts: bool = False
    """Whether the same weights may now and then give another answer, as an LLM's do."""

    reports_usage: bool = False
    """Whether its responses end with counts of tokens, which `usage` reads."""

    # What are this request's keys?

    def refusal(self, request: Request, rule: Rule) -> Reason | None:
        """Returns why this rule does not cache the request, though another rule might."""
        return None

    def key(self, space: Keyspace, headers: KeyedHeaders, request: Request) -> bytes:
        """Makes the key of a whole request, from all in it that could change the answer."""
        raise NotImplementedError

    def rows_in(self, request: Request) -> int | None:
        """Returns how many rows a request claims to have; None if it is always cached whole."""
        return None

    def batch(self, request: Request) -> Batch:
        """Cuts into rows a request for which `rows_in` gave a number. Raises UnsplittableError."""
        raise NotImplementedError

    def kind_of(self, request: Request) -> bytes:
        """Returns a label for the requests whose replies are laid out like this one's.

        Once one reply cannot be cut into rows, the other requests of its kind are not cut either.
        """
        return b""

    def normalized(self, request: Request, how: Normalize) -> Request | None:
        """Rewrites a request's inputs; None if nothing changes. Raises TooLargeToNormalizeError."""
        return None

    def describe(self, space: Keyspace, request: Request) -> list[tuple[str, str]]:
        """Lists the parts of a request that are in its key, as names and values for `explain`."""
        return []

    def keyed_body(self, request: Request) -> bytes:
        """Returns a request's body if a route's `ignore_fields` could apply to it; else empty."""
        return b""

    # How do I ask a replica?

    def replicas(self, model: Model) -> Replicas:
        """Returns the replicas of a model that speak this API."""
        return model.catalog.replicas

    def message(self, request: Request, model: Model) -> Message:
        """Builds the message that is sent to a replica for a request."""
        raise NotImplementedError

    def prompt(self, request: Request, prefixes: Prefixes) -> Prompt | None:
        """Returns the prompt that steers a request to a replica with its prefix, if it has one."""
        return None

    def routing_text(self, request: Request) -> bytes | None:
        """Returns the prompt by whose prefix a request is routed even with no rule to say so."""
        return None

    def is_worth_finishing(self, request: Request) -> bool:
        """Whether a fill may run on, to be stored, once all its callers have left."""
        return True

    def retaining(self, request: Request, model: Model, tokens: int) -> Message:
        """Builds a `message` that asks the engine to keep the prompt's first `tokens` cached."""
        return self.message(request, model)

    def usage(self, tail: bytes) -> Usage | None:
        """Reads from the last bytes of a response how much of its prompt the engine reused."""
        return None

    # May this reply be stored, and as which bytes for each key?

    def sharing(self, query: "Query", reply: Reply) -> Sharing:
        """Decides from a reply's headers whether, and when, calls that joined may have its body."""
        return Sharing.WHEN_COMPLETE

    def may_pass_on(self, query: "Query", part: bytes) -> bool:
        """Whether other callers may be given this part of a body that is shared as it grows."""
        return True

    def answers(self, query: "Query", reply: Reply) -> Answers:
        """Cuts a complete reply, which is no error, into an answer for each key.

        Raises UnsplittableError if the query is for rows, and the reply has none.
        """
        raise NotImplementedError

    def lifetime(self, query: "Query", reply: Reply) -> float:
        """Returns for how many more seconds the server lets a reply be reused."""
        return inf

    def is_quick_to_cut(self, reply: Reply) -> bool:
        """Whether `answers` may run in the event loop. If not, it is run in a thread."""
        return True

    # What does the caller get?

    def reply(self, query: "Query", bodies: list[bytes]) -> Outcome:
        """Makes the caller's reply from an answer for each key. Raises UnsplittableError."""
        raise NotImplementedError

    def head_for_others(self, query: "Query", reply: Reply) -> list[tuple[bytes, bytes]]:
        """Returns the headers that calls which joined get with a body shared as it grows."""
        return []

    def error_for(self, other: "Query", sender: "Query", error: Reply) -> Reply | None:
        """Returns the error to give `other`, which joined the flight that `sender` launched.

        Returns None if the error may hold for its sender alone. Then `other` asks the upstream.
        """
        return None

    def error_stands_for_batch(self, error: Reply) -> bool:
        """Whether the error for some rows of a batch may be given as the whole batch's."""
        return True

    # Do two answers agree?

    def agree(self, first: bytes, second: bytes, comparison: Comparison) -> bool:
        """Whether two stored answers are the same, allowing for noise and ignored fields."""
        return first == second

    def probe(self, request: Request) -> Request:
        """Makes the request that verifies this one's answer, which may be a cheaper one."""
        return request

    def are_of_one_model(self, first: bytes, second: bytes) -> bool:
        """Whether two answers name the same model, which no drift would change."""
        return True

    def is_quick_to_compare(self, body: bytes) -> bool:
        """Whether `agree` may run in the event loop on this answer."""
        return True

    def model_behind(self, request: Request) -> str:
        """Names the model that a request reaches, where one route leads to several.

        Each of those models is verified by itself. The name is empty if there is only one.
        """
        return ""

    # How is a request kept, for a pin or for another process?

    def pack(self, request: Request) -> bytes:
        """Writes a request as bytes, less its `id`. Equal requests give equal bytes."""
        raise NotImplementedError

    def unpack(self, packed: bytes) -> Request:
        """Reads what `pack` wrote."""
        raise NotImplementedError


async def answers_in(query: "Query", reply: Reply) -> Answers:
    """Has the query's API cut a complete reply, in a thread if that would be slow."""
    if query.api.is_quick_to_cut(reply):
        return query.answers(reply)
    return await asyncio.to_thread(query.answers, reply)


async def all_agree(
    query: "Query", first: list[bytes], second: list[bytes], comparison: Comparison | None = None
) -> bool:
    """Whether two lists of answers to a query agree, compared in a thread if they are large.

    A caller that wants to know which fields differ gives its own `comparison`.
    """
    api, terms = query.api, comparison or Comparison.under(query.model.policy)
    if len(first) != len(second):
        return False
    pairs = [(one, other) for one, other in zip(first, second, strict=True) if one != other]

    def compare() -> bool:
        return all(api.agree(one, other, terms) for one, other in pairs)

    if not pairs or (len(pairs) == 1 and all(map(api.is_quick_to_compare, pairs[0]))):
        return compare()
    return await asyncio.to_thread(compare)
