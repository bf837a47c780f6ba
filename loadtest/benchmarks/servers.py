"""The servers that stand behind and beside the gateway in the benchmarks."""

import socket
import sys

from infercache_protos import inference
from loadtest.benchmarks import http_upstream
from loadtest.benchmarks.build import c_program
from loadtest.payloads import grpc_frame
from loadtest.testbed.install import ROOT, install
from loadtest.testbed.process import ServerProcess, free_port

_HAPROXY_CONFIG = """
global
    nbthread 1
    maxconn 256
    tune.h2.initial-window-size 4194304
listen relay
    mode http
    timeout connect 5s
    timeout client 60s
    timeout server 60s
    http-reuse always
    bind {address} {protocol} {tls}
    server upstream {upstream} {protocol}
"""

_NGINX_CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    keepalive_requests 1000000000;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi;
    scgi_temp_path scgi;
    proxy_cache_path cache keys_zone=answers:16m inactive=1h;
    server {{
        listen {address};
        location / {{
            proxy_pass {upstream};
            proxy_cache answers;
            proxy_cache_methods POST;
            proxy_cache_key $request_uri|$request_body;
            proxy_cache_valid 200 1h;
            client_body_in_single_buffer on;
            proxy_buffer_size 8k;
        }}
    }}
}}
"""


class _Listener(ServerProcess):
    """A server that is ready once its one port accepts."""

    def __init__(self, **options):
        super().__init__(**options)
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"http://{self.address}"

    def is_ready(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


def standard_replies(model, reply_bytes):
    """By method: the standard RPCs, and the index that lists the model."""
    output = {"name": "output", "datatype": "FP32", "shape": [reply_bytes // 4]}
    fields = {
        "ServerLive": {"live": True},
        "ServerReady": {"ready": True},
        "ModelReady": {"ready": True},
        "ServerMetadata": {"name": "fixed-upstream"},
        "ModelMetadata": {"name": model, "versions": ["1"], "outputs": [output]},
        "RepositoryIndex": {"models": [{"name": model, "version": "1", "state": "READY"}]},
        "ModelInfer": {
            "model_name": model,
            "model_version": "1",
            "outputs": [output],
            "raw_output_contents": [bytes(reply_bytes)],
        },
    }
    return {
        method: getattr(inference, f"{method}Response")(**values).SerializeToString()
        for method, values in fields.items()
    }


class _CountingUpstream(_Listener):
    """A server that counts its inferences in a file, which it maps into its memory."""

    def __init__(self):
        super().__init__()
        self._counter = self.directory / "inferences"
        self._counter.write_bytes(bytes(8))

    def inferences(self):
        return int.from_bytes(self._counter.read_bytes(), sys.byteorder)


class FixedUpstream(_CountingUpstream):
    """upstream.c, serving one model whose every answer is the same tensor of `reply_bytes`."""

    def __init__(self, model, reply_bytes):
        super().__init__()
        self.replies = standard_replies(model, reply_bytes)
        for method, reply in self.replies.items():
            (self.directory / method).write_bytes(grpc_frame(reply))

    def command(self):
        return [c_program("upstream"), self.port, self._counter, *self.replies]


class FixedHttpUpstream(_CountingUpstream):
    """http_upstream.py, which answers any path with 1.5 KB of JSON, or with a stream of events."""

    def command(self):
        # With -P, or that folder's modules would hide packages of the same names.
        return [sys.executable, "-P", http_upstream.__file__, self.port, self._counter]


class HAProxy(_Listener):
    """HAProxy on one thread, relaying HTTP/2 or HTTP/1.1. With `pem`, its clients use TLS."""

    def __init__(self, upstream, prefix, http2=True, pem=None):
        super().__init__(prefix=prefix)
        self._config = self.directory / "haproxy.cfg"
        protocol = "proto h2" if http2 else ""
        tls = f"ssl crt {pem} alpn {'h2' if http2 else 'http/1.1'}" if pem else ""
        text = _HAPROXY_CONFIG.format(
            address=self.address, upstream=upstream, protocol=protocol, tls=tls
        )
        self._config.write_text(text)

    def command(self):
        return [install("haproxy"), "-db", "-f", self._config]


class Nginx(_Listener):
    """nginx as one worker, caching POSTs by their path and body."""

    def __init__(self, upstream, prefix):
        super().__init__(prefix=prefix)
        self._config = self.directory / "nginx.conf"
        self._config.write_text(_NGINX_CONFIG.format(address=self.address, upstream=upstream))

    def command(self):
        return [install("nginx"), "-p", self.directory, "-c", self._config, "-e", "stderr"]


class RedisGetter(_Listener):
    """redis_getter.py, which stores `reply` for each input that it has not seen."""

    def __init__(self, redis, reply, prefix):
        super().__init__(prefix=prefix, env={"PYTHONPATH": str(ROOT)})
        self._arguments = self.address, f"redis://{redis.address}", reply.hex()

    def command(self):
        return [sys.executable, "-m", "loadtest.benchmarks.redis_getter", *self._arguments]
