"""Makes text that came from a server or a caller safe to show on a terminal."""


def printable(text: str) -> str:
    r"""Returns the text as one line, with each unprintable character spelt out, as in `\x1b`.

    Escape codes would otherwise clear the screen or set the clipboard, a line break would forge a
    line of output, and a direction mark would reorder what follows it.
    """
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)
