"""Workers that run side by side share neither a port nor a folder of tests."""

import shutil
import subprocess
import sys

from loadtest.testbed.install import ROOT
from loadtest.testbed.process import EPHEMERAL_PORTS, free_port

RECORD_THE_WORKER = """
from pathlib import Path

def test_it(worker_id):
    Path(__file__).with_name(worker_id).touch()
"""


def python(*arguments, cwd):
    return subprocess.check_output([sys.executable, *arguments], cwd=cwd, text=True)


def test_ports_are_neither_ephemeral_nor_shared_between_processes():
    ours = {free_port() for _ in range(300)}
    code = "from loadtest.testbed.process import free_port as p; print(*(p() for _ in range(300)))"
    theirs = set(map(int, python("-c", code, cwd=ROOT).split()))
    assert len(ours | theirs) == 600
    low, high = map(int, EPHEMERAL_PORTS.read_text().split())
    if low >= 16384:
        assert not (ours | theirs).intersection(range(low, high + 1))


def test_each_folder_runs_on_one_worker(tmp_path):
    folders = [tmp_path / "tests" / name for name in ("first", "second")]
    for folder in folders:
        folder.mkdir(parents=True)
        for number in range(4):
            (folder / f"test_{folder.name}_{number}.py").write_text(RECORD_THE_WORKER)
    shutil.copy(ROOT / "tests/conftest.py", tmp_path / "tests")
    (tmp_path / "pytest.ini").touch()
    python("-m", "pytest", "--numprocesses", "2", "tests", cwd=tmp_path)
    workers = [[path.name for path in folder.glob("gw*")] for folder in folders]
    assert sorted(workers) == [["gw0"], ["gw1"]]
