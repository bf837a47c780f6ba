"""Says in words whether each model is cached, and if not, what to do about it."""

from dataclasses import dataclass

from infercache.config.rules import names_exactly
from infercache.config.settings import Rule
from infercache.errors import suggest
from infercache.models.policy import Policy
from infercache.protocol.outcome import Reason
from infercache.telemetry.logs import log
from infercache.upstream.catalog import Catalog

_NEVER_CACHED = (Reason.DECOUPLED, Reason.SEQUENCE)
_EXPLANATIONS = {
    Reason.NOT_ENABLED: "no rule caches it; add a rule for it if its answers are repeatable",
    Reason.DECOUPLED: "{subject} is decoupled: one request has any number of replies",
    Reason.SEQUENCE: "{subject} is a stateful sequence model: answers depend on earlier requests",
    Reason.UNKNOWN_MODEL: "{subject} is not loaded",
    Reason.CONFIG_UNAVAILABLE: (
        "the upstream refuses the config of {subject}, which alone shows whether it is stateful; "
        "if it is restricted, set the header under the upstream's `metadata`"
    ),
    Reason.REPLICAS_DIFFER: "the upstream's replicas disagree about it, as in a rollout",
    Reason.NONDETERMINISTIC: (
        "it gave different answers to one request; raise its `tolerance`, give its route "
        "`ignore_response_fields`, or purge it to try again"
    ),
    Reason.SHADOW: "under `--shadow` or `cache: shadow`, hits are counted but not served",
    Reason.UNKNOWN_VERSION: "the upstream does not list that version",
    Reason.SHARED_MEMORY: "a tensor is in shared memory, which the gateway cannot read",
    Reason.UNKNOWN_FIELD: "the request has a field that the gateway does not know",
    Reason.INVALID_REQUEST: "the request is malformed, repeats an input, or mixes raw and typed",
    Reason.NO_STORE: "the call says `cache-control: no-store`",
    Reason.SAMPLED: "the call samples; give it `temperature: 0` or a `seed`, or its rule `sampled`",
    Reason.STREAM: "the call asks for a stream, and its rule does not say `streams: true`",
    Reason.EXTERNAL_STATE: "the call depends on something outside its body, such as an image's URL",
    Reason.TOO_LARGE: "the request has too many fields, or typed integers, to be parsed",
    Reason.BATCH_TOO_LARGE: "the batch has more rows than the model takes",
    Reason.NOT_A_BATCH: "the inputs, or the model's answers to such requests, are not rows",
    Reason.ROWS_DIFFER: "the rows of earlier answers did not fit together",
}
_BLIND_SPOTS = {
    "RepositoryIndex": "models that no rule names exactly are found only when they are called",
    "ModelReady": "a model counts as loaded while ModelMetadata describes it",
    "ModelMetadata": "a change in a model's inputs or outputs cannot be seen",
    "ModelConfig": "stateful models cannot be told from others",
    "ModelStatistics": "a reload behind the gateway is seen only by verification",
}


@dataclass(frozen=True)
class ModelReport:
    """Whether one model is cached, as `infercache check` shows it."""

    name: str
    upstream: str
    versions: tuple[str, ...]
    cached: bool
    reason: str
    explanation: str
    refused: bool
    """The operator asked by name for what cannot be done."""
    is_turned_off: bool = False
    """Its rule says `cache: false`."""


