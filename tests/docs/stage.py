"""The servers and files that the manual's examples name, on free loopback ports and in a folder."""

import asyncio
import re
import subprocess

import grpc

from infercache.config.units import address_in, join_address
from loadtest.testbed.process import INFERCACHE, environment_without_settings, free_address
from tests.docs.manual import ROOT, blocks
from tests.security.certificates import Authority
from tests.support.scripted import ScriptedModel, ScriptedUpstream

MODEL = "embed-small"
MODELS = ("embed", MODEL, "chat", "churn-eu")
SECRET = "s3cret"
(REQUEST,) = (block.text for block in blocks("json", pages=[ROOT / "docs" / "admin.md"]))
_LISTENS = {"8100": "rest_listen", "8101": "listen", "8102": "http_listen", "8103": "admin_listen"}
_ADDRESS = re.compile(r"(?:\[[0-9a-f:]+\]|[\w.-]+):\d{4,5}\b")
_FOLDER = re.compile(r"(?<=\s)/(?=(?:etc|run|var)/)")


class Upstream(ScriptedUpstream):
    """Serves the models that the examples name; with an `authority`, over mutual TLS."""

    def __init__(self, authority=None):
        super().__init__()
        config = {"max_batch_size": 8, "response_cache": {"enable": True}}
        self.models = {name: ScriptedModel(config=config) for name in MODELS}
        self._authority = authority

    async def start(self):
        if not (ours := self._authority):
            return await super().start()
        self._server = grpc.aio.server(handlers=[self], options=[("grpc.so_reuseport", 0)])
        credentials = grpc.ssl_server_credentials([(ours.key, ours.cert)], ours.ca, True)
        self._server.add_secure_port(self.address, credentials)
        await self._server.start()
        return self


class Stage:
    """Stands in for every address and file of an example. An unknown address fails the test."""

    def __init__(self, folder, redis):
        self.folder, self.redis = folder, redis
        self.authority = Authority(folder / "authority", "triton.example")
        self.listens = {key: free_address() for key in _LISTENS.values()}
        self.upstreams = []
        self.http_server = None
        ours = self.authority
        files = {
            "request.json": REQUEST,
            "requests.jsonl": REQUEST.replace("\n", "").replace("aGk=", "eW8="),
            "reviewer.txt": "You review code.\n",
            "etc/infercache/greeting.json": REQUEST,
            **{f"run/secrets/{name}": SECRET for name in ("token", "redis", "triton-key")},
        }
        for stem in ("etc/infercache/tls", "etc/triton/client"):
            authority = f"{stem.rpartition('/')[0]}/ca.crt"
            pems = {f"{stem}.crt": ours.cert, f"{stem}.key": ours.key, authority: ours.ca}
            files |= {name: pem.decode() for name, pem in pems.items()}
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)

    def substitute(self, text):
        """Each model server in the text takes the next of `upstreams`."""
        unused, servers = iter(self.upstreams), {}

        def ours(match):
            address = match[0]
            if (port := address.rpartition(":")[2]) in _LISTENS:
                return self.listens[_LISTENS[port]]
            if port in ("8000", "8080", "11434"):
                return self.http_server.url.removeprefix("http://")
            assert port in ("8001", "8081"), f"nothing stands in for {address}"
            if address not in servers:
                servers[address] = next(unused).address
            return servers[address]

        text = _FOLDER.sub(f"{self.folder}/", _ADDRESS.sub(ours, text))
        text = re.sub(r"\b(host[=:] ?)redis\b", r"\g<1>127.0.0.1", text)
        return re.sub(r"\b(port[=:] ?)6379\b", rf"\g<1>{self.redis.port}", text)

    def assert_stays_here(self, settings):
        """For before a gateway starts: it would listen on and dial nothing but ours."""
        addresses = {getattr(settings, key) for key in self.listens} - {None}
        addresses.update(*(upstream.addresses for upstream in settings.upstreams.values()))
        addresses.update(
            address_in(url) for each in settings.upstreams.values() for url in each.urls
        )
        if redis := settings.caches.redis:
            redis = redis.with_url_applied()
            addresses.update([join_address(redis.host, redis.port), *redis.nodes])
        servers = {server.address for server in (*self.upstreams, self.redis)}
        servers.add(address_in(self.http_server.url))
        assert addresses <= servers | set(self.listens.values())

    async def run(self, *arguments):
        """What `infercache` prints, once it has exited 0."""
        done = await asyncio.to_thread(
            subprocess.run,
            [INFERCACHE, *arguments],
            cwd=self.folder,
            env=environment_without_settings(),
            capture_output=True,
            text=True,
            timeout=100,
        )
        assert done.returncode == 0, (arguments, done.stdout, done.stderr)
        return done.stdout
