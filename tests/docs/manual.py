"""Reads the README and docs/: their code blocks, commands, links and headings."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
JOBS = [("triton.md",), ("embeddings.md",), ("chat.md",), ("routes.md", "misses.md")]
"""The pages that test_jobs.py follows. A second page goes on with the servers of the first."""
SHELL = ("sh", "bash", "shell")
_BLOCK = re.compile(r"(?ms)^(?:<!-- yaml: ([^\n]+) -->\n)? *```(\w*)\n(.*?)^ *```$")
_HERE_DOCUMENT = re.compile(r"(?ms)<<'?(\w+)'?$.*?^\1$")


@dataclass(frozen=True)
class Block:
    page: Path
    line: int
    kind: str | None
    """From `<!-- yaml: KIND -->` on the line before."""
    language: str
    text: str

    def __str__(self):
        return f"{self.page.name}:{self.line}"


def blocks(*languages, pages=PAGES):
    found = []
    for page in pages:
        text = page.read_text()
        for match in _BLOCK.finditer(text):
            if match[2] in languages:
                found.append(Block(page, text.count("\n", 0, match.start()) + 1, *match.groups()))
    return found


def prose(page):
    return _BLOCK.sub("", page.read_text())


def commands_in(script):
    """Each simple command's words, without comments or redirections."""
    script = _HERE_DOCUMENT.sub("", script).replace("\\\n", " ")
    lexer = shlex.shlex(script.replace("\n", "\n;"), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    commands = [[]]
    for word in lexer:
        if word in ("<", ">", ">>"):
            next(lexer)
        elif set(word) <= set(";|&") and word:
            commands.append([])
        else:
            commands[-1].append(word)
    return [words for words in commands if words]


def uses_of(program, block):
    """The arguments of each use, also after `VAR=x`, `kubectl exec ... --` or `compose exec`."""
    return [
        words[words.index(program) + 1 :]
        for words in commands_in(block.text)
        if program in words and (words[0] == program or "=" in words[0] or "exec" in words)
    ]


def links(page):
    return re.findall(r'(?:\]\(|\bsrc=")([^)"\s]+)', re.sub(r"`[^`\n]*`", "", prose(page)))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}
