"""What must hold while the commands are imported."""

import signal
import subprocess
import sys

SIGNALLED_WHILE_IMPORTING = """
import os, signal, sys

signal.signal(signal.SIGTERM, signal.SIG_IGN)

def on_import(event, arguments):
    if event == "import" and arguments[0] == "click":
        os.kill(os.getpid(), signal.SIGTERM)

sys.addaudithook(on_import)
from infercache.cli.launch import launch
launch()
"""


def test_sigterm_during_the_imports_ends_the_process():
    """Even one that is not told of signals it has no handler for, as PID 1 is not."""
    command = [sys.executable, "-c", SIGNALLED_WHILE_IMPORTING, "--version"]
    done = subprocess.run(command, capture_output=True, timeout=60, check=False)
    assert (done.returncode, done.stdout) == (-signal.SIGTERM, b""), done.stderr


def test_libraries_that_read_the_environment_as_they_load_are_imported_late():
    """Commands set GRPC_VERBOSITY and OPENBLAS_NUM_THREADS, which have no effect afterwards."""
    script = "import sys, infercache.cli.main; print(*{'grpc', 'numpy'} & sys.modules.keys())"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert (done.returncode, done.stdout.strip()) == (0, b""), done.stderr
