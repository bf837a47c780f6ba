"""The HTTP servers of the manual's recipes, and gateways that have those recipes as their routes."""

import contextlib

import pytest

from loadtest.testbed.chat import ChatServer
from loadtest.testbed.embeddings import EmbeddingsServer
from loadtest.testbed.process import GatewayProcess
from tests.routes.servers import Mosec
from tests.services.servers import BentoML, KServeV1, Ollama, StandIns, TorchServe

_SERVERS = {
    "bentoml": BentoML,
    "kserve": KServeV1,
    "llama-chat": lambda: ChatServer(1),
    "llama-embedder": lambda: EmbeddingsServer(1),
    "mosec": Mosec,
    "ollama": Ollama,
    "stand-ins": StandIns,
    "torchserve": TorchServe,
}


@pytest.fixture(scope="session")
def server_of():
    """Returns a case's server, which starts when it is first asked for."""
    started = {}
    with contextlib.ExitStack() as stack:

        def server_of(case):
            if case.server not in started:
                started[case.server] = stack.enter_context(_SERVERS[case.server]())
            return started[case.server]

        yield server_of


@pytest.fixture
def server(server_of, case):
    return server_of(case)


@pytest.fixture
def verify_every():
    """Verification is off unless a test asks for it, because it also reaches the model."""
    return "never"


@pytest.fixture
def gateway(server, case, verify_every):
    config = {
        "upstreams": {"default": {"urls": [server.url]}},
        "routes": [case.route],
        "models": [{"match": case.route["path"], "verify_every": verify_every}],
    }
    with GatewayProcess(config=config, rest=True) as started:
        yield started
