"""TLS contexts for both hops, from the files that the settings name."""

import ssl
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Generic, TypeVar

from infercache.config.secrets import read_file
from infercache.config.settings import ListenerTls, UpstreamTls
from infercache.errors import ConfigError
from infercache.telemetry.logs import log

T = TypeVar("T")

HTTP_1, HTTP_2 = "http/1.1", "h2"

_HANDSHAKE_HINTS = {
    "WRONG_VERSION_NUMBER": "the client is not using TLS; turn it on there",
    "PEER_DID_NOT_RETURN_A_CERTIFICATE": "give the client a certificate from tls.client_ca_file",
    "CERTIFICATE_VERIFY_FAILED": "give the client a valid certificate from tls.client_ca_file",
    "TLSV1_ALERT_UNKNOWN_CA": "give the client the CA that signed tls.cert_file",
}


class Renewed(Generic[T]):
    """Holds what `build` makes of some TLS files, and builds it again when a file changes."""

    def __init__(self, tls: Iterable[tuple[str, object]], build: Callable[[], T]) -> None:
        """Builds the first value. Raises ConfigError if the files are unusable."""
        self._paths = [value for _, value in tls if isinstance(value, Path)]
        self._build = build
        self._stamps = [_stamp(path) for path in self._paths]
        self._built = build()

    def current(self) -> T:
        """Returns the value for the files as they are now, or else the last good value."""
        if (stamps := [_stamp(path) for path in self._paths]) != self._stamps:
            self._stamps = stamps
            try:
                self._built = self._build()
            except (ConfigError, OSError) as error:
                log.warning("keeping the old TLS files", problem=str(error))
            else:
                log.info("read renewed TLS files", files=[str(path) for path in self._paths])
        return self._built


def _stamp(path: Path) -> tuple[int, int, int] | None:
    """Returns what changes when a file does: its inode, change time and size."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns, status.st_size


class _ReportingConnection(ssl.SSLObject):
    """Logs a failed handshake, which the event loop would drop without a word."""

    def do_handshake(self) -> None:
        try:
            super().do_handshake()
        except ssl.SSLError as error:
            if error.errno == ssl.SSL_ERROR_SSL:
                hint = _HANDSHAKE_HINTS.get(error.reason, "check the client's TLS settings")
                log.warning("a client's TLS handshake failed", problem=error.reason, hint=hint)
            raise


def server_context(tls: ListenerTls, protocol: str = HTTP_2) -> ssl.SSLContext:
    """Makes a listener's TLS context, in which each handshake uses the current files."""
    renewed = Renewed(tls, partial(_server_context, tls, protocol))

    def use_current(connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
        connection.context = renewed.current()

    context = renewed.current()
    context.sni_callback = use_current  # called even when the client names no server
    context.sslobject_class = _ReportingConnection
    return context


def _server_context(tls: ListenerTls, protocol: str) -> ssl.SSLContext:
    """Makes a listener's TLS context from the files as they are now."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    _load_identity(context, tls.cert_file, tls.key_file, "tls")
    if tls.client_ca_file is not None:
        trust(context, tls.client_ca_file, "tls.client_ca_file")
        context.verify_mode = ssl.CERT_REQUIRED
    # A resumed session would skip the check against a renewed client CA.
    context.options |= ssl.OP_NO_TICKET
    context.num_tickets = 0
    context.set_alpn_protocols([protocol])
    return context


def client_context(tls: UpstreamTls, setting: str, protocol: str = HTTP_2) -> ssl.SSLContext:
    """Makes the TLS context for calling a server. `setting` names the section in errors."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if tls.ca_file is None:
        context.load_default_certs()
    else:
        trust(context, tls.ca_file, f"{setting}.ca_file")
    if tls.cert_file is not None and tls.key_file is not None:
        _load_identity(context, tls.cert_file, tls.key_file, setting)
    context.set_alpn_protocols([protocol])
    return context


def trust(context: ssl.SSLContext, path: Path, setting: str) -> None:
    """Adds the certificate authorities in a PEM file to a context. Raises ConfigError."""
    read_file(path, setting)
    try:
        context.load_verify_locations(path)
    except ssl.SSLError:
        raise ConfigError(f"{setting}: {path} holds no PEM certificate") from None


def _load_identity(context: ssl.SSLContext, cert: Path, key: Path, setting: str) -> None:
    """Loads a certificate and its key into a context. Raises ConfigError."""
    read_file(cert, f"{setting}.cert_file")
    read_file(key, f"{setting}.key_file")
    try:
        context.load_cert_chain(cert, key, password=b"")  # never a prompt
    except ssl.SSLError as error:
        raise ConfigError(
            f"{setting}: cert_file {cert} and key_file {key} are not a PEM certificate and "
            f"its unencrypted key ({error.reason or 'unreadable'})"
        ) from None
