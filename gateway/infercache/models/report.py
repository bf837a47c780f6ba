"""Says in words whether each model is cached, and if not, what to do about it."""

from dataclasses import dataclass

from infercache.config.rules import names_exactly
from infercache.errors import suggest
from infercache.models.state import Model
from infercache.telemetry.logs import log
from infercache.telemetry.outcomes import Reason

_NEVER_CACHED = (Reason.DECOUPLED, Reason.SEQUENCE)
_EXPLANATIONS = {
    Reason.NOT_ENABLED: "no rule caches it; add --model or a rule if its answers are repeatable",
    Reason.DECOUPLED: "{subject} is decoupled: one request has any number of replies",
    Reason.SEQUENCE: "{subject} is a stateful sequence model: answers depend on earlier requests",
    Reason.UNKNOWN_MODEL: "{subject} is not loaded",
    Reason.CONFIG_UNAVAILABLE: (
        "the upstream refuses the config of {subject}, which alone shows whether it is stateful; "
        "if it is restricted, set the header under the upstream's `metadata`"
    ),
    Reason.REPLICAS_DIFFER: "the upstream's replicas disagree about it, as in a rollout",
    Reason.NONDETERMINISTIC: (
        "it gave different answers to one request; purge it to try again, or raise its `tolerance`"
    ),
    Reason.SHADOW: "its rule says `cache: shadow`, so hits are counted but not served",
    Reason.UNKNOWN_VERSION: "the upstream does not list that version",
    Reason.SHARED_MEMORY: "a tensor is in shared memory, which the gateway cannot read",
    Reason.UNKNOWN_FIELD: "the request has a field that the gateway does not know",
    Reason.INVALID_REQUEST: "the request is malformed, repeats an input, or mixes raw and typed",
    Reason.NO_STORE: "the call says `cache-control: no-store`",
}


@dataclass(frozen=True)
class ModelReport:
    name: str
    upstream: str
    versions: tuple[str, ...]
    cached: bool
    reason: str
    explanation: str
    refused: bool
    """The operator asked by name for what cannot be done."""


def report_on(model: Model) -> ModelReport:
    # A rule that is there for its prefixes asks for no caching, unless it says so.
    asks = model.rule.prefixes is None or "cache" in model.rule.model_fields_set
    refused = model.bypass in _NEVER_CACHED and names_exactly(model.rule) and asks
    explanation = explain_reason(model, model.bypass)
    if refused:
        explanation = (
            f"model {model.name!r} cannot be cached ({model.bypass}): {explanation}. "
            "Drop it from --model, or give its rule `cache: false`"
        )
    elif misfit := _misfit(model):
        refused = names_exactly(model.rule)
        explanation = f"model {model.name!r} {misfit}" if refused else explanation or f"it {misfit}"
    elif model.bypass is None:
        explanation = _absent_embedder(model)
    return ModelReport(
        name=model.name,
        upstream=model.catalog.replicas.name,
        versions=tuple(sorted(model.facts.versions if model.facts else ())),
        cached=model.bypass is None,
        reason=model.bypass or "",
        explanation=explanation,
        refused=refused,
    )


def _misfit(model: Model) -> str:
    """What its rule asks for that the model cannot do."""
    rule, facts = model.rule, model.facts
    if facts is None:
        return ""
    inputs = {declared.name for declared in facts.config.input} if facts.config else None
    if inputs and rule.prefixes and (name := rule.prefixes.input) not in inputs:
        return f"has no input {name!r} to find prefixes in; {suggest(name, inputs)}"
    if facts.obstacle:
        return ""
    if rule.rows and model.max_batch_size == 0:
        return "is unbatched (its max_batch_size is 0), so it has no rows; remove `rows`"
    if rule.steps and not facts.steps:
        return "is not a Triton ensemble, so it has no steps; remove `steps`"
    if inputs and rule.similar and (name := rule.similar.input) not in inputs:
        return f"has no input {name!r} to compare; {suggest(name, inputs)}"
    if inputs and rule.normalize and (unknown := rule.normalize.inputs - inputs):
        return f"has no input {min(unknown)!r} to normalize; {suggest(min(unknown), inputs)}"
    return ""


def _absent_embedder(model: Model) -> str:
    """It is no refusal: the embedder may load later. Only Triton lists all that it serves."""
    name, catalog = model.rule.similar and model.rule.similar.embed_with, model.catalog
    if not name or not catalog.is_triton or name in catalog.models:
        return ""
    return (
        f"embed_with names {name!r}, which its upstream does not serve, so no answer is similar "
        f"unless a rule finds it on another; {suggest(name, set(catalog.models))}"
    )


def log_verdict(model: Model) -> None:
    if model.bypass is None:
        log.info("model cached", model=model.name)
    else:
        by_choice = model.bypass in (Reason.NOT_ENABLED, Reason.SHADOW)
        why = explain_reason(model, model.bypass)
        write = log.info if by_choice else log.warning
        write("model bypassed", model=model.name, reason=model.bypass, why=why)


def explain_reason(model: Model, reason: Reason | None) -> str:
    if reason is None:
        return ""
    if reason is Reason.SEQUENCE and model.bypass is not reason:
        return "the request belongs to a sequence"
    culprit = model.facts.culprit if model.facts else ""
    subject = "it" if culprit in ("", model.name) else f"its step {culprit!r}"
    return _EXPLANATIONS[reason].format(subject=subject)
