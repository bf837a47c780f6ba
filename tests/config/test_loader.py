"""Flags, variables and the file: precedence, YAML's traps, and the messages for mistakes."""

import json
import math

import pytest

from infercache.config.loader import load_settings
from infercache.config.rules import hidden_rules, names_exactly, rule_for
from infercache.errors import ConfigError

UPSTREAM = "upstreams: {default: {addresses: [triton:8001]}}\n"
NO_TOKEN = (
    "is not valid YAML; while scanning for the next token, "
    "found character that cannot start any token"
)


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Loads a file that names an upstream on line 1, then holds `text`. Bytes are all of it."""
    monkeypatch.chdir(tmp_path)

    def load(text="", env=None, **flags):
        content = text if isinstance(text, bytes) else (UPSTREAM + text).encode()
        (tmp_path / "c.yaml").write_bytes(content)
        return load_settings({"config": "c.yaml", **flags}, env or {})

    return load


def refusal(load, *arguments, **flags):
    with pytest.raises(ConfigError) as raised:
        load(*arguments, **flags)
    assert "\n" not in str(raised.value)
    return str(raised.value)


def test_flags_win_over_variables_which_win_over_the_file(load):
    env = {"INFERCACHE_TTL": "2s", "INFERCACHE_UPSTREAM": "a:1, b:2", "INFERCACHE_MODEL": "e"}
    assert load("ttl: 1s", {"INFERCACHE_TTL": ""}, ttl=None, upstream=()).ttl == 1
    middle = load("ttl: 1s", env)
    assert (middle.ttl, middle.upstreams["default"].addresses) == (2, ("a:1", "b:2"))
    assert [rule.match for rule in middle.models] == ["e"]
    top = load("ttl: 1s", env, ttl="3s", upstream=("c:3",), model=("f", "g"))
    assert (top.ttl, top.upstreams["default"].addresses) == (3, ("c:3",))
    assert [rule.match for rule in top.models] == ["f", "g"]


@pytest.mark.parametrize(
    "source",
    [
        {"cache_config": ["local,size=1048576"]},
        {"response_cache_byte_size": "1048576"},
        {"env": {"INFERCACHE_CACHES_LOCAL_SIZE": "1Mi"}},
        {"env": {"INFERCACHE_CACHES__LOCAL__SIZE": "1Mi"}},
        {"env": {"INFERCACHE_CACHES": "{local: {size: 1Mi}}"}},
        {"env": {"INFERCACHE_CACHE_CONFIG": "local,size=1Mi"}},
        {"env": {"INFERCACHE_RESPONSE_CACHE_BYTE_SIZE": "5"}, "cache_config": ["local,size=1Mi"]},
    ],
)
def test_setting_a_size_keeps_the_rest_of_its_section(load, source):
    local = load("caches: {local: {size: 1GB, max_entry_share: 0.5}}", **source).caches.local
    assert (local.size, local.max_entry_share) == (1 << 20, 0.5)


def test_everything_can_come_from_variables():
    env = {
        "INFERCACHE_UPSTREAMS": "{gpu-2: {addresses: [a:1]}}",
        "INFERCACHE_UPSTREAMS_GPU_2_REFRESH_EVERY": "5s",
        "INFERCACHE_UPSTREAMS_DEFAULT_ADDRESSES": "[::1]:8001,b:2",
        "INFERCACHE_MODELS": '[{"match": "e*", "upstream": "gpu-2", "ttl": "never"}]',
    }
    settings = load_settings({}, env)
    assert settings.upstreams["gpu-2"].refresh_every == 5
    assert settings.upstreams["default"].addresses == ("[::1]:8001", "b:2")
    assert rule_for(settings, "embed").ttl == math.inf


def test_kubernetes_service_variables_are_not_settings(load):
    links = {
        "PORT": "tcp://10.0.0.1:8101",
        "PORT_8101_TCP": "tcp://10.0.0.1:8101",
        "PORT_8101_TCP_ADDR": "10.0.0.1",
        "SERVICE_HOST": "10.0.0.1",
        "SERVICE_PORT_GRPC": "8101",
        "CACHES_REDIS_PORT": "tcp://10.0.0.2:6379",
        "REDIS_SERVICE_PORT": "6379",
    }
    assert load(env={f"INFERCACHE_{name}": value for name, value in links.items()}) == load()


def test_first_match_wins_and_takes_the_top_level_ttl(load):
    settings = load("models: [{match: a, ttl: 1h}, {match: 'a*'}]", ttl="5s")
    assert [rule_for(settings, name).ttl for name in ("a", "ab")] == [3600, 5]
    assert rule_for(settings, "A") is None
    assert [names_exactly(rule) for rule in settings.models] == [True, False]


def test_a_wide_model_flag_leaves_narrower_rules_alone(load):
    settings = load("models: [{match: dice, cache: false}, {match: e, revision: r}]", model=["*"])
    assert not rule_for(settings, "dice").cache
    assert rule_for(settings, "e").revision == "r"
    assert rule_for(settings, "other").cache


@pytest.mark.parametrize("glob", ["embed", "emb*"])
def test_a_narrow_model_flag_wins_and_keeps_the_revision(load, glob):
    settings = load("models: [{match: 'e*', cache: false, revision: r}]", model=[glob], ttl="5s")
    rule = rule_for(settings, "embed")
    assert (rule.match, rule.cache, rule.revision, rule.ttl) == (glob, True, "r", 5)
    assert not rule_for(settings, "else").cache


@pytest.mark.parametrize("match", ["e", "e*"])
def test_a_model_flag_does_not_count_a_reserve_twice(load, match):
    settings = load(f"models: [{{match: {match}, reserve: 200MiB}}]", model=["e", "e"])
    assert rule_for(settings, "e").reserve == 200 << 20
    assert len(settings.models) == len({"e", match})


def test_a_model_flag_needs_a_default_upstream_or_a_rule(load):
    file = b"upstreams: {gpu: {addresses: [a:1]}}\nmodels: [{match: e, upstream: gpu}]"
    assert rule_for(load(file, model=["e"]), "e").upstream == "gpu"
    assert refusal(load, file, model=["f"]).startswith("--model: no upstream is named 'default'")


@pytest.mark.parametrize(
    ("matches", "hidden"),
    [
        (["*", "dice"], ["the rule for 'dice' never applies, as the one for '*' comes first"]),
        (["e*", "x", "em*"], ["the rule for 'em*' never applies, as the one for 'e*' comes first"]),
        (["dice", "*"], []),
        (["e?", "e*", "*-a"], []),
        (["*a*", "[ab]"], []),
    ],
)
def test_a_rule_that_an_earlier_one_hides_is_found(load, matches, hidden):
    settings = load(f"models: {[{'match': match} for match in matches]}")
    assert hidden_rules(settings) == hidden


@pytest.mark.parametrize("upstream", ["triton:8001", "127.0.0.2:8001", "127.0.0.1:8002"])
def test_an_upstream_may_share_only_the_host_or_the_port(load, upstream):
    assert load(listen="127.0.0.1:8001", upstream=[upstream]).upstreams["default"].addresses == (
        upstream,
    )


def test_json_may_escape_a_character_as_a_surrogate_pair(load):
    rules = json.dumps([{"match": "a", "revision": "\U0001f680"}])
    assert load(env={"INFERCACHE_MODELS": rules}).models[0].revision == "\U0001f680"


def test_any_path_may_start_at_the_home_folder(load, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert load("admin_token_file: ~/token").admin_token_file == tmp_path / "token"


@pytest.mark.parametrize("typed", ["2026-12-01", "1.10", "007", "1e3", "no", "1:30"])
def test_unquoted_values_stay_as_typed(load, typed):
    rule = load(f"models:\n- match: {typed}\n  revision: {typed}").models[0]
    assert (rule.match, rule.revision) == (typed, typed)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_saved_on_windows(load, encoding):
    text = f"---\n{UPSTREAM}ttl: 1h30m # für\n".replace("\n", "\r\n")
    assert load(text.encode(encoding)).ttl == 5400


def test_a_revision_may_hold_dollars_that_name_no_variable(load):
    assert load("models: [{match: a, revision: $2b$12$abc}]").models[0].revision == "$2b$12$abc"


def test_anchors_single_items_and_emptied_sections(load):
    settings = load(
        "caches:\n  local:\nmodels:\n"
        "- &base {match: a, ttl: 5s, ignore_metadata: X-Session}\n- {<<: *base, match: b}"
    )
    rule = rule_for(settings, "b")
    assert (rule.ttl, rule.ignore_metadata) == (5, {"x-session"})
    assert load("models:\n# - match: a").models == ()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lisen: a:1", "c.yaml:2: lisen: unknown setting; did you mean listen?"),
        ("models:\n- mach: a", "c.yaml:3: models[0].mach: unknown setting; did you mean match?"),
        ("models:\n- match: a\nrevision: r", "belongs at models[].revision"),
        (
            "limits: {fill_time:1s}",
            "limits.fill_time: unknown setting; follow the key with a colon",
        ),
        ("ttl: 1s\nttl: 2s", "c.yaml:3: ttl: is also set on line 2"),
        ("ttl: 1:30", "c.yaml:2: ttl: '1:30' is ambiguous"),
        ("ttl: 60", "c.yaml:2: ttl: '60' is ambiguous"),
        ("ttl: 0s", "ttl: must be greater than 0"),
        ("ttl:", "ttl: has no value"),
        ("caches:\n  local:\n    size: 256M", "c.yaml:4: caches.local.size: '256M' is ambiguous"),
        ("caches: {local: 1GB}", "caches.local: must hold keys"),
        ("caches:\n\tlocal: {}", f"c.yaml:3: {NO_TOKEN}: column 1"),
        ("ttl:\xa01s\nlisten: a:1", "c.yaml:2: is not valid YAML; while scanning a simple key"),
        ("models:\n- match: *", "c.yaml:3: is not valid YAML; while scanning an alias"),
        ("models:\n- match: \u201ca*\u201d", "can match no model"),
        ("models:\n- match: a\u200b", "invisible or look-alike"),
        ("models:\n- match: \uff41", "invisible or look-alike"),
        ("models: {match: a}", "models: must be a list"),
        ("models: [{ttl: 1s}]", "c.yaml:2: models[0].match: is required"),
        ("models: [{match: a, upstream: defualt}]", "did you mean default?"),
        ("models: [{match: a, revision: '${REV}'}]", "is not expanded"),
        ("models: [{match: a, ignore_metadata: ['x-[a']}]", "name or a glob"),
        ("ignore_metadata: x-a, x-b", "c.yaml:2: ignore_metadata[0]: give one header's name"),
        ("tenant_header: x-*", "exact name"),
        ("models:\n- match: a\n  key_metadata:", "c.yaml:4: models[0].key_metadata: has no value"),
        ("models: &loop [*loop]", "nests too deeply"),
        ("key_hash: md5", "key_hash: must be 'blake3', 'sha256' or 'xxh3'"),
        ("listen: triton:8001", "the gateway's own listen address"),
        ("listen: 127.0.0.1:8102", "listen and http_listen are both"),
        ("models: [a]", "models[0]: must hold keys, such as match,"),
        ("models: [{match: a, revision: $REV}]", "is not expanded"),
        ("models: [{match: a, revision: v-$(REV)}]", "is not expanded"),
        ("models: [{match: a, tolerance: {rtol: inf}}]", "rtol: must be a finite number"),
        ('models: [{match: a, revision: "\\ud800"}]', "c.yaml:2: an escape names no character"),
        ('models: [{match: a, revision: "\\U00110000"}]', "an escape names no character"),
        ('models: [{match: a, revision: "\\U99999999"}]', "an escape names no character"),
        ("caches: {disk: {path: ''}}", "caches.disk.path: must be a path"),
        ("caches: {disk: {path: [a]}}", "caches.disk.path: must be a path"),
        ('admin_token_file: "a\\0"', "admin_token_file: must be a path"),
        ("caches: {disk: {path: '${DIR}/cache'}}", "is not expanded"),
        ("caches: {disk: {path: ~no-such-user/cache}}", "has no home folder"),
        ("caches: {redis: {host: 'r:6379', port: 6379}}", "caches.redis.host: must be a name"),
        ("caches: {redis: {url: 'redis://r/3', cluster: true}}", "a cluster has neither"),
        ("caches: {redis: {url: 'redis://r/-3'}}", "url must be"),
        ("caches: {redis: {url: 'redis://r:0'}}", "url must be"),
        (f"caches: {{redis: {{url: 'redis://r', wait_timeout: {'9' * 400}}}}}", "a hundred years"),
        ("pins: [{request: r, metadata: {a b: c}}]", "c.yaml:2: pins[0].metadata: give one"),
        ("---\nttl: 1s", "a second YAML document"),
        (b"", "no upstream is set; give --upstream"),
        (b"upstream: triton:8001", "c.yaml:1: upstream: unknown setting; did you mean upstreams?"),
        ("routes: [{path: a b}]", "routes[0].path: must be a path"),
        ("routes: [{pth: /a}]", "did you mean path?"),
        ("tier: [local, disk]\ncaches: {local: {}, disk: {path: d}}", "did you mean tiers?"),
        (b"- a", "c.yaml: must hold settings"),
        (b"```yaml\nttl: 1s\n```", f"c.yaml:1: {NO_TOKEN}"),
        (b"\n# f\xfcr", "c.yaml:2: is not UTF-8"),
        (b"ttl: \x00", "control character"),
    ],
)
def test_mistakes_in_the_file(load, text, message):
    assert message in refusal(load, text)


def test_every_mistake_is_reported_at_once_and_only_once(load):
    text = """\
