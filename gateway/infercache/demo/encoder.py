"""The demonstration's model: a small transformer in numpy that turns text into a vector.

Its weights are seeded noise, so the vectors mean nothing, but the arithmetic is a real encoder's.
"""

import numpy as np
from numpy.typing import NDArray

DIMENSIONS = 16
_WIDTH = 256
_LAYERS = 4
_TOKENS = 64

Floats = NDArray[np.float32]


class Encoder:
    """A transformer encoder with fixed random weights."""

    def __init__(self) -> None:
        random = np.random.default_rng(0)

        def weights(rows: int, columns: int) -> Floats:
            return random.standard_normal((rows, columns), np.float32) * np.float32(rows**-0.5)

        self._bytes = weights(256, _WIDTH)
        self._positions = weights(_TOKENS, _WIDTH)
        self._layers = [
            (weights(_WIDTH, 3 * _WIDTH), weights(_WIDTH, 4 * _WIDTH), weights(4 * _WIDTH, _WIDTH))
            for _ in range(_LAYERS)
        ]
        self._head = weights(_WIDTH, DIMENSIONS)

    def encode(self, text: bytes) -> Floats:
        """Returns a unit vector for the text's first 64 bytes."""
        tokens = np.frombuffer(text[:_TOKENS].ljust(_TOKENS, b"\0"), np.uint8)
        state = _normalize(self._bytes[tokens] + self._positions)
        for attention, widen, narrow in self._layers:
            queries, keys, values = np.split(state @ attention, 3, axis=1)
            scores = queries @ keys.T * _WIDTH**-0.5
            scores = np.exp(scores - scores.max(axis=1, keepdims=True))
            state = _normalize(state + scores / scores.sum(axis=1, keepdims=True) @ values)
            state = _normalize(state + np.maximum(state @ widen, 0) @ narrow)
        vector = state.mean(axis=0) @ self._head
        return np.asarray(vector / np.linalg.norm(vector), np.float32)


def _normalize(state: Floats) -> Floats:
    """Applies layer normalisation to each token's vector."""
    centred = state - state.mean(axis=1, keepdims=True)
    return np.asarray(centred / (centred.std(axis=1, keepdims=True) + 1e-5), np.float32)
