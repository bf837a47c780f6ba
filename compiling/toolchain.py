"""Runs the C compiler, and reuses the objects whose inputs have not changed."""

import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterable
from pathlib import Path

KEPT_OBJECTS = 1000


class BuildError(Exception):
    """Our code did not compile."""


class NoCompilerError(Exception):
    """This machine cannot build any extension."""


def _words(text: str | None) -> list[str]:
    return shlex.split(text or "")


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


class Toolchain:
    """The compiler that built this Python, or the one in CC, with CFLAGS and LDFLAGS."""

    def __init__(self) -> None:
        config = sysconfig.get_config_vars()
        usual = _words(config["CC"])
        self._cc = _words(os.environ.get("CC")) or (usual if shutil.which(usual[0]) else ["cc"])
        self._flags = _words(f"{config['CFLAGS']} {config['CCSHARED']}")
        # Or each call between two of our functions would go through the dynamic linker's table.
        self._flags += ["-fvisibility=hidden", "-fno-plt"]
        self._flags.append(f"-I{sysconfig.get_path('include')}")
        self._last_flags = _words(os.environ.get("CFLAGS"))
        self._link_flags = _words(config["LDSHARED"].removeprefix(config["CC"]))
        self._link_flags += self._last_flags + _words(os.environ.get("LDFLAGS"))
        try:
            version = self._run("--version")
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "probe.c").write_text("#include <Python.h>\n")
                self._run(*self._flags, "probe.c", *self._link_flags, "-o", "probe", cwd=folder)
        except (OSError, BuildError) as error:
            raise NoCompilerError(str(error)) from None
        self.identity = fingerprint(version, sys.version, self._cc, self._flags, self._link_flags)

    def compile(self, source: Path, flags: list[str], headers: str, cache: Path) -> Path:
        """Returns the object for `source`. `headers` must change whenever what it includes does."""
        # Where the headers are does not matter, so builds in other folders share their objects.
        options = [flag for flag in flags if not flag.startswith("-I")]
        kept = cache / f"{fingerprint(self.identity, options, headers, source.read_bytes())}.o"
        if not kept.exists():
            partial = kept.with_suffix(f".{os.getpid()}.partial")
            all_flags = *self._flags, *flags, *self._last_flags
            said = self._run(*all_flags, "-c", source.name, "-o", partial, cwd=source.parent)
            sys.stderr.write(said)
            partial.replace(kept)
        kept.touch()
        return kept

    def link(self, objects: Iterable[Path], library: Path) -> None:
        library.parent.mkdir(parents=True, exist_ok=True)
        self._run(*objects, *self._link_flags, "-o", library)

    def _run(self, *arguments: str | Path, cwd: str | Path | None = None) -> str:
        command = [*self._cc, *map(str, arguments)]
        done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise BuildError(f"`{shlex.join(command)}` exited {done.returncode}:\n{done.stderr}")
        return done.stdout + done.stderr


def prune(cache: Path) -> None:
    """Drops the objects that have gone unused for longest."""
    for old in sorted(cache.glob("*.o"), key=os.path.getmtime)[:-KEPT_OBJECTS]:
        old.unlink(missing_ok=True)
