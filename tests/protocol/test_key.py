"""Every keyed part changes the key, and nothing else does."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from infercache.frontends.grpc.headers import HeaderReader
from infercache.frontends.http.heads import HeadReader
from infercache.protocol.digest import HASHES
from infercache.protocol.headers import PER_CALL, KeyedHeaders
from infercache.protocol.key import keyspace
from infercache.protocol.kserve.key import derive_key
from infercache.protocol.kserve.request import read_request
from infercache_protos import inference
from tests.support.harness import request_for

Request = inference.ModelInferRequest
SCOPE = {
    "upstream": "u",
    "model": "m",
    "version": "1",
    "revision": "r",
    "generation": b"g",
    "fingerprint": b"f",
    "triton": True,
    "ignored_metadata": frozenset(),
}
# Shared between examples, so that a memo that confuses two calls fails a test.
READERS = {name: HeaderReader() for name in HASHES}


def key(request=None, headers=(), key_hash="xxh3", **scope):
    request = request_for() if request is None else request
    read = read_request(request if isinstance(request, bytes) else request.SerializeToString())
    assert read.bypass is None
    sent = tuple((name.encode(), value.encode()) for name, value in headers)
    keyed = READERS[key_hash].read(sent, 0.0, "").keyed
    return derive_key(keyspace(HASHES[key_hash], **SCOPE | scope), keyed, read)


names = st.text("abc", min_size=1, max_size=3)
parameters = st.dictionaries(
    names,
    st.one_of(
        st.fixed_dictionaries({"bool_param": st.booleans()}),
        st.fixed_dictionaries({"int64_param": st.integers(-2, 2)}),
        st.fixed_dictionaries({"string_param": names}),
    ),
    max_size=3,
)
scopes = st.fixed_dictionaries({"triton": st.booleans(), "key_hash": st.sampled_from([*HASHES])})


@st.composite
def requests(draw):
    request = Request(model_name="m", parameters=draw(parameters))
    for name in draw(st.lists(names, min_size=2, max_size=3, unique=True)):
        shape = draw(st.lists(st.integers(0, 3), max_size=2))
        request.inputs.add(name=name, datatype="INT8", shape=shape, parameters=draw(parameters))
        request.raw_input_contents.append(name.encode() + b":" + draw(st.binary(max_size=4)))
        request.outputs.add(name=name, parameters=draw(parameters))
    return request


def make_typed(request, extra=b""):
    for tensor, raw in zip(request.inputs, request.raw_input_contents, strict=True):
        tensor.contents.int_contents.extend(raw + extra)
    request.ClearField("raw_input_contents")


def move_a_byte(request):
    raw = request.raw_input_contents
    raw[0], raw[1] = raw[0][:-1], raw[0][-1:] + raw[1]


def lengthen_the_last_tensor(request):
    request.raw_input_contents[-1] += b"\0"


def add_parameter(target, **value):
    target.parameters["new"].CopyFrom(inference.InferParameter(**value))


CHANGES = [
    lambda r: None,
    lambda r: setattr(r.inputs[0], "name", "z"),
    lambda r: setattr(r.inputs[1], "datatype", "UINT8"),
    lambda r: r.inputs[0].shape.append(1),
    lambda r: add_parameter(r.inputs[0], bool_param=False),
    lambda r: add_parameter(r.inputs[1], bool_param=False),
    lambda r: r.inputs.reverse(),
    lambda r: r.raw_input_contents.__setitem__(0, b"other"),
    lengthen_the_last_tensor,
    move_a_byte,
    make_typed,
    lambda r: make_typed(r, b"\0"),
    lambda r: r.outputs.reverse(),
    lambda r: r.outputs.pop(),
    lambda r: setattr(r.outputs[0], "name", "z"),
    lambda r: add_parameter(r.outputs[0], bool_param=False),
    add_parameter,
    lambda r: add_parameter(r, bool_param=False),
    lambda r: add_parameter(r, int64_param=0),
    lambda r: add_parameter(r, int64_param=1),
    lambda r: add_parameter(r, uint64_param=0),
    lambda r: add_parameter(r, double_param=0.0),
    lambda r: add_parameter(r, double_param=-0.0),
    lambda r: add_parameter(r, string_param=""),
]


def changed(request, change):
    copy = Request.FromString(request.SerializeToString())
    change(copy)
    return copy


@given(requests(), scopes)
def test_every_keyed_part_gives_a_key_of_its_own(request, scope):
    keys = [key(changed(request, change), **scope) for change in CHANGES]
    for part in ("upstream", "model", "version", "revision", "generation", "fingerprint"):
        keys.append(key(request, **scope, **{part: SCOPE[part] * 2}))
    keys.append(key(request, **scope, upstream="um", model=""))
    keys.append(key(request, **scope, ignored_metadata=frozenset({"x-tenant"})))
    keys.append(key(request, [("x-tenant", "a")], **scope))
    assert len(set(keys)) == len(keys)


def serialized_with_maps(request, order):
    """Protobuf merges concatenated messages, which lets each map entry be placed by hand."""

    def spell(message):
        bare = type(message).FromString(message.SerializeToString())
        bare.ClearField("parameters")
        entries = [type(message)(parameters={n: v}) for n, v in sorted(message.parameters.items())]
        return b"".join(part.SerializeToString() for part in [bare, *entries[::order]])

    nested = b""
    for tag, tensors in ((0x2A, request.inputs), (0x32, request.outputs)):
        nested += b"".join(bytes([tag, len(each)]) + each for each in map(spell, tensors))
    rest = changed(request, lambda r: (r.ClearField("inputs"), r.ClearField("outputs")))
    return nested + spell(rest)


@settings(max_examples=50)
@given(requests(), scopes, st.text(max_size=5))
def test_map_order_field_order_and_id_do_not_count(request, scope, request_id):
    expected = key(request, **scope)
    request.id = request_id
    for order in (1, -1):
        assert key(serialized_with_maps(request, order), **scope) == expected


@settings(max_examples=25)
@given(requests())
def test_input_order_counts_on_every_server(request):
    reordered = changed(request, lambda r: (r.inputs.reverse(), r.raw_input_contents.reverse()))
    assert key(reordered) != key(request)
    assert key(reordered, triton=False) != key(request, triton=False)


@pytest.mark.parametrize(
    ("name", "value", "ignored"),
    [
        ("priority", {"int64_param": 1}, True),
        ("priority", {"uint64_param": 1}, True),
        ("timeout", {"int64_param": 1}, True),
        ("priority", {"int64_param": -1}, False),
        ("priority", {"string_param": "1"}, False),
        ("timeout", {"uint64_param": 1}, False),
    ],
)
def test_well_typed_scheduling_parameters_are_ignored_on_triton_only(name, value, ignored):
    request = request_for(parameters={name: value})
    assert (key(request) == key()) == ignored
    assert key(request, triton=False) != key(triton=False)


def test_volatile_headers_do_not_count():
    volatile = """:authority content-type content-length te user-agent grpc-timeout grpc-encoding
        cache-control traceparent x-request-id x-forwarded-for x-b3-traceid cf-ray newrelic
        x-original-forwarded-for x-client-trace-id x-amz-cf-id x-azure-ref sw8"""
    assert [name for name in volatile.split() if key(headers=[(name, "1")]) != key()] == []


def test_all_other_headers_count():
    keyed = "authorization x-forwarded-user x-forwarded-client-cert x-b3-user x-tenant a-bin"
    keyed += " baggage forwarded x-forwarded-host cf-ipcountry l5d-client-id sw8-correlation"
    lists = [[], *([(name, value)] for name in keyed.split() for value in ("", "1", "2"))]
    lists += [[("a", "1"), ("a", "2")], [("a", "2"), ("a", "1")], [("a", "12")], [("a1", "2")]]
    assert len({key(headers=headers) for headers in lists}) == len(lists)


def test_the_order_of_different_headers_does_not_count():
    assert key(headers=[("a", "1"), ("b", "2")]) == key(headers=[("b", "2"), ("a", "1")])


def test_a_rule_ignores_only_the_headers_it_names():
    rule = {"ignored_metadata": frozenset({"x-session"})}
    assert key(headers=[("x-session", "1")], **rule) == key(**rule)
    assert key(headers=[("x-session-user", "1")], **rule) != key(**rule)


def counted(names, ignored=(), only=None, tenant_header=""):
    """Those of the headers that change the key, which must be those that `keys_header` names."""
    rule = {
        "ignored_metadata": frozenset(ignored),
        "key_metadata": only if only is None else frozenset(only),
        "tenant_header": tenant_header,
    }
    found = [name for name in names.split() if key(headers=[(name, "1")], **rule) != key(**rule)]
    space = keyspace(HASHES["xxh3"], **SCOPE | rule)
    assert [name for name in names.split() if space.keys_header(name.encode())] == found
    return " ".join(found)


def test_a_glob_ignores_the_whole_names_that_it_matches():
    assert counted("x-a-1 x-a- x-a y-x-a-1 b1 b12 bx", ["x-a-*", "b[0-9]"]) == "x-a y-x-a-1 b12 bx"


@pytest.mark.parametrize("rule", [{"ignored": ["*"]}, {"only": []}, {"only": ["y-*"]}])
def test_no_glob_or_allowlist_drops_a_credential_or_the_tenant(rule):
    kept = "authorization cookie x-api-key x-forwarded-client-cert x-amzn-oidc-data x-org"
    assert counted(f"{kept} x-other", **rule, tenant_header="x-org") == kept


def test_an_exact_name_drops_a_credential_but_not_the_tenant():
    names = "authorization x-org"
    assert counted(names, [*names.split(), "*"], tenant_header="x-org") == "x-org"


def test_an_allowlist_yields_only_its_globs_and_only_to_an_exact_name():
    assert counted("a b-1 b-2 c", ["a", "b-2", "*"], ["a", "b-*"]) == "a b-1"


def test_each_choice_of_headers_has_keys_of_its_own():
    one, glob = frozenset({"a"}), frozenset({"a*"})
    rules = [{"ignored_metadata": each} for each in (frozenset(), one, glob)]
    rules += [{"key_metadata": each} for each in (frozenset(), one, glob)]
    rules += [{**rule, "tenant_header": "a1"} for rule in rules[2:]]
    assert len({key(**rule) for rule in rules}) == len(rules)


@pytest.mark.parametrize(
    ("sent", "keyed"),
    [
        ("sentry-trace_id=1,sentry-sample_rand=0.5", None),
        ("sentry-trace_id=1, tenant=a ,sentry-release=r,b=2;p", "tenant=a,b=2;p"),
        ("sentry-user_id=7,sentry-trace_id=1", "sentry-user_id=7"),
        ("tenant=a , b=2", "tenant=a , b=2"),
        ("tenant=sentry-a , not-sentry-b=2", "tenant=sentry-a , not-sentry-b=2"),
        ('tenant="a,sentry-b"', 'tenant="a,sentry-b"'),
        ("", ""),
    ],
)
def test_baggage_is_keyed_less_a_tracers_own_members(sent, keyed):
    expected = () if keyed is None else ((b"baggage", keyed.encode()),)
    assert KeyedHeaders(((b"baggage", sent.encode()),)).pairs == expected


def over_grpc():
    reader, usual = HeaderReader(), None

    def read(headers):
        nonlocal usual
        call = reader.read(headers, 0.0, "", usual)
        usual = call.repeated
        return call.keyed, call.metadata

    return read


def over_rest():
    reader, usual = HeadReader(()), None

    def read(headers):
        nonlocal usual
        varying = [header for header in headers if header[0] in PER_CALL]
        repeated = [header for header in headers if header[0] not in PER_CALL]
        usual = reader.read(b"POST", b"/v2/models/m/infer", repeated, varying, usual)
        return usual.keyed, (*usual.metadata, *varying)

    return read


BAGGAGES = [b"t=a", b"t=b", b"sentry-x=1", b"sentry-x=2,t=a", b"t=b,sentry-x=3", b"t=sentry-"]
LINES = [(b"a", b"1"), (b"cf-ray", b"1"), *((b"baggage", each) for each in BAGGAGES)]


@pytest.mark.parametrize("connect", [over_grpc, over_rest])
@given(st.lists(st.lists(st.sampled_from(LINES), max_size=3).map(tuple), max_size=8))
def test_earlier_calls_change_neither_what_is_keyed_nor_what_is_forwarded(connect, calls):
    read = connect()
    for headers in calls:
        keyed, forwarded = read(headers)
        assert keyed.pairs == KeyedHeaders(headers).pairs
        assert sorted(forwarded, key=lambda h: h[0]) == sorted(headers, key=lambda h: h[0])


@pytest.mark.parametrize("connect", [over_grpc, over_rest])
@pytest.mark.parametrize("rest", [b"", b",tenant=a"])
def test_a_traced_clients_headers_are_digested_once(connect, rest):
    read = connect()
    first, second = (
        read(((b"cf-ray", n), (b"baggage", b"sentry-trace_id=" + n + rest)))[0]
        for n in (b"1", b"2")
    )
    assert first is second


def test_key_hash_chooses_the_hash():
    assert len({key(key_hash=name) for name in HASHES}) == len(HASHES)
