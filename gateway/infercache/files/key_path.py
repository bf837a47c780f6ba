"""Names a place in nested settings or JSON."""

KeyPath = tuple[str | int, ...]
"""Where a setting is, such as ("models", 0, "ttl")."""


def dotted(path: KeyPath) -> str:
    """Formats a path for a message, as in `models[0].ttl`."""
    parts = (f"[{part}]" if isinstance(part, int) else f".{part}" for part in path)
    return "".join(parts).removeprefix(".")
