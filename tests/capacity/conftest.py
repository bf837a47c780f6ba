"""A scripted upstream with three models."""

import pytest

from tests.stores.patience import patient_disk  # noqa: F401
from tests.support.scripted import ScriptedUpstream


@pytest.fixture
async def upstream():
    async with ScriptedUpstream(["m", "n", "flood"]) as server:
        yield server
