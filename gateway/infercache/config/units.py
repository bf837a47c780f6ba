"""Parses addresses, paths, sizes and durations as people type them, and refuses ambiguous text."""

import ipaddress
import math
import re
from decimal import Decimal
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator

_NUMBER = r"(?:[0-9]+(?:_[0-9]+)*(?:\.[0-9]+)?|\.[0-9]+)"
_HOST_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]*")
_PREFIXES = "kmgt"
_LARGEST_SIZE = 1 << 62
_SECONDS = {
    name: Decimal(seconds)
    for seconds, names in {
        "0.001": "ms msec millisecond milliseconds",
        "1": "s sec secs second seconds",
        "60": "m min mins minute minutes",
        "3600": "h hr hrs hour hours",
        "86400": "d day days",
        "604800": "w week weeks",
    }.items()
    for name in names.split()
}
_LONGEST_DURATION = 100 * 365 * 86400


def split_address(address: str) -> tuple[str, int]:
    """Splits HOST:PORT into the host, without IPv6's brackets, and the port. Raises ValueError."""
    # A URL or a user name may hold a credential, so these two messages do not quote the value.
    if "@" in address:
        raise ValueError("an address takes no user name or password; write HOST:PORT")
    if "/" in address:
        raise ValueError("an address takes no scheme or path; write HOST:PORT, as in triton:8001")
    host, colon, port = address.rpartition(":")
    if not colon or address.endswith("]"):
        example = f"127.0.0.1:{address}" if address.isdigit() else "triton:8001"
        raise ValueError(f"{address!r} is not HOST:PORT; give both, as in {example}")
    if host.startswith("[") and host.endswith("]"):
        host = host[1:-1]
        try:
            ipaddress.IPv6Address(host)
        except ValueError:
            raise ValueError(f"{host!r} is not an IPv6 address; drop the brackets") from None
    elif not host:
        raise ValueError(f"{address!r} has no host; write 127.0.0.1{address} or 0.0.0.0{address}")
    elif not _HOST_NAME.fullmatch(host):
        raise ValueError(
            f"{address!r} is not one HOST:PORT; write it as in triton:8001, or [::1]:8001 for IPv6"
        )
    if not re.fullmatch(r"[0-9]{1,5}", port) or int(port) > 65535:
        raise ValueError(f"{address!r} has no valid port; use a number up to 65535")
    return host, int(port)


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def reaches(address: str, listen: str) -> bool:
    """Whether dialling `address` is sure to arrive at a socket of this machine on `listen`."""
    (host, port), (bound, own_port) = (split_address(each.lower()) for each in (address, listen))
    host, bound = ("127.0.0.1" if each == "localhost" else each for each in (host, bound))
    heard = {"0.0.0.0": ("127.0.0.1",), "::": ("127.0.0.1", "::1")}.get(bound, ())
    return port == own_port and host in (bound, *heard)


def parse_path(value: object) -> Path:
    """Parses a path, and expands ~. An empty path is refused, as pathlib would read it as `.`."""
    if not isinstance(value, str | Path) or not value or "\0" in str(value):
        raise ValueError("must be a path, such as /etc/infercache/name")
    if "${" in str(value):
        raise ValueError("${...} is not expanded; write the path")
    try:
        return Path(value).expanduser()
    except RuntimeError:
        raise ValueError(f"{Path(value).parts[0]} has no home folder; write it in full") from None


def parse_size(value: object) -> int:
    """Parses a size into bytes. Raises ValueError.

    KiB and Ki are powers of 1024, and kB and KB are powers of 1000. A bare K is refused.
    """
    text = str(value).strip()
    match = re.fullmatch(rf"({_NUMBER})\s*(?:([kmgt])(i?))?(b|bytes?)?", text, re.IGNORECASE)
    if not match:
        raise ValueError(f"{text!r} is not a size; write it as in 256MiB, 1.5GB or 1048576")
    number, prefix, binary, suffix = match.groups("")
    if prefix and not binary:
        unit = prefix.upper()
        if not suffix:
            raise ValueError(
                f"{text!r} is ambiguous; write {number}{unit}iB (powers of 1024) "
                f"or {number}{unit}B (powers of 1000)"
            )
        if prefix.isupper() and suffix == "b":
            raise ValueError(f"{text!r} is ambiguous, as b may mean bits; write {number}{unit}B")
    if not prefix and "." in number:
        raise ValueError(f"{text!r} is not a whole number of bytes; add a unit, such as MiB")
    power = _PREFIXES.index(prefix.lower()) + 1 if prefix else 0
    size = int(Decimal(number) * (1024 if binary else 1000) ** power)
    if size > _LARGEST_SIZE:
        raise ValueError(f"{text!r} is more than any machine holds; check its unit")
    return size


