"""Builds infercache_protos from the .proto files beside this script.

Each NAME.proto becomes the module infercache_protos.NAME, with a stub, and a part of one
descriptor set. With --check nothing is written, and a stale file is an error.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

SOURCES = Path(__file__).resolve().parent
PACKAGE = SOURCES / "infercache_protos"
DESCRIPTORS = "descriptors.binpb"

MODULE = '''"""The messages of {name}.proto. Written by protos/generate.py."""

from infercache_protos.pool import exports

globals().update(exports("{name}.proto"))
'''
STUB_HEADER = "# Written by protos/generate.py.\n# mypy: ignore-errors\n"


def build() -> dict[str, bytes]:
    """Every generated file's content, by its name in the package."""
    sources = sorted(SOURCES.glob("*.proto"))
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch)
        protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{SOURCES}", "--include_imports"]
        outputs = [f"--descriptor_set_out={out / DESCRIPTORS}", f"--pyi_out={out}"]
        if subprocess.run([*protoc, *outputs, *(source.name for source in sources)]).returncode:
            sys.exit("protoc failed; its messages are above")
        files = {DESCRIPTORS: (out / DESCRIPTORS).read_bytes()}
        for source in sources:
            stub = (out / f"{source.stem}_pb2.pyi").read_text()
            files[f"{source.stem}.pyi"] = (STUB_HEADER + _import_from_package(stub)).encode()
            files[f"{source.stem}.py"] = MODULE.format(name=source.stem).encode()
    return files


def _import_from_package(stub: str) -> str:
    """protoc expects its neighbours to be top-level NAME_pb2 modules."""
    stub = re.sub(r"(?m)^import (\w+)_pb2 as", r"from infercache_protos import \1 as", stub)
    return re.sub(r"(?m)^from (\w+)_pb2 import", r"from infercache_protos.\1 import", stub)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if a generated file is stale")
    check = parser.parse_args().check
    stale = {
        PACKAGE / name: content
        for name, content in build().items()
        if not (PACKAGE / name).exists() or (PACKAGE / name).read_bytes() != content
    }
    if check and stale:
        sys.exit(f"stale: {', '.join(path.name for path in stale)}; run protos/generate.py")
    for path, content in stale.items():
        path.write_bytes(content)


if __name__ == "__main__":
    main()
