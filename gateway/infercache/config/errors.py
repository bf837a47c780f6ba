"""The released import path of `ConfigError`."""

from infercache.errors import ConfigError

__all__ = ["ConfigError"]
