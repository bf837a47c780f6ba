"""Fuzzes one target: `python -m tests.fuzz.run [--compiled] TARGET CORPUS [libFuzzer flags]`.

atheris sees no coverage inside compiled modules, so they run interpreted unless `--compiled` is
given. Grow a corpus without it, then give it the same folder.
"""

import os
import sys
from pathlib import Path

import atheris

from infercache_compiled import SWITCH, activate, mode


def main():
    if "--compiled" in sys.argv:
        sys.argv.remove("--compiled")
        if why := activate():
            sys.exit(f"--compiled, but {why}")
    else:
        os.environ[SWITCH] = "1"
    print(f"infercache: {mode()}", file=sys.stderr)
    with atheris.instrument_imports(
        include=["tests.fuzz.targets", "infercache.protocol", "infercache.transport", "hpack"]
    ):
        from tests.fuzz.targets import TARGETS

    if len(sys.argv) < 3 or sys.argv[1] not in TARGETS:
        sys.exit(f"{__doc__}\nTARGET is one of: {', '.join(TARGETS)}")
    program, name, corpus, *flags = sys.argv
    check, seeds = TARGETS[name]
    Path(corpus).mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds()):
        Path(corpus, f"seed-{number}").write_bytes(seed)
    atheris.Setup([program, corpus, f"-artifact_prefix={corpus}/", *flags], check)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
