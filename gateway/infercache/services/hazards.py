"""Finds settings that are valid, but may give a caller an answer that it should not have."""

from infercache.config.globs import is_glob
from infercache.models.table import ModelTable
from infercache.protocol.headers import is_credential

_MOST_NAMED = 5


def hazards(models: ModelTable) -> list[str]:
    """Returns the warnings that `infercache check` gives of unsafe settings."""
    return _ignored_credentials(models) + _tritons_own_cache(models)


def _ignored_credentials(models: ModelTable) -> list[str]:
    """Warns of each credential that is left out of keys, unless `tenant_header` is set."""
    settings = models.settings
    if settings.tenant_header:
        return []
    lists = {"ignore_metadata": settings.ignore_metadata}
    for index, rule in enumerate(settings.models):
        lists[f"models[{index}].ignore_metadata"] = (
            rule.ignore_metadata if rule.cache else frozenset()
        )
    return [
        f"{setting} leaves {name} out of the key, so callers with no token, or a wrong one, will "
        "get hits; remove it, or set tenant_header to a header that a trusted proxy sets"
        for setting, names in lists.items()
        for name in sorted(names)
        if not is_glob(name) and is_credential(name.encode())
    ]


def _tritons_own_cache(models: ModelTable) -> list[str]:
    """Warns of each upstream whose own response cache may be on."""
    return [
        f"upstream {upstream!r} has response_cache enabled for {', '.join(names[:_MOST_NAMED])}. "
        "Triton's own cache ignores parameters and headers, and outlasts a reload, so the gateway "
        "would store its wrong answers; run Triton without --cache-config"
        for upstream, catalog in models.catalogs.items()
        if (names := catalog.cached_by_triton())
    ]
