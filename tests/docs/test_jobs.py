"""The pages that lead a newcomer to a hit are followed step by step, before their real servers."""

import contextlib
import re
import sys

import pytest

from loadtest.testbed.install import run
from loadtest.testbed.process import (
    INFERCACHE,
    GatewayProcess,
    environment_without_settings,
    free_port,
)
from loadtest.testbed.samples import SAMPLES
from tests.docs.manual import JOBS, ROOT, blocks, uses_of


class Reader:
    """Types the blocks of a page, with free ports in place of those that the page names."""

    def __init__(self, folder, servers):
        self._folder, self._servers = folder, servers
        self._addresses = {}
        self._admin = None

    def follow(self, block):
        """Runs a block, and returns what it printed."""
        if uses_of("make", block):
            ((target,),) = uses_of("make", block)
            return self._start_sample(target.removeprefix("sample-"))
        if block.language == "python":
            return self._run(sys.executable, "-c", self._ours(block.text))
        name, *flags = next(iter(uses_of("infercache", block)), [None])
        if name == "serve":
            return self._serve(flags)
        admin = f"--admin {self._admin}" if self._admin else ""
        program = f'infercache() {{ {INFERCACHE} "$@" {admin}; }}\n'
        return self._run("sh", "-ec", program + self._ours(block.text))

    def _start_sample(self, name):
        server_on, ports = SAMPLES[name]
        ours = {str(port): free_port() for port in ports}
        self._servers.enter_context(server_on(*ours.values()))
        self._addresses |= {theirs: f"127.0.0.1:{port}" for theirs, port in ours.items()}

    def _serve(self, flags):
        assert flags[-2:] == ["--rest-listen", "127.0.0.1:8100"]
        gateway = GatewayProcess(*map(self._ours, flags[:-2]), rest=True)
        self._servers.enter_context(gateway)
        self._addresses |= {"8100": gateway.rest_address, "8101": gateway.address}
        self._admin = gateway.admin_address

    def _ours(self, text):
        """An address that nothing stands in for fails the test."""
        return re.sub(r"[\w.-]+:(\d{4,5})\b", lambda match: self._addresses[match[1]], text)

    def _run(self, *command):
        env = {**environment_without_settings(), "no_proxy": "*"}
        return run(*command, cwd=self._folder, env=env, timeout=60)


def shows(printed, shown):
    """Whether the shown lines were printed in order. `...` stands for the rest of a line."""
    lines = (" ".join(line.split()) for line in printed.splitlines())
    wanted = (" ".join(line.split()) for line in shown.splitlines())
    return all(
        any(line.startswith(each[:-3]) if each.endswith("...") else line == each for line in lines)
        for each in wanted
    )


@pytest.mark.parametrize("pages", JOBS, ids=lambda pages: pages[0])
def test_the_steps_print_what_the_page_shows(pages, tmp_path):
    steps = blocks("sh", "python", "text", pages=[ROOT / "docs" / page for page in pages])
    assert any("hit" in block.text for block in steps if block.language == "text")
    with contextlib.ExitStack() as servers:
        reader, printed = Reader(tmp_path, servers), ""
        for block in steps:
            if block.language == "text":
                assert shows(printed, block.text), f"{block}:\n{printed}"
            else:
                printed = reader.follow(block)
