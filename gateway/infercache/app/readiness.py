"""Prepares an upstream's stored answers for serving, once it answers or from a saved catalog."""

from infercache.app.local_control import LocalControlPlane
from infercache.errors import ConfigError
from infercache.services.validation import validate
from infercache.telemetry.logs import log
from infercache_backends.erasure import Erasure, Progress


async def prepare_loaded(control: LocalControlPlane) -> bool:
    """Prepares the upstreams whose catalogs have loaded since the last call. Returns if any had.

    Raises ConfigError if a rule cannot be followed, unless the gateway is already serving.
    """
    health, models = control.runtime.health, control.models
    awaited = {name: models.catalogs_of(name)[0] for name in health.awaited}
    loaded = [name for name, each in awaited.items() if each.loaded and not each.is_restored]
    if not loaded:
        return False
    health.awaited = [name for name in health.awaited if name not in loaded]
    try:
        validate(models, loaded)
    except ConfigError as error:
        if not health.ready:
            raise
        # Stopping now would take the other upstreams' models down.
        log.error("a rule cannot be followed", problem=str(error))
    if control.persistence and (doubted := await control.persistence.take_up(loaded)):
        await control.followers.settle()
        # A hit in memory waits for no check, so these must be read from the store again.
        await control.sweeper.erase(Erasure(doubted), Progress())
    return True


async def restore_silent(control: LocalControlPlane, upstreams: list[str]) -> bool:
    """Restores the saved catalogs of those upstreams that have never answered. Returns if any was.

    Raises ConfigError if the gateway is offline and the store lacks one of them.
    """
    persistence = control.persistence
    silent = [name for name in upstreams if not control.models.catalogs_of(name)[0].loaded]
    restored = [name for name in silent if persistence and await persistence.restore(name)]
    if control.runtime.settings.offline:
        if missing := [name for name in silent if name not in restored]:
            raise ConfigError(
                f"offline: the store has no recording of upstream {missing[0]!r}; record one "
                "by serving with the same cache settings, and without --offline"
            )
        control.runtime.health.awaited = []
    return bool(restored)
