"""Decides, once, how an inference is answered. Serving, `explain`, pins and tracing all ask here.

Nothing in this file waits, stores or counts. `path.py` carries the plan out.
"""

from collections.abc import Container, Sequence
from enum import Enum, auto

from xxhash import xxh3_64_intdigest

from infercache.models.policy import Policy, Version
from infercache.models.state import Model
from infercache.protocol.call import Call
from infercache.protocol.digest import length_prefixed
from infercache.protocol.echo import quotes_the_call
from infercache.protocol.key import derive_key
from infercache.protocol.kserve.columns import BatchTooLargeError, UnsplittableError
from infercache.protocol.kserve.normalize import TooLargeToNormalizeError, normalized
from infercache.protocol.kserve.request import InferRequest, read_request
from infercache.protocol.kserve.response import storable
from infercache.protocol.kserve.rows import Batch
from infercache.protocol.outcome import Reason
from infercache.protocol.status import Reply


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

    def __init__(self, mode: Mode, call: Call, request: InferRequest, model: Model) -> None:
        self.mode = mode
        self.call = call
        self.request = request
        """As it is keyed and sent: normalised, if the rule says so."""
        self.model = model


class Query(Plan):
    """A plan that looks in the cache."""

    batch: Batch | None = None
    _places: dict[bytes, int] | None = None

    def __init__(
        self,
        mode: Mode,
        call: Call,
        request: InferRequest,
        model: Model,
        version: Version,
        keys: list[bytes],
    ) -> None:
        super().__init__(mode, call, request, model)
        self.version = version
        self.keys = keys
        """One, or one for each row of `batch`."""

    @property
    def is_current(self) -> bool:
        """False once the model has changed, been purged or been suspended under the call."""
        policy = self.model.policy
        version = policy.version_for(self.request.envelope.version)
        if version is None or policy.bypass not in (None, Reason.SHADOW):
            return False
        now, then = version.keyspace, self.version.keyspace
        if now.bans is then.bans or now.bans is None:
            return now.digest == then.digest
        return now.digest == then.digest and not now.bans.retire(
            self.keys, self.call.keyed, then.bans
        )

    def storable(self, reply: Reply) -> tuple[bytes | None, Reason | None]:
        """The reply as other callers may be given it (None if never), and why it is not stored."""
        body, fault = storable(reply, self.version.name, by_rows=self.mode is Mode.ROWS)
        if body is not None and not self.may_share(reply, body):
            return None, Reason.UNCACHEABLE
        return body, fault

    def may_share(self, reply: Reply, body: bytes) -> bool:
        """Whether a reply depends on nothing of this call that its key leaves out."""
        terms = None if reply.verbatim is None else reply.verbatim.terms
        if terms is not None and not terms.fit(self.version.keyspace.header_filter):
            return False
        bans = self.version.keyspace.bans
        if bans is not None and bans.has_several_tenants(self.call.keyed):
            return False
        return not quotes_the_call(body, self.call, self.request)

    def asking(self, call: Call, request: InferRequest, keys: list[bytes]) -> "Query":
        """A query like this one, for a request that is not to be cut into rows."""
        query = Query(self.mode, call, request, self.model, self.version, keys)
        query.reason, query.via = self.reason, self.via
        return query

    def only(self, keys: Sequence[bytes]) -> "Query":
        """The query for some of these rows. It is sent and split, but never joined."""
        if self.batch is None or keys == self.keys:
            return self
        self._places = self._places or {key: row for row, key in enumerate(self.keys)}
        message = self.batch.message([self._places[key] for key in keys], self.request.id)
        return self.asking(self.call, read_request(message), list(keys))

    def note_misfit(self, error: UnsplittableError, reason: Reason) -> Reason:
        """Bypasses its kind from now on: other rows could fit by chance, into a wrong answer.

        If the reply was only too large, batches of about this size are cached whole instead.
        """
        rows = 0
        if isinstance(error, BatchTooLargeError):
            reason, rows = Reason.BATCH_TOO_LARGE, len(self.keys)
        self.model.note_misfit(_kind_of(self.request, self.version, rows), reason)
        return reason


