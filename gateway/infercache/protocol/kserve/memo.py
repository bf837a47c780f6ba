"""Remembers what was worked out from envelopes and JSON skeletons, which callers repeat."""

from collections.abc import Callable
from functools import lru_cache
from typing import Final, Generic, TypeVar

_SHORT_BYTES: Final = 384
_SHORT_ENTRIES: Final = 8192
_LONG_BYTES: Final = 2048
_LONG_ENTRIES: Final = 512

_T = TypeVar("_T")


class Memo(Generic[_T]):
    """Keeps a function's latest results: many for short arguments, and fewer for long ones.

    Each shape of a tensor has its own envelope, so a model may have thousands. Safe in any thread.
    """

    def __init__(self, function: Callable[..., _T]) -> None:
        self._function = function
        self._short: Callable[..., _T] = lru_cache(_SHORT_ENTRIES)(function)
        self._long: Callable[..., _T] = lru_cache(_LONG_ENTRIES)(function)

    def for_size(self, size: int) -> Callable[..., _T]:
        """Returns the function to call with arguments of this many bytes."""
        if size <= _SHORT_BYTES:
            return self._short
        return self._long if size <= _LONG_BYTES else self._function
