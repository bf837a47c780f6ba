"""Every setting, with its type and default."""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Set
from fnmatch import fnmatchcase
from itertools import combinations
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    PlainValidator,
    SecretStr,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from infercache.config.caches import MIB, CacheSettings, TierName
from infercache.config.globs import is_glob
from infercache.config.prefixes import Prefixes
from infercache.config.reuse import Normalize, Similar, Tolerance
from infercache.config.routes import CHAT, DEFAULT_UPSTREAM, EMBEDDINGS, Route
from infercache.config.section import Section
from infercache.config.units import (
    Address,
    Duration,
    DurationOrNever,
    Host,
    Location,
    RemoteAddress,
    Size,
    Url,
    UrlPath,
    address_in,
    format_size,
    reaches,
    split_address,
)
from infercache.errors import suggest
from infercache.files.key_path import KeyPath

MOST_WORKERS = 256
_NEVER_CALLED = {"addresses": ["offline.invalid:8001"], "urls": ["http://offline.invalid"]}
_LISTENERS = ("listen", "rest_listen", "http_listen", "admin_listen")
HEADER_NAME = re.compile(r"[0-9A-Za-z_.-]+")
_HEADER_GLOB = re.compile(r"(?:[0-9A-Za-z_.*?-]|\[!?[0-9A-Za-z_.-]+\])+")


def _metadata_key(key: str) -> str:
    """Checks one header's exact name, and returns it in lower case."""
    if not HEADER_NAME.fullmatch(key):
        raise ValueError("give one header's exact name, such as x-session, with no value or glob")
    return key.lower()


def _metadata_glob(glob: str) -> str:
    """Checks a glob of header names, and returns it in lower case."""
    if not _HEADER_GLOB.fullmatch(glob):
        raise ValueError("give one header's name or a glob, such as x-envoy-*, with no value")
    return glob.lower()


def _model_glob(glob: str) -> str:
    """Checks a rule's `match`, and raises ValueError if no model could match it."""
    # Stray quotes, commas and placeholders would leave a rule silently matching nothing.
    if not glob or glob != glob.strip() or re.search("[,'\"$\u2018\u2019\u201c\u201d]", glob):
        raise ValueError(f"{glob!r} can match no model; give one name or glob, such as embed-*")
    if not glob.isprintable() or not unicodedata.is_normalized("NFKC", glob):
        raise ValueError(f"{glob!a} holds an invisible or look-alike character; retype it")
    return glob


def _model_name(name: str) -> str:
    if is_glob(_model_glob(name)):
        raise ValueError(f"{name!r} is a glob; give each model's exact name")
    return name


def _cache_mode(mode: object) -> bool | str:
    if isinstance(mode, str) and mode.lower() == "shadow":
        return "shadow"
    try:
        return TypeAdapter(bool).validate_python(mode)
    except ValidationError:
        raise ValueError("must be true, false or shadow") from None


def _is_true(value: object) -> bool:
    try:
        return TypeAdapter(bool).validate_python(value)
    except ValidationError:
        return False


def _revision(revision: str) -> str:
    """Refuses a value that holds an unexpanded $VARIABLE."""
    if re.search(r"\$[{(]|(?<!\w)\$[A-Za-z_]", revision):
        raise ValueError("a $VARIABLE is not expanded, so it would never change; write the value")
    return revision


def _workers(workers: object) -> int | str:
    if (text := str(workers).strip().lower()) == "auto":
        return "auto"
    if not (re.fullmatch("[0-9]{1,9}", text) and 1 <= int(text) <= MOST_WORKERS):
        raise ValueError(f"must be auto, or a whole number from 1 to {MOST_WORKERS}")
    return int(text)


CacheMode = Annotated[bool | Literal["shadow"], PlainValidator(_cache_mode)]
Identity = Annotated[str, Field(min_length=1), AfterValidator(_revision)]
Revision = Annotated[str, AfterValidator(_revision)]
MetadataKey = Annotated[str, AfterValidator(_metadata_key)]
MetadataGlob = Annotated[str, AfterValidator(_metadata_glob)]
ModelGlob = Annotated[str, AfterValidator(_model_glob)]
ModelName = Annotated[str, AfterValidator(_model_name)]


