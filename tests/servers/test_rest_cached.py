"""A REST inference is cached as it came, and a hit is what each real server would have said."""

import gzip
import http.client
import json
import uuid
from dataclasses import dataclass

import pytest

from loadtest.testbed.calls import unseen
from loadtest.testbed.process import GatewayProcess, run_infercache
from tests.support.rest_calls import COMPRESS, HEADER_LENGTH

IDS = ["another", None, "a much longer id " * 20 + "end", 'qu"ote\\', "7"]


@dataclass
class Response:
    code: int
    headers: dict
    body: bytes
    """Decompressed."""

    @property
    def status(self):
        return self.headers.get("infercache-status")

    @property
    def id(self):
        end = int(self.headers.get(HEADER_LENGTH.lower(), len(self.body)))
        return json.loads(self.body[:end]).get("id")

    def essence(self, has_id=True):
        """What a hit must repeat. An id that the server made up is replaced by zeros."""
        kept = ("ce-", "content-type", "content-encoding", "inference-")
        headers = {name: value for name, value in self.headers.items() if name.startswith(kept)}
        if has_id or not (made_up := self.id):
            return self.code, headers, self.body
        zeros = str(uuid.UUID(int=0))
        headers = {name: value.replace(made_up, zeros) for name, value in headers.items()}
        return self.code, headers, self.body.replace(made_up.encode(), zeros.encode())


def post(url, model, body, headers=()):
    connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=60)
    try:
        sent = {"Content-Type": "application/json", "Accept": "*/*", **dict(headers)}
        connection.request("POST", f"/v2/models/{model}/infer", body, sent)
        reply = connection.getresponse()
        content, found = reply.read(), {name.lower(): v for name, v in reply.getheaders()}
    finally:
        connection.close()
    is_compressed = found.get("content-encoding") == "gzip"
    return Response(reply.status, found, gzip.decompress(content) if is_compressed else content)


def as_json(x, request_id=None):
    tensor = {"name": "x", "datatype": "INT32", "shape": [1, len(x)], "data": x.tolist()}
    return json.dumps(_with_id({"inputs": [tensor]}, request_id)).encode(), {}


def as_binary(x, request_id=None):
    size = {"binary_data_size": x.nbytes}
    tensor = {"name": "x", "datatype": "INT32", "shape": [1, len(x)], "parameters": size}
    document = {"inputs": [tensor], "parameters": {"binary_data_output": True}}
    text = json.dumps(_with_id(document, request_id)).encode()
    return text + x.tobytes(), {
        HEADER_LENGTH: str(len(text)),
        "Content-Type": "application/octet-stream",
    }


def _with_id(document, request_id):
    return document if request_id is None else {"id": request_id, **document}


def flags_for(server):
    return "--upstream", server.address, "--http-upstream", server.url, "--model", "*"


@pytest.fixture(scope="module")
def ours(servers):
    """One gateway before all three servers, which has both ports of each."""
    config = {"upstreams": {}, "models": []}
    for kind, server in servers.items():
        name = "default" if kind == "triton" else kind
        config["upstreams"][name] = {"addresses": [server.address], "urls": [server.url]}
        config["models"].append({"match": f"{kind}-*", "upstream": name, "verify_every": "never"})
    with GatewayProcess(config=config, rest=True) as gateway:
        yield gateway


@pytest.fixture
def agreed(ours, server, kind):
    """Sends a request both ways, and returns the gateway's response once it equals the server's."""

    def ask(body, headers, has_id=True):
        got, expected = (post(each.url, f"{kind}-scale", body, headers) for each in (ours, server))
        assert expected.code == 200, expected.body
        assert got.essence(has_id) == expected.essence(has_id)
        return got

    return ask


@pytest.mark.parametrize("first", ["the-first-caller", None])
@pytest.mark.parametrize(
    ("kind", "written"),
    [
        *[(kind, as_json) for kind in ("triton", "mlserver", "kserve")],
        *[(kind, as_binary) for kind in ("triton", "kserve")],
    ],
)
def test_a_hit_is_the_servers_response_with_the_callers_id(agreed, written, first):
    x = unseen()
    miss = agreed(*written(x, first), has_id=bool(first))
    assert miss.status == "miss"
    for request_id in IDS:
        hit = agreed(*written(x, request_id), has_id=bool(request_id))
        assert (request_id, hit.status) == (request_id, "hit")
        assert not miss.id or miss.id not in f"{hit.headers}{hit.body}"


def test_an_empty_id_is_answered_as_the_server_answers_it(agreed, kind):
    x = unseen()
    agreed(*as_json(x, "the-first-caller"))
    assert [agreed(*as_json(x, ""), has_id=kind != "kserve").status for _ in range(2)] == [
        "miss",
        "hit",
    ]


@pytest.mark.parametrize("kind", ["mlserver"])
def test_mlservers_cloud_event_headers_hold_each_callers_own_id(agreed):
    x = unseen()
    for request_id, status in (("first", "miss"), ("second", "hit")):
        got = agreed(*as_json(x, request_id))
        assert got.status == status
        assert got.headers["ce-id"] == got.headers["ce-requestid"] == request_id


@pytest.mark.parametrize("kind", ["triton", "mlserver"])
def test_a_response_is_compressed_only_for_callers_that_accept_it(agreed):
    x = unseen().repeat(500)
    for accepted in ("gzip", "identity"):
        for request_id, status in (("first", "miss"), ("the second", "hit")):
            got = agreed(as_json(x, request_id)[0], {"Accept-Encoding": accepted})
            assert (got.status, got.headers.get("content-encoding", "identity")) == (
                status,
                accepted,
            )


@pytest.mark.parametrize("kind", ["triton"])
@pytest.mark.parametrize("written", [as_json, as_binary])
@pytest.mark.parametrize("encoding", COMPRESS)
def test_a_compressed_request_is_keyed_less_its_id(agreed, written, encoding):
    x = unseen().repeat(500)
    for request_id, status in (("first", "miss"), ("the second", "hit"), (None, "hit")):
        body, headers = written(x, request_id)
        headers |= {"Content-Encoding": encoding, "Accept-Encoding": "gzip"}
        assert agreed(COMPRESS[encoding](body), headers).status == status


def test_an_error_is_the_servers_own_and_is_not_stored(ours, server, kind):
    body = json.dumps({"id": "a", "inputs": [{"name": "x", "datatype": "NONE"}]}).encode()
    expected = post(server.url, f"{kind}-scale", body)
    for _ in range(2):
        got = post(ours.url, f"{kind}-scale", body)
        assert (got.code, got.body) == (expected.code, expected.body)
        assert got.code >= 400 and got.status != "hit"


@pytest.mark.parametrize("kind", ["mlserver"])
def test_a_purge_of_one_request_and_then_of_the_model(ours, agreed, kind, tmp_path):
    def statuses():
        return [agreed(*as_json(x, "an-id")).status for x in (purged, other)]

    def purge(*arguments):
        done = run_infercache("purge", f"{kind}-scale", *arguments, "--admin", ours.admin_address)
        assert done.returncode == 0, done.stdout
        return done.stdout

    purged, other = unseen(), unseen()
    assert (statuses(), statuses()) == (["miss", "miss"], ["hit", "hit"])
    (file := tmp_path / "request.json").write_bytes(as_json(purged)[0])
    assert "all its answers over REST were retired" in purge("--request", str(file))
    assert (statuses(), statuses()) == (["miss", "miss"], ["hit", "hit"])
    purge()
    assert statuses() == ["miss", "miss"]
