"""The flags of the commands that talk to running gateways, and what they are turned into."""

import functools
import os
import re
from pathlib import Path
from typing import Any

import click
from pydantic import SecretStr

from infercache.cli.fleet import Fleet
from infercache.cli.options import (
    Command,
    Decorator,
    all_of,
    default_of,
    host_and_port,
    single_option,
    utf8_text,
)
from infercache.cli.request_files import RequestReader, with_reader
from infercache.config.environment import our_variables
from infercache.config.secrets import fits_a_header, read_secret, secret_from
from infercache.config.settings import HEADER_NAME, UpstreamTls
from infercache.config.units import parse_duration
from infercache.errors import ConfigError
from infercache.transport.tls import client_context
from infercache_protos import admin

Headers = tuple[admin.ClientCall.Header, ...]

_BASE64 = re.compile(r"[A-Za-z0-9+/]*={0,2}")
_FILE = click.Path(path_type=Path)
_fleet_options = all_of(
    click.option(
        "--admin",
        "ports",
        metavar="HOST:PORT",
        multiple=True,
        default=[default_of("admin_listen")],
        show_default=True,
        type=host_and_port,
        help="The admin port. Every address that HOST resolves to is called. Repeatable.",
    ),
    click.option(
        "--token-file",
        type=_FILE,
        help="The admin token.  [default: INFERCACHE_ADMIN_TOKEN or INFERCACHE_ADMIN_TOKEN_FILE]",
    ),
    click.option("--tls", is_flag=True, help="Use TLS. Any other --tls flag implies it."),
    click.option("--tls-ca-file", type=_FILE, help="Who signed the gateway's certificate."),
    click.option("--tls-cert-file", type=_FILE, help="A client certificate, for mutual TLS."),
    click.option("--tls-key-file", type=_FILE, help="Its key."),
    click.option("--tls-server-name", metavar="NAME", help="The certificate's name, if not HOST."),
)


def with_fleet(command: Command, wait: str = "10s") -> Command:
    """Adds --admin and its companions, and passes the command one `fleet` in their place."""

    @functools.wraps(command)
    def run(ports: tuple[str, ...], token_file: Path | None, timeout: float, **rest: Any) -> None:
        names = ("ca_file", "cert_file", "key_file", "server_name")
        tls_flags = {name: rest.pop(f"tls_{name}") for name in names}
        tls = _tls(tls_flags) if rest.pop("tls") or any(tls_flags.values()) else None
        command(fleet=Fleet(ports, timeout, _token(token_file), tls), **rest)

    with_timeout = click.option(
        "--timeout",
        metavar="DURATION",
        type=parse_duration,
        default=wait,
        show_default=True,
        help="How long to wait for each answer of a gateway.",
    )
    return _fleet_options(with_timeout(run))


def with_patient_fleet(command: Command) -> Command:
    """Works as `with_fleet` does, with a long timeout for a command that waits for a model."""
    return with_fleet(command, wait="5m")


def with_id(name: str, listing: str) -> Decorator:
    """Adds --id, passed as `name`, for an id that the command `listing` shows."""
    purpose = f"As `infercache {listing}` shows it."
    return single_option("--id", name, type=utf8_text, metavar="ID", help=purpose)


def _header(text: str) -> admin.ClientCall.Header:
    """Parses the value of -H. No message quotes the text, as it may be a credential."""
    name, value = _split_header(text, "-H: write KEY:VALUE, as in -H 'x-tenant: blue'")
    if not fits_a_header(value):
        raise ConfigError(f"-H {name}: must be one line of ASCII; a -bin key takes base64")
    if name.endswith("-bin") and not _BASE64.fullmatch(value):
        raise ConfigError(f"-H {name}: must be base64, with + and /, as its key ends in -bin")
    return admin.ClientCall.Header(name=name, value=value)


def _header_files(
    _context: click.Context, _option: click.Parameter, texts: tuple[str, ...]
) -> dict[str, str]:
    """Parses the values of --header-file into a path for each header."""
    usage = "--header-file: write KEY:PATH, with the file's absolute path on the gateway"
    files = dict(_split_header(text, usage) for text in texts)
    if not all(path.startswith("/") for path in files.values()):
        raise ConfigError(usage)
    if len(files) < len(texts):
        raise ConfigError("--header-file: a KEY is given twice; remove one")
    return files


def _split_header(text: str, usage: str) -> tuple[str, str]:
    """Splits KEY:VALUE, with the key in lower case. Raises ConfigError with `usage`."""
    name, colon, value = (part.strip() for part in text.partition(":"))
    if not colon or not HEADER_NAME.fullmatch(name):
        raise ConfigError(usage)
    return name.lower(), value


with_headers = click.option(
    "-H",
    "--header",
    "headers",
    metavar="KEY:VALUE",
    multiple=True,
    type=_header,
    help="Metadata that callers send with the request. Repeatable.",
)
with_header_files = click.option(
    "--header-file",
    "header_files",
    type=utf8_text,
    metavar="KEY:PATH",
    multiple=True,
    callback=_header_files,
    help="Metadata whose value is in a file in the gateway's pin_secrets_dir. Repeatable.",
)


def add_headers(headers: Headers, call: admin.ClientCall) -> admin.ClientCall:
    """Adds the headers to a call, and returns the call."""
    call.metadata.extend(headers)
    return call


def with_call(command: Command) -> Command:
    """Adds FILE, its reader's flags and -H, and passes the command one `call` in their place."""

    @click.argument("file")
    @with_reader
    @with_headers
    @functools.wraps(command)
    def run(file: str, reader: RequestReader, headers: Headers, **rest: Any) -> None:
        command(call=add_headers(headers, reader.read(file)), **rest)

    return run


def _token(file: Path | None) -> str | None:
    """Reads the admin token from --token-file, or else from the environment."""
    if file is not None:
        token: str | None = read_secret(file, "--token-file")
    else:
        variables = our_variables(os.environ)
        text, path = (variables.get(f"INFERCACHE_ADMIN_TOKEN{end}") for end in ("", "_FILE"))
        token = secret_from(
            SecretStr(text) if text else None, Path(path) if path else None, "admin_token"
        )
    if token and not fits_a_header(token):
        raise ConfigError("the admin token must be one line of ASCII; is it the right file?")
    return token


def _tls(flags: dict[str, Any]) -> UpstreamTls:
    """Checks the --tls flags and their files, and returns them as settings."""
    if (flags["cert_file"] is None) != (flags["key_file"] is None):
        raise ConfigError("--tls-cert-file and --tls-key-file go together; give both or neither")
    tls = UpstreamTls(**flags)
    try:
        client_context(tls, "--tls")  # grpc would only say that it cannot connect
    except ConfigError as error:
        raise ConfigError(re.sub(r"^--tls\.(\w+)_file", r"--tls-\1-file", str(error))) from None
    return tls
