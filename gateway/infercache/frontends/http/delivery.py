"""Decides how a KServe REST call reaches its upstream: as it came, as gRPC, or not at all.

A model on MLServer or KServe sees a REST call and its gRPC twin differently, and Triton guards each
port by its own options. So a call goes as it came wherever there are `urls` to send it to.
"""

from enum import IntEnum, auto
from typing import Final

from infercache.config.routes import DEFAULT_UPSTREAM
from infercache.config.rules import rule_for, upstream_of
from infercache.frontends.http.targets import Target
from infercache.models.table import ModelTable
from infercache.upstream.catalog import Catalog

DEMO_SERVER: Final = "infercache-demo"
"""The name of the demonstration's server, which has no HTTP port."""


class Delivery(IntEnum):
    """How a call reaches its upstream."""

    RELAYED = auto()
    """It goes to the upstream's `urls` as it came."""
    TRANSLATED = auto()
    """It goes to the upstream's `addresses` as gRPC."""
    REFUSED = auto()
    """There are no `urls`, and translating it could change what it does."""
    UNDECIDED = auto()
    """It depends on the kind of server, and the upstream has not answered yet."""


class Deliveries:
    """Applies the rule to each kind of call. `catalog` is always the gRPC side of its upstream."""

    def __init__(self, models: ModelTable) -> None:
        self._models = models
        self._relayed: set[str] = set()
        self._translated: set[str] = set()
        self.read_settings()

    def read_settings(self) -> None:
        """Notes which upstreams relay and which translate. It is called again after a reload."""
        upstreams, offline = self._models.settings.upstreams, self._models.settings.offline
        with_grpc = {name for name, each in upstreams.items() if each.addresses}
        self._relayed = {name for name, each in upstreams.items() if each.urls}
        self._translated = {name for name in with_grpc if upstreams[name].translate_rest}
        if offline:  # nothing is sent, and what is recorded is in gRPC's form
            self._relayed -= with_grpc
            self._translated = with_grpc

    def of_inference(self, catalog: Catalog, needs_tensors: bool) -> Delivery:
        """`needs_tensors` is whether the model's rule has rows, steps, normalize or similar."""
        name = catalog.replicas.name
        if name in self._translated:
            return Delivery.TRANSLATED
        reads_both_alike = catalog.is_triton or catalog.server_name == DEMO_SERVER
        if name in self._relayed:
            return Delivery.TRANSLATED if needs_tensors and reads_both_alike else Delivery.RELAYED
        if reads_both_alike:
            return Delivery.TRANSLATED
        return Delivery.REFUSED if catalog.loaded else Delivery.UNDECIDED

    def of_load(self, catalog: Catalog) -> Delivery:
        """A translated load or unload would pass by `--http-restricted-api`, even on Triton."""
        name = catalog.replicas.name
        if name in self._relayed:
            return Delivery.RELAYED
        return Delivery.TRANSLATED if name in self._translated else Delivery.REFUSED

    def of_question(self, catalog: Catalog) -> Delivery:
        """Health, metadata and the index reach no model, so any server's may be translated."""
        return Delivery.RELAYED if catalog.replicas.name in self._relayed else Delivery.TRANSLATED


def urls_setting(catalog: Catalog) -> str:
    """Names the setting that gives an upstream its HTTP port, for an error's text."""
    name = catalog.replicas.name
    return f"upstreams.{name}.urls" + " (--http-upstream)" * (name == DEFAULT_UPSTREAM)


def remedy(catalog: Catalog) -> str:
    """Says how to have calls that are REFUSED served."""
    return (
        f"set {urls_setting(catalog)} to the server's HTTP port, "
        f"or upstreams.{catalog.replicas.name}.translate_rest: true to send them as gRPC"
    )


def catalog_of(models: ModelTable, target: Target) -> Catalog:
    """Returns the gRPC side of the upstream that gets a request which no route takes."""
    return models.catalog_for(target.model) if target.model else models.default_catalog


def with_other_upstreams(advice: str, models: ModelTable, target: Target) -> str:
    """Widens the advice about a request's upstream, if nothing but a fallback chose that upstream.

    The request is then more likely meant for another upstream, which has `urls` already.
    """
    model, fixes = target.model, []
    if model and (models.served(model) or upstream_of(rule_for(models.settings, model))):
        return advice
    if target.method == "POST" and not target.is_control:
        fixes.append("add a route for its path")
    if model:
        fixes.append("name that upstream in its model's rule")
    if DEFAULT_UPSTREAM not in models.catalogs:
        fixes.append(f"rename that upstream {DEFAULT_UPSTREAM!r}")
    if not (fixes and models.http_catalogs):
        return advice
    name = catalog_of(models, target).replicas.name
    others = " or ".join([repr(each) for each in models.http_catalogs])
    return (
        f"no route or rule takes it, so it went to upstream {name!r}. If it is meant for "
        f"{others}, {', or '.join(fixes)}. If it is meant for {name!r}: {advice}"
    )


def rest_notes(models: ModelTable) -> list[str]:
    """Lists, for `infercache check`, the upstreams whose REST inferences would get a 501."""
    if not models.settings.rest_listen:
        return []
    deliveries = Deliveries(models)
    return [
        f"REST inferences for upstream {name!r} would get 501, as it is not Triton; {remedy(each)}"
        for name, each in models.catalogs.items()
        if deliveries.of_inference(each, False) is Delivery.REFUSED
    ]
