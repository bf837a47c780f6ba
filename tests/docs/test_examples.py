"""A gateway starts on each of the manual's YAML examples, and its JSON requests are read."""

import pytest
import yaml

from infercache.app import Gateway
from infercache.config.loader import load_settings
from infercache.files.json_text import parse_json
from infercache.files.request_file import request_from
from tests.docs.manual import blocks
from tests.docs.stage import Upstream
from tests.stores.patience import PATIENT_WITH_REDIS
from tests.support import internals


def is_settings(block):
    first, *_ = yaml.safe_load_all(block.text)
    return not block.kind and "apiVersion" not in first


@pytest.mark.parametrize("block", list(filter(is_settings, blocks("yaml", "yml"))), ids=str)
async def test_a_gateway_becomes_ready_on_the_yaml(block, stage):
    example = yaml.safe_load(block.text)
    wants_tls = "tls" in example.get("upstreams", {}).get("default", {})
    async with Upstream(stage.authority if wants_tls else None) as upstream:
        stage.upstreams[0] = upstream
        (file := stage.folder / "infercache.yaml").write_text(stage.substitute(block.text))
        flags = {key: address for key, address in stage.listens.items() if key not in example}
        if "upstreams" not in example:
            flags["upstream"] = [upstream.address]
        environ = PATIENT_WITH_REDIS if "redis" in example.get("caches", {}) else {}
        settings = load_settings({"config": str(file), **flags}, environ)
        assert set(example) <= settings.model_fields_set
        stage.assert_stays_here(settings)
        gateway = Gateway(settings)
        await gateway.start()
        try:
            assert internals.is_ready(gateway)
        finally:
            await gateway.drain()


def test_requests_in_json_are_read():
    requests = [block for block in blocks("json") if "model_name" in block.text]
    assert requests
    for block in requests:
        assert request_from(str(block), parse_json(str(block), block.text)).inputs