class ListenerTls(Section):
    """The files with which the gateway serves TLS."""

    cert_file: Location
    key_file: Location
    client_ca_file: Location | None = None


class UpstreamTls(Section):
    """How a server is called over TLS."""

    enabled: bool = True
    ca_file: Location | None = None
    cert_file: Location | None = None
    key_file: Location | None = None
    server_name: str | None = None

    @model_validator(mode="after")
    def _identity_is_whole(self) -> Self:
        if (self.cert_file is None) != (self.key_file is None):
            raise ValueError("cert_file and key_file go together; give both or neither")
        return self


class UpstreamSettings(Section):
    """Where one model server's replicas are, and how the gateway calls them."""

    addresses: tuple[RemoteAddress, ...] = ()
    urls: tuple[Url, ...] = ()
    host: Host | None = None
    """The `Host` sent to `urls`. By default it is the url's, or for a loopback url the caller's."""
    health_path: UrlPath | None = None
    """What is probed at each of `urls`. By default the usual paths are tried."""
    identity: Identity | None = None
    """Gateways on one Redis or Memcached share answers only if this is the same."""
    translate_rest: bool = False
    """Whether KServe REST inferences go to `addresses` as gRPC. Without `urls`, loads do too."""
    refresh_every: Duration = Field(default=1.0, gt=0)
    tls: UpstreamTls | None = None
    metadata: dict[MetadataKey, SecretStr] = Field(default_factory=dict)
    """Headers for the gateway's own calls only. `metadata_files` reads more from files."""
    metadata_files: dict[MetadataKey, Location] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _can_be_reached(self) -> Self:
        if not (self.addresses or self.urls):
            raise ValueError("give it addresses for gRPC, urls for HTTP, or both")
        if self.translate_rest and not self.addresses:
            raise ValueError("translate_rest sends calls as gRPC, so give it addresses too")
        if (self.host or self.health_path) and not self.urls:
            raise ValueError("host and health_path apply to urls, so give it urls too")
        if len({address_in(url) for url in self.urls}) < len(set(self.urls)):
            raise ValueError("two urls have one host and port; give each an upstream of its own")
        return self


class Rule(Section):
    """How the models that `match` are treated. Durations are seconds; `never` is infinity."""

    match: ModelGlob
    upstream: str = DEFAULT_UPSTREAM
    cache: CacheMode = True
    ttl: DurationOrNever = Field(default=3600.0, gt=0)
    revision: Revision = ""
    depends_on: tuple[ModelName, ...] = ()
    ignore_metadata: frozenset[MetadataGlob] = frozenset()
    key_metadata: frozenset[MetadataGlob] | None = None
    verify_every: DurationOrNever = Field(default=30.0, gt=0)
    tolerance: Tolerance = Tolerance()
    stale_while_refresh: Duration = 0.0
    stale_if_error: Duration = 0.0
    status_in_parameters: bool = False
    max_ttl: DurationOrNever | None = None
    max_entries: int | None = Field(default=None, gt=0)
    max_size: Size | None = Field(default=None, gt=0)
    reserve: Size = 0
    when_full: Literal["evict", "keep"] = "evict"
    rows: bool = False
    steps: bool = False
    sampled: bool = False
    """Whether chat calls that sample are cached too."""
    streams: bool = False
    """Whether calls on ModelStreamInfer, and chat calls that ask for a stream, are cached too."""
    normalize: Normalize | None = None
    similar: Similar | None = None
    prefixes: Prefixes | None = None

    @model_validator(mode="after")
    def _reserve_fits(self) -> Self:
        if self.max_size is not None and self.reserve > self.max_size:
            raise ValueError("reserve is larger than max_size; lower it")
        return self


