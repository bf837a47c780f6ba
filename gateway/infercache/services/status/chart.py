"""Computes the geometry of the page's drawings, in a box of 100 by 100."""

import math
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from infercache_protos import admin


class Trace(NamedTuple):
    """SVG paths of a line, and of the area under it."""

    line: str
    area: str


class Segment(NamedTuple):
    """One part of a stacked bar."""

    name: str
    amount: int
    start: float
    width: float


def trace(ratios: Sequence[float], slots: int) -> Trace:
    """Returns the paths of a chart of ratios over time.

    The last ratio is at the right edge, `slots` ratios fill the width, and NaN is a gap.
    """
    line = area = ""
    points = enumerate(ratios, start=slots - len(ratios))
    for idle, group in groupby(points, key=lambda point: math.isnan(point[1])):
        if idle:
            continue
        run = [(100 * slot / (slots - 1), 100 * (1 - ratio)) for slot, ratio in group]
        path = "L".join(f"{x:.1f} {y:.1f}" for x, y in run)
        line += f"M{path}h0"  # the empty stroke draws a lone sample as a dot
        area += f"M{run[0][0]:.1f} 100L{path}V100Z"
    return Trace(line, area)


def curve(points: Sequence[admin.AdvicePoint]) -> Trace:
    """Returns the paths of a chart of advised hit ratios, across the whole width."""
    return trace([point.hit_ratio for point in points], max(2, len(points)))


def segments(amounts: Mapping[str, int]) -> list[Segment]:
    """Returns the parts of a stacked bar, with the largest first."""
    total, start, parts = sum(amounts.values()), 0.0, []
    for name, amount in sorted(amounts.items(), key=lambda item: (-item[1], item[0])):
        if amount:
            width = 100 * amount / total
            parts.append(Segment(name, amount, round(start, 2), round(width, 2)))
            start += width
    return parts