ttl: 60
key_hash:
log_level: info
log_level: debug
http_listen: 127.0.0.1:8101
models:
- mach: a
- {match: b, upstream: defualt}
- {match: c, max_ttl: 5m, rows: maybe}
- {match: d, max_ttl: 5m, reserve: 1GiB}
"""
    with pytest.raises(ConfigError) as raised:
        load(text)
    starts = [
        "c.yaml:3: key_hash: has no value",
        "c.yaml:5: log_level: is also set on line 4",
        "c.yaml:8: models[0].mach: unknown setting",
        "c.yaml:10: models[2].rows: must be true or false",
        "c.yaml:2: ttl: '60' is ambiguous",
        "models[1].upstream: no upstream is named 'defualt'",
        "models: the reserves add up to 1GiB",
        "listen and http_listen are both",
    ]
    lines = str(raised.value).splitlines()
    assert [line[: len(start)] for line, start in zip(lines, starts, strict=True)] == starts


def test_a_flood_of_mistakes_is_cut_short(load):
    with pytest.raises(ConfigError, match=r"k29: .*\nand 10 more$"):
        load("".join(f"k{n}: 1\n" for n in range(40)))


def test_aliases_cannot_expand_without_bound(load, monkeypatch):
    monkeypatch.setattr("infercache.config.yaml_text._MOST_VALUES", 100)
    levels = "".join(f"k{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(10))
    assert "use fewer aliases" in refusal(load, "k0: &a0 [x]\n" + levels)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"ttl": "soon"}, "--ttl: ttl: 'soon' is not a duration"),
        ({"upstream": ["a:0"]}, "--upstream: upstreams.default.addresses[0]: 'a:0' cannot be"),
        ({"model": ["a,b"]}, "--model: 'a,b' can match no model"),
        ({"config": "absent.yaml"}, "cannot read absent.yaml: No such file"),
        ({"cache_config": ["local"]}, "--cache-config: write TYPE,KEY=VALUE"),
        ({"cache_config": ["locl,size=1"]}, "--cache-config: caches.locl: unknown setting; did"),
        ({"cache_config": ["local,sise=1"]}, "did you mean size?"),
        ({"cache_config": ["local,size=1", "local,size=2"]}, "given twice"),
        ({"cache_config": ["local,size=1"], "response_cache_byte_size": "2"}, "incompatible flags"),
        ({"env": {"INFERCACHE_TTL": "60"}}, "INFERCACHE_TTL: ttl: '60' is ambiguous"),
        ({"env": {"INFERCACHE_LISEN": "a:1"}}, "did you mean INFERCACHE_LISTEN?"),
        ({"env": {"INFERCACHE_MODELS": "embed-*"}}, "did you mean INFERCACHE_MODEL?"),
        ({"env": {"INFERCACHE_UPSTREAMS": "a:1"}}, "did you mean INFERCACHE_UPSTREAM?"),
        ({"listen": "0.0.0.0:8001", "upstream": ["localhost:8001"]}, "own listen address"),
        ({"listen": "127.0.0.1:8001", "upstream": ["localhost:8001"]}, "own listen address"),
        ({"listen": "[::]:8001", "upstream": ["127.0.0.1:8001"]}, "own listen address"),
        ({"env": {"INFERCACHE_PORT": "9000"}}, "INFERCACHE_PORT: unknown variable"),
    ],
)
def test_mistakes_in_flags_and_variables(load, source, message):
    assert message in refusal(load, "ttl: 1s", **source)


@pytest.mark.parametrize(
    "source",
    [
        {"text": "pasword: hunter2"},
        {"text": "limits: {password:hunter2}"},
        {"text": 'password: "hunter2'},
        {"text": "password: *hunter2"},
        {"text": "password: !hunter2"},
        {"text": "password: hunter2: x"},
        {"text": "password: !hunter2!a b"},
        {"text": "a: &hunter2 x\nb: &hunter2 y"},
        {"text": "pins: [{request: r, metadata: {authorization:Bearer hunter2}}]"},
        {"text": "caches: {redis: {host: 'redis://user:hunter2@r', port: 6379}}"},
        {"upstream": ["user:hunter2@triton:8001"]},
        {"cache_config": ["local,password=hunter2"]},
        {"cache_config": ["redis,password=a,hunter2"]},
        {"cache_config": ["password=hunter2,host=a"]},
        {"env": {"INFERCACHE_PASWORD": "hunter2"}},
    ],
)
def test_no_message_repeats_a_secret(load, source):
    assert "hunter2" not in refusal(load, **source)


@pytest.mark.parametrize("value", ["@", '"\\@"', '"\\x@@"', "*@", "&a@", "|@", "!<a\u00e9@", "!%@"])
def test_a_syntax_error_repeats_not_even_one_character(load, value):
    message = refusal(load, f"admin_token: {value}")
    assert message.startswith("c.yaml:2: is not valid YAML; ")
    assert not {"@", "\u00e9"} & set(message)
