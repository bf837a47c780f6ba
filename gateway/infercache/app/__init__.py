"""Builds everything, starts and drains it: the only place that picks a store or a listener."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from infercache.app.gateway import Gateway
    from infercache.models.report import ModelReport

__all__ = ["Gateway", "ModelReport"]


def __getattr__(name: str) -> object:
    """They are imported late, so that a worker does not load what only a supervisor uses."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("infercache.app.gateway"), name)
