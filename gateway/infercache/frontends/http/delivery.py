"""Decides how a KServe REST call reaches its upstream: as it came, as gRPC, or not at all.

A model on MLServer or KServe sees a REST call and its gRPC twin differently, and Triton guards each
port by its own options. So a call goes as it came wherever there are `urls` to send it to.
"""

from enum import IntEnum, auto
from typing import Final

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
        # Read once, as a reload changes neither `upstreams` nor `offline`.
        upstreams, offline = models.settings.upstreams, models.settings.offline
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
    return f"upstreams.{name}.urls" + " (--http-upstream)" * (name == "default")


def remedy(catalog: Catalog) -> str:
    """Says how to have calls that are REFUSED served."""
    return (
        f"set {urls_setting(catalog)} to the server's HTTP port, "
        f"or upstreams.{catalog.replicas.name}.translate_rest: true to send them as gRPC"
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
