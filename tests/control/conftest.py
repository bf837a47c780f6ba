"""The commands, run beside gateways in the test's own loop."""

import json

import pytest
from google.protobuf.json_format import MessageToDict

from tests.cli.conftest import cli, logs  # noqa: F401
from tests.stores.patience import patient_disk  # noqa: F401
from tests.support.scripted import ScriptedUpstream


@pytest.fixture
async def upstream():
    async with ScriptedUpstream(["m", "n"]) as server:
        yield server


@pytest.fixture
def run(cli):  # noqa: F811
    async def run(harness, *arguments, status=0):
        result = await cli(*arguments, "--admin", harness.gateway.admin_address)
        assert result.exit_code == status, result.output
        return result.output

    return run


@pytest.fixture
def file_of(tmp_path):
    def write(content):
        if not isinstance(content, bytes):
            document = content if isinstance(content, dict) else MessageToDict(content)
            content = json.dumps(document).encode()
        (path := tmp_path / "request.json").write_bytes(content)
        return path

    return write
