"""The ghz fixtures are current, are protobuf JSON, and hit or miss as their names say."""

import asyncio
import json
import re
import uuid

import pytest
from google.protobuf import json_format

from infercache_protos import inference
from loadtest.ghz import generate
from loadtest.testbed.install import ROOT, install, run
from tests.support.harness import Harness

CONFIGS = sorted((ROOT / "loadtest/ghz").glob("*.json"))


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    root = tmp_path_factory.mktemp("ghz")
    generate.write(root)
    return root


def test_the_committed_files_are_what_the_generator_writes(generated):
    def files(root):
        paths = (root / "loadtest/ghz").rglob("*.json")
        return {path.relative_to(root): path.read_text() for path in paths}

    assert len(CONFIGS) == 6
    assert files(ROOT) == files(generated)


def grpcurl(config, address, message):
    flags = [word for path in config["import-paths"] for word in ("-import-path", path)]
    flags += ["-proto", config["proto"], "-plaintext", "-max-time", "30", "-v", "-d", "@"]
    printed = run(install("grpcurl"), *flags, address, config["call"], input=message, cwd=ROOT)
    return re.search(r"infercache-status: (\w+)", printed)[1]


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: path.stem)
async def test_replay_with_grpcurl(path, generated, payload_triton):
    config = json.loads(path.read_text())
    data = json.loads((generated / config["data-file"]).read_text())
    messages = [json.dumps(message) for message in (data if isinstance(data, list) else [data])]
    (model,) = {json_format.Parse(m, inference.ModelInferRequest()).model_name for m in messages}
    assert path.stem.startswith(model)

    statuses = []
    async with Harness(payload_triton) as harness:
        # As ghz does: go round the array, and fill the template in for each call.
        for message in messages * 2:
            filled = message.replace("{{.UUID}}", str(uuid.uuid4()))
            assert "{{" not in filled
            address = harness.gateway.address
            statuses.append(await asyncio.to_thread(grpcurl, config, address, filled))

    again = "hit" if path.stem.endswith("hit-heavy") else "miss"
    assert statuses == ["miss"] * len(messages) + [again] * len(messages)
    assert len(messages) < config["total"] / 100
