"""What fixed thresholds would have saved, replayed with exact search and every answer known."""

import numpy as np

_NEIGHBOURS = 64
_BLOCK = 1024
_THRESHOLDS = np.arange(0.002, 0.3, 0.002)


def _nearest_earlier(vectors):
    """For each request, the earlier ones that are nearest, in order, and their distances."""
    places, distances = [], []
    for start in range(0, len(vectors), _BLOCK):
        end = min(start + _BLOCK, len(vectors))
        apart = 1 - vectors[start:end] @ vectors[:end].T
        apart[np.arange(end) >= np.arange(start, end)[:, None]] = np.inf
        nearest = np.argpartition(apart, _NEIGHBOURS, axis=1)[:, :_NEIGHBOURS]
        nearest = np.take_along_axis(nearest, np.take_along_axis(apart, nearest, 1).argsort(1), 1)
        places.append(nearest)
        distances.append(np.take_along_axis(apart, nearest, 1))
    return np.concatenate(places), np.concatenate(distances)


def fixed_thresholds(vectors, answers):
    """For each threshold, the calls saved and the share of those that were wrong.

    `vectors` are of unit length and in the order sent. As in the gateway, only misses are stored,
    and a repeat of a stored request is an exact hit, which is not counted.
    """
    places, distances = _nearest_earlier(vectors)
    limits = _THRESHOLDS
    columns = np.arange(len(limits))
    stored = np.zeros((len(vectors), len(limits)), bool)
    saved, wrong = np.zeros(len(limits), int), np.zeros(len(limits), int)
    stored_copy = {}
    for at, vector in enumerate(vectors):
        near, apart = places[at], distances[at]
        first = stored[near].argmax(axis=0)
        found = stored[near[first], columns]
        neighbour, distance = near[first], np.where(found, apart[first], np.inf)
        if (unsure := ~found & (apart[-1] <= limits)).any():
            everyone = np.where(stored[:at, unsure].T, 1 - vectors[:at] @ vector, np.inf)
            neighbour[unsure], distance[unsure] = everyone.argmin(axis=1), everyone.min(axis=1)
        exact = stored_copy.setdefault(vector.tobytes(), np.zeros(len(limits), bool))
        served = (distance <= limits) & ~exact
        stored[at] = ~served & ~exact
        exact |= stored[at]
        saved += served
        wrong += served & (answers[neighbour] != answers[at])
    return saved, wrong / np.maximum(saved, 1)
