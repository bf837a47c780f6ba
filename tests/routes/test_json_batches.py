"""A JSON route with `batch`: each element is cached, and only the missing ones are sent."""

import json
import random

import pytest
from aiohttp import web

from infercache.models.hints import hints_for

V1 = {"request": "instances", "response": "predictions"}


class Service:
    """Answers as KServe v1 does, with whatever `beside` adds."""

    def __init__(self):
        self.bodies, self.beside = [], lambda fields: {}

    @property
    def asked(self):
        return [json.loads(body).get("instances") for body in self.bodies]

    def respond(self, fields):
        predictions = [{"of": each} for each in fields.get("instances") or []]
        return {"predictions": predictions, **self.beside(fields)}

    async def __call__(self, request):
        self.bodies.append(body := await request.content.read())
        response = web.json_response(self.respond(json.loads(body)))
        response.enable_compression()
        return response


@pytest.fixture
def service(server):
    server.handler = Service()
    return server.handler


@pytest.fixture
def start_with(start):
    def starter(batch=V1, models=(), **route):
        route = {"path": "/predict", "name": "m", "api": "json", "batch": batch, **route}
        return start(routes=[route], models=list(models))

    return starter


@pytest.fixture
async def rest(start_with):
    return await start_with()


def post(rest, document):
    body = document if isinstance(document, bytes) else json.dumps(document).encode()
    return rest.post(body, {"content-type": "application/json"}, "/predict")


def numbered(instances):
    return [{"index": place, "score": each} for place, each in enumerate(instances)]


def predict(rest, instances, **fields):
    return post(rest, {"instances": instances, **fields})


async def test_only_the_missing_elements_are_sent(rest, service):
    batches = [[1, 2], [2, 3, 1, 3], [3, 1]]
    answers = [await predict(rest, each) for each in batches]
    assert [each.status for each in answers] == ["miss", "partial", "hit"]
    assert [each.json for each in answers] == [service.respond({"instances": b}) for b in batches]
    assert service.asked == [[1, 2], [3]]
    assert answers[2].headers["infercache-via"] == "rows"


async def test_seeded_batches_equal_the_servers_own_answers(start_with, service):
    rest, chance = await start_with(ignore_fields=["request_id", "instances.key"]), random.Random(7)
    service.beside = lambda fields: {
        "request_id": fields["request_id"],
        "count": len(fields["instances"]),
        "signature": fields["signature"],
    }
    values = [1, 1.0, "1", True, None, [1, [2]], {"a": 1, "b": 2}, {"b": 2, "a": 1}, 'é]",', []]
    for call in range(150):
        instances = [
            {"key": f"key-{call}-{at}", "x": chance.choice(values)}
            for at in range(chance.randint(1, 6))
        ]
        fields = {"request_id": f"call-{call}", "instances": instances, "signature": call % 2}
        answer = await post(rest, fields)
        assert json.dumps(answer.json) == json.dumps(service.respond(fields))
    assert sum(map(len, service.asked)) < 30


async def test_numbers_keep_their_spelling_both_ways(rest, server):
    async def handler(request):
        await server.echo(request)
        return web.Response(body=server.seen[-1].body.replace(b"instances", b"predictions"))

    server.handler = handler
    await post(rest, b'{"instances": [1.10], "k": 1E2}')
    answer = await post(rest, b'{"instances": [1.10, 1e400, 18446744073709551617], "k": 1E2}')
    assert server.seen[-1].body == b'{"instances":[1e400,18446744073709551617],"k":1E2}'
    assert answer.body == b'{"predictions":[1.10,1e400,18446744073709551617],"k":1E2}'


@pytest.mark.parametrize(
    ("batch", "wrap", "unwrap", "respond"),
    [
        ({"request": "inputs", "response": "."}, lambda b: {"inputs": b}, "inputs", lambda a: a),
        ({"request": ".", "response": "a.b"}, lambda b: b, None, lambda a: {"a": {"b": a, "c": 0}}),
    ],
)
async def test_a_list_may_be_the_body_or_lie_deep(
    start_with, service, batch, wrap, unwrap, respond
):
    rest = await start_with(batch)
    service.respond = lambda body: respond([[len(e)] for e in (body[unwrap] if unwrap else body)])
    await post(rest, wrap(["a", "bb"]))
    answer = await post(rest, wrap(["ccc", "a"]))
    assert (answer.status, answer.json) == ("partial", respond([[3], [1]]))
    assert json.loads(service.bodies[-1]) == wrap(["ccc"])


@pytest.mark.parametrize(
    "body",
    [
        b'{"model":"m"}',
        b'{"instances":[]}',
        b'{"instances":null}',
        b'{"instances":""}',
        b'{"instances":[1],"instances":[2]}',
    ],
)
async def test_a_body_that_lacks_the_list_is_never_cached(rest, service, body):
    answers = [await post(rest, body) for _ in range(2)]
    assert [each.status for each in answers] == ["bypass"] * 2
    assert answers[1].headers["infercache-reason"] == "not-a-batch"
    assert service.bodies == [body, body]


async def test_a_request_with_a_second_list_as_long_is_cached_whole(rest, service):
    service.respond = lambda f: {"predictions": [*map(max, f["instances"], f["floors"])]}
    answers = [await predict(rest, each, floors=[5, 0]) for each in ([1, 2], [2, 1], [2, 1])]
    assert [each.status for each in answers] == ["miss", "miss", "hit"]
    assert [each.json["predictions"] for each in answers] == [[5, 2], [5, 1], [5, 1]]


