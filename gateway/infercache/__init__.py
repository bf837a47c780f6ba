"""A caching gateway for model servers.

The public API is these names. Everything else may change in any release.

    infercache.start_gateway    runs a gateway for the length of a `with` block
    infercache.Gateway          checks, starts, reloads and drains a gateway
    infercache.Settings         the configuration that a gateway is built from
    infercache.ConfigError      what an operator must fix before it can run
    infercache.__version__

Each is imported when it is first used, so that a command loads only what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING

import infercache_compiled

if TYPE_CHECKING:
    from infercache.app import Gateway
    from infercache.app.embedded import start_gateway
    from infercache.config.settings import Settings
    from infercache.errors import ConfigError

    __version__: str

__all__ = ["ConfigError", "Gateway", "Settings", "__version__", "start_gateway"]
_HOMES = {
    "ConfigError": "errors",
    "Gateway": "app",
    "Settings": "config.settings",
    "start_gateway": "app.embedded",
}

infercache_compiled.activate()


def __getattr__(name: str) -> object:
    if name == "__version__":
        return import_module(f"{__name__}.telemetry.version").VERSION
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
