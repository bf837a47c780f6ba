"""TLS contexts for both hops, from the files that the settings name."""

import ssl
from pathlib import Path

from infercache.config.errors import ConfigError
from infercache.config.secrets import read_file
from infercache.config.settings import ListenerTls, UpstreamTls


def server_context(tls: ListenerTls) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    _load_identity(context, tls.cert_file, tls.key_file, "tls")
    if tls.client_ca_file is not None:
        _trust(context, tls.client_ca_file, "tls.client_ca_file")
        context.verify_mode = ssl.CERT_REQUIRED
    context.set_alpn_protocols(["h2"])
    return context


def client_context(tls: UpstreamTls, setting: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if tls.ca_file is None:
        context.load_default_certs()
    else:
        _trust(context, tls.ca_file, f"{setting}.ca_file")
    if tls.cert_file is not None and tls.key_file is not None:
        _load_identity(context, tls.cert_file, tls.key_file, setting)
    context.set_alpn_protocols(["h2"])
    return context


def _trust(context: ssl.SSLContext, path: Path, setting: str) -> None:
    read_file(path, setting)
    try:
        context.load_verify_locations(path)
    except ssl.SSLError:
        raise ConfigError(f"{setting}: {path} holds no PEM certificate") from None


def _load_identity(context: ssl.SSLContext, cert: Path, key: Path, setting: str) -> None:
    read_file(cert, f"{setting}.cert_file")
    read_file(key, f"{setting}.key_file")
    try:
        context.load_cert_chain(cert, key, password=b"")  # never a prompt
    except ssl.SSLError as error:
        raise ConfigError(
            f"{setting}: {cert} and {key} are not a PEM certificate and its unencrypted key "
            f"({error.reason or 'unreadable'})"
        ) from None