_Numbered = list[tuple[int, Rule]]


def inapplicable_to(route: Route) -> tuple[str, ...]:
    """Lists the settings of a rule that mean nothing for a route."""
    of_batches = () if route.has_batches else ("rows",)
    of_texts = () if route.api == EMBEDDINGS else ("normalize",)
    of_chat = () if route.api == CHAT else ("sampled", "streams", "prefixes")
    return ("steps", "similar", "status_in_parameters", *of_batches, *of_texts, *of_chat)


class PinSettings(Section):
    """A request whose answer is pinned from the start, with its callers' headers."""

    request: Location
    route: str | None = None
    """The path that `request`, which is then a body, is posted to."""
    metadata: dict[MetadataKey, SecretStr] = Field(default_factory=dict)
    metadata_files: dict[MetadataKey, Location] = Field(default_factory=dict)


class Limits(Section):
    """What clients may take of the gateway, in bytes, calls and time."""

    message_size: Size = Field(default=256 * MIB, gt=0, lt=1 << 31)
    metadata_size: Size = Field(default=64 << 10, gt=0, lt=1 << 31)
    streams_per_connection: int = Field(default=2048, gt=0, lt=1 << 31)
    connections: int = Field(default=10_000, gt=0)
    bytes_in_flight: Size = Field(default=2048 * MIB, gt=0)
    transfer_time: Duration = Field(default=120.0, gt=0)
    idle_time: DurationOrNever = Field(default=3600.0, gt=0)
    connection_age: DurationOrNever = Field(default=1800.0, gt=0)
    queued_fills: int = Field(default=8192, gt=0)
    abandoned_fills: int = Field(default=4, ge=0)
    fill_time: Duration = Field(default=300.0, gt=0)


class Drain(Section):
    """How long a gateway that is told to stop goes on serving."""

    delay: Duration = 0.0
    """How long the gateway serves on while not ready, so that balancers learn of the drain."""
    timeout: Duration = 25.0


def recorded_upstreams(values: Mapping[str, Any]) -> dict[str, Any]:
    """Makes placeholder upstreams for an offline gateway whose settings give none.

    They have the names that its routes and rules mention, by which their recordings are found.
    """
    routes, rules = (
        [each for each in given if isinstance(each, dict)] if isinstance(given, list) else []
        for given in (values.get("routes"), values.get("models"))
    )
    names = [str(each.get("upstream", DEFAULT_UPSTREAM)) for each in routes] or [DEFAULT_UPSTREAM]
    names += [str(each["upstream"]) for each in rules if "upstream" in each]
    return {name: dict(_NEVER_CALLED) for name in names}


