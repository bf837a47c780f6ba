"""Builds a gateway from its parts, starts it and drains it.

This is the only package that picks a store or a listener. A gateway is composed of three things:

    runtime         what all the parts of one process share: settings, counters and health
    control plane   what exists once, however many processes there are (`control`, `local_control`)
    data plane      what answers clients, in each process that does (`data_plane`)

`gateway` puts them together for a lone process or a supervisor, and `workers.worker` for a worker.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from infercache.app.gateway import Gateway
    from infercache.models.report import ModelReport

__all__ = ["Gateway", "ModelReport"]


def __getattr__(name: str) -> object:
    """Imports a public name on first use, so that a worker does not load the supervisor's code."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("infercache.app.gateway"), name)