@pytest.mark.parametrize(
    "respond",
    [
        lambda fields: {"predictions": fields["instances"], "labels": fields["instances"]},
        lambda fields: {"predictions": [sum(fields["instances"])]},
        lambda fields: {"error": f"no model for {fields['instances']}"},
        lambda fields: {"predictions": numbered(fields["instances"])},
        lambda fields: {"predictions": numbered(fields["instances"])[::-1]},
    ],
    ids=["a second list", "one answer for all", "no list", "numbered", "ranked"],
)
async def test_a_response_that_cannot_be_cut_is_never_joined(rest, service, respond):
    service.respond = respond
    for instances in ([1, 2], [1], [2], [2, 1], [1, 3]):
        assert (await predict(rest, instances)).json == respond({"instances": instances})


async def test_token_counts_are_shared_out_and_added_up(rest, service):
    service.beside = lambda fields: {"prompt_eval_count": 10 * len(fields["instances"])}
    await predict(rest, ["a", "b", "c"])
    answer = await predict(rest, ["a", "d"])
    assert (answer.status, answer.json["prompt_eval_count"]) == ("partial", 20)


@pytest.mark.parametrize("name", ["count", "batch_size", "numPredictions", "n_instances"])
async def test_a_count_of_the_elements_is_each_callers_own(rest, service, name):
    service.beside = lambda fields: {name: len(fields["instances"])}
    await predict(rest, [1, 2, 3])
    answer = await predict(rest, [3, 1])
    assert (answer.status, answer.json[name]) == ("hit", 2)


@pytest.mark.parametrize(
    "beside",
    [
        lambda fields: {"num_classes": 2},
        lambda fields: {"input_size": 1},
        lambda fields: {"country": 1},
        lambda fields: {"num_images": len(fields["instances"])},
        lambda fields: {"meta": {"count": len(fields["instances"])}},
    ],
    ids=["num_classes", "input_size", "country", "num_images", "meta.count"],
)
async def test_a_field_that_only_may_count_the_elements_is_never_wrong(rest, service, beside):
    service.beside = beside
    for instances in ([1, 2], [1], [2], [3], [2, 3], [1, 2, 3], [3, 1]):
        assert (await predict(rest, instances)).json == service.respond({"instances": instances})


@pytest.mark.parametrize(("ignored", "status"), [([], "miss"), (["latency_ms"], "partial")])
async def test_rows_that_differ_beside_the_list_are_joined_only_if_that_is_ignored(
    start_with, service, ignored, status
):
    rest = await start_with(ignore_response_fields=ignored)
    service.beside = lambda fields: {"latency_ms": 10 * len(service.bodies)}
    await predict(rest, [1])
    answer = await predict(rest, [1, 2])
    assert (answer.status, answer.json["predictions"]) == (status, [{"of": 1}, {"of": 2}])


async def test_rows_of_two_model_versions_are_not_joined(rest, service):
    service.beside = lambda fields: {"model_version": "1"}
    await predict(rest, [1])
    service.beside = lambda fields: {"model_version": "2"}
    assert (await predict(rest, [1, 2])).json["model_version"] == "2"
    assert (await predict(rest, [1])).json["model_version"] == "2"


async def test_a_rule_can_have_batches_cached_whole(start_with, service):
    rest = await start_with(models=[{"match": "m", "rows": False}])
    statuses = [(await predict(rest, each)).status for each in ([1, 2], [1], [1, 2])]
    assert statuses == ["miss", "miss", "hit"]


async def test_a_flat_list_of_token_ids_is_one_input(start_with, service):
    rest = await start_with({"request": "inputs", "response": "."})
    service.respond = lambda fields: [[sum(fields["inputs"])]]
    answers = [await post(rest, {"inputs": each}) for each in ([7], [8], [7, 7], [7, 8], [7, 8])]
    assert [each.json for each in answers] == [[[7]], [[8]], [[14]], [[15]], [[15]]]
    assert answers[-1].status == "hit"


@pytest.mark.parametrize(
    ("beside", "why"),
    [
        (lambda f: {"labels": f["instances"]}, "has a second list as long as the batch"),
        (lambda f: {"trace": f["request_id"]}, "has an ignored field's value"),
        (lambda _: {"predictions": "none"}, "is not strict JSON with a list"),
    ],
)
async def test_a_response_that_is_refused_names_its_cause(start_with, service, beside, why):
    rest, service.beside = await start_with(ignore_fields=["request_id"]), beside
    for call in range(5):
        await predict(rest, [1, 2], request_id=f"call-{call}")
    (hint,) = hints_for(rest.gateway.models.known["m"])
    assert (hint.misses, why in hint.finding) == (5, True)


@pytest.mark.parametrize("own", [123456789, "123456789", "alice"])
async def test_an_ignored_value_inside_an_element_is_not_stored(start_with, service, own):
    rest = await start_with(ignore_fields=["request_id"])
    service.respond = lambda fields: {"predictions": [[0.5], [fields["request_id"]]]}
    assert (await predict(rest, [1, 2], request_id=own)).json["predictions"] == [[0.5], [own]]
    assert rest.entries_in_memory() == 0