def report_on(name: str, policy: Policy, catalog: Catalog) -> ModelReport:
    """Reports whether a model is cached, and whether its rule asks for the impossible."""
    # A rule that is there for its prefixes asks for no caching, unless it says so.
    asks = policy.rule.prefixes is None or "cache" in policy.rule.model_fields_set
    refused = policy.bypass in _NEVER_CACHED and names_exactly(policy.rule) and asks
    explanation = explain_reason(name, policy, policy.bypass)
    if refused:
        explanation = (
            f"model {name!r} cannot be cached ({policy.bypass}): {explanation}. "
            "Drop it from --model, or give its rule `cache: false`"
        )
    elif problem := _unsupported_setting(policy):
        refused = names_exactly(policy.rule)
        explanation = f"model {name!r} {problem}" if refused else explanation or f"it {problem}"
    elif policy.bypass is None:
        explanation = _absent_embedder(policy.rule, catalog)
    return ModelReport(
        name=name,
        upstream=catalog.replicas.name,
        versions=tuple(sorted(policy.facts.versions if policy.facts else ())),
        cached=policy.bypass is None,
        reason=policy.bypass or "",
        explanation=explanation,
        refused=refused,
        is_turned_off=policy.is_turned_off,
    )


def _unsupported_setting(policy: Policy) -> str:
    """Describes a setting of the rule that the model cannot support; empty if there is none."""
    rule, facts = policy.rule, policy.facts
    if facts is None:
        return ""
    inputs = {declared.name for declared in facts.config.input} if facts.config else None
    if rule.prefixes and not (rule.prefixes.input or facts.api):
        return "needs `prefixes.input`, to name the input that holds its prompt"
    if inputs and rule.prefixes and (name := rule.prefixes.input or "") not in inputs:
        return f"has no input {name!r} to find prefixes in; {suggest(name, inputs)}"
    if facts.obstacle:
        return ""
    if rule.rows and facts.max_batch_size == 0:
        return "is unbatched (its max_batch_size is 0), so it has no rows; remove `rows`"
    if rule.steps and not facts.steps:
        return "is not a Triton ensemble, so it has no steps; remove `steps`"
    if inputs and rule.similar and (name := rule.similar.input) not in inputs:
        return f"has no input {name!r} to compare; {suggest(name, inputs)}"
    if inputs and rule.normalize and (unknown := rule.normalize.inputs - inputs):
        return f"has no input {min(unknown)!r} to normalize; {suggest(min(unknown), inputs)}"
    return ""


def _absent_embedder(rule: Rule, catalog: Catalog) -> str:
    """Returns a warning if the rule's `embed_with` model is not served, or else "".

    This is no refusal, as that model may load later. Only Triton lists all that it serves.
    """
    name = rule.similar and rule.similar.embed_with
    if not name or not catalog.is_triton or name in catalog.models:
        return ""
    return (
        f"embed_with names {name!r}, which its upstream does not serve, so no answer is similar "
        f"unless a rule finds it on another; {suggest(name, set(catalog.models))}"
    )


def blind_spots(catalog: Catalog) -> list[str]:
    """Describes what the gateway cannot see of an upstream, for want of an RPC."""
    withheld = catalog.withheld
    return [
        f"upstream {catalog.replicas.name!r} "
        + (f"denies {method} without a header in its `metadata`" if denied else f"has no {method}")
        + f", so {effect}"
        for method, effect in _BLIND_SPOTS.items()
        if (denied := withheld.get(method)) is not None
    ]


def log_verdict(name: str, policy: Policy) -> None:
    """Logs whether a model is cached, and if not, why."""
    if policy.bypass is None:
        log.info("model cached", model=name)
    else:
        by_choice = policy.bypass in (Reason.NOT_ENABLED, Reason.SHADOW)
        why = explain_reason(name, policy, policy.bypass)
        write = log.info if by_choice else log.warning
        write("model bypassed", model=name, reason=policy.bypass, why=why)


def explain_reason(name: str, policy: Policy, reason: Reason | None) -> str:
    """Returns a sentence that tells an operator why this model or call is bypassed."""
    if reason is None:
        return ""
    if reason is Reason.SEQUENCE and policy.bypass is not reason:
        return "the request belongs to a sequence"
    if reason is Reason.NOT_ENABLED and policy.is_turned_off:
        return f"the rule for {policy.rule.match!r} says `cache: false`"
    culprit = policy.facts.culprit if policy.facts else ""
    subject = "it" if culprit in ("", name) else f"its step {culprit!r}"
    return _EXPLANATIONS[reason].format(subject=subject)
