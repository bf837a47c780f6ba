"""Decides, once, how a call is answered. Serving, `explain`, pins and tracing all ask here.

Nothing in this file waits, stores or counts. `path.py` carries the plan out.
"""

from collections.abc import Container, Sequence
from enum import Enum, auto
from typing import Final

from xxhash import xxh3_64_intdigest

from infercache.cache.api import Answers, Api
from infercache.models.policy import Policy, Version
from infercache.models.state import Model
from infercache.protocol.call import Call
from infercache.protocol.digest import length_prefixed
from infercache.protocol.echo import quotes_the_call
from infercache.protocol.outcome import Outcome, Reason
from infercache.protocol.request import (
    Batch,
    BatchTooLargeError,
    Request,
    TooLargeToNormalizeError,
    UnsplittableError,
)
from infercache.protocol.status import Reply

_TIMES_THE_USUAL: Final = 4


class Mode(Enum):
    """How a request is answered."""

    BYPASS = auto()  # by the upstream, with nothing looked up or stored
    STEPS = auto()  # by running an ensemble's steps, each under a plan of its own
    SHADOW = auto()  # by the upstream, while the cache is kept as if it were in use
    WHOLE = auto()  # under one key
    WHOLE_BY_STEPS = auto()  # under one key, and on a miss by running the steps
    ROWS = auto()  # under a key for each row of its batch


class Role(Enum):
    """Whose request it is."""

    CLIENT = auto()
    STEP = auto()  # an ensemble's
    EMBEDDER = auto()  # the vector that a similar answer is found by
    PIN = auto()


class Plan:
    """What is to be done with one request."""

    reason: Reason | None = None
    """Why it is bypassed, or is not normalised or answered by rows as the rule asks."""
    via: tuple[str, ...] = ()
    """The labels that the plan adds to its outcome's `via`, such as `normalize`."""

    def __init__(self, mode: Mode, api: Api, call: Call, request: Request, model: Model) -> None:
        self.mode = mode
        self.api = api
        self.call = call
        self.request = request
        """The request as it is keyed and sent: normalised, if the rule says so."""
        self.model = model

    @property
    def tenant(self) -> bytes:
        """The tag of the caller's tenant; empty if the caller has none."""
        return _tenant_of(self.call, self.model.policy)


class Query(Plan):
    """A plan that looks in the cache."""

    batch: Batch | None = None
    """The request cut into rows; None if it is cached whole, or is itself a part of a batch."""
    _places: dict[bytes, int] | None = None

    def __init__(
        self,
        mode: Mode,
        api: Api,
        call: Call,
        request: Request,
        model: Model,
        version: Version,
        keys: list[bytes],
    ) -> None:
        super().__init__(mode, api, call, request, model)
        self.version = version
        self.keys = keys
        """One key, or one for each row."""

    @property
    def is_current(self) -> bool:
        """Whether the query's keys still hold: no reload, purge or suspension has come since."""
        policy = self.model.policy
        version = policy.version_for(self.request.version)
        if version is None or policy.bypass not in (None, Reason.SHADOW):
            return False
        now, then = version.keyspace, self.version.keyspace
        if now.bans is then.bans or now.bans is None:
            return now.digest == then.digest
        return now.digest == then.digest and not now.bans.retire(
            self.keys, self.call.keyed, then.bans
        )

    def patience(self, least: float) -> float:
        """Returns the seconds that a call with a stored answer may wait for a check upstream.

        That is a few times the model's usual latency, or `least` if that is longer, but never over
        half of the time that the call has left.
        """
        seconds = max(least, _TIMES_THE_USUAL * self.model.timing.latency * len(self.keys))
        left = self.call.time_left()
        return seconds if left is None else min(seconds, left / 2)

    def is_in_doubt(self, created: float) -> bool:
        """Whether an answer created at that time is from before the upstream may have changed."""
        trust = self.model.trust
        return created < trust.doubted_at and trust.doubts(
            created, self.api.model_behind(self.request)
        )

    def answers(self, reply: Reply) -> Answers:
        """Cuts a complete reply into an answer for each key. Raises UnsplittableError."""
        if reply.failed:
            return Answers([], Reason.ERROR)
        if not self.takes_as_exact(reply):
            return Answers([], Reason.INEXACT)
        return self.api.answers(self, reply)

    def takes_as_exact(self, reply: Reply) -> bool:
        """Whether a reply is exact enough to store under this query's keys.

        It is not if a step, or a gateway further upstream, gave a looser answer than was asked for.
        """
        return not isinstance(reply, Outcome) or reply.is_exact(self.mode is Mode.ROWS)

    def may_share(self, body: bytes) -> bool:
        """Whether bytes from the upstream may be stored, or given to other callers.

        They may not if they quote something of this call that its key leaves out, such as a request
        id, or if the call names several tenants.
        """
        bans = self.version.keyspace.bans
        if bans is not None and bans.has_several_tenants(self.call.keyed):
            return False
        return not quotes_the_call(body, self.call.metadata, self.request)

    def asking(self, call: Call, request: Request, keys: list[bytes]) -> "Query":
        """Copies this query with another call, request and keys. The copy has no `batch`."""
        query = Query(self.mode, self.api, call, request, self.model, self.version, keys)
        query.reason, query.via = self.reason, self.via
        return query

    def only(self, keys: Sequence[bytes]) -> "Query":
        """Makes the query for just these rows, or returns this query if they are all of it.

        The reply to a part is cut into answers, but is never put together as a caller's reply.
        """
        if self.batch is None or keys == self.keys:
            return self
        self._places = self._places or {key: row for row, key in enumerate(self.keys)}
        part = self.batch.part([self._places[key] for key in keys])
        return self.asking(self.call, part, list(keys))

    def note_unsplittable(self, error: UnsplittableError, reason: Reason) -> Reason:
        """Notes that a reply could not be cut into rows, and returns the reason to report.

        Requests of this kind are bypassed from now on, as other rows could fit by chance, into a
        wrong answer. If the reply was only too large, this tenant's batches of about this size are
        cached whole instead.
        """
        rows = 0
        if isinstance(error, BatchTooLargeError):
            reason, rows = Reason.BATCH_TOO_LARGE, len(self.keys)
        kind = _kind_of(self.api, self.call, self.request, self.model, self.version, rows)
        self.model.coordinator.note_unsplittable(self.model, kind, reason)
        return reason


