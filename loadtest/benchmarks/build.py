"""Builds the programs that the benchmarks run, under `.tools/`: ours in C, and an older gateway."""

import hashlib
import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from loadtest.testbed.install import ROOT, Tool, Venv, install, run


@dataclass(frozen=True)
class _CProgram:
    name: str
    digest: str
    """Of its sources, so that a change to them builds it again."""

    def install(self, prefix):
        nghttp2 = install("nghttp2")
        prefix.mkdir()
        run(
            *(os.environ.get("CC", "cc"), "-O2", "-Wall", "-o", prefix / self.name),
            Path(__file__).with_name(f"{self.name}.c"),
            *(f"-I{nghttp2}/include", f"-L{nghttp2}/lib", f"-Wl,-rpath,{nghttp2}/lib", "-lnghttp2"),
        )


@cache
def c_program(name):
    """The path of the program built from NAME.c in this folder."""
    sources = (Path(__file__).with_name(file).read_bytes() for file in (f"{name}.c", "common.h"))
    digest = hashlib.sha256(b"".join(sources)).hexdigest()
    return install(f"bench-{name}", Tool(_CProgram(name, digest))) / name


def gateway_at(revision):
    """The path of `infercache` as it was at a git revision of this checkout."""
    commit = run("git", "rev-parse", "--verify", f"{revision}^{{commit}}", cwd=ROOT).strip()
    source = Venv((f"infercache @ git+{ROOT.as_uri()}@{commit}",))
    return install(f"infercache-{commit[:12]}", Tool(source)) / "bin" / "infercache"
