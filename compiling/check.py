"""Fails if mypyc refuses or warns of the compiled modules: `python -m compiling.check`.

An install only prints a warning, so this is where one is caught. It needs no C compiler, and so
covers macOS from any machine.
"""

import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from compiling.build import translate
from compiling.toolchain import BuildError

PLATFORMS = ("linux", "darwin")


def complaints(platform: str) -> str:
    """Returns mypyc's errors and warnings for a platform, under a heading, or an empty string."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            said = translate(Path(folder), platform)
        except BuildError as error:
            said = f"{error}\n"
    return said and f"mypyc, for {platform}:\n{said}"


if __name__ == "__main__":
    with ThreadPoolExecutor() as pool:
        sys.exit("".join(pool.map(complaints, PLATFORMS)) or None)
