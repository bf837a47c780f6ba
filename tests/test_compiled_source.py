"""The compiled modules keep clear of what mypyc translates wrongly."""

import ast
import tomllib

import pytest

from loadtest.testbed.install import ROOT

COMPILED = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["infercache"]["compiled"]


def waits_while_handling(source):
    return [
        node.lineno
        for statement in ast.walk(ast.parse(source))
        if isinstance(statement, ast.Try)
        for block in (*statement.handlers, *statement.finalbody)
        for node in ast.walk(block)
        if isinstance(node, ast.Await | ast.Yield | ast.AsyncWith | ast.AsyncFor)
    ]


def test_a_wait_in_a_handler_is_found():
    assert waits_while_handling("async def f():\n try: pass\n except OSError: await g()") == [3]


@pytest.mark.parametrize("path", COMPILED)
def test_nothing_waits_while_it_handles_an_exception(path):
    """It would stay the thread's current one, and be taken for the cause of others' errors."""
    assert waits_while_handling((ROOT / path).read_text()) == []
