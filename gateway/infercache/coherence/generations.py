"""Each model's generation: a random token in its keys, replaced to retire all its answers."""

import secrets
from collections.abc import Callable, Collection
from dataclasses import dataclass

_TOKEN_BYTES = 16


@dataclass(slots=True)
class Generation:
    token: bytes
    """Random, because a counter that restarted would bring old entries back."""
    serial: int
    """Above that of every token it replaced, so that a retired one is known when it comes back."""
    provisional: bool = False
    """Made for want of another: a token that is already in the shared store wins."""
    unsaved: bool = True
    replaces: bytes = b""
    """The token that the shared store held when this one was made."""
    overtaken: bool = False
    """A purge elsewhere may be newer than its answers, so it must never be shared."""

    def shareable(self) -> "Generation":
        if not self.overtaken:
            return self
        token = secrets.token_bytes(_TOKEN_BYTES)
        return Generation(token, self.serial + 1, self.provisional, replaces=self.replaces)


class Generations:
    def __init__(self, clock: Callable[[], float]) -> None:
        self.current: dict[str, Generation] = {}
        self.shared = False
        self.on_unsaved: Callable[[], None] = lambda: None
        self._clock = clock

    def token(self, model: str) -> bytes:
        if model not in self.current:
            self.rotate(model).provisional = True
        return self.current[model].token

    def rotate(self, model: str, after: int = 0) -> Generation:
        replaces = b""
        if old := self.current.get(model):
            after, replaces = max(after, old.serial), old.replaces if old.unsaved else old.token
        serial = max(int(self._clock() * 1000), after + 1)
        token = secrets.token_bytes(_TOKEN_BYTES)
        generation = self.current[model] = Generation(token, serial, replaces=replaces)
        self.on_unsaved()
        return generation

    def settled(self) -> dict[str, bytes]:
        """The tokens that no store can overrule."""
        return {name: each.token for name, each in self.current.items() if not each.provisional}

    def keep_only(self, models: Collection[str]) -> None:
        """A rotation that other gateways have yet to hear of is kept until they can."""
        self.current = {
            name: generation
            for name, generation in self.current.items()
            if name in models or (self.shared and generation.unsaved and not generation.provisional)
        }
