"""MLServer's and KServe's models read REST and gRPC differently, and REST callers get REST's."""

import json
import shutil
from pathlib import Path

import pytest

from loadtest.testbed.install import run
from loadtest.testbed.process import GatewayProcess
from tests.support.mlserver import MLServer
from tests.support.rest_calls import ask

MODELS = Path(__file__).with_name("programs") / "mlserver_rest_models.py"
JSON = {"Content-Type": "application/json"}
CITIES = {"name": "city", "datatype": "BYTES", "shape": [2], "data": ["Oslo", "Lima"]}


@pytest.fixture(scope="module")
def mlserver():
    server = MLServer({}, "mlserver-sklearn")
    implementations = {"prices": "mlserver_sklearn.SKLearnModel", "mean": f"{MODELS.stem}.Mean"}
    for name, implementation in implementations.items():
        (folder := server.repository / name).mkdir()
        settings = {"name": name, "implementation": implementation}
        (folder / "model-settings.json").write_text(json.dumps(settings))
    shutil.copy(MODELS, server.repository / "mean")
    run(server.venv / "bin/python", MODELS, server.repository / "prices/model.joblib")
    with server:
        for name in implementations:
            assert ask(server.url, "POST", f"/v2/repository/models/{name}/load").code == 200
        yield server


def in_front_of(server):
    flags = "--upstream", server.address, "--http-upstream", server.url, "--model", "*"
    return GatewayProcess(*flags, rest=True)


def comparing(server):
    """Yields a function that gives the server's own answer, once a miss and a hit have too."""

    def agreed(model, tensor, **parameters):
        for request_id, status in (("a", "miss"), ("another", "hit")):
            body = {"id": request_id, "inputs": [tensor], "parameters": parameters}
            request = "POST", f"/v2/models/{model}/infer", body, JSON
            expected, ours = (ask(each.url, *request) for each in (server, gateway))
            assert (expected.code, ours, ours.status) == (200, expected, status)
        return expected.document

    with in_front_of(server) as gateway:
        yield agreed


@pytest.fixture(scope="module")
def on_mlserver(mlserver):
    yield from comparing(mlserver)


@pytest.fixture(scope="module")
def on_kserve(servers):
    yield from comparing(servers["kserve"])


def floats(data):
    return {"name": "x", "datatype": "FP64", "shape": [len(data)], "data": data}


def number(decoded):
    """`ask` gives floats in hex."""
    return float.fromhex(decoded) if isinstance(decoded, str) else decoded


def outputs(document):
    return {each["name"]: list(map(number, each["data"])) for each in document["outputs"]}


def test_a_one_hot_encoder_knows_its_strings(on_mlserver):
    cities = CITIES | {"parameters": {"content_type": "str"}}
    answer = on_mlserver("prices", cities, content_type="pd")
    assert outputs(answer)["predict"] == pytest.approx([900, 100])


def test_null_is_a_missing_value_and_a_float_parameter_comes_back(on_mlserver):
    answer = on_mlserver("mean", floats([1, None, 3, None]))
    assert (outputs(answer), number(answer["parameters"]["present"])) == ({"mean": [2]}, 0.5)


def test_an_image_over_grpcs_limit_is_taken(on_mlserver):
    pixels = {"datatype": "FP32", "shape": [3, 640, 640], "data": [1] * (3 * 640 * 640)}
    assert outputs(on_mlserver("mean", {"name": "image", **pixels})) == {"mean": [1]}


@pytest.mark.parametrize(("normalize", "values"), [(False, [1, 3]), (True, [0.25, 0.75])])
def test_a_kserve_model_has_its_data_and_its_parameters(on_kserve, normalize, values):
    answer = on_kserve("kserve-total", floats([1, 3]), normalize=normalize)
    assert outputs(answer) == {"total": [4], "values": values}


@pytest.mark.parametrize("kind", ["mlserver", "kserve"])
def test_metadata_health_and_the_index_are_the_servers_own(server, kind):
    with in_front_of(server) as gateway:
        for request in (
            ("GET", "/v2"),
            ("GET", "/v2/health/ready"),
            ("GET", f"/v2/models/{kind}-scale"),
            ("GET", f"/v2/models/{kind}-scale/ready"),
            ("GET", "/v2/models/absent"),
            ("POST", "/v2/repository/index", {}, JSON),
        ):
            assert ask(gateway.url, *request) == ask(server.url, *request)


@pytest.mark.parametrize("kind", ["mlserver", "kserve"])
def test_with_no_urls_an_inference_is_refused(server, kind):
    with GatewayProcess("--upstream", server.address, "--model", "*", rest=True) as gateway:
        answer = ask(gateway.url, "POST", f"/v2/models/{kind}-scale/infer", {"inputs": [CITIES]})
    assert answer.code == 501
    assert all(key in answer.document["error"] for key in ("urls", "translate_rest"))
