"""Decodes a text file as editors and shells save it."""

import codecs
import re
from pathlib import Path

from infercache.errors import ConfigError

_LINE_END = re.compile(r"\r\n?")


def decode(file: Path, content: bytes) -> str:
    """Decodes UTF-8, or UTF-16 with a byte order mark, and turns every line end into LF.

    Raises ConfigError, which never quotes the content, as that may be a secret.
    """
    utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{file}:{line}: is not UTF-8 text; save the file as UTF-8") from None
    text = _LINE_END.sub("\n", text)
    # UTF-16 without its mark can be valid UTF-8, with a NUL beside each letter.
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ConfigError(f"{file}:{line}: holds a control character; save it as plain UTF-8 text")
    return text
