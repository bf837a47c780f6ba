"""Each model's generation: a random token in its keys, replaced to retire all its answers."""

import asyncio
import secrets
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from enum import Enum, auto

from infercache.protocol.bans import MOST_BANS, merged

_TOKEN_BYTES = 16
_KEY_FORMAT_MARK = b"\0k2\0"
"""Ends every new token. Only a token without it can have entries under keys of format 1."""


def new_token() -> bytes:
    return secrets.token_bytes(_TOKEN_BYTES - len(_KEY_FORMAT_MARK)) + _KEY_FORMAT_MARK


def predates_key_format(token: bytes) -> bool:
    """Whether an earlier release made this token, and so may have stored under old keys."""
    return not token.endswith(_KEY_FORMAT_MARK)


class State(Enum):
    """How a generation stands with the shared store."""

    PROVISIONAL = auto()  # made for want of another: a token that the store holds wins over it
    ROTATED = auto()  # made to retire answers: it goes on top of what the store holds
    # As those two, but a purge elsewhere may be newer than its answers, so it is never shared.
    PROVISIONAL_OVERTAKEN = auto()
    ROTATED_OVERTAKEN = auto()
    SHARED = auto()


class Sighting(Enum):
    """What an attempt to share a generation showed."""

    STORED = auto()  # the store holds its token
    OVERTAKEN = auto()  # the store was out of reach, or holds a token that we had not seen


_TRANSITIONS = {
    **{(state, Sighting.STORED): State.SHARED for state in State},
    (State.PROVISIONAL, Sighting.OVERTAKEN): State.PROVISIONAL_OVERTAKEN,
    (State.ROTATED, Sighting.OVERTAKEN): State.ROTATED_OVERTAKEN,
}


@dataclass(slots=True)
class Generation:
    """The answers of one model between two purges."""

    token: bytes
    """Random, because a counter that restarted would bring old entries back."""
    serial: int
    """Above that of every token it replaced, so that a retired one is known when it comes back."""
    state: State = State.SHARED
    replaces: bytes = b""
    """The token that the shared store held when this one was made."""
    bans: frozenset[bytes] = frozenset()
    has_unshared_bans: bool = False
    encoded_bans: tuple[frozenset[bytes], bytes] = field(
        default=(frozenset(), b""), compare=False, repr=False
    )
    """The bans that were last encoded, and their bytes: every poll compares them."""

    @property
    def is_provisional(self) -> bool:
        """Whether the token was made for want of another, so that a shared one replaces it."""
        return self.state in (State.PROVISIONAL, State.PROVISIONAL_OVERTAKEN)

    @property
    def is_unshared_rotation(self) -> bool:
        """Whether the token was made to retire answers, and the shared store lacks it so far."""
        return self.state in (State.ROTATED, State.ROTATED_OVERTAKEN)

    def note(self, sighting: Sighting) -> None:
        """Moves to the state that follows from an attempt to share this generation."""
        self.state = _TRANSITIONS.get((self.state, sighting), self.state)

    def shareable(self) -> "Generation":
        """Returns this generation or, if it was overtaken, a successor with no answers yet."""
        if self.state not in (State.PROVISIONAL_OVERTAKEN, State.ROTATED_OVERTAKEN):
            return self
        return Generation(new_token(), self.serial + 1, self.state, self.replaces)


class Generations:
    """The current generation of each model."""

    def __init__(self, clock: Callable[[], float], *, has_store: bool) -> None:
        self.current: dict[str, Generation] = {}
        self.rotated = asyncio.Event()
        """Set when there is a new one to share."""
        self._has_store = has_store
        self._clock = clock

    def of(self, model: str) -> tuple[bytes, frozenset[bytes]]:
        """Returns a model's token and bans, making a provisional generation if it has none."""
        generation = self.current.get(model) or self.rotate(model, state=State.PROVISIONAL)
        return generation.token, generation.bans

    def ban(self, model: str, bans: Collection[bytes]) -> bool:
        """Adds bans to a model's generation, and returns whether it could.

        It cannot if the generation has too many, or is not the one that other gateways have.
        """
        generation = self.current[model]
        if len(together := merged(generation.bans, bans)) > MOST_BANS:
            return False
        if self._has_store and generation.state is not State.SHARED:
            return False
        generation.bans, generation.has_unshared_bans = together, self._has_store
        self.rotated.set()
        return True

    def rotate(self, model: str, after: int = 0, state: State = State.ROTATED) -> Generation:
        """Gives a model a new generation, whose serial is above `after` and the old one's."""
        replaces = b""
        if old := self.current.get(model):
            after = max(after, old.serial)
            replaces = old.token if old.state is State.SHARED else old.replaces
        serial = max(int(self._clock() * 1000), after + 1)
        self.current[model] = Generation(new_token(), serial, state, replaces)
        self.rotated.set()
        return self.current[model]

    def settled(self) -> dict[str, bytes]:
        """Returns, by model, the tokens that no store can overrule."""
        return {name: each.token for name, each in self.current.items() if not each.is_provisional}

    def keep_only(self, models: Collection[str]) -> None:
        """Forgets the generations of all other models.

        A rotation that other gateways have yet to hear of is kept until they can.
        """
        self.current = {
            name: generation
            for name, generation in self.current.items()
            if name in models or (self._has_store and generation.is_unshared_rotation)
        }
