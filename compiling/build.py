"""Builds the modules that pyproject.toml lists: `python -m compiling.build`, or `make compile`."""

import fcntl
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor, as_completed
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.metadata import version
from pathlib import Path
from typing import Any

from compiling.toolchain import BuildError, NoCompilerError, Toolchain, fingerprint, prune
from infercache_compiled import BUILD_CACHE, BUILT, MANIFEST, SWITCH, digest, switched_off

ROOT = Path(__file__).parent.parent
_FILES_PER_REPORT = 25


def build(out: Path, work: Path) -> bool:
    """Brings the extensions in `out` up to date. False means that the project runs interpreted."""
    if switched_off():
        _say(f"Not compiling, because {SWITCH} is set.")
        return False
    try:
        toolchain = Toolchain()
    except NoCompilerError as error:
        _say(f"No working C compiler with Python.h, so infercache will run interpreted: {error}")
        return False
    cache = Path(os.environ.get(BUILD_CACHE) or work / "objects").absolute()
    cache.mkdir(parents=True, exist_ok=True)
    work.mkdir(parents=True, exist_ok=True)
    with (work / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        _refresh(out, toolchain, cache)
    return True


def build_in_place() -> bool:
    """Builds for the checkout itself, which is what an editable install runs."""
    return build(Path(BUILT), ROOT / "build")


def translate(folder: Path, platform: str = sys.platform) -> str:
    """Has mypyc write the modules' C for a platform into `folder`, and returns its warnings."""
    files, packages = _listed()
    roots = os.pathsep.join(sorted({str(package.parent) for package in packages}))
    done = subprocess.run(
        [sys.executable, "-m", "compiling.translate", platform, str(folder), *files],
        cwd=ROOT,
        env=os.environ | {"MYPYPATH": roots, "PYTHONHASHSEED": "0"},
        stdout=subprocess.PIPE,
        text=True,
    )
    if done.returncode:
        raise BuildError(
            f"{done.stdout}mypyc refused the modules in pyproject.toml's tool.infercache.compiled"
        )
    return done.stdout


def _listed() -> tuple[list[str], list[Path]]:
    """Reads from pyproject.toml the files to compile, and the folders of the wheel's packages."""
    tool = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]
    packages = [Path(path) for path in tool["hatch"]["build"]["targets"]["wheel"]["packages"]]
    return sorted(set(tool["infercache"]["compiled"])), packages


def _refresh(out: Path, toolchain: Toolchain, cache: Path) -> None:
    files, packages = _listed()
    recipe = [digest(path) for path in sorted(Path(__file__).parent.glob("*.py"))]
    # The digests are taken first, so that an edit made during the build leaves it stale.
    manifest = {
        "modules": [".".join(Path(file).with_suffix("").parts[1:]) for file in files],
        "sources": {package.name: _digests(ROOT / package) for package in packages},
        "tools": fingerprint(toolchain.identity, version("mypy"), recipe),
    }
    text = json.dumps(manifest)
    if (out / MANIFEST).exists() and (out / MANIFEST).read_text() == text:
        return
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        _say(f"Compiling infercache, which can take two minutes. {SWITCH}=1 skips this.")
        _say(f"Translating {len(files)} modules to C...")
        sys.stderr.write(translate(folder))
        extensions = json.loads((folder / "extensions.json").read_text())
        _compile(extensions, folder, toolchain, cache)
        # The manifest goes first and comes back last, so a half-made build is never used.
        (out / MANIFEST).unlink(missing_ok=True)
        shutil.rmtree(out, ignore_errors=True)
        shutil.move(folder / "out", out)
    (out / MANIFEST).write_text(text)
    prune(cache)
    _say(f"Built in {time.monotonic() - started:.0f} s.")


def _digests(package: Path) -> dict[str, str]:
    """Covers every module, since compiled code holds the constants and types that it imports."""
    paths = sorted([*package.rglob("*.py"), *package.rglob("*.pyi")])
    return {str(path.relative_to(package)): digest(path) for path in paths if path.is_file()}


def _compile(extensions: dict[str, Any], folder: Path, toolchain: Toolchain, cache: Path) -> None:
    generated = [path.read_bytes() for path in sorted(folder.rglob("__native*.h"))]

    def compile_one(source: Path, flags: list[str]) -> Path:
        included = generated if source.name.startswith("__native") else []
        return toolchain.compile(source, flags, fingerprint(version("mypy"), included), cache)

    def link_one(name: str) -> None:
        path = name.removeprefix("infercache_compiled.built.").replace(".", "/")
        parts = [objects[source].result() for source in extensions[name]["sources"]]
        toolchain.link(parts, folder / "out" / (path + EXTENSION_SUFFIXES[0]))

    flags = {source: each["flags"] for each in extensions.values() for source in each["sources"]}
    pool = ThreadPoolExecutor(os.cpu_count())
    try:
        # Longest first, so that no core is left idle at the end.
        objects = {
            source: pool.submit(compile_one, Path(source), flags[source])
            for source in sorted(flags, key=os.path.getsize, reverse=True)
        }
        _say(f"Compiling {len(objects)} C files...")
        for count, done in enumerate(as_completed(objects.values()), 1):
            done.result()
            if count % _FILES_PER_REPORT == 0:
                _say(f"  {count} of {len(objects)}")
        _say("Linking...")
        list(pool.map(link_one, extensions))
    finally:
        pool.shutdown(cancel_futures=True)


def _say(line: str) -> None:
    print(line, file=sys.stderr)


if __name__ == "__main__":
    try:
        build_in_place()
    except BuildError as error:
        sys.exit(str(error))
