"""Turning the port on, and `urls`."""

import asyncio
import subprocess
import sys

import pytest

from infercache.config.loader import load_settings
from infercache.errors import ConfigError
from loadtest.testbed.process import free_address, run_infercache


def load(environ=(), **flags):
    return load_settings({"upstream": ["triton:8001"], **flags}, dict(environ))


def test_flags_and_variables():
    assert load().rest_listen is None
    settings = load(rest_listen="127.0.0.1:8100", http_upstream=["http://a:8000/", "https://[::1]"])
    assert settings.rest_listen == "127.0.0.1:8100"
    assert settings.upstreams["default"].urls == ("http://a:8000", "https://[::1]")
    listed = load({"INFERCACHE_HTTP_UPSTREAM": "http://a,http://b"})
    assert listed.upstreams["default"].urls == ("http://a", "http://b")


@pytest.mark.parametrize(
    "url", ["a:8000", "ftp://a", "http://a/v2?b", "http://u:secret@a", "http://a:x", "http://a:0"]
)
def test_a_bad_url_is_refused_and_not_quoted(url):
    with pytest.raises(ConfigError, match=r"--http-upstream: .*urls\[0\]: must be http") as raised:
        load(http_upstream=[url])
    assert "secret" not in str(raised.value)


def test_the_port_is_no_other_of_the_gateways_and_not_its_own_upstream():
    with pytest.raises(ConfigError, match="listen and rest_listen are both"):
        load(rest_listen="127.0.0.1:8101")
    with pytest.raises(ConfigError, match="own rest_listen"):
        load(rest_listen="0.0.0.0:8100", http_upstream=["http://localhost:8100"])


async def test_check_reports_on_each_url(upstream, server):
    dead = f"http://{free_address()}"
    urls = [f"--http-upstream={url}" for url in (server.url, dead, f"http://{upstream.address}")]
    done = await asyncio.to_thread(run_infercache, "check", "--upstream", upstream.address, *urls)
    assert done.returncode == 2
    for words in (f"{server.url} answers", f"cannot reach {dead}", "not answer in HTTP/1.1"):
        assert words in done.stdout
    assert "--rest-listen" in done.stdout


def test_with_the_port_off_none_of_it_is_imported():
    script = """if True:
        import sys
        from infercache.app import Gateway
        from infercache.config.loader import load_settings
        Gateway(load_settings({"upstream": ["127.0.0.1:1"]}, {}))
        parts = "httptools", "frontends.http", "protocol.kserve.rest", "http_catalog"
        print([name for name in sys.modules if any(part in name for part in parts)])
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "[]\n", done.stderr