class Settings(Section):
    """All of a gateway's settings."""

    listen: Address = "127.0.0.1:8101"
    rest_listen: Address | None = None
    http_listen: Address = "127.0.0.1:8102"
    admin_listen: Address = "127.0.0.1:8103"
    admin_token: SecretStr | None = None
    admin_token_file: Location | None = None
    listener: Literal["nghttp2", "grpcio"] = "nghttp2"
    workers: Annotated[int | Literal["auto"], PlainValidator(_workers)] = 1
    tls: ListenerTls | None = None
    upstreams: dict[str, UpstreamSettings] = Field(min_length=1)
    routes: tuple[Route, ...] = ()
    caches: CacheSettings = CacheSettings()
    tiers: tuple[TierName, ...] = ()
    offline: bool = False
    shadow: bool = False
    """As `cache: shadow` on each model that would be cached; or with no rules, on every model."""
    tenant_header: MetadataKey | None = None
    ignore_metadata: frozenset[MetadataGlob] = frozenset()
    """Headers left out of every model's keys, beside those that its rule leaves out."""
    pins: tuple[PinSettings, ...] = ()
    pin_secrets_dir: Location | None = None
    models: tuple[Rule, ...] = ()
    ttl: DurationOrNever = Field(default=3600.0, gt=0)
    """The TTL of rules that name none, and of models that opt in through their Triton config."""
    key_hash: Literal["blake3", "sha256", "xxh3"] = "blake3"
    recheck_credentials: DurationOrNever = Field(default=300.0, gt=0)
    """How long the upstream's acceptance of a credential is believed."""
    limits: Limits = Limits()
    drain: Drain = Drain()
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["auto", "json", "console"] = "auto"
    access_log: bool = False
    """Whether to write one line for each call, whatever `log_level` is."""

    @model_validator(mode="before")
    @classmethod
    def _offline_needs_no_upstream(cls, values: Any) -> Any:
        if (
            isinstance(values, dict)
            and not values.get("upstreams")
            and _is_true(values.get("offline"))
        ):
            return {**values, "upstreams": recorded_upstreams(values)}
        return values

    def has_upstream_for(self, rule: Rule) -> bool:
        """Whether the upstream that a rule needs exists.

        A rule that may be meant for a route needs no default upstream, as a route names its own.
        """
        may_be_a_routes = bool(self.routes) and "upstream" not in rule.model_fields_set
        return may_be_a_routes or rule.upstream in self.upstreams

    @model_validator(mode="after")
    def _has_no_conflicts(self, info: ValidationInfo) -> Self:
        """Raises ValueError with a line for each conflict between settings.

        The context may hold the paths of invalid settings.
        """
        if conflicts := self.conflicts(info.context or set()):
            raise ValueError("\n".join(conflicts))
        return self

    def conflicts(self, invalid: Set[KeyPath] = frozenset()) -> list[str]:
        """Describes each conflict between settings. Checks that need `invalid` ones are skipped."""
        rules = [(at, rule) for at, rule in enumerate(self.models) if ("models", at) not in invalid]
        checks = (
            (self._unknown_upstreams(rules), ("upstreams", "routes")),
            (self._unserved_routes(), ("upstreams",)),
            (self._rules_unfit_for_routes(rules), ()),
            (self._unfit_prefixes(rules), ("routes",)),
            (self._unfit_caches(rules), ("caches", "tiers")),
            (self._short_max_ttls(rules), ("ttl",)),
            (self._offline_shadow(), ()),
            (self._shared_addresses(), _LISTENERS),
            (self._loops(), ("listen",)),
        )
        return [
            conflict
            for found, needs in checks
            if invalid.isdisjoint((key,) for key in needs)
            for conflict in found
        ]

    def _unknown_upstreams(self, rules: _Numbered) -> Iterator[str]:
        """Reports the rules that name an upstream which does not exist."""
        for index, rule in rules:
            if not self.has_upstream_for(rule):
                yield (
                    f"models[{index}].upstream: no upstream is named {rule.upstream!r}; "
                    + suggest(rule.upstream, self.upstreams)
                )

    def _unserved_routes(self) -> Iterator[str]:
        """Reports the routes that have no HTTP upstream, or that clash with a namesake."""
        for index, route in enumerate(self.routes):
            if (upstream := self.upstreams.get(route.upstream)) is None:
                yield (
                    f"routes[{index}].upstream: no upstream is named {route.upstream!r}; "
                    + suggest(route.upstream, self.upstreams)
                )
            elif not upstream.urls:
                flag = " (--http-upstream)" * (route.upstream == DEFAULT_UPSTREAM)
                yield (
                    f"route {route.path}: its upstream has no HTTP address; "
                    f"set upstreams.{route.upstream}.urls{flag}"
                )
            namesakes = (each for each in self.routes[:index] if each.name == route.name)
            if any(
                dict(each, path=route.path, model=route.model) != dict(route) for each in namesakes
            ):
                yield (
                    f"route {route.name!r}: is given twice, with another upstream, api or other "
                    "setting; remove or rename one"
                )

    def _rules_unfit_for_routes(self, rules: _Numbered) -> Iterator[str]:
        """Reports the rules that misname a route, or give it a setting that cannot apply."""
        routes = {route.name: route for route in self.routes}
        for index, rule in rules:
            if (route := routes.get(rule.match)) is None:
                if named := [each.name for each in self.routes if each.path == rule.match]:
                    yield f"models[{index}].match: that route has a name; write {named[0]!r}"
                continue
            for key in inapplicable_to(route):
                if getattr(rule, key):
                    yield (f"models[{index}].{key}: it does not apply to {route.kind}; remove it")
            if "upstream" in rule.model_fields_set and rule.upstream != route.upstream:
                yield (
                    f"models[{index}].upstream: route {route.name!r} goes to {route.upstream!r}; "
                    "change it under routes"
                )

    def _unfit_prefixes(self, rules: _Numbered) -> Iterator[str]:
        """Reports `prefixes` that lack a KServe model's input, or give one to a chat route."""
        apis = {route.name: route.api for route in self.routes}
        chats = [name for name, api in apis.items() if api == CHAT]
        for index, rule in rules:
            if (prefixes := rule.prefixes) is None:
                continue
            if rule.match in chats:
                yield from (f"models[{index}].prefixes.{p}" for p in prefixes.unfit_for_chat())
            elif prefixes.input is None and not (
                rule.match in apis or any(fnmatchcase(name, rule.match) for name in chats)
            ):
                yield (
                    f"models[{index}].prefixes.input: is required, as {rule.match!r} matches no "
                    "chat route; name the input that holds the prompt"
                )

    def _unfit_caches(self, rules: _Numbered) -> Iterator[str]:
        """Reports what the tiers cannot provide: reserves, a recording, or similar answers."""
        local = self.caches.local
        size = local.min_size if local.size == "auto" else local.size
        if (reserved := sum(rule.reserve for _, rule in rules)) > size:
            yield (
                f"models: the reserves add up to {format_size(reserved)}, but the local cache "
                f"has {format_size(size)}; lower them, or raise caches.local.size"
            )
        try:
            tiers = self.caches.tiers_in_use(self.tiers)
        except ValueError as error:
            yield str(error)
            return
        if self.offline and tiers == ("local",):
            yield (
                "offline: there is no recording to serve; give the store that holds one, "
                "as in --cache-config disk,path=FOLDER"
            )
        for index, rule in rules:
            if rule.similar and "local" not in tiers:
                yield f"models[{index}].similar: it needs the local tier; add it to tiers"

    def _short_max_ttls(self, rules: _Numbered) -> Iterator[str]:
        """Reports the rules whose `max_ttl` is shorter than their `ttl`."""
        for index, rule in rules:
            ttl = rule.ttl if "ttl" in rule.model_fields_set else self.ttl
            if rule.max_ttl is not None and rule.max_ttl < ttl:
                yield f"models[{index}].max_ttl: it is shorter than the ttl; raise it"

    def _offline_shadow(self) -> Iterator[str]:
        """Reports `offline` and `shadow` being set together."""
        if self.offline and self.shadow:
            yield "shadow: it forwards every call, and offline forwards none; remove one"

    def _shared_addresses(self) -> Iterator[str]:
        """Reports the listeners that have the same address."""
        for one, other in combinations(_LISTENERS, 2):
            address = getattr(self, one)
            if address and address == getattr(self, other) and split_address(address)[1]:
                yield f"{one} and {other} are both {address}; change one port"

    def _loops(self) -> Iterator[str]:
        """Reports the upstream addresses that lead back to the gateway itself."""
        for name, upstream in self.upstreams.items():
            for address in upstream.addresses:
                if reaches(address, self.listen):
                    yield (
                        f"upstreams.{name}.addresses: {address} is the gateway's own listen "
                        "address; give the model server's, or another port in listen"
                    )
            for url in upstream.urls:
                if self.rest_listen and reaches(address_in(url), self.rest_listen):
                    yield (
                        f"upstreams.{name}.urls: {url} is the gateway's own rest_listen "
                        "address; give the model server's, or another port in rest_listen"
                    )
