"""Sends a planned request to a replica, and follows the upstream's verdict on its credentials."""

import asyncio
from time import monotonic

from infercache.cache.growing import joined
from infercache.cache.plan import Plan
from infercache.cache.usage import watch_usage
from infercache.models.credentials import Access
from infercache.protocol.caller import Caller, mark_of
from infercache.protocol.outcome import Outcome, Reason, Status
from infercache.protocol.status import DEADLINE_EXCEEDED, Reply, RpcError, over_limit
from infercache.upstream.replica import Message, Replica
from infercache.upstream.replicas import Placement


async def ask(plan: Plan, *, is_fill: bool) -> tuple[Replica | None, Reply]:
    """Sends a planned request upstream. Returns the replica that took it, if any, and the reply.

    An error is returned as a reply. A fill is under no caller's deadline, and may be sent twice.
    """
    model, call, request = plan.model, plan.call, plan.request
    if not model.backlog.admits(model.name, size := request.size):
        what = f"requests that wait for the upstream hold {model.backlog.used} bytes"
        return None, Outcome.of(over_limit("bytes_in_flight", what), Status.MISS, Reason.OVERLOADED)
    affinity, placement, sent = request.affinity(call.peer), None, monotonic()
    model.backlog.add(model.name, size)
    try:
        if model.policy.has_prefixes:
            message, placement = await steered(plan, affinity)
        else:
            message, placement = plan.api.message(request, model), _by_prefix(plan)
        replica, reply = await plan.api.replicas(model).call(
            message,
            call.metadata,
            None if is_fill else call.time_left(),
            affinity=affinity,
            placement=placement,
            repeatable=is_fill,
        )
    except RpcError as error:
        return None, error.reply
    finally:
        model.backlog.add(model.name, -size)
    note_verdict(plan, reply, sent)
    if plan.api.reports_usage and reply.http is not None and reply.http.status == 200:
        watch_usage(plan, replica, placement, reply.http)
    if model.policy.facts is None and not reply.failed:
        model.catalog.note_served(model.name)
    return replica, reply


def _by_prefix(plan: Plan) -> Placement | None:
    """Places a request by its prompt, if its API has one and there is a choice of replicas."""
    replicas = plan.api.replicas(plan.model)
    if len(replicas.all) < 2:
        return None
    text = plan.api.routing_text(plan.request)
    return None if text is None else replicas.by_prefix(text)


async def steered(
    plan: Plan, affinity: bytes | None, to: Replica | None = None
) -> tuple[Message, Placement | None]:
    """Returns what to send for a request, and how to place it by its prompt's prefix.

    `to` is the replica that it goes to, if that is settled already.
    """
    api, request, model = plan.api, plan.request, plan.model
    prefixes = model.policy.rule.prefixes
    if (
        model.policy.facts is None
        or prefixes is None
        or api.replicas(model) is not model.catalog.replicas
    ):
        return api.message(request, model), None
    prompt = api.prompt(request, prefixes)
    retained, placement = await model.coordinator.steer(model, prompt, affinity, to)
    return api.retaining(request, model, retained) if retained else api.message(
        request, model
    ), placement


async def completed(reply: Reply, most_bytes: int, seconds: float) -> Reply:
    """Reads the rest of a reply's body, for a call that the gateway makes by itself.

    Returns the whole reply, or an error if the body breaks off or passes either limit.
    """
    if reply.http is None or (rest := reply.http.rest) is None:
        return reply
    parts = [reply.http.body]
    size = len(parts[0])
    try:
        async with asyncio.timeout(seconds):
            while size <= most_bytes and (part := await rest.read()):
                parts.append(part)
                size += len(part)
    except RpcError as error:
        return error.reply
    except TimeoutError:
        return DEADLINE_EXCEEDED
    finally:
        rest.close()
    if size > most_bytes:
        return over_limit("message_size", f"the response is over {most_bytes} bytes")
    reply.http.body, reply.http.rest = await joined(parts), None
    return reply


def access_of(plan: Plan) -> Access:
    """Says whether the caller may have stored answers, or must first be judged by the upstream."""
    model, policy = plan.model, plan.model.policy
    access = model.credentials.access(
        _caller_of(plan), policy.mark, policy.upstream_mark, policy.recheck_credentials
    )
    if access is Access.UNCHECKED and not plan.api.replicas(model).is_up:
        return Access.ALLOWED
    return access


def note_verdict(plan: Plan, reply: Reply, sent: float) -> None:
    """Notes what the reply to an inference, sent at that time, says of the caller's credentials."""
    model = plan.model
    if not reply.failed:
        if model.policy.versions:
            model.credentials.note_accepted(_caller_of(plan), model.policy.mark, sent)
    elif reply.refuses_the_caller:
        upstream = mark_of(model.catalog.replicas.name)  # a model that is not served has no marks
        model.credentials.note_refused(_caller_of(plan), model.policy.mark, upstream)


def _caller_of(plan: Plan) -> Caller:
    """Identifies the caller. A `Host` that the server may refuse counts as a credential."""
    request, credentials = plan.request, plan.request.credentials
    if request.host_name and plan.api.replicas(plan.model).see_callers_host:
        credentials += ((b"host", request.host_name),)
    return plan.call.keyed.caller(plan.model.policy.header_filter, credentials)
