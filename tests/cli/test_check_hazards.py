"""`check` warns of valid settings under which callers could get answers that they should not."""

import numpy as np
import pytest

from loadtest.testbed.calls import Client, infer_request
from loadtest.testbed.triton import Triton
from tests.support.scripted import ScriptedUpstream
from tests.triton import models


@pytest.mark.parametrize(
    ("env", "warns"),
    [
        ({"IGNORE_METADATA": "authorization"}, True),
        ({"MODELS": "[{match: m, ignore_metadata: [x-api-key]}]"}, True),
        ({"IGNORE_METADATA": "authorization", "TENANT_HEADER": "x-org"}, False),
        ({"IGNORE_METADATA": "x-noise,auth*"}, False),
    ],
    ids=str,
)
async def test_an_ignored_credential_is_a_warning(cli, env, warns):
    async with ScriptedUpstream() as server:
        env = {f"INFERCACHE_{name}": value for name, value in env.items()}
        done = await cli("check", "--strict", "--upstream", server.address, env=env)
    assert (done.exit_code, "callers with no token" in done.stderr) == (2 * warns, warns)


@pytest.mark.parametrize("has_a_cache", [True, False])
async def test_tritons_own_cache_is_a_warning(cli, has_a_cache):
    flags = ["--cache-config=local,size=1048576"] * has_a_cache
    config = models.X_TO_Y + "response_cache { enable: true }"
    model = models.python_model("opted", config, 'return reply(y=inputs["x"])')
    with Triton([model], flags=flags) as triton, Client(triton.address) as client:
        client.infer(infer_request("opted", {"x": np.array([1], np.int32)}))
        triton.wait_until_counted("opted")
        done = await cli("check", "--upstream", triton.address)
    assert ("Triton's own cache" in done.stderr) == has_a_cache, done.output
