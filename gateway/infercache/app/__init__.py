"""Builds everything, starts and drains it: the only place that picks a store or a listener."""

from infercache.app.gateway import Gateway
from infercache.models.report import ModelReport

__all__ = ["Gateway", "ModelReport"]
