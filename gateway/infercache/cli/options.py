"""Flags that commands share. Those of `serve` and `check` stay text until the loader reads them."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import click

from infercache.config.settings import Settings
from infercache.config.units import split_address

Command = Callable[..., None]
Decorator = Callable[[Command], Command]


def default_of(setting: str) -> str:
    """Returns a top-level setting's default, as text."""
    return str(Settings.model_fields[setting].default)


def host_and_port(value: str) -> str:
    """Checks that an argument is HOST:PORT, as a click type."""
    split_address(value)  # click reports its ValueError
    return value


def address_option(flag: str, setting: str, purpose: str) -> Decorator:
    """Declares an address flag, which defaults to `setting` and is passed under its name."""
    return click.option(
        flag,
        setting,
        metavar="HOST:PORT",
        default=default_of(setting),
        show_default=True,
        type=host_and_port,
        help=purpose,
    )


def utf8_text(argument: str) -> str:
    """Checks that an argument is valid UTF-8, which protobuf requires, as a click type."""
    try:
        argument.encode()
    except UnicodeEncodeError:
        raise ValueError("it is not UTF-8 text; retype it") from None
    return argument


def single_option(*names: str, **attributes: Any) -> Decorator:
    """Declares a flag that is refused if repeated, where click would keep only the last."""

    def the_one(_context: click.Context, _option: click.Parameter, values: tuple[Any, ...]) -> Any:
        if len(values) > 1:
            raise click.UsageError(f"{names[0]} is given twice; run the command once for each")
        return values[0] if values else None

    return click.option(*names, multiple=True, callback=the_one, **attributes)


def all_of(*options: Decorator) -> Decorator:
    """Combines several options into one decorator. The help lists them in this order."""
    return lambda command: reduce(lambda inner, option: option(inner), reversed(options), command)


def _setting(name: str, metavar: str, purpose: str) -> Decorator:
    """Declares the flag of a top-level setting.

    Its default is only shown in the help, as a default filled in by click would override the file.
    """
    flag = "--" + name.replace("_", "-")
    return click.option(flag, metavar=metavar, help=f"{purpose}  [default: {default_of(name)}]")


gateway_options = all_of(
    click.option(
        "--upstream",
        metavar="HOST:PORT",
        multiple=True,
        help="The gRPC address of a KServe v2 server, such as Triton. Repeat it for replicas.",
    ),
    click.option(
        "--http-upstream",
        metavar="URL",
        multiple=True,
        help="The URL of an HTTP server, for routes and KServe REST. Repeat it for replicas.",
    ),
    click.option(
        "--route",
        metavar="PATH",
        multiple=True,
        help="Cache the POSTs to this path or glob, as in /inference. Repeatable.",
    ),
    click.option(
        "--json-route",
        metavar="PATH",
        multiple=True,
        help="Like --route, for JSON bodies, whatever their white space. Repeatable.",
    ),
    click.option(
        "--chat-route",
        metavar="PATH",
        multiple=True,
        help="Route an OpenAI-style chat API by prefix, and cache what repeats. Repeatable.",
    ),
    click.option(
        "--embeddings-route",
        metavar="PATH",
        multiple=True,
        help="Cache an OpenAI-style embeddings API, input by input. Repeatable.",
    ),
    click.option(
        "--model",
        metavar="GLOB",
        multiple=True,
        help="Cache the KServe models that match, as in 'embed-*'. Routes need none. Repeatable.",
    ),
    click.option(
        "--ttl", metavar="DURATION", help="How long an answer is reused, or never.  [default: 1h]"
    ),
    click.option("--config", metavar="FILE", help="A YAML file of settings."),
    _setting("listen", "HOST:PORT", "Where clients connect over gRPC."),
    click.option(
        "--rest-listen",
        metavar="HOST:PORT",
        help="Where clients connect over HTTP, for routes and KServe REST.  [default: off]",
    ),
    _setting("http_listen", "HOST:PORT", "For metrics, probes and the status page."),
    _setting("admin_listen", "HOST:PORT", "Where stats, purge and the like connect."),
    _setting("listener", "NAME", "What serves gRPC: nghttp2, or the slower grpcio."),
    _setting("workers", "N|auto", "Processes that serve calls, over one cache."),
    click.option(
        "--cache-config",
        metavar="TYPE,KEY=VALUE",
        multiple=True,
        help="A cache's settings in Triton's syntax, as in local,size=256MiB. Repeatable.",
    ),
    click.option(
        "--tiers",
        metavar="NAMES",
        help="How several caches stack, as in local,disk,memcached,redis.",
    ),
    click.option(
        "--response-cache-byte-size",
        metavar="SIZE",
        help="Triton's older spelling of --cache-config local,size=SIZE.",
    ),
    click.option(
        "--offline",
        flag_value="true",
        default=None,
        help="Never call the upstream: serve what the disk, Redis or Memcached has recorded.",
    ),
    click.option(
        "--shadow",
        flag_value="true",
        default=None,
        help="Forward every call, and count what would have hit. With no rules, for every model.",
    ),
    _setting("log_level", "LEVEL", "debug, info, warning or error."),
    _setting("log_format", "FORMAT", "json, console or auto."),
    click.option(
        "--access-log", flag_value="true", default=None, help="Log one line for each call."
    ),
)
