"""Runs gateway containers without a container engine, and reports what each one answered.

They run unchanged, but for longer store timeouts, in network and mount namespaces of their own,
which hold only a loopback device and an /etc with their files and host names. Where a system allows
no such namespaces, they run on the host's loopback with these substitutions: 127.0.0.1 for 0.0.0.0
and for each host name, a free port for each fixed one, and a scratch folder for /etc.
"""

import asyncio
import contextlib
import fcntl
import json
import os
import pwd
import re
import shutil
import socket
import struct
import sys
import warnings
from pathlib import Path

from loadtest.testbed.install import ROOT, InstallError, install, run
from loadtest.testbed.process import (
    INFERCACHE,
    ServerProcess,
    environment_without_settings,
    free_port,
    http_get,
    http_ok,
)
from tests.rest.http_server import HttpServer
from tests.stores.patience import PATIENT_WITH_REDIS
from tests.support.harness import AsyncClient, request_for
from tests.support.rest_calls import ask
from tests.support.scripted import ScriptedModel, ScriptedUpstream

UNSHARE = ("unshare", "--map-root-user", "--net", "--mount")
UPSTREAMS = {"triton": "127.0.0.1:8001", "kserve": "127.0.0.1:9000"}
HTTP_PORTS = {"triton": "8000", "kserve": "8080"}
MODEL = "my-model"
FIXED_PORTS = [
    "8100",
    "8101",
    "8102",
    "8103",
    "7101",
    "7102",
    "7103",
    "8000",
    "8001",
    "8080",
    "9000",
    "6379",
    "11211",
]
PATIENT_WITH_MEMCACHED = {
    f"INFERCACHE_CACHES_MEMCACHED_{wait}_TIMEOUT": "30s" for wait in ("CONNECT", "SOCKET")
}
SIOCSIFFLAGS, IFF_UP = 0x8914, 1


def run_containers(containers, scratch):
    etc, plan_file = scratch / "etc", scratch / "plan.json"
    etc.mkdir()
    hosts = sorted({host for container in containers.values() for host in container["hosts"]})
    servers = {name: str(install(name)) for name in ("redis", "memcached")}
    plan = {"containers": containers, "upstreams": UPSTREAMS, "servers": servers}
    plan["http_ports"] = HTTP_PORTS
    try:
        run(*UNSHARE, "mount", "--bind", etc, "/etc")
    except InstallError as error:
        warnings.warn(f"containers run with substituted addresses: {error}", stacklevel=1)
        prefix, text = (), _substituted(json.dumps(plan), hosts, etc)
    else:
        prefix, text = UNSHARE, json.dumps(plan | {"etc": str(etc)})
        (etc / "hosts").write_text(f"127.0.0.1 localhost {' '.join(hosts)}\n")
        (etc / "passwd").write_text("root:x:0:0::/:\n")
        with contextlib.suppress(FileNotFoundError):
            shutil.copy("/etc/ld.so.cache", etc)
    plan_file.write_text(text)
    run(*prefix, sys.executable, "-m", "tests.deploy.sandbox", plan_file, cwd=ROOT)
    return json.loads(plan_file.with_name("seen.json").read_text())


def _substituted(text, hosts, etc):
    ports = {port: str(free_port()) for port in FIXED_PORTS}
    text = re.sub(rf"\b(0\.0\.0\.0|{'|'.join(hosts)}):(?=\d)", "127.0.0.1:", text)
    text = re.sub(rf"\b({'|'.join(ports)})\b", lambda match: ports[match[1]], text)
    return text.replace("/etc/infercache", f"{etc}/infercache")


class Program(ServerProcess):
    def __init__(self, words, is_ready, env=None):
        super().__init__()
        self.env = environment_without_settings() | (env or {})
        self.command, self.is_ready = lambda: words, is_ready
        self.stop_timeout = 0  # draining has tests of its own


def _observe(container, servers, call):
    for path, text in container["files"].items():
        Path(path).parent.mkdir(exist_ok=True)
        Path(path).write_text(text)
    program, *arguments = container["command"]
    program, addresses = INFERCACHE.with_name(program), container["addresses"]
    env = container["env"]
    with contextlib.ExitStack() as stack:
        if container["redis"]:
            # Its own arguments name no address, and outside a namespace that would mean all.
            words = [servers["redis"], *container["redis"], "--bind", "127.0.0.1"]
            redis = Program(words, lambda: "Ready to accept" in redis.log)
            stack.enter_context(redis)
            env = PATIENT_WITH_REDIS | env
        if container["memcached"]:
            user = pwd.getpwuid(os.geteuid()).pw_name  # as root it runs only if told to
            words = [servers["memcached"], *container["memcached"], "--listen=127.0.0.1"]
            memcached = Program([*words, "-vv", "--user", user], lambda: "listen" in memcached.log)
            stack.enter_context(memcached)
            env = PATIENT_WITH_MEMCACHED | env
        probes = container["probes"]
        gateway = Program([program, *arguments], lambda: all(map(http_ok, probes)), env)
        stack.enter_context(gateway)
        statuses = [call(addresses["grpc"]) for _ in range(2)]
        tensor = {"name": "x", "datatype": "UINT8", "shape": [1], "data": list(b"x")}
        path = f"/v2/models/{MODEL}/infer"
        over_rest = purged = checked = None
        if "rest" in addresses:
            over_rest = ask(addresses["rest"], "POST", path, {"inputs": [tensor]}).document
        if container.get("commands"):
            checked = run(program, "check", env=gateway.env)
            purged = run(program, "purge", MODEL, "--admin", addresses["admin"], env=gateway.env)
            statuses.append(call(addresses["grpc"]))
        metrics = http_get(f"http://{addresses['http']}/metrics")
    return {
        "statuses": statuses,
        "over_rest": over_rest,
        "purged": purged,
        "checked": checked,
        "metrics": metrics,
    }


async def _observe_all(plan):
    loop = asyncio.get_running_loop()

    async def status(address):
        async with AsyncClient(address) as client:
            return (await client.infer(request_for(model=MODEL))).status

    def call(address):
        return asyncio.run_coroutine_threadsafe(status(address), loop).result()

    async with contextlib.AsyncExitStack() as stack:
        for kind, address in plan["upstreams"].items():
            upstream = ScriptedUpstream(kind=kind, port=int(address.split(":")[1]))
            upstream.models = {MODEL: ScriptedModel(config={"response_cache": {"enable": True}})}
            await stack.enter_async_context(upstream)
            http = await stack.enter_async_context(HttpServer(port=int(plan["http_ports"][kind])))
            http.answer(text=json.dumps({"server": kind}))
        return {
            name: await asyncio.to_thread(_observe, container, plan["servers"], call)
            for name, container in plan["containers"].items()
        }


def main(plan_file):
    plan = json.loads(plan_file.read_text())
    if "etc" in plan:
        run("mount", "--bind", plan["etc"], "/etc")
        with socket.socket() as control:
            fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    plan_file.with_name("seen.json").write_text(json.dumps(asyncio.run(_observe_all(plan))))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
