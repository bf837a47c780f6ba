"""Real Triton, MLServer and KServe, and one gateway that has all three as named upstreams."""

import contextlib
import itertools

import pytest

from loadtest.testbed.calls import Client
from loadtest.testbed.process import GatewayProcess
from loadtest.testbed.triton import Triton
from tests.support.kserve import KServe
from tests.support.mlserver import MLServer
from tests.triton.models import python_model

TRITON_SCALE = python_model(
    "triton-scale",
    """
    input [
        {name: "x" data_type: TYPE_INT32 dims: [-1, -1]},
        {name: "extra" data_type: TYPE_FP32 dims: [-1] optional: true}
    ]
    output [
        {name: "y" data_type: TYPE_INT32 dims: [-1, -1]},
        {name: "seen" data_type: TYPE_STRING dims: [1]}
    ]
    """,
    """
    seen = [parameters.pop("authorization", None), parameters.pop("x-tenant", None), parameters]
    seen.append({name: array.tolist() for name, array in inputs.items()})
    return reply(y=inputs["x"] * 2, seen=np.array([json.dumps(seen, sort_keys=True)], dtype=object))
    """,
)
_serial = itertools.count()


@pytest.fixture(scope="session")
def servers():
    """Each serves `<kind>-scale`, whose `y` is twice `x` and whose `seen` shows all the rest."""
    forwarding = ["--grpc-header-forward-pattern=authorization|x-tenant"]
    servers = {
        "triton": Triton([TRITON_SCALE], flags=forwarding, http=True),
        "mlserver": MLServer({"mlserver-scale": 2}),
        "kserve": KServe({"kserve-scale": 2}),
    }
    with contextlib.ExitStack() as stack:
        for server in servers.values():
            stack.callback(server.close)
            server.start(wait=False)
        for server in servers.values():
            server.wait_for(server.is_ready, "readiness")
        yield servers


@pytest.fixture(scope="session")
def verify_every():
    """Seconds, for models named `*-watched-*`. No other is verified, which could hide a fault."""
    return 0.5


@pytest.fixture(scope="session")
def gateway(servers, verify_every):
    config = {"upstreams": {}, "models": []}
    for kind, server in servers.items():
        upstream = "default" if kind == "triton" else kind
        config["upstreams"][upstream] = {"addresses": [server.address], "translate_rest": True}
        rules = [
            {"match": f"{kind}-watched-*", "verify_every": f"{verify_every}s"},
            {"match": f"{kind}-labelled-*", "status_in_parameters": True},
            {"match": f"{kind}-*", "verify_every": "never"},
        ]
        config["models"] += [{**rule, "upstream": upstream} for rule in rules]
    with GatewayProcess(config=config, rest=True) as server:
        yield server


@pytest.fixture(params=["triton", "mlserver", "kserve"])
def kind(request):
    return request.param


@pytest.fixture
def server(servers, kind):
    return servers[kind]


@pytest.fixture
def direct(server):
    with Client(server.address) as client:
        yield client


@pytest.fixture
def cached(gateway):
    with Client(gateway.address) as client:
        yield client


@pytest.fixture
def new_model(server, kind, cached):
    """Loads a model of weight 2 that no other test uses, on MLServer or KServe, and names it."""

    def load(label="own"):
        name = f"{kind}-{label}-{next(_serial)}"
        server.write(name, 2)
        cached.call("RepositoryModelLoad", server.repository_request(name))
        return name

    return load