def plan(
    call: Call,
    request: InferRequest,
    model: Model,
    pinned: Container[bytes],
    role: Role = Role.CLIENT,
) -> Plan:
    """`pinned` holds the keys of the pinned requests."""
    policy = model.policy
    if policy.header_filter.addresses:
        call = call.keying(policy.header_filter.addresses)
    refusal = request.bypass or call.control.bypass
    if role is Role.CLIENT and not policy.reuses:
        return _whole(call, request, model, policy.bypass or refusal)
    if role is Role.EMBEDDER and policy.has_similar:  # it could go in circles
        return _whole(call, request, model, Reason.NOT_ENABLED)

    by_steps = _runs_by_steps(policy, role)
    # An ensemble's steps are cached under their own rules, even if it is not cached itself.
    uncached = policy.bypass and not (by_steps and policy.bypass is Reason.NOT_ENABLED)
    if uncached or refusal or role is Role.PIN:
        return _whole(call, request, model, policy.bypass or refusal)
    # A pin holds the answer to its request just as it is.
    as_sent = _whole(call, request, model, policy.bypass) if pinned else None
    if isinstance(as_sent, Query) and as_sent.keys[0] in pinned:
        return as_sent

    how = None if call.control.exact else policy.rule.normalize
    try:
        message = normalized(request, how) if how else None
    except TooLargeToNormalizeError:
        planned = _reusing(call, request, model, by_steps)
        planned.reason = planned.reason or Reason.TOO_LARGE_TO_NORMALIZE
        return planned
    if message is None:
        return _reusing(call, request, model, by_steps)
    # Case folding can lengthen a text, and so take a request past a bound.
    if (rewritten := read_request(message)).bypass:
        return _whole(call, request, model, rewritten.bypass)
    planned = _reusing(call, rewritten, model, by_steps)
    planned.via = ("normalize",)
    return planned


def _reusing(call: Call, request: InferRequest, model: Model, by_steps: bool) -> Plan:
    policy = model.policy
    # What is put together from rows must not be stored as an ensemble's exact answer.
    if by_steps and (policy.bypass or policy.has_step_by_rows):
        return Plan(Mode.STEPS, call, request, model)
    if not by_steps and policy.by_rows:
        return _by_rows(call, request, model)
    whole = _whole(call, request, model, None)
    if isinstance(whole, Query) and by_steps:
        whole.mode = Mode.WHOLE_BY_STEPS
    elif isinstance(whole, Query) and policy.rule.rows:
        whole.reason = Reason.ROWS_DEPEND if model.trust.rows_depend else Reason.NOT_A_BATCH
    return whole


def _whole(call: Call, request: InferRequest, model: Model, bypass: Reason | None) -> Plan:
    shadowed = bypass is Reason.SHADOW and not (request.bypass or call.control.bypass)
    if bypass is not None and not shadowed:
        return _bypass(call, request, model, bypass)
    policy, asked = model.policy, request.envelope.version
    if (version := policy.versions.get(asked) or policy.version_for(asked)) is None:
        return _bypass(call, request, model, bypass or Reason.UNKNOWN_VERSION)
    keys = [derive_key(version.keyspace, call.keyed, request)]
    query = Query(Mode.SHADOW if shadowed else Mode.WHOLE, call, request, model, version, keys)
    query.reason = bypass
    return query


def _bypass(call: Call, request: InferRequest, model: Model, reason: Reason) -> Plan:
    planned = Plan(Mode.BYPASS, call, request, model)
    planned.reason = reason
    return planned


def _by_rows(call: Call, request: InferRequest, model: Model) -> Plan:
    facts, rows = model.policy.facts, request.envelope.first_dimension
    version = model.policy.version_for(request.envelope.version)
    if version is None or facts is None:
        reason = Reason.UNKNOWN_VERSION
    elif facts.api and not rows:  # a body that is not read as inputs
        return _whole(call, request, model, None)
    elif facts.max_batch_size and rows > facts.max_batch_size:
        reason = Reason.BATCH_TOO_LARGE
    elif facts.has_unbatched_tensors:
        reason = Reason.NOT_A_BATCH
    elif model.misfits and (misfit := model.misfits.get(_kind_of(request, version))):
        reason = misfit
    elif model.misfits and _kind_of(request, version, rows) in model.misfits:
        return _unsplit(call, request, model)
    else:
        try:
            batch = Batch(request)
        except BatchTooLargeError:
            return _unsplit(call, request, model)
        except UnsplittableError:
            reason = Reason.NOT_A_BATCH
        else:
            keys = batch.keys(version.keyspace, call.keyed)
            query = Query(Mode.ROWS, call, request, model, version, keys)
            query.batch = batch
            return query
    return _bypass(call, request, model, reason)


def _unsplit(call: Call, request: InferRequest, model: Model) -> Plan:
    """A batch that is too large to cut is cached whole."""
    whole = _whole(call, request, model, None)
    whole.reason = Reason.BATCH_TOO_LARGE
    return whole


def _runs_by_steps(policy: Policy, role: Role) -> bool:
    """An ensemble that is a step of another is run by its steps too, unless by rows."""
    facts = policy.facts
    wanted = policy.rule.steps or (role is Role.STEP and not policy.by_rows)
    return bool(wanted and facts and facts.steps and not facts.obstacle)


def _kind_of(request: InferRequest, version: Version, rows: int = 0) -> int:
    """A caller that asks only for the outputs that are batches still gets rows."""
    outputs = [out.name.encode() for out in request.envelope.parsed.outputs]
    return xxh3_64_intdigest(length_prefixed(version.keyspace.digest, *outputs), rows.bit_length())
