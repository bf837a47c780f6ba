"""A short, seeded run of each fuzzer."""

import os
import subprocess
import sys

import pytest

from infercache_compiled import mode
from tests.fuzz.targets import TARGETS


@pytest.mark.parametrize("target", TARGETS)
def test_a_seeded_slice_finds_nothing(target, tmp_path, pytestconfig):
    def fuzz(*options):
        # By default it reads its corpus again each second, and counts those runs too.
        flags = "-seed=1", "-runs=3000", "-reload=0"
        run = subprocess.run(
            [sys.executable, "-m", "tests.fuzz.run", *options, target, tmp_path, *flags],
            cwd=pytestconfig.rootpath,
            env={**os.environ, "PYTHONHASHSEED": "0"},
            capture_output=True,
            text=True,
            errors="replace",
        )
        assert run.returncode == 0, run.stdout + run.stderr
        assert "Done 3000 " in run.stderr
        return run.stderr

    guided = fuzz()
    assert "infercache: interpreted" in guided
    assert "Instrumenting infercache.protocol.kserve.scan" in guided
    assert "NEW" in guided
    if mode() == "compiled":
        assert "infercache: compiled" in fuzz("--compiled")
