"""Computes the geometry of the page's drawings, in a box of 100 by 100."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from infercache.services.status.history import Tally
from infercache_protos import admin

_GAP = 0.2
"""The share of a column's slot that is left empty."""


class Columns(NamedTuple):
    """SVG paths of the hits' parts of some columns, and of the misses' parts above them."""

    hits: str
    misses: str


class Curve(NamedTuple):
    """SVG paths of a line, and of the area under it."""

    line: str
    area: str


class Segment(NamedTuple):
    """One part of a stacked bar."""

    name: str
    amount: int
    start: float
    width: float


def columns(tallies: Sequence[Tally]) -> Columns:
    """Returns the paths of a chart of hit ratios over time, with a column for each tally.

    A column with any lookups has the full height, so that a single call is as plain to see as many.
    """
    hits = misses = ""
    step = 100 / len(tallies)
    for slot, tally in enumerate(tallies):
        if tally.lookups:
            left, width, top = step * (slot + _GAP / 2), step * (1 - _GAP), 100 * (1 - tally.ratio)
            hits += f"M{left:.1f} 100V{top:.1f}h{width:.1f}V100Z" if tally.hits else ""
            misses += f"M{left:.1f} 0V{top:.1f}h{width:.1f}V0Z" if top else ""
    return Columns(hits, misses)


def curve(points: Sequence[admin.AdvicePoint]) -> Curve:
    """Returns the paths of a chart of advised hit ratios, across the whole width."""
    step = 100 / max(1, len(points) - 1)
    path = "L".join(
        f"{step * at:.1f} {100 * (1 - point.hit_ratio):.1f}" for at, point in enumerate(points)
    )
    return Curve(f"M{path}", f"M0 100L{path}V100Z")


def segments(amounts: Mapping[str, int]) -> list[Segment]:
    """Returns the parts of a stacked bar, with the largest first."""
    total, start, parts = sum(amounts.values()), 0.0, []
    for name, amount in sorted(amounts.items(), key=lambda item: (-item[1], item[0])):
        if amount:
            width = 100 * amount / total
            parts.append(Segment(name, amount, round(start, 2), round(width, 2)))
            start += width
    return parts
