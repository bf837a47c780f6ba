"""Divides a batch's counts, such as its tokens, among its rows, and adds rows' shares up again."""

from itertools import accumulate, pairwise
from typing import Any


def shares(usage: Any, weights: list[int]) -> list[Any]:
    """Divides `usage` among the inputs, by their weights. Whole numbers add up exactly."""
    if isinstance(usage, dict):
        columns = {key: shares(value, weights) for key, value in usage.items()}
        return [{key: each[row] for key, each in columns.items()} for row in range(len(weights))]
    whole = sum(weights)
    if type(usage) is int:
        ends = [(usage * so_far + whole // 2) // whole for so_far in accumulate(weights)]
        return [end - start for start, end in pairwise([0, *ends])]
    return [usage * each / whole if type(usage) is float else usage for each in weights]


def total(usages: list[Any]) -> Any:
    """Adds up the inputs' shares of `usage`."""
    first = usages[0]
    if isinstance(first, dict):
        whole = [each for each in usages if isinstance(each, dict)]
        return {key: total([each.get(key) for each in whole]) for key in first}
    numbers = [each for each in usages if type(each) in (int, float)]
    return sum(numbers) if type(first) in (int, float) else first
