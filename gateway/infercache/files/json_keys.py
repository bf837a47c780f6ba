"""Refuses JSON objects that give a key twice.

Parsers disagree about such an object: Triton takes the first value, and most others the last.
"""

from typing import Any


class RepeatedKeyError(ValueError):
    """A JSON object gives `key` more than once."""

    def __init__(self, key: str) -> None:
        super().__init__(key)
        self.key = key


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Builds a JSON object, as `json`'s `object_pairs_hook`. Raises RepeatedKeyError."""
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise RepeatedKeyError(key)
        members[key] = value
    return members
