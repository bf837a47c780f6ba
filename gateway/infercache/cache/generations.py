"""Each model's generation: a random token in its keys, replaced to retire all its answers."""

import secrets
from collections.abc import Collection

_TOKEN_BYTES = 16


class Generations:
    """Random, because a counter that restarted would bring old entries back."""

    def __init__(self) -> None:
        self._tokens: dict[str, bytes] = {}

    def token(self, model: str) -> bytes:
        if model not in self._tokens:
            self.rotate(model)
        return self._tokens[model]

    def rotate(self, model: str) -> None:
        self._tokens[model] = secrets.token_bytes(_TOKEN_BYTES)

    def keep_only(self, models: Collection[str]) -> None:
        self._tokens = {name: token for name, token in self._tokens.items() if name in models}