def format_size(size: int) -> str:
    """Formats a size for people, such as 256MiB or 1.5KiB, in a form that parse_size reads."""
    power = min(max(size.bit_length() - 1, 0) // 10, len(_PREFIXES))
    if not power:
        return f"{size}B"
    return f"{size / 1024**power:.1f}".removesuffix(".0") + f"{_PREFIXES[power - 1].upper()}iB"


def parse_duration(value: object) -> float:
    """Parses a duration into seconds. Raises ValueError.

    Text needs a unit. A number, which only Python code can pass, is seconds.
    """
    if isinstance(value, int | float) and not isinstance(value, bool):
        if not 0 <= value < math.inf:
            raise ValueError(f"{value} is not a duration; give zero or more seconds")
        return float(value)
    text = str(value).strip()
    if re.fullmatch(_NUMBER, text):
        if Decimal(text) == 0:
            return 0.0
        raise ValueError(f"{text!r} is ambiguous without a unit; write {text}s, {text}m or {text}h")
    if re.fullmatch(r"[0-9]+(:[0-9]+)+", text):
        raise ValueError(f"{text!r} is ambiguous; write units, as in 1h30m or 1m30s")
    part = rf"({_NUMBER})\s*([A-Za-z]+)\s*"
    parts = re.findall(part, text) if re.fullmatch(f"(?:{part})+", text) else []
    if any(unit == "M" for _, unit in parts):
        raise ValueError(f"{text!r} is ambiguous, as M may mean months; write m for minutes")
    if not parts or any(unit.lower() not in _SECONDS for _, unit in parts):
        raise ValueError(f"{text!r} is not a duration; write it as in 500ms, 90s, 1h30m or 7d")
    seconds = sum(Decimal(number) * _SECONDS[unit.lower()] for number, unit in parts)
    if seconds > _LONGEST_DURATION:
        raise ValueError(f"{text!r} is over a hundred years; check its unit")
    return float(seconds)


def format_duration(seconds: float) -> str:
    """Formats a duration for people, such as 1.5m or 20ms, in a form that parse_duration reads."""
    for unit, length in (("h", 3600), ("m", 60), ("s", 1)):
        if seconds >= length:
            return f"{seconds / length:.1f}".removesuffix(".0") + unit
    return f"{seconds * 1000:.0f}ms"


def parse_duration_or_never(value: object) -> float:
    """Parses a duration into seconds, where `never` is infinity."""
    if value == math.inf or str(value).strip().lower() == "never":
        return math.inf
    try:
        return parse_duration(value)
    except ValueError as error:
        raise ValueError(f"{error}, or never") from None


def _parse_address(value: object) -> str:
    return join_address(*split_address(str(value).strip()))


def _require_port(address: str) -> str:
    if split_address(address)[1] == 0:
        raise ValueError(f"{address!r} cannot be dialled; give the server's port, such as 8001")
    return address


def address_in(url: str) -> str:
    """Returns the HOST:PORT that a URL dials."""
    parts = urlsplit(url)
    usual = 443 if parts.scheme == "https" else 80
    return join_address(parts.hostname or "", usual if parts.port is None else parts.port)


def is_loopback(address: str) -> bool:
    """Whether HOST:PORT names this machine, whichever machine that is."""
    host = split_address(address)[0].lower().rstrip(".")
    try:
        ip = ipaddress.ip_address(host)
    except ValueError:
        return "localhost" in host.split(".") or host in ("ip6-localhost", "ip6-loopback")
    return ip.is_loopback or ip.is_unspecified


_URL_PATH = r"[\w.~%!$&'()*+,;=:@/-]*"


def _parse_host(value: object) -> str:
    host = str(value).strip()
    if not re.fullmatch(r"(?:[\w.-]+|\[[\da-fA-F:.]+\])(?::\d{1,5})?", host, re.ASCII):
        raise ValueError("must be a name with an optional port, such as model.example")
    return host


def _parse_url_path(value: object) -> str:
    path = str(value).strip()
    if not re.fullmatch(rf"/{_URL_PATH}(?:\?{_URL_PATH})?", path, re.ASCII):
        raise ValueError("must be a path that starts with a slash, such as /health")
    return path


def _parse_url(value: object) -> str:
    """Checks an upstream's URL. No message quotes the URL, as it may hold a password."""
    url = str(value).strip().rstrip("/")
    try:
        if not re.fullmatch(rf"https?://[^/?#@\s]+(?:/{_URL_PATH})?", url) or not url.isascii():
            raise ValueError
        _require_port(address_in(url))
    except ValueError:
        raise ValueError(
            "must be http://HOST[:PORT][/PATH] or https://HOST[:PORT][/PATH], in ASCII, "
            "with no query or credentials"
        ) from None
    return url


Address = Annotated[str, BeforeValidator(_parse_address)]
"""HOST:PORT. To listen on port 0 is to take any free port."""
RemoteAddress = Annotated[Address, AfterValidator(_require_port)]
Url = Annotated[str, BeforeValidator(_parse_url)]
Host = Annotated[str, BeforeValidator(_parse_host)]
UrlPath = Annotated[str, BeforeValidator(_parse_url_path)]
Location = Annotated[Path, BeforeValidator(parse_path)]
Size = Annotated[int, BeforeValidator(parse_size)]
Duration = Annotated[float, BeforeValidator(parse_duration)]
DurationOrNever = Annotated[float, BeforeValidator(parse_duration_or_never)]
