"""Runs commands in this process, beside gateways in the test's own loop."""

import asyncio
import os

import pytest
import structlog
from click.testing import CliRunner

from infercache.cli.main import main
from tests.support.scripted import ScriptedUpstream


@pytest.fixture
def logs():
    with structlog.testing.capture_logs() as events:
        yield events
    structlog.reset_defaults()  # a command may have pointed the log at the runner's stream


@pytest.fixture
def cli(logs, monkeypatch):
    for name in [name for name in os.environ if name.startswith("INFERCACHE_")]:
        monkeypatch.delenv(name)

    async def run(*arguments, **options):
        words = list(map(str, arguments))
        invoke = CliRunner().invoke
        return await asyncio.to_thread(invoke, main, words, catch_exceptions=False, **options)

    return run


@pytest.fixture
async def scripted():
    async with ScriptedUpstream(["m", "n"]) as server:
        yield server
