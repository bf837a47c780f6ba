"""The HTTP servers of the manual's recipes, and gateways with those recipes as routes."""

import contextlib

import pytest

from loadtest.testbed.chat import ChatServer
from loadtest.testbed.embeddings import EmbeddingsServer
from loadtest.testbed.process import GatewayProcess
from tests.routes.servers import Mosec
from tests.services.recipes import CASES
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
def shared():
    """Returns the process kept under a key, which `make` provides when it is first asked for."""
    started = {}
    with contextlib.ExitStack() as stack:

        def shared(key, make):
            if key not in started:
                started[key] = stack.enter_context(make())
            return started[key]

        yield shared


@pytest.fixture
def server(shared, case):
    return shared(case.server, _SERVERS[case.server])


@pytest.fixture
def verify_every():
    """Verification is off unless a test asks for it, because it also reaches the model."""
    return "never"


@pytest.fixture
def gateway(shared, server, case, verify_every):
    """A gateway with all the recipes that are tried on the case's server."""
    routes = {each.recipe: each.route for each in CASES.values() if each.server == case.server}
    config = {
        "upstreams": {"default": {"urls": [server.url]}},
        "routes": list(routes.values()),
        "models": [{"match": "*", "verify_every": verify_every}],
    }
    return shared((case.server, verify_every), lambda: GatewayProcess(config=config, rest=True))
