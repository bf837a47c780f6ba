"""Hits on an opaque route beside hits in nginx's `proxy_cache`."""

import json
import threading
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from loadtest.benchmarks import proofs
from loadtest.benchmarks.baseline import print_comparison
from loadtest.benchmarks.http_payloads import ToRoute
from loadtest.benchmarks.load import send
from loadtest.benchmarks.rounds import OURS
from loadtest.benchmarks.servers import Nginx
from loadtest.payloads import KEY_BYTES, REPLY_FLOATS
from loadtest.report import expect, print_table
from loadtest.testbed.process import GatewayProcess, free_port

NGINX = "nginx"
KEYED_BY_NGINX = ("features", "string", "embedding")
"""A longer body is not all in `$request_body`, or is too long for a key."""


class _Model(BaseHTTPRequestHandler):
    """Its answer names the input, so that the load can tell a wrong hit."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        key = self.rfile.read(int(self.headers["content-length"]))[-KEY_BYTES:].decode()
        body = json.dumps({"input": key, "output": [0.123456789] * REPLY_FLOATS}).encode()
        self.server.asked.append(key)
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class _Upstream(ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def _upstream():
    with _Upstream(("127.0.0.1", free_port()), _Model) as server:
        server.asked, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever).start()
        try:
            yield server
        finally:
            server.shutdown()


def _nginx_hits(nginx, upstream, payload, calls):
    before = len(upstream.asked)
    run = send(nginx, payload, calls)
    expect("calls that nginx passed on", len(upstream.asked) - before, 0)
    return run


def _gateways(plan, upstream):
    flags = "--http-upstream", upstream.url, "--route", "/*"
    # No verification, whose calls would be taken for nginx's.
    config = {"models": [{"match": "*", "verify_every": "never"}]}
    gateway = partial(GatewayProcess, *flags, config=config, prefix=plan.server_prefix, rest=True)
    return plan.side_by_side(gateway, "--route")


def cost(plan, payloads):
    rows, ratios, measured = [], {}, {}
    with (
        _upstream() as upstream,
        Nginx(upstream.url, plan.server_prefix) as nginx,
        _gateways(plan, upstream) as gateways,
    ):
        for payload in map(ToRoute, payloads):
            loads, theirs = {}, ["-"] * 3
            for name, gateway in gateways.items():
                proofs.warm(gateway, payload)
                loads[name] = partial(proofs.hits, gateway, payload)
            if payload.name in KEYED_BY_NGINX:
                send(nginx, payload, payload.inputs)
                loads[NGINX] = partial(_nginx_hits, nginx, upstream, payload)
            rounds = measured[payload] = plan.take_turns(loads, gateways[OURS])
            if NGINX in rounds:
                ratio = ratios[payload.name] = rounds.ratio(OURS, NGINX)
                theirs = [rounds.micros(NGINX), rounds.rate(NGINX), f"{ratio:.2f}"]
            rows.append([payload.label, rounds.micros(OURS), rounds.rate(OURS), *theirs])
    header = ["body", "infercache, CPU µs", "infercache, hits/s", "nginx, CPU µs", "nginx, hits/s"]
    print_table("Hits on a route", [*header, "infercache ÷ nginx"], rows)
    print_comparison("Hits on a route", measured)
    return ratios
