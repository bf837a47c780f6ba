"""Turns Python modules into C: `python -m compiling.translate PLATFORM FOLDER FILE...`.

PLATFORM is a value of `sys.platform`. FOLDER gets the C files, and `extensions.json`, which says
how to build them. This is a process of its own because mypyc exits on an error, and holds much
memory.
"""

import json
import sys
from pathlib import Path

from mypyc.build import mypycify

# Every third-party type is Any, so the C is the same whatever else is installed. mypy's strict
# checks need those types, and are left to `make lint`.
MYPY_FLAGS = [
    "--config-file=",
    "--no-site-packages",
    "--ignore-missing-imports",
    "--follow-imports=silent",
]


def main(platform: str, folder: str, *files: str) -> None:
    extensions = mypycify(
        [*MYPY_FLAGS, f"--platform={platform}", f"--cache-dir={folder}/mypy", *files],
        opt_level="2",
        debug_level="0",
        multi_file=True,
        group_name="infercache_compiled.built.group",
        target_dir=folder,
    )
    recipes = {
        extension.name: {
            "sources": extension.sources,
            # A warning that is new in the user's compiler must not fail an install.
            "flags": [flag for flag in extension.extra_compile_args if flag != "-Werror"]
            + [f"-I{path}" for path in extension.include_dirs]
            + [f"-I{folder}/infercache_compiled/built"],
        }
        for extension in extensions
    }
    Path(folder, "extensions.json").write_text(json.dumps(recipes))


if __name__ == "__main__":
    main(*sys.argv[1:])
