"""A TLS or secret file that is unfit stops start-up, and the message names its setting."""

import pytest
import yaml

from infercache.config.secrets import upstream_metadata
from infercache.config.settings import UpstreamSettings
from infercache.errors import ConfigError
from loadtest.testbed.process import free_address, run_infercache
from tests.support.harness import Harness


@pytest.fixture(params=["missing", "empty", "folder", "garbage", "mismatched"])
def unfit(request, tmp_path, theirs):
    path = tmp_path / "unfit"
    if request.param == "folder":
        path.mkdir()
    elif request.param != "missing":
        contents = {"empty": b"", "garbage": b"hunter2\n\xff", "mismatched": theirs.key}
        path.write_bytes(contents[request.param])
    return str(path)


def refusal(**settings):
    with pytest.raises(ConfigError) as caught:
        Harness(free_address(), **settings)
    assert "hunter2" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize("name", ["cert_file", "key_file", "client_ca_file"])
def test_the_listeners_files(listener, ours, unfit, name):
    message = refusal(listener=listener, tls={**ours.listener_tls, name: unfit})
    assert (message[:3], name in message, unfit in message) == ("tls", True, True), message


@pytest.mark.parametrize("name", ["cert_file", "key_file", "ca_file"])
def test_an_upstreams_files(ours, unfit, name):
    upstream = {"addresses": [free_address()], "tls": {**ours.upstream_tls, name: unfit}}
    message = refusal(upstreams={"default": upstream})
    assert message.startswith("upstreams.default.tls")
    assert name in message


def test_a_metadata_file(unfit):
    upstream = {"addresses": [free_address()], "metadata_files": {"x-key": unfit}}
    assert "upstreams.default.metadata_files.x-key" in refusal(upstreams={"default": upstream})


def test_a_secret_is_read_without_what_editors_add(tmp_path):
    (path := tmp_path / "key").write_bytes(b"\xef\xbb\xbfBearer abc\r\n")
    upstream = UpstreamSettings(addresses=["a:1"], metadata_files={"Authorization": path})
    assert upstream_metadata("default", upstream) == ((b"authorization", b"Bearer abc"),)


@pytest.mark.parametrize("command", ["serve", "check"])
def test_the_command_exits_2(command, tmp_path, ours):
    config = tmp_path / "infercache.yaml"
    config.write_text(yaml.safe_dump({"tls": {**ours.identity, "key_file": str(tmp_path / "no")}}))
    result = run_infercache(command, "--upstream", free_address(), "--config", config)
    assert (result.returncode, "tls.key_file: cannot read" in result.stdout) == (2, True)
    assert "Traceback" not in result.stdout
