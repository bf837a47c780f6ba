"""Searches one set of vectors for the nearest. It is synchronous and belongs to one thread.

A few vectors are scanned, which spares a graph's fixed cost. Many are in a usearch graph, which
never gives memory back, so one that has shrunk is replaced, a few vectors at a time.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from usearch.index import Index

Vector = NDArray[np.float32]

_MOST_SCANNED = 256
_MOVED_AT_ONCE = 8
_LEAST_FULL = 0.6


class VectorIndex:
    """Holds vectors with the same number of dimensions, each under an integer label."""

    def __init__(self, metric: str, dimensions: int) -> None:
        self._cosine = metric == "cosine"
        self._dimensions = dimensions
        self._few: dict[int, Vector] = {}
        self._graph: Any = None
        self._peak = 0
        self._old_graph: Any = None
        self._to_move: list[int] = []

    def add(self, label: int, vector: Vector) -> None:
        vector = self._scaled(vector)
        if self._graph is not None:
            self._graph.add(label, vector, threads=1)
            self._peak = max(self._peak, len(self._graph))
            return
        self._few[label] = vector
        if len(self._few) > _MOST_SCANNED:
            # Among unit vectors, the nearest by l2 is the nearest by cosine.
            self._graph = Index(ndim=self._dimensions, metric="l2sq", dtype="f32")
            self._graph.add(np.array([*self._few]), np.stack([*self._few.values()]), threads=1)
            self._few, self._peak = {}, len(self._graph)

    def remove(self, label: int) -> None:
        self._few.pop(label, None)
        for graph in self._graphs():
            graph.remove(label, threads=1)

    def nearest(self, vector: Vector) -> tuple[int, float] | None:
        """Returns the nearest vector's label and distance, or None if the index is empty.

        The distance is computed here, because usearch's is approximate.
        """
        vector = self._scaled(vector)
        candidates = dict(self._few)
        for graph in self._graphs():
            for label in graph.search(vector, 1, threads=1).keys.tolist():
                candidates[label] = graph.get(label)
        if not candidates:
            return None
        gaps = np.array([*candidates.values()]) - vector
        squares = np.einsum("ij,ij->i", gaps, gaps)
        least = float(squares.min())
        return [*candidates][squares.argmin()], least / 2 if self._cosine else least**0.5

    def compact(self) -> bool:
        """Moves a few vectors out of a graph that has shrunk. Returns whether to call again."""
        if self._old_graph is None:
            if self._graph is None or len(self._graph) >= self._peak * _LEAST_FULL:
                return False
            self._old_graph, self._graph = self._graph, None
            self._to_move = self._old_graph.keys[:].tolist()
        for _ in range(min(_MOVED_AT_ONCE, len(self._to_move))):
            if (label := self._to_move.pop()) in self._old_graph:
                self.add(label, self._old_graph.get(label))
        if not self._to_move:
            self._old_graph = None
        return True

    def _graphs(self) -> list[Any]:
        return [graph for graph in (self._graph, self._old_graph) if graph is not None]

    def _scaled(self, vector: Vector) -> Vector:
        """Normalises a vector to unit length if the metric is cosine."""
        return vector / np.linalg.norm(vector) if self._cosine else vector
