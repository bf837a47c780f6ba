"""Fuzzes one target: `python -m tests.fuzz.run TARGET CORPUS_FOLDER [libFuzzer flags]`."""

import os
import sys
from pathlib import Path

import atheris


def main():
    os.environ["INFERCACHE_INTERPRETED"] = "1"
    with atheris.instrument_imports(
        include=["infercache.protocol", "infercache.transport", "hpack"]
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