class ShadowQuery(Query):
    """A plan that forwards a call as it came, and only tries the query that its rule asks for.

    Its request, keys and batch are those of the trial.
    """

    def __init__(self, trial: Query, request: Request) -> None:
        api, call, model = trial.api, trial.call, trial.model
        super().__init__(Mode.SHADOW, api, call, trial.request, model, trial.version, trial.keys)
        self.reason, self.batch = Reason.SHADOW, trial.batch
        self.trial = trial
        """The query that would answer the call, were its model not under shadow."""
        self.forwarded = _bypass(api, call, request, model, Reason.SHADOW)
        """The plan that sends the caller's own request upstream."""


def plan(
    api: Api,
    call: Call,
    request: Request,
    model: Model,
    pinned: Container[bytes],
    role: Role = Role.CLIENT,
) -> Plan:
    """Chooses how to answer a request. `pinned` holds the keys of the pinned requests."""
    policy = model.policy
    if policy.header_filter.addresses:
        call = call.keying(policy.header_filter.addresses)
    refusal = _refusal(api, call, request, policy)
    if policy.suspended_tenant and policy.suspended_tenant == _tenant_of(call, policy):
        refusal = refusal or Reason.NONDETERMINISTIC
    if policy.bypass is Reason.SHADOW and not refusal:
        return _shadowed(api, call, request, model)
    if role is Role.CLIENT and not policy.reuses:
        return _whole(api, call, request, model, policy.bypass or refusal)
    if role is Role.EMBEDDER and policy.has_similar:  # it could go in circles
        return _whole(api, call, request, model, Reason.NOT_ENABLED)

    by_steps = api.has_tensors and _runs_by_steps(policy, role)
    # An ensemble's steps are cached under their own rules, even if it is not cached itself.
    uncached = policy.bypass and not (by_steps and policy.bypass is Reason.NOT_ENABLED)
    if uncached or refusal or role is Role.PIN:
        return _whole(api, call, request, model, policy.bypass or refusal)
    # A pin holds the answer to its request just as it is.
    as_sent = _whole(api, call, request, model, policy.bypass) if pinned else None
    if isinstance(as_sent, Query) and as_sent.keys[0] in pinned:
        return as_sent
    return _by_the_rule(api, call, request, model, by_steps)


def _shadowed(api: Api, call: Call, request: Request, model: Model) -> Plan:
    """Plans a call under shadow. An ensemble is tried whole, as its steps are not run here."""
    trial = _by_the_rule(api, call, request, model, False)
    if isinstance(trial, Query):
        return ShadowQuery(trial, request)
    return _bypass(api, call, request, model, trial.reason or Reason.SHADOW)


def _by_the_rule(api: Api, call: Call, request: Request, model: Model, by_steps: bool) -> Plan:
    """Plans a request that may be cached, once it is normalised if its rule says so."""
    how = None if call.control.exact else model.policy.rule.normalize
    try:
        rewritten = api.normalized(request, how) if how else None
    except TooLargeToNormalizeError:
        planned = _reusing(api, call, request, model, by_steps)
        planned.reason = planned.reason or Reason.TOO_LARGE_TO_NORMALIZE
        return planned
    if rewritten is None:
        return _reusing(api, call, request, model, by_steps)
    # Case folding can lengthen a text, and so take a request past a bound.
    if rewritten.bypass:
        return _whole(api, call, request, model, rewritten.bypass)
    planned = _reusing(api, call, rewritten, model, by_steps)
    planned.via = ("normalize",)
    return planned


