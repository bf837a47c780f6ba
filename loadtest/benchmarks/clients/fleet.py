"""The servers of the table, each started when a row first needs it and then shared."""

import sys
import tempfile
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from pathlib import Path

import trustme

from loadtest.benchmarks.clients import upstream
from loadtest.benchmarks.clients.calls import BY_ROWS, WHOLE, Grpc
from loadtest.benchmarks.clients.rows import HIT, REDIS, TLS, TRACING_ALL, TRACING_FEW
from loadtest.benchmarks.hits import CACHE_SIZE
from loadtest.benchmarks.servers import FixedHttpUpstream, HAProxy
from loadtest.testbed.install import ROOT
from loadtest.testbed.process import GatewayProcess
from loadtest.testbed.redis import Redis
from loadtest.testbed.triton import Model, Triton

TRACED_SHARES = {TRACING_FEW: 0.01, TRACING_ALL: 1}
_OUR_CACHE_SIZE = "64MiB"
"""It holds any row's hits, and misses soon fill it, and so pay for eviction too."""

_MODEL_CONFIG = f"""
    max_batch_size: 32
    input {{ name: "input" data_type: TYPE_FP32 dims: [-1] }}
    output {{ name: "output" data_type: TYPE_FP32 dims: [{upstream.REPLY_FLOATS}] }}
"""
_MODEL_SOURCE = f"""
import numpy as np
import triton_python_backend_utils as triton

WEIGHTS = np.random.default_rng(0).normal(0, 0.03, {upstream.REPLY_FLOATS}).astype(np.float32)


class TritonPythonModel:
    def execute(self, requests):
        return [self.answer(request.inputs()[0].as_numpy()) for request in requests]

    def answer(self, rows):
        return triton.InferenceResponse([triton.Tensor("output", np.cos(rows[:, -1:]) * WEIGHTS)])
"""
_RULES = [{"match": BY_ROWS, "rows": True}, {"match": WHOLE, "streams": True}]
_JSON_ROUTE = {"api": "json", "ignore_fields": ["request_id"]}
_BATCH = {"request": "instances", "response": "predictions"}
_ROUTES = [
    {"path": upstream.OPAQUE},
    {"path": upstream.JSON, **_JSON_ROUTE},
    {"path": upstream.JSON_LIST, **_JSON_ROUTE, "batch": _BATCH},
    {"path": upstream.EMBEDDINGS, "api": "openai-embeddings"},
    {"path": upstream.CHAT, "api": "openai-chat", "name": "chat"},
]


def _models(more_config=""):
    return [Model(name, _MODEL_CONFIG + more_config, _MODEL_SOURCE) for name in (WHOLE, BY_ROWS)]


class _RoutesUpstream(FixedHttpUpstream):
    def __init__(self):
        super().__init__()
        self.env["PYTHONPATH"] = str(ROOT)

    def command(self):
        return [sys.executable, "-m", upstream.__name__, self.port, self._counter]


class Fleet(ExitStack):
    """Peers and gateways run on the server's core, and all that is behind them on the load's."""

    def __init__(self, plan):
        super().__init__()
        self._plan, self._peers = plan, {}

    @cached_property
    def _triton(self):
        """It has no cache, and is not the peer, whose CPU would include the gateways' polls."""
        return self.enter_context(Triton(_models(), http=True))

    @cached_property
    def _routes_upstream(self):
        return self.enter_context(_RoutesUpstream())

    @cached_property
    def collector(self):
        """It accepts spans, and counts the POSTs that bring them."""
        return self.enter_context(FixedHttpUpstream())

    @cached_property
    def _pem(self):
        """One file with the servers' key, their certificate and its authority."""
        path = Path(self.enter_context(tempfile.TemporaryDirectory()), "tls.pem")
        authority = trustme.CA()
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(path)
        authority.cert_pem.write_to_path(path, append=True)
        return path

    def pem(self, row):
        return self._pem if row.setup == TLS else None

    def upstream(self, row):
        return self._triton if row.is_kserve else self._routes_upstream

    def peer(self, row):
        """Triton with its own cache for a KServe hit, and otherwise HAProxy."""
        prefix, pem = self._plan.server_prefix, self.pem(row)
        if row.is_kserve and row.outcome == HIT:
            models = _models("response_cache { enable: true }")
            flags = ["--cache-config", f"local,size={CACHE_SIZE}"]
            key = Triton, pem
            start = partial(Triton, models, flags=flags, prefix=prefix, http=True, pem=pem)
        else:
            behind, http2 = self.upstream(row), isinstance(row.call, Grpc)
            address = behind.address if http2 else behind.url.removeprefix("http://")
            key = address, pem
            start = partial(HAProxy, address, prefix, http2=http2, pem=pem)
        if key not in self._peers:
            self._peers[key] = self.enter_context(start())
        return self._peers[key]

    @contextmanager
    def gateways(self, row):
        """Ours and any baseline, by name. They serve all rows with this upstream and set-up."""
        with ExitStack() as stores:
            gateway = partial(self._gateway, row, stores)
            with self._plan.side_by_side(gateway, "--json-route") as gateways:
                yield gateways

    def _gateway(self, row, stores, program):
        behind, env = self.upstream(row), {}
        if row.is_kserve:
            flags, config = ("--upstream", behind.address), {"models": _RULES}
        else:
            flags = "--http-upstream", behind.url
            config = {"routes": _ROUTES, "models": [{"match": "chat", "streams": True}]}
        config["caches"] = {"local": {"size": _OUR_CACHE_SIZE}}
        if row.setup == REDIS:
            config["caches"] = {"redis": stores.enter_context(Redis()).settings}
        elif row.setup == TLS:
            config["tls"] = dict.fromkeys(["cert_file", "key_file"], str(self._pem))
        elif row.setup in TRACED_SHARES:
            env = {
                "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{self.collector.url}/v1/traces",
                "OTEL_TRACES_SAMPLER": "parentbased_traceidratio",
                "OTEL_TRACES_SAMPLER_ARG": str(TRACED_SHARES[row.setup]),
                # Or spans would be sent after the turn that made them, and cost it nothing.
                "OTEL_BSP_SCHEDULE_DELAY": "100",
            }
        prefix = self._plan.server_prefix
        return GatewayProcess(
            *flags, config=config, prefix=prefix, env=env, program=program, rest=True
        )
