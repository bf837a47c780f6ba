"""Every `python -m loadtest...` command that the docs give starts, and explains itself."""

import re
import runpy
import sys

import pytest

from loadtest.testbed.install import ROOT

PAGES = [ROOT / "Makefile", ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
DOCUMENTED = {
    name for page in PAGES for name in re.findall(r"python -m (loadtest[\w.]+)", page.read_text())
}


# runpy warns of a module that another test has imported.
@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
@pytest.mark.parametrize("name", sorted(DOCUMENTED))
def test_a_documented_command_prints_its_usage(name, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, "--help"])
    with pytest.raises(SystemExit) as ended:
        runpy.run_module(name, run_name="__main__")
    assert not ended.value.code
    assert capsys.readouterr().out.lower().startswith("usage:")
