"""A cacheable call that memory could not answer at once."""

from dataclasses import dataclass

from infercache.cache.model import Model, Scope
from infercache.wire.call import Call
from infercache.wire.request import Request


@dataclass(slots=True)
class Query:
    call: Call
    request: Request
    model: Model
    scope: Scope
    key: bytes