def _refusal(api: Api, call: Call, request: Request, policy: Policy) -> Reason | None:
    """Returns why this call is not cached, although its model may be."""
    return request.bypass or call.control.bypass or api.refusal(request, policy.rule)


def _reusing(api: Api, call: Call, request: Request, model: Model, by_steps: bool) -> Plan:
    """Plans a request by steps or by rows if its policy says so, and otherwise whole."""
    policy = model.policy
    # What is put together from rows must not be stored as an ensemble's exact answer.
    if by_steps and (policy.bypass or policy.has_step_by_rows):
        return Plan(Mode.STEPS, api, call, request, model)
    if not by_steps and policy.by_rows:
        return _by_rows(api, call, request, model)
    whole = _whole(api, call, request, model, None)
    if isinstance(whole, Query) and by_steps:
        whole.mode = Mode.WHOLE_BY_STEPS
    elif isinstance(whole, Query) and policy.rule.rows:
        whole.reason = Reason.ROWS_DEPEND if model.trust.rows_depend else Reason.NOT_A_BATCH
    return whole


def _whole(api: Api, call: Call, request: Request, model: Model, bypass: Reason | None) -> Plan:
    """Plans a request under one key, unless there is a reason to bypass it."""
    if bypass is not None:
        return _bypass(api, call, request, model, bypass)
    policy, asked = model.policy, request.version
    if (version := policy.versions.get(asked) or policy.version_for(asked)) is None:
        return _bypass(api, call, request, model, Reason.UNKNOWN_VERSION)
    keys = [api.key(version.keyspace, call.keyed, request)]
    return Query(Mode.WHOLE, api, call, request, model, version, keys)


def _bypass(api: Api, call: Call, request: Request, model: Model, reason: Reason) -> Plan:
    planned = Plan(Mode.BYPASS, api, call, request, model)
    planned.reason = reason
    return planned


def _by_rows(api: Api, call: Call, request: Request, model: Model) -> Plan:
    """Plans a request under a key for each row, if it has rows."""
    facts, version = model.policy.facts, model.policy.version_for(request.version)
    if version is None or facts is None:
        return _bypass(api, call, request, model, Reason.UNKNOWN_VERSION)
    if (rows := api.rows_in(request)) is None:
        return _whole(api, call, request, model, None)
    if facts.max_batch_size and rows > facts.max_batch_size:
        return _bypass(api, call, request, model, Reason.BATCH_TOO_LARGE)
    if facts.has_unbatched_tensors:
        return _bypass(api, call, request, model, Reason.NOT_A_BATCH)
    if model.unsplittable:
        if reason := model.unsplittable.get(_kind_of(api, call, request, model, version)):
            return _bypass(api, call, request, model, reason)
        if _kind_of(api, call, request, model, version, rows) in model.unsplittable:
            return _too_large_to_cut(api, call, request, model)
    try:
        batch = api.batch(request)
    except BatchTooLargeError:
        return _too_large_to_cut(api, call, request, model)
    except UnsplittableError:
        return _bypass(api, call, request, model, Reason.NOT_A_BATCH)
    keys = batch.keys(version.keyspace, call.keyed)
    query = Query(Mode.ROWS, api, call, request, model, version, keys)
    query.batch = batch
    return query


def _too_large_to_cut(api: Api, call: Call, request: Request, model: Model) -> Plan:
    """Plans a batch under one key, with `batch-too-large` as the reason."""
    whole = _whole(api, call, request, model, None)
    whole.reason = Reason.BATCH_TOO_LARGE
    return whole


def _runs_by_steps(policy: Policy, role: Role) -> bool:
    """Whether an ensemble is run by its steps.

    It is if its rule says so, or if it is itself a step and is not cached by rows.
    """
    facts = policy.facts
    wanted = policy.rule.steps or (role is Role.STEP and not policy.by_rows)
    return bool(wanted and facts and facts.steps and not facts.obstacle)


def _kind_of(
    api: Api, call: Call, request: Request, model: Model, version: Version, rows: int = 0
) -> int:
    """Makes the key in `Model.unsplittable` for requests whose replies are like this one's.

    With `rows`, the key covers only this tenant's batches of about that many rows.
    """
    tenant = _tenant_of(call, model.policy) if rows else b""
    kind = length_prefixed(version.keyspace.digest, api.kind_of(request), tenant)
    return xxh3_64_intdigest(kind, rows.bit_length())


def _tenant_of(call: Call, policy: Policy) -> bytes:
    tags = call.keyed.tenant_tags(policy.header_filter.tenant_header)
    return tags[0] if tags else b""
